"""How far a sample lies from the known ones, with all its views taken together."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fusion_engine.components import PerView
from fusion_engine.components.shortcuts import linear

_CLASS_DIRECTIONS, _OTHER_DIRECTIONS, _DAMPED_DIRECTIONS = 24, 16, 48
_FEWEST_ANCHORS, _MOST_ANCHORS, _ANCHORS_A_CLASS = 256, 1024, 4
# Distances are squares, in units of a class's own variance. Nearer than this is as good as the same.
_SAME = 0.05
_SHRINKAGE, _ROUGH_ROWS = 0.3, 1024
_TELLING, _LEADING, _SMALL_FAMILY = 3.0, 2.0, 40


class Columns(NamedTuple):
    """One view's D columns. emphasis: (D,) how much each counts before any is seen to tell classes apart.

    aspects: the numbers of the columns in each part that is charted by itself.
    """

    emphasis: Tensor
    aspects: list[Tensor]

    @classmethod
    def of(cls, families: Mapping[str, int]) -> "Columns":
        """A family is not worth more for being large. Those named alike after a comma make one aspect.

        So features that ignore a sensor's mounting can contradict those that rest on it.
        """
        widths, endings = torch.tensor([*families.values()]), [name.partition(",")[2] for name in families]
        emphasis = (widths.clamp_min(_SMALL_FAMILY) ** -0.3).repeat_interleave(widths)
        aspect = torch.tensor([*map(endings.index, endings)]).repeat_interleave(widths)
        return cls(emphasis, [(aspect == number).nonzero()[:, 0] for number in aspect.unique()])


class Chart(nn.Module):
    """Maps one view's vectors into two small spaces: that which parts the classes, and a broader one.

    anchors: (2, R + 2, M) known samples in both, laid out so that a product gives squared distances.
    """

    weight: Tensor
    bias: Tensor
    anchors: Tensor

    def __init__(self, columns: Columns, rank: int, anchors: int) -> None:
        super().__init__()
        self.columns, self.rank = columns, rank
        self.register_buffer("weight", torch.zeros(2 * rank, len(columns.emphasis)))
        self.register_buffer("bias", torch.zeros(2 * rank))
        self.register_buffer("anchors", torch.zeros(2, rank + 2, anchors))

    def forward(self, vectors: Tensor) -> Tensor:
        return linear(vectors, self.weight, self.bias)

    def fit(self, standard: Tensor, targets: Tensor) -> None:
        """Find both spaces, from standardised vectors (N, D). Each aspect gets its share of them."""
        self.weight.zero_()
        self.bias.zero_()
        emphasis, aspects = self.columns
        for part, columns in enumerate(aspects if len(standard) > 1 else ()):
            own = standard if len(aspects) == 1 else standard.index_select(1, columns.to(standard.device))
            for space, rows in enumerate(_spaces(own, targets, emphasis[columns].to(own.device))):
                first = space * self.rank + part * (self.rank // len(aspects))
                self.weight[first : first + len(rows), columns] = rows / len(aspects) ** 0.5

    def hold(self, points: Tensor, present: Tensor, targets: Tensor) -> None:
        """Keep points (M, 2R) as anchors. One that lacks this view gets its class's mean."""
        means = _class_means(points, targets, present)
        points = torch.where(present.unsqueeze(1), points, means[targets]).T.unflatten(0, (2, self.rank))
        squares = points.square().sum(1, keepdim=True)
        laid_out = torch.cat([-2 * points, torch.ones_like(squares), squares + _SAME], 1)
        self.anchors.zero_()[:, -1] = 1
        self.anchors[..., : len(targets)] = laid_out


