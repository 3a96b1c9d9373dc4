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


def held_out_vectors(model: FusionModel, committee: Committee) -> Vectors:
    """Return the vectors of every fold's held-out rows, fold after fold."""
    examples, holding, embedding = committee.examples, committee.holding, model.embedding
    views, present = read_vectors(embedding, model.network, examples.take(holding.rows))
    if all(network is model.network for network in committee.fold_networks):
        return views, present
    # Held-out rows are among these, since a group may use axes that no other does.
    pairs = examples.take(some_of(examples, np.arange(len(examples))))
    (after, has), first = read_vectors(embedding, model.network, pairs), 0
    for network, fold in zip(committee.fold_networks, holding.folds, strict=True):
        before, unseen = (
            read_vectors(embedding, network, x)[0] for x in (pairs, examples.take(fold.held_out))
        )
        for v, embedder in enumerate(embedding):
            if embedder.needs_network and (known := has[v] > 0).sum() > 1:
                rows = turned(unseen[v].rows, before[v].rows[known], after[v].rows[known])
                views[v].rows[first : first + len(rows)] = rows
        first += len(fold.held_out)
    return views, present


def some_of(examples: Examples, rows: np.ndarray) -> np.ndarray:
    """Images shrink to vectors as they are read, so it is time that limits them, and not memory."""
    if any(view.spec.is_image for view in examples.views):
        return rows[:: -(-len(rows) // _MOST_IMAGES)]
    return sample_rows(examples.views, rows, examples.job.seed)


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
