"""Turns bags, tables and stores into what a robot would push, and the times at which it would ask."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fusion_engine.basics.errors import DataError, listed
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.basics.windows import Grid, lasting_ns
from fusion_engine.components.importing import choose_reader, open_data, unpacked
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.s3.address import on_disk
from fusion_engine.data.store.layout import is_store
from fusion_engine.data.timeline import in_time_order
from fusion_engine.data.views import ViewSpec
from fusion_engine.model.matching import in_trained_order
from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.manifest import Manifest, SensorEntry

_ROWS_AT_ONCE = 64
_LONGEST_SILENCE_ROWS = 1000


class Event(NamedTuple):
    """A sensor's reading, which is None where it has nothing. Without a sensor, a time to estimate at."""

    stamp_ns: int
    sensor: str | None = None
    reading: Any = None


Recording = tuple[str, Iterable[Event]]


def sensor_spec(entry: SensorEntry, manifest: Manifest) -> ViewSpec:
    known = {key: value for key, value in asdict(entry).items() if key in ViewSpec.model_fields}
    return ViewSpec.parse({**known, "window": manifest.window})


def holds_rows(paths: Sequence[Path], cache: Path | None = None) -> bool:
    """Tell whether these are stores, whose windows are already cut."""
    local = on_disk(paths)
    return len(local) < len(paths) or any(map(is_store, unpacked([*filter(Path.exists, local)], cache)))


def open_recordings(
    paths: Sequence[Path], manifest: Manifest, cache: Path | None = None
) -> Iterator[Recording]:
    """Give each recording's name and its readings in time order, read as the training data was."""
    if len(on_disk(paths)) < len(paths):
        yield from stored_recordings(open_data(paths, cache=cache), manifest)
        return
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")
    paths = unpacked(paths, cache)
    reader, is_cut = choose_reader(paths, manifest.reader), any(map(is_store, paths))
    if not is_cut and not (reader and all(reader.recognises(path) > 0 for path in paths)):
        reader = choose_reader(paths)
    if reader and manifest.format_version == 1:
        reader = reader.model_copy(update=reader.format_1_options)
    if manifest.window is None or is_cut:
        yield from stored_recordings(open_data(paths, reader, cache=cache), manifest)
        return
    if reader is None:
        raise DataError(f"{paths[0]} is no recording. Give a bag, tables of timed readings, or a store.")
    for name, readings in reader.readings(
        paths, [sensor_spec(entry, manifest) for entry in manifest.sensors]
    ):
        yield name, map(Event._make, readings)


def stored_recordings(data: Dataset, manifest: Manifest) -> Iterator[Recording]:
    """Give a data set's sequences. With neither those nor stamps, each row is one by itself."""
    sensors = [entry for entry in manifest.sensors if entry.name in data.views]
    if not sensors:
        wanted = listed(entry.name for entry in manifest.sensors)
        raise DataError(f"The data has the views {listed(data.views)}, but the model reads {wanted}.")
    for entry in sensors:
        spec, trained = data.views[entry.name].spec, sensor_spec(entry, manifest)
        if trained.window and (spec.window, spec.shape) != (trained.window, trained.shape):
            raise DataError(
                f'View "{entry.name}" was not cut into the model\'s windows ({trained.window}, '
                f"shape {trained.shape}). Replay the recording itself."
            )
        if (spec.channels and trained.channels) or trained.kind in ("audio", "points"):
            data = replace(
                data, views={**data.views, entry.name: in_trained_order(data.views[entry.name], trained)}
            )
    sequence = data.sequence
    if sequence is None:
        sequence = np.arange(len(data)) if data.stamp_ns is None else np.zeros(len(data), int)
    names, lengths = np.unique(sequence, return_counts=True)
    order = in_time_order(sequence, data.stamp_ns, len(data))
    for name, rows in zip(names, np.split(order, np.cumsum(lengths)[:-1]), strict=True):
        stamps_ns = np.arange(len(rows)) * NS_PER_S if data.stamp_ns is None else data.stamp_ns[rows]
        yield str(name), _rows(data, rows, stamps_ns, [entry.name for entry in sensors])


def _rows(data: Dataset, rows: np.ndarray, stamps_ns: np.ndarray, names: list[str]) -> Iterator[Event]:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[start : start + _ROWS_AT_ONCE]
        values = {name: data.views[name].read(part) for name in names}
        for index, row in enumerate(part):
            for name in names:
                reading = values[name][index] if data.views[name].present[row] else None
                yield Event(int(stamps_ns[start + index]), name, reading)


def with_estimates(events: Iterable[Event], live: LiveFusion) -> Iterator[Event]:
    """Add an estimate at each row's stamp: after each distinct stamp, or at the end of each window."""
    if live.window is None:
        last_ns = None
        for event in events:
            if last_ns is not None and event.stamp_ns != last_ns:
                yield Event(last_ns)
            last_ns = event.stamp_ns
            yield event
        if last_ns is not None:
            yield Event(last_ns)
        return
    rates_hz = {entry.name: entry.origin.get("rate_hz") for entry in live.manifest.sensors}
    lasting = lasting_ns({name: rate for name, rate in rates_hz.items() if rate}, live.window["length_s"])
    grid, row, covered_ns = None, 0, 0
    for event in events:
        if grid is None:
            grid, covered_ns = Grid.starting(event.stamp_ns, **live.window), event.stamp_ns
        if event.stamp_ns >= grid.end(row):
            closed = int(grid.closed(event.stamp_ns))
            yield from (Event(grid.end(k)) for k in range(row, min(closed, row + _LONGEST_SILENCE_ROWS)))
            row = closed
        covered_ns = max(covered_ns, event.stamp_ns + lasting.get(str(event.sensor), 1))
        yield event
    if grid is not None:
        yield from (Event(grid.end(k)) for k in range(row, max(int(grid.closed(covered_ns)), 1)))
