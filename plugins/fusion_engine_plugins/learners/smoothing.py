"""A kernel on the columns that a forest found, for boundaries that its few rows would leave jagged."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from fusion_engine.components import Sample
from fusion_engine.components.ridge import exact_ridge
from fusion_engine_plugins.learners.forests import Forest
from fusion_engine_plugins.learners.growing import best_of, values_at

_MOST_COLUMNS, _RIDGE, _SHARPNESS = 48, 0.01, 7
# Its part in the joint opinion, if it has seen every row that the forest has.
_SAY = 2 / 3


class Smoothing(nn.Module):
    """Ridge regression with the kernel exp(-sum_d gain_d |x_d - a_d|), for M anchors a.

    That is what very many random trees tend to, if each column is split as often as its
    gain says. Unlike squared distances, it is not swayed by one wild column. say: () 0 if it has no rows.
    """

    columns: Tensor
    gain: Tensor
    anchors: Tensor
    coefficients: Tensor
    shares: Tensor
    say: Tensor

    def __init__(self, classes: int, most_anchors: int) -> None:
        super().__init__()
        self.most_anchors = most_anchors
        self.register_buffer("columns", torch.empty(0, dtype=torch.int64))
        for name in ("gain", "anchors", "coefficients"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("shares", torch.zeros(classes))
        self.register_buffer("say", torch.zeros(()))

    def fit(self, sample: Sample, rows: Tensor, forest: Forest) -> None:
        """Learn from the rows that the forest grew on, or from as many as it may keep."""
        if not forest.trees:
            self.columns, self.gain = self.columns.new_zeros(1), self.gain.new_zeros(1)
            self.anchors, self.coefficients = (
                self.gain.new_zeros(1, 1),
                self.shares.new_zeros(1, len(self.shares)),
            )
            return
        use = np.mean([tree.feature_importances_ for tree in forest.trees], 0)
        best = best_of(use, np.arange(len(use)), _MOST_COLUMNS)
        kept = rows[torch.randperm(len(rows))[: self.most_anchors]]
        values, weights = values_at(sample, kept, forest.columns[best]), sample.weights[kept]
        spread = values.std(0, correction=0)
        self.columns = torch.from_numpy(forest.columns[best]).to(self.columns)
        self.gain = torch.where(spread > 0, torch.from_numpy(use[best]).to(values) / spread, 0)
        self.anchors = values * self.gain
        targets = one_hot(sample.targets[kept], len(self.shares)).float()
        self.shares.copy_(weights @ targets / weights.sum())
        no_folds = torch.zeros(0, len(kept), dtype=torch.bool)
        gram = self._likeness(self.anchors)
        (solved,) = exact_ridge(gram, targets - self.shares, _RIDGE / weights, no_folds)
        self.coefficients = solved.contiguous()
        self.say.fill_(_SAY * len(kept) / len(rows))

    def forward(self, rows: Tensor, logits: Tensor) -> Tensor:
        """Return the forest's logits (B, K) for rows (B, D) of all views, mixed with the kernel's."""
        own = self._likeness(rows.index_select(1, self.columns) * self.gain) @ self.coefficients + self.shares
        return logits + self.say * (_SHARPNESS * own - logits)

    def _likeness(self, points: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # ONNX has no cdist, and a graph's one row needs none.
            return (-(points.unsqueeze(1) - self.anchors).abs().sum(-1)).exp()
        return torch.cdist(points, self.anchors, p=1).neg_().exp_()
