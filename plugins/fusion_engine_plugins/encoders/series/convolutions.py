"""How often small patterns occur, at several speeds (MiniRocket, Dempster et al. 2021)."""

from collections.abc import Iterator
from math import log2

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d

from fusion_engine_plugins.encoders.series.lines import FLOOR

_TAPS, _DILATIONS = 9, 6
_MOST_PLACES, _IN_A_GROUP = 256, 3
# A match fades in over a tenth of the response's spread, so that rounding can't tip a count.
_STEEPNESS = 10
FEWEST_STEPS = 16


class Convolutions(nn.Module):
    """Gives (B, width): for each kernel, the share of the window in which its response exceeds a threshold.

    A kernel has nine dilated taps, three of 2 and six of -1, with random signs over some of a group of lines:
    three channels, or what was made of one triple. Its threshold is a random quantile of its response to
    one training window. A long window is tried at 256 places or fewer.
    """

    lines: Tensor
    kernels: Tensor
    offsets: Tensor

    def __init__(self, steps: int, channels: int, lines: int, count: int) -> None:
        super().__init__()
        spaced = torch.logspace(0, log2((steps - 1) / (_TAPS - 1)), _DILATIONS, 2)
        self.dilations, self.stride = spaced.round().long().unique().tolist(), -(-steps // _MOST_PLACES)
        read = min(channels, _IN_A_GROUP)
        order = torch.cat(
            [torch.arange(-(-channels // read) * read) % channels, torch.arange(channels, lines)]
        )
        self.groups = len(order) // read
        in_a_group = -(-count // (len(self.dilations) * self.groups))
        self.width = len(self.dilations) * self.groups * in_a_group
        self.derived_width = self.width * (lines - channels) // len(order)
        self.register_buffer("lines", order)
        self.register_buffer(
            "kernels", torch.zeros(len(self.dilations), self.groups * in_a_group, read, _TAPS)
        )
        self.register_buffer("offsets", torch.zeros(self.kernels.shape[:2]))
        self.cells = 2 * self.groups * in_a_group * steps // self.stride

    def adapt(self, wave: Tensor, generator: torch.Generator) -> None:
        def draw(*size: int) -> Tensor:
            return torch.rand(*size, generator=generator).to(wave.device)

        *shape, read, _ = self.kernels.shape
        weights = torch.where(draw(*shape, 1, _TAPS).argsort(3) < 3, 2.0, -1.0)
        is_used = draw(*shape, read, 1).argsort(2) < ((read + 1) ** draw(*shape, 1, 1)).floor()
        self.kernels.copy_(weights * (draw(*shape, read, 1) - 0.5).sign() * is_used)
        self.offsets.zero_()
        wave, each = wave[:64], torch.arange(shape[1])
        responses = torch.stack(
            [of[(draw(shape[1]) * len(wave)).long(), each] for of in self._responses(wave)]
        )
        thresholds = responses.sort(2).values.gather(2, (draw(*shape, 1) * responses.shape[2]).long())
        steepness = _STEEPNESS * (responses.var(2, correction=0) + 100 * FLOOR).rsqrt()
        self.kernels *= steepness[..., None, None]
        self.offsets.copy_(-thresholds.squeeze(2) * steepness)

    def forward(self, wave: Tensor) -> Tensor:
        shares = [of.clamp_(-1, 1).mean(2).unflatten(1, (self.groups, -1)) for of in self._responses(wave)]
        return torch.cat(shares, 2).flatten(1)

    def _responses(self, wave: Tensor) -> Iterator[Tensor]:
        """Yield (B, kernels, places) for each dilation."""
        wave = wave if len(self.lines) == wave.shape[1] else wave.index_select(1, self.lines)
        for kernels, offsets, dilation in zip(self.kernels, self.offsets, self.dilations, strict=True):
            yield conv1d(wave, kernels, offsets, self.stride, _TAPS // 2 * dilation, dilation, self.groups)
