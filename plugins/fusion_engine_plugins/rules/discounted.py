"""Dempster's rule, after weakening the views that disagree."""

from typing import ClassVar

from pydantic import Field

from fusion_engine.components import Rule
from fusion_engine.components.dissent import dissent
from fusion_engine.opinion import Opinion


class Discounted(Rule):
    """Weakens each view by the chance that it is at odds with the others, then fuses as simplified_dst."""

    name: ClassVar[str] = "discounted"
    suspicion: float = Field(0.1, ge=0, description="The odds, before looking, that some view is wrong.")

    def __call__(self, opinions: Opinion) -> Opinion:
        kept = 1 - dissent(Opinion(opinions.weight.detach()), self.suspicion)
        return Opinion((opinions.weight * kept.unsqueeze(-1)).sum(0))
