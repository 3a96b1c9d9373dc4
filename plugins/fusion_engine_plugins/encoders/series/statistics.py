"""How each line's values, and its steps, are distributed."""

import torch
from torch import Tensor, nn

from fusion_engine_plugins.encoders.series.lines import FLOOR, Lines, spread_evenly

_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
# Sorting more steps than these would not move a quantile.
_MOST_SORTED = 1024


class Statistics(nn.Module):
    """Gives (B, L, width): the level, quantiles, and the spread, skew and kurtosis of values and steps."""

    width = 22
    sorted_steps: Tensor
    ranks: Tensor

    def __init__(self, steps: int) -> None:
        super().__init__()
        count = min(steps, _MOST_SORTED)
        self.register_buffer("sorted_steps", spread_evenly(count, steps - 1), persistent=False)
        self.register_buffer(
            "ranks", torch.tensor([round(q * (count - 1)) for q in _QUANTILES]), persistent=False
        )

    def forward(self, lines: Lines, moves: Tensor) -> Tensor:
        """moves: (B, L, T), the step that led to each reading."""
        level, wave = lines
        some = wave if wave.shape[2] <= _MOST_SORTED else wave.index_select(2, self.sorted_steps)
        middle = some.sort(2).values.index_select(2, self.ranks)
        quantiles = torch.cat([wave.amin(2, True), middle, wave.amax(2, True)], 2)
        both = torch.stack([wave, moves], 2)
        squares = both * both
        variance = squares.mean(3) + FLOOR
        gain = variance.rsqrt()
        standard = squares * gain.unsqueeze(3) * gain.unsqueeze(3)
        skew = ((standard * both).mean(3) * gain).asinh()
        sizes = [variance, (standard * standard).mean(3) + 0.1, moves.abs().mean(2, True) + FLOOR**0.5]
        return torch.cat(
            [level, quantiles + level, quantiles * gain[..., :1], skew, torch.cat(sizes, 2).log()], 2
        )
