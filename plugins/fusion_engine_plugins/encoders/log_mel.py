"""Features of a sound that need no training: its log-mel frames, pooled by how loud they are."""

from collections.abc import Iterator
from math import ceil, log, log2
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fusion_engine.basics.errors import SettingsError
from fusion_engine.basics.sound import CLEAN_BAND, sounding_length
from fusion_engine.components import Encoder, EncoderModule, ViewSpec
from fusion_engine.components.scaling import Standardiser

_LOWEST_HZ, _USUAL_RATE_HZ = 40, 16_000
_NATS_PER_DB = log(10) / 10
# Under the loudest frame: where a band's power is floored, and where a frame stops counting.
_FLOOR_DB, _HEARD_DB = 70, 40
_SILENT_POWER, _LEAST_SPREAD = 1e-14, 0.05
_CEPSTRA, _COARSE_CEPSTRA, _STRETCHES = 20, 13, 6
_LAGS = (2, 6, 18, 54)
_SAMPLES_AT_ONCE = 1 << 21


class LogMel(Encoder):
    """The spectrum of a sound, how it moves, and its course from start to end. Nothing in it trains.

    Frames count by their loudness, so silence before or after a sound changes nothing, and a clip may
    have any length. Only one feature depends on the gain.
    """

    name: ClassVar[str] = "log_mel"
    bands: int = Field(40, ge=_CEPSTRA, le=256, description="Mel bands, up to nearly half the view's rate.")
    frame_s: float = Field(0.032, ge=0.002, le=1, description="Length of a frame; longer ones resolve pitch.")
    hop_s: float = Field(0.01, ge=0.001, le=1, description="Time between frames.")

    def build(self, view: ViewSpec) -> EncoderModule:
        if view.kind != "audio":
            raise SettingsError(f'"{self.name}" takes audio, but view "{view.name}" is {view.kind}.')
        return LogMelModule(self, view.origin.get("sample_rate_hz", _USUAL_RATE_HZ))


