"""How often small patterns occur, at several speeds (MiniRocket, Dempster et al. 2021)."""

from math import log2

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fusion_engine_plugins.encoders.series.lines import FLOOR, spread_evenly

_TAPS, _DILATIONS = 9, 6
_MOST_PLACES, _IN_A_GROUP = 256, 3
# A match fades in over a tenth of the response's spread, so that rounding can't tip a count.
_STEEPNESS = 10
FEWEST_STEPS = 16


class Convolutions(nn.Module):
    """Gives (B, width): for each kernel, the share of the window in which its response exceeds a threshold.

    A kernel has nine dilated taps, three of 2 and six of -1, over up to three lines with random signs.
    Its threshold is a random quantile of its response to one training window.
    taps: (D, P, 9) the padded steps that each of D dilations reads at each of P places.
    """

    taps: Tensor
    lines: Tensor
    kernels: Tensor
    offsets: Tensor

    def __init__(self, steps: int, channels: int, lines: int, count: int) -> None:
        super().__init__()
        dilations = torch.logspace(0, log2((steps - 1) / (_TAPS - 1)), _DILATIONS, 2).round().long().unique()
        # A kernel reads one group of lines: three channels, or what was made of one triple.
        read = min(channels, _IN_A_GROUP)
        order = torch.cat(
            [torch.arange(-(-channels // read) * read) % channels, torch.arange(channels, lines)]
        )
        groups = len(order) // read
        each = -(-count // (len(dilations) * groups))
        self.groups, self.width = groups, len(dilations) * groups * each
        self.derived_width = (lines - channels) // read * len(dilations) * each
        places = spread_evenly(min(steps, _MOST_PLACES), steps - 1)
        taps = places[:, None] + dilations[:, None, None] * (torch.arange(_TAPS) - _TAPS // 2)
        # What lies outside the window is read from one step of padding at its end.
        self.register_buffer("taps", torch.where((taps >= 0) & (taps < steps), taps, steps))
        self.register_buffer("lines", order)
        self.register_buffer("kernels", torch.zeros(groups, len(dilations), _TAPS * read, each))
        self.register_buffer("offsets", torch.zeros(groups, len(dilations), 1, each))
        self.cells = len(places) * len(dilations) * groups * (each + _TAPS * read)

    def adapt(self, wave: Tensor, generator: torch.Generator) -> None:
        groups, dilations, inputs, each = self.kernels.shape
        shape, read = (groups, dilations, 1, each), inputs // _TAPS

        def draw(*size: int) -> Tensor:
            return torch.rand(*size, generator=generator).to(wave.device)

        weights = torch.where(draw(groups, dilations, _TAPS, 1, each).argsort(2) < 3, 2.0, -1.0)
        used = (read + 1) ** draw(*shape)
        signs = (draw(groups, dilations, read, each) - 0.5).sign()
        mixes = signs * (draw(groups, dilations, read, each).argsort(2) < used.floor())
        kernels = (weights * mixes.unsqueeze(2)).flatten(2, 3)
        examples = self._patches(wave[(draw(each) * len(wave)).long()])
        responses = torch.einsum("kgdpi,gdik->gdpk", examples, kernels).sort(2).values
        thresholds = responses.gather(2, (draw(*shape) * responses.shape[2]).long())
        steepness = _STEEPNESS * (responses.var(2, correction=0, keepdim=True) + 100 * FLOOR).rsqrt()
        self.kernels.copy_(kernels * steepness)
        self.offsets.copy_(-thresholds * steepness)

    def forward(self, wave: Tensor) -> Tensor:
        patches = self._patches(wave)
        return (patches @ self.kernels).add_(self.offsets).clamp_(-1, 1).mean(3).flatten(1)

    def _patches(self, wave: Tensor) -> Tensor:
        """Return (B, groups, D, P, 9 × lines of a group)."""
        wave = wave if len(self.lines) == wave.shape[1] else wave.index_select(1, self.lines)
        steps = pad(wave, (0, 1)).unflatten(1, (self.groups, -1)).mT.contiguous()
        return steps.index_select(2, self.taps.flatten()).view(
            len(wave), self.groups, *self.taps.shape[:2], -1
        )
