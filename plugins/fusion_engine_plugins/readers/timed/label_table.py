"""A table beside the recordings that gives their labels, perhaps in intervals, their people or split."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from fusion_engine.basics.errors import DataError, listed
from fusion_engine.data.account import Tally
from fusion_engine_plugins.readers.timed.cells import Cells, open_cells
from fusion_engine_plugins.readers.timed.clock import UNIT_WORDS
from fusion_engine_plugins.readers.timed.columns import read_stream, tidied
from fusion_engine_plugins.readers.timed.intervals import Span, Times, place_intervals, read_interval_times
from fusion_engine_plugins.readers.timed.labels import Track
from fusion_engine_plugins.readers.timed.options import RecordingOptions, TableOptions
from fusion_engine_plugins.readers.timed.streams import key
from fusion_engine_plugins.readers.timed.table_text import TABLES, unpacked_name

NAMED_FOR_LABELS = re.compile("label|annotation|segment|interval|truth", re.IGNORECASE)
_HEADINGS = {
    "recording": re.compile("recording"),
    "start": re.compile("start|begin|onset|from|(t|time)_?0"),
    "end": re.compile("end|stop|offset|finish|until|to|(t|time)_?1"),
    "duration": re.compile("duration|length"),
    "label": re.compile("label"),
}
_TIMES = ("start", "end", "duration")
_FILLERS = frozenset((*UNIT_WORDS, "time", "t", "at", "name", "m", "mm", "ss", "hh"))


@dataclass(frozen=True)
class Told:
    """What the tables say of one recording. `more` holds their other columns that have one value for it."""

    track: Track | None = None
    label: str | None = None
    group: str | None = None
    split: str | None = None
    more: Mapping[str, str] | None = None


class LabelTable:
    """Rows that each name a recording, and perhaps an interval in it."""

    def __init__(self, path: Path, options: RecordingOptions) -> None:
        self.path, self._options = path, options
        shared = options.model_dump(include={"label", "group", "encoding", "decimal", "time_format"})
        reading = TableOptions(**shared, time="none", sequence="none")
        with open_cells(path, reading) as cells:
            self._read(cells, reading)
        self.used_rows = 0

    def _read(self, cells: Cells, options: TableOptions) -> None:
        self.names, self._lines, self._passed = cells.names, cells.lines, cells.passed
        self.roles = {name: part for part, name in _columns(cells.names).items()}
        if options.label:
            self.roles = {name: part for name, part in self.roles.items() if part != "label"}
        for name, role in read_stream(cells, options).roles.items():
            if name not in self.roles and role in {"label", "group", "split"} - {*self.roles.values()}:
                self.roles[name] = role
        self.cells = {name: tidied(cells.texts(name)) for name in cells.names}
        # A journey has a "from" and a "to" as well.
        self.roles = {
            name: part
            for name, part in self.roles.items()
            if part not in _TIMES or re.search(r"\d", "".join(self.cells[name][:99]))
        }
        self._times: dict[str, Times] = {
            part: read_interval_times(cells, name, options)
            for name, part in self.roles.items()
            if part in _TIMES
        }
        if "duration" in self._times:
            self._times["end"] = self._times["start"].after(self._times.pop("duration"))

    def column(self, role: str) -> np.ndarray | None:
        return next((self.cells[name] for name, part in self.roles.items() if part == role), None)

    def find_recordings(self, aliases: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
        """Return the rows for each recording, which may go by its name or its files'."""
        if "recording" not in self.roles.values():
            known = {ending for names in aliases.values() for name in names for ending in _endings(name)}
            naming = {
                name: len(known & {_plain(cell) for cell in cells if cell})
                for name, cells in self.cells.items()
                if name not in self.roles
            }
            if 2 * max(naming.values(), default=0) >= min(len(aliases), len(next(iter(self.cells.values())))):
                self.roles[max(naming, key=naming.__getitem__)] = "recording"
            elif len(self._times) < 2:
                return {}
        rows: dict[str, list[int]] = defaultdict(list)
        names = self.column("recording")
        for row in range(len(next(iter(self.cells.values())))):
            rows["" if names is None else _plain(names[row])].append(row)
        longer = {ending: entry for entry in rows for ending in _endings(entry)[1:]}
        found = {}
        for name, forms in aliases.items():
            entries = [
                e for form in forms for e in [*_endings(form), longer.get(_plain(form)), ""] if e in rows
            ]
            if entries:
                found[name] = entries[0]
        for entry, count in Counter(found.values()).most_common(1):
            if count > 1:
                rivals = listed(name for name in found if found[name] == entry)
                raise DataError(f'{self.path}: the recording "{entry}" may be {rivals}. Give its whole path.')
        self.entries, self.strangers = list(rows), sorted(rows.keys() - set(found.values()))
        self.used_rows = sum(len(rows[entry]) for entry in found.values())
        return {name: rows[entry] for name, entry in found.items()}

    def tell(
        self, rows: dict[str, list[int]], spans: Mapping[str, Span], told: dict[str, Told], labels: bool
    ) -> None:
        """Add to `told` what these rows say of each recording; their labels only if `labels`."""
        if not labels:
            self.roles = {name: part for name, part in self.roles.items() if part not in ("label", *_TIMES)}
        cells = self.column("label")
        tracks = {}
        if cells is not None and self._times:
            tracks = place_intervals(self.path, self._times, cells, rows, spans, self._options)
        for name, own in rows.items():
            parts = ("group", "split") if tracks else ("group", "split", "label")
            said = {part: value for part in parts if (value := self._one(part, name, own))}
            more = {
                column: values[own[0]]
                for column, values in self.cells.items()
                if column not in self.roles and len(set(values[own])) == 1
            }
            before = told.get(name, Told())
            told[name] = replace(
                before, **said, track=tracks.get(name, before.track), more={**(before.more or {}), **more}
            )

    def _one(self, role: str, name: str, rows: list[int]) -> str | None:
        column = self.column(role)
        values = {} if column is None else {cell.casefold(): cell for cell in column[rows] if cell}
        if len(values) > 1:
            raise DataError(
                f'{self.path} gives "{name}" more than one {role}: {listed(values.values())}. Keep one.'
            )
        return next(iter(values.values()), None)

    def tallies(self) -> list[Tally]:
        used = defaultdict(list)
        for name, role in self.roles.items():
            used[role].append(name)
        rest = [name for name in self.names if name not in self.roles]
        rows = len(next(iter(self.cells.values())))
        passed = {**self._passed, "it names a recording that isn't here": rows - self.used_rows}
        return [
            Tally("column", str(self.path), len(self.names), used, {"in a table of labels": rest}),
            Tally("row", str(self.path), self._lines, {"labels and tags": self.used_rows}, passed),
        ]


