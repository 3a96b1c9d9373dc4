"""Steadies features against a three-axis sensor that sits a little askew, or moves a little harder."""

import torch
from torch import Tensor, nn

# The deviation of a tilt about each axis in radians, and of the logarithm of the movement's size.
_TILT, _GAIN = 0.15, 0.15
_DIRECTIONS = 24
# A direction is damped once the disturbances vary along it this many times more than along the mean one.
_NOTABLE = 2


def disturbed(rows: Tensor, triples: Tensor, rest: Tensor, generator: torch.Generator) -> Tensor:
    """Return windows (B, T, C), with the triples of each tilted and scaled together about `rest` (G, 3)."""
    draws = torch.randn(len(rows), 4, generator=generator).to(rows.device)
    axis = _TILT * draws[:, None, :3].expand(-1, 3, -1)
    turns = torch.linalg.cross(axis, torch.eye(3, device=rows.device).expand_as(axis)).matrix_exp()
    axes = (rows[..., triples].unflatten(2, (-1, 3)) - rest) @ turns.unsqueeze(1)
    mean = axes.mean(1, True)
    axes = rest + mean + (axes - mean) * (_GAIN * draws[:, 3, None, None, None]).exp()
    return rows.index_copy(2, triples, axes.flatten(2))


class Steadier(nn.Module):
    """Damps the directions in which disturbances move one family's features (B, width)."""

    directions: Tensor
    damping: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.zeros(width, min(width, _DIRECTIONS)))
        self.register_buffer("damping", torch.zeros(min(width, _DIRECTIONS), width))

    def adapt(self, shifts: Tensor) -> None:
        """shifts: (N, width) how disturbing a window changed its features."""
        _, lengths, directions = torch.linalg.svd(shifts, full_matrices=False)
        variances, directions = lengths[:_DIRECTIONS].square(), directions[:_DIRECTIONS]
        # Shifts as small as rounding have no directions worth the name.
        floor = _NOTABLE * shifts.square().sum() / shifts.shape[1] + 1e-4 * len(shifts)
        kept = ((variances[-1] + floor) / (variances + floor)).sqrt()
        self.directions.zero_()[:, : len(kept)] = directions.T
        self.damping.zero_()[: len(kept)] = directions * (kept - 1).unsqueeze(1)

    def forward(self, features: Tensor) -> Tensor:
        return torch.addmm(features, features @ self.directions, self.damping)
