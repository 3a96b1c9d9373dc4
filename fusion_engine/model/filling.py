"""Fills a reading's gaps with what its other cells suggest, and says how much of it was there."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn
from torch.nn import functional

from fusion_engine.components.outputs import OUTPUT_KINDS
from fusion_engine.components.scaling import Standardiser
from fusion_engine.data.views import ViewSpec
from fusion_engine.trust.gate import Filled

_CELLS_AT_ONCE = 1 << 18
_DIRECTIONS, _DOUBLINGS = 16, 5
_FEWEST_SEEN = 10
_DONORS, _DONOR_CELLS, _REACH = 64, 1 << 18, 4
# So much explained variance is spread evenly over the columns, which may tell the class only together.
_EVEN_WORTH = 0.02


class Filling(nn.Module):
    """A gap is a NaN or infinite cell, or any cell of a column that is not in use.

    bound: (C,) infinity for a column in use, else 0. worth: (C,) each column's share in telling the class.
    """

    bound: Tensor
    worth: Tensor

    def __init__(self, spec: ViewSpec) -> None:
        super().__init__()
        width = spec.shape[-1]
        self.register_buffer("bound", torch.full((width,), torch.inf))
        self.register_buffer("worth", torch.full((width,), 1 / width))
        self.bound[spec.origin.get("unused", [])] = 0

    def fit(self, rows: Tensor, targets: Tensor | None) -> None:
        """Learn from a sample of the training rows. A column that nearly all lack goes out of use."""

    def is_whole(self, rows: Tensor) -> bool:
        return bool(rows.sum().isfinite() & self.bound.all())

    def forward(self, rows: Tensor) -> Filled:
        if torch.compiler.is_compiling():  # A graph can't skip the work for rows that need none.
            return self._filled(rows)
        if self.is_whole(rows):
            return Filled(rows, rows.new_ones(len(rows)))
        pieces = rows.split(max(1, _CELLS_AT_ONCE // prod(rows.shape[1:])))
        return Filled(*map(torch.cat, zip(*map(self._filled, pieces), strict=True)))

    def _known(self, rows: Tensor) -> Tensor:
        return rows.abs() < self.bound

    def _filled(self, rows: Tensor) -> Filled:
        raise NotImplementedError

    def _with_means(self, rows: Tensor, known: Tensor) -> Tensor:
        counts = known.flatten(0, -2).sum(0)
        self.bound[counts < min(_FEWEST_SEEN, 0.05 * known[..., 0].numel())] = 0
        sums = torch.where(known, rows, 0).flatten(0, -2).sum(0, dtype=torch.float64)
        return torch.where(known, rows, (sums / counts.clamp_min(1)).float())

    def _weigh(self, traits: Tensor, targets: Tensor | None) -> None:
        """Set each column's worth by how much of the variance of its traits (N, F, C) the class explains."""
        used = (self.bound > 0).float()
        telling = torch.zeros_like(used)
        if targets is not None:
            centred, counts = traits - traits.mean(0), targets.bincount()
            sums = centred.new_zeros(len(counts), *centred.shape[1:]).index_add(0, targets, centred)
            between = (sums.square() / counts.clamp_min(1)[:, None, None]).sum(0)
            share = between / centred.square().sum(0).clamp_min(1e-12)
            by_chance = (counts.count_nonzero() - 1) / len(targets)
            telling = (share - 2 * by_chance).clamp_min(0).sum(0) * used
        self.worth.copy_(_shares(telling + _EVEN_WORTH * _shares(used)))


