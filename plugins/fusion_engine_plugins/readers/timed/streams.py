"""What tables and bags both become before they are cut into rows."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.categories import coded, plain_text
from fusion_engine.basics.errors import DataError
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.views import Kind
from fusion_engine_plugins.readers.timed.spilling import Spilled, kept_like

# The source of a recording that is a single table. In a view's mapping it stands for any table.
ANY_TABLE = "*"
# Stamps past this (March 1973) are taken as calendar time, and others as time since some start.
CALENDAR_NS = 10**8 * NS_PER_S
# Below this rate a table's lines are samples by themselves, and a default window grows to hold readings.
SLOW_HZ = 2.5
# Reasons for leaving a column out that the user may overrule.
RESTORE = "; restore with keep or views"
ORDER = f"a clock or a counter{RESTORE}"
UNUSED_TOPIC = "its topic or table is in no view"
# The role of a column that names files, before the name of their view.
FILES = "view "
SET_BY_CLASS = f"the label in another or a coarser form{RESTORE}"
CONSTANT = f"the same in every row{RESTORE}"
PLACE = f"tells where or when{RESTORE}"


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())


@lru_cache(maxsize=1 << 19)
def key(name: str) -> str:
    """Return the form in which names are compared, so that "Acc X" is "acc_x"."""
    return "_".join(words(name))


@dataclass(frozen=True)
class Frames:
    """Images, laser scans, clouds or blocks of sound, which are decoded only when a row needs them.

    shape: of a frame, or of a second of sound. checksums: (N,) equal for equal frames; NaN for an empty one.
    read: gives the frames of these numbers, in a kind and shape.
    """

    kind: Kind
    shape: tuple[int, ...]
    checksums: np.ndarray
    read: Callable[[np.ndarray, Kind, tuple[int, ...]], Iterator[Any]]


@dataclass(frozen=True)
class Stream:
    """The N readings of one table or topic, in the order of the file.

    source: the topic, or the sensor's part of the file's name. stamps_ns: None for a table without time.
    columns: name to (N,) float64. texts: the columns of text that have no role. A long table's are on disk.
    left_out: why a column is in no view unless the user names it.
    problems: why a column can't be used; an error only if a view needs it.
    units: of the columns whose numbers were typed with one.
    tags: (N,) text for each of label, group, sequence, sensor, split and id that is given; "" for none.
    roles: the columns that gave the time and the tags, to their roles. width: how many columns there are.
    guessed_label: the column of the label, if it has that role only for being the only text.
    lines: how many rows the table has, of which `passed` counts those not here, by reason.
    origin: facts about the source; a topic's go into `ViewSpec.origin`.
    """

    source: str
    stamps_ns: np.ndarray | None
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    texts: dict[str, np.ndarray] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    problems: dict[str, DataError] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    tags: dict[str, np.ndarray] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    guessed_label: str | None = None
    width: int = 0
    lines: int = 0
    passed: Mapping[str, int] = field(default_factory=dict)
    frames: Frames | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        if self.stamps_ns is not None:
            return len(self.stamps_ns)
        return len(next(chain(self.columns.values(), self.texts.values(), self.tags.values()), ()))

    @property
    def is_topic(self) -> bool:
        return "topic" in self.origin

    @property
    def features(self) -> list[str]:
        """The columns of numbers that are in a view unless the user says otherwise."""
        return [name for name in self.columns if name not in self.left_out]

    @property
    def categories(self) -> list[str]:
        """The columns of text that are in a view unless the user says otherwise."""
        return [name for name in self.texts if name not in self.left_out]

    def guess_is_foreign_to(self, classes: set[str]) -> bool:
        """Whether the label is a guess, and half of its values are none of these known classes."""
        if not self.guessed_label or len(classes - {""}) < 2:
            return False
        texts = set(map(plain_text, set(self.tags["label"]))) - {""}
        return 2 * len(texts.intersection(map(plain_text, classes))) <= len(texts)

    def values(self, name: str) -> np.ndarray:
        """Return a column as a view holds it: its numbers, or the codes of its categories."""
        if name in self.texts and name not in self._codes:
            self._codes[name] = kept_like(self.texts[name], coded(np.asarray(self.texts[name])))
        return self._codes[name] if name in self.texts else self.columns[name]

    @cached_property
    def columns_by_key(self) -> dict[str, str]:
        return {key(name): name for name in self.columns}

    @cached_property
    def columns_by_start(self) -> dict[str, list[str]]:
        """The columns of numbers under their first word, their first two, and so on."""
        found = defaultdict(list)
        for start, name in self.columns_by_key.items():
            while start := start.rpartition("_")[0]:
                found[start].append(name)
        return dict(found)

    @cached_property
    def is_spilled(self) -> bool:
        return any(isinstance(values, Spilled) for values in (*self.columns.values(), *self.texts.values()))

    @cached_property
    def all_rows(self) -> np.ndarray:
        return np.arange(len(self))

    @cached_property
    def _codes(self) -> dict[str, np.ndarray]:
        return {}

    def take(self, rows: np.ndarray) -> "Stream":
        return replace(
            self,
            stamps_ns=None if self.stamps_ns is None else self.stamps_ns[rows],
            columns={name: kept_like(values, values[rows]) for name, values in self.columns.items()},
            texts={name: kept_like(values, values[rows]) for name, values in self.texts.items()},
            tags={role: values[rows] for role, values in self.tags.items()},
        )


@dataclass(frozen=True)
class Recording:
    """Sensors that ran together.

    lines: how many rows or messages its files have, of which `passed` counts those in no stream, by reason.
    Where files hold several recordings, the first has these counts and the notes.
    topics: how many a bag has, of which `left_out` names those that are no stream, with the reason.
    """

    name: str
    streams: list[Stream]
    label: str | None = None
    group: str | None = None
    split: str | None = None
    notes: tuple[str, ...] = ()
    lines: int = 0
    passed: Mapping[str, int] = field(default_factory=dict)
    topics: int = 0
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def is_timed(self) -> bool:
        return all(stream.stamps_ns is not None for stream in self.streams)


@dataclass(frozen=True)
class Bundle:
    """Files that are read together: a bag's pieces, or tables by their sensor, with what their path says."""

    name: str
    files: dict[str, Path]
    is_bag: bool = False
    label: str | None = None
    group: str | None = None
    split: str | None = None
    sounds: dict[str, Path] = field(default_factory=dict)
