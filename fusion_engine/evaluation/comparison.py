"""What an update changed, in the words and rows that both the terminal and the report show."""

from collections.abc import Callable, Mapping
from typing import Any

from fusion_engine.basics.errors import listed

ROWS = {"test_rows": "Test rows", "new_rows": "New rows", "remembered_rows": "Remembered rows"}
SCORES = {"accuracy": "Accuracy", "coverage": "Coverage", "answered": "Answered"}
HEADER = ["Before → after", "Samples", *SCORES.values()]
HELD_OUT = (
    "Each new or remembered row was scored by a fit without it, before any filter. New rows that "
    "were recorded together flatter each other, so try the model on a later recording too."
)


def learned(update: Mapping[str, Any]) -> str:
    """Return what the update learned from, and which classes and views came or went."""
    changes = {
        "New classes": update["new_classes"],
        "New views": update["added"],
        "Dropped": update["dropped"],
    }
    said = [f"{title}: {listed(names)}." for title, names in changes.items() if names]
    return " ".join([f"Updated with {update['rows']:,} labelled rows.", *said])


def compared(scores: Mapping[str, Any], key: str, percent: Callable[[float | None], str]) -> str:
    return f"{percent(scores['before'][key])} → {percent(scores['after'][key])}"


def table(parts: Mapping[str, Any], percent: Callable[[float | None], str]) -> list[list[str]]:
    """Return a row under `HEADER` for each titled part that has any samples."""
    return [
        [title, f"{scores['samples']:,}", *(compared(scores, key, percent) for key in SCORES)]
        for title, scores in parts.items()
        if scores["samples"]
    ]


def kinds_of_rows(update: Mapping[str, Any]) -> dict[str, Any]:
    return {title: update[key] for key, title in ROWS.items() if update.get(key, {}).get("samples")}
