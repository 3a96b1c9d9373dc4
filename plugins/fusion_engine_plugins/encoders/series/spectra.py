"""Each line's power in bands of frequency (Welch 1967), from the slowest swell to the fastest buzz."""

from math import ceil, pi

import torch
from torch import Tensor, nn

from fusion_engine_plugins.encoders.series.lines import FLOOR, in_blocks, spread_evenly

_SEGMENT, _BLOCK = 256, 16
_BANDS, _WIDENING = 16, 1.6


class Spectra(nn.Module):
    """Gives the logarithms of powers (B, L, width) for each of `widths`. Higher bands are wider.

    What is too slow for a segment comes from the means of blocks of steps, and from their loudness, which
    shows a fast signal's beat. A matrix does the Fourier transform, as graphs run that fastest.
    """

    segments: Tensor
    transform: Tensor
    bands: Tensor

    def __init__(self, steps: int) -> None:
        super().__init__()
        length = min(steps, _SEGMENT)
        starts = spread_evenly(ceil(1.5 * (steps - length) / length) + 1, steps - length)
        time, cycles = torch.arange(length), torch.arange(1, max(1, length // 2) + 1)
        angles = 2 * pi * (time.unsqueeze(1) * cycles % length) / length
        taper = torch.sin(pi * (time.unsqueeze(1) + 1) / (length + 1)) / length**0.5
        waves = torch.cat([angles.cos(), angles.sin()], 1) * taper
        # With several segments a band's power is surer, so there can be more bands.
        edges = torch.linspace(0, 1, _BANDS * min(len(starts), 2) + 1) ** _WIDENING * len(cycles)
        edges = edges.round().unique()
        inside = ((cycles.unsqueeze(1) > edges[:-1]) & (cycles.unsqueeze(1) <= edges[1:])).float()
        self.register_buffer("segments", starts.unsqueeze(1) + time, persistent=False)
        self.register_buffer("transform", waves - waves.mean(0), persistent=False)
        self.register_buffer("bands", (inside / inside.sum(0)).repeat(2, 1), persistent=False)
        self.slower = Spectra(steps // _BLOCK) if steps > _SEGMENT else None
        self.widths: dict[str, int] = {"spectra": inside.shape[1]}
        if self.slower is not None:
            self.widths |= dict.fromkeys(("slow spectra", "beats"), sum(self.slower.widths.values()))

    def forward(self, wave: Tensor) -> list[Tensor]:
        if self.slower is None:
            return [((wave @ self.transform).square() @ self.bands + FLOOR).log()]
        power = (wave[:, :, self.segments] @ self.transform).square().mean(2) @ self.bands
        slower = torch.cat(self.slower(torch.cat(in_blocks(wave, _BLOCK), 1)), 2)
        return [(power + FLOOR).log(), *slower.chunk(2, 1)]
