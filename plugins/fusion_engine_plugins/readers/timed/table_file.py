"""Reads the tables of a bundle as one recording, or as several."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine_plugins.readers.timed.cells import open_cells
from fusion_engine_plugins.readers.timed.columns import read_stream
from fusion_engine_plugins.readers.timed.grouping import is_axis
from fusion_engine_plugins.readers.timed.options import TableOptions
from fusion_engine_plugins.readers.timed.pairing import paired
from fusion_engine_plugins.readers.timed.places import tells_where_or_when
from fusion_engine_plugins.readers.timed.spilling import bytes_in_memory
from fusion_engine_plugins.readers.timed.streams import PLACE, Bundle, Recording, Stream, key

_KEPT_BYTES, _ON_DISK_FOR_ONE_IN_MEMORY = 400 << 20, 10
Read = TypeVar("Read")


class Kept:
    """Keeps what was read while there is room, since an import looks at each file up to three times."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}
        self._room = _KEPT_BYTES

    def get(self, name: Hashable, read: Callable[[], Read], streams: Callable[[Read], list[Stream]]) -> Read:
        if name in self._kept:
            return self._kept[name]
        found = read()
        size = sum(map(_cost, streams(found)))
        # Whatever is read is in memory anyway while it is used, so the first costs nothing more.
        if size < self._room or not self._kept:
            self._kept[name], self._room = found, self._room - size
        return found


def _cost(stream: Stream) -> int:
    """Return its bytes in memory, and a share of those on disk."""
    columns = [*stream.columns.values(), *stream.texts.values()]
    held = sum(map(bytes_in_memory, columns)) + 8 * len(stream) * (len(stream.tags) + 2)
    return held + stream.is_spilled * 8 * len(stream) * len(columns) // _ON_DISK_FOR_ONE_IN_MEMORY


class Tables:
    """Reads table files."""

    def __init__(self, options: TableOptions) -> None:
        self.options, self.kept = options, Kept()

    def stream(self, path: Path, has_label: bool = True) -> Stream:
        options = self.options if has_label else self.options.model_copy(update={"label": "none"})
        return self.kept.get((path, has_label), partial(_read, path, options), lambda stream: [stream])

    def _streams(self, bundle: Bundle) -> list[Stream]:
        """Where one table names its label, the only text of another is no second one."""
        streams = list(map(self.stream, bundle.files.values()))
        named = (s.tags["label"] for s in streams if "label" in s.tags and not s.guessed_label)
        classes = set[str]().union(*named) if any(s.guessed_label for s in streams) else set()
        return [
            _as_sensor(
                self.stream(path, False) if s.guess_is_foreign_to(classes) else s, sensor, self.options
            )
            for s, (sensor, path) in zip(streams, bundle.files.items(), strict=True)
        ]

    def recordings(self, bundle: Bundle) -> list[Recording]:
        """Return the bundle's recording, or several where columns name people or runs."""
        streams = self._streams(bundle)
        notes = tuple(note for stream in streams for note in stream.notes)
        is_timed = all(stream.stamps_ns is not None for stream in streams)
        if len(streams) > 1 and not is_timed:
            streams = paired(bundle.name, streams, self.options.key)
        passed = sum((Counter(stream.passed) for stream in streams), Counter[str]())
        lines = sum(stream.lines for stream in streams)
        whole = Recording(
            bundle.name, streams, bundle.label, bundle.group, bundle.split, notes, lines, passed
        )
        if not is_timed:
            return [whole]
        parts: dict[tuple[str, ...], list[Stream]] = defaultdict(list)
        for stream, path in zip(streams, bundle.files.values(), strict=True):
            for (*owner, sensor), rows in _rows_by(stream, ("group", "sequence", "sensor")).items():
                part = stream if len(rows) == len(stream) else stream.take(rows)
                _refuse_restart(part, path, rows)
                source = key(f"{stream.source} {sensor}") if sensor and part is not stream else stream.source
                parts[tuple(owner)].append(replace(part, source=source))
        if len(parts) > 1 and ("", "") in parts and len(streams) > 1:
            raise DataError(
                f"{bundle.name}: only some readings name their group or sequence. Name it in all."
            )
        return [
            replace(
                whole,
                name=":".join([bundle.name, *filter(None, owner)]) if len(parts) > 1 else bundle.name,
                streams=members,
                group=owner[0] or bundle.group,
                **({"notes": (), "lines": 0, "passed": {}} if place else {}),  # type: ignore[arg-type]
            )
            for place, (owner, members) in enumerate(parts.items())
        ]


def _read(path: Path, options: TableOptions) -> Stream:
    with open_cells(path, options) as cells:
        return read_stream(cells, options)


def _as_sensor(stream: Stream, sensor: str, options: TableOptions) -> Stream:
    """As with a topic, the name of a file with a few bare columns says what they are."""
    if stream.stamps_ns is not None and len(stream.features) <= 3:
        features = [name for name in stream.features if options.features.isdisjoint((name, sensor))]
        places = (name for name in features if tells_where_or_when(f"{sensor}.{name}") and is_axis(name))
        stream = replace(stream, left_out=stream.left_out | dict.fromkeys(places, PLACE))
    return replace(stream, source=sensor)


def _rows_by(stream: Stream, roles: tuple[str, ...]) -> dict[tuple[str, ...], np.ndarray]:
    if not stream.tags.keys() & set(roles):
        return {("",) * len(roles): np.arange(len(stream))}
    rows = defaultdict(list)
    for row, values in enumerate(zip(*(stream.tags.get(r, [""] * len(stream)) for r in roles), strict=True)):
        rows[values].append(row)
    return {values: np.array(numbers) for values, numbers in rows.items()}


def _refuse_restart(stream: Stream, path: Path, rows: np.ndarray) -> None:
    """Sorting would shuffle two recordings into one, where the clock starts again within a file."""
    stamps = stream.stamps_ns
    assert stamps is not None
    breaks = np.flatnonzero(stamps[1:] < stamps[:-1]) + 1
    if 10 * len(breaks) > len(stamps):
        return
    runs = np.split(stamps, breaks)
    for place, earlier, later in zip(breaks, runs, runs[1:], strict=False):
        shared = [((a >= b[0]) & (a <= b[-1])).mean() for a, b in ((earlier, later), (later, earlier))]
        if min(len(earlier), len(later)) >= 10 and max(shared) > 0.9 and min(shared) > 0.1:
            cause = f"{path}: time starts again at row {rows[place] + 1} below the header."
            changed = [
                name
                for name, values in {**stream.texts, **stream.columns}.items()
                if values[place - 1] != values[place]
                and (values[place - len(earlier) : place] == values[place - 1]).all()
            ]
            if changed:
                meanings = {f'if "{name}" tells recordings apart': {"sequence": name} for name in changed[:5]}
                raise AmbiguousError(cause, meanings)
            raise DataError(f"{cause} Give each recording its own file, or a column named sequence.")
