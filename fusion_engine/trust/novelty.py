"""Novelty: how unlike every known class a sample is, and what that does to its answer."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fusion_engine.basics.fading import faded
from fusion_engine.components import Timeline
from fusion_engine.components.usual import guarded, usually
from fusion_engine.opinion import Opinion
from fusion_engine.trust.neighbours import Neighbours, shares_of

# The shares of known samples at which the scale has a mark. They crowd at the top, where it matters.
LEVELS = 0.999 * (1 - torch.linspace(1, 0, 48).square())
FAR = 50.0
# Along a sequence, each row has this part in the running mean. One wild row must not be enough.
_RATE, _LEAST_SIGN, _MOST_SIGN = 1 / 14, -0.5, 1.25


class Scale(nn.Module):
    """Turns strangeness into novelty. Unfitted, it finds nothing novel.

    marks: the strangeness of held-out samples at each of `LEVELS`, and at 1. limit: past it, one is novel.
    """

    marks: Tensor
    limit: Tensor
    steps: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("marks", 2 * FAR + torch.arange(len(LEVELS) + 1))
        self.register_buffer("limit", torch.tensor(2 * FAR))
        self.register_buffer("steps", LEVELS.diff(append=torch.ones(1)), persistent=False)

    def forward(self, strangeness: Tensor, answer: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the answer with its `novelty`. A novel sample keeps its probabilities among the known."""
        passed = (strangeness.unsqueeze(1) - self.marks[:-1]) / (self.marks[1:] - self.marks[:-1])
        excess, probability = usually(strangeness - self.limit, most=0), answer["probability"]
        is_novel, uncertainty = excess > 0, answer["uncertainty"]
        # The mean of the other classes' probabilities always lets the runner-up in, and seldom all.
        others = probability * (probability < probability.amax(-1, keepdim=True))
        rivals = probability >= others.mean(-1, keepdim=True)
        return {
            "probability": probability,
            "novelty": guarded(passed.clamp(0, 1) @ self.steps, most=1),
            "uncertainty": uncertainty + (1 - uncertainty) * (2 * excess).clamp(0, 1),
            "prediction_set": answer["prediction_set"] | (rivals & is_novel.unsqueeze(1)),
            "abstain": answer["abstain"] | is_novel,
        }


class Novelty(nn.Module):
    """Measures strangeness: 0 for the median held-out sample, and 1 for the 95th percentile.

    blend: (4,) the weights of the `signs`. least: (4,) below these, they make a sample no more ordinary.
    usual: (1 + V, 2) the blend's median and unit, for samples as they come, and for each view alone.
    evenness: the usual sum of the views' squared shares. lasting: the gain on a sequence's running mean.
    """

    blend: Tensor
    least: Tensor
    usual: Tensor
    evenness: Tensor
    lasting: Tensor

    def __init__(self, views: Mapping[str, Mapping[str, int]], classes: int, filtered: bool) -> None:
        super().__init__()
        self.neighbours = Neighbours(views, classes)
        self.scales = nn.ModuleList(Scale() for _ in range(1 + filtered))
        self.register_buffer("blend", torch.zeros(4))
        self.register_buffer("least", torch.zeros(4))
        self.register_buffer("usual", torch.tensor([0.0, 1.0]).repeat(1 + len(views), 1))
        self.register_buffer("evenness", torch.zeros(()))
        self.register_buffer("lasting", torch.zeros(()))

    def forward(
        self, vectors: Sequence[Tensor], views: Opinion, present: Tensor, say: Tensor, by_view: bool
    ) -> Tensor:
        """Return (1, B) the strangeness of whole samples or, `by_view`, (1 + V, B) with each view's own.

        views: (V, B, K) their own opinions. present: (V, B) how much of each reading there is.
        say: the part of that which is believed.
        """
        shares = self.shares(say, by_view)
        return self.scaled(self.signs(vectors, views, shares), shares, present, say)

    def signs(self, vectors: Sequence[Tensor], views: Opinion, shares: Tensor) -> Tensor:
        """Return (R, B, 4): two distances, then the nats that the views give up to agree on one class, and
        the runner-up's nats less that class's.
        """
        first, second = (
            (shares.unsqueeze(-1) * views.weight.transpose(0, 1)).sum(-2).topk(2).values.split(1, -1)
        )
        discord = (shares * views.weight.amax(-1).T).sum(-1, keepdim=True) - first
        return torch.cat([self.neighbours(vectors, shares), discord, second - first], -1)

    @staticmethod
    def shares(say: Tensor, by_view: bool) -> Tensor:
        whole = shares_of(say).unsqueeze(0)
        if not by_view:
            return whole
        return torch.cat(
            [whole, torch.eye(len(say), device=say.device).unsqueeze(1).expand(-1, say.shape[1], -1)]
        )

    def blended(self, signs: Tensor) -> Tensor:
        """A learner may be very sure far from its data, and that must not outweigh the distance."""
        return signs.maximum(self.least) @ self.blend

    def scaled(self, signs: Tensor, shares: Tensor, present: Tensor, say: Tensor) -> Tensor:
        """The fewer views a sample has, the more it is measured as those views are alone."""
        alone = ((shares.square().sum(-1, keepdim=True) - self.evenness) / (1 - self.evenness)).relu()
        median, unit = (self.usual[0] + alone * (shares @ (self.usual[1:] - self.usual[0]))).unbind(-1)
        strangeness = (self.blended(signs) - median) / unit
        there, heard = (torch.cat([x.amax(0, keepdim=True), x][: len(shares)]).sign() for x in (present, say))
        # What is there and can't be believed is as strange as can be.
        return torch.where(heard > 0, strangeness, FAR * there)

    def step(self, mean: Tensor, strangeness: Tensor, heard: Tensor) -> tuple[Tensor, Tensor]:
        """Return the running mean (B,) after one more row, and that row's strangeness in its sequence."""
        mean = mean + _RATE * heard * (strangeness.clamp(_LEAST_SIGN, _MOST_SIGN) - mean)
        return mean, self.along(mean, strangeness)

    def run(self, strangeness: Tensor, heard: Tensor, timeline: Timeline) -> Tensor:
        """Return the running means (N,) that `step` would give, for all rows at once."""
        rate = _RATE * heard.cpu().numpy()[timeline.order]
        signs = strangeness.clamp(_LEAST_SIGN, _MOST_SIGN).cpu().numpy()[timeline.order]
        means = np.empty(len(signs), np.float32)
        means[timeline.order] = faded(rate * signs, (1 - rate) * (timeline.positions() > 0))
        return torch.from_numpy(means).to(strangeness.device)

    @staticmethod
    def highest_mean(strangeness: Tensor) -> Tensor:
        """Return what the running mean would seldom pass, along a sequence of rows like these few (N,)."""
        signs = strangeness.clamp(_LEAST_SIGN, _MOST_SIGN)
        return signs.mean() + 2.5 * signs.std(correction=0) * (_RATE / (2 - _RATE) + 1 / len(signs)) ** 0.5

    def along(self, mean: Tensor, strangeness: Tensor) -> Tensor:
        """Weak signs only ever add: an ordinary past excuses no sample."""
        return strangeness.maximum(self.lasting * mean)
