"""Whether recordings are still like those that a model was trained on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

_WORDS = {
    "level": ("fell", "rose"),
    "spread": ("narrowed", "widened"),
    "spectrum": ("moved to lower frequencies", "moved to higher frequencies"),
}


@dataclass(frozen=True)
class Change:
    """One way in which one view, or with None the samples as a whole, departs from training.

    way: "level", "spread", "spectrum", "novelty" or "stuck". channel: the one that moved most, if any.
    size: its running mean at the peak, in a class's standard deviations. departure: that over its limit.
    since_row, since_ns: where it began. until_row, until_ns: where it had faded, or None if it goes on.
    The stamps are None for rows that have none.
    """

    view: str | None
    way: str
    channel: str | None
    size: float
    departure: float
    since_row: int
    since_ns: int | None
    until_row: int | None
    until_ns: int | None

    def __str__(self) -> str:
        if self.way in _WORDS:
            return f"the {self.way} of channel {self.channel} {_WORDS[self.way][self.size > 0]}"
        if self.way == "stuck":
            return "it is stuck"
        return f"{'the samples' if self.view is None else 'its readings'} are like no known class"

    def joined(self, later: Change) -> Change:
        """Return one change from this one's start to the later one's end, as great as the greater."""
        greater = later if later.departure > self.departure else self
        greater = replace(greater, since_row=self.since_row, since_ns=self.since_ns)
        return replace(greater, until_row=later.until_row, until_ns=later.until_ns)


@dataclass(frozen=True, repr=False)
class Health:
    """The verdict on G recordings: groups, or else sequences, or else all rows. Live, there is one.

    groups: (G,) their names, sorted. changed: (G,) whether each has. views: view name to (G,), true where it
    is to blame. changes: for each recording, what changed, the greatest first, but novelty last.
    to_label: the numbers of the rows that are most worth labelling, the best first. Live it is empty.
    """

    groups: np.ndarray
    changed: np.ndarray
    views: dict[str, np.ndarray]
    changes: list[list[Change]]
    to_label: np.ndarray

    @classmethod
    def of(
        cls, groups: np.ndarray, views: Sequence[str], changes: Sequence[Sequence[Change]], to_label: Any = ()
    ) -> Health:
        blamed = {name: np.array([any(c.view == name for c in own) for own in changes]) for name in views}
        ordered = [sorted(own, key=lambda c: (c.way == "novelty", -c.departure)) for own in changes]
        return cls(
            groups, np.array([bool(own) for own in changes]), blamed, ordered, np.array(to_label, np.int64)
        )

    def __repr__(self) -> str:
        blamed = "".join(f", {name} in {rows.sum():,}" for name, rows in self.views.items() if rows.any())
        return f"<Health: {self.changed.sum():,} of {len(self.groups):,} changed{blamed}>"
