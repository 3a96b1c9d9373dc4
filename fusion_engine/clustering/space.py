"""One space for all views, in which nearness means likeness whatever each view's units and width."""

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from fusion_engine.clustering.graph import Neighbours

_DIMENSIONS = 128
_WHITEN = 0.5
_DONORS = 10
_CLOSEST = 2
_SHRINK_FLOOR = 0.5  # of the typical variance: directions with less gain no further weight


def view_points(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one view's rows (N, D) as centred points (N, at most 128) with a mean square length of 1."""
    # The square root steadies the variance of counts and histograms, and barely bends anything else.
    values = np.where((values >= 0).all(0), np.sqrt(np.abs(values)), values)
    mostly_zero = np.count_nonzero(values) < values.size / 2
    varies = values.max(0) > values.min(0)
    if not varies.any():
        return np.zeros((len(values), 1), np.float32)
    values = values[:, varies] - values.mean(0)[varies]
    spread = values.std(0, dtype=np.float64)
    # Fully standardised, a word that occurs once would outweigh all the common ones.
    values = _towards_sphere((values / (np.sqrt(spread) if mostly_zero else spread)).astype(np.float32))
    values -= values.mean(0)
    directions, lengths, _ = randomized_svd(values, _DIMENSIONS, n_iter=5, random_state=rng.integers(2**31))
    # Halfway to white: the strongest directions, such as lighting, no longer drown the rest.
    return _towards_sphere(directions * lengths ** (1 - _WHITEN))


def joint_points(views: list[np.ndarray], present: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted views side by side. A missing view is the mean of it in the most alike samples.

    views: V arrays (N, d), zero where `present` (V, N) is false.
    """
    known = [points * np.float32(weight) ** 0.5 for points, weight in zip(views, weights, strict=True)]
    filled, observed = list(known), normalize(np.hstack(known))
    gappy = [view for view, has in enumerate(present) if has.any() and not has.all()]
    # From the second round on, donors are complete, so samples that share no view can find each other.
    for _ in range(3 if gappy else 0):
        donors = normalize(np.hstack(filled))
        for view in gappy:
            has = present[view]
            search = NearestNeighbors(n_neighbors=min(_DONORS, has.sum())).fit(donors[has])
            filled[view] = known[view].copy()
            filled[view][~has] = known[view][has][search.kneighbors(observed[~has])[1]].mean(1)
    return _towards_sphere(np.hstack(filled))


def sharpened(points: np.ndarray) -> np.ndarray:
    """Return the points with the directions shrunk in which the closest neighbours differ, such as pose."""
    graph = Neighbours(points, _CLOSEST).nearest(_CLOSEST)
    scatter = (points.T * graph.sum(1)) @ points - points.T @ (graph @ points)
    variances, directions = np.linalg.eigh(scatter.astype(np.float64))
    variances = variances.clip(0) + 1e-12
    shrinking = np.sqrt(variances / np.average(variances, weights=variances) + _SHRINK_FLOOR)
    return _towards_sphere(points @ (directions / shrinking).astype(np.float32))


def _towards_sphere(points: np.ndarray) -> np.ndarray:
    """Return points with their lengths evened out, and a mean square length of 1.

    In many dimensions length is mostly noise, and angles compare better. In a few it tells clusters
    apart, so the fewer there are, the less it is touched.
    """
    squares = np.einsum("nd,nd->n", points, points)
    points = points / np.sqrt(squares + squares.mean() * (8 / points.shape[1]) ** 2 + 1e-30)[:, None]
    return points / np.sqrt(np.einsum("nd,nd->", points, points) / len(points) + 1e-30)
