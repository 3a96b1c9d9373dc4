"""Checks a pushed reading, and gives it the form that the model's rows had in training."""

from __future__ import annotations

import math
from itertools import cycle
from typing import Any

import numpy as np

from ..basics.categories import Indicators, category_code
from ..basics.clouds import PointCloud
from ..basics.errors import DataError, PluginError
from ..basics.kinds import IMAGE_KINDS, VIEW_KINDS
from ..basics.messages import MOST_PIXELS
from ..basics.resizing import resized
from ..basics.sound import Sound, too_long
from .manifest import SensorEntry

_FLOAT32 = np.dtype(np.float32)


class Parser:
    """Turns one sensor's readings into bytes, or into `Sound`s.

    is_raw: a reading is one step of a series, not a whole row. shape: that of a reading.
    has_fixed_length: an encoder takes no longer sound than a row, so one is refused.
    """

    def __init__(self, entry: SensorEntry, windowed: bool) -> None:
        self.entry, self.windowed = entry, windowed
        self.is_image = entry.kind in IMAGE_KINDS
        self.is_raw = windowed and entry.kind == "series"
        self.shape = tuple(entry.shape[1:] if self.is_raw else entry.shape)
        origin = entry.origin
        self._takes_gaps = bool(origin.get("gaps"))
        self._is_unused = len(origin.get("unused", ())) == entry.shape[-1]
        self._offset = np.array(origin["offset"], np.float64) if origin.get("offset") else None
        self._sentinels = _padded(origin.get("sentinels") or [])
        self.has_fixed_length = False
        self._sensed = {"audio": self._sound, "points": self._cloud}.get(entry.kind)
        self._indicators = Indicators(origin["levels"]) if "levels" in origin else None
        changes = self._sensed, self._sentinels, self._offset, self._indicators
        is_plain = all(change is None for change in changes) and not (self.is_image or self._is_unused)
        self._ready_shape = self.shape if is_plain else None

    def parse(self, reading: Any) -> Any:
        """Return a copy of a reading, as bytes or a `Sound`; empty for None or all NaN: "nothing"."""
        is_ready = type(reading) is np.ndarray and reading.shape == self._ready_shape
        return self._packed(reading) if is_ready and reading.dtype == _FLOAT32 else self._converted(reading)

    def _converted(self, reading: Any) -> Any:
        if reading is None:
            return b""
        if self._sensed:
            try:
                return self._sensed(reading)
            except DataError as error:
                raise DataError(f"{self._reading}: {error}") from error
        try:
            values = np.asarray(reading) if self._indicators is None else self._with_codes(reading)
        except (ValueError, TypeError) as error:
            raise DataError(f"{self._reading} is not an array of numbers: {error}") from error
        if self.is_image:
            return self._frame(values).tobytes()
        if values.dtype is not _FLOAT32 or values.shape != self.shape:
            self._check(values)
            values = values.reshape(self.shape)
        if self._is_unused:
            return b""
        if self._sentinels is not None:
            is_sentinel = (values.astype(np.float32)[..., None] == self._sentinels).any(-1)
            values = np.where(is_sentinel, np.nan, values)
        if self._offset is not None:
            values = values.astype(np.float64) - self._offset
        if self._indicators is not None and not np.isnan(values).all():
            values = self._indicators(values)
        if values.dtype is not _FLOAT32:
            values = values.astype(np.float32)
        return self._packed(values)

    def _packed(self, values: np.ndarray) -> bytes:
        if (self._takes_gaps or not self.windowed) and math.isfinite(values.item(0)):
            return values.tobytes()
        if self.windowed:
            finite = np.isfinite(values)
            return values.tobytes() if (finite.any() if self._takes_gaps else finite.all()) else b""
        return b"" if np.isnan(values).all() else values.tobytes()

    def _sound(self, reading: Any) -> Sound | bytes:
        """A bare array is at the rate of training."""
        is_bare = not isinstance(reading, Sound)
        sound = (
            Sound(reading, self.entry.origin["sample_rate_hz"])
            if is_bare
            else Sound(reading.samples, reading.rate_hz)
        )
        length_s = self.entry.shape[0] / self.entry.origin["sample_rate_hz"]
        if self.has_fixed_length and sound.length_s > length_s + 1e-3:
            raise DataError(too_long(self.entry.name, length_s))
        is_blank = is_bare and not sound.samples.any() and not np.isfinite(reading).any()
        return b"" if is_blank or not len(sound.samples) else sound

    def _cloud(self, reading: Any) -> bytes:
        """A store's row, which describes a cloud already, will do too."""
        if getattr(reading, "shape", None) == self.shape and not getattr(reading.dtype, "names", None):
            row = np.asarray(reading, np.float32)
        else:
            row = (reading if isinstance(reading, PointCloud) else PointCloud(reading)).row(self.shape[0])
        return b"" if np.isnan(row).all() else row.tobytes()

    def _with_codes(self, reading: Any) -> np.ndarray:
        """Return a reading as numbers. A category may be its text or its code, and any cell may be None."""
        cells, levels = np.array(reading, object, ndmin=1), self.entry.origin["levels"]
        if cells.shape != self.shape:
            return np.zeros(cells.shape)
        pairs = zip(cells.ravel().tolist(), cycle(levels))
        codes = [cell if own is None else category_code(cell) for cell, own in pairs]
        return np.array(codes, np.float64).reshape(self.shape)

    @property
    def _reading(self) -> str:
        return f'A reading of "{self.entry.name}"'

    def _check(self, values: np.ndarray) -> None:
        if values.dtype.kind not in "fiub":
            found = "text" if values.dtype.kind in "US" else f"{values.dtype} values"
            raise DataError(f"{self._reading} holds {found}. Give numbers, as a list or an array.")
        if values.shape != self.shape and (values.shape, self.shape) != ((), (1,)):
            channels = f" ({', '.join(self.entry.channels)})" if self.is_raw and self.entry.channels else ""
            raise DataError(
                f"{self._reading} has shape {values.shape}. "
                f"Give one {'raw reading' if self.is_raw else 'row'}, of shape {self.shape}{channels}."
            )

    def _frame(self, pixels: np.ndarray) -> np.ndarray:
        entry = self.entry
        # Floats could be metres or millimetres, or run to 1 or 255, and a guess would go unnoticed.
        fits = pixels.ndim == len(entry.shape) and list(pixels.shape[2:]) == entry.shape[2:]
        if not (fits and pixels.dtype.name == entry.dtype and 0 < np.prod(pixels.shape[:2]) <= MOST_PIXELS):
            raise DataError(
                f'A frame of "{entry.name}" is {pixels.dtype} of shape {pixels.shape}. '
                f"Give {VIEW_KINDS[entry.kind].form}."
            )
        if list(pixels.shape) == entry.shape:
            return pixels
        try:
            return resized(pixels, entry.kind, entry.shape)
        except ImportError as error:
            raise PluginError(
                f'Frames of "{entry.name}" must be resized to {entry.shape[0]} x {entry.shape[1]}, which '
                "needs Pillow. Run: pip install pillow"
            ) from error


def _padded(sentinels: list[list[float]]) -> np.ndarray | None:
    """Return (C, most) values, filled up with NaN, which equals nothing. None if there are none."""
    most = max(map(len, sentinels), default=0)
    rows = [[*values, *[math.nan] * (most - len(values))] for values in sentinels]
    return np.array(rows, np.float32) if most else None
