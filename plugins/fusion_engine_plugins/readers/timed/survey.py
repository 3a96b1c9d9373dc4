"""Looks through all recordings before any is cut, to settle the views, their rates and the window."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.basics.windows import steps_in
from fusion_engine.data.views import IMAGE_KINDS, Kind, ViewSpec, Window
from fusion_engine_plugins.readers.timed.grouping import group_columns
from fusion_engine_plugins.readers.timed.matching import Readings, align, find_readings
from fusion_engine_plugins.readers.timed.options import RecordingOptions, ViewMap
from fusion_engine_plugins.readers.timed.streams import Recording, Stream, key, listed, words

MOST_VALUES_IN_A_ROW = 1 << 22
# Below this rate a table's lines are samples by themselves, and a default window grows to hold readings.
_SLOW_HZ = 2.5
_PLAIN_WORDS = ("data", "raw", "image", "compressed", "compresseddepth", "rect")


@dataclass(frozen=True)
class Sighting:
    """What one recording showed of one view."""

    source: str
    columns: tuple[str, ...]
    channels: tuple[str, ...]
    form: tuple[Kind, tuple[int, ...]] | None
    origin: dict[str, Any]
    stem: str
    rate_hz: float | None = None
    longest_gap_s: float = 0.0
    longest_repeat_s: float = 0.0


class Survey:
    """Keeps a few facts of each recording, so that its memory doesn't grow with their length."""

    def __init__(self, options: RecordingOptions) -> None:
        self.options = options
        self.sightings: dict[str, list[Sighting]] = defaultdict(list)
        self.labels: Counter[str] = Counter()
        self.left_out: dict[str, dict[str, None]] = defaultdict(dict)
        self.offered: dict[str, None] = {}
        self.notes: list[str] = []
        self.is_timed = self.is_single_table = True

    def add(self, recording: Recording) -> tuple[int, float]:
        """Take note of a recording, and return its number of lines and the seconds that it ran."""
        views, stems = dict(self.options.views or {}), {}
        for stream in () if views else recording.streams:
            for stem, view in _proposed(stream).items():
                name = _view_name(stream, stem)
                name = name if name not in views else key(f"{stream.source} {stem}")
                views[name], stems[name] = view, stem
        found, _ = find_readings(recording, views)
        seconds = 0.0
        if recording.is_timed:
            # Each by itself: a view on a foreign clock must stay, so that its loss is reported.
            found = {
                name: r for name in found for r in align("", {name: found[name]}, warn=False)[0].values()
            }
            steps = [np.diff(readings.stamps_ns) / NS_PER_S for readings in found.values()]
            seconds = max(
                (np.minimum(step, 10 * np.median(step) + 1).sum() for step in steps if len(step)), default=0
            )
        for name, readings in found.items():
            self.sightings[name].append(
                _sighting(readings, views[name], stems.get(name, ""), recording.is_timed)
            )
        self.is_timed &= recording.is_timed
        self.is_single_table &= len(recording.streams) == 1 and not recording.streams[0].is_topic
        self._note_the_rest(recording, found)
        return max(map(len, recording.streams), default=0), seconds

    def _note_the_rest(self, recording: Recording, found: dict[str, Readings]) -> None:
        self.labels.update([recording.label] if recording.label else ())
        for topic, reason in recording.left_out.items():
            self.left_out[reason][topic] = None
        for stream in recording.streams:
            self.labels.update(stream.tags.get("label", ()))
            mine = [readings for readings in found.values() if readings.stream is stream]
            used = {column for readings in mine for column in readings.columns}
            prefix = f"{stream.source} " if stream.is_topic else ""
            if stream.is_topic and not (mine or stream.tags or stream.columns or stream.left_out):
                self.left_out["in no view" if stream.frames else "no numbers"][stream.source] = None
            for column in {**stream.columns, **stream.left_out}:
                self.offered[prefix + column] = None
                if column not in used:
                    whole = (
                        column.rpartition(".")[0] if column[-2:] in (".x", ".y", ".z", ".w", ".*") else column
                    )
                    self.left_out[stream.left_out.get(column, "in no view")][prefix + whole] = None

    def left_out_notes(self) -> list[str]:
        return [f"Left out ({reason}): {listed(names, 60)}." for reason, names in self.left_out.items()]

    def window(self, given: Window | None) -> Window | None:
        """Return the window, with its hop filled in, or None where each line is a sample."""
        chosen = given or self.options.window
        rates = [seen.rate_hz for all_seen in self.sightings.values() for seen in all_seen if seen.rate_hz]
        if isinstance(chosen, Window):
            if not self.is_timed:
                raise DataError("A window needs times, but no column gives them. Set time, or rate_hz.")
            return Window(length_s=chosen.length_s, hop_s=chosen.hop_s or chosen.length_s)
        if chosen == "none" and self.is_timed and not self.is_single_table:
            raise SettingsError("Sensors with their own stamps need a window to be joined.", ("window",))
        if (
            chosen == "none"
            or not self.is_timed
            or (self.is_single_table and max(rates, default=0) < _SLOW_HZ)
        ):
            return None
        fastest = max(rates, default=_SLOW_HZ)
        length_s = 1.0 if fastest >= _SLOW_HZ else float(math.ceil(4 / fastest))
        return Window(length_s=length_s, hop_s=length_s)

    def specs(self, window: Window | None) -> list[ViewSpec]:
        """Return the views. Each has in `origin["mapping"]` all that is needed to read it again."""
        given = self.options.views or {}
        lacking = [name for name in given if name not in self.sightings]
        if not self.sightings or (lacking and not self.options.is_pinned):
            wanted = "".join(f' for view "{name}" ({_wanted(given[name])})' for name in lacking[:1])
            offered = f" The data has {listed(self.offered, 30)}." if self.offered else ""
            raise DataError(
                " ".join([f"No readings were found{wanted}.{offered}", *self.left_out_notes()])
                + " Name what to use with the option views."
            )
        if not given:
            self._join_formats()
        names = given or sorted(self.sightings)
        return [self._spec(name, self.sightings.get(name, []), given.get(name), window) for name in names]

    def _join_formats(self) -> None:
        """An accelerometer in tables and one in bags are one view, where each format has only one."""
        for stem in ("acc", "gyro"):
            names = [name for name, seen in self.sightings.items() if seen[0].stem == stem]
            firsts = [self.sightings[name][0] for name in names]
            formats = {"topic" in seen.origin for seen in firsts}
            if len(names) == len(formats) == 2 and firsts[0].channels == firsts[1].channels:
                self.sightings[min(names, key=len)] += self.sightings.pop(max(names[::-1], key=len))

    def _spec(
        self, name: str, seen: list[Sighting], given: ViewMap | None, window: Window | None
    ) -> ViewSpec:
        channels = given.channels if given else None
        if seen and channels is None:
            channels = Counter(one.channels for one in seen).most_common(1)[0][0]
        if given is None:
            seen = [one for one in seen if one.channels == channels]
        for one in seen:
            if len(one.columns) != len(channels or ()):
                raise DataError(
                    f'View "{name}" has the channels {listed(channels or ["of an image or scan"])}, but '
                    f"{one.source} gives {listed(one.columns) or 'frames'}. Name one column for each."
                )
        rate_hz = (given and given.rate_hz) or _common_rate(seen)
        kind, shape = self._form(seen, given, len(channels or ()), rate_hz, window)
        if kind == "series" and math.prod(shape) > MOST_VALUES_IN_A_ROW:
            raise DataError(
                f'View "{name}" would have {shape[0]:,} steps in a window, at {rate_hz:g} Hz. '
                "Check time_unit, or set a lower rate_hz for the view."
            )
        sources = {**(given.sources if given else {}), **{one.source: one.columns for one in reversed(seen)}}
        mapping = ViewMap(
            sources=dict(sorted(sources.items())) if given is None else sources,
            channels=channels or None,
            rate_hz=rate_hz,
            scale=given.scale if given else {},
            kind=kind,
            shape=shape,
        )
        if given is None and channels and len(sources) > 1:
            self.notes.append(
                f'View "{name}" joins {listed(sources)}. Check that their units and axes agree.'
            )
        origin: dict[str, Any] = {"mapping": mapping.model_dump(mode="json", exclude_defaults=True)}
        for one in [one for one in seen if "topic" in one.origin][:1]:
            origin |= {**one.origin, "fields": list(one.columns)}
        if window and seen:
            origin |= {"rate_hz": rate_hz} if rate_hz else {}
            origin["longest_gap_s"] = max(one.longest_gap_s for one in seen)
            origin["longest_repeat_s"] = max(one.longest_repeat_s for one in seen)
        dtype = {"colour": "uint8", "grey": "uint8", "depth": "uint16"}.get(kind, "float32")
        return ViewSpec(
            name=name,
            kind=kind,
            shape=shape,
            dtype=dtype,
            channels=mapping.channels,
            window=window,
            origin=origin,
        )

    def _form(
        self,
        seen: list[Sighting],
        given: ViewMap | None,
        width: int,
        rate_hz: float | None,
        window: Window | None,
    ) -> tuple[Kind, tuple[int, ...]]:
        if width and window:
            return "series", (steps_in(window.length_s, rate_hz or 0), width)
        if width:
            is_score = given and given.kind in ("logits", "probabilities")
            return (given.kind if given and given.kind and is_score else "vector"), (width,)
        if given and given.kind and given.shape:
            return given.kind, given.shape
        kind, shape = Counter(one.form for one in seen if one.form).most_common(1)[0][0]
        kind = (given and given.kind) or kind
        if kind not in IMAGE_KINDS:
            return kind, (given and given.shape) or shape
        factor = min(1.0, getattr(self.options, "image_size", math.inf) / min(shape[:2]))
        sides = (
            given.shape[:2] if given and given.shape else tuple(round(side * factor) for side in shape[:2])
        )
        return kind, (*sides, 3) if kind == "colour" else sides


