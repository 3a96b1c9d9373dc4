"""Asks each view on its own where a sample belongs. Real clusters get the same answer from all of them."""

import numpy as np
from scipy import sparse
from scipy.special import entr, softmax

from fusion_engine.clustering.graph import membership

_ROUNDS = 8
# Without it, a few near copies that are set apart from all the rest would be a perfect agreement.
_LEAST_EVENNESS = 1 / 3


class Witnesses:
    """V views (N, d), dense or sparse, which are zero where `present` (V, N) is false."""

    def __init__(
        self, views: list[np.ndarray | sparse.csr_array], present: np.ndarray, clusters: int
    ) -> None:
        self._views, self._present, self._clusters = views, present, clusters
        self._squares = [(view * view).sum(1) for view in views]

    def probabilities(self, labels: np.ndarray) -> np.ndarray:
        """Return (N, K) where the views together place each sample, given the other samples' labels."""
        return softmax(np.sum(self._odds(labels), 0), 1)

    def refined(self, labels: np.ndarray) -> np.ndarray:
        """Return the labels after moving each sample, a few times over, to where the views place it."""
        for _ in range(_ROUNDS):
            moved = self.probabilities(labels).argmax(1)
            if (moved == labels).all() or len(np.unique(moved)) < self._clusters:
                break
            labels = moved
        return labels

    def agreement(self, labels: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return (R,) the normalised mutual information of one view's answers and the other views'.

        draws: (R, N) how often each sample counts, in each of R resamplings.
        """
        odds, count = self._odds(labels), self._clusters
        together, scores = sum(odds), []
        for own, has in zip(odds, self._present & (self._present.sum(0) > 1), strict=True):
            if has.any():
                cells = count * own[has].argmax(1) + (together - own)[has].argmax(1)
                tables = [
                    np.bincount(cells, times, count**2).reshape(count, count) for times in draws[:, has]
                ]
                scores.append(_shared_information(np.array(tables)))
        return np.mean(scores, 0)

    def _odds(self, labels: np.ndarray) -> list[np.ndarray]:
        """Return each view's log odds (N, K), by the distances to centres that leave the sample itself out.

        In many dimensions a sample is always nearest to a centre that it is part of, so k-means sticks.
        """
        members, odds = np.eye(self._clusters, dtype=np.float32)[labels], []
        for view, squares, has in zip(self._views, self._squares, self._present, strict=True):
            own = members * has[:, None]
            sums, others = view.T @ own, own.sum(0) - own
            products = view @ sums - squares[:, None] * own
            # A centre's square length is taken over pairs of different members, so that size doesn't bias it.
            pairs = np.square(sums).sum(0) - squares @ own - 2 * own * products
            lengths = np.where(others > 1, pairs / (others * (others - 1)).clip(1), squares.mean())
            nearness = products / others.clip(1) - lengths / 2
            nearness -= nearness.mean(1, keepdims=True)
            odds.append(nearness * has[:, None] * _sharpness(nearness[has], labels[has]))
        return odds


def _sharpness(nearness: np.ndarray, labels: np.ndarray) -> float:
    """Return what turns nearness into log odds: how far the own cluster stands out, over the variance."""
    if not len(labels):
        return 0.0
    members = membership(labels)
    typical = members.T @ nearness / members.sum(0).clip(1)[:, None]
    lead = nearness[np.arange(len(labels)), labels].mean()
    return max(0.0, float(lead / (np.square(nearness - typical[labels]).mean() + 1e-12)))


def _shared_information(tables: np.ndarray) -> np.ndarray:
    shares = tables / tables.sum((1, 2), keepdims=True).clip(1)
    either = entr(shares.sum(1)).sum(1) + entr(shares.sum(2)).sum(1)
    return (either - entr(shares).sum((1, 2))) / (either / 2).clip(_LEAST_EVENNESS * np.log(tables.shape[1]))
