"""Describes a cloud's shape by quantiles, shares and means, none of which grows with the number of points.

Three frames of reference serve. The sensor's suits a lidar's sweep, and the cloud's own middle an object.
That of its largest plane, such as a road or a table, is the same however the sensor is tilted.
Stored models depend on every number here.
"""

from __future__ import annotations

import numpy as np

LEVELS = np.array([0.02, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.98])
# The parts of a description, in order, with their widths.
PARTS = {"extent": 36, "sectors": 36, "form": 69, "plane": 25, "sphere": 9, "profile": 6, "outline": 5}
WIDTH = sum(PARTS.values())
_MEDIAN, _TINY = len(LEVELS) // 2, 1e-9
_SECTORS, _RINGS, _SLICES = 12, 5, 5
# In units of the median distance from the middle: the cuts of a grid, and how far a plane's points may lie.
_CUTS, _THINNEST, _THICKEST = (-0.4, 0.4), 0.005, 0.1
_VOTERS, _PATCHES, _PATCH_POINTS, _REFITS = 384, 64, 12, 3


def shape_of(xyz: np.ndarray) -> np.ndarray:
    """Return (WIDTH,) for distinct float64 points (3, n), which are in random order."""
    offsets, distances = _centred(xyz)
    radii = quantiles(distances)
    size = max(radii[_MEDIAN], 0.01 * radii[-1], _TINY)
    around_middle = [np.log(radii + 0.01 * size), *_around_middle(offsets / np.maximum(size, distances / 3))]
    return np.concatenate([*_around_sensor(xyz), *around_middle, *_over_plane(xyz, size)], axis=None)


def quantiles(values: np.ndarray) -> np.ndarray:
    """Return (..., levels) along the last axis; NaN if it is empty."""
    if not (count := values.shape[-1]):
        return np.full(len(LEVELS), np.nan)
    return np.sort(values)[..., (LEVELS * count).astype(int)]


def _centred(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points' offsets from their median, and the lengths of those."""
    offsets = xyz - quantiles(xyz)[:, _MEDIAN, None]
    return offsets, np.sqrt((offsets * offsets).sum(0))


def _by_bin(bins: np.ndarray, count: int, *values: np.ndarray) -> list[np.ndarray]:
    """Return the root of each bin's share, and its mean of each of `values`, which fades as it empties."""
    shares = np.bincount(bins, minlength=count) / len(bins)
    means = (np.bincount(bins, v, count) / len(bins) / (shares + 0.01 / count) for v in values)
    return [np.sqrt(shares), *means]


def _around_sensor(xyz: np.ndarray) -> list[np.ndarray]:
    """Where the points lie, and how far and how high they are in each direction."""
    ranges = np.sqrt((xyz * xyz).sum(0))
    log_range, rise = np.log(ranges), xyz[2] / ranges
    sector = ((np.arctan2(xyz[1], xyz[0]) / (2 * np.pi) + 1) * _SECTORS + 0.5).astype(np.intp) % _SECTORS
    return [
        quantiles(np.vstack([xyz, log_range])),
        *_by_bin(sector, _SECTORS, log_range - log_range.mean(), rise - rise.mean()),
    ]


def _around_middle(near: np.ndarray) -> list[np.ndarray]:
    """The form of points (3, n) that are centred and scaled, with the far ones drawn in."""
    moments = near @ near.T / near.shape[1]
    cells = np.array([9, 3, 1]) @ ((near > _CUTS[0]).astype(np.intp) + (near > _CUTS[1]))
    spreads = np.sqrt(np.maximum(np.linalg.eigvalsh(moments), 0))
    return [quantiles(near), *_by_bin(cells, 27), spreads, moments[np.triu_indices(3, 1)]]


def _over_plane(xyz: np.ndarray, size: float) -> list[np.ndarray]:
    """How the largest plane lies, how rough it is, and the form of what stands on it."""
    normal, level, thickness = _largest_plane(xyz, size)
    heights = normal @ xyz - level
    is_on, is_above = np.abs(heights) <= 2 * thickness, heights > 2 * thickness
    roughness = quantiles(np.abs(heights[is_on])) if is_on.any() else np.zeros(len(LEVELS))
    standing = xyz[:, is_above] if np.count_nonzero(is_above) >= _PATCH_POINTS else xyz
    shares = np.array([is_on.mean(), is_above.mean()])
    return [shares, roughness[::2], *_standing(standing, normal, level)]


def _largest_plane(xyz: np.ndarray, size: float) -> tuple[np.ndarray, float, float]:
    """Return its unit normal, which faces the sensor, its level along that, and its points' reach from it.

    Small patches propose planes, other points vote, and the winner is refitted with Tukey's weights.
    """
    some, thickness = xyz[:, :_VOTERS].T, _THICKEST * size
    apart = (some * some).sum(1) - 2 * some[:_PATCHES] @ some.T
    count = min(_PATCH_POINTS, len(some))
    patches = some[np.argpartition(apart, count - 1)[:, :count]]
    middles = patches.mean(1)
    patches = patches - middles[:, None]
    normals = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)[1][..., 0]
    levels = (normals * middles).sum(1)
    best = np.maximum(1 - ((normals @ some.T - levels[:, None]) / thickness) ** 2, 0).sum(1).argmax()
    normal, level = normals[best], levels[best]
    for _ in range(_REFITS):
        weights = np.maximum(1 - ((normal @ xyz - level) / thickness) ** 2, 0) ** 2 + _TINY**2
        weights /= weights.sum()
        middle = xyz @ weights
        offsets = xyz - middle[:, None]
        variances, axes = np.linalg.eigh((offsets * weights) @ offsets.T)
        normal, level = axes[:, 0], axes[:, 0] @ middle
        thickness = np.clip(4 * np.sqrt(max(variances[0], 0)), _THINNEST * size, _THICKEST * size)
    return (-normal, -level, thickness) if level > 0 else (normal, level, thickness)


def _standing(xyz: np.ndarray, normal: np.ndarray, level: float) -> list[np.ndarray]:
    """Heights and widths, about the upright through the centre of the sphere that fits best."""
    offsets, distances = _centred(xyz)
    reach = 3 * quantiles(distances)[_MEDIAN] + _TINY
    near = distances <= reach
    offsets, heights = offsets[:, near] / reach, normal @ xyz[:, near] - level
    # A sensor sees only the near side of a body, so its points' mean is not its centre.
    moved = offsets - offsets.mean(1, keepdims=True)
    moments = moved @ moved.T / len(heights) + 1e-4 * np.eye(3)
    centre = np.linalg.solve(moments, moved @ (offsets * offsets).sum(0) / len(heights) / 2).clip(-1, 1)
    offsets = reach * (offsets - centre[:, None])
    squares, above = (offsets * offsets).sum(0), normal @ offsets
    radii, across = np.sqrt(squares), np.sqrt(np.maximum(squares - above * above, 0))
    tops, widths = quantiles(heights), quantiles(across)
    rings = (across / (widths[-1] + _TINY) * _RINGS).astype(np.intp).clip(0, _RINGS - 1)
    slices = (heights / (np.abs(tops).max() + _TINY) * _SLICES).astype(np.intp).clip(0, _SLICES - 1)
    highest = np.zeros(_RINGS)
    np.maximum.at(highest, rings, heights)
    centre_height = np.array([(heights - above).mean()])
    return [tops, widths, quantiles(radii), centre_height, highest, _by_bin(slices, _SLICES, across)[1]]
