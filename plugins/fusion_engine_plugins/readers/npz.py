"""NumPy archives with one array per view."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
from numpy.lib import format as npy
from pydantic import Field

from fusion_engine.basics.errors import DataError, unknown
from fusion_engine.basics.stamps import to_nanoseconds
from fusion_engine.components import Reader
from fusion_engine.data.arrays import as_view
from fusion_engine.data.chunks import row_bytes
from fusion_engine.data.dataset import TEST, TRAIN, UNASSIGNED, VALIDATION
from fusion_engine.data.plan import PIECE_BYTES, Part, Plan, Rows
from fusion_engine.data.sources import SPLIT_WORDS, scored_split
from fusion_engine.data.views import ViewSpec, Window
from fusion_engine_plugins.readers.naming import LABEL_NAME, a_few, by_split, without_split

_COLUMNS = {
    "sequence": "sequence",
    "group": "group",
    "groups": "group",
    "stamp": "stamp_ns",
    "stamp_ns": "stamp_ns",
    "split": "split",
    "ids": "ids",
}


class Npz(Reader):
    """An .npz file: `view_<name>` arrays, with optional y, class_names, sequence, stamp, group and split."""

    name: ClassVar[str] = "npz"
    views: list[str] | None = Field(
        None,
        description="The arrays that are views; by default those named view_*, else all but the flat ones.",
    )
    labels: str | None = Field(None, description="The array of labels; by default y, labels, gt or the like.")

    @classmethod
    def recognises(cls, path: Path) -> float:
        return float(path.suffix.lower() == ".npz" and path.is_file())

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        with _archive(path) as archive:
            headers = {key: _header(archive.zip.open(f"{key}.npy")) for key in archive.files}
            keys = _blocks_of(list(headers))
            first = next(iter(keys.values()))
            views = self._view_names({name: headers[key][0] for name, key in first.items()}, path)
            specs = [_spec(name, *headers[first[name]][::2]) for name in views]
            class_names = archive["class_names"] if "class_names" in headers else None
            parts, used = [], {"class_names"}
            for split, named in keys.items():
                if lacking := set(views) - set(named):
                    raise DataError(
                        f"{path}: not every split has {a_few(sorted(lacking))}. Save it for each."
                    )
                lengths = {named[name]: headers[named[name]][0][0] for name in views}
                columns = {key: archive[named[key]] for key in self._column_names(named, path)}
                lengths |= {named[key]: len(np.atleast_1d(values)) for key, values in columns.items()}
                if len(set(lengths.values())) > 1:
                    raise DataError(
                        f"{path}: the arrays differ in their numbers of rows, {lengths}. Give one per sample."
                    )
                count = next(iter(lengths.values()))
                fields = dict(_field(key, values, class_names, path) for key, values in columns.items())
                if split is not None:
                    fields["split"] = np.full(count, scored_split(split, keys))
                members = {named[name]: spec for name, spec in zip(views, specs, strict=True)}
                parts.append(Part(str(path), count, partial(_load, path, members, fields, count)))
                used |= set(lengths)
        unused = [key for key in headers if key not in used]
        notes = (f"Not read from {path.name}: {a_few(unused)}.",) if unused else ()
        return Plan(specs, parts, None if class_names is None else class_names.tolist(), notes)

    def _view_names(self, shapes: dict[str, tuple[int, ...]], path: Path) -> list[str]:
        wide = [name for name, shape in shapes.items() if len(shape) > 1]
        wide = [name for name in wide if not (LABEL_NAME.fullmatch(name) or name in (self.labels, *_COLUMNS))]
        names = self.views or [name for name in shapes if name.startswith("view_")] or wide
        for name in names:
            if not shapes.get(name):
                raise DataError(f"{path}: {unknown('array', name, filter(shapes.__getitem__, shapes))}")
        if not names:
            raise DataError(f"{path} holds no view. Save each as view_<name>, with one row per sample.")
        return names

    def _column_names(self, named: dict[str, str], path: Path) -> list[str]:
        labels = [self.labels] if self.labels else list(filter(LABEL_NAME.fullmatch, named))
        if len(labels) > 1:
            raise DataError(
                f"{path}: {a_few(labels)} could each be the labels. Name one with the option `labels`."
            )
        if self.labels and self.labels not in named:
            raise DataError(f"{path}: {unknown('array', self.labels, named)}")
        return [*labels, *(name for name in named if name.lower() in _COLUMNS and name not in labels)]


@contextmanager
def _archive(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            yield archive
    except DataError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise DataError(
            f"{path} is damaged, or holds more than arrays of numbers and text ({error}). "
            "Save it again with numpy.savez."
        ) from error


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return an array's shape, whether it's stored column by column, and its type."""
    read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    return read(member)


