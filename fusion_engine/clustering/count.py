"""Chooses the number of clusters, and says why."""

import numpy as np

from fusion_engine.clustering.graph import Neighbours, spectral_points, spectrum
from fusion_engine.clustering.partition import k_means, links_kept, silhouettes

_LEAST_SIZE = 4  # the mean size under which clusters can't be told from chance
_CANDIDATES = 12
_CLEAR_JUMP = 1.3
# Eigenvalues under this are all as good as zero, whatever their ratio.
_FLOOR = 1e-3


def choose_count(
    points: np.ndarray, neighbours: Neighbours, most: int, rng: np.random.Generator
) -> tuple[int, str]:
    """Return the number of clusters, from 2 to `most`, and a sentence that gives the reason.

    A graph with K clusters has K small eigenvalues and then a jump. The largest jumps are tried, and each
    is scored by its size, the clusters' silhouette, and their modularity.
    """
    most = max(2, min(most, len(points) // _LEAST_SIZE))
    if len(points) <= most + 1:
        return 2, f"Chose 2 clusters, as {len(points)} distinct samples allow no more."
    graph = neighbours.by_distance()
    costs, vectors = spectrum(graph, most + 1, rng)
    jumps = {count: (costs[count] + _FLOOR) / (costs[count - 1] + _FLOOR) for count in range(2, most + 1)}
    tried = []
    for count in sorted(jumps, key=lambda count: -jumps[count])[:_CANDIDATES]:
        labels = k_means(spectral_points([vectors], count), count, 2, rng)
        silhouette, kept = silhouettes(points, labels).mean(), links_kept(graph, labels).mean()
        modularity = kept - np.square(np.bincount(labels) / len(labels)).sum()
        tried.append((np.log(jumps[count]) * max(silhouette, 1e-3) * modularity, count, silhouette, kept))
    (_, count, silhouette, kept), *others = sorted(tried, reverse=True)
    reason = (
        f"Chose {count} clusters, of 2 to {most}: they keep {kept:.0%} of the links between neighbours, "
        f"their silhouette is {silhouette:.2f}, and a further cut costs {jumps[count]:.1f} times the last."
    )
    if others:
        reason += f" Next best: {', '.join(str(other[1]) for other in others[:2])}."
    if jumps[count] < _CLEAR_JUMP:
        reason += " No number stands out, so set `clusters` if you know it."
    return count, reason