def _proposed(stream: Stream) -> dict[str, ViewMap]:
    if stream.frames:
        return {"": ViewMap(sources={stream.source: ()})}
    return {
        stem: ViewMap(sources={stream.source: tuple(channels.values())}, channels=tuple(channels))
        for stem, channels in group_columns(stream).items()
    }


def _view_name(stream: Stream, stem: str) -> str:
    source = words(stream.source)
    if stream.is_topic:
        source = [word for word in source if word not in _PLAIN_WORDS] or source
    return "_".join([*source, *(word for word in words(stem) if word not in source)]) or "values"


def _sighting(readings: Readings, view: ViewMap, stem: str, is_timed: bool) -> Sighting:
    frames, columns = readings.stream.frames, readings.columns
    leaves = tuple(column.rpartition(".")[2] for column in columns)
    channels = view.channels or (leaves if len(set(leaves)) == len(leaves) else columns)
    form = (frames.kind, frames.shape) if frames else None
    origin = readings.stream.origin if readings.stream.is_topic else {}
    if not is_timed:
        return Sighting(readings.source, columns, channels, form, origin, stem)
    steps_s = np.diff(readings.stamps_ns) / NS_PER_S
    same = (readings.values[1:] == readings.values[:-1]).all(axis=1)
    repeat_s = np.bincount(np.cumsum(~same), weights=steps_s * same).max(initial=0)
    habits = readings.rate_hz(), float(steps_s.max(initial=0)), float(repeat_s)
    return Sighting(readings.source, columns, channels, form, origin, stem, *habits)


def _common_rate(seen: list[Sighting]) -> float | None:
    """Return the usual rate of the slowest source: a faster one can be thinned, but not the reverse."""
    rates = defaultdict(list)
    for one in seen:
        if one.rate_hz:
            rates[one.source].append(one.rate_hz)
    slowest = min((np.quantile(source, 0.5, method="lower") for source in rates.values()), default=None)
    return slowest and float(f"{slowest:.3g}")


def _wanted(view: ViewMap) -> str:
    return " or ".join(
        f"{listed(columns)} in {source}".removeprefix(" in ").removesuffix(" in *")
        for source, columns in view.sources.items()
    )