def _blocks_of(keys: list[str]) -> dict[int | None, dict[str, str]]:
    """Return each split's arrays by their common name, where they are saved apart like x_train and x_test."""
    splits = by_split(keys)
    has_whole_view = any(key.startswith("view_") and without_split(key)[1] is None for key in keys)
    is_split = TRAIN in splits and len(splits) > 1 and not has_whole_view
    return splits if is_split else {None: {key: key for key in keys}}


def _spec(key: str, shape: tuple[int, ...], dtype: np.dtype) -> ViewSpec:
    if dtype.kind not in "biuf":
        raise DataError(f'The array "{key}" holds {dtype}, but a view must hold numbers.')
    blank = np.broadcast_to(np.zeros((), dtype.newbyteorder("=")), (1, *(shape[1:] or (1,))))
    spec = as_view(key.removeprefix("view_"), blank).spec
    return (
        spec if spec.is_image else spec.model_copy(update={"dtype": np.result_type(dtype, np.float32).name})
    )


def _field(
    key: str, values: np.ndarray, class_names: np.ndarray | None, path: Path
) -> tuple[str, np.ndarray]:
    """Return the field of `Rows` that an array fills, and its values."""
    name = _COLUMNS.get(key.lower(), "labels")
    if values.size != len(values):
        if (
            name != "labels"
            or values.ndim > 2
            or not (np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all())
        ):
            raise DataError(f'{path}: "{key}" has shape {values.shape}. Give one value per sample.')
        values = values.argmax(1)
    values = values.reshape(-1)
    if key.lower() == "stamp":
        values = to_nanoseconds(values)
    elif name == "stamp_ns":
        values = values.astype(np.int64)
    elif name == "split":
        codes = SPLIT_WORDS | {str(code): code for code in (UNASSIGNED, TRAIN, VALIDATION, TEST)}
        words, places = np.unique(np.char.lower(values.astype(str)), return_inverse=True)
        for word in set(words.tolist()) - set(codes):
            raise DataError(f"{path}: {unknown('split', word, SPLIT_WORDS)}")
        splits = [codes[word] for word in words.tolist()]
        values = np.array([scored_split(split, splits) for split in splits])[places]
    elif name == "labels" and class_names is not None and values.dtype.kind in "iuf":
        known = values >= 0
        if not np.isin(values[known], np.arange(len(class_names))).all():
            raise DataError(f'{path}: "{key}" must number the {len(class_names)} class_names from 0.')
        values = np.array([*class_names.tolist(), None], object)[np.where(known, values, -1).astype(int)]
    return name, values


def _load(path: Path, members: dict[str, ViewSpec], fields: dict[str, Any], count: int) -> Iterator[Rows]:
    step = max(1, PIECE_BYTES // sum(map(row_bytes, members.values())))
    with _archive(path) as archive:
        pieces = {spec.name: _pieces(archive, key, spec, step) for key, spec in members.items()}
        for start in range(0, count, step):
            columns = {name: values[start : start + step] for name, values in fields.items()}
            yield Rows({name: next(rest) for name, rest in pieces.items()}, **columns)


def _pieces(archive: Any, key: str, spec: ViewSpec, step: int) -> Iterator[np.ndarray]:
    with archive.zip.open(f"{key}.npy") as member:
        shape, by_columns, dtype = _header(member)
        whole = archive[key] if by_columns else None
        for start in range(0, shape[0], step):
            piece = (min(step, shape[0] - start), *(shape[1:] or spec.shape))
            if whole is not None:
                yield whole[start : start + step].reshape(piece)
            else:
                yield np.frombuffer(member.read(prod(piece) * dtype.itemsize), dtype).reshape(piece)
