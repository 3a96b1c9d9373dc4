"""How the lines of a window move together."""

import torch
from torch import Tensor, nn

from fusion_engine_plugins.encoders.series.lines import FLOOR

_MOST = 256


class Relations(nn.Module):
    """Gives (B, width): for pairs of lines, the correlation of their values, of their steps, and which leads.

    Of many pairs it keeps those that differ most between training windows.
    """

    kept: Tensor

    def __init__(self, lines: int) -> None:
        super().__init__()
        self.lines = lines
        self.register_buffer("kept", self._candidates()[:_MOST])
        self.width = len(self.kept)

    def adapt(self, wave: Tensor, moves: Tensor) -> None:
        candidates = self._candidates().to(wave.device)
        if len(candidates) > _MOST:
            spread = self._correlations(wave[:64], moves[:64])[:, candidates].var(0, correction=0)
            self.kept.copy_(candidates[spread.topk(_MOST).indices.sort().values])

    def forward(self, wave: Tensor, moves: Tensor) -> Tensor:
        return self._correlations(wave, moves).index_select(1, self.kept)

    def _candidates(self) -> Tensor:
        first, second = torch.triu_indices(self.lines, self.lines, 1)
        corners = torch.tensor([[0, 0], [1, 1], [0, 1]]).unsqueeze(2) * self.lines
        return ((first + corners[:, 0]) * 2 * self.lines + second + corners[:, 1]).flatten()

    def _correlations(self, wave: Tensor, moves: Tensor) -> Tensor:
        # A step belongs between two readings, so it is paired with their mean.
        both = torch.cat([wave - moves / 2, moves], 1)
        unit = both * (both.square().sum(2, True) + FLOOR * wave.shape[2]).rsqrt()
        return (unit @ unit.mT).flatten(1)
