"""Builds a store out of sight, so that it appears whole or not at all."""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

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
from fusion_engine.data.store.long_column import CHUNK_ROWS, LongColumn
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
                if not any(folder.glob("journal/*.json")):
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
    """Takes rows in order, and makes the store in a workshop. Their columns wait there in batches.

    A checkpoint saves the work under a key. A builder given that key among `resumable` goes on from it.
    """

    def __init__(self, folder: Path, specs: list[ViewSpec], resumable: Collection[str] = ()) -> None:
        self._store, self._journal = folder / "store", folder / "journal"
        self._batch_folder = folder / "columns"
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
        self._batches = self._checkpoints = 0
        self.key: str | None = None
        self.notes: list[str] = []
        self.skipped: list[str] = []
        self.account: Account = {}
        self.rows = 0
        positions = self._resume(resumable) or [() for _ in specs]
        self._saved_rows = self.rows
        arrays = layout.array_names([spec.name for spec in specs])
        self._writers = {
            spec.name: RowWriter(self._store / "views" / array, spec, *position)
            for spec, array, position in zip(specs, arrays, positions, strict=True)
        }

    def _resume(self, resumable: Collection[str]) -> list[Any]:
        positions: list[Any] = []
        files = sorted(self._journal.glob("*.json"))
        for file in files:
            state = json.loads(file.read_bytes())
            if state["key"] not in resumable or not all(
                self._batch_file(number).exists() for number in range(self._batches, state["batches"])
            ):
                break
            self._checkpoints, self._batches = self._checkpoints + 1, state["batches"]
            self.key, self.rows, positions = state["key"], state["rows"], state["positions"]
            self.notes, self.skipped, self.account = state["notes"], state["skipped"], state["account"]
        for file in reversed(files[self._checkpoints :]):
            file.unlink()
        if not self._checkpoints:
            shutil.rmtree(self._store, ignore_errors=True)
        return positions

    def append(self, rows: Rows) -> None:
        self.notes += [note for note in dict.fromkeys(rows.notes) if note not in self.notes]
        add_up(self.account, rows.tallies)
        if not (count := self._count(rows)):
            return
        masks = np.empty((count, len(self._writers)), bool)
        for mask, (name, writer) in zip(masks.T, self._writers.items(), strict=True):
            present = rows.present.get(name, np.ones(count, bool)) & (name in rows.views)
            mask[:] = writer.append(rows.views.get(name), present)
        self._fresh["present"].append(masks)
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
        if self.rows - self._saved_rows >= CHUNK_ROWS:
            self._save_batch()

    def end_part(self, outcome: int) -> None:
        """Remember a number for the part that was just added, or left out."""
        self._fresh["outcomes"].append(np.array([outcome]))

    def outcomes(self) -> list[int]:
        pieces = *self._pieces("outcomes"), *self._fresh.get("outcomes", ())
        return [outcome for piece in pieces for outcome in piece.tolist()]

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

    def _batch_file(self, number: int) -> Path:
        return self._batch_folder / f"{number:09}.npz"

    def _save_batch(self) -> None:
        columns = {name: np.concatenate(pieces) for name, pieces in self._fresh.items()}
        with _written_whole(self._batch_file(self._batches)) as file:
            np.savez(file, allow_pickle=False, span=(self._saved_rows, self.rows), **columns)
        self._fresh.clear()
        self._batches, self._saved_rows = self._batches + 1, self.rows

    def _saved(self) -> Iterator[Any]:
        for number in range(self._batches):
            with np.load(self._batch_file(number)) as batch:
                yield batch

    def _pieces(self, name: str) -> Iterator[np.ndarray]:
        return (batch[name] for batch in self._saved() if name in batch)

    def checkpoint(self, key: str) -> None:
        for writer in self._writers.values():
            writer.flush()
        self._save_batch()
        positions = [(writer.rows, writer.digest, writer.stray) for writer in self._writers.values()]
        state = {"key": key, "rows": self.rows, "positions": positions, "batches": self._batches}
        state |= {"notes": self.notes, "skipped": self.skipped, "account": self.account}
        self._checkpoints += 1
        with _written_whole(self._journal / f"{self._checkpoints:09}.json") as file:
            file.write(json.dumps(state).encode())

    def _filled(self, name: str, fill: Any, convert: Any = np.asarray) -> Iterator[np.ndarray]:
        """Give a column with `fill` in the rows that have no value."""
        like = convert(next(self._pieces(name))[:0])
        for batch in self._saved():
            start, end = batch["span"]
            values = convert(batch[name]) if name in batch else like
            if len(values) < end - start:
                rows = np.arange(start, end)
                rest = np.char.add("#", rows.astype(str)) if fill is None else np.full(len(rows), fill)
                whole = np.concatenate([values[:0], rest])
                whole[batch.get(f"{name}_rows", rows[:0]) - start], values = values, whole
            yield values

    def _columns(self, classes: Any) -> dict[str, Iterable[np.ndarray]]:
        given = {name for batch in self._saved() for name in batch}
        columns: dict[str, Any] = {
            name: self._filled(name, fill) for name, fill in _FILLS.items() if name in given
        }
        # Neighbours in time are alike, so splits must know them as a sequence.
        if "stamp_ns" in given and "sequence" not in given:
            alike = (np.zeros(np.ptp(batch["span"]), np.int64) for batch in self._saved())
            columns["sequence"] = self._filled("group", None) if "group" in given else alike
        if "labels" in given:
            met = np.unique(np.concatenate([np.unique(piece) for piece in self._pieces("labels")]))
            classes = met if classes is None else _storable(np.asarray(classes))
            index = {label: place for place, label in enumerate(classes.tolist())}
            if strangers := [label for label in met.tolist() if label not in index]:
                raise DataError(unknown("label", strangers[0], map(str, index)))
            places = np.array([index[label] for label in met.tolist()], np.int64)
            columns["classes"] = [classes]
            columns["targets"] = self._filled(
                "labels", UNLABELLED, lambda labels: places[met.searchsorted(labels.astype(met.dtype))]
            )
        return columns

    def finish(self, classes: Any, info: dict[str, Any]) -> None:
        """Write the columns, and last of all the manifest. `classes` fixes their order, if not None."""
        self._save_batch()
        columns = self._columns(classes)
        notes = [*info.get("notes", ()), *self.notes, *left_out_notes(self.account)]
        views = []
        for index, (name, writer) in enumerate(self._writers.items()):
            spec = writer.spec.model_dump(mode="json")
            views.append({"spec": spec, "array": writer.folder.name, "fingerprint": writer.finish()})
            columns[f"present/{writer.folder.name}"] = map(itemgetter((..., index)), self._pieces("present"))
            if writer.stray:
                notes.append(f'View "{name}": {writer.stray} rows have gaps: empty or infinite cells.')
        for group in ("views", "present"):
            layout.write_group(self._store / group)
        lengths, checksums = dict[str, int](), dict[str, str]()
        for name, pieces in columns.items():
            layout.write_column(self._store / name, column := LongColumn(pieces, str(self._batch_folder)))
            lengths |= {} if "/" in name else {name: column.rows}
            checksums[name] = column.checksum()
        info = {"generated": False, "reader": None, **info, "notes": list(dict.fromkeys(notes))}
        info |= {
            "skipped": [*info.get("skipped", ()), *self.skipped],
            "account": self.account or info.get("account", {}),
            "fingerprint": layout.content_fingerprint(views, checksums),
        }
        manifest = {"rows": self.rows, "views": views, "columns": lengths, "info": info}
        manifest["checksums"] = checksums
        manifest["shard_rows"] = {name: writer.shard_rows for name, writer in self._writers.items()}
        layout.write_manifest(self._store, manifest)


@contextmanager
def _written_whole(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(exist_ok=True)
    with path.with_name("next").open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    path.with_name("next").replace(path)


def _storable(column: np.ndarray) -> np.ndarray:
    column = np.array(column.tolist()) if column.dtype.kind in "OT" else np.array(column)
    return column.astype(str if column.dtype.kind in "OS" else column.dtype.newbyteorder("="), copy=False)
