"""First assignments: from each view's vectors to a cluster for each sample."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.clustering.candidates import Candidates
from fusion_engine.clustering.choice import choose
from fusion_engine.clustering.count import choose_count
from fusion_engine.clustering.graph import Neighbours
from fusion_engine.clustering.partition import cut, split_and_merge
from fusion_engine.clustering.space import joint_points, sharpened, view_points, where_present
from fusion_engine.clustering.weights import view_weights
from fusion_engine.settings.clustering import ClustererSettings

_STAGE, _STEPS = "Linking neighbours", 4
_LINKED_SHARE, _MOST_NEIGHBOURS, _NEIGHBOURS_FOR_COUNTING = 0.7, 20, 10


@dataclass(frozen=True)
class Assignments:
    """labels: (N,) from 0, the largest cluster. support: (N,) the share of a sample's links in its cluster.

    view_weights: (V,) how much each view counted. reason: why there are this many clusters.
    account: which candidate partition was taken, and why.
    """

    labels: np.ndarray
    support: np.ndarray
    view_weights: np.ndarray
    reason: str
    account: str


def first_assignments(
    values: list[np.ndarray],
    present: np.ndarray,
    settings: ClustererSettings,
    seed: int,
    progress: Progress = silent,
) -> Assignments:
    """Cluster V views (N, D), which are zero where `present` (V, N) is false. Each sample has a view."""
    rng = np.random.default_rng(seed)
    distinct, copy_of = _distinct(values, present, settings.clusters or 2, rng)
    values, present = [view[distinct] for view in values], present[:, distinct]
    progress(_STAGE, 0, _STEPS)
    views = where_present(view_points, values, present, rng)
    weights = view_weights(values, views, present)
    points = joint_points(views, present, weights)
    sharp = sharpened(points)
    progress(_STAGE, 1, _STEPS)
    clusters, reason = settings.clusters, "The number of clusters was given."
    if clusters is None:
        count = settings.neighbours or min(_NEIGHBOURS_FOR_COUNTING, max(2, len(points) // 4))
        clusters, reason = choose_count(points, Neighbours(sharp, count), settings.max_clusters, rng)
    progress(_STAGE, 2, _STEPS)
    count = settings.neighbours or int(np.clip(_LINKED_SHARE * len(points) / clusters, 2, _MOST_NEIGHBOURS))
    neighbours = Neighbours(sharp, count)
    graphs = neighbours.by_distance(), neighbours.by_overlap()
    unmended = cut(graphs, clusters, settings.restarts, rng)
    labels = split_and_merge(points, graphs[0], unmended, rng)
    progress(_STAGE, 3, _STEPS)
    candidates = Candidates(values, views, present, weights, clusters, count, settings.restarts, rng)
    choice = choose(labels, unmended, graphs[0], candidates)
    progress(_STAGE, 4, _STEPS)
    labels = choice.labels[copy_of]
    rank = np.argsort(-np.bincount(labels), kind="stable").argsort()
    return Assignments(rank[labels], choice.support[copy_of], weights, reason, choice.account)


def _distinct(
    values: list[np.ndarray], present: np.ndarray, least: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return one row for each distinct sample, shuffled, and each sample's place among those.

    Copies would be one another's only neighbours, and so a cluster of their own.
    """
    samples = zip(*values, present.T, strict=True)
    digests = [blake2b(b"".join(part.tobytes() for part in sample)).digest() for sample in samples]
    _, rows, copy_of = np.unique(np.array(digests), return_index=True, return_inverse=True)
    if len(rows) < least:
        raise DataError(
            f"{least} clusters need as many different samples, and the data has only {len(rows)} "
            f"sample{'s' * (len(rows) > 1)}, copies aside. Ask for fewer clusters, or give more data."
        )
    order = rng.permutation(len(rows))
    return rows[order], order.argsort()[copy_of]
