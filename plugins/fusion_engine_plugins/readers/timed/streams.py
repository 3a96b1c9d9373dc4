"""What tables and bags both become before they are cut into rows."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.views import Kind

# The source of a recording that is a single table. In a view's mapping it stands for any table.
ANY_TABLE = "*"
# Stamps past this (March 1973) are taken as calendar time, and others as time since some start.
CALENDAR_NS = 10**8 * NS_PER_S


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())


def key(name: str) -> str:
    """Return the form in which names are compared, so that "Acc X" is "acc_x"."""
    return "_".join(words(name))


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


@dataclass(frozen=True)
class Frames:
    """Images or laser scans, which are decoded only when a row needs them.

    checksums: (N,) equal for equal frames. read: gives the frames of these numbers, in a kind and shape.
    """

    kind: Kind
    shape: tuple[int, ...]
    checksums: np.ndarray
    read: Callable[[np.ndarray, Kind, tuple[int, ...]], Iterator[np.ndarray]]


@dataclass(frozen=True)
class Stream:
    """The N readings of one table or topic, in the order of the file.

    source: the topic, or the sensor's part of the file's name. stamps_ns: None for a table without time.
    columns: name to (N,) float32. left_out: why a column is in no view unless the user names it.
    problems: why a column can't be used; an error only if a view needs it.
    tags: (N,) text for each of label, group, sequence, sensor, split and id that is given; "" for none.
    origin: facts for `ViewSpec.origin`.
    """

    source: str
    stamps_ns: np.ndarray | None
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    tags: dict[str, np.ndarray] = field(default_factory=dict)
    frames: Frames | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        if self.stamps_ns is not None:
            return len(self.stamps_ns)
        return len(next(iter({**self.columns, **self.tags}.values()), ()))

    @property
    def is_topic(self) -> bool:
        return "topic" in self.origin

    def take(self, rows: np.ndarray) -> "Stream":
        return replace(
            self,
            stamps_ns=None if self.stamps_ns is None else self.stamps_ns[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
            tags={role: values[rows] for role, values in self.tags.items()},
        )


@dataclass(frozen=True)
class Recording:
    """Sensors that ran together. `notes` tell of this recording, and `left_out` of whole topics."""

    name: str
    streams: list[Stream]
    label: str | None = None
    group: str | None = None
    split: str | None = None
    notes: tuple[str, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def is_timed(self) -> bool:
        return all(stream.stamps_ns is not None for stream in self.streams)


@dataclass(frozen=True)
class Bundle:
    """Files that are read together: a bag, or tables by their sensor, with what their path says."""

    name: str
    files: dict[str, Path]
    is_bag: bool = False
    label: str | None = None
    group: str | None = None
    split: str | None = None
