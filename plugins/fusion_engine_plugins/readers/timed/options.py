"""The options of the readers of tables and bags."""

import codecs
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, field_validator, model_validator

from fusion_engine.basics.sound import HIGHEST_RATE_HZ, LOWEST_RATE_HZ
from fusion_engine.data.options import Names, Options
from fusion_engine.data.views import Kind, Window
from fusion_engine_plugins.readers.timed.streams import ANY_TABLE, key

TimeUnit = Literal["days", "h", "min", "s", "ms", "us", "ns"]


class ViewMap(Options):
    """Where a view's channels come from. A list is short for columns of any table, and a text for a topic."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    sources: dict[str, tuple[str, ...]] = Field(
        min_length=1,
        description="A topic, a table's sensor name or *, to its fields or columns in channel order. "
        "The start of a name, or a pattern with *, takes all that match; none takes all.",
    )
    channels: tuple[str, ...] | None = Field(None, description="Names of the channels.")
    rate_hz: float | None = Field(None, gt=0, description="The common rate; by default the slowest source's.")
    sample_rate_hz: int | None = Field(
        None,
        ge=LOWEST_RATE_HZ,
        le=HIGHEST_RATE_HZ,
        description="Of a view of sound; by default its sources' lowest.",
    )
    scale: dict[str, float] = Field({}, description="A factor for a table's values, to agree on units.")
    kind: Kind | None = Field(None, description="Found from the data, and recorded by an import.")
    shape: tuple[PositiveInt, ...] | None = Field(None, description="Of a row; recorded by an import.")
    dtype: Literal["float32", "float64"] = Field("float32", description="float64 where the values need it.")
    sentinels: dict[str, tuple[float, ...]] = Field(
        {}, description="For a channel, the values that stand for no reading; by default found."
    )
    units: dict[str, str] = Field({}, description="For a channel, the unit in its cells; by default found.")
    categories: tuple[str, ...] = Field(
        (), description="The channels that hold categories; by default found."
    )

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

    # Columns of a table without a header are named by their numbers.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    views: dict[str, ViewMap] | None = Field(
        None, min_length=1, description="Name to columns or topic; by default every sensor that is found."
    )
    label: str | None = Field(
        None, description='The column or topic of the labels, or "folder", or "none"; by default found.'
    )
    label_table: Path | None = Field(None, description="A table of recording, start, end and label.")
    label_clock: Literal["start", "own"] | None = Field(
        None, description="Its times count from each recording's start, or are on the recording's own clock."
    )
    label_unit: TimeUnit | None = Field(None, description="Of its times; by default the one that fits.")
    group: str | None = Field(None, description='The column of a person or site, or "none".')
    keep: Names = Field(
        (), description="Columns or fields that are features, whatever their names or values suggest."
    )
    gaps: bool = Field(True, description="An empty cell is a gap; if false, it costs the whole reading.")
    sentinels: bool = Field(True, description="A repeated value far from a column's others is a gap.")
    files: str | None = Field(
        None,
        description='What a path says, as in "{group}/{label}/{sensor}_{recording}"; by default found.',
    )
    window: Window | Literal["none"] | None = Field(
        None, description='Used unless the pipeline gives data.window. With "none", each line is a sample.'
    )

    @property
    def features(self) -> frozenset[str]:
        """The columns and fields that the user named as features, in the form in which names are compared."""
        named = [name for view in (self.views or {}).values() for n in view.sources.values() for name in n]
        return frozenset(key(name) for name in (*self.keep, *named) if "*" not in name)

    @property
    def file_views(self) -> Mapping[str, str]:
        """The columns that name files, to their views. A row gives such a view as the text of its cell."""
        return {}

    @property
    def is_pinned(self) -> bool:
        """Whether an import recorded these options, so that new data may lack what they name."""
        return self.views is not None and all(view.kind and view.shape for view in self.views.values())


class TableOptions(RecordingOptions):
    time: str | None = Field(None, description='The column of the time, or "none"; by default found.')
    time_unit: TimeUnit | None = Field(None, description="Of times given as numbers; by default found.")
    time_format: str | None = Field(None, description='Of dates, as in "%d/%m/%Y %H:%M:%S".')
    rate_hz: float | None = Field(None, gt=0, description="Lines a second, for tables without a time.")
    key: str | None = Field(
        None, description='The column that pairs the rows of tables without times, or "none" for their order.'
    )
    sequence: str | None = Field(None, description='The column that parts a file\'s recordings, or "none".')
    categories: Literal["none"] | Names = Field(
        (),
        description='Columns whose numbers name categories, as text does; or "none" to leave all text out.',
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark; by default found.")
    header: bool | None = Field(None, description="Whether a row names the columns; by default found.")
    encoding: str | None = Field(None, description="Of the text; by default UTF-8, UTF-16 or Windows-1252.")

    @property
    def category_columns(self) -> frozenset[str]:
        """The columns that are known to hold categories, in the form in which names are compared."""
        named = [] if self.categories == "none" else list(self.categories)
        for view in (self.views or {}).values():
            for columns in view.sources.values() if view.categories else ():
                pairs = zip(columns, view.channels or columns, strict=False)
                categories = set(view.categories)
                named += [column for column, channel in pairs if channel in categories]
        return frozenset(map(key, named))

    @property
    def guesses_label(self) -> bool:
        """Whether the only column of text may be the label, where no heading names one."""
        return self.label is None

    @property
    def ruled_out(self) -> Mapping[str, str]:
        """The columns that another reader has found to be no features, with the reason."""
        return {}

    @property
    def features(self) -> frozenset[str]:
        return super().features | self.category_columns

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(codecs.lookup(name or "utf-8").name)
        except LookupError as error:
            raise ValueError(f'"{name}" is no encoding. Give one such as utf-8 or windows-1251.') from error
        return name


class BagOptions(RecordingOptions):
    image_size: int = Field(256, ge=8, le=4096, description="Larger images shrink to this shorter side.")
    sound_format: str | None = Field(
        None, description='Of sound without an AudioInfo topic, as in "S16LE 16000 1".'
    )
    range_limits: bool = Field(
        True, description="A laser's infinities are its longest and shortest range; if false, they are 0."
    )