class VectorFilling(Filling):
    """A gap gets its mean given the row's other cells, under probabilistic PCA (Tipping and Bishop 1999)."""

    loadings: Tensor
    ends: Tensor

    def __init__(self, spec: ViewSpec) -> None:
        super().__init__(spec)
        (width,) = spec.shape
        self.standardiser = Standardiser(width)
        self.register_buffer("loadings", torch.zeros(width, _DIRECTIONS))
        self.register_buffer("ends", torch.zeros(2, width))

    def fit(self, rows: Tensor, targets: Tensor | None) -> None:
        whole, filled = self.is_whole(rows), rows
        if not whole:
            filled = self._with_means(rows, self._known(rows))
        self.ends.copy_(torch.stack([filled.amin(0), filled.amax(0)]))
        self._fit_loadings(filled)
        self._weigh(self.standardiser(filled).unsqueeze(1), targets)
        # Means hide how columns move together, so what they gave is refined.
        for _ in range(0 if whole else 2):
            self._fit_loadings(self(rows).rows)

    def _fit_loadings(self, rows: Tensor) -> None:
        self.standardiser.adapt(rows)
        standard = self.standardiser(rows)
        width = int(self.bound.count_nonzero())
        rank = min(_DIRECTIONS, width - 1, len(rows) - 1)
        if rank < 1:
            return
        _, lengths, directions = torch.svd_lowrank(standard, q=rank, niter=1)
        variances, total = lengths.square() + 1e-12, standard.square().sum()
        noise = ((total - variances.sum()) / (width - rank)).clamp_min(0.01 * total / width)
        # By chance alone, the widest direction of pure noise is this much wider than the rest.
        noise = noise * (1 + (width / len(rows)) ** 0.5) ** 2
        self.loadings[:, :rank] = directions * (1 - noise / variances).clamp_min(0).sqrt()

    def _filled(self, rows: Tensor) -> Filled:
        return fill_together([self], [rows])[0]


def fill_together(fillings: Sequence[VectorFilling], views: Sequence[Tensor]) -> list[Filled]:
    """Fill each view's vectors by its own filling, side by side: a graph's time goes with its operators."""
    widths, loadings = [rows.shape[1] for rows in views], [filling.loadings for filling in fillings]
    own = ((f.bound, f.standardiser.mean, f.standardiser.gain, *f.ends) for f in fillings)
    bound, mean, gain, least, most = map(torch.cat, zip(*own, strict=True))

    def times(values: Tensor, matrices: list[Tensor]) -> list[Tensor]:
        return [part @ matrix for part, matrix in zip(values.split(widths, -1), matrices, strict=True)]

    rows = torch.cat(list(views), 1)
    known = rows.abs() < bound
    # The factors z solve z = b + z E. ONNX has no solver, so the series b (1 + E + E² + ...) is summed,
    # twice as far with each squaring of E.
    factors = torch.cat(times(torch.where(known, (rows - mean) * gain, 0), loadings)).unsqueeze(1)
    echo = torch.cat(times(torch.where(known.unsqueeze(1), 0, torch.cat(loadings).T), loadings))
    for doubling in range(_DOUBLINGS):
        echo = echo @ echo if doubling else echo
        factors = factors + factors @ echo
    parts = zip(factors.squeeze(1).split(len(rows)), loadings, strict=True)
    guess = torch.cat([z @ matrix.T for z, matrix in parts], 1) / gain + mean
    filled, marks = torch.where(known, rows, guess.maximum(least).minimum(most)), known.to(rows.dtype)
    worth = _worth_left(marks, torch.block_diag(*(filling.worth for filling in fillings)).T)
    # A guess adds no evidence, so a row with gaps says less already: trust need only fall late.
    left = worth * (2 - worth)
    return list(map(Filled, filled.split(widths, 1), left.unbind(1), marks.split(widths, 1)))


