"""The kernel learner."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot

from fusion_engine.components import (
    Examples,
    Fold,
    Learner,
    LearnerModule,
    Opinions,
    PerView,
    Sample,
    ViewSpec,
)
from fusion_engine.components.ridge import exact_ridge, likeness, regressed
from fusion_engine.components.shortcuts import linear
from fusion_engine.opinion import Opinion
from fusion_engine_plugins.learners.kernel.families import family_weights
from fusion_engine_plugins.learners.kernel.kernels import Kernels, Points
from fusion_engine_plugins.learners.kernel.ridge import anchored_ridge
from fusion_engine_plugins.learners.kernel.space import USUAL_SQUARE, FamilySpace, Space

_EXACT_ROWS, _ANCHORS_BEYOND = 4096, 1024
_SCALING_ROWS = 4096
# With more rows a network does as well, and predicts several times faster.
_SUITED_ROWS = 20_000


class Kernel(Learner):
    """Kernel ridge regression on each view and on all together. The model holds features of training rows."""

    name: ClassVar[str] = "kernel"
    anchors: int | None = Field(
        None, ge=2, description="Training rows that the model keeps; by default all up to 4,096, else 1,024."
    )
    max_rows: int = Field(100_000, ge=2, description="The most rows to learn from; past it, a sample.")
    steps: int = Field(10, ge=0, description="Steps that tune the kernels' widths, weights and ridges.")

    def build(self, views: Sequence[ViewSpec], classes: int) -> LearnerModule:
        spaces: dict[str, Space | FamilySpace] = {
            view.name: FamilySpace(view.origin["families"])
            if "families" in view.origin
            else Space(view.shape[0], "given" in view.origin)
            for view in views
        }
        return KernelModule(self, classes, PerView(spaces), Kernels(len(views)))

    def suits(self, examples: Examples) -> bool:
        return len(examples) <= _SUITED_ROWS


class KernelModule(LearnerModule):
    """Regresses one-hot classes, less their shares, on the likeness of a reading to M anchors.

    squares: (V, M) the anchors' squared lengths. shares: (K,) how common each class is.
    own: (V, M, K) each view's coefficients. added: (V, M, K) and crossed: (M, K), the joint kernel's, for its
    terms of one view and of all. Each gives logits, with the sharpness and the mix worked in.
    """

    closed_form = True
    rows_at_once = 128
    squares: Tensor
    shares: Tensor
    own: Tensor
    added: Tensor
    crossed: Tensor

    def __init__(
        self, options: Kernel, classes: int, spaces: PerView[Space | FamilySpace], kernels: Kernels
    ) -> None:
        super().__init__()
        self.options, self.classes, self.spaces, self.kernels = options, classes, spaces, kernels
        for name in ("squares", "shares", "own", "added", "crossed"):
            self.register_buffer(name, torch.empty(0))

    def fit(self, examples: Examples) -> None:
        self.cross_fit(examples, [])

    @torch.no_grad()
    def cross_fit(self, examples: Examples, folds: Sequence[Fold]) -> list[LearnerModule]:
        sample = examples.sample(self.options.max_rows)
        outside = np.array([~np.isin(sample.rows, fold.training) for fold in folds], bool)
        left_out = torch.from_numpy(outside.reshape(len(folds), len(sample.rows))).to(examples.job.device)
        never_out = ~left_out.any(0)
        for space, rows, present in zip(self.spaces, sample.vectors, sample.present, strict=True):
            # A held-out row's label must not shape the space in which that row is tested.
            labelled = 2 * (present & never_out).sum() >= present.sum()
            some = (present & never_out if labelled else present).nonzero().squeeze(1)
            some = some[torch.randperm(len(some))[:_SCALING_ROWS]]
            space.adapt(rows[some], sample.targets[some] if labelled else None)
        targets = one_hot(sample.targets, self.classes).float()
        shares = sample.weights @ targets / sample.weights.sum()
        if any(isinstance(space, FamilySpace) for space in self.spaces):
            self._weigh_families(sample, targets - shares, shares)
        points = self._points(sample)
        self.kernels.tune(points, sample, targets - shares, shares, self.options.steps)
        anchors, coefficients = self._solve(points, targets - shares, sample.weights, left_out)
        for space, view in zip(self.spaces, anchors.views, strict=True):
            space.anchors = view.T.contiguous()
        modules = [KernelModule(self.options, self.classes, self.spaces, self.kernels) for _ in folds]
        for module, own in zip([self, *modules], coefficients, strict=True):
            module._keep(anchors, own, shares)
        return list(modules)

    def forward(self, vectors: list[Tensor]) -> Opinions:
        kernels, rows = self.kernels, []
        for space, readings, squares in zip(self.spaces, vectors, self.squares, strict=True):
            points = space(readings)
            # onnxruntime would fold a factor of -2 into the product, and then take three times as long.
            products = linear(points + points, space.anchors.T)
            rows.append((squares + points.square().sum(1, True)).sub_(products))
        distances = torch.stack(rows)
        narrowness = kernels.narrowness[:, None, None]
        alike, usual = likeness(distances, narrowness), likeness(2 * USUAL_SQUARE, narrowness)
        if len(vectors) == 1:
            scores = regressed(alike, usual, self.own) + kernels.sharpness[0] * self.shares
            return Opinions(Opinion.from_scores(scores))
        own, added = regressed(alike, usual, torch.cat([self.own, self.added], -1)).chunk(2, -1)

        def joint(trust: Tensor) -> Opinion:
            # It was fitted on all views, and is no better than their own opinions once half are gone.
            say = (2 * trust.mean(0) - 1).relu().unsqueeze(1)
            if not (torch.compiler.is_compiling() or say.any()):
                return Opinion(torch.zeros_like(added[0]))
            relevance = trust * kernels.relevance.unsqueeze(1)
            apart = (kernels.relevance - relevance.T) @ (self.squares + USUAL_SQUARE) + 1
            apart += (relevance.T.unsqueeze(1) @ distances.transpose(0, 1)).squeeze(1)
            usual_of_all = likeness(2 * USUAL_SQUARE, kernels.relevance.sum())
            scores = regressed(apart.reciprocal_(), usual_of_all, self.crossed)
            scores = scores + (added * trust.unsqueeze(-1)).sum(0)
            return Opinion.from_scores((scores + kernels.sharpness[-1] * self.shares) * say)

        # Only the joint opinion knows how common a class is, or fusing would count that once for each view.
        return Opinions(Opinion.from_scores(own), joint)

    def _points(self, sample: Sample) -> Points:
        return Points.of(
            [space(x) for space, x in zip(self.spaces, sample.vectors, strict=True)], sample.present
        )

    def _weigh_families(self, sample: Sample, targets: Tensor, shares: Tensor) -> None:
        families = [
            space.families if isinstance(space, FamilySpace) else {"": len(space.centre)}
            for space in self.spaces
        ]
        weights = family_weights(
            self._points(sample), families, sample, targets, shares, 2 * self.options.steps
        )
        for space, own, rows, present in zip(
            self.spaces, weights, sample.vectors, sample.present, strict=True
        ):
            if isinstance(space, FamilySpace):
                space.share_out(own / own.sum(), rows[present][:: 1 + len(rows) // _SCALING_ROWS])
        self.kernels.start_from(torch.stack([own.sum() for own in weights]))

    def _solve(
        self, points: Points, targets: Tensor, weights: Tensor, left_out: Tensor
    ) -> tuple[Points, Tensor]:
        """Return the anchors, and coefficients (1 + F, voices, M, K) from all rows and for each fold."""
        rows, views = len(targets), len(points.views)
        count = self.options.anchors or (rows if rows <= _EXACT_ROWS else _ANCHORS_BEYOND)
        order = torch.randperm(rows).to(targets.device)
        order = order[left_out.any(0)[order].byte().argsort(stable=True)] if count >= rows else order
        points, targets, weights, left_out = points[order], targets[order], weights[order], left_out[:, order]
        anchors, kernels, solved = points if count >= rows else points[:count], self.kernels, []
        for voice in range(views + (views > 1)):
            noise = kernels.ridge[voice] / weights.clamp_min(1e-6)
            known = targets * points.present[voice].unsqueeze(1) if voice < views else targets
            gram = kernels.lower_gram(voice, anchors)
            if anchors is points:
                solved.append(exact_ridge(gram, known, noise, left_out))
            else:

                def to_anchors(some: Tensor, voice: int = voice) -> Tensor:
                    return kernels.between(voice, points[some], anchors)

                solved.append(anchored_ridge(to_anchors, gram, known, noise, left_out))
        return anchors, torch.stack(solved, 1)

    def _keep(self, anchors: Points, coefficients: Tensor, shares: Tensor) -> None:
        views, mix = len(anchors.views), self.kernels.mix
        logits = coefficients * self.kernels.sharpness[: len(coefficients), None, None]
        self.squares = anchors.squares.contiguous()
        self.shares, self.own = shares, logits[:views] * anchors.present.unsqueeze(-1)
        if views > 1:
            # A regression shrinks a rare class's outputs most, and the views must not vote it down for that.
            self.own = self.own * (self.classes * shares).clamp_min(0.01).rsqrt()
            self.added = logits[-1] * (mix[:-1, None] * anchors.present).unsqueeze(-1)
            self.crossed = logits[-1] * mix[-1]
