"""What each recording shows of a view, and how those sightings add up to one view of the whole source."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusion_engine.basics.categories import plain_text
from fusion_engine.basics.errors import DataError
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.categories import MOST_CATEGORIES, commonest
from fusion_engine.data.roles import far_ends, is_customary_sentinel, needs_float64, repeated_ends
from fusion_engine.data.sentinels import has_a_far_end
from fusion_engine.data.sources import natural_order
from fusion_engine.data.views import Kind
from fusion_engine_plugins.readers.timed.leaks import Column
from fusion_engine_plugins.readers.timed.matching import Readings
from fusion_engine_plugins.readers.timed.options import ViewMap
from fusion_engine_plugins.readers.timed.streams import RESTORE, key, words


class Extents:
    """By column of one recording: any sentinels, the ends of its other values, and if it needs float64."""

    def __init__(self) -> None:
        self.sentinels: dict[str, list[float]] = {}
        self.ends: dict[str, tuple[float, float]] = {}
        self.is_fine: dict[str, bool] = {}

    def measure(self, names: Sequence[str], table: np.ndarray) -> None:
        """table: (C, N), in which infinities are set to NaN."""
        table[np.isinf(table)] = np.nan
        lows, highs = np.fmin.reduce(table, axis=1).tolist(), np.fmax.reduce(table, axis=1).tolist()
        self.ends.update(zip(names, zip(lows, highs, strict=True), strict=True))
        self.is_fine.update(zip(names, needs_float64(table.T).tolist(), strict=True))


@dataclass(frozen=True)
class Sighting:
    """What one recording showed of one view. `source` is a key of the mapping, and `sensor` the stream's.

    categories: for each column of text, how often its commonest cells came.
    units: of the columns whose numbers were typed with one.
    """

    source: str
    sensor: str
    columns: tuple[str, ...]
    channels: tuple[str, ...]
    extents: Extents
    form: tuple[Kind, tuple[int, ...]] | None
    origin: dict[str, Any]
    stem: str
    categories: dict[str, Counter[str]]
    units: dict[str, str]
    rate_hz: float | None = None
    longest_gap_s: float = 0.0
    longest_repeat_s: float = 0.0

    def without(self, gone: Collection[Column]) -> "Sighting":
        kept = [
            pair
            for pair in zip(self.columns, self.channels, strict=True)
            if (self.sensor, pair[0]) not in gone
        ]
        return replace(self, columns=tuple(c for c, _ in kept), channels=tuple(c for _, c in kept))


def sighting(readings: Readings, view: ViewMap, stem: str, is_timed: bool, sentinels: bool) -> Sighting:
    stream, columns = readings.stream, readings.columns
    leaves = tuple(column.rpartition(".")[2] for column in columns)
    seen = Sighting(
        readings.source,
        stream.source,
        columns,
        view.channels or (leaves if len(set(leaves)) == len(leaves) else columns),
        _extents(readings, sentinels),
        (stream.frames.kind, stream.frames.shape) if stream.frames else None,
        stream.origin if stream.is_topic else {},
        stem,
        {name: _commonest_cells(stream.texts[name]) for name in columns if name in stream.texts},
        stream.units if readings.source not in view.scale else {},
    )
    if not is_timed:
        return seen
    steps_s = np.diff(readings.stamps_ns) / NS_PER_S
    same = np.ones(len(steps_s), bool)
    for _, values in readings.channels():
        same &= ((values[1:] == values[:-1]) | np.isnan(values[1:]) & np.isnan(values[:-1])).all(axis=1)
    repeat_s = np.bincount(np.cumsum(~same), weights=steps_s * same).max(initial=0)
    return replace(
        seen,
        rate_hz=readings.rate_hz(),
        longest_gap_s=float(steps_s.max(initial=0)),
        longest_repeat_s=float(repeat_s),
    )


def _commonest_cells(cells: np.ndarray) -> Counter[str]:
    return Counter(dict(Counter(cells.tolist()).most_common(2 * MOST_CATEGORIES)))


def categories_of(seen: list[Sighting]) -> dict[str, list[str]]:
    """Return the commonest categories of each channel that is text in any recording."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for one in seen:
        for column, channel in zip(one.columns, one.channels, strict=True):
            if column in one.categories:
                counts[channel].update(one.categories[column])
    return {channel: commonest(own) for channel, own in counts.items()}


def units_of(seen: list[Sighting], known: Mapping[str, str]) -> dict[str, str]:
    """Return the unit of each channel that has one, which must be the same throughout."""
    units = dict(known)
    for one in seen:
        for column, channel in zip(one.columns, one.channels, strict=True):
            if (unit := one.units.get(column)) and units.setdefault(channel, unit) != unit:
                raise DataError(
                    f'The column "{column}" is in {unit}, but in {units[channel]} in another table or in '
                    "the training data. Convert it to one unit."
                )
    return units


