"""What the terminal and the report both say about a model's views."""

from collections.abc import Mapping
from typing import Any

from fusion_engine.basics.errors import listed


def points(change: float, margin: float | None) -> str:
    """Return a change of accuracy in points, with half its interval."""
    return f"{round(100 * change, 1) + 0:+.1f} ± " + ("?" if margin is None else f"{100 * margin:.1f}")


def enough_in_words(found: Mapping[str, Any]) -> str:
    """Say which views are enough, and whether there were enough samples to be sure."""
    chosen, count = found["sets"][-1], len(found["views"])
    if len(chosen["views"]) == count:
        return f"No smaller set was found within a point of all {count} views."
    text = f"Within a point of all {count} views: {listed(chosen['views'], 12)}."
    if chosen["margin"] is None:
        return f"{text} Too few groups were held out to be sure."
    worst = 100 * (found["accuracy"] - chosen["accuracy"] + chosen["margin"])
    return f"{text} These samples can't rule out a loss of {worst:.1f} points." if worst > 1 else text


def left_out_in_words(statuses: Mapping[str, Mapping[str, float]], most: int = 5) -> str:
    """Name the views that the answers often did without. statuses: each one's `status_shares`."""
    from fusion_engine.basics.left_out import left_out  # It loads numpy, which `--help` does without.

    worst_first = sorted(left_out(statuses).items(), key=lambda pair: -pair[1].share)
    return listed((f"{view} {own.status} in {own.share:.0%}" for view, own in worst_first), most)
