"""The kernels of V views and of all together, and the tuning of their widths and weights."""

from dataclasses import dataclass
from math import log

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fusion_engine.components import Sample
from fusion_engine.components.ridge import likeness
from fusion_engine.components.shortcuts import linear
from fusion_engine_plugins.learners.kernel.ridge import held_out_scores
from fusion_engine_plugins.learners.kernel.space import USUAL_SQUARE

# Under this ridge, float32 no longer solves thousands of rows.
LEAST_RIDGE = 0.01
# A tuning step sees so many rows. A view's own kernel has less to learn than the joint one.
_JOINT_ROWS, _VIEW_ROWS = 400, 160
# The kernels of so many rows stay in a CPU's cache.
_CACHED_ROWS = 128


@dataclass(frozen=True)
class Points:
    """N rows. views: for each view (N, D), 0 where it is missing. present: (V, N), 1 or 0.

    A missing reading lies as far from every other as an unrelated one would.
    squares: (V, N) their squared lengths. start: for a slice, its place in what it was cut from.
    """

    views: list[Tensor]
    present: Tensor
    squares: Tensor
    start: int | None = None

    @classmethod
    def of(cls, views: list[Tensor], present: Tensor) -> "Points":
        views = [torch.where(has[:, None] > 0, view, 0) for view, has in zip(views, present, strict=True)]
        squares = torch.stack([view.square().sum(1) for view in views])
        return cls(views, present.float(), torch.where(present > 0, squares, USUAL_SQUARE))

    def __len__(self) -> int:
        return self.present.shape[1]

    def __getitem__(self, rows: Tensor | slice) -> "Points":
        start = rows.start or 0 if isinstance(rows, slice) else None
        return Points(
            [view[rows] for view in self.views], self.present[:, rows], self.squares[:, rows], start
        )

    def distances(self, view: int, others: "Points") -> Tensor:
        """Return one view's squared distances (N, M). Between slices of one set, a row's own is 0."""
        found = linear(-2 * self.views[view], others.views[view], others.squares[view])
        found.add_(self.squares[view].unsqueeze(1))
        if self.start is not None and others.start is not None:
            found.diagonal(self.start - others.start).zero_()
        return found


def held_out_loss(
    grams: Tensor,
    ridge: Tensor,
    sharpness: Tensor,
    sample: Sample,
    rows: Tensor,
    targets: Tensor,
    shares: Tensor,
) -> Tensor:
    """Return the summed cross-entropy that kernels (G, N, N) over some `rows` give to each held-out group."""
    weights, groups = sample.weights[rows], None if sample.groups is None else sample.groups[rows]
    noise = ridge[:, None] / weights.clamp_min(1e-6)
    logits = ((held_out_scores(grams, targets[rows], noise, groups) + shares) * sharpness[:, None, None]).mT
    truth = sample.targets[rows].expand(len(grams), -1)
    surprise = cross_entropy(logits, truth, reduction="none", label_smoothing=1 / (len(rows) + 2))
    return (surprise * weights).mean(1).sum()


class Kernels(nn.Module):
    """View v has the kernel k(narrowness_v d_v) of its squared distances. The joint one is

        sum_v mix_v k(narrowness_v d_v)  +  mix_V k(sum_v relevance_v d_v),

    and comes last in `ridge` and `sharpness`, which turns a regression's outputs into logits.
    """

    def __init__(self, views: int) -> None:
        super().__init__()
        # Each is the logarithm of a factor on a starting value.
        self.logs = nn.Parameter(torch.zeros(5, views + 1), requires_grad=False)

    @property
    def narrowness(self) -> Tensor:
        return self.logs[0, :-1].exp()

    @property
    def relevance(self) -> Tensor:
        return (self.logs[1, :-1] + self.logs[1, -1]).exp() / (self.logs.shape[1] - 1)

    @property
    def mix(self) -> Tensor:
        return torch.cat([self.logs[2, :-1], self.logs[2, -1:] + log(self.logs.shape[1] - 1)]).softmax(0)

    @property
    def ridge(self) -> Tensor:
        return 0.04 * self.logs[3].exp() + LEAST_RIDGE

    @property
    def sharpness(self) -> Tensor:
        return 8 * self.logs[4].exp()

    def start_from(self, relevance: Tensor) -> None:
        """Take each view's relevance (V,) as the starting value, and their sum as every view's narrowness."""
        self.logs[0, :-1], self.logs[1, :-1] = relevance.sum().log(), (relevance * len(relevance)).log()
        self.logs[2, :-1] = (relevance / relevance.mean()).log() - 1

    def own(self, view: int, distances: Tensor, points: Points, others: Points) -> Tensor:
        """Return a view's kernel (N, M), which is 0 for a missing reading."""
        kernel = likeness(distances, self.narrowness[view])
        if points.present[view].all() and others.present[view].all():
            return kernel
        return kernel * points.present[view].unsqueeze(1) * others.present[view]

    def between(self, voice: int, points: Points, others: Points) -> Tensor:
        """Return the kernel (N, M) of a view or, for the voice V, the joint one."""
        if voice < len(points.views):
            return self.own(voice, points.distances(voice, others), points, others)
        apart = points.present.new_zeros(len(points), len(others))
        summed = torch.zeros_like(apart)
        for view, (relevance, share) in enumerate(zip(self.relevance, self.mix[:-1], strict=True)):
            distances = points.distances(view, others)
            apart.addcmul_(distances, relevance)
            summed.addcmul_(self.own(view, distances, points, others), share)
        return summed.addcdiv_(self.mix[-1], apart.add_(1))

    def lower_gram(self, voice: int, points: Points) -> Tensor:
        """Return the kernel (N, N) of the points with themselves. Only its lower triangle is complete."""
        gram = points.present.new_zeros(len(points), len(points))
        for start in range(0, len(points), _CACHED_ROWS):
            end = start + _CACHED_ROWS
            gram[start:end, :end] = self.between(voice, points[start:end], points[:end])
        return gram

    @torch.enable_grad()
    def tune(self, points: Points, sample: Sample, targets: Tensor, shares: Tensor, steps: int) -> None:
        """Lower the cross-entropy of held-out scores. targets: (N, K), less the classes' `shares` (K,)."""
        views = len(points.views)

        def loss(voices: range, rows: Tensor) -> Tensor:
            some = points[rows][:]
            grams = torch.stack([self.between(voice, some, some) for voice in voices])
            return held_out_loss(
                grams, self.ridge[voices], self.sharpness[voices], sample, rows, targets, shares
            )

        optimiser = torch.optim.Adam([self.logs.requires_grad_()], lr=0.35, betas=(0.7, 0.9), eps=1e-4)
        for _ in range(steps):
            rows = torch.randperm(len(targets)).to(targets.device)
            loss(range(views), rows[:_VIEW_ROWS]).backward()
            if views > 1:
                loss(range(views, views + 1), rows[:_JOINT_ROWS]).backward()
            optimiser.step()
            optimiser.zero_grad()
            self.logs.detach().clamp_(-5, 4)
        self.logs.requires_grad_(False)
