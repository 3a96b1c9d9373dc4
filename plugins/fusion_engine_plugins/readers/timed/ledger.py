"""Keeps count of what becomes of one bundle's topics, columns and rows."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from fusion_engine.data.account import Tally, Unit
from fusion_engine_plugins.readers.timed.leaks import Column
from fusion_engine_plugins.readers.timed.matching import Readings
from fusion_engine_plugins.readers.timed.streams import Recording, Stream

# Whether a thing is used, and its role or the reason.
Fate = tuple[bool, str]


class Ledger:
    """dropped: the features that a look at the whole source left out, with the reason.

    is_chosen: whether the user named the views. If not, a feature in no view has no fate, and the importer
    refuses the sums.
    """

    def __init__(self, dropped: Mapping[Column, str], is_chosen: bool) -> None:
        self.dropped, self.is_chosen = dropped, is_chosen
        self.rows: Counter[Fate] = Counter()
        self._lines = self._topics = 0
        self._topic_fates: dict[str, Fate] = {}
        self._columns: dict[str, tuple[int, dict[str, Fate]]] = {}

    def enter(self, recording: Recording, found: Mapping[str, Readings]) -> None:
        """Note a recording's topics and columns, and the rows that never reached a stream."""
        self._lines += recording.lines
        self._topics += recording.topics
        self.rows.update({(False, reason): count for reason, count in recording.passed.items()})
        self._topic_fates |= {topic: (False, reason) for topic, reason in recording.left_out.items()}
        for stream in recording.streams:
            views = {name: readings for name, readings in found.items() if readings.stream is stream}
            fates = self._column_fates(stream, views)
            place = stream.source if stream.is_topic else str(stream.origin["file"])
            # A file may hold several sensors, each with its own columns.
            _, known = self._columns.setdefault(place, (stream.width, fates))
            known |= {name: fate for name, fate in fates.items() if fate[0]}
            if stream.is_topic:
                role = "label" if stream.tags else views and f"view {', '.join(views)}"
                reasons = [reason for _, reason in fates.values()] or [
                    "in no view" if stream.frames else "no numbers"
                ]
                self._topic_fates[stream.source] = bool(role), role or reasons[0]

    def _column_fates(self, stream: Stream, views: Mapping[str, Readings]) -> dict[str, Fate]:
        fates: dict[str, Fate] = {}
        for name in (*stream.features, *stream.categories):
            if reason := self.dropped.get((stream.source, name), "in no view" if self.is_chosen else None):
                fates[name] = False, reason
        fates |= {name: (False, reason) for name, reason in stream.left_out.items()}
        fates |= {name: (True, role) for name, role in stream.roles.items()}
        for view, readings in views.items():
            given = (name for name in readings.columns if name in stream.columns or name in stream.texts)
            fates |= dict.fromkeys(given, (True, f"view {view}"))
        if stream.is_topic:
            return {f"{stream.source} {name}": fate for name, fate in fates.items()}
        return fates

    def tallies(self, place: str) -> tuple[Tally, ...]:
        used, left_out = (
            {why: n for (is_used, why), n in self.rows.items() if is_used == side} for side in (True, False)
        )
        return (
            *([_named("topic", place, self._topics, self._topic_fates)] if self._topics else []),
            *(_named("column", name, width, fates) for name, (width, fates) in self._columns.items()),
            Tally("row", place, self._lines, used, left_out),
        )


def _named(unit: Unit, place: str, total: int, fates: Mapping[str, Fate]) -> Tally:
    sides: dict[bool, dict[str, list[str]]] = {True: defaultdict(list), False: defaultdict(list)}
    for name, (is_used, why) in fates.items():
        sides[is_used][why].append(name)
    return Tally(unit, place, total, sides[True], sides[False])
