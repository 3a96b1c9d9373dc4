"""Learns how late a sensor's readings come, and from that, up to when they are all in."""

from __future__ import annotations

from bisect import bisect_left

from ..basics.stamps import NS_PER_S

# A delay is remembered for one to two spells, each of at least this long and this many readings.
_SPELL_NS, _SPELL_READINGS = 5 * NS_PER_S, 50
# In periods: a longer gap between readings may still be filled, and a longer wait means a stall.
_HOLE, _OVERDUE = 1.25, 1.5


class Delay:
    """One sensor's longest recent delay.

    lateness_ns: how long after its stamp a reading was still absent. It is 0 until one has been.
    disordered: whether a reading has lately overtaken another.
    """

    def __init__(self, rate_hz: float | None, timeout_ns: int, limit_ns: int, whole_rows: bool) -> None:
        self.period_ns = round(NS_PER_S / rate_hz) if rate_hz else 0
        self.timeout_ns, self.limit_ns, self.whole_rows = timeout_ns, limit_ns, whole_rows
        self.forget()

    def forget(self) -> None:
        self.lateness_ns, self.disordered = 0, False
        self._spell_began_ns = 0
        self._spell_lateness_ns, self._spell_disordered, self._spell_readings = 0, False, 0

    def learn(self, lateness_ns: int, overtaken: bool, now_ns: int) -> None:
        if not self.lateness_ns:
            self._spell_began_ns = now_ns
        elif self._spell_readings >= _SPELL_READINGS and now_ns - self._spell_began_ns > _SPELL_NS:
            # It never returns to 0, so that a sensor that has stalled once is waited for the next time.
            self.lateness_ns, self.disordered = max(self._spell_lateness_ns, 1), self._spell_disordered
            self._spell_began_ns = now_ns
            self._spell_lateness_ns, self._spell_disordered, self._spell_readings = 0, False, 0
        self._spell_readings += 1
        if lateness_ns > self._spell_lateness_ns:
            self._spell_lateness_ns, self.lateness_ns = lateness_ns, max(lateness_ns, self.lateness_ns)
        if overtaken:
            self.disordered = self._spell_disordered = True

    def awaited_from(self, stamps: list[int], end_ns: int) -> int:
        """Return the earliest time, up to `end_ns`, from which a reading may still be on its way."""
        expected_ns = end_ns - min(self.lateness_ns, self.limit_ns)
        if not stamps or expected_ns - stamps[-1] > self.timeout_ns:
            return end_ns
        # A robot's sensor may tick faster or slower than the one in the training data.
        usual_ns = (stamps[-1] - stamps[0]) // max(len(stamps) - 1, 1)
        shortest_ns, longest_ns = sorted((usual_ns or self.period_ns, self.period_ns or usual_ns))
        due_ns = stamps[-1] + int(_OVERDUE * longest_ns)
        if longest_ns and due_ns < expected_ns:
            return max(due_ns, end_ns - self.limit_ns)
        last = len(stamps) - 1
        if self.disordered:
            last = max(bisect_left(stamps, expected_ns) - 1, 0)
            for following in range(last + 1, len(stamps)):
                if stamps[last] >= end_ns or stamps[following] - stamps[last] > _HOLE * shortest_ns:
                    break
                last = following
        # Raw readings may share a stamp, but after a row nothing comes for a while.
        unbroken_ns = stamps[last] + (shortest_ns // 2 + 1 if self.whole_rows else 0)
        return min(max(expected_ns, unbroken_ns), end_ns)
