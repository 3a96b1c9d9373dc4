"""Cuts a recording into the rows of a store."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError, unknown
from fusion_engine.basics.sound_blocks import sound_window
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.basics.windows import Grid, lasting_ns, latest, series_row
from fusion_engine.data.dataset import UNASSIGNED
from fusion_engine.data.plan import Rows
from fusion_engine.data.views import ViewSpec
from fusion_engine_plugins.readers.timed.labelling import Labelling
from fusion_engine_plugins.readers.timed.labels import own_track
from fusion_engine_plugins.readers.timed.layout import SPLITS
from fusion_engine_plugins.readers.timed.ledger import Ledger
from fusion_engine_plugins.readers.timed.matching import Readings, align, find_readings
from fusion_engine_plugins.readers.timed.options import RecordingOptions, ViewMap
from fusion_engine_plugins.readers.timed.spilling import blocks
from fusion_engine_plugins.readers.timed.streams import FILES, UNUSED_TOPIC, Recording, key

_VALUES_AT_ONCE = 1 << 23
# A row's id, or the work on its stamp, takes as much memory as so many numbers.
_CELLS_FOR_A_NAME, _CELLS_FOR_A_STAMP = 16, 8


def view_maps(specs: Sequence[ViewSpec]) -> dict[str, ViewMap]:
    """Return how each view is read. One that wasn't imported from recordings goes by its channels' names."""
    maps = {}
    for spec in specs:
        if mapping := spec.origin.get("mapping") or spec.channels:
            maps[spec.name] = ViewMap.parse(mapping)
    return maps


@dataclass(frozen=True)
class Cutter:
    """Makes rows of `specs`, and enters what becomes of each line or message in a ledger."""

    specs: list[ViewSpec]
    options: RecordingOptions
    labelling: Labelling

    def rows(self, recording: Recording, ledger: Ledger) -> Iterator[Rows]:
        options = self.options
        least = 1 if not options.gaps else 0.5 if options.views else 0
        found, notes = find_readings(recording, view_maps(self.specs), least)
        notes = [*recording.notes, *notes]
        ledger.enter(recording, found)
        has_views = bool(found or options.file_views)
        if not has_views and options.views is None:
            # Every column is left out for a reason of its own, as in a file of positions.
            ledger.rows[False, UNUSED_TOPIC] += sum(s.origin.get("paired", len(s)) for s in recording.streams)
        elif not has_views:
            raise DataError(f"{recording.name} has no readings of any view. {' '.join(notes[:2])}")
        elif options.file_views or self.specs[0].window is None:
            ledger.rows[True, "samples"] += sum(s.origin.get("paired", len(s)) for s in recording.streams)
            yield from self._lines(recording, found, notes)
        else:
            aligned, more = align(recording.name, found, options.gaps)
            heard = {name: [np.zeros((2, 0), np.int64)] for name in aligned}
            if aligned:
                yield from self._windows(recording, aligned, notes + more, heard)
            _enter_rows(ledger, recording, found, aligned, heard)

    def _windows(
        self,
        recording: Recording,
        found: dict[str, Readings],
        notes: list[str],
        heard: dict[str, list[np.ndarray]],
    ) -> Iterator[Rows]:
        """Give the rows, and add to `heard` the starts and ends (2, N) of those that have each view."""
        window = self.specs[0].window
        assert window is not None
        stamps = {name: readings.stamps_ns for name, readings in found.items()}
        grid = Grid.starting(min(own[0] for own in stamps.values()), window.length_s, window.hop_s)
        specs = [spec for spec in self.specs if spec.name in found]
        rates_hz = {spec.name: rate for spec in specs if (rate := spec.origin["mapping"].get("rate_hz"))}
        lasting = lasting_ns(rates_hz, window.length_s)
        end_ns = max(int(stamps[spec.name][-1]) + lasting.get(spec.name, grid.length_ns) for spec in specs)
        stretches = (own[rows] for own in stamps.values() for rows in blocks(len(own), _CELLS_FOR_A_STAMP))
        numbers = np.unique(np.concatenate(list(map(grid.touched, stretches))))
        numbers = numbers[numbers < max(1, grid.closed(end_ns))]
        starts, ends = grid.start(numbers), grid.end(numbers)
        cuts = {spec.name: _cut(found[spec.name], spec, starts, ends) for spec in specs}
        labels = self._labels(recording, starts, ends)
        splits, is_mixed = _window_splits(recording, starts, ends)
        if is_mixed.any():
            notes.append(f"{recording.name}: {is_mixed.sum()} windows that span two splits were left out.")
        recording = _with_only_split(recording)
        size = max(1, _VALUES_AT_ONCE // sum(math.prod(spec.shape) for spec in specs))
        made = 0
        for first in range(0, len(numbers), size):
            count = min(size, len(numbers) - first)
            views = {spec.name: np.zeros((count, *spec.shape), spec.dtype) for spec in specs}
            present = {name: np.zeros(count, bool) for name in views}
            for name, cut in cuts.items():
                for place, row in zip(range(count), cut, strict=False):
                    if row is not None:
                        views[name][place], present[name][place] = row, True
            is_heard = np.any(list(present.values()), axis=0)
            kept = np.flatnonzero(is_heard & ~is_mixed[first : first + count])
            made += int(is_heard.sum())
            for name, mask in present.items():
                heard[name].append(np.stack([starts, ends])[:, first + kept[mask[kept]]])
            yield self._described(
                recording,
                Rows(
                    {name: values[kept] for name, values in views.items()},
                    {name: mask[kept] for name, mask in present.items()},
                    labels=None if labels is None else labels[first + kept],
                    stamp_ns=ends[first + kept],
                    split=None if splits is None else splits[first + kept],
                    notes=tuple(notes),
                ),
                [f"{recording.name}@{(end - grid.origin_ns) / NS_PER_S:.9g}" for end in ends[first + kept]],
            )
        if not made:
            seconds = (end_ns - grid.origin_ns) / NS_PER_S
            why = (
                f"{recording.name} gave no row: its {seconds:.3g} s fill no window of {window.length_s:g} s."
            )
            yield Rows({}, notes=(why,))
        elif silent := int(numbers[-1]) + 1 - made:
            yield Rows(
                {}, notes=(f"{recording.name}: {silent} windows gave no row, as every sensor was silent.",)
            )

    def _labels(self, recording: Recording, starts: np.ndarray, ends: np.ndarray) -> np.ndarray | None:
        told = self.labelling.told.get(recording.name)
        track = (told and told.track) or (None if recording.label else own_track(recording))
        return track.spelled(self.labelling.spellings).longest_in(starts, ends) if track else None

    def _lines(self, recording: Recording, found: dict[str, Readings], notes: list[str]) -> Iterator[Rows]:
        """Give each line as a sample. Tables side by side have been paired already."""
        count, recording = len(recording.streams[0]), _with_only_split(recording)
        stamps = recording.streams[0].stamps_ns if recording.is_timed else None
        order = None if stamps is None else np.argsort(stamps, kind="stable")
        # Many lines for each day are dated samples, and no sequence in time.
        is_sequence = stamps is not None and (2 * len(np.unique(stamps)) > count or count < 4)
        tags, told = self._joined_tags(recording), self.labelling.told.get(recording.name)
        width = sum(stream.width for stream in recording.streams) + _CELLS_FOR_A_NAME
        for block in blocks(count, width) if count else [slice(0, 0)]:
            lines = block if order is None else order[block]
            views = {name: readings.values[lines] for name, readings in found.items()}
            usable = np.any if self.options.gaps else np.all
            present = {name: usable(np.isfinite(values), axis=1) for name, values in views.items()}
            own = {role: values[lines] for role, values in tags.items()}
            views |= {
                role.removeprefix(FILES): names for role, names in own.items() if role.startswith(FILES)
            }
            rows = Rows(views, present, None if recording.label else own.get("label"), notes=tuple(notes))
            if stamps is not None:
                labels = told.track.at(stamps[lines]) if told and told.track else rows.labels
                rows = replace(rows, labels=labels, stamp_ns=stamps[lines] if is_sequence else None)
            yield self._tagged(recording, rows, own, range(count)[block])

    def _tagged(self, recording: Recording, rows: Rows, tags: dict[str, np.ndarray], lines: range) -> Rows:
        if "group" in tags:
            tags["group"] = np.array(
                [self.labelling.groups.get(name, name) for name in tags["group"]], object
            )
        ids = tags["id"] if "id" in tags else [f"{recording.name}:{line + 1}" for line in lines]
        rows = self._described(recording, rows, ids)
        if "sequence" in tags and rows.stamp_ns is None:
            owners = zip(tags.get("group", [""] * len(lines)), tags["sequence"], strict=True)
            rows = replace(
                rows, sequence=np.array([":".join(filter(None, (recording.name, *o))) for o in owners])
            )
        if "group" in tags:
            rows = replace(rows, group=tags["group"].astype(str))
        if "split" in tags:
            rows = replace(rows, split=np.array([_split(name, recording) for name in tags["split"]]))
        return rows

    def _joined_tags(self, recording: Recording) -> dict[str, np.ndarray]:
        tags = dict(recording.streams[0].tags)
        for role, values in (tag for stream in recording.streams[1:] for tag in stream.tags.items()):
            known = tags.get(role, values)
            if role == "label":
                spelled = self.labelling.spellings
                for row in np.flatnonzero((known != values) & (known != "") & (values != "")):
                    if spelled[known[row]] != spelled[values[row]]:
                        raise DataError(
                            f'The tables of {recording.name} differ in their labels: "{known[row]}" and '
                            f'"{values[row]}" in row {row + 1}. Sort them alike, or add ids.'
                        )
            tags[role] = np.where(values != "", values, known)
        return tags

    def _described(self, recording: Recording, rows: Rows, ids: Sequence[str] | np.ndarray) -> Rows:
        count = len(ids)
        labels = [recording.label or ""] * count if rows.labels is None else rows.labels
        is_labelled = rows.labels is not None or recording.label is not None
        return replace(
            rows,
            labels=np.array([self.labelling.spellings[label] for label in labels], dtype=object)
            if is_labelled
            else None,
            sequence=None if rows.stamp_ns is None else np.full(count, recording.name),
            group=None if recording.group is None else np.full(count, recording.group),
            split=np.full(count, _split(recording.split, recording)) if recording.split else rows.split,
            ids=np.array(ids, dtype=str),
        )


def _with_only_split(recording: Recording) -> Recording:
    """Return the recording in the split that all its readings name, if they agree and it has none."""
    splits = {name for stream in recording.streams for name in stream.tags.get("split", ())}
    return replace(recording, split=recording.split or (splits.pop() if len(splits) == 1 else None))


def _cut(
    readings: Readings, spec: ViewSpec, starts: np.ndarray, ends: np.ndarray
) -> Iterator[np.ndarray | None]:
    stamps, windows = readings.stamps_ns, zip(starts.tolist(), ends.tolist(), strict=True)
    if spec.kind == "series":
        return (series_row(stamps, readings.values, start, end, spec.shape[0]) for start, end in windows)
    if spec.kind == "audio":
        return _sound_rows(readings, spec, starts, ends)
    places = [latest(stamps, start, end) for start, end in windows]
    frames = readings.decoded(np.array([place for place in places if place is not None], int), spec)
    return (None if place is None else next(frames) for place in places)


def _sound_rows(
    readings: Readings, spec: ViewSpec, starts: np.ndarray, ends: np.ndarray
) -> Iterator[np.ndarray | None]:
    stamps = readings.stamps_ns
    # The block before a window may reach into it.
    spans = list(map(np.arange, np.maximum(stamps.searchsorted(starts) - 1, 0), stamps.searchsorted(ends)))
    blocks: Iterator[Any] = readings.decoded(np.concatenate([np.zeros(0, int), *spans]), spec)
    for places, start, end in zip(spans, starts.tolist(), ends.tolist(), strict=True):
        sound = sound_window(zip(stamps[places].tolist(), blocks, strict=False), start, end)
        yield sound.row(spec.origin["sample_rate_hz"], spec.shape[0]) if sound else None


def _enter_rows(
    ledger: Ledger,
    recording: Recording,
    found: dict[str, Readings],
    aligned: dict[str, Readings],
    heard: dict[str, list[np.ndarray]],
) -> None:
    """Enter each reading by the furthest that it got in any view."""
    fates = [
        (False, "no usable value"),
        (False, "on another clock"),
        (False, "in no whole window"),
        (True, "readings in windows"),
    ]
    for stream in recording.streams:
        names = [name for name, readings in found.items() if readings.stream is stream]
        if not names:
            ledger.rows[(True, "labels and tags") if stream.tags else (False, UNUSED_TOPIC)] += len(stream)
            continue
        reached = np.any([found[name].with_values(np.all) for name in names], axis=0).astype(np.int8)
        for name in (name for name in names if name in aligned):
            rows, stamps = aligned[name].rows, aligned[name].stamps_ns
            starts, ends = np.concatenate(heard[name], axis=1)
            is_inside = starts.searchsorted(stamps, "right") > ends.searchsorted(stamps, "right")
            reached[rows] = np.maximum(reached[rows], 2 + is_inside)
        ledger.rows.update(dict(zip(fates, np.bincount(reached, minlength=len(fates)).tolist(), strict=True)))


def _window_splits(
    recording: Recording, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return each window's split by the tables' own column, and whether it holds readings of several."""
    held: dict[int, np.ndarray] = {}
    for stream in recording.streams:
        for name in set(stream.tags.get("split", ())) - {""}:
            stamps = np.sort(np.asarray(stream.stamps_ns)[stream.tags["split"] == name])
            code = _split(name, recording)
            held[code] = held.get(code, False) | (stamps.searchsorted(starts) < stamps.searchsorted(ends))
    if not held or recording.split:
        return None, np.zeros(len(starts), bool)
    is_mixed = np.sum(list(held.values()), axis=0) > 1
    if 2 * is_mixed.sum() > max(len(starts), 10):
        raise DataError(
            f"{recording.name}: its split changes within most windows, so test readings would lie among "
            "training ones. Split it in stretches of time, or remove the column."
        )
    return np.select(list(held.values()), list(held), UNASSIGNED), is_mixed


def _split(name: str, recording: Recording) -> int:
    if name and key(name) not in SPLITS:
        raise DataError(f"{recording.name}: {unknown('split', name, SPLITS)}")
    return SPLITS[key(name)] if name else UNASSIGNED
