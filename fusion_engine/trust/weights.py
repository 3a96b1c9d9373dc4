"""How much each opinion counts in the fusion."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fusion_engine.components import Opinions, Rule
from fusion_engine.opinion import Opinion
from fusion_engine.trust.scales import best_scales, surprise


class Voices(NamedTuple):
    """learners: for each, the weights (V, B, K) of its views' opinions, or (V + 1, B, K) with the joint one.

    say: (V, B) the trust by which they have been scaled.
    """

    learners: list[Tensor]
    say: Tensor

    @classmethod
    def of(cls, opinions: Sequence[Opinions], say: Tensor, joint: bool = True) -> "Voices":
        learners = [(each if joint else Opinions(each.views)).voices(say).weight for each in opinions]
        count = max(map(len, learners))
        return cls([x if len(x) == count else torch.cat([x, torch.zeros_like(x[:1])]) for x in learners], say)

    @classmethod
    def joined(cls, parts: Sequence["Voices"], rows: Tensor) -> "Voices":
        """Return these rows of each part, one part after another."""
        learners = zip(*(part.learners for part in parts), strict=True)
        return cls(
            [torch.cat([x[:, rows] for x in own], 1) for own in learners],
            torch.cat([part.say[:, rows] for part in parts], 1),
        )


class Weights(nn.Module):
    """Adds up the learners' opinions of each view, and their joint ones, and fuses those by the rule.

    scales: (2, L, V + 2, 1, 1) for a sample with one view, and with all. Others lie in between: views repeat
    each other, so each counts for less among many. After the views come the joint opinion and `commonness`.
    commonness: (K,) the log-odds of each class against the rarest. Views leave that out, so it counts once.
    """

    scales: Tensor
    commonness: Tensor

    def __init__(self, learners: int, views: int, classes: int, rule: Rule) -> None:
        super().__init__()
        self.rule = rule
        self.register_buffer("scales", torch.full((2, learners, views + 2, 1, 1), 1 / learners))
        self.register_buffer("commonness", torch.zeros(classes))

    def forward(self, voices: Voices, scales: Tensor | None = None) -> Opinion:
        """Return the fused opinion (B, K), under the fitted scales or those given."""
        own = _between(self.scales if scales is None else scales, voices.say)
        scaled = (x * scale[: len(x)] for x, scale in zip(voices.learners, own, strict=True))
        prior = own[:, -1].sum(0) * voices.say.amax(0).unsqueeze(1) * self.commonness
        return Opinion(self.rule(Opinion(reduce(add, scaled))).weight + prior)

    def shares(self, voices: Voices) -> Tensor:
        """Return (L,) each learner's part in how far the fused opinions set the classes apart."""
        pairs = zip(voices.learners, _between(self.scales, voices.say), strict=True)
        spreads = torch.stack([(x * scale[: len(x)]).sum(0).std(-1).mean() for x, scale in pairs]) + 1e-12
        return spreads / spreads.sum()

    def fit(self, voices: Voices, targets: Tensor, typical: bool = True) -> Tensor:
        """Fit on held-out rows, and return each row's cross-entropy (N,) afterwards.

        typical: whether the classes are as common among these rows as they will be among new ones.
        """
        counts = targets.bincount(minlength=len(self.commonness)) + 1
        self.commonness.copy_((counts / counts.min()).log() * typical)
        _, learners, count = self.scales.shape[:3]
        state, learner, voice = torch.meshgrid(*map(torch.arange, (2, learners, count)), indexing="ij")
        kind = (voice - count + 3).clamp_min(0)
        # Scales move together by learner, by kind of voice and by view. Few rows bear out anything finer.
        ties = [(0 * state, 1.5), (learner, 0.5), (3 * state + kind, 0.6), (3 * learner + kind, 0.3)]
        ties += [(voice, 0.35), (count * learner + voice, 0.15)]

        def losses(scales: Tensor) -> Tensor:
            return surprise(self(voices, scales).log_concentration, targets)

        start = torch.full_like(self.scales, 1 / learners)
        start[1] /= (count - 1) ** 0.5
        start[:, :, -1] = 0.3 / learners
        self.scales.copy_(best_scales(losses, start, len(targets), ties))
        return losses(self.scales)


def _between(scales: Tensor, say: Tensor) -> Tensor:
    """Return the scales (L, V + 2, B, 1) for samples whose views have this say (V, B)."""
    fullness = ((say.sum(0) - 1) / max(1, len(say) - 1)).relu().unsqueeze(1)
    return scales[0] + (scales[1] - scales[0]) * fullness
