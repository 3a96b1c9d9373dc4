"""Builds a store out of sight, so that it appears whole or not at all."""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError, unknown
from fusion_engine.data.account import Account, add_up, left_out_notes
from fusion_engine.data.arrays import encode_labels
from fusion_engine.data.dataset import UNASSIGNED, UNLABELLED
from fusion_engine.data.plan import Rows
from fusion_engine.data.s3.address import Place
from fusion_engine.data.staging import held
from fusion_engine.data.store import layout
from fusion_engine.data.store.chunks import RowWriter
from fusion_engine.data.views import ViewSpec

# The optional columns of `Rows`, and what a row without one gets; None for a name of its own.
_FILLS = {"sequence": None, "group": None, "stamp_ns": 0, "split": UNASSIGNED, "ids": ""}


@contextmanager
def workshop(path: Path, overwrite: bool) -> Iterator[Path]:
    """Give a hidden folder beside `path`. On success, its `store` takes the place of `path`.

    After a failure the folder stays only if it holds a journal to resume from.
    """
    path = path.resolve()
    folder = path.with_name(f".{path.name}.partial")
    try:
        refuse_to_replace(path, overwrite)
        with held(folder, path):
            try:
                if (folder / "replaced").exists() and not path.exists():
                    (folder / "replaced").rename(path)
                    refuse_to_replace(path, overwrite)
                shutil.rmtree(folder / "replaced", ignore_errors=True)
                yield folder
                refuse_to_replace(path, overwrite)
                shutil.rmtree(folder / "journal", ignore_errors=True)
                if path.exists():
                    path.rename(folder / "replaced")
                (folder / "store").rename(path)
            finally:
                if (folder / "replaced").exists() and not path.exists():
                    (folder / "replaced").rename(path)
                if not any(folder.glob("journal/*.npz")):
                    shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise DataError(
            f"{path} can't be written ({error.strerror or error}). Free some space, or choose another place."
        ) from error


def refuse_to_replace(path: Place, overwrite: bool) -> None:
    if not path.exists() or (isinstance(path, Path) and path.is_dir() and not any(path.iterdir())):
        return
    if not layout.is_store(path):
        raise DataError(f"{path} exists and is not a store, so it is never replaced. Choose another path.")
    if not overwrite:
        raise DataError(f"{path} exists. Choose another path, or replace it with --overwrite.")


