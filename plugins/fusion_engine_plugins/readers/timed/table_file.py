"""Reads tables as streams: which column is the time, the label, or a sensor's."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from fusion_engine.basics.errors import DataError, unknown
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine_plugins.readers.timed.cells import Cells, open_cells
from fusion_engine_plugins.readers.timed.clock import UNIT_WORDS, read_times
from fusion_engine_plugins.readers.timed.options import TableOptions
from fusion_engine_plugins.readers.timed.streams import ANY_TABLE, Bundle, Recording, Stream, key

_KEPT_BYTES = 200 << 20
_NUMBERED = "(_?(id|name|index|idx|code|number|no|num))?"
_TIME_WORDS = "(_?(" + "|".join([*UNIT_WORDS, "utc", "unix", "epoch", "elapsed"]) + "))*"
# For each role, the names that give a column that role, the surest first.
_ROLES = {
    "time": [
        f"((unix|utc|epoch|elapsed|sensor|header)_?)?{name}{_TIME_WORDS}"
        for name in (
            "(time_?)?stamp",
            "date_?time",
            "time",
            "ts",
            "t_(s|ms|us|ns)",
            "(seconds|millis|micros|nanos)",
            "date",
        )
    ],
    "label": [
        name + ending
        for name in ("labels?", "class", "target", "activity", "terrain", "category", "gt", "ground_truth")
        for ending in ("", "_(name|label|type)", _NUMBERED)
    ],
    "group": [name + _NUMBERED for name in ("group", "subject", "participant", "person", "user", "patient")],
    "sequence": [
        name + _NUMBERED for name in ("sequence", "recording", "run", "trial", "session", "episode")
    ],
    "sensor": [name + _NUMBERED for name in ("sensor", "device")],
    "split": ["split", "subset"],
    "id": ["id", "(sample|row)_?id", "(file|sample)_?name"],
}
_COUNTER = re.compile(
    r"unnamed(_\d+)?|index(_level_\d+)?|idx|seq|row|sample|frame|counter"
    r"|(row|frame|sample|line|record)_?(id|no|nr|num|number|idx|index)"
)
_PLACE = re.compile(
    r"((gps|gnss|utm|fix)_)?(lat|lon|lng|latitude|longitude|altitude|easting|northing|heading)(_(deg|m))?"
)
_NO_TAG = frozenset(("", "nan", "n/a", "#n/a", "null"))


class Tables:
    """Reads table files, and keeps the small ones: an import looks at each up to three times."""

    def __init__(self, options: TableOptions) -> None:
        self.options = options
        self._kept: dict[Path, Stream] = {}
        self._room = _KEPT_BYTES

    def stream(self, path: Path) -> Stream:
        if path in self._kept:
            return self._kept[path]
        with open_cells(path, self.options) as cells:
            stream = _stream(cells, self.options)
        size = len(stream) * (4 * len(stream.columns) + 64 * len(stream.tags) + 8)
        if size < self._room:
            self._kept[path], self._room = stream, self._room - size
        return stream

    def recordings(self, bundle: Bundle) -> list[Recording]:
        """Return the bundle's recording, or several where columns name people or runs."""
        streams = [replace(self.stream(path), source=sensor) for sensor, path in bundle.files.items()]
        notes = tuple(note for stream in streams for note in stream.notes)
        whole = Recording(bundle.name, streams, bundle.label, bundle.group, bundle.split, notes)
        if not whole.is_timed:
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
                notes=notes if place == 0 else (),
            )
            for place, (owner, members) in enumerate(parts.items())
        ]


