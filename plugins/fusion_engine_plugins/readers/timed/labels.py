"""Labels in time, and the ways in which people spell one name."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusion_engine_plugins.readers.timed.streams import Recording


@dataclass(frozen=True)
class Track:
    """Each label holds from its stamp until the next; "" for none."""

    stamps_ns: np.ndarray
    labels: np.ndarray

    def at(self, stamps_ns: np.ndarray) -> np.ndarray:
        return np.concatenate([[""], self.labels])[np.searchsorted(self.stamps_ns, stamps_ns, "right")]

    def spelled(self, stored: Mapping[str, Any]) -> "Track":
        """Return the track with one spelling for the labels that are `stored` as one class."""
        usual = {
            label: str(name) for label, name in stored.items() if name is not None and str(name) in stored
        }
        return Track(self.stamps_ns, np.array([usual.get(label, label) for label in self.labels], object))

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
    labels = np.concatenate([stream.tags["label"] for stream in streams])
    if (stamps[1:] < stamps[:-1]).any():
        order = np.argsort(stamps, kind="stable")
        stamps, labels = stamps[order], labels[order]
    changes = np.concatenate([[True], labels[1:] != labels[:-1]])[: len(labels)]
    return Track(stamps[changes], labels[changes])


def one_spelling(counts: Counter[str], shortest: int = 0) -> dict[str, str]:
    """Return each name in its commonest spelling: Ann and ann are one, unless shorter than `shortest`."""
    usual: dict[str, str] = {}
    spelled = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name.isupper(), len(name))):
        plain = unicodedata.normalize("NFKC", name).strip("\0. ")
        form = plain.casefold() if len(plain) >= shortest else plain
        spelled[name] = usual.setdefault(form or name, unicodedata.normalize("NFC", name))
    return spelled


def spellings(counts: Counter[str]) -> dict[str, str | int | None]:
    """Return each label as it is stored: its commonest spelling, and a number if all are whole numbers."""
    # Among letters or symbols, A and a are two classes.
    stored: dict[str, str | int | None] = {a: b or None for a, b in one_spelling(counts, shortest=3).items()}
    names = [str(name) for name in set(stored.values()) - {None}]
    if all(
        name.removeprefix("-").isdecimal() and str(int(name)) == name and len(name) < 19 for name in names
    ):
        stored = {label: name and int(name) for label, name in stored.items()}
    return stored | {"": None}
