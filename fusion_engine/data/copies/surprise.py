"""How unlikely it is that another sample has the same values by chance, in bits."""

from math import log2

import numpy as np

MOST_BITS = 127
# A match is believed where chance would give one in less than a thousandth of all data sets.
_MARGIN_BITS = 10


def enough_bits(pairs: float) -> float:
    """Return the surprise that makes a chance match implausible among so many pairs of rows."""
    return log2(max(pairs, 1)) + _MARGIN_BITS


def changes(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return (N, D) differences along `axes`: a smooth signal tells only by how it moves."""
    with np.errstate(over="ignore", invalid="ignore"):
        for axis in axes:
            values = np.diff(values, axis=axis)
    # Equal steps must look equal, whatever float32 rounded at their level.
    words = (values.reshape(len(values), np.prod(values.shape[1:])).view(np.uint32) + 0x1000) & 0xFFFFE000
    return words.astype(np.uint32, copy=False).view(np.float32)


class Frequencies:
    """How often each column takes each value, in (S, D) float32 cells of distinct samples.

    Zeros and gaps are what an idle sensor gives in all its columns at once, so they tell nothing.
    switches: a zero does tell in a column of two values.
    """

    def __init__(self, sample: np.ndarray, switches: bool = False) -> None:
        self._sample, self._switches = sample, switches
        self._tables: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = {}

    def bits(self, cells: np.ndarray, sampled: np.ndarray) -> np.ndarray:
        """Return (N,) the surprise of each row. One that was `sampled` is no evidence for itself."""
        total, start = np.zeros(len(cells)), 0
        rows = np.arange(len(cells) if len(self._sample) else 0)
        cells = cells[:, : self._sample.shape[1]]
        # A few columns of measurements settle a row, and the rest need no look.
        while start < cells.shape[1] and len(rows):
            columns = slice(start, 4 * start + 8)
            total[rows] += self._bits_in(columns, cells[rows, columns], sampled[rows])
            rows, start = rows[total[rows] < MOST_BITS], columns.stop
        return total.clip(0, MOST_BITS).astype(np.uint8)

    def _bits_in(self, columns: slice, cells: np.ndarray, sampled: np.ndarray) -> np.ndarray:
        if columns.start not in self._tables:
            self._tables[columns.start] = self._table(self._sample[:, columns])
        known, counts, unseen, zero_bits = self._tables[columns.start]
        row, column, keys = _telling(cells)
        places = np.searchsorted(known, keys)
        others = (known[places] == keys) * counts[places] - sampled[row]
        bits = np.log2(len(self._sample) / np.where(others > 0, others, unseen[column]))
        return np.bincount(row, bits - zero_bits[column], len(cells)) + zero_bits.sum()

    def _table(self, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        known, counts = np.unique_counts(_telling(sample)[2])
        levels, once, twice = (
            np.bincount(known >> 32, chosen, sample.shape[1]) for chosen in (None, counts == 1, counts == 2)
        )
        # The count to expect of a value that no other sample has, by Good and Turing's estimate.
        unseen = np.minimum((2 * twice + 1) / np.maximum(once, 1), 1)
        zeros = (sample == 0).sum(0)
        zero_bits = np.log2(len(sample) / np.maximum(zeros, 1)) * (levels == 1) * (zeros > 0) * self._switches
        return np.append(known, np.iinfo(np.int64).max), np.append(counts, 0), unseen, zero_bits


def _telling(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row and column of each cell that is no zero or gap, and a key for its column and value."""
    row, column = np.nonzero(np.abs(cells) > 0)
    return row, column, column << 32 | cells[row, column].view(np.uint32)
