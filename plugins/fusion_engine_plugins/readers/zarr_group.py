"""Zarr groups of a user's own making, with one array per view."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fusion_engine.components import DataError
from fusion_engine.data.sources import ZARR_MARKS, natural_order
from fusion_engine.data.store.layout import is_store
from fusion_engine_plugins.readers.named_arrays import Arrays, Header, NamedArrayReader


class ZarrGroup(NamedArrayReader):
    """A zarr group of version 2 or 3, with arrays named as in an .npz file. It is read in pieces."""

    name: ClassVar[str] = "zarr"

    @classmethod
    def recognises(cls, path: Path) -> float:
        return float(
            path.is_dir() and any((path / mark).is_file() for mark in ZARR_MARKS) and not is_store(path)
        )

    def inputs(self, path: Path) -> list[Path]:
        return [file for file in sorted(path.rglob("*")) if file.is_file()]

    @contextmanager
    def opened(self, path: Path) -> Iterator[Arrays]:
        with _explained(path):
            group = _Group(path)
        yield group


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    # Each codec has errors of its own.
    except Exception as error:
        raise DataError(
            f"{path} is damaged or is no zarr group ({type(error).__name__}: {error}). Write it again."
        ) from error


class _Group:
    """An array in a subgroup is named `subgroup.array`, like the field of a struct."""

    def __init__(self, path: Path) -> None:
        import zarr

        self._path = path
        with warnings.catch_warnings(action="ignore"):  # of files that are no arrays, such as a README
            root = zarr.open(path, mode="r")
            if isinstance(root, zarr.Group):
                # Consolidated metadata goes stale, and would hide arrays that were added later.
                members = dict(
                    zarr.open_group(path, mode="r", use_consolidated=False).members(max_depth=None)
                )
            else:
                members = {"data": root}
        self._arrays: dict[str, Any] = {
            name.replace("/", "."): members[name]
            for name in sorted(members, key=natural_order)
            if isinstance(members[name], zarr.Array)
        }
        self.headers: Mapping[str, Header] = {
            name: Header(array.shape, np.dtype(array.dtype)) for name, array in self._arrays.items()
        }

    def whole(self, key: str) -> np.ndarray:
        with _explained(self._path):
            values = np.asarray(self._arrays[key][...])
        return np.array(values.tolist(), str) if values.dtype.kind == "T" else values

    def pieces(self, key: str, rows: int) -> Iterator[np.ndarray]:
        array = self._arrays[key]
        chunk_rows, read = array.chunks[0], 0
        held = np.empty((0, *array.shape[1:]), array.dtype)
        for start in range(0, array.shape[0], rows):
            if read < min(start + rows, array.shape[0]):
                # Whole chunks are read, so that none is decoded twice.
                end = -(-(start + rows) // chunk_rows) * chunk_rows
                with _explained(self._path):
                    fresh = array[read:end]
                held, read = np.concatenate([held, fresh]) if len(held) else fresh, end
            yield held[:rows]
            held = held[rows:]
