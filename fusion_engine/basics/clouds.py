"""Point clouds, as the importer, the estimators and the live runtime all take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .cloud_shape import LEVELS, WIDTH, quantiles, shape_of
from .errors import DataError

MOST_POINTS, MOST_COLUMNS = 20_000_000, 16
FIELDS = ("x", "y", "z", "intensity")
_ENOUGH_POINTS = 8192


class PointCloud:
    """Points (n, 3) as x, y and z in the sensor's frame. Further columns hold such things as intensity.

    An organised cloud (H, W, 3+) will do, as will a frame or array with fields named x, y and z. A point with
    a NaN, infinite or masked coordinate, or exactly at the origin, is padding or a ray without an echo.
    """

    __slots__ = ("points",)

    def __init__(self, points: Any) -> None:
        fields = getattr(points, "columns", getattr(getattr(points, "dtype", None), "names", None))
        named = {str(field).lower(): field for field in (() if fields is None else fields)}
        if named.keys() >= {"x", "y", "z"}:
            points = np.ma.stack([np.ma.asarray(points[named[name]]) for name in FIELDS if name in named], -1)
        if np.ma.is_masked(points):
            points = points.astype(np.float32).filled(np.nan)
        try:
            values = np.asarray(points.detach().cpu() if hasattr(points, "detach") else points)
        except ValueError as error:
            raise DataError(f"A cloud's points are not an array of numbers: {error}") from error
        if values.shape == (0,):
            values = values.reshape(0, 3)
        if (
            values.dtype.kind not in "fiu"
            or values.ndim not in (2, 3)
            or not 3 <= values.shape[-1] <= MOST_COLUMNS
        ):
            raise DataError(
                f"A cloud is {values.dtype} of shape {values.shape}. Give numbers of shape (points, 3), "
                f"with up to {MOST_COLUMNS - 3} further columns."
            )
        self.points = values.reshape(-1, values.shape[-1])
        if len(self.points) > MOST_POINTS:
            raise DataError(f"A cloud has {len(self.points):,} points. Thin it to {MOST_POINTS:,} or fewer.")

    def __repr__(self) -> str:
        return f"PointCloud({len(self.points):,} points, {self.points.shape[1]} columns)"

    @property
    def is_empty(self) -> bool:
        return not _are_valid(self.points[:, :3].T).any()

    def row(self, width: int | None = None) -> np.ndarray:
        """Return the (D,) float32 that describe it: its shape, then the quantiles of each further column.

        It is all NaN without a valid point. A `width` drops columns, or leaves gaps for absent ones.
        """
        row = np.full(width or row_width(self.points.shape[1]), np.nan, np.float32)
        columns = _drawn(self.points[:, : 3 + (len(row) - WIDTH) // len(LEVELS)])
        if columns.shape[1]:
            others = [quantiles(column[np.isfinite(column)]) for column in columns[3:]]
            found = np.concatenate([shape_of(columns[:3].astype(np.float64)), *others])
            row[: len(found)] = found
        return row


def row_width(columns: int) -> int:
    """Return D for clouds with so many columns."""
    return WIDTH + (columns - 3) * len(LEVELS)


def _are_valid(xyz: np.ndarray) -> np.ndarray:
    size = np.abs(xyz).max(0)
    return (size > 0) & (size < 1e15)


def _drawn(points: np.ndarray) -> np.ndarray:
    """Return (columns, n) float32: the distinct valid points, shuffled, and of many only the first.

    A point's own bits give its place, so that neither order nor repeats change the result.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        columns = np.array(points.T, np.float32, order="C")
        columns += np.float32(0)  # -0.0 becomes 0.0
    valid = _are_valid(columns[:3])
    places = np.zeros(len(valid), np.uint64)
    for bits in columns[:3].view(np.uint32):
        places ^= bits
        places *= np.uint64(0x9E3779B97F4A7C15)
        places ^= places >> np.uint64(29)
    # Sorting all is slow, and enough are nearly always among the early places.
    share = min(1.0, 1.2 * _ENOUGH_POINTS / max(int(valid.sum()), 1))
    for last in (min(int(share * 2**64), 2**64 - 1), 2**64 - 1):
        early = np.flatnonzero(valid & (places <= np.uint64(last)))
        # Of two echoes from one place, the same one is kept in any order.
        early = early[np.lexsort((*columns[3:, early], places[early]))]
        early = early[np.diff(places[early], prepend=~places[early[:1]]) != 0]
        if len(early) >= _ENOUGH_POINTS or share == 1:
            break
    return columns[:, early[:_ENOUGH_POINTS]]
