"""Dempster's rule on K singletons and the whole frame."""

from typing import ClassVar

from fusion_engine.components import Rule
from fusion_engine.opinion import Opinion


class SimplifiedDst(Rule):
    """Dempster's rule for opinions (KPHD-Net, III-B), over all views in one step.

    Folding it pairwise gives 1 + e/K = prod(1 + e_v/K), so the views' weights simply add. There is no
    division by one minus the conflict, and a missing view adds zero.
    """

    name: ClassVar[str] = "simplified_dst"

    def __call__(self, opinions: Opinion) -> Opinion:
        return Opinion(opinions.weight.sum(0))
