"""The one chain from learners' opinions to a fused one. It serves calibration, prediction and export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn

from fusion_engine.basics.assessment import STATUSES
from fusion_engine.components import Opinions, PerView
from fusion_engine.components.shortcuts import surely
from fusion_engine.components.usual import guarded, usually
from fusion_engine.opinion import Opinion
from fusion_engine.settings.model import ClassifierSettings
from fusion_engine.trust.calibration import Calibration
from fusion_engine.trust.cross_check import CrossCheck
from fusion_engine.trust.gate import Filled, Gate
from fusion_engine.trust.novelty import Novelty
from fusion_engine.trust.weights import Voices, Weights

_OK, _MISSING, _UNFAMILIAR, _OUTVOTED = map(STATUSES.index, ("ok", "missing", "unfamiliar", "outvoted"))


@dataclass(frozen=True)
class Readings:
    """B samples, as the gate lets them through.

    vectors: for each view (B, D), zero without trust. present: (V, B) how much is left after the gaps.
    trust: (V, B) the same after the gate. coherence: (V, B, V), as `Coherence` gives it.
    """

    vectors: list[Tensor]
    present: Tensor
    trust: Tensor
    coherence: Tensor

    def showing(self, shown: Tensor) -> "Readings":
        """Return these readings with the views hidden where `shown` (V, B) or (V, 1) is 0."""
        return replace(self, present=self.present * shown, trust=self.trust * shown)


@dataclass(frozen=True)
class Fusion:
    """fused: (B, K). views: (V, B, K), before any trust. dissent: (V, B)."""

    fused: Opinion
    views: Opinion
    dissent: Tensor
    readings: Readings

    @property
    def usable(self) -> Tensor:
        """(V, B) how much of each reading is left after its gaps; 0 for one that has no trust."""
        return torch.where(self.readings.trust > 0, self.readings.present, 0)

    @property
    def status(self) -> Tensor:
        """(V, B) indices into `STATUSES`."""
        heard = torch.where(self.dissent > 0.6, _OUTVOTED, _OK)
        status = torch.where(self.readings.trust > 0, heard, _UNFAMILIAR)
        return torch.where(self.readings.present > 0, status, _MISSING)

    @property
    def conflict(self) -> Tensor:
        """(B,) the chance that some view is at odds with the others."""
        return guarded(self.dissent.sum(0), most=1)


class Trust(nn.Module):
    """The gates, cross-check, weights, rule, calibration and novelty. Unfitted, it believes all opinions.

    views: each view's name, with the width of its vectors and whether they are marked, as `Gate` takes them.
    families: for each view, the widths of its families of features, if it has any.
    carrying: (V, 1), 0 for a view that doesn't carry over to new groups. It speaks only if no other can.
    """

    carrying: Tensor

    def __init__(
        self,
        settings: ClassifierSettings,
        views: Mapping[str, tuple[int, bool]],
        learners: int,
        classes: int,
        filtered: bool,
        families: Mapping[str, Mapping[str, int] | None] | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.gates = PerView({name: Gate(*view) for name, view in views.items()})
        widths = {name: width for name, (width, _) in views.items()}
        self.cross_check = CrossCheck(widths, learners)
        parts = {name: (families or {}).get(name) or {"": width} for name, width in widths.items()}
        self.novelty = Novelty(parts, classes, filtered) if settings.novelty else None
        self.weights = Weights(learners, len(views), classes, settings.rule)
        self.register_buffer("carrying", torch.ones(len(views), 1))
        self.calibrations = nn.ModuleList(
            Calibration(len(views), classes, settings.calibrate, settings.coverage, settings.max_error)
            for _ in range(1 + filtered)
        )

    def admit(self, filled: Sequence[Filled], present: Tensor) -> Readings:
        """Pass each view's vectors through its gate. present: (V, B), 1 or 0."""
        present = usually(present * torch.stack([view.left for view in filled]), 1, 1)
        trust = present * torch.stack([gate(view) for gate, view in zip(self.gates, filled, strict=True)])
        # What has no trust must not reach a learner at all: NaN times zero is NaN.
        trusted = (trust[v, :, None] > 0 for v in range(len(filled)))
        vectors = [
            x.rows if surely(has) else torch.where(has, x.rows, 0)
            for x, has in zip(filled, trusted, strict=True)
        ]
        return Readings(vectors, present, trust, self.cross_check.coherence(vectors))

    def fuse(self, opinions: Sequence[Opinions], readings: Readings) -> Fusion:
        """Fuse what each learner makes of these readings."""
        voices, views, dissent = self.voices(opinions, readings)
        return Fusion(self.weights(voices), views, dissent, readings)

    def voices(self, opinions: Sequence[Opinions], readings: Readings) -> tuple[Voices, Opinion, Tensor]:
        """Return what the weights take, the views' own opinions (V, B, K), and their dissent (V, B)."""
        trust = self.heeded(readings.trust)
        views = self.cross_check.pooled(opinions)
        dissent = usually(self.cross_check(views, trust, readings.coherence), most=0.5)
        say = trust * (1 - dissent) if self.settings.cross_check else trust
        return Voices.of(opinions, say, self.settings.pseudo_view), views, dissent

    def heeded(self, trust: Tensor) -> Tensor:
        """Return the trust (V, B), less that of the views that don't carry over."""
        return trust * (1 - (trust * self.carrying).amax(0)).maximum(self.carrying)

    def noticed(self, trust: Tensor) -> Tensor:
        """As `heeded`, but a silenced view keeps a trace: the novelty must know it for when it is alone."""
        return self.heeded(trust).maximum(1e-4 * trust)

    def belief(self, fusion: Fusion) -> tuple[Tensor, Tensor]:
        """Return (V, B) how much of each view is there, and how much of that is believed.

        A view that a majority outvotes is at fault. Where two disagree, it may be the sample that is new.
        """
        say = self.noticed(fusion.readings.trust)
        if self.settings.cross_check and len(say) > 2:
            majority = (say.sum(0) - 2).clamp(0, 1)
            say = say * (3.5 - 5 * fusion.dissent * majority).clamp(0, 1)
        return fusion.readings.present, say

    def strangeness(self, fusion: Fusion, by_view: bool = False) -> Tensor:
        """Return (1, B) for whole samples or, `by_view`, (1 + V, B), as `Novelty` does, or zeros."""
        if self.novelty is None:
            return fusion.conflict.new_zeros(1 + by_view * len(fusion.usable), len(fusion.conflict))
        return self.novelty(fusion.readings.vectors, fusion.views, *self.belief(fusion), by_view)

    def answer(
        self, opinion: Opinion, usable: Tensor, filtered: bool = False, strangeness: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return the calibrated answer for a fused opinion (B, K), which the filter has seen or not.

        strangeness: (B,); without it, no sample is novel.
        """
        answer = self.calibration(filtered)(opinion, usable)
        if self.novelty is None or strangeness is None:
            return {**answer, "novelty": torch.zeros_like(answer["uncertainty"])}
        return self.novelty.scales[-1 if filtered else 0](strangeness, answer)

    def calibration(self, filtered: bool) -> Calibration:
        return cast(Calibration, self.calibrations[-1 if filtered else 0])
