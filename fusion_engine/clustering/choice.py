"""Chooses among candidate partitions without labels: by stability, and by agreement between views."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import entropy
from sklearn.metrics import adjusted_rand_score

from fusion_engine.basics.errors import listed
from fusion_engine.clustering.candidates import Candidates
from fusion_engine.clustering.partition import k_means, links_kept
from fusion_engine.clustering.witnesses import Witnesses

_STABLE = 0.9  # adjusted Rand index
# Any graph sets a clique of near copies apart, so a cut with less of the greatest entropy proves nothing.
_EVEN = 0.5
_RESAMPLINGS = 40
# Views also agree on what is no class, such as lighting, so a small gain is no reason to change.
_CLEAR_GAIN, _STANDARD_ERRORS = 1.1, 2


@dataclass(frozen=True)
class Choice:
    """labels: (N,). support: (N,) the share of a sample's links in its cluster. account: why these."""

    labels: np.ndarray
    support: np.ndarray
    account: str


class _Scored(NamedTuple):
    """agreement: (R,) between the views, on resamplings that all partitions share."""

    name: str
    labels: np.ndarray
    agreement: np.ndarray

    def beats(self, other: "_Scored") -> bool:
        gain = self.agreement - other.agreement
        return gain.mean() > max((_CLEAR_GAIN - 1) * other.agreement.mean(), _STANDARD_ERRORS * gain.std())


def choose(
    labels: np.ndarray, unmended: np.ndarray, graph: sparse.csr_array, candidates: Candidates
) -> Choice:
    """Return the main graph's `labels`, or a consensus of those that the views agree on clearly more.

    unmended: that graph's first cut, from before any clusters were joined or halved.
    """

    def kept(why: str) -> Choice:
        return Choice(labels, links_kept(graph, labels), f"Kept the main graph's clusters: {why}.")

    clusters, rng = candidates.clusters, candidates.rng
    is_even = entropy(np.bincount(unmended), base=clusters) > _EVEN
    if is_even and adjusted_rand_score(unmended, candidates.plain_cut) > _STABLE:
        return kept("a second space gives nearly the same")
    if (witnesses := candidates.witnesses()) is None:
        return kept("there is no second view or column to check them against")
    draws = rng.poisson(size=(_RESAMPLINGS, len(labels)))
    main = _Scored("the main graph", labels, witnesses.agreement(labels, draws))
    others = [_Scored(name, x, witnesses.agreement(x, draws)) for name, x in candidates.partitions().items()]
    tried = [_refined_if_better(scored, witnesses, draws) for scored in (main, *others)]
    better = [x for x in tried if x.beats(main) and len(np.unique(x.labels)) == clusters]
    if not better:
        return kept(
            f"the views' agreement on them is {main.agreement.mean():.2f}, and on no others clearly more"
        )
    best = max(better, key=lambda scored: scored.agreement.mean())
    voters = [scored for scored in better if not best.beats(scored)]
    # Hard votes would tie wherever two voters differ.
    votes = np.hstack([witnesses.probabilities(scored.labels) for scored in voters])
    agreed = k_means(votes, clusters, candidates.restarts, rng)
    agreed = agreed if len(np.unique(agreed)) == clusters else best.labels
    account = (
        f"Took the clusters from {listed(scored.name for scored in voters)}: the views' agreement on "
        f"them is {witnesses.agreement(agreed, draws).mean():.2f}, against {main.agreement.mean():.2f} on "
        "the main graph's."
    )
    return Choice(agreed, links_kept(candidates.graph, agreed), account)


def _refined_if_better(scored: _Scored, witnesses: Witnesses, draws: np.ndarray) -> _Scored:
    """Refining flatters the agreement that it is judged by, so it too has to gain clearly."""
    labels = witnesses.refined(scored.labels)
    refined = _Scored(f"{scored.name} (refined)", labels, witnesses.agreement(labels, draws))
    return refined if refined.beats(scored) else scored