def _columns(names: list[str]) -> dict[str, str]:
    """Return the columns that make a table one of labels, by their part: "Start (s)" is the start."""
    cores = {name: "_".join(word for word in name.split("_") if word not in _FILLERS) for name in names}
    found = {
        part: name
        for part, form in _HEADINGS.items()
        for name in reversed(names)
        if form.fullmatch(cores[name]) or form.fullmatch(name)
    }
    # Without a start, an offset or a duration is some fact about the recording.
    if "start" not in found and not re.match("end|stop", found.get("end", "")):
        found.pop("end", None)
    if "start" not in found or "end" in found:
        found.pop("duration", None)
    return found


def _plain(name: str) -> str:
    path = PurePosixPath(unpacked_name(name.replace("\\", "/")))
    is_file = path.suffix.lower() in (*TABLES, ".bag", ".db3", ".mcap")
    return "/".join(filter(None, map(key, (path.with_suffix("") if is_file else path).parts)))


def _endings(name: str) -> list[str]:
    parts = _plain(name).split("/")
    return ["/".join(parts[place:]) for place in range(len(parts))]


def is_label_table(path: Path, options: TableOptions | None = None) -> bool:
    """Whether a table is named for labels, and has a recording's name or an interval on each row."""
    try:
        if not NAMED_FOR_LABELS.search(path.name):
            return False
        with open_cells(path, options or TableOptions()) as cells:
            columns = _columns(cells.names).keys()
            return {"recording", "label"} <= columns or (
                "start" in columns and bool({"end", "duration"} & columns)
            )
    except DataError:
        return False
