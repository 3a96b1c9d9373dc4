"""Camera frames of any size, as the rows that the model was trained on."""

from __future__ import annotations

import numpy as np

from ..basics.errors import DataError, PluginError
from ..basics.messages import MOST_PIXELS
from ..basics.resizing import resized
from .manifest import SensorEntry

_FORMS = {"colour": "(H, W, 3) uint8 RGB", "grey": "(H, W) uint8", "depth": "(H, W) uint16 millimetres"}
IMAGE_KINDS = tuple(_FORMS)


def as_frame(pixels: np.ndarray, entry: SensorEntry) -> np.ndarray:
    # Floats could be metres or millimetres, or run to 1 or 255, and a guess would go unnoticed.
    fits = pixels.ndim == len(entry.shape) and list(pixels.shape[2:]) == entry.shape[2:]
    if not (fits and pixels.dtype.name == entry.dtype and 0 < np.prod(pixels.shape[:2]) <= MOST_PIXELS):
        raise DataError(
            f'A frame of "{entry.name}" is {pixels.dtype} of shape {pixels.shape}. Give {_FORMS[entry.kind]}.'
        )
    if list(pixels.shape) == entry.shape:
        return pixels
    try:
        return resized(pixels, entry.kind, entry.shape)
    except ImportError as error:
        raise PluginError(
            f'Frames of "{entry.name}" must be resized to {entry.shape[0]} x {entry.shape[1]}, which needs '
            "Pillow. Run: pip install pillow"
        ) from error
