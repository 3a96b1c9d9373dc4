"""The encoder that puts the families of features side by side."""

from collections.abc import Iterator
from math import prod
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components import Encoder, EncoderModule, ViewSpec
from fusion_engine_plugins.encoders.series.convolutions import FEWEST_STEPS, Convolutions
from fusion_engine_plugins.encoders.series.lines import LineMaker, Lines, triples_of
from fusion_engine_plugins.encoders.series.relations import Relations
from fusion_engine_plugins.encoders.series.spectra import Spectra
from fusion_engine_plugins.encoders.series.statistics import Statistics
from fusion_engine_plugins.encoders.series.steadying import Steadier, disturbed
from fusion_engine_plugins.encoders.series.stretches import Stretches

_ADAPTING_ROWS, _DISTURBED_ROWS, _ADAPTING_CELLS = 256, 128, 1 << 23
# So many numbers at once stay in a CPU's cache, or keep a GPU busy.
_CPU_CELLS, _GPU_CELLS = 1 << 21, 1 << 27
# Features grow only slowly past this many deviations, so that one knock can't outweigh all the rest.
_LINEAR_DEVIATIONS = 3


class Signal(Encoder):
    """Statistics, spectra, relations, stretches and patterns of raw readings. It needs no gradient."""

    name: ClassVar[str] = "signal"
    patterns: int = Field(504, ge=0, description="About how many dilated convolutions to match.")
    any_mounting: bool = Field(
        True,
        description="For three-axis sensors, add features that ignore the mounting, and damp small tilts.",
    )

    def build(self, view: ViewSpec) -> EncoderModule:
        if view.kind != "series":
            raise SettingsError(f'"signal" takes series (T, C), but view "{view.name}" is {view.kind}.')
        steps, channels = view.shape
        return SignalModule(steps, channels, triples_of(view) if self.any_mounting else [], self.patterns)


class SignalModule(EncoderModule):
    """Takes windows (B, T, C) in any unit. triples: the channels of three-axis sensors, three by three."""

    frozen = True
    centre: Tensor
    gain: Tensor

    def __init__(self, steps: int, channels: int, triples: list[int], patterns: int) -> None:
        super().__init__()
        self.lines = LineMaker(channels, triples)
        self.statistics, self.spectra = Statistics(steps), Spectra(steps)
        self.relations, self.stretches = Relations(self.lines.count), Stretches(steps, channels)
        matching = patterns and steps >= FEWEST_STEPS
        self.convolutions = Convolutions(steps, channels, self.lines.count, patterns) if matching else None
        widths: dict[str, int] = {}
        for family, each in {"statistics": self.statistics.width, **self.spectra.widths}.items():
            widths |= {family: channels * each, f"{family}, any mounting": len(triples) * each}
        widths |= {"relations": self.relations.width, "stretches": self.stretches.width}
        if self.convolutions:
            derived = self.convolutions.derived_width
            widths |= {"patterns": self.convolutions.width - derived, "patterns, any mounting": derived}
        self.families = {family: width for family, width in widths.items() if width}
        self.width, self.widths = sum(widths.values()), list(self.families.values())
        self.cells = 10 * steps * self.lines.count + (self.convolutions.cells if self.convolutions else 0)
        self.steadiers = nn.ModuleList(map(Steadier, self.families.values() if triples else ()))
        self.register_buffer("centre", torch.zeros(self.width))
        self.register_buffer("gain", torch.ones(self.width))

    def adapt(self, rows: Tensor, targets: Tensor) -> None:
        self.lines.adapt(rows)
        generator = torch.Generator().manual_seed(0)
        count = min(_ADAPTING_ROWS, max(8, _ADAPTING_CELLS // prod(rows.shape[1:])))
        rows = rows[torch.randperm(len(rows), generator=generator)[:count]]
        wave = self.lines(rows).wave
        self.relations.adapt(wave, _moves(wave))
        if self.convolutions:
            self.convolutions.adapt(wave, generator)
        features = self._features(rows)
        spread, mean = torch.std_mean(features, 0, correction=0)
        self.centre.copy_(mean)
        # Every feature is of the order of 1, so one that hardly varies here is not magnified.
        self.gain.copy_(1 / (_LINEAR_DEVIATIONS * (spread + 0.003)))
        if self.steadiers:
            rows, features = rows[:_DISTURBED_ROWS], features[:_DISTURBED_ROWS]
            others = self._features(disturbed(rows, self.lines.triples, self.lines.rest[..., 0], generator))
            for steadier, shifts in self._by_family(self._standard(others) - self._standard(features)):
                steadier.adapt(shifts)

    def forward(self, rows: Tensor) -> Tensor:
        features = self._standard(self._features(rows))
        if not self.steadiers:
            return features
        return torch.cat([steadier(own) for steadier, own in self._by_family(features)], 1)

    def _standard(self, features: Tensor) -> Tensor:
        return ((features - self.centre) * self.gain).asinh() * _LINEAR_DEVIATIONS

    def _by_family(self, features: Tensor) -> Iterator[tuple[Any, Tensor]]:
        return zip(self.steadiers, features.split(self.widths, 1), strict=True)

    def _features(self, rows: Tensor) -> Tensor:
        at_once = max(1, (_GPU_CELLS if rows.is_cuda else _CPU_CELLS) // self.cells)
        if len(rows) > at_once:
            return torch.cat([self._described(self.lines(piece)) for piece in rows.split(at_once)])
        return self._described(self.lines(rows))

    def _described(self, lines: Lines) -> Tensor:
        wave, moves, channels = lines.wave, _moves(lines.wave), self.lines.channels
        parts = [part.flatten(1) for part in (self.statistics(lines, moves), *self.spectra(wave))]
        if self.relations.width:
            parts.append(self.relations(wave, moves))
        if self.stretches.width:
            parts.append(self.stretches(wave[:, :channels], moves[:, :channels]))
        if self.convolutions:
            parts.append(self.convolutions(wave))
        return torch.cat(parts, 1)


def _moves(wave: Tensor) -> Tensor:
    """Return the step that led to each reading; 0 for the first."""
    return wave - torch.cat([wave[..., :1], wave[..., :-1]], 2)