def constant_texts(seen: list[Sighting]) -> list[Column]:
    """Return the columns of text that say the same in every row of every recording, as a unit does."""
    cells: dict[Column, set[str]] = defaultdict(set)
    texts = {column for one in seen for column in one.categories}
    for one in seen:
        for column in filter(texts.__contains__, one.columns):
            cells[one.sensor, column].update(map(plain_text, one.categories.get(column, ("0", "1"))))
    return [column for column, texts in cells.items() if len(texts) == 1]


def _extents(readings: Readings, sentinels: bool) -> Extents:
    extents, far = Extents(), dict[str, dict[float, int]]()
    for some, values in readings.channels() if readings.columns else ():
        names, table = readings.columns[some], np.array(values.T, np.float64, order="C")
        table[[name in readings.stream.texts for name in names]] = np.nan
        extents.measure(names, table)
        for place in np.flatnonzero(has_a_far_end(table.T)).tolist() if sentinels else ():
            far[names[place]] = far_ends(table[place])
    extents.sentinels = repeated_ends(far)
    for place, name in enumerate(readings.columns):
        if name in extents.sentinels:
            values = readings.channel(place).astype(np.float64)
            extents.measure([name], np.where(np.isin(values, extents.sentinels[name]), np.nan, values)[None])
    return extents


def sentinels_of(seen: list[Sighting], only_customary: bool) -> dict[str, tuple[float, ...]]:
    """Return by channel the values that some recording shows to be sentinels, and none comes near."""
    if not any(one.extents.sentinels for one in seen):
        return {}
    extents: dict[str, list[tuple[Extents, str]]] = defaultdict(list)
    for one in seen:
        for column, channel in zip(one.columns, one.channels, strict=True):
            extents[channel] += [(one.extents, column)] if column in one.extents.ends else []
    found = {}
    for channel, all_seen in extents.items():
        if suspects := sorted({value for own, column in all_seen for value in own.sentinels.get(column, ())}):
            ends = [
                end
                for own, column in all_seen
                for end in own.ends[column]
                if end == end and end not in suspects
            ]
            low, high = min(ends, default=0), max(ends, default=0)
            found[channel] = tuple(
                value
                for value in suspects
                if max(low - value, value - high) > high - low
                and (is_customary_sentinel(value) or not only_customary)
            )
    return {channel: values for channel, values in found.items() if values}


def reconciled(
    sightings: Mapping[str, list[Sighting]], dropped: dict[Column, str], kept: Collection[str]
) -> dict[str, list[Sighting]]:
    """Return views in which each column of each sensor has one place, whichever recordings had it.

    Sightings that share a column are one view. A column that under half of them had is added to `dropped`.
    """
    views: dict[str, list[Sighting]] = {}
    for members in sorted(_families(sightings), key=len, reverse=True):
        (name, columns, channels), _ = Counter((n, s.columns, s.channels) for n, s in members).most_common(1)[
            0
        ]
        counts = Counter(column for _, seen in members for column in seen.columns)
        channel_of = dict(zip(columns, channels, strict=True))
        spelled = {
            c: channel for _, seen in members for c, channel in zip(seen.columns, seen.channels, strict=True)
        }
        for column in sorted(counts.keys() - set(columns), key=natural_order):
            if 2 * counts[column] >= max(counts.values()) or key(column) in kept:
                channel_of[column] = column if spelled[column] in channel_of.values() else spelled[column]
            else:
                dropped[members[0][1].sensor, column] = f"in under half of the recordings{RESTORE}"
        whole = [
            replace(seen, columns=tuple(channel_of), channels=tuple(channel_of.values()))
            for _, seen in members
        ]
        rivals = views.get(name, [])
        if rivals and (
            rivals[0].channels != whole[0].channels or whole[0].source in {r.source for r in rivals}
        ):
            name = _another_name(name, whole[0], views)
        views.setdefault(name, []).extend(whole)
    return views


def _families(sightings: Mapping[str, list[Sighting]]) -> list[list[tuple[str, Sighting]]]:
    """Return the sightings, each with its view's name, in sets that are linked by shared columns."""
    families: dict[frozenset[Column], list[tuple[str, Sighting]]] = {}
    for name, all_seen in sightings.items():
        for seen in all_seen:
            columns = frozenset((seen.sensor, column) for column in seen.columns or [""])
            if columns not in families:
                related = [family for family in families if not columns.isdisjoint(family)]
                columns = columns.union(*related)
                families[columns] = [member for family in related for member in families.pop(family)]
            families[columns].append((name, seen))
    return list(families.values())


def _another_name(name: str, seen: Sighting, taken: Collection[str]) -> str:
    """Return `name` with the words that all the view's columns have, such as their unit."""
    common = [
        word for word in words("".join(seen.columns[:1])) if all(word in words(c) for c in seen.columns)
    ]
    longer = "_".join(dict.fromkeys([*words(name), *common]))
    return next(n for n in (longer, *(f"{longer}_{k}" for k in range(2, len(taken) + 3))) if n not in taken)
