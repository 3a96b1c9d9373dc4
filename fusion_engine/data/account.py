"""What became of each file, variable, topic, column and row of a source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from fusion_engine.basics.errors import PluginError, listed

Unit = Literal["file", "variable", "topic", "column", "row", "sample"]
# The role of a row that is one sample. The importer checks that it was given as many.
SAMPLE = "sample"
# Their names, or for things without names their number.
Items = Sequence[str] | int
# A store's account: unit to its `total`, `used` and `left_out`. Those two map a role or reason to the
# `count` and the first `names`.
Account = dict[str, dict[str, Any]]

_MOST_NAMES = {"used": 50, "left_out": 1000}


@dataclass(frozen=True)
class Tally:
    """The `total` things of one unit in one place, such as a file's columns.

    used: a role, such as "label" or "view acc", to the things that have it.
    left_out: a reason, with any option that restores them, to the things that it applies to.
    Count `total` at the source, and not from the other two: the importer checks that they add up to it.
    """

    unit: Unit
    place: str
    total: int
    used: Mapping[str, Items] = field(default_factory=dict)
    left_out: Mapping[str, Items] = field(default_factory=dict)


def add_up(account: Account, tallies: Iterable[Tally]) -> Account:
    """Add `tallies` to `account` and return it, or refuse one whose parts don't make its total."""
    for tally in tallies:
        sides = {"used": tally.used, "left_out": tally.left_out}
        used, left_out = (sum(map(_count, side.values())) for side in sides.values())
        if used + left_out != tally.total:
            raise PluginError(
                f"{tally.place} has {tally.total:,} {tally.unit}s, but its reader used {used:,} and left out "
                f"{left_out:,}. Nothing was imported, since data would be lost. This is the reader's fault."
            )
        if not tally.total:
            continue
        sums = account.setdefault(tally.unit, {"total": 0, "used": {}, "left_out": {}})
        sums["total"] += int(tally.total)
        for side, groups in sides.items():
            for role, items in groups.items():
                if _count(items):
                    entry = sums[side].setdefault(role, {"count": 0, "names": []})
                    entry["count"] += _count(items)
                    if isinstance(items, Sequence) and len(entry["names"]) < _MOST_NAMES[side]:
                        entry["names"] = list(dict.fromkeys([*entry["names"], *items]))[: _MOST_NAMES[side]]
    return account


def left_out_notes(account: Account) -> list[str]:
    """Return a sentence for each reason for which something was left out."""
    return [
        f"Left out ({reason}): "
        + (some_names(entry, 60) or f"{entry['count']:,} {unit}{'s' * (entry['count'] != 1)}")
        + "."
        for unit in get_args(Unit)
        for reason, entry in account.get(unit, {}).get("left_out", {}).items()
    ]


def some_names(entry: Mapping[str, Any], most: int) -> str:
    """Return the first names that the account holds for a role or a reason."""
    names = entry["names"]
    if len(names) in _MOST_NAMES.values() and entry["count"] > len(names):
        return f"{', '.join(names[:most])} and more"
    return listed(names, most)


def _count(items: Items) -> int:
    return len(items) if isinstance(items, Sequence) else int(items)
