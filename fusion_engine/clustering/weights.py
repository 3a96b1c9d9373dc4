"""How much each view counts in the graph, judged without labels."""

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize, scale

LITTLE_WEIGHT = 0.2  # a view with less is taken for noise
_SAMPLES = 2000
_NEIGHBOURS = 5
_SIGNIFICANT = 5.0  # standard errors
_FULL_WEIGHT_FROM = 0.25  # of the best view's predictability


def view_weights(values: list[np.ndarray], points: list[np.ndarray], present: np.ndarray) -> np.ndarray:
    """Return (V,) from 0 to 1: how well each view can be told from the others, which noise can't.

    Where no view tells anything of another, each half of a view's columns is asked about the other half.
    values: V arrays (N, D) as given. points: the same as (N, d) from `view_points`. present: (V, N).
    """
    rows = [np.flatnonzero(has & (present.sum(0) > 1))[:_SAMPLES] for has in present]
    others = [
        [block[own] for block in points if block is not view] for view, own in zip(points, rows, strict=True)
    ]
    scores = [
        _predictability(normalize(np.hstack(rest)), view[own]) if len(own) else (np.nan, 0.0)
        for view, own, rest in zip(points, rows, others, strict=True)
    ]
    if max(certainty for _, certainty in scores) < _SIGNIFICANT:
        scores = [_coherence(view[has][:_SAMPLES]) for view, has in zip(values, present, strict=True)]
    if max(certainty for _, certainty in scores) < _SIGNIFICANT:
        return np.ones(len(points))
    sizes = np.array([size for size, _ in scores])
    return np.nan_to_num(sizes / (_FULL_WEIGHT_FROM * np.nanmax(sizes)), nan=1.0).clip(0.01, 1)


def _coherence(values: np.ndarray) -> tuple[float, float]:
    if min(values.shape) < 2:
        return np.nan, 0.0
    columns = scale(values.astype(np.float64))
    return _predictability(columns[:, ::2], columns[:, 1::2])


def _predictability(clues: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Return how alike `truth` is among neighbours in `clues`: a correlation, and it in standard errors."""
    if len(truth) <= 4 * _NEIGHBOURS:
        return np.nan, 0.0
    truth = truth - truth.mean(0)
    neighbours = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(clues).kneighbors(return_distance=False)
    products = (truth * truth[neighbours].mean(1)).sum(1)
    error = products.std() / np.sqrt(len(truth))
    return products.mean() / (truth.var(0).sum() + 1e-12), products.mean() / (error + 1e-12)
