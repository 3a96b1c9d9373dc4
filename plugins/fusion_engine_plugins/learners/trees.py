"""The learner of randomised trees."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fusion_engine.components import Examples, Learner, LearnerModule, Opinions, Sample, ViewSpec
from fusion_engine.opinion import Opinion
from fusion_engine_plugins.learners.forests import Forest, Forests

# These bound a tree's size, and the time to walk it.
_DEEPEST, _MOST_LEAVES = 20, 2048
# Each leaf holds a number for every class, so with very many classes the model would be huge.
_SUITED_CELLS = 250_000
# No class is ruled out by getting no vote: this much probability is spread over all of them.
_DOUBT = 0.05
# A split chooses from so many columns. Those of a shortlist are all good, so a few of them do.
_FEWEST_COLUMNS, _MOST_COLUMNS, _MOST_SHORTLISTED = 4, 128, 12
# Past this many columns, small scouting forests on so many rows pick those that the others may ask about.
_NARROW, _SCOUTED_ROWS = 256, 1000
# A second scout looks again at the first one's best, this many times as many as are wanted.
_SECOND_LOOK = 8


class Trees(Learner):
    """Extremely randomised trees (Geurts et al. 2006), which find the few columns that matter among many."""

    name: ClassVar[str] = "trees"
    count: int = Field(96, ge=1, description="Trees over all views.")
    partial_count: int = Field(
        24,
        ge=0,
        description="Trees for each view alone, and for the rest without it, which serve when some lack.",
    )
    columns: float = Field(
        0.5, gt=0, le=1, description="The share of the columns that a split chooses from; 128 at most."
    )
    shortlist: int = Field(
        48,
        ge=1,
        description="Of more than 256 columns, how many a forest keeps: those that scouting trees used most.",
    )
    max_rows: int = Field(20_000, ge=2, description="The most rows to learn from; past it, a sample.")

    def build(self, views: Sequence[ViewSpec], classes: int) -> LearnerModule:
        return TreesModule(self, [view.shape[0] for view in views], classes)

    def suits(self, examples: Examples) -> bool:
        return min(len(examples), _MOST_LEAVES) * (examples.targets.max() + 1) <= _SUITED_CELLS

    def sketch(self) -> Learner:
        return self.model_copy(
            update={"count": 6, "columns": 1.0, "partial_count": 0, "max_rows": min(self.max_rows, 4000)}
        )


class TreesModule(LearnerModule):
    """A forest for each view, one for all views and, with three or more, one for the rest without each."""

    rows_at_once = 256
    shares: Tensor

    def __init__(self, options: Trees, widths: list[int], classes: int) -> None:
        super().__init__()
        self.options, self.widths, self.classes = options, widths, classes
        self.forests = Forests()
        self.register_buffer("shares", torch.ones(classes))
        self.register_buffer("others", torch.eye(len(widths)).unsqueeze(-1), persistent=False)

    def fit(self, examples: Examples) -> None:
        sample, views = examples.sample(self.options.max_rows), len(self.widths)
        alone, few = np.eye(views, dtype=bool), self.options.partial_count
        wanted = [(used, few) for used in alone] if views > 1 else []
        wanted += [(np.ones(views, bool), self.options.count)]
        wanted += [(used, few) for used in ~alone] if views > 2 else []
        use = self._use_of_columns(sample)
        self.forests.hold([self.grow(sample, used, count, use) for used, count in wanted], self.classes)
        counts = sample.targets.cpu().bincount(sample.weights.cpu(), self.classes) + 1
        self.shares.copy_(counts / counts.sum())

    def grow(self, sample: Sample, used: np.ndarray, count: int, use: np.ndarray | None = None) -> Forest:
        """Return a forest over the views that are `used` (V,), from the rows that have all of them.

        use: (D,) how much the scouts used each column of all views.
        """
        columns = np.flatnonzero(np.repeat(used, self.widths))
        if use is not None:
            columns = np.sort(columns[np.argsort(-use[columns], kind="stable")[: self.options.shortlist]])
        rows = sample.present[used].all(0) & (sample.weights > 0)
        if not (count and rows.any()):
            return Forest([], columns, columns[:0])
        most = _MOST_COLUMNS if use is None else _MOST_SHORTLISTED
        forest = self._fitted(sample, rows.nonzero().squeeze(1), columns, count, most)
        return Forest(forest.estimators_, columns, forest.classes_)

    def _use_of_columns(self, sample: Sample) -> np.ndarray | None:
        if sum(self.widths) <= _NARROW:
            return None
        rows = (sample.weights > 0).nonzero().squeeze(1)
        rows = rows[torch.randperm(len(rows))[:_SCOUTED_ROWS]]
        count, columns = max(4, self.options.count // 6), np.arange(sum(self.widths))
        use = self._fitted(sample, rows, columns, count).feature_importances_
        best = np.sort(np.argsort(-use, kind="stable")[: _SECOND_LOOK * self.options.shortlist])
        use[best] = 1 + self._fitted(sample, rows, best, count, _MOST_COLUMNS // 2).feature_importances_
        return use

    def _fitted(
        self, sample: Sample, rows: Tensor, columns: np.ndarray, count: int, most: int = _MOST_COLUMNS
    ) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier

        choice = max(_FEWEST_COLUMNS, round(self.options.columns * len(columns)))
        forest = ExtraTreesClassifier(
            count,
            max_depth=_DEEPEST,
            min_samples_leaf=1 + len(rows) // _MOST_LEAVES,
            # Alone in a leaf, a light row would count as much as any other.
            min_weight_fraction_leaf=0.5 / len(rows),
            max_features=min(len(columns), most, choice),
            n_jobs=torch.get_num_threads(),
            random_state=int(torch.randint(2**31, ())),
        )
        starts = np.cumsum([0, *self.widths])
        own = (columns[(start <= columns) & (columns < end)] - start for start, end in pairwise(starts))
        values = torch.cat([view[:, some][rows] for view, some in zip(sample.vectors, own, strict=True)], 1)
        values = values.mT.contiguous().mT  # A split reads one column of many rows.
        return forest.fit(*(x.cpu().numpy() for x in (values, sample.targets[rows], sample.weights[rows])))

    def forward(self, vectors: list[Tensor]) -> Opinions:
        views, votes = len(vectors), self.forests(torch.cat(vectors, 1))
        if views == 1:
            return Opinions(self._opinion(votes))

        def joint(trust: Tensor) -> Opinion:
            """A forest speaks as far as all its views are trusted, and no larger forest does."""
            say = trust.amin(0, keepdim=True)
            if views > 2:
                say = torch.cat([say, (trust + self.get_buffer("others")).amin(1).clamp_max(1) - say])
            return Opinion((self._opinion(votes[views:]).weight * say.unsqueeze(-1)).sum(0))

        # Only the joint opinion knows how common a class is, or fusing would count that once for each view.
        balanced = votes[:views] / self.shares
        return Opinions(self._opinion(balanced / balanced.sum(-1, keepdim=True).clamp_min(1e-9)), joint)

    def _opinion(self, probability: Tensor) -> Opinion:
        return Opinion.from_scores((probability + _DOUBT / self.classes).log())
