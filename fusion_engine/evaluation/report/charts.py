"""What a page can show, as plain values. The templates draw them, and the browser draws all text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import floor, log10
from typing import ClassVar, Literal

import numpy as np

# The stylesheet's colours for the parts that mean the same on every page.
FINAL, PLAIN, BAD, SECOND = "var(--accent)", "var(--plain)", "var(--bad)", "var(--second)"
_DISTINCT = (
    *("#3b7dd8", "#ef8a2b", "#2fa66a", "#d9485f", "#8e63ce"),
    *("#22aebd", "#c9a50e", "#e377c2", "#8c6248", "#4d5b1f"),
)


def colour(index: int) -> str:
    """Return the colour of a class or line: ten that are easy to tell apart, then spread hues."""
    if index < len(_DISTINCT):
        return _DISTINCT[index]
    return f"hsl({index * 137.508 % 360:.0f} 62% {(36, 68, 52)[index % 3]}%)"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f}%"


@dataclass(frozen=True)
class Axis:
    """A linear scale from `low` to `high`. Shares are labelled as percentages."""

    title: str
    low: float = 0.0
    high: float = 1.0
    shares: bool = False

    @classmethod
    def around(cls, title: str, values: Sequence[float] | np.ndarray, shares: bool = False) -> "Axis":
        """Return an axis that holds every finite value, with a margin."""
        finite = np.asarray(values, float)[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
        margin = 0.05 * (high - low) or 0.01
        return cls(title, low - margin if low else 0.0, high + margin, shares)

    def place(self, value: float) -> float:
        """Return where `value` lies along the axis, from 0 to 1."""
        return (value - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Up to seven round values, each as its place and its label."""
        rough = (self.high - self.low) / 6
        step = next(s for factor in (1, 2, 5, 10) if (s := factor * 10 ** floor(log10(rough))) >= rough)
        values = step * np.arange(np.ceil(self.low / step - 1e-9), self.high / step + 1e-9) + 0.0
        return [(self.place(v), f"{100 * v:g}%" if self.shares else f"{v:g}") for v in values]


@dataclass(frozen=True)
class Series:
    """Points of a plot. `marks` is a line with dots, and `columns` stand side by side at each x."""

    name: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    colour: str = FINAL
    style: Literal["line", "dashes", "marks", "dots", "columns"] = "line"

    @property
    def points(self) -> list[list[float]]:
        pairs = np.column_stack([self.x, self.y]).astype(float)
        return pairs[np.isfinite(pairs).all(1)].tolist()


@dataclass(frozen=True)
class Plot:
    """Series on two axes. A `bare` plot is a map, whose axes mean nothing and aren't drawn."""

    macro: ClassVar[str] = "plot"
    x: Axis
    y: Axis
    series: list[Series]
    bare: bool = False
    title: str = ""


@dataclass(frozen=True)
class Bar:
    """A labelled value. With an `interval` it is drawn as a dot on a line, not as a bar."""

    label: str
    value: float
    text: str
    colour: str = PLAIN
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Bars:
    """Bars on one axis, with a vertical line at `mark`."""

    macro: ClassVar[str] = "bars"
    bars: list[Bar]
    axis: Axis = Axis("")
    mark: float | None = None


@dataclass(frozen=True)
class Cell:
    row: int
    column: int
    shade: float
    text: str
    colour: str = FINAL
    hint: str = ""


@dataclass(frozen=True)
class HeatMap:
    """Cells shaded from 0 to 1; absent ones stay blank."""

    macro: ClassVar[str] = "heat_map"
    row_title: str
    rows: list[str]
    column_title: str
    columns: list[str]
    cells: list[Cell]


@dataclass(frozen=True)
class Table:
    """Rows of text. The first column names the row, row `chosen` is highlighted, and prose is flush left."""

    macro: ClassVar[str] = "table"
    header: list[str]
    rows: list[list[str]]
    chosen: int | None = None
    is_prose: bool = False


@dataclass(frozen=True)
class Sample:
    """One row of the data: thumbnails as (view, address), and facts as (name, text)."""

    title: str
    images: list[tuple[str, str]]
    facts: list[tuple[str, str]] = field(default_factory=list)
    wrong: bool = False


@dataclass(frozen=True)
class Gallery:
    macro: ClassVar[str] = "gallery"
    samples: list[Sample]


@dataclass(frozen=True)
class Span:
    """A stretch of a timeline, from 0 to 1."""

    start: float
    width: float
    colour: str
    hint: str


@dataclass(frozen=True)
class Timeline:
    """One sequence: named strips of spans, over the uncertainty as (place, value) points."""

    macro: ClassVar[str] = "timeline"
    title: str
    axis: Axis
    strips: list[tuple[str, list[Span]]]
    uncertainty: list[list[float]]


Chart = Plot | Bars | HeatMap | Table | Gallery | Timeline


@dataclass(frozen=True)
class Section:
    """A card of the page. `legend` lists (name, colour) for charts that have none of their own."""

    title: str
    caption: str
    charts: Sequence[Chart]
    wide: bool = False
    legend: Sequence[tuple[str, str]] = ()
