"""The held-out rows' vectors, as they would be had the model's network not trained on them.

An encoder draws the rows that it trains on close to their class. Limits set on those would find every new
row strange. So the vectors come from each fold's network, and are turned into the last network's axes.
"""

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import Examples
from fusion_engine.components.scaling import Standardiser
from fusion_engine.data.batches import sample_rows
from fusion_engine.model.committee import Committee
from fusion_engine.model.features import read_vectors
from fusion_engine.model.model import FusionModel
from fusion_engine.trust.fitting import Vectors

_MOST_IMAGES = 2048
# Both networks started from the same weights, so axes that the rows say nothing of stay where they are.
_STAYING = 0.01
# A feature that rests at its least in nearly all rows is dead.
_BUSY_SHARE = 0.02


class Encoded:
    """A fit's held-out rows and those `wanted`, encoded once by the model's network and by each fold's.

    by_fold: empty unless the folds trained encoders that are not the model's.
    """

    def __init__(self, model: FusionModel, committee: Committee, *wanted: np.ndarray) -> None:
        examples, networks = committee.examples, committee.fold_networks
        self.embedding, self.network, self.holding = model.embedding, model.network, committee.holding
        self.networks = [network for network in networks if network is not model.network]
        # Held-out rows are among the pairs, since a group may use axes that no other does.
        self.pairs = some_of(examples, np.arange(len(examples))) if self.networks else self.holding.rows
        self.rows = np.unique(np.concatenate([self.holding.rows, self.pairs, *wanted]))
        self.last, *self.by_fold = (
            read_vectors(model.embedding, network, examples.take(self.rows))
            for network in (model.network, *self.networks)
        )

    def vectors(self, rows: np.ndarray, fold: int | None = None) -> Vectors:
        """Return these rows' vectors from the model's network, or from a fold's."""
        views, present = self.last if fold is None else self.by_fold[fold]
        places = torch.from_numpy(self.rows.searchsorted(rows)).to(present.device)
        return [view.take(places) for view in views], present[:, places]

    def held_out(self) -> Vectors:
        """Return the vectors of every fold's held-out rows, fold after fold."""
        (views, present), first = self.vectors(self.holding.rows), 0
        if not self.by_fold:
            return views, present
        after, has = self.vectors(self.pairs)
        for number, fold in enumerate(self.holding.folds):
            before, unseen = (self.vectors(rows, number)[0] for rows in (self.pairs, fold.held_out))
            for v, embedder in enumerate(self.embedding):
                if embedder.needs_network and (known := has[v] > 0).sum() > 1:
                    rows = turned(unseen[v].rows, before[v].rows[known], after[v].rows[known])
                    # Where the first fold left a dead feature still, the gates would refuse any movement.
                    busy = _busy_columns(after[v].rows[known]) if number else slice(None)
                    views[v].rows[first : first + len(rows), busy] = rows[:, busy]
            first += len(fold.held_out)
        return views, present


def some_of(examples: Examples, rows: np.ndarray) -> np.ndarray:
    """Images shrink to vectors as they are read, so it is time that limits them, and not memory."""
    if any(view.spec.is_image for view in examples.views):
        return rows[:: -(-len(rows) // _MOST_IMAGES)]
    return sample_rows(examples.views, rows, examples.job.seed)


def _busy_columns(vectors: Tensor) -> Tensor:
    return (vectors > vectors.amin(0)).float().mean(0) > _BUSY_SHARE


def turned(vectors: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """Return vectors (B, D) under the rotation that best takes the rows `before` (N, D) to those `after`.

    Both sides are standardised. A rotation keeps every distance, where a regression would shrink them.
    """
    source, target = (Standardiser(vectors.shape[1]).to(vectors.device) for _ in range(2))
    source.adapt(before)
    target.adapt(after)
    overlap = source(before).T @ target(after) / len(before)
    overlap.diagonal().add_(_STAYING)
    left, _, right = torch.linalg.svd(overlap)
    return source(vectors) @ left @ right / target.gain + target.mean
