"""What happens when: quantiles of a window's halves, quarters and eighths (QUANT, Dempster et al. 2024)."""

import torch
from torch import Tensor, nn

from fusion_engine_plugins.encoders.series.lines import in_blocks, spread_evenly

_MOST_STEPS, _MOST_STRETCHES = 256, 128


class Stretches(nn.Module):
    """Gives (B, width): each stretch's mean, and its least, middle and greatest value against that.

    It does so for the values and their steps or, in a long window, for blocks' means and their loudness.
    Many channels get only the longer stretches.
    """

    def __init__(self, steps: int, channels: int) -> None:
        super().__init__()
        self.block = -(-steps // _MOST_STEPS)
        steps //= self.block
        self.counts = [
            count
            for count in (2, 4, 8)
            if 3 * count <= steps and (count == 2 or (2 * count - 2) * channels <= _MOST_STRETCHES)
        ]
        for count in self.counts:
            length = -(-steps // count)
            places = spread_evenly(count, steps - length).unsqueeze(1) + torch.arange(length)
            self.register_buffer(f"places_{count}", places, persistent=False)
        self.width = 8 * channels * sum(self.counts)

    def forward(self, wave: Tensor, moves: Tensor) -> Tensor:
        lines = torch.cat([wave, moves] if self.block == 1 else in_blocks(wave, self.block), 1)
        parts = []
        for count in self.counts:
            ordered = lines[:, :, self.get_buffer(f"places_{count}")].sort(3).values
            mean, last = ordered.mean(3, True), ordered.shape[3] - 1
            parts.append(torch.cat([mean, ordered[..., [0, last // 2, last]] - mean], 3))
        return torch.cat(parts, 2).flatten(1)
