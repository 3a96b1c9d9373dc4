"""Sparse neighbour graphs, and the coordinates in which their clusters lie apart."""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lobpcg
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize


class Neighbours:
    """Each of N points' `count` nearest others. Every graph that it gives is symmetric and sparse."""

    def __init__(self, points: np.ndarray, count: int) -> None:
        # One more is looked up, since `by_distance` measures from the first point that is left out.
        search = NearestNeighbors(n_neighbors=min(count + 1, len(points) - 1)).fit(points)
        self.distances, self.rows = search.kneighbors()
        self.count = max(1, self.rows.shape[1] - 1)

    def nearest(self, count: int) -> sparse.csr_array:
        """Return the graph that links each point to its `count` nearest, all alike."""
        links = self._links(np.ones(self.rows[:, :count].shape))
        return links + links.T

    def by_distance(self) -> sparse.csr_array:
        """Return links that fade with distance on each point's own scale, so that density doesn't matter."""
        squares = self.distances**2
        weights = squares[:, -1:] - squares[:, : self.count] + 1e-9
        links = self._links(weights / weights.sum(1, keepdims=True))
        return links + links.T

    def by_overlap(self) -> sparse.csr_array:
        """Return links weighted by the share of neighbours that both ends have, which weakens stray ones."""
        links = self._links(np.ones((len(self.rows), self.count)))
        circles = links + sparse.eye_array(len(self.rows))
        shared = circles[np.repeat(np.arange(len(self.rows)), self.count)] * circles[links.indices]
        links.data = shared.sum(1) / (2 * self.count + 2 - shared.sum(1))
        return links + links.T

    def _links(self, weights: np.ndarray) -> sparse.csr_array:
        samples, count = weights.shape
        starts = np.arange(samples + 1) * count
        layout = (weights.astype(np.float32).ravel(), self.rows[:, :count].flatten(), starts)
        return sparse.csr_array(layout, shape=(samples, samples))


def spectrum(graph: sparse.csr_array, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` least eigenvalues of the normalised Laplacian, and their vectors (N, count)."""
    scale = sparse.diags_array(graph.sum(1).astype(np.float64) ** -0.5)
    start = rng.normal(size=(graph.shape[0], min(count + 3, graph.shape[0])))
    # A block solver, because a graph in several pieces has a repeated eigenvalue, which Lanczos misses.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns when it stops short of a precision that k-means can't see
        values, vectors = lobpcg(scale @ graph @ scale, start, tol=1e-4, maxiter=150)
    order = np.argsort(-values)[:count]
    return 1 - values[order], vectors[:, order].astype(np.float32)


def spectral_points(vectors: list[np.ndarray], clusters: int) -> np.ndarray:
    """Return the points that k-means cuts: each graph's first eigenvectors, on a sphere, side by side."""
    return np.hstack([normalize(block[:, :clusters]) for block in vectors])


def membership(labels: np.ndarray) -> sparse.csr_array:
    """Return (N, K), one where a point is in a cluster."""
    return sparse.csr_array((np.ones(len(labels), np.float32), labels, np.arange(len(labels) + 1)))
