"""Cuts a graph into clusters, and mends the cuts that the points' geometry speaks against."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances

from fusion_engine.clustering.graph import membership, spectral_points, spectrum

_TRIED = 3  # merges, and splits, that are tried in combination
_CLEAR_GAIN = 3.5  # standard errors
_MOST_CUT = 4  # links that a split may cut for each one that its merge restores


def k_means(points: np.ndarray, clusters: int, restarts: int, rng: np.random.Generator) -> np.ndarray:
    """Return the labels of the tightest of `restarts` runs of k-means."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # too few distinct points: callers count clusters
        return KMeans(clusters, n_init=restarts, random_state=rng.integers(2**31)).fit_predict(points)


def cut(
    graphs: Sequence[sparse.csr_array], clusters: int, restarts: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the labels of spectral clustering on one or more graphs of the same points."""
    vectors = [spectrum(graph, clusters, rng)[1] for graph in graphs]
    return k_means(spectral_points(vectors, clusters), clusters, restarts, rng)


def centres(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return membership(labels).T @ points / np.bincount(labels).clip(1).astype(np.float32)[:, None]


def silhouettes(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each point's silhouette (N,), from -1 to 1, for squared distances, which need no pairs."""
    rows, sizes = np.arange(len(labels)), np.bincount(labels)
    distances = euclidean_distances(points, centres(points, labels), squared=True)
    distances += np.bincount(labels, distances[rows, labels]) / sizes.clip(1)
    own = distances[rows, labels] * (sizes / (sizes - 1).clip(1))[labels]
    distances[rows, labels] = distances[:, sizes == 0] = np.inf
    other = distances.min(1)
    return np.where(sizes[labels] > 1, (other - own) / np.maximum(own, other).clip(1e-12), 0)


def links_kept(graph: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """Return (N,) the share of each point's links that stay inside its cluster."""
    members = membership(labels)
    return ((graph @ members) * members).sum(1) / graph.sum(1)


def split_and_merge(
    points: np.ndarray, graph: sparse.csr_array, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the labels after joining two clusters and halving another, for as long as that clearly helps.

    Spectral clustering prefers clusters of one size: it gives a tight corner of a large cluster a label of
    its own, and makes two small clusters share one.
    """
    for _ in range(labels.max() - 1):
        before = silhouettes(points, labels)
        moves = [(silhouettes(points, move) - before, move) for move in _moves(points, graph, labels, rng)]
        clear = [(gain.mean(), move) for gain, move in moves if gain.mean() > _CLEAR_GAIN * _error(gain)]
        if not clear:
            break
        labels = max(clear, key=lambda scored: scored[0])[1]
    return labels


def _error(values: np.ndarray) -> float:
    return values.std() / np.sqrt(len(values))


def _moves(
    points: np.ndarray, graph: sparse.csr_array, labels: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the labels after each promising pair of a merge and a split."""
    members, clusters = membership(labels), labels.max() + 1

    def loss(rows: np.ndarray, cluster: int) -> float:
        return -silhouettes(points, np.where(rows, cluster, labels)).mean()

    links = (members.T @ graph @ members).toarray() * (1 - np.eye(clusters))
    partners = np.where(links > 0, cosine_similarity(centres(points, labels)), -2).argmax(1)
    pairs = sorted({(min(pair), max(pair)) for pair in enumerate(partners) if links[pair] > 0})
    pairs.sort(key=lambda pair: loss(labels == pair[1], pair[0]))
    halves = [_half(graph, labels == cluster, rng) for cluster in np.flatnonzero(np.bincount(labels) > 3)]
    halves.sort(key=lambda half: loss(half[0], clusters))
    # The limit on cut links keeps a ring or a crescent whole, which silhouettes alone would chop up.
    return [
        np.where(half, freed, np.where(labels == freed, kept, labels))
        for kept, freed in pairs[:_TRIED]
        for half, severed in halves[:_TRIED]
        if half.any() and severed <= _MOST_CUT * links[kept, freed] and labels[half][0] not in (kept, freed)
    ]


def _half(graph: sparse.csr_array, members: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Return one side (N,) of a cluster's weakest cut, and the weight of the links across it."""
    inner = graph[members][:, members]
    side = cut([inner + 1e-3 * sparse.eye_array(inner.shape[0])], 2, 1, rng) == 1
    half = np.zeros_like(members)
    half[members] = side
    return half, inner[side][:, ~side].sum()
