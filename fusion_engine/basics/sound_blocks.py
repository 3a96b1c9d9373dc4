"""Sound that comes in blocks, each stamped at its first sample. The importer and the runtime both use it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable

import numpy as np

from .sound import Sound
from .stamps import NS_PER_S

# A file is cut into so many blocks a second, and so is a longer block.
BLOCKS_PER_S = 10
# A block whose stamp is this near to the end of the last one follows on from it.
_JITTER_NS = 30_000_000
_LEAST_HEARD = 0.75


class SampleClock:
    """Stamps blocks by counting their samples, since a stamp's jitter would put a click at every seam.

    follows_on: whether the last block continued the one before it. is_repeat: whether it was sent twice.
    """

    def __init__(self) -> None:
        self._last: tuple[int, Hashable] | None = None
        self._origin_ns = self._placed_ns = self._rate_hz = self._count = 0
        self.follows_on = self.is_repeat = False

    def place(self, stamp_ns: int, count: int, rate_hz: int, content: Hashable) -> int:
        """Return the time of a block's first sample. content: equal for equal blocks."""
        self.is_repeat, self._last = self._last == (stamp_ns, content), (stamp_ns, content)
        if not self.is_repeat:
            due_ns = self._origin_ns + self._count * NS_PER_S // rate_hz
            self.follows_on = rate_hz == self._rate_hz and abs(stamp_ns - due_ns) <= _JITTER_NS
            if not self.follows_on:
                self._origin_ns, self._rate_hz, self._count, due_ns = stamp_ns, rate_hz, 0, stamp_ns
            self._count, self._placed_ns = self._count + count, due_ns
        return self._placed_ns


def block_starts(count: int, rate_hz: int) -> tuple[int, np.ndarray]:
    """Return the size of the blocks that so many samples are cut into, and their offsets in nanoseconds."""
    size = -(-rate_hz // BLOCKS_PER_S)
    seconds, rest = np.divmod(np.arange(0, count, size, dtype=np.int64), rate_hz)
    return size, seconds * NS_PER_S + rest * NS_PER_S // rate_hz


def sound_window(blocks: Iterable[tuple[int, Sound]], start_ns: int, end_ns: int) -> Sound | None:
    """Return a window's sound from the stamped blocks that touch it, or None if much of it is absent."""
    blocks = list(blocks)
    if not blocks:
        return None
    rate_hz = blocks[-1][1].rate_hz
    samples = np.zeros(round((end_ns - start_ns) * rate_hz / NS_PER_S), np.float32)
    heard = 0
    for stamp_ns, block in blocks:
        # The margin outweighs a stamp's rounding, so a sample has one place in blocks of any size.
        first = math.floor((stamp_ns - start_ns) * rate_hz / NS_PER_S + 0.01)
        own = block.row(rate_hz)[max(-first, 0) : max(len(samples) - first, 0), 0]
        samples[max(first, 0) : max(first, 0) + len(own)] = own
        heard += len(own)
    return Sound.sharing(samples, rate_hz) if heard and heard >= _LEAST_HEARD * len(samples) else None
