"""Which sensors matter, in words and charts."""

from fusion_engine.evaluation.metrics import Scores
from fusion_engine.evaluation.report.charts import (
    FINAL,
    PLAIN,
    SECOND,
    Axis,
    Bar,
    Bars,
    Section,
    Table,
    percent,
)
from fusion_engine.evaluation.wording import enough_in_words, points


def view_contributions(found: Scores | None) -> list[Section]:
    """found: what `trust.contributions` gives."""
    if not found:
        return []
    return [_what_each_adds(found), _fewest_views(found)]


def _what_each_adds(found: Scores) -> Section:
    bars = []
    for name, view in sorted(found["views"].items(), key=lambda item: -item[1]["adds"]):
        adds, margin = view["adds"], view["margin"] or 0
        hue = FINAL if abs(adds) > margin > 0 else PLAIN
        hue = SECOND if hue == FINAL and adds < 0 else hue
        interval = 100 * (adds - margin), 100 * (adds + margin)
        bars.append(Bar(name, 100 * adds, points(adds, view["margin"]), hue, interval))
    axis = Axis.around("Points", [0, *(end for bar in bars for end in bar.interval or ())])
    caption = (
        f"The accuracy that is lost when it alone is unplugged, on {found['samples']:,} held-out training "
        "samples, with 95% intervals. Grey may be chance. Views that repeat each other add little each."
    )
    return Section("What each view adds", caption, [Bars(bars, axis, mark=0)])


def _fewest_views(found: Scores) -> Section:
    rows, before = [], set[str]()
    for one in found["sets"]:
        more = [name for name in one["views"] if name not in before]
        names = f"+ {more[0]}" if before and len(more) == 1 else ", ".join(one["views"])
        against = points(one["accuracy"] - found["accuracy"], one["margin"]) if one["margin"] != 0 else ""
        rows.append([names, str(len(one["views"])), percent(one["accuracy"]), against])
        before = set(one["views"])
    if len(found["enough"]) < len(found["views"]):
        rows.append(["All", str(len(found["views"])), percent(found["accuracy"]), ""])
    table = Table(["Best set", "Views", "Accuracy", "Against all"], rows, chosen=len(found["sets"]) - 1)
    caption = f"{enough_in_words(found)} The sets were chosen on these samples, so test one on new data."
    return Section("The fewest views that would do", caption, [table])
