"""A window's channels as lines on one scale, beside those that don't depend on how a sensor is mounted."""

import re
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fusion_engine.components import ViewSpec

_MOST_TRIPLES = 8
# A triple that rests this many times farther from 0 than it moves is a position, and not a force or a rate.
_FARTHEST_REST = 100
# A variance below this share of the usual one is rounding, and has no shape worth describing.
FLOOR = 1e-6


class Lines(NamedTuple):
    """level: (B, L, 1) each line's mean. wave: (B, L, T) the rest, usually of mean square 1."""

    level: Tensor
    wave: Tensor


def triples_of(view: ViewSpec) -> list[int]:
    """Return the channels of three-axis sensors, three by three: those named x, y, z, or else all in turn."""
    count, names = view.shape[-1], [name.lower() for name in view.channels or ()]
    named = [
        [number, *(names.index(other) for other in others)]
        for number, name in enumerate(names)
        for x in re.finditer("x", name)
        if set(others := [name[: x.start()] + axis + name[x.end() :] for axis in "yz"]) <= set(names)
    ]
    found = [number for triple in named for number in triple] or list(range(count * (count % 3 == 0)))
    return found[: 3 * _MOST_TRIPLES]


class LineMaker(nn.Module):
    """Gives the channels, then each triple's length, and its parts along and across a steady direction.

    That direction is the first triple's mean over the window. For an accelerometer it is the vertical.
    """

    triples: Tensor
    rest: Tensor
    triple_gain: Tensor
    centre: Tensor
    gain: Tensor

    def __init__(self, channels: int, triples: list[int]) -> None:
        super().__init__()
        self.channels, self.count = channels, channels + len(triples)
        self.register_buffer("triples", torch.tensor(triples, dtype=torch.int64))
        self.register_buffer("rest", torch.zeros(len(triples) // 3, 3, 1))
        self.register_buffer("triple_gain", torch.ones(len(triples) // 3, 1, 1))
        self.register_buffer("centre", torch.zeros(self.count, 1))
        self.register_buffer("gain", torch.ones(self.count, 1))

    def adapt(self, rows: Tensor) -> None:
        if len(self.triples):
            axes = self._axes(rows.mT).double()
            variance, mean = torch.var_mean(axes, (0, 3), correction=0, keepdim=True)
            spread, distance = variance.mean(2, True).sqrt(), mean.norm(dim=2, keepdim=True)
            self.rest.copy_((mean * (distance > _FARTHEST_REST * spread))[0])
            self.triple_gain.copy_(torch.where(spread > 0, 1 / spread, 1)[0])
        variance, mean = torch.var_mean(self._unscaled(rows).double(), 2, correction=0, keepdim=True)
        # Windows may differ far more in level than they move, and it is the movement that needs a scale.
        spread = (variance.mean(0) + FLOOR * mean.var(0, correction=0)).sqrt()
        self.centre.copy_(mean.mean(0))
        usual = torch.where(spread > 0, spread, self.centre.abs())
        self.gain.copy_(torch.where(usual > 0, 1 / usual, 1))

    def forward(self, rows: Tensor) -> Lines:
        lines = self._unscaled(rows)
        # From the first reading, a still line is exactly 0, where its mean would leave rounding.
        first = lines[..., :1]
        moves = (lines - first) * self.gain
        mean = moves.mean(2, True)
        return Lines((first - self.centre) * self.gain + mean, moves - mean)

    def _axes(self, channels: Tensor) -> Tensor:
        return channels.index_select(1, self.triples).unflatten(1, (-1, 3))

    def _unscaled(self, rows: Tensor) -> Tensor:
        channels = rows.mT.contiguous()
        if not len(self.triples):
            return channels
        axes = (self._axes(channels) - self.rest) * self.triple_gain
        mean = axes.mean(3, True)
        steady = mean[:, :1] * (mean[:, :1].square().sum(2, True) + 0.01).rsqrt()
        motion = axes - mean
        across = motion - (motion * steady).sum(2, True) * steady
        length, sideways = (x.square().sum(2).sqrt() for x in (axes, across))
        return torch.cat(
            [channels, torch.stack([length, (axes * steady).sum(2), sideways], 2).flatten(1, 2)], 1
        )


def spread_evenly(count: int, last: int) -> Tensor:
    """Return `count` whole numbers from 0 to `last`."""
    return torch.linspace(0, last, count, dtype=torch.float64).round().long()


def in_blocks(wave: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the mean and the loudness (B, L, T // size) of each block of so many steps."""
    blocks = wave[..., : wave.shape[2] // size * size].unflatten(2, (-1, size))
    mean = blocks.mean(3, True)
    return mean.squeeze(3), ((blocks - mean).square().mean(3) + FLOOR).sqrt()
