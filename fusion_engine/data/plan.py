"""What a reader hands to the importer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.data.account import Tally
from fusion_engine.data.views import View, ViewSpec

# A good size for the pieces that a part gives.
PIECE_BYTES = 4 << 20
ROW_COLUMNS = ("labels", "sequence", "stamp_ns", "group", "split", "ids")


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

    @property
    def columns(self) -> dict[str, Any]:
        """Those of the labels, sequence, stamps, group, split and ids that are given."""
        return {name: column for name in ROW_COLUMNS if (column := getattr(self, name)) is not None}

    @property
    def count(self) -> int:
        for values in self.views.values():
            return values.shape[0]
        return next(map(len, self.columns.values()), 0)

    def take(self, rows: np.ndarray) -> "Rows":
        """Return the samples at these places, with all the notes and tallies."""
        columns: dict[str, Any] = {name: np.asarray(column)[rows] for name, column in self.columns.items()}
        views = {name: _taken(values, rows) for name, values in self.views.items()}
        present = {name: np.asarray(mask)[rows] for name, mask in self.present.items()}
        return replace(self, views=views, present=present, **columns)


def _taken(values: Any, rows: np.ndarray) -> Any:
    if isinstance(values, View):
        return values.take(rows)
    return sparse.csr_array(values)[rows] if sparse.issparse(values) else np.asarray(values[:])[rows]


@dataclass(frozen=True)
class Part:
    """A file or recording: the unit that an import runs in parallel, resumes at, or skips.

    load: gives its rows in pieces that fit in memory, or raises `DataError`. It runs in a thread.
    rows: about how many samples it holds, for the estimate of the store's size.
    signature: changes whenever its rows would (see `sources.signature`). With one, an interrupted
        import keeps this part even though other files of the source have changed since.
    files: those that it reads, which the account shows as left out if it is. By default, the one that
        `name` names.
    peek: gives its rows without their views, where that saves decoding them to pair them by their ids.
    """

    name: str
    rows: int
    load: Callable[[], Iterable[Rows]]
    signature: str | None = None
    files: tuple[Path, ...] = ()
    peek: Callable[[], Iterable[Rows]] | None = None


@dataclass(frozen=True)
class Plan:
    """What a reader found at a path, before the costly decoding.

    classes: all labels in their order, where the format fixes them; by default those met, sorted.
    notes: what the user should know, such as what was left out and why.
    generated: true for data that was made up, and says nothing of real accuracy.
    skipped: one line for each sample or recording that is left out, with the reason.
    settings: options that the reader worked out from the data. The store records them, so that new
        data can be read in the same way.
    used_files: each file, or folder of files, that is read, to its role; None if the reader doesn't say.
    unused_files: each file that is passed over, to the reason. The importer lists those in neither.
    tallies: what became of the variables, topics, columns and rows inside the files. One whose
        place is a file's path is dropped if that file is left out after all.
    guessed_label: the column that gives the labels, if only a guess chose it. It then replaces no other
        source's labels, unless the reader's option `label` names it.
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
    guessed_label: str | None = None


def combined(plans: Sequence[Plan], views: list[ViewSpec], parts: list[Part]) -> Plan:
    """Return a plan of these views and parts, with all else from `plans`. The first's settings hold."""
    orders = [plan.classes for plan in plans]
    used = {file: role for plan in plans for file, role in (plan.used_files or {}).items()}
    return Plan(
        views,
        parts,
        classes=orders[0] if all(order == orders[0] for order in orders) else None,
        notes=tuple(note for plan in plans for note in plan.notes),
        generated=any(plan.generated for plan in plans),
        skipped=tuple(entry for plan in plans for entry in plan.skipped),
        settings=plans[0].settings,
        used_files=None if plans[0].used_files is None else used,
        unused_files={file: reason for plan in plans for file, reason in plan.unused_files.items()},
        tallies=tuple(tally for plan in plans for tally in plan.tallies),
        guessed_label=next((plan.guessed_label for plan in plans if plan.guessed_label), None),
    )
