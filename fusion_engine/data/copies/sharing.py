"""Which rows of a data set hold the same readings, as copies or as windows that overlap."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.copies.content import Content, content_of
from fusion_engine.data.copies.overlaps import Spans
from fusion_engine.data.copies.rows import find_copies, sequence_numbers
from fusion_engine.data.dataset import Dataset


@dataclass(frozen=True)
class Sharing:
    """original: (N,) a number that a row has in common with its copies.

    found: overlaps that the readings show, for each view with any. stamped: those that the stamps show.
    """

    original: np.ndarray
    found: tuple[Spans, ...] = ()
    stamped: tuple[Spans, ...] = ()

    @classmethod
    def of(cls, data: Dataset, cache: Path | None = None) -> "Sharing":
        return cls.in_content(content_of(data.views, cache), data)

    @classmethod
    def in_content(cls, content: Content, data: Dataset) -> "Sharing":
        found = tuple(
            Spans(places[:, 0], places[:, 1], view.spec.shape[0])
            for name, view in data.views.items()
            if (places := content.get(f"places/{name}")) is not None
        )
        stamped = []
        if data.stamp_ns is not None and window_ns(data):
            stamped.append(Spans(sequence_numbers(data), data.stamp_ns, window_ns(data)))
        return cls(find_copies(content, list(data.views)), found, tuple(stamped))

    @property
    def copies(self) -> int:
        return len(self.original) - int(np.count_nonzero(np.bincount(self.original)))

    @property
    def overlaps(self) -> bool:
        return bool(self.found or self.stamped)

    def take(self, rows: np.ndarray) -> "Sharing":
        found, stamped = (tuple(spans.take(rows) for spans in kind) for kind in (self.found, self.stamped))
        return Sharing(self.original[rows], found, stamped)

    def beside(self, rows: np.ndarray) -> np.ndarray:
        """Return the other rows that share a reading with any of `rows`."""
        chosen = np.isin(self.original, self.original[rows])
        near = np.any([chosen, *(spans.touching(chosen) for spans in (*self.found, *self.stamped))], axis=0)
        near = np.isin(self.original, self.original[near])
        near[rows] = False
        return np.flatnonzero(near)


def window_ns(data: Dataset) -> int:
    """Return the length of the data's windows, or 0 if it wasn't cut into any."""
    windows = [view.spec.window for view in data.views.values() if view.spec.window]
    return round(max((window.length_s for window in windows), default=0) * NS_PER_S)
