"""The errors that a user can cause and mend. Each message says where, what was found, and the fix."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any


class FusionError(Exception):
    """A mistake that the user can mend; the command line prints it without a traceback."""


class DataError(FusionError, ValueError):
    """A file, store, array or reading can't be used."""


class AmbiguousError(DataError):
    """A source can be read in several ways.

    choices: what would be true, as in "if it names people", to the reader's options that say so.
    """

    def __init__(self, cause: str, choices: Mapping[str, Mapping[str, Any]]) -> None:
        super().__init__(cause, choices)
        self.cause, self.choices = cause, choices

    def __str__(self) -> str:
        return self.advice()

    def advice(self, prefix: str = "") -> str:
        """Return the cause, and a line to paste for each choice. `prefix` leads to the reader's options."""
        lines = [
            " ".join(
                f"--set {shlex.quote(f'{prefix}{key}={_typed(value)}')}" for key, value in options.items()
            )
            + f"  # {meaning}"
            for meaning, options in self.choices.items()
        ]
        return "\n  ".join([f"{self.cause} Add {'one of these' if len(lines) > 1 else 'this'}:", *lines])


class SettingsError(FusionError, ValueError):
    """A key or option is wrong. `location` is the path of keys that leads to it."""

    def __init__(self, message: str, location: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.location = location


class PluginError(FusionError):
    """A component is absent, broken, or lacks a library or weights that it needs."""


class FusionWarning(UserWarning):
    """The work went on, but the user should know."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Return a message that `name` is no known `what`, with the nearest valid name."""
    by_folded = {choice.casefold(): choice for choice in known}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        return f'Unknown {what} "{name}". Did you mean "{by_folded[nearest[0]]}"?'
    return f'Unknown {what} "{name}". Choose from: {", ".join(sorted(by_folded.values())) or "(none)"}.'


def listed(names: Iterable[object], most: int = 12) -> str:
    """Return the first `most` names, and how many more there are."""
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def _typed(value: Any) -> str:
    """Return a value as YAML, of which JSON is a part."""
    is_word = isinstance(value, str) and re.fullmatch(r"(?!(null|true|false)$)[a-z][\w/-]*", value, re.I)
    return value if is_word else json.dumps(value, ensure_ascii=False)
