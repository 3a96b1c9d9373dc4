"""Labels in time: from a column or topic, or from a table of intervals."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine_plugins.readers.timed.cells import open_cells
from fusion_engine_plugins.readers.timed.clock import UNIT_WORDS, read_times
from fusion_engine_plugins.readers.timed.options import TableOptions
from fusion_engine_plugins.readers.timed.streams import CALENDAR_NS, Recording, key, listed

_NAMED_FOR_LABELS = re.compile("label|annotation|segment|interval|truth", re.IGNORECASE)
_HEADINGS = {"recording": "recording", "start": "start", "end": "end", "stop": "end", "label": "label"}


@dataclass(frozen=True)
class Track:
    """Each label holds from its stamp until the next; "" for none."""

    stamps_ns: np.ndarray
    labels: np.ndarray

    def longest_in(self, starts_ns: np.ndarray, ends_ns: np.ndarray) -> np.ndarray:
        """Return the label that holds for longest in each window. A tie goes to the first by name."""
        changes = np.concatenate([[True], self.labels[1:] != self.labels[:-1]])
        stamps = np.concatenate([[min(starts_ns[0], self.stamps_ns[0])], self.stamps_ns[changes]])
        labels = np.concatenate([[""], self.labels[changes]])
        best, longest = np.full(len(starts_ns), "", dtype=object), np.zeros(len(starts_ns), np.int64)
        edges = np.stack([starts_ns, ends_ns])
        spell = np.searchsorted(stamps, edges, "right") - 1
        for label in [*sorted(set(labels) - {""}), ""]:
            holds = labels == label
            before = np.concatenate([[0], np.cumsum(np.diff(stamps) * holds[:-1])])
            until_start, until_end = before[spell] + holds[spell] * (edges - stamps[spell])
            best[until_end - until_start > longest] = label
            longest = np.maximum(longest, until_end - until_start)
        return best


def own_track(recording: Recording) -> Track | None:
    """Return the labels that the recording's columns or topics give."""
    streams = [stream for stream in recording.streams if "label" in stream.tags]
    if not streams:
        return None
    stamps = np.concatenate([stream.stamps_ns for stream in streams])
    order = np.argsort(stamps, kind="stable")
    return Track(stamps[order], np.concatenate([stream.tags["label"] for stream in streams])[order])


class LabelTable:
    """Rows of recording, start, end and label. Times are from the recording's start, or on the calendar."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[str, list[tuple[int | None, int | None, str]]] = defaultdict(list)
        if not path.is_file():
            raise DataError(f"The label table {path} does not exist. Check the path.")
        options = TableOptions()
        with open_cells(path, options) as cells:
            columns = label_columns(cells.names)
            if not _gives_labels(columns):
                found = listed(cells.names)
                raise DataError(f"{path} has the columns {found}, but needs recording, start, end and label.")
            starts, ends = (
                read_times(cells, columns[c], options, unit="s").tolist()
                if c in columns
                else [None] * cells.rows
                for c in ("start", "end")
            )
            names = cells.texts(columns["recording"]) if "recording" in columns else [""] * cells.rows
            for row, label in enumerate(cells.texts(columns["label"])):
                start, end = starts[row], ends[row]
                if start is not None and end is not None and end <= start:
                    raise DataError(f"{cells.where(row, columns['end'])}: the end must be after the start.")
                self.rows[_plain(names[row])].append((start, end, label))

    def assign(self, names: list[str]) -> dict[str, str]:
        """Return for each recording the table's name for it: its path, or the end of that."""
        known = {}
        for name in names:
            parts = _plain(name).split("/")
            endings = ["/".join(parts[place:]) for place in range(len(parts) + 1)]
            longer = (entry for entry in self.rows if entry.endswith(f"/{endings[0]}"))
            if (entry := next((e for e in endings if e in self.rows), next(longer, None))) is not None:
                known[name] = entry
        for entry, count in Counter(known.values()).most_common(1):
            if count > 1:
                rivals = listed(name for name in known if known[name] == entry)
                raise DataError(f'{self.path}: the recording "{entry}" may be {rivals}. Give its whole path.')
        return known

    def track(self, entry: str, first_ns: int) -> Track:
        def placed(time: int) -> int:
            return time if time > CALENDAR_NS else first_ns + time

        never = np.iinfo(np.int64).max
        spells = sorted(
            (placed(start or 0), never if end is None else placed(end), label)
            for start, end, label in self.rows[entry]
        )
        stamps, labels = [spells[0][0]], [""]
        for start, end, label in spells:
            if start >= stamps[-1]:
                stamps, labels = [*stamps, start, end], [*labels, label, ""]
            elif label == labels[-2]:
                stamps[-1] = max(stamps[-1], end)
            else:
                raise DataError(f'{self.path}: "{labels[-2]}" and "{label}" overlap in "{entry}". Mend one.')
        count = len(stamps) - (stamps[-1] == never)
        return Track(np.array(stamps[:count]), np.array(labels[:count], dtype=object))


def label_columns(names: list[str]) -> dict[str, str]:
    """Return the columns that make a table one of labels, by their part: "Start (s)" is the start."""
    found = {}
    for name in names:
        head, *rest = name.split("_")
        if head in _HEADINGS and all(word in UNIT_WORDS or word in ("time", "name") for word in rest):
            found[_HEADINGS[head]] = name
    return found


def _gives_labels(columns: dict[str, str]) -> bool:
    """Without times a label is for a whole recording, and without a recording for the only one."""
    return "label" in columns and ("recording" in columns or {"start", "end"} <= columns.keys())


def _plain(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    is_file = path.suffix.lower() in (".csv", ".tsv", ".parquet", ".bag", ".db3", ".mcap")
    return "/".join(filter(None, map(key, (path.with_suffix("") if is_file else path).parts)))


def spellings(counts: Counter[str]) -> dict[str, str | int | None]:
    """Return each label as it is stored: its commonest spelling, and a number if all are whole numbers."""
    usual: dict[str, str] = {}
    stored: dict[str, str | int | None] = {}
    for label, _ in counts.most_common():
        plain = unicodedata.normalize("NFKC", label).strip("\0. ")
        # Among letters or symbols, A and a are two classes.
        form = plain.casefold() if len(plain) > 2 else plain or label
        stored[label] = usual.setdefault(form, unicodedata.normalize("NFC", label)) or None
    names = [str(name) for name in set(stored.values()) - {None}]
    if all(
        name.removeprefix("-").isdecimal() and str(int(name)) == name and len(name) < 19 for name in names
    ):
        stored = {label: name and int(name) for label, name in stored.items()}
    return stored | {"": None}


def is_label_table(path: Path) -> bool:
    """Whether a table is named for labels, and has their columns."""
    try:
        if not _NAMED_FOR_LABELS.search(path.name):
            return False
        with open_cells(path, TableOptions()) as cells:
            return _gives_labels(label_columns(cells.names))
    except DataError:
        return False
