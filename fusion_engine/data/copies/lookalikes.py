"""Finds images that were saved again, in another format or at another size."""

import numpy as np
from scipy.spatial import KDTree

SIDE = 8
# In grey levels, at any pixel of a thumbnail: what saving again may change, and what no copy reaches.
_SAME, _APART = 4, 10
_BRIGHTNESS = np.array([0.299, 0.587, 0.114], np.float32)
_LEAST_CONTRAST, _NEIGHBOURS, _CROWD = 8, 8, 64


def thumbnails(images: np.ndarray) -> np.ndarray:
    """Return (N, SIDE * SIDE * C) uint8 for uint8 images (N, H, W) or (N, H, W, C)."""
    count, height, width = images.shape[:3]
    rows = _weights(height) @ images.reshape(count, height, -1).astype(np.float32)
    small = _weights(width) @ rows.reshape(count, SIDE, width, -1)
    if images.ndim == 4:
        # JPEG keeps brightness well and colour poorly, so colour counts for less.
        brightness = (small @ _BRIGHTNESS)[..., None]
        small = brightness + (small - brightness) / 3
    return np.rint(small).astype(np.uint8).reshape(count, -1)


def _weights(length: int) -> np.ndarray:
    """A triangle filter, which a shift of part of a pixel hardly moves."""
    distance = np.abs((np.arange(length) + 0.5) * SIDE / length - 0.5 - np.arange(SIDE)[:, None])
    weights = np.maximum(1 - distance, 1e-9)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def lookalikes(small: np.ndarray) -> np.ndarray:
    """Return (2, P) pairs among the thumbnails of different images that show the same picture.

    A picture counts only if it has contrast, and all others are either the same or well apart. Frames
    of a still or slowly moving scene are at every distance from each other, so they are not joined.
    """
    grey = small.reshape(len(small), SIDE * SIDE, small.shape[1] // SIDE**2).mean(2, np.float32)
    coarse = grey.reshape(-1, SIDE // 2, 2, SIDE // 2, 2).mean((2, 4)).reshape(-1, SIDE**2 // 4)
    cells = (coarse // (2 * _SAME)).astype(np.uint8).view(f"V{coarse.shape[1]}").ravel()
    _, cell, crowd = np.unique(cells, return_inverse=True, return_counts=True)
    rows = np.flatnonzero((grey.std(1) >= _LEAST_CONTRAST) & (crowd[cell] <= _CROWD))
    tree = KDTree(coarse[rows])
    clear, pairs = np.ones(len(small), bool), [np.zeros((2, 0), np.int64)]
    for start in range(0, len(rows), 8192):
        some = rows[start : start + 8192]
        near = tree.query(coarse[some], _NEIGHBOURS + 1, eps=0.5, p=np.inf, distance_upper_bound=_APART)[1]
        own, rank = np.nonzero(near < len(rows))
        pair = np.stack([some[own], rows[near[own, rank]]])
        distance = np.abs(small[pair[0]].astype(np.int16) - small[pair[1]]).max(1)
        clear[some[np.bincount(own, distance < _APART, len(some)) > _NEIGHBOURS]] = False
        clear[pair[0, (distance > _SAME) & (distance < _APART)]] = False
        pairs.append(pair[:, (distance <= _SAME) & (pair[0] != pair[1])])
    found = np.concatenate(pairs, axis=1)
    return found[:, clear[found].all(0)]