class SeriesFilling(Filling):
    """A short gap gets its neighbours in time. A long one, or a dead channel, is copied from a donor.

    A flat line would pass for a sensor at rest. So the donor is the one among a few training windows
    whose other channels are most alike in level, spread and roughness.
    """

    donors: Tensor
    donor_traits: Tensor
    trait_gain: Tensor

    def __init__(self, spec: ViewSpec) -> None:
        super().__init__(spec)
        channels, count = spec.shape[-1], max(4, min(_DONORS, _DONOR_CELLS // prod(spec.shape)))
        self.standardiser = Standardiser(channels)
        self.register_buffer("donors", torch.zeros(count, *spec.shape))
        self.register_buffer("donor_traits", torch.zeros(count, 3, channels))
        self.register_buffer("trait_gain", torch.ones(3, channels))

    def fit(self, rows: Tensor, targets: Tensor | None) -> None:
        known = self._known(rows)
        plain = self._with_means(rows, known)
        self.standardiser.adapt(plain)
        standard, marks = self.standardiser(plain) * known, known.float()
        traits, alive = _traits(standard, marks), marks.amax(1, keepdim=True)
        usual = (traits * alive).sum(0) / alive.sum(0).clamp_min(1)
        traits = torch.where(alive > 0, traits, usual)
        self._weigh(traits, targets)
        self.trait_gain.copy_(1 / (traits.std(0, correction=0) + 0.1))
        # The fullest windows, from every class alike.
        fullness = marks.mean((1, 2)) + alive.mean((1, 2))
        chosen = (fullness >= fullness.quantile(0.75, interpolation="lower")).nonzero().squeeze(1)
        chosen = chosen if targets is None else chosen[targets[chosen].argsort(stable=True)]
        chosen = chosen[torch.linspace(0, len(chosen) - 1, len(self.donors)).long()]
        near = _interpolated(standard[chosen], marks[chosen], traits[chosen, :1])
        self.donors.copy_(torch.where(known[chosen], standard[chosen], near))
        self.donor_traits.copy_(traits[chosen])

    def _filled(self, rows: Tensor) -> Filled:
        known = self._known(rows)
        scale, marks = self.standardiser, known.to(rows.dtype)
        standard = torch.where(known, scale(rows), 0)
        traits, share = _traits(standard, marks), marks.mean(1, keepdim=True)
        apart = ((traits.unsqueeze(1) - self.donor_traits) * self.trait_gain).square() * share.unsqueeze(1)
        nearest = apart.sum((2, 3)).argmin(1)
        shift = torch.where(share > 0, traits[:, :1] - self.donor_traits[nearest, :1], 0)
        guess = _interpolated(standard, marks, self.donors[nearest] + shift) / scale.gain + scale.mean
        return Filled(torch.where(known, rows, guess), _worth_left(share.squeeze(1), self.worth), marks)


class OutputFilling(Filling):
    """In another classifier's output, a gap is a class that got no vote, as a logit of -inf is."""

    def __init__(self, spec: ViewSpec) -> None:
        super().__init__(spec)
        self.is_logits = spec.kind == "logits"

    def _filled(self, rows: Tensor) -> Filled:
        known = self._known(rows)
        filled, marks = torch.where(known, rows, -1e30 if self.is_logits else 0), known.to(rows.dtype)
        # The probability that the known classes don't account for is what was lost.
        left = marks.amax(1) if self.is_logits else filled.sum(1).clamp(0, 1).maximum(marks.amin(1))
        return Filled(filled, left, marks)


def filling_for(spec: ViewSpec) -> Filling:
    """Return an unfitted filling for a view that is no image."""
    if spec.kind in OUTPUT_KINDS:
        return OutputFilling(spec)
    return SeriesFilling(spec) if len(spec.shape) > 1 else VectorFilling(spec)


def _worth_left(known: Tensor, worth: Tensor) -> Tensor:
    """Return `known @ worth`, but exactly 1 without gaps: a rounding short of it lets muted views speak."""
    kept, lost = known @ worth, (1 - known) @ worth
    return kept / (kept + lost).clamp_min(1e-12)


def _shares(values: Tensor) -> Tensor:
    return values / values.sum().clamp_min(1e-12)


def _traits(series: Tensor, known: Tensor) -> Tensor:
    """Return (B, 3, C): the level, log spread and log roughness of series (B, T, C) that are 0 in gaps."""
    count, pairs = known.sum(1, keepdim=True).clamp_min(1), known[:, 1:] * known[:, :-1]
    level = series.sum(1, keepdim=True) / count
    spread = ((series - level).abs() * known).sum(1, keepdim=True) / count
    steps = ((series[:, 1:] - series[:, :-1]).abs() * pairs).sum(1, keepdim=True)
    sizes = torch.cat([spread, steps / pairs.sum(1, keepdim=True).clamp_min(1)], 1)
    return torch.cat([level, (sizes + 0.01).log()], 1)


def _interpolated(series: Tensor, known: Tensor, otherwise: Tensor) -> Tensor:
    """Return for each cell a mean of the known ones near it in time, or `otherwise` where there are none."""
    kernel = 4.0 ** -torch.arange(-_REACH, _REACH + 1.0, device=series.device).abs()
    lines = torch.stack([series, known]).transpose(2, 3)
    smooth = functional.conv1d(lines.reshape(-1, 1, lines.shape[-1]), kernel.view(1, 1, -1), padding=_REACH)
    sums, weights = smooth.view(lines.shape).transpose(2, 3)
    return torch.where(weights > 1e-3, sums / weights.clamp_min(1e-3), otherwise)