class LogMelModule(EncoderModule):
    frozen = any_length = True
    window: Tensor
    filters: Tensor
    cosines: Tensor
    centres: Tensor

    def __init__(self, options: LogMel, rate_hz: int) -> None:
        super().__init__()
        self.hop = max(1, round(options.hop_s * rate_hz))
        length = max(4, round(options.frame_s * rate_hz))
        self.overlap = max(1, length // self.hop)
        self.size = 2 ** ceil(log2(length))
        window = torch.hann_window(length)
        # With this scale a band's power is a share of the mean square, at any rate.
        window = window / (window.square().sum() * self.size / 2).sqrt()
        self.register_buffer("window", functional.pad(window, (0, self.size - length)))
        self.register_buffer("filters", mel_filters(options.bands, self.size, rate_hz))
        angles = torch.outer(torch.arange(options.bands) + 0.5, torch.arange(_CEPSTRA)) * torch.pi
        self.register_buffer("cosines", (angles / options.bands).cos() * (2 / options.bands) ** 0.5)
        self.register_buffer("centres", (torch.arange(_STRETCHES).unsqueeze(1) + 0.5) / _STRETCHES)
        self.families = {
            "level and spectrum": 3 + options.bands + _CEPSTRA,
            "movement": _CEPSTRA + len(_LAGS) * _COARSE_CEPSTRA,
            "course": 2 * _STRETCHES * _COARSE_CEPSTRA,
        }
        self.width = sum(self.families.values())
        self.standardiser = Standardiser(self.width)

    def adapt(self, rows: Tensor, targets: Tensor) -> None:
        self.standardiser.adapt(self._features(rows))

    def forward(self, rows: Tensor) -> Tensor:
        return self.standardiser(self._features(rows))

    def _features(self, rows: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self._pooled(self.band_powers(rows))
        features = rows.new_empty(len(rows), self.width)
        for picked, steps in _of_like_length(rows):
            features[picked] = self._pooled(self.band_powers(rows[picked, :steps]))
        return features

    def band_powers(self, rows: Tensor) -> Tensor:
        """Return (B, frames, bands) for samples (B, T, 1). The frames reach past both ends of the sound."""
        samples = torch.where(rows[..., 0].abs() < 1e12, rows[..., 0], 0)
        samples = functional.pad(samples, (self.size, self.size))
        spectra = torch.stft(
            samples, self.size, self.hop, window=self.window, center=False, return_complex=True
        )
        parts = torch.view_as_real(spectra.transpose(1, 2)).square()
        return (parts[..., 0] + parts[..., 1]) @ self.filters

    def _pooled(self, powers: Tensor) -> Tensor:
        peak = powers.sum(2, keepdim=True).amax(1, keepdim=True) + _SILENT_POWER
        powers = powers / peak
        floor = 10 ** (-_FLOOR_DB / 10)
        loudness = powers.sum(2).unsqueeze(1)
        heard = (1 + (loudness + floor).log() / (_HEARD_DB * _NATS_PER_DB)).relu()
        heard = heard * self._within_clip(loudness)
        heard = heard / (heard.amax(2, keepdim=True) + 1e-6)
        cepstra = (powers + floor).log() @ self.cosines
        mean = _weighted(heard, cepstra)
        coarse = cepstra[..., :_COARSE_CEPSTRA]
        spread = _weighted(heard, (cepstra - mean).abs()) + _LEAST_SPREAD
        features = [
            peak.log(),
            *self._hiss(heard, powers + floor),
            (_weighted(heard, powers) + floor).log(),
            mean,
            spread.log(),
            *(_change(heard, coarse, lag, spread[..., :_COARSE_CEPSTRA]).log() for lag in _LAGS),
            *(_weighted(self._stretches(weights), coarse) for weights in (heard, heard**3)),
        ]
        return torch.cat([feature.flatten(1) for feature in features], 1)

    def _hiss(self, heard: Tensor, powers: Tensor) -> list[Tensor]:
        """Return how white and how steady a sound is. Both soar for a microphone that gives only noise."""
        spectrum, white = _weighted(heard, powers), self.filters.sum(0) / self.filters.sum()
        shares = spectrum / spectrum.sum(2, keepdim=True).clamp_min(1e-30)
        colour = ((shares - white).square() / (shares + white + 1e-9)).sum(2, keepdim=True)
        level = powers.sum(2, keepdim=True).log()
        swing = _weighted(heard, (level - _weighted(heard, level)).square())
        return [1 / (colour + _LEAST_SPREAD), 1 / (swing + _LEAST_SPREAD)]

    def _within_clip(self, loudness: Tensor) -> Tensor:
        """Return 1 for a frame, or nearly 0 if it spans a cut, whose click would sway a short clip."""
        sounding = functional.pad((loudness * 1e9).clamp_max(1), (self.overlap, self.overlap))
        return sounding[..., : -2 * self.overlap] * sounding[..., 2 * self.overlap :] + 1e-3

    def _stretches(self, weights: Tensor) -> Tensor:
        """Part weights (B, 1, frames) into overlapping stretches, on a clock that runs only with sound."""
        elapsed = (weights.cumsum(2) - weights / 2) / (weights.sum(2, keepdim=True) + 1e-6)
        return weights * (1 - (elapsed - self.centres).abs() * _STRETCHES).relu()


def mel_filters(bands: int, size: int, rate_hz: int) -> Tensor:
    """Return (bins, bands) triangles, evenly spaced on the mel scale: log(1 + f / 700)."""
    low, high = (log(1 + hertz / 700) for hertz in (_LOWEST_HZ, CLEAN_BAND * rate_hz / 2))
    edges = torch.linspace(low, high, bands + 2)
    bins = (torch.arange(size // 2 + 1) * (rate_hz / size / 700)).log1p()
    return (1 - (bins.unsqueeze(1) - edges[1:-1]).abs() / (edges[1] - edges[0])).relu()


def _weighted(weights: Tensor, values: Tensor) -> Tensor:
    """Return the means (B, S, D) of values (B, frames, D) under weights (B, S, frames)."""
    return weights @ values / (weights.sum(2, keepdim=True) + 1e-3)


def _change(heard: Tensor, values: Tensor, lag: int, spread: Tensor) -> Tensor:
    """Return how far values move in `lag` frames. A shorter sound gets what unrelated frames would give."""
    steps = functional.pad(values, (0, 0, 0, lag)) - functional.pad(values, (0, 0, lag, 0))
    both = functional.pad(heard, (0, lag)) * functional.pad(heard, (lag, 0))
    return (both @ (steps.abs() + _LEAST_SPREAD) + 2**0.5 * spread) / (both.sum(2, keepdim=True) + 1)


def _of_like_length(rows: Tensor) -> Iterator[tuple[Tensor, int]]:
    """Give the numbers of a few rows at a time, and the length past which those hold only zeros."""
    found = [max(sounding_length(row), 1) for row in rows.detach().cpu().numpy()]
    lengths, order = torch.tensor(found).sort(descending=True)
    start = 0
    while start < len(rows):
        steps = int(lengths[start])
        end = min(start + max(1, _SAMPLES_AT_ONCE // steps), int((2 * lengths >= steps).sum()))
        yield order[start:end].to(rows.device), steps
        start = end
