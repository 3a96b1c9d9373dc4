"""Turns a microphone's blocks, of any size, into the readings that rows are made of."""

from __future__ import annotations

import zlib

import numpy as np

from ..basics.sound import Sound
from ..basics.sound_blocks import SampleClock, block_starts


class Microphone:
    """For windows, a reading is a short block. Otherwise it is the last `length_s` of unbroken sound."""

    def __init__(self, length_s: float, windowed: bool) -> None:
        self._length_s, self._windowed = length_s, windowed
        self.reset()

    def reset(self) -> None:
        self._clock = SampleClock()
        self._readings: list[tuple[int, Sound]] = []
        self._tape, self._end = np.zeros(0, np.float32), 0

    def readings(self, block: Sound, stamp_ns: int) -> list[tuple[int, Sound]]:
        """Return the stamped readings that a block gives."""
        samples, rate_hz = block.samples, block.rate_hz
        placed_ns = self._clock.place(stamp_ns, len(samples), rate_hz, zlib.crc32(samples.data))
        if self._clock.is_repeat:
            return self._readings
        if self._windowed:
            size, offsets_ns = block_starts(len(samples), rate_hz)
            self._readings = [
                (placed_ns + offset_ns, Sound.sharing(samples[k * size : (k + 1) * size], rate_hz))
                for k, offset_ns in enumerate(offsets_ns.tolist())
            ]
        else:
            self._readings = [(stamp_ns, Sound.sharing(self._latest(samples, rate_hz), rate_hz))]
        return self._readings

    def _latest(self, samples: np.ndarray, rate_hz: int) -> np.ndarray:
        """Readings share a tape that is only ever added to, so a block costs no more than its own size."""
        kept = max(round(self._length_s * rate_hz), len(samples))
        if not self._clock.follows_on:
            self._tape, self._end = samples, len(samples)
            return samples
        if self._end + len(samples) > len(self._tape):
            past = self._tape[max(self._end - kept, 0) : self._end]
            self._tape, self._end = np.concatenate([past, np.zeros(kept, np.float32)]), len(past)
        self._tape[self._end : self._end + len(samples)] = samples
        self._end += len(samples)
        return self._tape[max(self._end - kept, 0) : self._end]
