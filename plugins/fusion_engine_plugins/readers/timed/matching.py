"""Finds a view's readings in a recording, by name, and puts them on one clock."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError, FusionWarning, listed
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.basics.windows import on_main_clock
from fusion_engine.data.sources import natural_order
from fusion_engine.data.views import ViewSpec
from fusion_engine_plugins.readers.timed.options import ViewMap
from fusion_engine_plugins.readers.timed.spilling import blocks
from fusion_engine_plugins.readers.timed.streams import ANY_TABLE, Recording, Stream, key


class Unread:
    """A view's values (N, C) in a long table. Slices and lists of rows are read when they are asked for.

    read: gives the values at some of the stream's rows, in some channels.
    """

    def __init__(self, read: Callable[[Any, slice], np.ndarray], rows: np.ndarray, stream_width: int) -> None:
        self.read, self.rows, self.stream_width = read, rows, stream_width
        self._start, self._block = 0, read(slice(0), slice(None))

    def __getitem__(self, places: slice | np.ndarray) -> np.ndarray:
        if not isinstance(places, slice):
            return self.read(self.rows[places], slice(None))
        # Windows ask for many short stretches, one after another.
        start, stop, _ = places.indices(len(self.rows))
        if not self._start <= start <= stop <= self._start + len(self._block):
            ahead = start + next(blocks(len(self.rows), self.stream_width)).stop
            self._start, self._block = start, self.read(self.rows[start : max(stop, ahead)], slice(None))
        return self._block[start - self._start : stop - self._start]


@dataclass(frozen=True)
class Readings:
    """One view's N readings in one recording.

    source: the key in the view's mapping that matched. rows: (N,) places in the stream, in time order.
    values: (N, C), perhaps `Unread`, or the checksums of frames as (N, 1).
    """

    stream: Stream
    source: str
    columns: tuple[str, ...]
    rows: np.ndarray
    values: Any

    @property
    def stamps_ns(self) -> np.ndarray:
        assert self.stream.stamps_ns is not None
        # The views of a long log then share one copy.
        is_whole = self.rows is self.stream.all_rows
        return self.stream.stamps_ns if is_whole else self.stream.stamps_ns[self.rows]

    def take(self, kept: np.ndarray) -> "Readings":
        if np.array_equal(rows := self.rows[kept], self.rows):
            return self
        if not isinstance(self.values, Unread):
            return replace(self, rows=rows, values=self.values[kept])
        return replace(self, rows=rows, values=Unread(self.values.read, rows, self.values.stream_width))

    def blocks(self) -> Iterable[slice]:
        """Give stretches of the readings that fit in memory."""
        return blocks(len(self.rows), self.stream.width) if isinstance(self.values, Unread) else [slice(None)]

    def channels(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Give the places and the values of some channels at a time."""
        if not isinstance(self.values, Unread):
            yield slice(None), self.values
            return
        for some in blocks(len(self.columns), len(self.rows)):
            yield some, self.values.read(self.rows, some)

    def channel(self, place: int) -> np.ndarray:
        if isinstance(self.values, Unread):
            return self.values.read(self.rows, slice(place, place + 1))[:, 0]
        return self.values[:, place]

    def with_values(self, how_many: Callable[..., np.ndarray]) -> np.ndarray:
        """Return (N,): whether `np.any`, or `np.all`, of a reading's values are finite."""
        return np.concatenate([how_many(np.isfinite(self.values[rows]), axis=1) for rows in self.blocks()])

    def decoded(self, places: np.ndarray, spec: ViewSpec) -> Iterator[np.ndarray]:
        """Give the readings at these places as the view holds them."""
        if self.stream.frames:
            return self.stream.frames.read(self.rows[places], spec.kind, spec.shape)
        return chain.from_iterable(
            self.values[places[some]] for some in blocks(len(places), self.stream.width)
        )

    def rate_hz(self) -> float | None:
        """Return the readings a second while the sensor ran, whether they came evenly or in bursts."""
        # Where publishers share a topic, each channel is in half the readings or fewer. Gaps are rarer.
        finite = (column for _, values in self.channels() for column in np.isfinite(values).T)
        fullest = max(finite, key=np.count_nonzero)
        steps = np.diff(self.stamps_ns if fullest.mean() > 0.6 else self.stamps_ns[fullest])
        if not steps.any():
            return None
        running = steps[steps <= 4 * np.quantile(steps[steps > 0], 0.9, method="lower")]
        return float(len(running) * NS_PER_S / running.sum())


