"""What a reader hands to the importer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.data.account import Tally
from fusion_engine.data.views import ViewSpec

# A good size for the pieces that a part gives.
PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class Rows:
    """Some consecutive samples. Every array has one entry for each.

    views: name to values (an array or sparse matrix); a view left out is missing in all these rows.
    present: name to mask, for a view with missing rows. So is a row that is all NaN. Any other NaN or
        infinite cell is a gap.
    labels: numbers or text; None or NaN for an unlabelled row.
    sequence, stamp_ns, group, split, ids: as in `Dataset`.
    notes: what the user should know about these rows, such as readings that were out of order.
    tallies: what became of the source's rows or columns, where only loading tells.
    """

    views: dict[str, Any]
    present: dict[str, np.ndarray] = field(default_factory=dict)
    labels: np.ndarray | None = None
    sequence: np.ndarray | None = None
    stamp_ns: np.ndarray | None = None
    group: np.ndarray | None = None
    split: np.ndarray | None = None
    ids: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    tallies: tuple[Tally, ...] = ()


@dataclass(frozen=True)
class Part:
    """A file or recording: the unit that an import runs in parallel, resumes at, or skips.

    load: gives its rows in pieces that fit in memory, or raises `DataError`. It runs in a thread.
    rows: about how many samples it holds, for the estimate of the store's size.
    signature: changes whenever its rows would (see `sources.signature`). With one, an interrupted
        import keeps this part even though other files of the source have changed since.
    """

    name: str
    rows: int
    load: Callable[[], Iterable[Rows]]
    signature: str | None = None


@dataclass(frozen=True)
class Plan:
    """What a reader found at a path, before the costly decoding.

    classes: all labels in their order, where the format fixes them; by default those met, sorted.
    notes: what the user should know, such as what was left out and why.
    generated: true for data that was made up, and says nothing of real accuracy.
    skipped: one line for each sample or recording that is left out, with the reason.
    settings: options that the reader worked out from the data. The store records them, so that new
        data can be read in the same way.
    used_files: each file that is read, to its role; None if the reader doesn't say.
    unused_files: each file that is passed over, to the reason. The importer lists those in neither.
    tallies: what became of the variables, topics, columns and rows inside the files.
    """

    views: list[ViewSpec]
    parts: list[Part]
    classes: list[Any] | None = None
    notes: tuple[str, ...] = ()
    generated: bool = False
    skipped: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    used_files: Mapping[Path, str] | None = None
    unused_files: Mapping[Path, str] = field(default_factory=dict)
    tallies: tuple[Tally, ...] = ()
