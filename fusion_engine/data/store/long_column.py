"""A column of labels, ids or stamps on its way to or from a store, which is never whole in memory."""

import hashlib
import pickle
import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile, TemporaryFile

import numpy as np

# Text becomes Python's objects on its way through zarr, which are large.
CHUNK_ROWS = 1 << 18
_BYTES_IN_MEMORY = 16 << 20


class LongColumn:
    """Pieces (N,) of any types as one column. Its text is as narrow as fits.

    folder: where a long one waits; by default among the temporary files.
    """

    def __init__(self, pieces: Iterable[np.ndarray], folder: str | None = None) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.rows, self._pieces, dtypes = 0, 0, set()
        for piece in pieces:
            pickle.dump(piece, self._file, pickle.HIGHEST_PROTOCOL)
            self.rows, self._pieces = self.rows + len(piece), self._pieces + 1
            dtypes.add(piece.dtype)
        self.dtype = np.result_type(*dtypes).newbyteorder("=")
        if self.dtype.kind == "U":
            self.dtype = np.dtype(f"U{max(np.strings.str_len(c).max(initial=1) for c in self.chunks())}")

    def chunks(self) -> Iterator[np.ndarray]:
        """Give the values, `CHUNK_ROWS` at a time."""
        self._file.seek(0)
        held, count = [], 0
        for _ in range(self._pieces):
            held.append(pickle.load(self._file).astype(self.dtype, copy=False))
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
