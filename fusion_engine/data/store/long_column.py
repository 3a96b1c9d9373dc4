"""A column of labels, ids or stamps on its way to or from a store, which is never whole in memory."""

import hashlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from tempfile import TemporaryFile
from typing import IO

import numpy as np

# Text becomes Python's objects on its way through zarr, which are large.
CHUNK_ROWS = 1 << 18
_BYTES_IN_MEMORY = 16 << 20


class LongColumn:
    """Pieces (N,) of any types as one column. Its text is as narrow as fits.

    folder: where a long one waits; by default among the temporary files.
    """

    def __init__(self, pieces: Iterable[np.ndarray], folder: str | None = None) -> None:
        self._pieces: list[Callable[[], np.ndarray]] = []
        self.rows, size, dtypes, file = 0, 0, set(), None
        for piece in pieces:
            self.rows, size = self.rows + len(piece), size + piece.nbytes
            dtypes.add(piece.dtype)
            if size > _BYTES_IN_MEMORY and file is None:
                weakref.finalize(self, (file := TemporaryFile(dir=folder)).close)  # noqa: SIM115
            self._pieces.append(_saved(piece, file) if file else np.ascontiguousarray(piece).view)
        self.dtype = np.result_type(*dtypes).newbyteorder("=")
        if self.dtype.kind == "U":
            self.dtype = np.dtype(f"U{max(np.strings.str_len(c).max(initial=1) for c in self.chunks())}")

    def chunks(self) -> Iterator[np.ndarray]:
        """Give the values, `CHUNK_ROWS` at a time."""
        held, count = [], 0
        for piece in self._pieces:
            held.append(piece().astype(self.dtype, copy=False))
            count += len(held[-1])
            if count >= CHUNK_ROWS:
                values, count = np.concatenate(held), count % CHUNK_ROWS
                *full, rest = np.split(values, range(CHUNK_ROWS, len(values) + 1, CHUNK_ROWS))
                held = [rest]
                yield from full
        if count or not self.rows:
            yield np.concatenate(held)

    def checksum(self) -> str:
        found = hashlib.sha256()
        for chunk in self.chunks():
            found.update(chunk.view(np.uint8).data)
        return found.hexdigest()

    def as_array(self) -> np.ndarray:
        """A long one is mapped from a temporary file, so only the rows that are used take memory."""
        if self.rows * self.dtype.itemsize <= _BYTES_IN_MEMORY:
            return np.concatenate(list(self.chunks()))
        with TemporaryFile() as file:
            file.writelines(chunk.view(np.uint8).data for chunk in self.chunks())
            file.flush()
            return np.asarray(np.memmap(file, self.dtype, "c", shape=self.rows))


def _saved(piece: np.ndarray, file: IO[bytes]) -> Callable[[], np.ndarray]:
    """Add a piece to the file, and return what reads it again."""
    start = file.tell()
    np.save(file, piece, allow_pickle=False)

    def read() -> np.ndarray:
        file.seek(start)
        return np.load(file)

    return read