class StoreBuilder:
    """Takes rows in order, and makes the store in a workshop. Only the columns stay in memory.

    A checkpoint saves the work under a key. A builder given that key among `resumable` goes on from it.
    """

    def __init__(self, folder: Path, specs: list[ViewSpec], resumable: Collection[str] = ()) -> None:
        self._store, self._journal = folder / "store", folder / "journal"
        self._fresh: dict[str, list[np.ndarray]] = defaultdict(list)
        names = [spec.name for spec in specs]
        if not names or len(set(names)) < len(names):
            raise DataError(f"A store needs views with different names, but they are {names}.")
        try:
            self._start(specs, resumable)
        except DataError:
            # What an earlier try left is damaged, and only time is lost by starting again.
            self._start(specs, ())

    def _start(self, specs: list[ViewSpec], resumable: Collection[str]) -> None:
        self._saved: list[dict[str, np.ndarray]] = []
        self.key: str | None = None
        self.notes: list[str] = []
        self.skipped: list[str] = []
        self.account: Account = {}
        self.rows = 0
        positions = self._resume(resumable) or [() for _ in specs]
        arrays = layout.array_names([spec.name for spec in specs])
        self._writers = {
            spec.name: RowWriter(self._store / "views" / array, spec, *position)
            for spec, array, position in zip(specs, arrays, positions, strict=True)
        }

    def _resume(self, resumable: Collection[str]) -> list[Any]:
        positions: list[Any] = []
        files = sorted(self._journal.glob("*.npz"))
        for file in files:
            with np.load(file) as saved:
                state = json.loads(str(saved["state"]))
                if state["key"] not in resumable:
                    break
                self._saved.append({name: saved[name] for name in saved.files if name != "state"})
            self.key, self.rows, positions = state["key"], state["rows"], state["positions"]
            self.notes, self.skipped, self.account = state["notes"], state["skipped"], state["account"]
        for file in reversed(files[len(self._saved) :]):
            file.unlink()
        if not self._saved:
            shutil.rmtree(self._store, ignore_errors=True)
        return positions

    def append(self, rows: Rows) -> None:
        self.notes += [note for note in dict.fromkeys(rows.notes) if note not in self.notes]
        add_up(self.account, rows.tallies)
        if not (count := self._count(rows)):
            return
        for index, (name, writer) in enumerate(self._writers.items()):
            present = rows.present.get(name, np.ones(count, bool)) & (name in rows.views)
            self._fresh[f"present{index}"].append(writer.append(rows.views.get(name), present))
        for name in (*_FILLS, "labels"):
            if (column := getattr(rows, name)) is not None:
                column = np.asarray(column)
                given = np.arange(self.rows, self.rows + count)
                if name == "labels":
                    classes, targets = encode_labels(column)
                    column, given = classes[targets[targets != UNLABELLED]], given[targets != UNLABELLED]
                if len(column):
                    self._fresh[name].append(_storable(column))
                    self._fresh[f"{name}_rows"].append(given)
        self.rows += count

    def end_part(self, outcome: int) -> None:
        """Remember a number for the part that was just added, or left out."""
        self._fresh["outcomes"].append(np.array([outcome]))

    def outcomes(self) -> list[int]:
        earlier = [saved["outcomes"] for saved in self._saved if "outcomes" in saved]
        return [
            outcome for piece in (*earlier, *self._fresh.get("outcomes", ())) for outcome in piece.tolist()
        ]

    def _count(self, rows: Rows) -> int:
        lengths = {name: len(column) for name, column in rows.columns.items()}
        lengths |= {f'the mask of "{name}"': len(mask) for name, mask in rows.present.items()}
        for name, values in rows.views.items():
            if name not in self._writers:
                raise DataError(unknown("view", name, self._writers))
            if values.shape[1:] != (shape := self._writers[name].spec.shape):
                raise DataError(f'A row of view "{name}" has shape {values.shape[1:]}, not {shape}.')
            lengths[f'view "{name}"'] = values.shape[0]
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise DataError(f"The numbers of rows differ: {found}. Supply one row per sample.")
        return next(iter(lengths.values()), 0)

    def _gather(self) -> dict[str, np.ndarray]:
        self._saved.append({name: _consumed(pieces) for name, pieces in self._fresh.items()})
        self._fresh.clear()
        return self._saved[-1]

    def checkpoint(self, key: str) -> None:
        for writer in self._writers.values():
            writer.flush()
        positions = [(writer.rows, writer.digest, writer.stray) for writer in self._writers.values()]
        state = {"key": key, "rows": self.rows, "positions": positions}
        state |= {"notes": self.notes, "skipped": self.skipped, "account": self.account}
        self._journal.mkdir(exist_ok=True)
        with (self._journal / "next").open("wb") as file:
            np.savez(file, allow_pickle=False, state=json.dumps(state), **self._gather())
            file.flush()
            os.fsync(file.fileno())
        (self._journal / "next").replace(self._journal / f"{len(self._saved):09}.npz")

    def _joined(self, name: str) -> np.ndarray | None:
        pieces = [saved.pop(name) for saved in self._saved if name in saved]
        return _consumed(pieces) if pieces else None

    def _columns(self, classes: Any) -> dict[str, np.ndarray]:
        columns = {}
        for name, fill in _FILLS.items():
            values, given = self._joined(name), self._joined(f"{name}_rows")
            if values is not None and len(values) < self.rows:
                rest = (
                    np.char.add("#", np.arange(self.rows).astype(str)) if fill is None else [fill] * self.rows
                )
                whole = np.concatenate([values[:0], rest])
                whole[given], values = values, whole
            if values is not None:
                columns[name] = values
        if "stamp_ns" in columns:  # Neighbours in time are alike, so splits must know them as a sequence.
            columns.setdefault("sequence", columns.get("group", np.zeros(self.rows, np.int64)))
        if (labels := self._joined("labels")) is not None:
            met, codes = np.unique(labels, return_inverse=True)
            columns["classes"] = met if classes is None else _storable(np.asarray(classes))
            index = {label: place for place, label in enumerate(columns["classes"].tolist())}
            if strangers := [label for label in met.tolist() if label not in index]:
                raise DataError(unknown("label", strangers[0], map(str, index)))
            columns["targets"] = np.full(self.rows, UNLABELLED, np.int64)
            columns["targets"][self._joined("labels_rows")] = np.array([index[m] for m in met.tolist()])[
                codes
            ]
        return columns

    def finish(self, classes: Any, info: dict[str, Any]) -> None:
        """Write the columns, and last of all the manifest. `classes` fixes their order, if not None."""
        self._gather()
        columns = self._columns(classes)
        notes = [*info.get("notes", ()), *self.notes, *left_out_notes(self.account)]
        views = []
        for index, (name, writer) in enumerate(self._writers.items()):
            spec = writer.spec.model_dump(mode="json")
            views.append({"spec": spec, "array": writer.folder.name, "fingerprint": writer.finish()})
            columns[f"present/{writer.folder.name}"] = np.asarray(self._joined(f"present{index}"))
            if writer.stray:
                notes.append(f'View "{name}": {writer.stray} rows have gaps: empty or infinite cells.')
        for group in ("views", "present"):
            layout.write_group(self._store / group)
        for name, column in columns.items():
            layout.write_column(self._store / name, column)
        info = {"generated": False, "reader": None, **info, "notes": list(dict.fromkeys(notes))}
        info |= {
            "skipped": [*info.get("skipped", ()), *self.skipped],
            "account": self.account or info.get("account", {}),
            "fingerprint": layout.content_fingerprint(views, columns),
        }
        lengths = {name: len(column) for name, column in columns.items() if "/" not in name}
        manifest = {"rows": self.rows, "views": views, "columns": lengths, "info": info}
        manifest["checksums"] = {name: layout.column_checksum(column) for name, column in columns.items()}
        manifest["shard_rows"] = {name: writer.shard_rows for name, writer in self._writers.items()}
        layout.write_manifest(self._store, manifest)


def _consumed(pieces: list[np.ndarray]) -> np.ndarray:
    """Concatenate, and empty the list meanwhile, so that a long column isn't in memory twice."""
    if len(pieces) == 1:
        return pieces.pop()
    whole = np.empty(end := sum(map(len, pieces)), np.result_type(*{piece.dtype for piece in pieces}))
    while pieces:
        piece = pieces.pop()
        whole[end - len(piece) : end] = piece
        end -= len(piece)
    return whole


def _storable(column: np.ndarray) -> np.ndarray:
    column = np.array(column.tolist()) if column.dtype.kind in "OT" else np.array(column)
    return column.astype(str if column.dtype.kind in "OS" else column.dtype.newbyteorder("="), copy=False)
