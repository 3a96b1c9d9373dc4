"""The learner of randomised trees."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fusion_engine.components import Examples, Learner, LearnerModule, Opinions, Sample, ViewSpec
from fusion_engine.opinion import Opinion
from fusion_engine_plugins.learners.forests import Forest, Forests
from fusion_engine_plugins.learners.growing import MOST_LEAVES, best_of, grown, scouted
from fusion_engine_plugins.learners.smoothing import Smoothing

# Each leaf holds a number for every class, so with very many classes the model would be huge.
_SUITED_CELLS = 250_000
# No class is ruled out by getting no vote: this much probability is spread over all of them.
_DOUBT = 0.05
# A split chooses from so many columns. Those of a shortlist are all good, so a few of them do.
_FEWEST_COLUMNS, _MOST_SHORTLISTED = 4, 12
# An encoder of signals offers thousands of features for a few to be found. Other columns mostly all count.
_USUAL_SHORTLIST, _USUAL_ANCHORS = 48, 1024


class Trees(Learner):
    """Extremely randomised trees (Geurts et al. 2006), which find the few columns that matter among many."""

    name: ClassVar[str] = "trees"
    count: int = Field(96, ge=1, description="Trees over all views.")
    partial_count: int = Field(
        16,
        ge=0,
        description="Trees for each view alone, and for the rest without it, which serve when some lack.",
    )
    columns: float = Field(
        0.5, gt=0, le=1, description="The share of the columns that a split chooses from; 128 at most."
    )
    shortlist: int | None = Field(
        None,
        ge=1,
        description="Keep each forest to so many columns, those that scouting trees used most. By default 48 "
        "where a view has families of features, and otherwise all.",
    )
    anchors: int | None = Field(
        None,
        ge=0,
        le=8192,
        description="Training rows that the model keeps, for a kernel on the most used columns that smooths "
        "the joint opinion. By default 1,024 where a view has families of features, and otherwise none.",
    )
    max_rows: int = Field(20_000, ge=2, description="The most rows to learn from; past it, a sample.")

    def build(self, views: Sequence[ViewSpec], classes: int) -> LearnerModule:
        usual = {"shortlist": _USUAL_SHORTLIST, "anchors": _USUAL_ANCHORS}
        has_families = any("families" in view.origin for view in views)
        options = self.model_copy(
            update={k: x for k, x in usual.items() if has_families and getattr(self, k) is None}
        )
        return TreesModule(options, [view.shape[0] for view in views], classes)

    def suits(self, examples: Examples) -> bool:
        return min(len(examples), MOST_LEAVES) * (examples.targets.max() + 1) <= _SUITED_CELLS

    def sketch(self) -> Learner:
        rough = {"count": 6, "columns": 1.0, "partial_count": 0, "anchors": 0}
        return self.model_copy(update={**rough, "max_rows": min(self.max_rows, 4000)})


class TreesModule(LearnerModule):
    """A forest for each view, one for all views and, with three or more, one for the rest without each."""

    rows_at_once = 256
    shares: Tensor

    def __init__(self, options: Trees, widths: list[int], classes: int) -> None:
        super().__init__()
        self.options, self.widths, self.classes = options, widths, classes
        self.forests = Forests()
        self.whole = len(widths) if len(widths) > 1 else 0  # the place of the forest over all views
        self.smoothing = Smoothing(classes, options.anchors) if options.anchors else None
        self.register_buffer("shares", torch.ones(classes))
        self.register_buffer("others", torch.eye(len(widths)).unsqueeze(-1), persistent=False)

    def fit(self, examples: Examples) -> None:
        sample, views = examples.sample(self.options.max_rows), len(self.widths)
        alone, few = np.eye(views, dtype=bool), self.options.partial_count
        wanted = [(used, few) for used in alone] if views > 1 else []
        wanted += [(np.ones(views, bool), self.options.count)]
        wanted += [(used, few) for used in ~alone] if views > 2 else []
        most = self.options.shortlist or sum(self.widths)
        use = scouted(sample, max(4, self.options.count // 8), most) if most < sum(self.widths) else None
        forests = [self.grow(sample, used, count, use) for used, count in wanted]
        self.forests.hold(forests, self.classes)
        if self.smoothing is not None:
            self.smoothing.fit(sample, _rows_with(sample, np.ones(views, bool)), forests[self.whole])
        counts = sample.targets.cpu().bincount(sample.weights.cpu(), self.classes) + 1
        self.shares.copy_(counts / counts.sum())

    def grow(self, sample: Sample, used: np.ndarray, count: int, use: np.ndarray | None = None) -> Forest:
        """Return a forest over the views that are `used` (V,), from the rows that have all of them.

        use: (D,) how much the scouts used each column of all views.
        """
        columns = np.flatnonzero(np.repeat(used, self.widths))
        choice = max(_FEWEST_COLUMNS, round(self.options.columns * len(columns)))
        if use is not None and self.options.shortlist:
            columns, choice = best_of(use, columns, self.options.shortlist), min(choice, _MOST_SHORTLISTED)
        rows = _rows_with(sample, used)
        if not (count and len(rows)):
            return Forest([], columns, columns[:0])
        return grown(sample, rows, columns, count, choice)

    def forward(self, vectors: list[Tensor]) -> Opinions:
        views, rows = len(vectors), torch.cat(vectors, 1)
        votes = self.forests(rows)
        together = self._logits(votes[self.whole :])
        if self.smoothing is not None:
            together = torch.cat([self.smoothing(rows, together[0]).unsqueeze(0), together[1:]])
        if views == 1:
            return Opinions(Opinion.from_scores(together))

        def joint(trust: Tensor) -> Opinion:
            """A forest speaks as far as all its views are trusted, and no larger forest does."""
            say = trust.amin(0, keepdim=True)
            if views > 2:
                say = torch.cat([say, (trust + self.get_buffer("others")).amin(1).clamp_max(1) - say])
            return Opinion((Opinion.from_scores(together).weight * say.unsqueeze(-1)).sum(0))

        # Only the joint opinion knows how common a class is, or fusing would count that once for each view.
        balanced = votes[:views] / self.shares
        alone = self._logits(balanced / balanced.sum(-1, keepdim=True).clamp_min(1e-9))
        return Opinions(Opinion.from_scores(alone), joint)

    def _logits(self, probability: Tensor) -> Tensor:
        return (probability + _DOUBT / self.classes).log()


def _rows_with(sample: Sample, used: np.ndarray) -> Tensor:
    """Return the numbers of the rows that count, and have all the views that are `used` (V,)."""
    return (sample.present[used].all(0) & (sample.weights > 0)).nonzero().squeeze(1)
