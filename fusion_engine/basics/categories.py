"""Categories as numbers. A category's code depends on its text alone, so all files and robots agree on it."""

from __future__ import annotations

import math
import unicodedata
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

BLANKS = frozenset(("", "nan", "n/a", "#n/a", "null", "<na>", "nat"))
# Python and DuckDB would take 1_2 for 12, but in data that is a code.
CODE_MARK = "_"
_TRUTHS = {"true": "1", "false": "0"}
# float32 holds every whole number up to twice this.
_FIRST_HASH = 1 << 23


def plain_text(cell: Any) -> str:
    """Return a cell as categories are compared: in lower case, single spaces, no full stop."""
    text = "" if cell is None else cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    return "" if text in BLANKS else _TRUTHS.get(text, text)


@lru_cache(maxsize=1 << 12, typed=True)
def category_code(cell: Any) -> float:
    """Return a number that float32 holds, or NaN for a blank. Stores hold these, so they must never change.

    A number is its own code, so a code may stand in for its text. Any other text gets 28 bits of its CRC-32.
    """
    if not (text := plain_text(cell)):
        return math.nan
    # The shortest spelling of a float32 may be another number.
    if is_number(text) and abs(number := float(cell if isinstance(cell, np.floating) else text)) < 1e30:
        rounded = float(np.float32(number))
        if rounded == number or abs(number) < 2 * _FIRST_HASH:
            return rounded
        text = f"{number:.0f}" if abs(number) < 2**53 else text
    checksum = zlib.crc32(text.encode(errors="replace"))
    return math.ldexp(_FIRST_HASH + checksum % _FIRST_HASH, checksum >> 27)


def as_number(cell: Any) -> float | None:
    """Return the number that a cell is or spells, which may be NaN or infinite."""
    try:
        return None if isinstance(cell, str) and CODE_MARK in cell else float(cell)
    except (TypeError, ValueError):
        return None


def is_number(text: str) -> bool:
    return (number := as_number(text)) is not None and math.isfinite(number)


def coded(cells: np.ndarray) -> np.ndarray:
    """Return the code of each cell, as float64."""
    flat = cells.ravel().tolist()
    codes = {cell: category_code(cell) for cell in set(flat)}
    return np.fromiter(map(codes.__getitem__, flat), np.float64, len(flat)).reshape(cells.shape)


class Indicators:
    """Widens rows (..., C): a column of codes gives way to a column of 0 and 1 for each of its levels.

    levels: for each column, None if it holds numbers. Otherwise its categories, among which "" stands for
    a blank cell and None for all others. A cell that no level stands for is a gap in all of them.
    sources: for each column of the result, the one that it comes from.
    """

    def __init__(self, levels: Sequence[Sequence[str | float | None] | None]) -> None:
        sizes = [len(own or [0]) for own in levels]
        self.sources = np.repeat(np.arange(len(levels)), sizes)
        self._starts = np.cumsum([0, *sizes[:-1]])
        flat = [level for own in levels for level in own or [math.nan]]
        self._codes = np.array([category_code(level) for level in flat], np.float32)
        self._is_category = np.array([own is not None for own in levels])
        self._is_number = ~self._is_category[self.sources]
        self._is_blank = np.array([level == "" for level in flat])
        self._is_other = np.array([level is None for level in flat])
        self._has_other = np.logical_or.reduceat(self._is_other, self._starts)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            codes, given = rows.astype(np.float32), np.isfinite(rows)
        # Long numbers, as a column without any text gives them, have yet to become codes.
        if (is_long := (codes != rows) & (np.abs(rows) > 2 * _FIRST_HASH) & self._is_category).any():
            codes[is_long] = coded(rows[is_long])
        wide = rows[..., self.sources]
        hits = np.where(given[..., self.sources], codes[..., self.sources] == self._codes, self._is_blank)
        named = np.logical_or.reduceat(hits, self._starts, axis=-1)
        other = given & ~named & self._has_other
        hits |= other[..., self.sources] & self._is_other
        np.copyto(wide, hits, where=~self._is_number)
        wide[~((named | other)[..., self.sources] | self._is_number)] = np.nan
        return wide
