"""Brings transparent, 16-bit and floating-point pixels into the types that a store holds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from fusion_engine.data.roles import find_sentinels

Background = Literal["auto", "white", "black", "grey", "none"]
DepthUnit = Literal["m", "mm"]
MOST_MM = 0xFFFF
_GROUNDS = {"white": 255, "black": 0, "grey": 128}
# Ink this near to a ground is lost on it, and so much of an image's ink may be.
_FAINT, _MOST_HIDDEN = 32, 0.02
_PIXELS_IN_A_LOOK = 1 << 16


@dataclass(frozen=True)
class Tones:
    """How one view's pixels are stored.

    grey_range: the deep values that become black and white.
    depth_unit: of floats; None for metres, if they fit.
    """

    background: Background = "none"
    grey_range: tuple[float, float] | None = None
    depth_unit: DepthUnit | None = None


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def flattened(image: Image.Image, background: Background) -> Image.Image:
    """Return the image laid over a ground. "auto" takes the first of white, black and grey that shows it."""
    if background == "none" or not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    least, most = alpha.getextrema()
    # Some programs leave the alpha of a whole picture at zero.
    if least == 255 or (most == 0 and image.convert("RGB").getcolors(1) is None):
        return image
    level = _showing_ground(image, alpha) if background == "auto" else _GROUNDS[background]
    ground = Image.new("RGB", image.size, (level,) * 3)
    ground.paste(image, mask=alpha)
    return ground


def _showing_ground(image: Image.Image, alpha: Image.Image) -> int:
    ink = np.array(image.convert("L").histogram(alpha))
    hidden = {level: ink[np.abs(np.arange(256) - level) < _FAINT].sum() for level in _GROUNDS.values()}
    return min(hidden, key=lambda level: max(hidden[level], _MOST_HIDDEN * ink.sum()))


def as_grey(image: Image.Image, grey_range: tuple[float, float]) -> Image.Image:
    """Return a deep image in 8 bits. What lies outside the range is black or white, and NaN is black."""
    low, high = grey_range
    levels = (np.asarray(image, np.float64) - low) * (255 / (high - low))
    return Image.fromarray(np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8))


def readings(image: Image.Image) -> np.ndarray:
    """Return some of a deep image's values, in order, without those that mean "no reading"."""
    values = np.asarray(image).ravel()
    values = values[np.abs(values, dtype=np.float64) < 1e30]
    if len(values) > _PIXELS_IN_A_LOOK:
        values = np.append(values[:: len(values) // _PIXELS_IN_A_LOOK + 1], [values.min(), values.max()])
    values = np.sort(values).astype(np.float64)
    if len(values) and values[0] <= -999:
        values = values[~np.isin(values, [s for s in find_sentinels({"": values}).get("", []) if s < 0])]
    return values


def range_of(images: Iterable[np.ndarray]) -> tuple[float, float] | None:
    """Return the range that holds these `readings`, but not stray pixels that lie far outside the rest."""
    ends = []
    for values in filter(len, images):
        stray = min(len(values) // 1000 + 1, (len(values) - 1) // 2)
        ends.append(values[[0, stray, -1 - stray, -1]])
    if not ends:
        return None
    (lowest, low, _, _), (_, _, high, highest) = np.min(ends, 0).tolist(), np.max(ends, 0).tolist()
    if reach := high - low:
        lowest, highest = max(lowest, low - reach), min(highest, high + reach)
    return lowest, highest if highest > lowest else lowest + max(1.0, abs(lowest))


def share_lost_as_depth(values: np.ndarray, unit: DepthUnit) -> float:
    """Return the share of `values` that millimetres in 16 bits can't hold. 0 and -1 mean no reading."""
    values = values[np.isfinite(values) & (values != 0) & (values != -1)]
    most = MOST_MM / 1000 if unit == "m" else MOST_MM
    return float(np.mean((values < 0) | (values > most))) if len(values) else 0.0
