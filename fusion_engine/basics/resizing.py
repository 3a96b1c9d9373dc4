"""How an image gets its stored size, for imports and for live readings alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

# Pillow's numbers for these filters. Ubuntu 22.04's Pillow 9.0 lacks `Image.Resampling`.
_NEAREST, _BILINEAR = 0, 2


def resized(pixels: Any, kind: str, shape: Sequence[int]) -> np.ndarray:
    """Return an array or a Pillow image, stretched to the height and width that `shape` starts with.

    Colour and grey become uint8 of that kind. Depth keeps its type.
    """
    from PIL import Image

    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.ascontiguousarray(pixels))
    size = (shape[1], shape[0])
    if kind == "depth":
        # Blending would invent depths between an object and its background, or a hole.
        return np.array(image.resize(size, _NEAREST))
    mode = "RGB" if kind == "colour" else "L"
    return np.array((image if image.mode == mode else image.convert(mode)).resize(size, _BILINEAR))
