"""The base of everything that users configure, and the wording of what they get wrong."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from fusion_engine.basics.errors import SettingsError, unknown

# A list of names, for which a single one may stand.
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda given: [given] if isinstance(given, str | int) else given,
        json_schema_input_type=str | tuple[str, ...],
    ),
]


class Options(BaseModel):
    """A frozen set of options that refuses unknown keys, naming the nearest valid one."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                context = {"key": key, "advice": unknown("key", key, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "{advice}", context)
        return given

    def stated(self) -> dict[str, Any]:
        """Return the options that were given, without those that took their defaults."""
        return {key: value for key, value in self if key in self.model_fields_set}

    @classmethod
    def parse(cls, given: Any) -> Self:
        """Return `given` validated, or raise a `SettingsError` that says where the first mistake is."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise _explained(error) from error


def _explained(error: ValidationError) -> SettingsError:
    first = error.errors()[0]
    location = first["loc"]
    where = ".".join(map(str, location))
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "unknown_key":
        location = (*location, first["ctx"]["key"])
    elif first["type"] in ("model_type", "dict_type"):
        return SettingsError(f"{where} is {first['input']!r} but should hold `key: value` pairs.", location)
    elif message.startswith("Input should"):
        return SettingsError(f"{where} is {first['input']!r} but{message.removeprefix('Input')}.", location)
    return SettingsError(f"{where}: {message}" if where else message, location)
