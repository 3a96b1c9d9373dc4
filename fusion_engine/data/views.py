"""One sensor's readings: what they are, and where to get them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Protocol

import numpy as np
from pydantic import Field
from scipy import sparse

from fusion_engine.basics.errors import listed
from fusion_engine.basics.kinds import VIEW_KINDS, Kind, ViewKind
from fusion_engine.data.options import Options

_CELLS_IN_A_PIECE, _FEWEST_IN_A_SAMPLE = 1 << 20, 256


class Window(Options):
    """How timed readings are cut into rows. A row is stamped at its window's end."""

    length_s: float = Field(1.0, gt=0, description="Length of a window.")
    hop_s: float | None = Field(None, gt=0, description="Time between windows; by default their length.")


class ViewSpec(Options):
    """What one row of a view is.

    vector, logits, probabilities: (D,) floats. series: (T, C) floats. colour: (H, W, 3) uint8.
    grey: (H, W) uint8. depth: (H, W) uint16 millimetres, 0 for no reading.
    audio: (T, 1) floats at `origin["sample_rate_hz"]`, ending in zeros where the clip is shorter.
    points: (D,) floats that describe a cloud.
    """

    name: str
    kind: Kind
    shape: tuple[int, ...]
    dtype: str = "float32"
    channels: tuple[str, ...] | None = Field(None, description="Names along the last axis.")
    window: Window | None = Field(None, description="Set where rows were cut from timed readings.")
    origin: dict[str, Any] = Field({}, description="Facts from the reader, such as a topic and a rate.")

    @property
    def traits(self) -> ViewKind:
        """The row of its kind in the table of kinds."""
        return VIEW_KINDS[self.kind]

    @property
    def is_image(self) -> bool:
        return self.traits.is_image

    @property
    def categories(self) -> Mapping[int, list[str]]:
        """The places along the last axis that hold codes of categories, with the names of the commonest."""
        return _ByPlace(self.origin.get("categories", ()))

    def columns_named(self, positions: Iterable[int]) -> str:
        """Return some places along the last axis in words, for a message."""
        names = [f'"{self.channels[position]}"' if self.channels else position for position in positions]
        return f"column{'s' * (len(names) > 1)} {listed(names, 6)}"

    def with_origin(self, **facts: Any) -> ViewSpec:
        return self.model_copy(update={"origin": {**self.origin, **facts}})


class _ByPlace(Mapping[int, list[str]]):
    """A list's entries that aren't None. It copies nothing, as it is asked for at each of many columns."""

    def __init__(self, entries: Sequence[list[str] | None]) -> None:
        self._entries = entries

    def __getitem__(self, place: int) -> list[str]:
        if not 0 <= place < len(self._entries) or (names := self._entries[place]) is None:
            raise KeyError(place)
        return names

    def __iter__(self) -> Iterator[int]:
        return (place for place, names in enumerate(self._entries) if names is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))


class RowSource(Protocol):
    """Anything that gives rows for an array of row numbers: an array, a sparse matrix, a store."""

    def __getitem__(self, rows: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class View:
    """N rows of one sensor, read only when asked for. It indexes like an array.

    present: (N,) false where the sensor gave nothing; `source` holds no meaning there.
    fingerprint: names the content of the whole `source`, so that features can be cached.
    rows: the rows of `source` that this view shows, or None for all. source_length: how many it has.
    """

    spec: ViewSpec
    source: RowSource
    present: np.ndarray
    fingerprint: str | None = None
    rows: np.ndarray | None = None
    source_length: int = 0

    def __post_init__(self) -> None:
        if self.rows is None:
            object.__setattr__(self, "source_length", len(self))

    def __len__(self) -> int:
        return len(self.present)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.spec.shape)

    @property
    def is_remote(self) -> bool:
        """Whether each read waits for a network."""
        return getattr(self.source, "is_remote", False)

    def source_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.rows is None else self.rows[rows]

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return a copy of these rows, in the order given, with zeros where the view is missing."""
        values = _dense(self.source[self.source_rows(rows)])
        values[~self.present[rows]] = 0
        return values

    def pieces(self) -> Iterator[np.ndarray]:
        """Yield every row in order, a few megabytes at a time."""
        size = max(1, _CELLS_IN_A_PIECE // prod(self.spec.shape))
        for start in range(0, len(self), size):
            yield self.read(np.arange(start, min(start + size, len(self))))

    def rows_with(self, how_many: Callable[..., np.ndarray]) -> np.ndarray:
        """Return (N,): whether `np.any`, or `np.all`, of a row's cells are finite."""
        return np.concatenate([how_many(np.isfinite(x).reshape(len(x), -1), 1) for x in self.pieces()])

    def sample_rows(self) -> np.ndarray:
        """Return the present rows, or as many evenly spaced ones as are quick to judge."""
        rows, fitting = np.flatnonzero(self.present), _CELLS_IN_A_PIECE / prod(self.spec.shape)
        most = int(max(fitting, min(_FEWEST_IN_A_SAMPLE, 8 * fitting), 1))
        # An uneven step doesn't fall in with classes that take turns.
        return rows if len(rows) <= most else rows[(np.arange(most) * len(rows) / (most + 0.618)).astype(int)]

    def cells(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows of vectors or series as (values, columns), with NaN for gaps and categories."""
        values = self.read(rows).reshape(-1, self.spec.shape[-1])
        values = np.where(np.isfinite(values), values, np.nan)
        values[:, list(self.spec.categories)] = np.nan
        return values

    def converted(self, convert: Callable[[np.ndarray], np.ndarray]) -> View:
        """Return a view whose rows pass through `convert` as they are read."""
        return replace(self, source=_Converted(self.source, convert))

    def take(self, rows: np.ndarray) -> View:
        """Return a view of these rows, without reading them."""
        return replace(self, present=self.present[rows], rows=self.source_rows(rows))

    def __getitem__(self, index: Any) -> np.ndarray:
        """Return rows as users pass them in: a missing row of floats is all NaN."""
        first, *rest = index if isinstance(index, tuple) else (index,)
        rows = np.arange(len(self))[first]
        values = self.read(rows.reshape(-1))
        if values.dtype.kind == "f":
            values[~self.present[rows.reshape(-1)]] = np.nan
        return values[(slice(None) if rows.ndim else 0, *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True)
class _Converted:
    source: RowSource
    convert: Callable[[np.ndarray], np.ndarray]

    @property
    def is_remote(self) -> bool:
        return getattr(self.source, "is_remote", False)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.convert(_dense(self.source[rows]))


def _dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else np.asarray(values)
