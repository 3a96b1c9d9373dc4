"""Looks through all recordings before any is cut, to settle the views, their rates and the window."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import AmbiguousError, DataError, SettingsError, listed, unknown
from fusion_engine.basics.kinds import IMAGE_KINDS, VIEW_KINDS, Kind
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.basics.windows import steps_in
from fusion_engine.data.sound_files import Extent, common_rate_hz, sound_spec
from fusion_engine.data.views import ViewSpec, Window
from fusion_engine_plugins.readers.timed.grouping import group_columns
from fusion_engine_plugins.readers.timed.intervals import Span
from fusion_engine_plugins.readers.timed.leaks import Column, Glimpse, glimpse
from fusion_engine_plugins.readers.timed.matching import Readings, align, find_readings
from fusion_engine_plugins.readers.timed.options import RecordingOptions, ViewMap
from fusion_engine_plugins.readers.timed.sightings import (
    Sighting,
    categories_of,
    constant_texts,
    reconciled,
    sentinels_of,
    sighting,
    units_of,
)
from fusion_engine_plugins.readers.timed.streams import (
    CONSTANT,
    ORDER,
    SLOW_HZ,
    Bundle,
    Recording,
    Stream,
    key,
    words,
)

MOST_VALUES_IN_A_ROW = 1 << 22
_PLAIN_WORDS = ("data", "raw", "image", "compressed", "compresseddepth", "rect")


class Survey:
    """Keeps a few facts of each recording, so that its memory doesn't grow with their length.

    files, spans: by recording. members, own_labels: by bundle. dropped: features to leave out after all.
    counters: how often each column was taken for a clock or counter. clocks: the columns that gave the time.
    """

    def __init__(self, options: RecordingOptions, bundles: int) -> None:
        self.options, self._bundles = options, bundles
        self.sightings: dict[str, list[Sighting]] = defaultdict(list)
        self.glimpses: list[Glimpse] = []
        self.files: dict[str, list[Path]] = {}
        self.spans: dict[str, Span] = {}
        self.members: dict[str, list[str]] = defaultdict(list)
        self.own_labels: dict[str, set[str]] = {}
        self.labels, self.groups, self.counters = Counter[str](), Counter[str](), Counter[Column]()
        self.dropped: dict[Column, str] = {}
        self.clocks: set[str] = set()
        self.label_columns: set[str] = set()
        self.guessed_label: str | None = None
        self.has_texts = False
        self.offered: dict[str, str] = {}
        self.notes: list[str] = []
        self.is_timed = self.is_single_table = True
        self._unpaired: list[str] = []
        self._label_steps = np.zeros(2, np.int64)
        self._lone_tables: dict[Path, dict[frozenset[str], Path]] = defaultdict(dict)

    def add(self, bundle: Bundle, recording: Recording) -> tuple[int, float]:
        """Take note of a recording, and return its number of lines and the seconds that it ran."""
        options = self.options
        views, stems = dict(options.views or {}), {}
        for stream in () if views or options.is_pinned else recording.streams:
            for stem, view in _proposed(stream).items():
                name = _view_name(stream, stem)
                name = name if name not in views else key(f"{stream.source} {stem}")
                views[name], stems[name] = view, stem
        found, _ = find_readings(recording, views, 0.5 if options.is_pinned and options.gaps else 1)
        seconds = 0.0
        if recording.is_timed:
            found = self._in_time(recording, found)
            steps = (np.diff(readings.stamps_ns) / NS_PER_S for readings in found.values())
            seconds = max(
                (np.minimum(step, 10 * np.median(step) + 1).sum() for step in steps if len(step)), default=0
            )
        for name, readings in found.items():
            seen = sighting(readings, views[name], stems.get(name, ""), recording.is_timed, options.sentinels)
            self.sightings[name].append(seen)
        if not (found or recording.is_timed or options.views or options.file_views) and any(
            "label" in s.tags for s in recording.streams
        ):
            self._unpaired.append(recording.name)
        self.is_timed &= recording.is_timed
        self.is_single_table &= len(recording.streams) == 1 and not recording.streams[0].is_topic
        self._note_the_rest(bundle, recording)
        return max(map(len, recording.streams), default=0), seconds

    def _in_time(self, recording: Recording, found: dict[str, Readings]) -> dict[str, Readings]:
        """Return the usable readings in order, and note when the recording ran."""
        gaps = self.options.gaps
        if together := align("", found, gaps, warn=False)[0]:
            first, last = (
                end(int(r.stamps_ns[at]) for r in together.values()) for end, at in ((min, 0), (max, -1))
            )
            self.spans[recording.name] = Span(first, last, recording.streams[0].origin.get("time_unit"))
        # A view on a foreign clock must stay, so that its loss is reported.
        for name in found.keys() - together.keys():
            together |= align("", {name: found[name]}, gaps, warn=False)[0]
        return {name: together[name] for name in found if name in together}

    def _note_the_rest(self, bundle: Bundle, recording: Recording) -> None:
        self.files[recording.name] = list(bundle.files.values())
        self.members[bundle.name].append(recording.name)
        if not self.options.is_pinned and (seen := glimpse(recording, max(self._bundles, len(self.files)))):
            self.glimpses.append(seen)
        self.offered |= recording.left_out
        for stream in recording.streams:
            self.groups.update(stream.tags.get("group", ()))
            if (labels := stream.tags.get("label")) is not None:
                self.labels.update(labels)
                self.own_labels.setdefault(bundle.name, set()).update(set(labels) - {""})
                if not stream.is_topic and stream.stamps_ns is not None:
                    given = labels[np.argsort(stream.stamps_ns, kind="stable")]
                    given = given[given != ""]
                    self._label_steps += [int(np.count_nonzero(given[1:] != given[:-1])), len(given)]
            self.counters.update(
                (stream.source, name) for name, why in stream.left_out.items() if why == ORDER
            )
            self.clocks |= {name for name, role in stream.roles.items() if role == "time"}
            self.label_columns |= {name for name, role in stream.roles.items() if role == "label"}
            self.guessed_label = self.guessed_label or stream.guessed_label
            self.has_texts |= bool(stream.texts)
            prefix = f"{stream.source} " if stream.is_topic else ""
            self.offered |= {
                prefix + name: stream.left_out.get(name, "")
                for name in (*stream.columns, *stream.texts, *stream.left_out)
            }
        if len(bundle.files) == 1 and not bundle.is_bag and len(recording.streams) == 1:
            (file,), (stream,) = bundle.files.values(), recording.streams
            self._lone_tables[file.parent].setdefault(frozenset(stream.features), file)

    def window(self, given: Window | None) -> Window | None:
        """Return the window, with its hop filled in, or None where each line is a sample."""
        chosen = "none" if self.options.file_views else given or self.options.window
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
            or (self.is_single_table and max(rates, default=0) < SLOW_HZ)
        ):
            return None
        changes, lines = self._label_steps
        if self.is_single_table and self.clocks and lines >= 20 and changes > 0.3 * lines:
            raise AmbiguousError(
                f'The label changes from line to line, so windows along "{min(self.clocks)}" mix classes.',
                {
                    "if that column is no clock": {"time": "none"},
                    "if it is, and each line is a sample": {"window": "none"},
                },
            )
        fastest = max(rates, default=SLOW_HZ)
        length_s = 1.0 if fastest >= SLOW_HZ else float(math.ceil(4 / fastest))
        return Window(length_s=length_s, hop_s=length_s)

    def specs(self, window: Window | None) -> list[ViewSpec]:
        """Return the views. Each has in `origin["mapping"]` all that is needed to read it again."""
        given = self.options.views or {}
        self._drop_columns()
        lacking = [name for name in given if name not in self.sightings]
        if not (self.sightings or self.options.file_views) or (lacking and not self.options.is_pinned):
            wanted = "".join(f' for view "{name}" ({_wanted(given[name])})' for name in lacking[:1])
            offered = [
                f"{name} ({why.partition(';')[0]})" if why else name for name, why in self.offered.items()
            ]
            has = f" The data has {listed(offered, 30)}." if offered else ""
            raise DataError(f"No readings were found{wanted}.{has} Name what to use with the option views.")
        self._refuse_idle_keeps()
        if not given:
            self._ask_if_files_are_sensors()
            for name in self._unpaired[:1]:
                raise AmbiguousError(
                    f"{name} holds only labels, and the files' names don't show which rows they are for. "
                    "Put each view's rows in one table.",
                    {"if all tables in a folder describe the same samples": {"files": "{sensor}"}},
                )
            self.sightings = reconciled(self.sightings, self.dropped, self.options.features)
            self._join_formats()
        names = given or sorted(self.sightings)
        return [self._spec(name, self.sightings.get(name, []), given.get(name), window) for name in names]

    def _refuse_idle_keeps(self) -> None:
        named = dict.fromkeys(getattr(self.options, "category_columns", ()), "categories")
        named |= dict.fromkeys(self.options.keep, "keep")
        if self.options.views or not named:
            return
        seen = (one for all_seen in self.sightings.values() for one in all_seen)
        used = {f"_{key(name)}_" for one in seen for c in one.columns for name in (c, f"{one.sensor} {c}")}
        for name, option in named.items():
            if (part := f"_{key(name)}_") not in used and not any(part in column for column in used):
                raise SettingsError(
                    f"{option}: {unknown('column', name, list(self.offered)[:50])}", (option,)
                )

    def _drop_columns(self) -> None:
        """Take `dropped` out of the views, with the columns that were counters in most recordings."""
        sighted = Counter(
            (s.sensor, c) for all_seen in self.sightings.values() for s in all_seen for c in s.columns
        )
        self.dropped |= {
            column: ORDER
            for column, count in self.counters.items()
            if 0 < sighted[column] <= count and not self.options.views
        }
        kept = self.options.features
        self.dropped |= {
            column: CONSTANT
            for column in constant_texts([seen for all_seen in self.sightings.values() for seen in all_seen])
            if column[1] not in kept
        }
        for name, all_seen in list(self.sightings.items()) if self.dropped else ():
            view = (self.options.views or {}).get(name)
            if view is None or (
                not view.channels and all("*" in "".join(n or "*") for n in view.sources.values())
            ):
                rest = (seen.without(self.dropped) for seen in all_seen)
                self.sightings[name] = [seen for seen in rest if seen.columns or seen.form]
        self.sightings = {name: all_seen for name, all_seen in self.sightings.items() if all_seen}

    def _ask_if_files_are_sensors(self) -> None:
        """As separate recordings, tables with nothing in common give samples that lack most views."""
        for files in self._lone_tables.values() if self.options.files is None else ():
            for one, other in combinations(filter(None, files), 2):
                if one.isdisjoint(other):
                    names = files[one].name, files[other].name
                    choices = {"if each folder is one recording": {"files": "{sensor}"}}
                    if all("_" in name for name in names):
                        choices["if names are sensor_recording"] = {"files": "{sensor}_{recording}"}
                        choices["if names are recording_sensor"] = {"files": "{recording}_{sensor}"}
                    raise AmbiguousError(
                        f"{names[0]} and {names[1]} in {files[one].parent} share no column, and their "
                        "names don't show which were recorded together.",
                        choices | {"if each file is a recording by itself": {"files": "{recording}"}},
                    )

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
        for one in seen:
            if len(one.columns) != len(channels or ()):
                raise DataError(
                    f'View "{name}" has the channels {listed(channels or ["of an image or scan"])}, but '
                    f"{one.source} gives {listed(one.columns) or 'frames'}. Name one column for each."
                )
        rate_hz = (given and given.rate_hz) or _common_rate(seen)
        kind, shape = self._form(seen, given, len(channels or ()), rate_hz, window)
        sample_rate_hz = None
        if kind == "audio":
            assert window is not None
            rates = (one.form[1][0] for one in seen if one.form)
            sample_rate_hz = (given and given.sample_rate_hz) or common_rate_hz(rates)
            shape = sound_spec(
                name, [Extent(steps_in(window.length_s, sample_rate_hz), sample_rate_hz)], sample_rate_hz
            ).shape
        if kind == "series" and math.prod(shape) > MOST_VALUES_IN_A_ROW:
            raise DataError(
                f'View "{name}" would have {shape[0]:,} steps in a window, at {rate_hz:g} Hz. '
                "Check time_unit, or set a lower rate_hz for the view."
            )
        sources = {**(given.sources if given else {}), **{one.source: one.columns for one in reversed(seen)}}
        categories = {channel: list[str]() for channel in (given.categories if given else ())}
        renamed = [replace(one, channels=channels or ()) for one in seen]
        categories |= categories_of(renamed)
        mapping = ViewMap(
            sources=dict(sorted(sources.items())) if given is None else sources,
            channels=channels or None,
            rate_hz=rate_hz,
            sample_rate_hz=sample_rate_hz,
            scale=given.scale if given else {},
            kind=kind,
            shape=shape,
            dtype=given.dtype if given and given.kind else "float64" if _is_fine(seen) else "float32",
            sentinels=self._sentinels(name, seen, given),
            units=units_of(renamed, given.units if given else {}),
            categories=tuple(channel for channel in channels or () if channel in categories),
        )
        if given is None and channels and len(sources) > 1:
            self.notes.append(
                f'View "{name}" joins {listed(sources)}. Check that their units and axes agree.'
            )
        origin: dict[str, Any] = {"mapping": mapping.model_dump(mode="json", exclude_defaults=True)}
        for one in [one for one in seen if "topic" in one.origin][:1]:
            origin |= {**one.origin, "fields": list(one.columns)}
        origin |= {"sample_rate_hz": sample_rate_hz} if sample_rate_hz else {}
        if window and seen:
            origin |= {"rate_hz": rate_hz} if rate_hz else {}
            origin["longest_gap_s"] = max(one.longest_gap_s for one in seen)
            origin["longest_repeat_s"] = max(one.longest_repeat_s for one in seen)
        dtype = VIEW_KINDS[kind].dtype or mapping.dtype
        if mapping.sentinels:
            origin["sentinels"] = [list(mapping.sentinels.get(channel, ())) for channel in channels or ()]
        if categories:
            origin["categories"] = [categories.get(channel) for channel in channels or ()]
            named = self.options.features
            origin["kept"] = sorted({at for one in seen for at, c in enumerate(one.columns) if c in named})
        return ViewSpec(
            name=name,
            kind=kind,
            shape=shape,
            dtype=dtype,
            channels=mapping.channels,
            window=window,
            origin=origin,
        )

    def _sentinels(
        self, name: str, seen: list[Sighting], given: ViewMap | None
    ) -> dict[str, tuple[float, ...]]:
        # One new recording is too little to tell an odd sentinel from a real value.
        found = sentinels_of(seen, only_customary=self.options.is_pinned)
        for value in sorted({value for values in found.values() for value in values}):
            channels = listed(channel for channel, values in found.items() if value in values)
            self.notes.append(
                f'View "{name}": {value:g} lies far from the other values of {channels}, and was read as a '
                "gap. To keep it, set sentinels to false."
            )
        known = given.sentinels if given else {}
        return {c: (*known.get(c, ()), *found.get(c, ())) for c in {**known, **found}}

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
    stem = "" if stream.is_topic and stream.texts else stem
    return "_".join([*source, *(word for word in words(stem) if word not in source)]) or "values"


def _is_fine(seen: list[Sighting]) -> bool:
    return any(one.extents.is_fine.get(column) for one in seen for column in one.columns)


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