def find_readings(
    recording: Recording, views: Mapping[str, ViewMap], least: float = 1
) -> tuple[dict[str, Readings], list[str]]:
    """Return the readings of each view that the recording has, in the file's order, and notes.

    least: the share of a view's columns with which a stream still gives it, the others being gaps.
    """
    found, notes = {}, []
    named = {key(source) for view in views.values() for source in view.sources}
    for name, view in views.items():
        matches, lacking = _matches(recording, view, _is_source)
        if not matches:
            # A file may have been renamed, if its columns leave no doubt about which sensor it is.
            matches, _ = _matches(recording, view, lambda s, _: not s.is_topic and key(s.source) not in named)
            _refuse_doubt(recording, name, matches, views)
        if not matches and view.kind and lacking and all(map(str.isdecimal, lacking)):
            raise DataError(
                f"{recording.name} lacks column {listed(lacking)}. Without a header, columns go by their "
                "place, so give all that the training data had. A column of labels may be empty."
            )
        if not matches and least < 1 and view.channels:
            matches, _ = _matches(recording, view, _is_source, least)
            notes += [f'{recording.name}: view "{name}" has gaps, since {listed(lacking)} is absent.'] * bool(
                matches
            )
        if len({id(match.stream) for match in matches if match.source == matches[0].source}) > 1:
            sources = listed(match.stream.source for match in matches)
            raise DataError(f'{recording.name}: view "{name}" fits {sources}. Name one among its sources.')
        if matches:
            found[name] = matches[0]
        else:
            why = f", since {listed(lacking)} is absent" if lacking else ""
            notes.append(f'{recording.name}: view "{name}" is missing{why}.')
    return found, notes


def _is_source(stream: Stream, source: str) -> bool:
    return not stream.is_topic if source == ANY_TABLE else key(stream.source) == key(source)


def _matches(
    recording: Recording, view: ViewMap, fits: Callable[[Stream, str], bool], least: float = 1
) -> tuple[list[Readings], list[str]]:
    matches, lacking = [], []
    for source, patterns in view.sources.items():
        for stream in (stream for stream in recording.streams if fits(stream, source)):
            if stream.frames and not patterns:
                rows = np.arange(len(stream))
                matches.append(Readings(stream, source, (), rows, stream.frames.checksums[:, None]))
                continue
            if not (patterns or _is_source(stream, source)) or (source[0] == "/" and not stream.is_topic):
                continue
            chosen = _columns(stream, patterns, takes_text=bool(view.categories) or not view.kind)
            absent = [pattern for pattern, names in chosen.items() if not names]
            if len(chosen) - len(absent) >= max(1, least * len(chosen)):
                columns = tuple(name for pattern, names in chosen.items() for name in names or [pattern])
                matches.append(_readings_of(stream, source, columns, view))
            elif len(absent) < len(chosen):
                lacking += absent
    return matches, lacking


def _columns(stream: Stream, patterns: tuple[str, ...], takes_text: bool) -> dict[str, tuple[str, ...]]:
    by_key, texts = stream.columns_by_key, stream.texts if takes_text else {}
    usual = []
    if not patterns or "*" in "".join(patterns):
        usual = sorted([*stream.features, *(stream.categories if takes_text else ())], key=natural_order)
    chosen = {}
    for pattern in patterns or ("*",):
        if "*" in pattern:
            form = "*".join(map(str.casefold, pattern.replace(" ", "_").replace(".", "_").split("*")))
            chosen[pattern] = tuple(name for name in usual if fnmatchcase(key(name), form))
        elif (wanted := key(pattern)) in by_key:
            chosen[pattern] = (by_key[wanted],)
        elif wanted in texts:
            chosen[pattern] = (wanted,)
        else:
            chosen[pattern] = tuple(sorted(stream.columns_by_start.get(wanted, ()), key=natural_order))
    return chosen


