"""Hashes many rows of numbers at once. Saved models hold these hashes, so they must never change."""

import hashlib
from collections.abc import Iterable

import numpy as np

from fusion_engine.basics.sound import sounding_length

ODD = np.uint64(0x9E3779B97F4A7C15)


def mixed(numbers: np.ndarray) -> np.ndarray:
    """Return uint64s whose every bit depends on every bit of `numbers`, as in SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ (numbers >> shift)) * np.uint64(factor)
    return numbers ^ (numbers >> 31)


def joined(numbers: np.ndarray) -> np.ndarray:
    """Return one hash for the unsigned integers along the last axis."""
    factors = mixed(np.arange(1, numbers.shape[-1] + 1, dtype=np.uint64) * ODD) | 1
    return mixed(np.einsum("...i,i->...", numbers, factors) + ODD)


def plain_floats(values: np.ndarray) -> np.ndarray:
    """Return float32s with one form of zero, and one of a gap, so that equal values have equal bits."""
    with np.errstate(over="ignore", invalid="ignore"):
        floats = np.add(values, 0, dtype=np.float32, order="C")
    floats[~np.isfinite(floats)] = np.nan
    return floats


def of_floats(floats: np.ndarray) -> np.ndarray:
    """Return one hash for the `plain_floats` along the last axis."""
    words = floats.view(np.uint32)
    # Round numbers differ only in their high bits, which a product would push out.
    return joined(words ^ (words >> 16))


def unpadded(rows: np.ndarray, spare: int = 0) -> np.ndarray:
    """Return (N, T, ...) without the zeros that all rows end in, which add nothing to a hash but time."""
    if rows[:, -1:].any():
        return rows
    return rows[:, : sounding_length((rows != 0).any(0)) + spare]


def of_bytes(items: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(item).digest()[:8] for item in items), "<u8")


def of_names(names: Iterable[object]) -> np.ndarray:
    return of_bytes(str(name).casefold().encode(errors="replace") for name in names)
