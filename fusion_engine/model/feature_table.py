"""Frozen features on disk. Each row carries a checksum, so one that is absent or damaged is computed anew."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO
from zlib import crc32

import numpy as np
from filelock import FileLock
from numpy.lib.format import open_memmap

from fusion_engine.data.writing import writing

_BLOCK_BYTES = 1 << 20


class FeatureTable:
    """`rows` by `width` floats, in a file that processes share or, without a `path`, in a temporary one."""

    def __init__(self, path: Path | None, rows: int, width: int) -> None:
        shape = (rows, width + 1)
        self._table = np.asarray(_temporary(shape) if path is None else _shared(path, shape))
        self._salt = crc32(path.name.encode()) if path else 0
        self.values, self._checksums = self._table[:, :-1], self._table[:, -1].view(np.uint32)

    def holds(self, places: np.ndarray) -> np.ndarray:
        """Return which of these rows are there, and as they were written."""
        held = self._checksums[places] != 0
        held[held] = self._checksums[places[held]] == self._checksums_of(places[held])
        return held

    def put(self, places: np.ndarray, values: np.ndarray) -> None:
        self.values[places] = values
        self._checksums[places] = self._checksums_of(places)

    def _checksums_of(self, places: np.ndarray) -> np.ndarray:
        """They start from the row's number and the file's name, so that a row that moved fails too."""
        return np.array([crc32(self.values[p], self._salt ^ p) or 1 for p in places.tolist()], np.uint32)


def _temporary(shape: tuple[int, int]) -> np.memmap:
    with writing("Features", gettempdir(), "set TMPDIR to another folder"), TemporaryFile() as file:
        _reserve(file, 4 * shape[0] * shape[1])
        return np.memmap(file, np.float32, "r+", shape=shape)


def _shared(path: Path, shape: tuple[int, int]) -> np.memmap:
    with writing("The feature cache", path.parent, "set FUSION_ENGINE_CACHE to another folder"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not _is_table(path, shape):
                _create(path, shape)
            return open_memmap(path, "r+")


def _is_table(path: Path, shape: tuple[int, int]) -> bool:
    with suppress(Exception):  # A damaged header can raise whatever Python's own parser does.
        table = open_memmap(path, "r")
        return table.shape == shape and table.dtype == np.float32 and table.flags.c_contiguous
    return False


def _create(path: Path, shape: tuple[int, int]) -> None:
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
            _reserve(file, 4 * shape[0] * shape[1])
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _reserve(file: IO[bytes], size: int) -> None:
    """Append zeros that really take their space: writing to a mapped hole on a full disk kills a process."""
    file.flush()
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), file.tell(), size)
        return
    for start in range(0, size, _BLOCK_BYTES):
        file.write(bytes(min(_BLOCK_BYTES, size - start)))
    file.flush()
