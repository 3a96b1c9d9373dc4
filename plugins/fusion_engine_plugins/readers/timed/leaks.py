"""Looks across all recordings for columns that give the answer away, and asks where it can't tell."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from fusion_engine.basics.errors import AmbiguousError, listed
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.people import column_of_people
from fusion_engine.data.roles import follows_neighbours, label_copies, set_by_class
from fusion_engine.data.sifting import are_whole, sifted
from fusion_engine_plugins.readers.timed.grouping import is_axis
from fusion_engine_plugins.readers.timed.labels import own_track
from fusion_engine_plugins.readers.timed.streams import ORDER, RESTORE, SET_BY_CLASS, SLOW_HZ, Recording, key

# A column of a source: its table's sensor or its topic, and its name.
Column = tuple[str, str]
_TIMED_ROWS, _MOST_VALUES = 3000, 20_000_000
# A logged reading says little alone, so it is described by the level and spread of so many before it.
_STRETCH = 16
_BLOCKS = 20
# Of so many columns of counts, some look like people by chance. An id would be near an edge.
_MANY_COUNTS, _AT_AN_EDGE = 64, 10


@dataclass
class Glimpse:
    """Some rows of one recording. `labels` are its own; `units` are the rows that a split keeps together."""

    name: str
    rows: int
    stamps_ns: np.ndarray | None = None
    labels: np.ndarray | None = None
    units: np.ndarray | None = None
    features: dict[Column, np.ndarray] = field(default_factory=dict)
    categories: dict[Column, np.ndarray] = field(default_factory=dict)
    candidates: dict[Column, np.ndarray] = field(default_factory=dict)
    described: dict[Column, np.ndarray] = field(default_factory=dict)
    is_logged: bool = False
    is_grouped: bool = False


def glimpse(recording: Recording, recordings: int) -> Glimpse | None:
    """Return the recording's share of the rows that are looked at, among about so many `recordings`."""
    streams = [stream for stream in recording.streams if len(stream)]
    if not (length := max(map(len, streams), default=0)):
        return None
    if recording.is_timed:
        all_ns = np.sort(np.asarray(max(streams, key=len).stamps_ns))
        is_logged = (all_ns[-1] - all_ns[0]) * SLOW_HZ < length * NS_PER_S
        stamps_ns = all_ns[
            :: max(1, length * recordings // _TIMED_ROWS) if recordings < 150 else max(1, length // 20)
        ]
        seen = Glimpse(recording.name, len(stamps_ns), stamps_ns, is_logged=bool(is_logged))
        if track := own_track(recording):
            seen.labels = track.at(stamps_ns)
        # Many lines for each day are dated samples, which a split deals out one by one.
        if is_logged or 2 * len(np.unique(all_ns)) > length:
            seen.units = np.arange(seen.rows) * (_BLOCKS if recordings < 3 else 0) // seen.rows
    else:
        width = sum(stream.width for stream in streams)
        seen = Glimpse(recording.name, min(length, max(20, _MOST_VALUES // (recordings * width))))
    for stream in streams:
        rows: np.ndarray | slice = slice(seen.rows)
        if seen.stamps_ns is not None and stream.stamps_ns is not None:
            order = np.argsort(stream.stamps_ns, kind="stable")
            places = np.searchsorted(stream.stamps_ns[order], seen.stamps_ns, "right") - 1
            if len(streams) == 1:
                places = (
                    np.arange(length)[:: -(-length // seen.rows)] if seen.rows < length else np.arange(length)
                )
                places = np.resize(places, seen.rows)
            rows = order[places.clip(0)]
            stretches = order[(places[:, None] - np.arange(_STRETCH)).clip(0)]
        for name in stream.features:
            values = seen.features[stream.source, name] = stream.columns[name][rows].copy()
            if seen.is_logged:
                with np.errstate(invalid="ignore", over="ignore"):
                    values = stream.columns[name][stretches]
                    seen.described[f"{stream.source} spread", name], values = values.std(1), values.mean(1)
            seen.described[stream.source, name] = values
        seen.categories |= {(stream.source, name): stream.values(name)[rows] for name in stream.categories}
        ids = {name: stream.tags["id"] for name, role in stream.roles.items() if role == "id"}
        for name, values in (
            {}.items() if stream.is_topic else {**stream.columns, **stream.texts, **ids}.items()
        ):
            # In a log, who is measured changes seldom.
            if not seen.is_logged or 20 * np.count_nonzero(values[1:] != values[:-1]) < len(values):
                seen.candidates[stream.source, name] = seen.features.get((stream.source, name), values[rows])
        if "label" in stream.tags and (seen.labels is None or len(streams) == 1):
            seen.labels = stream.tags["label"][rows]
        if "sequence" in stream.tags and seen.stamps_ns is None:
            seen.units = np.unique(stream.tags["sequence"][rows].astype(str), return_inverse=True)[1]
        seen.is_grouped |= bool(stream.tags.keys() & {"group", "split"})
    return seen


class Leaks:
    """The glimpses of a source as one table. `targets` numbers each row's class, or is -1."""

    def __init__(self, glimpses: list[Glimpse], targets: np.ndarray, kept: Collection[str]) -> None:
        self.glimpses, self.targets, self.kept = glimpses, targets, kept
        self.features = self._joined(lambda seen: seen.features)
        self.categories = self._joined(lambda seen: seen.categories)

    def _joined(self, part: Callable[[Glimpse], dict[Column, np.ndarray]]) -> dict[Column, np.ndarray]:
        if len(self.glimpses) == 1:
            return part(self.glimpses[0])
        is_text = {c: values.dtype == object for seen in self.glimpses for c, values in part(seen).items()}
        joined = {}
        for column, text in is_text.items():
            blank, kind = ("", object) if text else (np.nan, float)
            pieces = [part(seen).get(column) for seen in self.glimpses]
            filled = [
                piece if piece is not None and piece.dtype == kind else np.full(seen.rows, blank, kind)
                for piece, seen in zip(pieces, self.glimpses, strict=True)
            ]
            joined[column] = np.concatenate(filled)
        return joined

    def giveaways(self, describes_files: bool) -> dict[Column, str]:
        """Return the features that spell the label or number the recordings, unless there are no others.

        describes_files: the table lists images or sounds. What it says of whole classes is then no reading.
        """
        is_logged = any(seen.is_logged for seen in self.glimpses)
        columns = self.features | self.categories
        suspects = {
            column: values
            for column, values in columns.items()
            if key(column[1]) not in self.kept and not (is_logged and is_axis(column[1]))
        }
        found = {column: ORDER for column in suspects if self._numbers_recordings(column)}
        found |= dict.fromkeys(
            label_copies(suspects, self.targets), f"the label in another spelling{RESTORE}"
        )
        if describes_files:
            return dict.fromkeys(set_by_class(suspects, self.targets), SET_BY_CLASS) | found
        return found if len(found) < len(columns) else {}

    def _numbers_recordings(self, column: Column) -> bool:
        pieces = [seen.features[column] for seen in self.glimpses if column in seen.features]
        if len(pieces) < 6 or any(len(piece) < 2 or (piece != piece[0]).any() for piece in pieces):
            return False
        numbers = np.unique([piece[0] for piece in pieces])
        return bool(len(numbers) == len(pieces) > np.ptp(numbers) / 1.5 and not (numbers % 1).any())

    def ask_who_was_measured(self, gone: Collection[Column]) -> None:
        candidates = self._joined(lambda seen: seen.candidates)
        candidates = {c: v for c, v in candidates.items() if key(c[1]) not in self.kept and c not in gone}
        counts = sifted({c: v for c, v in candidates.items() if v.dtype != object}, are_whole, slice(100))
        for inner in counts[_AT_AN_EDGE:-_AT_AN_EDGE] if len(counts) > _MANY_COUNTS else ():
            del candidates[inner]
        if not candidates:
            return
        units, first = [], 0
        for seen in self.glimpses:
            units.append(first + (np.arange(seen.rows) if seen.units is None else seen.units))
            first += seen.rows
        described = {c: v for c, v in self._joined(lambda seen: seen.described).items() if c not in gone}
        if column := column_of_people(
            candidates, described, self.targets, np.concatenate(units), self.categories
        ):
            raise AmbiguousError(
                f'The column "{column[1]}" has many repeated values, and samples score higher when others '
                "with the same value are in training. If it names who or what was measured, a test on such "
                "samples flatters the model.",
                {
                    "to test on values that training never saw": {"group": column[1]},
                    "if the model will meet the same values in use": {"group": "none"},
                },
            )

    def ask_if_lines_are_a_signal(self, clocks: list[str]) -> None:
        """`clocks` are the columns that were left out as clocks or counters."""
        if any(seen.stamps_ns is not None or seen.units is not None for seen in self.glimpses):
            return
        if len(self.targets) >= 100 and follows_neighbours(self.features, self.targets):
            raise AmbiguousError(
                "Each line is much like the line before it, as a sensor's readings are, but no column gives "
                "the time. Taken as separate samples, neighbours would be in both training and test.",
                {f'if "{name}" is the time': {"time": name} for name in clocks[:3]}
                | {
                    "if they are readings: give the lines in a second": {"rate_hz": 50},
                    "if they are separate samples": {"time": "none"},
                },
            )

    def possible_labels(self) -> list[str]:
        """Return a note that names the columns with a few repeated values, those with the fewest first."""
        sizes, candidates = Counter[str](), self._joined(lambda seen: seen.candidates)
        whole = set(
            sifted({c: v for c, v in candidates.items() if v.dtype != object}, are_whole, slice(2000))
        )
        for column, values in reversed(candidates.items()):
            if values.dtype == object or column in whole:
                sizes[column[1]] = len(set(values[values == values].tolist()))
        names = sorted(
            (n for n, size in sizes.items() if 2 <= size <= min(100, len(self.targets) / 2)),
            key=sizes.__getitem__,
        )
        return [f"Possible labels: {listed(names[:5])}."] if names else []
