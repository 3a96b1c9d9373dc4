"""What the page of an updated model shows first: before and after."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fusion_engine.evaluation import comparison
from fusion_engine.evaluation.report.charts import FINAL, PLAIN, Bar, Bars, Section, Table, percent
from fusion_engine.evaluation.report.page import Page, Tile

_STAGES = {"before": PLAIN, "after": FINAL}
_MOST_CLASSES = 12


def with_update(page: Page, update: Mapping[str, Any]) -> Page:
    """Return a classifier's page, led by what its update changed."""
    parts, verdict = comparison.kinds_of_rows(update), "No row could be held out to check the update on."
    for title, scores in list(parts.items())[:1]:
        before, after = (percent(scores[stage]["accuracy"]) for stage in _STAGES)
        verdict = f"{after} of the {title.lower()} are correct, against {before} before the update."
    tiles = [
        Tile(title, percent(of["after"]["accuracy"]), f"correct; {percent(of['before']['accuracy'])} before")
        for title, of in parts.items()
    ]
    table = Table(comparison.HEADER, comparison.table(parts, percent))
    sections = [
        Section("Before and after", comparison.HELD_OUT, [table], wide=True),
        _classes(update["classes"]),
    ]
    return replace(
        page,
        kind="Updated classifier",
        verdict=verdict,
        detail=comparison.learned(update),
        tiles=tiles,
        sections=[*(sections if parts else ()), *page.sections],
    )


def _classes(classes: Mapping[str, Any]) -> Section | None:
    worst = sorted(classes, key=lambda name: classes[name]["before"]["accuracy"])[:_MOST_CLASSES]
    bars = [
        Bar(name if stage == "before" else "", share, percent(share), colour)
        for name in worst
        for stage, colour in _STAGES.items()
        for share in [classes[name][stage]["accuracy"]]
    ]
    caption = "The share that is right, starting with the classes that were worst."
    return (
        Section("The new rows by class", caption, [Bars(bars)], wide=True, legend=list(_STAGES.items()))
        if bars
        else None
    )
