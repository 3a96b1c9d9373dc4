"""What all kinds of component share."""

from abc import ABC
from typing import Any, ClassVar

from fusion_engine.data.options import Options


class Component(Options, ABC):
    """A name and its options. It holds no state: what is learned lives in the modules that it builds."""

    kind: ClassVar[str]
    name: ClassVar[str]

    def as_settings(self) -> dict[str, Any]:
        """Return the mapping that names this component in a pipeline."""
        return {"name": self.name, **self.model_dump(mode="json")}
