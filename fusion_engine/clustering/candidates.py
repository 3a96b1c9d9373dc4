"""Other partitions of the same samples, which fail in other ways than the main graph's does."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from fusion_engine.clustering.graph import Neighbours
from fusion_engine.clustering.partition import cut, k_means
from fusion_engine.clustering.space import (
    is_sparse,
    joint_points,
    leading,
    plain_points,
    shared,
    towards_sphere,
    view_points,
    weighted_words,
    where_present,
)
from fusion_engine.clustering.weights import LITTLE_WEIGHT
from fusion_engine.clustering.witnesses import Witnesses

_VIEW_LINKS = 10


@dataclass
class Candidates:
    """values: V views (N, D) as given. views: their `view_points`. present: (V, N). weights: (V,)."""

    values: list[np.ndarray]
    views: list[np.ndarray]
    present: np.ndarray
    weights: np.ndarray
    clusters: int
    links: int
    restarts: int
    rng: np.random.Generator

    @cached_property
    def plain_cut(self) -> np.ndarray:
        """The labels from the same kind of graph as the main one, in the unwhitened space."""
        return cut([self.graph, self._neighbours.by_overlap()], self.clusters, self.restarts, self.rng)

    @cached_property
    def graph(self) -> sparse.csr_array:
        return self._neighbours.by_distance()

    def partitions(self) -> dict[str, np.ndarray]:
        """Return each candidate's labels (N,), by name."""
        # The mean of its neighbours has a sample's topic without its accidents.
        smooth = normalize(self._neighbours.nearest(self.links), "l1") @ self._points
        spaces = {"k-means on smoothed points": leading(smooth, 2 * self.clusters + 2)}
        found = {"the unwhitened graph": self.plain_cut}
        if (self.present.sum(0) > 1).any():
            spaces["k-means on what the views share"] = shared(self.views, self.weights, self.clusters)
            found["the views' own graphs"] = cut(
                [self._views_graph()], self.clusters, self.restarts, self.rng
            )
        return found | {
            name: k_means(x, self.clusters, self.restarts, self.rng) for name, x in spaces.items()
        }

    def witnesses(self) -> Witnesses | None:
        """Return the views that can bear one another out or, failing those, two halves of the columns."""
        chosen = np.flatnonzero(self.weights >= LITTLE_WEIGHT)
        values, views = [self.values[v] for v in chosen], [self.views[v] for v in chosen]
        present = self.present[chosen]
        if not (present.sum(0) > 1).any():
            values = [view[:, start::2] for view in values for start in (0, 1)]
            present = present.repeat(2, 0)
            if not all(view.size for view in values):
                return None
            views = where_present(view_points, values, present, self.rng)
        # What tells a rare word's documents apart is lost in the first principal directions.
        whole = [
            weighted_words(view) if is_sparse(view[has]) else points
            for view, points, has in zip(values, views, present, strict=True)
        ]
        return Witnesses(whole, present, self.clusters)

    @cached_property
    def _plain(self) -> list[np.ndarray]:
        return where_present(plain_points, self.values, self.present, self.rng)

    @cached_property
    def _points(self) -> np.ndarray:
        return joint_points(self._plain, self.present, self.weights)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._points, self.links)

    def _views_graph(self) -> sparse.csr_array:
        """Return the sum of each view's own graph, in which a clique of one view is tied in by the others."""
        total = 1e-3 * self.graph
        for points, has, weight in zip(self._plain, self.present, self.weights, strict=True):
            if has.sum() > 2:
                count, place = min(self.links, _VIEW_LINKS), sparse.eye_array(len(has), format="csr")[has]
                own = normalize(Neighbours(towards_sphere(points[has]), count).nearest(count), "l1")
                total = total + weight * place.T @ (own + own.T) @ place
        return total
