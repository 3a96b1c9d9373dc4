"""Spaces for all views, in which nearness means likeness whatever each view's units and width."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from fusion_engine.clustering.graph import Neighbours

_DIMENSIONS = 128
_WHITEN = 0.5
_SPARSE_SHARE = 0.25
_DONORS = 10
_CLOSEST = 2
_SHRINK_FLOOR = 0.5  # of the typical variance: directions with less gain no further weight


def view_points(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one view's rows (N, D) as centred points (N, at most 128) with a mean square length of 1."""
    directions, lengths = _principal(_standardised(values), rng)
    # Halfway to white: the strongest directions, such as lighting, no longer drown the rest.
    return towards_sphere(directions * lengths ** (1 - _WHITEN))


def plain_points(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the same without whitening, which makes much of small cliques and little of broad topics."""
    directions, lengths = _principal(
        weighted_words(values) if is_sparse(values) else _standardised(values), rng
    )
    points = directions * lengths / np.float32(len(values)) ** 0.5
    return points - points.mean(0)


def is_sparse(values: np.ndarray) -> bool:
    """Whether the rows are like counts of words: each has few of many columns."""
    return values.shape[1] > _DIMENSIONS and int(np.count_nonzero(values)) < _SPARSE_SHARE * values.size


def weighted_words(values: np.ndarray) -> sparse.csr_array:
    """Return sparse rows (N, D) at unit length, with rare columns counting for more, as in tf-idf."""
    words = sparse.csr_array(values)
    rarity = np.log1p(len(values) / np.bincount(words.indices)[words.indices])
    words.data = (np.sign(words.data) * np.sqrt(np.abs(words.data)) * rarity).astype(np.float32)
    return normalize(words)


def where_present(
    describe: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    values: list[np.ndarray],
    present: np.ndarray,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return each view's points, made by `describe` from the rows that have it, and zero in the others."""
    views = []
    for view, has in zip(values, present, strict=True):
        known = describe(view[has], rng) if has.any() else np.zeros((0, 1))
        views.append(np.zeros((len(view), known.shape[1]), np.float32))
        views[-1][has] = known
    return views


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
    return towards_sphere(np.hstack(filled))


def sharpened(points: np.ndarray) -> np.ndarray:
    """Return the points with the directions shrunk in which the closest neighbours differ, such as pose."""
    graph = Neighbours(points, _CLOSEST).nearest(_CLOSEST)
    scatter = (points.T * graph.sum(1)) @ points - points.T @ (graph @ points)
    variances, directions = np.linalg.eigh(scatter.astype(np.float64))
    variances = variances.clip(0) + 1e-12
    shrinking = np.sqrt(variances / np.average(variances, weights=variances) + _SHRINK_FLOOR)
    return towards_sphere(points @ (directions / shrinking).astype(np.float32))


def leading(points: np.ndarray, count: int) -> np.ndarray:
    """Return the points along their `count` strongest directions, with their lengths evened out."""
    return towards_sphere(PCA(min(count, *points.shape), random_state=0).fit_transform(points))


def shared(views: list[np.ndarray], weights: np.ndarray, count: int) -> np.ndarray:
    """Return points (N, at most count) along the directions in which different views vary together."""
    points = np.hstack(
        [view * np.float32(weight) ** 0.5 for view, weight in zip(views, weights, strict=True)]
    )
    owner = np.repeat(np.arange(len(views)), [view.shape[1] for view in views])
    strengths, directions = np.linalg.eigh(points.T @ points * (owner[:, None] != owner))
    return towards_sphere(points @ (directions * strengths.clip(0))[:, -count:])


def _standardised(values: np.ndarray) -> np.ndarray:
    # The square root steadies the variance of counts and histograms, and barely bends anything else.
    values = np.where((values >= 0).all(0), np.sqrt(np.abs(values)), values)
    mostly_zero = np.count_nonzero(values) < values.size / 2
    varies = values.max(0) > values.min(0)
    if not varies.any():
        return np.zeros((len(values), 1), np.float32)
    values = values[:, varies] - values.mean(0)[varies]
    spread = values.std(0, dtype=np.float64)
    # Fully standardised, a word that occurs once would outweigh all the common ones.
    values = towards_sphere((values / (np.sqrt(spread) if mostly_zero else spread)).astype(np.float32))
    return values - values.mean(0)


def _principal(
    values: np.ndarray | sparse.csr_array, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    return randomized_svd(values, _DIMENSIONS, n_iter=5, random_state=rng.integers(2**31))[:2]


def towards_sphere(points: np.ndarray) -> np.ndarray:
    """Return points with their lengths evened out, and a mean square length of 1.

    In many dimensions length is mostly noise, and angles compare better. In a few it tells clusters
    apart, so the fewer there are, the less it is touched.
    """
    squares = np.einsum("nd,nd->n", points, points)
    points = points / np.sqrt(squares + squares.mean() * (8 / points.shape[1]) ** 2 + 1e-30)[:, None]
    return points / np.sqrt(np.einsum("nd,nd->", points, points) / len(points) + 1e-30)
