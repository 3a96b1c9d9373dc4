"""Speaks in the place of a model's learners where a sample is like the rows that updates brought.

The learners stay as they were trained, so an update is quick, suits any of them, and can't make them forget.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.functional import pad

from fusion_engine.components import Opinions, PerView
from fusion_engine.components.ridge import likeness, regressed
from fusion_engine.components.scaling import Whitener
from fusion_engine.components.shortcuts import linear
from fusion_engine.opinion import Opinion

_DIRECTIONS = 64
# The mean square length of a point, so that the mean square distance between two is 1.
_USUAL_SQUARE = 0.5
NARROWNESS = 0.3
_USUAL_LIKENESS = 1 / (1 + 2 * _USUAL_SQUARE * NARROWNESS)
# Turns a regression of one-hot classes into logits.
SHARPNESS = 10.0
# Where a column may turn from linear to logarithmic, in its median sizes. The first leaves it linear.
_KNEES = (100.0, 1.0, 0.1, 0.01)
# Gives scores (B, K + 1) for each view's trust (V, B).
Joint = Callable[[Tensor], Tensor]


class Lineage(BaseModel, frozen=True):
    """What the learners were trained on, in the terms of the updated model.

    views: their names, with the widths of their vectors. classes: their places among today's.
    """

    views: dict[str, int]
    classes: list[int]


class Space(nn.Module):
    """One view's vectors as points. It takes the logarithm of what spans orders of magnitude, and whitens.

    anchors: (D, M) the rows that a reading is compared with, as points; 0 for a missing one.
    squares: (M,) their squared lengths. A missing one is as far from everything as an unrelated one.
    """

    knee: Tensor
    centre: Tensor
    gain: Tensor
    anchors: Tensor
    squares: Tensor

    def __init__(self, width: int, anchors: int) -> None:
        super().__init__()
        self.whitener = Whitener(width, _DIRECTIONS)
        self.register_buffer("knee", torch.ones(width))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))
        self.register_buffer("anchors", torch.zeros(width, anchors))
        self.register_buffer("squares", torch.zeros(anchors))

    def adapt(self, rows: Tensor, targets: Tensor | None) -> None:
        """Learn the scaling from rows (N, D). Given their classes, it damps what varies within one."""
        if len(rows) < 2:
            return
        some = rows[:: len(rows) // 128 + 1]
        size = some.abs().median(0).values.maximum(1e-2 * rows.abs().amax(0) * (some == 0).float().mean(0))
        knees = rows.new_tensor(_KNEES)[:, None, None] * torch.where(size > 0, size, 1)
        # Each column gets the knee under which it is likeliest to be normal, as in Box and Cox (1964).
        fit = -(_bent(some / knees).std(1) + 1e-9).log() - some.hypot(knees).log().mean(1)
        fit[0] += 0.05
        self.knee.copy_(knees[:, 0].gather(0, fit.argmax(0, keepdim=True))[0])
        self.whitener.adapt(_bent(rows / self.knee), targets)
        directions = self._directions(rows)
        self.centre.copy_(directions.mean(0))
        square = (directions - self.centre).square().sum(1).mean()
        self.gain.copy_((_USUAL_SQUARE / square.clamp_min(1e-4)).sqrt())

    def stress(self, points: Tensor, weights: Tensor, rows: Tensor) -> Tensor:
        """Let each column count by its weight (D,), while the numbered rows of `points` keep their spread.

        The points change with it. Return the factor by which their squared distances would have grown.
        """
        squares = points[rows].square().mean(0) + 1e-12
        growth = squares @ weights / squares.sum()
        self.gain *= (factor := (weights / growth).sqrt())
        points *= factor
        return growth

    def hold(self, points: Tensor, present: Tensor) -> None:
        self.anchors.copy_((points * present.unsqueeze(1)).T)
        self.squares.copy_(torch.where(present, points.square().sum(1), _USUAL_SQUARE))

    def forward(self, rows: Tensor) -> Tensor:
        return (self._directions(rows) - self.centre) * self.gain

    def distances(self, points: Tensor) -> Tensor:
        """Return the squared distances (B, M) to the anchors."""
        return linear(-2 * points, self.anchors.T, self.squares) + points.square().sum(1, keepdim=True)

    def _directions(self, rows: Tensor) -> Tensor:
        white = self.whitener(_bent(rows / self.knee))
        # In many dimensions length is mostly noise. In a few it tells classes apart, and is kept.
        return white * (white.square().sum(1, keepdim=True) + 64 / len(self.knee)).rsqrt()


class Adapter(nn.Module):
    """Kernel ridge regression over M anchors, old and new, of the K classes and of being a new row.

    The last is its claim on a sample, from 0 to 1. It speaks that loudly, and the learners so much less.
    own: (V, M, K + 1) each view's coefficients. joint: (M, K + 1) those of all views together.
    relevance: (V,) each view's part in the distance over all.
    yielding: the share of their say that the learners give up to a full claim.
    """

    rows_at_once = 256
    own: Tensor
    joint: Tensor
    relevance: Tensor
    yielding: Tensor

    def __init__(self, lineage: Lineage, widths: Mapping[str, int], classes: int, anchors: int) -> None:
        super().__init__()
        self.lineage, self.names, self.anchors = lineage, list(widths), anchors
        self.spaces = PerView({name: Space(width, anchors) for name, width in widths.items()})
        self.register_buffer("own", torch.zeros(len(widths), anchors, classes + 1))
        self.register_buffer("joint", torch.zeros(anchors, classes + 1))
        self.register_buffer("relevance", torch.full((len(widths),), 1 / len(widths)))
        self.register_buffer("yielding", torch.ones(()))
        heard = torch.tensor([[float(then == now) for now in widths] for then in lineage.views])
        self.register_buffer("heard", heard, persistent=False)
        self.register_buffer("known", torch.eye(classes)[lineage.classes], persistent=False)

    @property
    def added(self) -> Tensor:
        """(V, 1): 1 for a view that the learners never had."""
        return 1 - self.get_buffer("heard").sum(0).unsqueeze(1)

    def for_learners(self, vectors: list[Tensor]) -> list[Tensor]:
        """Return the vectors of the learners' views. A dropped one is missing."""
        given = dict(zip(self.names, vectors, strict=True))
        views = self.lineage.views.items()
        return [given[n] if n in given else vectors[0].new_zeros(len(vectors[0]), size) for n, size in views]

    def trust_for_learners(self, trust: Tensor) -> Tensor:
        return trust if self.names == list(self.lineage.views) else self.get_buffer("heard") @ trust

    def forward(self, opinions: Sequence[Opinions], vectors: list[Tensor]) -> list[Opinions]:
        """Return the learners' opinions as far as they still count, and then its own."""
        distances = torch.stack([s.distances(s(x)) for s, x in zip(self.spaces, vectors, strict=True)])
        views = regressed(likeness(distances, NARROWNESS), _USUAL_LIKENESS, self.own)
        return self.blended(
            opinions,
            views,
            lambda trust: regressed(self.likeness_of_all(distances, trust), _USUAL_LIKENESS, self.joint),
        )

    def likeness_of_all(self, distances: Tensor, trust: Tensor) -> Tensor:
        """Return the kernel (B, M) over all views, from their distances (V, B, M) and trust (V, B)."""
        unrelated = torch.stack([space.squares for space in self.spaces]) + _USUAL_SQUARE
        shares = trust * self.relevance.unsqueeze(1)
        apart = (self.relevance - shares.T) @ unrelated
        for own, share in zip(distances, shares, strict=True):
            apart.addcmul_(own, share.unsqueeze(1))
        return likeness(apart, NARROWNESS)

    def inherited(self, opinions: Opinions) -> Opinions:
        """Return a learner's opinions in today's views and classes. It has no evidence for a new class."""
        views, known = opinions.views.weight, self.get_buffer("known")
        if self.names != list(self.lineage.views):
            then = list(self.lineage.views)
            views = pad(views, (0, 0, 0, 0, 0, 1))[[then.index(n) if n in then else -1 for n in self.names]]

        def widened(weight: Tensor) -> Opinion:
            return Opinion(weight if len(known) == known.shape[1] else weight @ known)

        def joint(trust: Tensor) -> Opinion:
            assert opinions.joint is not None
            return widened(opinions.joint(self.trust_for_learners(trust)).weight)

        return Opinions(widened(views), joint if opinions.joint is not None else None)

    def blended(self, opinions: Sequence[Opinions], views: Tensor, joint: Joint) -> list[Opinions]:
        """views: (V, B, K + 1) and joint: its scores, with the claim last."""
        added, claims = self.added.unsqueeze(-1), views[..., -1:].clamp(0, 1)
        last: list[Tensor] = []

        def together(trust: Tensor) -> list[Tensor]:
            """Return the joint opinion's weight and claim. Every learner asks with the same trust."""
            if not last or last[0] is not trust:
                scores, say = joint(trust), (trust.sum(0) - trust.amax(0)).clamp(0, 1).unsqueeze(1)
                claim = scores[:, -1:].clamp(0, 1)
                last[:] = trust, _weight(scores) * (claim * say * len(trust)), claim
            return last[1:]

        def quieter(then: Callable[[Tensor], Opinion], trust: Tensor) -> Opinion:
            return Opinion(then(trust).weight * (1 - self.yielding * together(trust)[1]))

        kept = 1 - self.yielding * claims
        blended = [
            Opinions(Opinion(each.views.weight * kept), each.joint and partial(quieter, each.joint))
            for each in map(self.inherited, opinions)
        ]
        own = Opinion(_weight(views) * claims.maximum(added))
        return [*blended, Opinions(own, (lambda t: Opinion(together(t)[0])) if len(views) > 1 else None)]


def _bent(values: Tensor) -> Tensor:
    """Linear near 0, and logarithmic far from it. It is several times quicker than `asinh`."""
    return (values.abs() + 1).log() * values.sign()


def _weight(scores: Tensor) -> Tensor:
    return Opinion.from_scores(SHARPNESS * scores[..., :-1]).weight
