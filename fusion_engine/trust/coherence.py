"""Whether two views' readings belong to one sample, whatever its class."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fusion_engine.components import PerView
from fusion_engine.components.scaling import Standardiser
from fusion_engine.components.shortcuts import Linear

_DIRECTIONS = 16
# The most that one pair may say, in nats, so that a drifting sensor isn't condemned on this alone.
_MOST = 6.0


class Coherence(nn.Module):
    """Views of one sample share its lighting, pose or speed. Unfitted, it has no opinion.

    Each reading becomes a unit signature along its view's main directions. A pair's match is the product
    of its signatures through their cross-covariance, and is near zero for readings of different samples.
    """

    covariance: Tensor
    slope: Tensor
    midpoint: Tensor

    def __init__(self, widths: Mapping[str, int]) -> None:
        super().__init__()
        count = len(widths)
        self.projections = PerView({name: Linear(width, _DIRECTIONS) for name, width in widths.items()})
        for parameter in self.requires_grad_(False).parameters():
            parameter.zero_()
        self.register_buffer("covariance", torch.zeros(count, _DIRECTIONS, count * _DIRECTIONS))
        self.register_buffer("slope", torch.zeros(count, 1, count))
        self.register_buffer("midpoint", torch.zeros(count, 1, count))

    def fit(self, training: tuple[list[Tensor], Tensor], held_out: tuple[list[Tensor], Tensor]) -> None:
        """Each is the views' vectors (N, D), and (V, N) which of them to learn from."""
        for projection, vectors, known in zip(self.projections, *training, strict=True):
            if known.sum() > 2:
                _fit_projection(projection, vectors[known > 0])
        signatures = self._signatures(training[0]) * training[1].unsqueeze(-1)
        pairs = (training[1] @ training[1].T).clamp_min(1)
        covariance = torch.einsum("unr,vns->urvs", signatures, signatures) / pairs[:, None, :, None]
        self.covariance.copy_(covariance.flatten(2))
        matches = self._matches(held_out[0])
        known = held_out[1].unsqueeze(-1) * held_out[1].T
        # Ten imagined pairs without a match keep a few rows from claiming one.
        mean = (matches * known).sum(1, keepdim=True) / (known.sum(1, keepdim=True) + 10)
        spread = ((matches - mean).square() * known).sum(1, keepdim=True) / known.sum(
            1, keepdim=True
        ).clamp_min(1)
        by_chance = covariance.square().sum((1, 3)).unsqueeze(1) / _DIRECTIONS**2
        others = 1 - torch.eye(len(mean), device=mean.device).unsqueeze(1)
        self.slope.copy_(others * 2 * mean.clamp_min(0) / (spread + by_chance + 1e-12))
        self.midpoint.copy_(mean / 2)

    def forward(self, vectors: list[Tensor]) -> Tensor:
        """Return (V, B, V): for each pair, the log-odds of one sample against two."""
        return (self.slope * (self._matches(vectors) - self.midpoint)).clamp(-_MOST, _MOST)

    def _signatures(self, vectors: list[Tensor]) -> Tensor:
        along = torch.stack([project(x) for project, x in zip(self.projections, vectors, strict=True)])
        return along * (along.square().sum(-1, keepdim=True) + 1e-12).rsqrt()

    def _matches(self, vectors: list[Tensor]) -> Tensor:
        signatures = self._signatures(vectors)
        expected = (signatures @ self.covariance).unflatten(-1, (len(vectors), _DIRECTIONS))
        return expected.mul_(signatures.transpose(0, 1)).sum(-1)


def _fit_projection(projection: nn.Module, vectors: Tensor) -> None:
    standardiser = Standardiser(vectors.shape[1]).to(vectors.device)
    standardiser.adapt(vectors)
    _, lengths, directions = torch.svd_lowrank(standardiser(vectors), q=min(_DIRECTIONS, *vectors.shape))
    spread = (lengths.square() + 0.02 * lengths.square().mean() + 1e-12).sqrt()
    weight = nn.functional.pad(directions / spread, (0, _DIRECTIONS - len(spread))).T * standardiser.gain
    projection.load_state_dict({"weight": weight, "bias": -weight @ standardiser.mean})
