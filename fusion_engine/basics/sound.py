"""Sound at any rate. The importer, the estimators and the live runtime all use it, so they agree."""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from .errors import DataError

LOWEST_RATE_HZ, HIGHEST_RATE_HZ, MOST_CHANNELS = 1000, 768_000, 64
# Resampling leaves a band whole up to this share of half the lower rate.
CLEAN_BAND = 0.92
_HALF_TAPS, _KAISER_BETA, _MOST_PHASES = 32, 8.0, 1280


class Sound:
    """A clip, or a block of a stream: samples (T,) or (T, channels), and how many there are in a second.

    Floats run from -1 to 1, and integers of 8 to 32 bits over their type's range. `samples` holds a mono
    float32 copy, in which what was not finite is silence.
    """

    samples: np.ndarray
    rate_hz: int

    def __init__(self, samples: Any, rate_hz: float) -> None:
        if not (isinstance(rate_hz, Real) and LOWEST_RATE_HZ <= float(rate_hz) <= HIGHEST_RATE_HZ):
            raise DataError(
                f"A sound's rate is {rate_hz!r}. Give {LOWEST_RATE_HZ:,} to {HIGHEST_RATE_HZ:,} samples a "
                "second; a slower signal is a series."
            )
        self.samples, self.rate_hz = _mono(samples), round(rate_hz)

    @classmethod
    def sharing(cls, samples: np.ndarray, rate_hz: int) -> Sound:
        """Return samples that are mono float32 already, without a check or a copy."""
        sound = cls.__new__(cls)
        sound.samples, sound.rate_hz = samples, rate_hz
        return sound

    def __repr__(self) -> str:
        return f"Sound({self.length_s:.3g} s at {self.rate_hz} Hz)"

    @property
    def length_s(self) -> float:
        return len(self.samples) / self.rate_hz

    def row(self, rate_hz: int, steps: int | None = None) -> np.ndarray:
        """Return (T, 1) samples at another rate; with `steps`, exactly so many, ending in silence."""
        samples = resampled(self.samples, self.rate_hz, rate_hz)
        if steps is not None:
            samples = np.concatenate([samples[:steps], np.zeros(max(steps - len(samples), 0), np.float32)])
        return samples[:, None]


def sounding_length(samples: np.ndarray) -> int:
    """Return how many steps of (T, ...) are left without the zeros at the end."""
    if samples[-1:].any():
        return len(samples)
    return -(-((samples != 0).tobytes().rfind(1) + 1) // max(samples[:1].size, 1))


def too_long(view: str, length_s: float) -> str:
    return (
        f'A sound of "{view}" is longer than the {length_s:.3g} s that its encoder takes. Cut it into clips, '
        "or train with the encoder log_mel, which takes any length."
    )


def steps_at(count: int, rate_hz: int, new_rate_hz: int) -> int:
    """Return how many samples `count` of them become at another rate."""
    return -(-count * new_rate_hz // rate_hz)


def resampled(samples: np.ndarray, rate_hz: int, new_rate_hz: int) -> np.ndarray:
    """Return float32 samples (T,) at another rate, by a Kaiser-windowed sinc. A robot may lack SciPy."""
    if rate_hz == new_rate_hz or not len(samples):
        return samples
    taps, stride, reach = _polyphase(rate_hz, new_rate_hz)
    count = steps_at(len(samples), rate_hz, new_rate_hz)
    strides = -(-count // taps.shape[1])
    padded = np.zeros(max((strides - 1) * stride + len(taps), reach + len(samples)), np.float32)
    padded[reach : reach + len(samples)] = samples
    frames = np.lib.stride_tricks.sliding_window_view(padded, len(taps))[::stride][:strides]
    return (np.ascontiguousarray(frames) @ taps).ravel()[:count]


@lru_cache(maxsize=16)
def _polyphase(rate_hz: int, new_rate_hz: int) -> tuple[np.ndarray, int, int]:
    """Return the matrix that makes several new samples at once, its stride, and its reach to either side."""
    ratio = Fraction(*sorted((rate_hz, new_rate_hz))).limit_denominator(_MOST_PHASES)
    up, down = (ratio if new_rate_hz < rate_hz else 1 / ratio).as_integer_ratio()
    cutoff = min(1.0, up / down)
    reach = int(np.ceil(_HALF_TAPS / cutoff))
    # Frames overlap by twice the reach, so short strides would copy each sample many times.
    together = -(-2 * reach // down)
    up, down = together * up, together * down
    apart = (np.arange(-reach, down + reach)[:, None] - np.arange(up) * (down / up)) * cutoff
    inside = np.maximum(1 - np.square(apart / _HALF_TAPS), 0)
    window = (inside > 0) * np.i0(_KAISER_BETA * np.sqrt(inside)) / np.i0(_KAISER_BETA)
    return (cutoff * np.sinc(apart) * window).astype(np.float32), down, reach


def _mono(given: Any) -> np.ndarray:
    try:
        values = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except ValueError as error:
        raise DataError(f"A sound's samples are not an array of numbers: {error}") from error
    is_whole = values.dtype.kind in "iu" and values.itemsize <= 4
    if not (is_whole or values.dtype.kind == "f"):
        raise DataError(
            f"A sound's samples are {values.dtype}, whose full scale is unknown. Give floats from -1 to 1, "
            "or an array of int16 or int32."
        )
    if values.ndim not in (1, 2) or (values.ndim == 2 and not 0 < values.shape[1] <= MOST_CHANNELS):
        raise DataError(
            f"A sound's samples have shape {values.shape}. Give (samples,) or (samples, channels)."
        )
    samples = values.astype(np.float32)
    if is_whole:
        full = np.float32(2 ** (8 * values.itemsize - 1))
        samples = samples / full - np.float32(values.dtype.kind == "u")
    samples[~np.isfinite(samples)] = 0
    return samples.mean(1) if samples.ndim == 2 else samples
