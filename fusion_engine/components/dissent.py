"""Which view, if any, is talking about something else."""

from torch import Tensor

from fusion_engine.components.shortcuts import softmax
from fusion_engine.components.usual import guarded, usually
from fusion_engine.opinion import Opinion


def dissent(opinions: Opinion, prior: float | Tensor) -> Tensor:
    """Return for opinions (V, ..., K) the chance (V, ...) that each is the one at odds with the others.

    Either all views see one class, or one view, with odds `prior` (V, ...) beforehand, sees another. Each is
    held against the others' joint opinion. The chances sum to at most 1, and are 0 for a vacuous
    opinion and for one that stands alone.
    """
    weight = opinions.weight
    others = weight.sum(0, keepdim=True) - weight
    agreement = guarded((softmax(weight) * softmax(others)).sum(-1), 1e-12, 1)
    speaks = (usually(weight.sum(-1), least=1e-3) > 0).to(weight.dtype)
    speakers = speaks.sum(0, keepdim=True)
    share = speaks * (speakers - 1).clamp(0, 1) / speakers.clamp_min(1)
    odds = share * (1 - agreement) / agreement * (prior / max(opinions.classes - 1, 1))
    return odds / (1 + odds.sum(0, keepdim=True))