def _stream(cells: Cells, options: TableOptions) -> Stream:
    roles = _roles(cells, options)
    time = roles.pop("time", None)
    others = [name for name in cells.names if name not in (time, *roles.values())]
    columns, problems = cells.numbers(others)
    texts = [name for name in others if name not in columns]
    tags = {role: _tidied(cells.texts(name)) for role, name in roles.items()}
    used = [f'"{name}" is the {role}' for role, name in {"time": time, **roles}.items() if name]
    notes = [f"Of the columns, {', '.join(used)}."] if used else []
    if time is None and "label" not in tags and len(texts) == 1 and options.label is None:
        values = _tidied(cells.texts(texts[0]))
        if 2 * len(set(values)) <= len(values):
            tags["label"] = values
            notes.append(f'The labels are from "{texts.pop()}", the only column of text.')
    left_out = dict.fromkeys(texts, "text")
    for name, values in columns.items():
        if np.isnan(values).all() and name not in problems:
            left_out[name] = "empty"
        elif _COUNTER.fullmatch(name) or (time is None and _counts_rows(values)):
            left_out[name] = "row numbers"
        elif time and _PLACE.fullmatch(name):
            left_out[name] = "tells where or when"
        elif any(re.fullmatch(form, name) for role in _ROLES for form in _ROLES[role] if role != "sensor"):
            left_out[name] = "named like a time, label or id"
    origin = {"headings": cells.headings}
    stream = Stream(ANY_TABLE, None, columns, left_out, problems, tags, origin=origin, notes=tuple(notes))
    if time is None:
        if options.rate_hz is None:
            return stream
        return replace(
            stream, stamps_ns=np.rint(np.arange(cells.rows) * NS_PER_S / options.rate_hz).astype(int)
        )
    stamps = read_times(cells, time, options, date="date" if "date" in others else None)
    stream = replace(stream, stamps_ns=stamps.filled(0))
    if lacking := cells.rows - stamps.count():
        if lacking == cells.rows:
            raise DataError(f'{cells.path}: the column "{time}" is empty. Fill it in, or set time: none.')
        notes.append(f"{cells.path.name}: {lacking} rows without a time were left out.")
        return replace(stream.take(~np.ma.getmaskarray(stamps)), notes=tuple(notes))
    return stream


def _roles(cells: Cells, options: TableOptions) -> dict[str, str]:
    roles: dict[str, str] = {}
    # A column that a view names is a sensor's, whatever it is called.
    taken = {
        key(name) for view in (options.views or {}).values() for n in view.sources.values() for name in n
    }
    taken |= {key(getattr(options, role, None) or "") for role in _ROLES}
    for role, forms in _ROLES.items():
        chosen = getattr(options, role, None)
        if chosen is None:
            if role == "label" and not {"x", "z"} & set(cells.names) and "time" not in roles:
                forms = [*forms, "y"]
            if role == "time" and "t" in cells.names and _rises(cells, "t"):
                forms = [*forms, "t"]
            found = (name for form in forms for name in cells.names if re.fullmatch(form, name))
            if name := next((name for name in found if name not in taken), None):
                roles[role] = name
        elif key(chosen) in cells.names and chosen != "none":
            roles[role] = key(chosen)
        elif chosen != "none" and role != "label" and not options.is_pinned:
            raise DataError(f"{cells.path}: {unknown(f'{role} column', chosen, cells.names)}")
    if "sensor" in roles and ("time" not in roles or cells.numbers([roles["sensor"]])[0]):
        name = roles.pop("sensor")
        if "time" in roles and name.endswith("id"):
            roles["sensor"] = name
    return roles


def _counts_rows(values: np.ndarray) -> bool:
    """Under any name, a row's number gives away the labels of a sorted table."""
    return len(values) >= 10 and bool((np.diff(values) == 1).all())


def _rises(cells: Cells, name: str) -> bool:
    """A column called t is as likely a temperature, unless it keeps rising."""
    steps = np.diff(np.ma.compressed(cells.select([f"try_cast({cells.number_sql(name)} AS DOUBLE)"])[0]))
    return bool(10 * np.count_nonzero(steps < 0) < np.count_nonzero(steps > 0))


def _tidied(texts: np.ndarray) -> np.ndarray:
    """Return the cells with one object for each distinct text, and "" for every way to leave one empty."""
    tidy = {
        text: "" if text.casefold() in _NO_TAG else re.sub(r"(?<=\d)\.0+$", "", text) for text in set(texts)
    }
    return np.array([tidy[text] for text in texts], dtype=object)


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
            raise DataError(
                f"{path}: time starts again at row {rows[place] + 1} below the header. Give each recording "
                "its own file, or name the column that tells them apart with the option sequence."
            )
