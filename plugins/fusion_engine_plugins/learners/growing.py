"""Grows extremely randomised trees with scikit-learn, and scouts wide data for the columns worth a split."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import Sample
from fusion_engine_plugins.learners.forests import Forest

# These bound a tree's size, and the time to walk it.
DEEPEST, MOST_LEAVES = 20, 2048
# A split chooses from no more columns than these.
MOST_COLUMNS = 128
_SCOUTED_ROWS = 1000
# A second scout looks again at the first one's best, this many times as many as are wanted.
_SECOND_LOOK = 8


def values_at(sample: Sample, rows: Tensor, columns: np.ndarray) -> Tensor:
    """Return these rows and ascending columns of all views side by side."""
    starts = np.cumsum([0, *(view.shape[1] for view in sample.vectors)])
    own = (columns[(start <= columns) & (columns < end)] - start for start, end in pairwise(starts))
    return torch.cat([view[:, some][rows] for view, some in zip(sample.vectors, own, strict=True)], 1)


def grown(sample: Sample, rows: Tensor, columns: np.ndarray, count: int, choice: int) -> Forest:
    """Return `count` trees on these rows and ascending columns of all views. A split tries `choice` columns.

    scikit-learn's own forest spends longer on copying and checking each small tree than on growing it.
    """
    from sklearn import config_context
    from sklearn.tree import ExtraTreeClassifier

    # A split reads one column of many rows.
    values = np.asfortranarray(values_at(sample, rows, columns).cpu().numpy(), np.float32)
    targets, weights = sample.targets[rows].cpu().numpy(), sample.weights[rows].double().cpu().numpy()

    def tree(seed: int) -> Any:
        with config_context(skip_parameter_validation=True):
            return ExtraTreeClassifier(
                max_depth=DEEPEST,
                min_samples_leaf=1 + len(rows) // MOST_LEAVES,
                # Alone in a leaf, a light row would count as much as any other.
                min_weight_fraction_leaf=0.5 / len(rows),
                max_features=min(len(columns), choice, MOST_COLUMNS),
                random_state=np.random.RandomState(np.random.PCG64(seed)),
            ).fit(values, targets, weights, check_input=False)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return Forest(
            list(pool.map(tree, torch.randint(2**31, (count,)).tolist())), columns, np.unique(targets)
        )


def scouted(sample: Sample, count: int, wanted: int) -> np.ndarray:
    """Return a score (D,) for each column of all views, by how much two forests of `count` trees used it."""
    rows = (sample.weights > 0).nonzero().squeeze(1)
    rows = rows[torch.randperm(len(rows))[:_SCOUTED_ROWS]]

    def use_of(columns: np.ndarray, choice: int) -> np.ndarray:
        return np.mean([t.feature_importances_ for t in grown(sample, rows, columns, count, choice).trees], 0)

    use = use_of(np.arange(sum(view.shape[1] for view in sample.vectors)), MOST_COLUMNS)
    best = best_of(use, np.arange(len(use)), _SECOND_LOOK * wanted)
    use[best] = 1 + use_of(best, MOST_COLUMNS // 2)
    return use


def best_of(use: np.ndarray, columns: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` most used of these columns, in ascending order."""
    return np.sort(columns[np.argsort(-use[columns], kind="stable")[:count]])
