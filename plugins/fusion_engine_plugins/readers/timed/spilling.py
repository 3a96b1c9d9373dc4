"""Keeps a long table's columns in a temporary file, and reads one only while it is in use."""

import mmap
import weakref
from collections.abc import Iterator
from tempfile import TemporaryFile
from threading import Lock
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# A table with more is spilled, and is worked on so many cells at a time.
CELLS_AT_ONCE = 1 << 22


def blocks(rows: int, width: int) -> Iterator[slice]:
    size = max(1, CELLS_AT_ONCE // max(width, 1))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


class Spill:
    """The file. It is gone when its last column is."""

    def __init__(self) -> None:
        self.file, self.lock, self.size = TemporaryFile(), Lock(), 0  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def column(self, rows: int, dtype: np.dtype) -> Any:
        """Return room for a column, which `extend` then fills."""
        with self.lock:
            column = Spilled(self, self.size, rows, dtype)
            self.size += rows * column.stored.itemsize
        return column


class Spilled(NDArrayOperatorsMixin):
    """(N,) numbers, or texts as their places among the distinct ones. It acts as an array."""

    def __init__(self, spill: Spill, offset: int, rows: int, dtype: np.dtype) -> None:
        self.spill, self._offset, self.shape, self.dtype = spill, offset, (rows,), dtype
        self.stored = np.dtype(np.int32) if dtype.hasobject else dtype
        self._filled, self._places, self._texts = 0, dict[str, int](), np.zeros(0, object)

    def extend(self, values: np.ndarray) -> None:
        if self.dtype.hasobject:
            cells, places = values.tolist(), self._places
            for cell in dict.fromkeys(cells):
                places.setdefault(cell, len(places))
            values = np.fromiter(map(places.__getitem__, cells), self.stored, len(cells))
        with self.spill.lock:
            self.spill.file.seek(self._offset + self._filled * self.stored.itemsize)
            self.spill.file.write(np.ascontiguousarray(values, self.stored).data)
            self.spill.file.flush()
        self._filled += len(values)
        if self._filled == len(self):
            self._texts, self._places = np.array(list(self._places), object), {}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        # A mapping that stayed open would count as the process's memory.
        skipped = self._offset % mmap.ALLOCATIONGRANULARITY
        length, start = skipped + len(self) * self.stored.itemsize, self._offset - skipped
        mapped = mmap.mmap(self.spill.file.fileno(), length, access=mmap.ACCESS_READ, offset=start)
        values = np.frombuffer(mapped, self.stored, offset=skipped)[index]
        if self.dtype.hasobject:
            return self._texts[values]
        return values.copy() if isinstance(index, slice) else values

    def __setitem__(self, index: Any, new: Any) -> None:
        values, self._filled = self[:], 0
        values[index] = new
        self.extend(values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self[:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(x[:] if isinstance(x, Spilled) else x for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)


def kept_like(column: Any, values: np.ndarray) -> np.ndarray:
    """Return values that were made from a column, on disk if that is."""
    if not (isinstance(column, Spilled) and len(values)):
        return values
    spilled = column.spill.column(len(values), values.dtype)
    spilled.extend(values)
    return spilled


def bytes_in_memory(column: Any) -> int:
    if isinstance(column, Spilled):
        return 64 * len(column._texts)
    return len(column) * (64 if column.dtype.hasobject else 8)
