"""The errors that a user can cause and mend. Each message says where, what was found, and the fix."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class FusionError(Exception):
    """A mistake that the user can mend; the command line prints it without a traceback."""


class DataError(FusionError, ValueError):
    """A file, store, array or reading can't be used."""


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
