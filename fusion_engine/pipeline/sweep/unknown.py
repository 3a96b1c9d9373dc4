"""How well a model's uncertainty finds classes that it never trained on."""

from dataclasses import replace

import numpy as np

from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset

_HIDDEN_SHARE = 0.2


def hide_classes(data: Dataset, seed: int) -> tuple[Dataset, np.ndarray] | None:
    """Return the data with a fifth of its classes left to the test rows, and (T,) which of those they are.

    Return None if fewer than two classes would be left to learn.
    """
    assert data.targets is not None
    is_test = data.split == TEST
    trained = np.setdiff1d(data.targets[~is_test], UNLABELLED)
    if len(trained) < 3:
        return None
    tested = np.random.default_rng(seed).permutation(np.intersect1d(trained, data.targets[is_test]))
    hidden = tested[: max(1, round(_HIDDEN_SHARE * len(trained)))]
    is_known = np.isin(data.targets, np.setdiff1d(trained, hidden))
    return replace(data, targets=np.where(is_known | is_test, data.targets, UNLABELLED)), ~is_known[is_test]