def _readings_of(stream: Stream, source: str, columns: tuple[str, ...], view: ViewMap) -> Readings:
    categories = set(view.categories)
    for name, channel in zip(columns, chain(view.channels or (), repeat("")), strict=False):
        if name in stream.problems:
            raise stream.problems[name]
        if name in stream.texts and view.kind and channel not in categories:
            raise DataError(
                f'{stream.origin.get("file", source)}: the column "{name}" holds text, where numbers are '
                "expected. Write numbers, or leave its cells empty."
            )
    read, rows = partial(_values, stream, source, columns, view), stream.all_rows
    values = Unread(read, rows, stream.width) if stream.is_spilled else read(slice(None), slice(None))
    return Readings(stream, source, columns, rows, values)


def _values(
    stream: Stream, source: str, columns: tuple[str, ...], view: ViewMap, rows: Any, some: slice
) -> np.ndarray:
    """Return the values in the view's type, or as float64 while a survey has yet to settle that."""
    columns, channels = columns[some], (view.channels or ())[some]
    if isinstance(rows, np.ndarray) and len(rows) and (np.diff(rows) == 1).all():
        rows = slice(rows[0], rows[-1] + 1)
    values = np.full((len(columns), len(stream.all_rows[rows])), np.nan)
    for column, name in zip(values, columns, strict=True):
        if len(column) and (name in stream.texts or name in stream.columns):
            column[:] = stream.values(name)[rows]
    values = np.ascontiguousarray(values.T)
    with np.errstate(over="ignore"):
        for place, channel in enumerate(channels) if view.sentinels else ():
            column = values[:, place]
            column[
                np.isin(column.astype(np.float32), np.array(view.sentinels.get(channel, ()), np.float32))
            ] = np.nan
        values = values.astype(view.dtype, copy=False) if view.kind else values
    if source in view.scale:
        values[:, [name not in stream.texts for name in columns]] *= values.dtype.type(view.scale[source])
    return values


def _refuse_doubt(
    recording: Recording, name: str, matches: list[Readings], views: Mapping[str, ViewMap]
) -> None:
    for match in matches[:1]:
        wanted = views[name].sources[match.source]
        rivals = {s for view in views.values() for s, columns in view.sources.items() if columns == wanted}
        if rivals - views[name].sources.keys():
            raise DataError(
                f"{recording.name}: the columns {listed(match.columns)} may be from "
                f"{' or '.join(sorted(rivals))}. Put the sensor in the file's name, as in the training data."
            )


def align(
    name: str, found: dict[str, Readings], gaps: bool, warn: bool = True
) -> tuple[dict[str, Readings], list[str]]:
    """Return the readings on the recording's main clock in time order, and notes on the others.

    gaps: whether a reading with some empty values is kept. A line with none belongs to another sensor.
    """
    aligned, notes = {}, []
    for view, readings in found.items():
        readings = readings.take(readings.with_values(np.any if gaps else np.all))
        stamps = readings.stamps_ns
        if late := np.count_nonzero(stamps[1:] < stamps[:-1]):
            notes.append(f'{name}: view "{view}" steps back in time {late} times, and was put in order.')
        if len(stamps):
            aligned[view] = readings.take(np.argsort(stamps, kind="stable")) if late else readings
        else:
            notes.append(f'{name}: view "{view}" is missing, since it has no usable reading.')
    if not aligned:
        return {}, notes
    kept = on_main_clock({view: readings.stamps_ns for view, readings in aligned.items()})
    first = min(int(aligned[view].stamps_ns[mask.argmax()]) for view, mask in kept.items() if mask.any())
    alarms = [
        f'{name}: view "{view}" has stamps on another clock, '
        f"{(int(aligned[view].stamps_ns[~mask][0]) - first) / NS_PER_S:+,.1f} s from the rest. "
        f"{np.count_nonzero(~mask)} of its {len(mask)} readings were discarded."
        for view, mask in kept.items()
        if not mask.all()
    ]
    aligned = {view: aligned[view].take(mask) for view, mask in kept.items() if mask.any()}
    spans = sorted(
        (int(r.stamps_ns[0]), int(r.stamps_ns[-1]), v) for v, r in aligned.items() if len(r.rows) > 1
    )
    for place, (_, (start, _, view)) in enumerate(pairwise(spans), 1):
        if start > max(end for _, end, _ in spans[:place]):
            alarms.append(
                f'{name}: view "{view}" starts {(start - first) / NS_PER_S:+,.1f} s in, after the views '
                "before it have ended, so they are never fused. Check its clock."
            )
    for alarm in alarms if warn else ():
        warnings.warn(alarm, FusionWarning, 2)
    return aligned, notes + alarms
