"""The options of the readers of tables and bags."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from fusion_engine.data.options import Options
from fusion_engine.data.views import Kind, Window
from fusion_engine_plugins.readers.timed.streams import ANY_TABLE

TimeUnit = Literal["days", "h", "min", "s", "ms", "us", "ns"]


class ViewMap(Options):
    """Where a view's channels come from. A list is short for columns of any table, and a text for a topic."""

    sources: dict[str, tuple[str, ...]] = Field(
        min_length=1,
        description="A topic, a table's sensor name or *, to its fields or columns in channel order. "
        "The start of a name, or a pattern with *, takes all that match; none takes all.",
    )
    channels: tuple[str, ...] | None = Field(None, description="Names of the channels.")
    rate_hz: float | None = Field(None, gt=0, description="The common rate; by default the slowest source's.")
    scale: dict[str, float] = Field({}, description="A factor for a table's values, to agree on units.")
    kind: Kind | None = Field(None, description="Found from the data, and recorded by an import.")
    shape: tuple[PositiveInt, ...] | None = Field(None, description="Of a row; recorded by an import.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"sources": {given: ()} if given.startswith("/") else {ANY_TABLE: (given,)}}
        elif isinstance(given, list | tuple):
            given = {"sources": {ANY_TABLE: given}}
        return super()._refuse_unknown_keys(given)  # type: ignore[operator]

    @field_validator("sources", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            source: (names,) if isinstance(names, str) else names or () for source, names in given.items()
        }

    @model_validator(mode="after")
    def _scale_tables_only(self) -> Self:
        for source in self.scale:
            if source not in self.sources or source.startswith("/"):
                # A robot pushes a topic's values as they are, so those must be the model's units.
                raise ValueError(f'scale names "{source}", but must name a table among the sources.')
        return self


class RecordingOptions(Options):
    """What tables and bags share."""

    views: dict[str, ViewMap] | None = Field(
        None, min_length=1, description="Name to columns or topic; by default every sensor that is found."
    )
    label: str | None = Field(
        None, description='The column or topic of the labels, or "folder", or "none"; by default found.'
    )
    label_table: Path | None = Field(None, description="A table of recording, start, end and label.")
    files: str | None = Field(
        None,
        description='What a path says, as in "{group}/{label}/{sensor}_{recording}"; by default found.',
    )
    window: Window | Literal["none"] | None = Field(
        None, description='Used unless the pipeline gives data.window. With "none", each line is a sample.'
    )

    @property
    def is_pinned(self) -> bool:
        """Whether an import recorded these options, so that new data may lack what they name."""
        return self.views is not None and all(view.kind and view.shape for view in self.views.values())


class TableOptions(RecordingOptions):
    time: str | None = Field(None, description='The column of the time, or "none"; by default found by name.')
    time_unit: TimeUnit | None = Field(None, description="Of times given as numbers; by default found.")
    time_format: str | None = Field(None, description='Of dates, as in "%d/%m/%Y %H:%M:%S".')
    rate_hz: float | None = Field(None, gt=0, description="Lines a second, for tables without a time.")
    group: str | None = Field(None, description='The column of a person or site, or "none".')
    sequence: str | None = Field(None, description='The column that parts a file\'s recordings, or "none".')
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark; by default found.")
    encoding: Literal["utf-8", "utf-16", "latin-1"] = Field("utf-8", description="Of the text.")


class BagOptions(RecordingOptions):
    image_size: int = Field(256, ge=8, le=4096, description="Larger images shrink to this shorter side.")