class Neighbours(nn.Module):
    """Compares samples with M anchors. Unfitted, it finds them all equally near.

    marks: (M, 2) for each anchor 1, or 0 in a spare place, and its log distance from other groups' anchors.
    """

    marks: Tensor

    def __init__(self, views: Mapping[str, Mapping[str, int]], classes: int) -> None:
        """views: for each, the widths of its families of features."""
        super().__init__()
        widths = {name: sum(families.values()) for name, families in views.items()}
        columns = {name: Columns.of(families) for name, families in views.items()}
        rank = min(max(widths.values()), min(_CLASS_DIRECTIONS, classes - 1) + _OTHER_DIRECTIONS)
        rank *= max(len(own.aspects) for own in columns.values())
        # Narrow views need fewer, and their models are quick, so that more would be felt.
        count = max(
            _ANCHORS_A_CLASS * classes, min(max(sum(widths.values()), _FEWEST_ANCHORS), _MOST_ANCHORS)
        )
        self.charts = PerView({name: Chart(own, rank, count) for name, own in columns.items()})
        self.register_buffer("marks", torch.zeros(count, 2))

    def forward(self, vectors: Sequence[Tensor], shares: Tensor) -> Tensor:
        """Return two log distances (..., B, 2), when the views count by `shares` (..., B, V), which sum to 1.

        One is from the nearest anchors, where the classes part. The other is in the broader space, and less
        theirs from their own neighbours: a small step from a tight cluster says more than from a loose one.
        """
        points = torch.cat([chart(x) for chart, x in zip(self.charts, vectors, strict=True)], 1)
        sums = self._nearness(points, shares) @ self.marks
        total = sums[..., 0] + 1e-30
        local = sums[..., 1] / total * total.new_tensor([[0], [1]])
        return (-0.25 * total.log() - local).T.reshape(*shares.shape[:-1], 2)

    def fit(self, standard: Sequence[Tensor], say: Tensor, targets: Tensor, groups: Tensor) -> None:
        """standard: each view's standardised vectors (N, D), of which the first become anchors.

        say: (V, N) how much each counts.
        """
        rows = torch.arange(min(len(targets), len(self.marks)), device=targets.device)
        points = []
        for chart, x, has in zip(self.charts, standard, say > 0, strict=True):
            chart.fit(*((x, targets) if has.all() else (x[has], targets[has])))
            points.append(chart(x[rows]))
            chart.hold(points[-1], has[rows], targets[rows])
        nearness = self._nearness(torch.cat(points, 1), shares_of(say[:, rows]))[1, :, : len(rows)]
        others = groups[rows, None] != groups[rows]
        if not others.any():
            others = rows.unsqueeze(1) != rows
        self.marks.zero_()[: len(rows), 0] = 1
        self.marks[: len(rows), 1] = -0.25 * ((nearness * others).sum(1) + 1e-6).log()

    def _nearness(self, points: Tensor, shares: Tensor) -> Tensor:
        """Return (2, rows of `shares`, M): each distance to the power of -4, so the nearest prevail."""
        points = points.view(len(points), len(self.charts), 2, -1).permute(2, 0, 1, 3)
        squares = points.square().sum(-1, keepdim=True)
        laid_out = torch.cat([points, squares, torch.ones_like(squares)], -1)
        if shares.ndim > 2 and len(shares) > 1:  # Several mixes of the views share each view's distances.
            own = laid_out.transpose(1, 2) @ torch.stack([chart.anchors for chart in self.charts], 1)
            distances = (shares.transpose(0, 1) @ own.transpose(1, 2)).transpose(1, 2).flatten(1, 2)
        else:
            anchors = torch.cat([chart.anchors for chart in self.charts], 1)
            distances = (laid_out.unsqueeze(1) * shares.unsqueeze(-1)).reshape(
                2, -1, anchors.shape[1]
            ) @ anchors
        nearness = distances.clamp_min_(_SAME / 2).reciprocal_()
        return nearness.mul_(nearness).mul_(nearness)


def shares_of(say: Tensor) -> Tensor:
    """Return (B, V) from the views' say (V, B): shares that sum to 1, or to 0 without any view."""
    return (say / (say.sum(0) + 1e-12)).T


def _spaces(standard: Tensor, targets: Tensor, emphasis: Tensor) -> Iterator[Tensor]:
    """Yield the directions (R, D) of each space, so scaled that a class's variance in it is 1."""
    targets = targets.unique(return_inverse=True)[1]
    means = _class_means(standard, targets)
    within, means = standard - means[targets], means - means.mean(0)
    spread = within.square().mean(0) + 0.02
    # Columns that don't tell known classes apart seldom tell a new one, and there may be thousands. They
    # are muted by what they tell alone, and then by their part in a first discriminant.
    gain = emphasis / emphasis.square().mean().sqrt()
    gain *= _saturated(means.square().mean(0) / spread, _TELLING) / spread.sqrt()
    parts = _discriminant(within[:_ROUGH_ROWS] * gain, means * gain, rough=True)[0].square().sum(0)
    gain *= _saturated(parts / parts.mean(), _LEADING)
    within, means = within.mul_(gain), means * gain
    apart, sharpened, widest = _discriminant(within, means, rough=False)
    broad = torch.linalg.qr(torch.cat([apart.T, widest[:, :_OTHER_DIRECTIONS]], 1))[0].T
    for rows in (sharpened, broad):
        variance = linear(within, rows).square().sum(1).mean() + 0.1 * rows.square().sum()
        # Classes that lie very far apart must not cost distances their precision.
        variance += 1e-3 * (means @ rows.T).square().sum(1).mean()
        yield rows * gain * variance.rsqrt()


def _discriminant(within: Tensor, means: Tensor, rough: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Return a shrunk linear discriminant of rows less their class's mean (N, D), and those means (K, D).

    That is the directions (R, D) between the means once the widest within classes are damped, the same with
    the damping worked in, and those widest (D, Q).
    """
    rank = min(_DAMPED_DIRECTIONS // (1 + rough), *within.shape)
    _, lengths, widest = torch.svd_lowrank(within, q=rank, niter=1 - rough)
    variances = lengths.square() / len(within) + _SHRINKAGE
    damping = (widest * ((variances[-1] / variances).sqrt() - 1)).T
    count = max(1, min(_CLASS_DIRECTIONS, len(means) - 1))
    apart = torch.linalg.svd((means + means @ widest @ damping).T, full_matrices=False)[0][:, :count].T
    return apart, apart + apart @ widest @ damping, widest


def _saturated(values: Tensor, half: float) -> Tensor:
    """Return gains (D,) with a mean square of 1, which grow with the values until those pass `half`."""
    shares = values / (values + half) + _OTHER_DIRECTIONS / len(values)  # Among few, no column is muted.
    return (shares / shares.mean()).sqrt()


def _class_means(rows: Tensor, targets: Tensor, counted: Tensor | None = None) -> Tensor:
    members = functional.one_hot(targets).T.to(rows.dtype)
    members = members if counted is None else members * counted
    return members @ rows / members.sum(1, keepdim=True).clamp_min(1)
