"""Finds the sample that a key names. Either may be a path, with or without its folders and its extension."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

_EXTENSION = re.compile(r"(?<=[^/])\.[A-Za-z][A-Za-z0-9]{1,3}$")


def as_key(value: Any) -> str:
    """Return an id as text, with forward slashes, and a whole number without a point."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return re.sub(r"^(\./)+", "", text.strip().replace("\\", "/"))


class KeyIndex:
    """Some samples' ids, as `as_key` gives them."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._whole: dict[str, list[int]] = defaultdict(list)
        self._stems: dict[str, list[int]] = defaultdict(list)
        self._endings: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(ids):
            self._whole[name].append(row)
            endings = _endings(name)
            if (stem := _EXTENSION.sub("", name)) != name:
                self._stems[stem].append(row)
                endings += _endings(stem)
            for ending in endings:
                self._endings[ending].append(row)

    def find(self, key: str) -> list[int]:
        """Return the samples whose id is `key`, else those whose id ends with it, else that it ends with.

        Paths whose folders differ never match, so dog/1.png is not taken for cat/1.png.
        """
        if found := self._whole.get(key) or self._stems.get(key) or self._endings.get(key):
            return found
        for ending in _endings(key):
            stem = _EXTENSION.sub("", ending)
            if found := self._whole.get(ending) or self._stems.get(ending) or self._whole.get(stem):
                return found
        return []


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
