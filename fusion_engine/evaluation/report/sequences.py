"""Each class's recall and IoU, where a whole sequence has one label and gets one answer."""

from fusion_engine.evaluation.metrics import Scores
from fusion_engine.evaluation.report.charts import Section, Table, percent

_MOST_ROWS = 40


def whole_sequences(scores: Scores | None) -> list[Section]:
    if not scores or "classes" not in scores:
        return []
    caption = (
        "Each sequence gets one answer, from its samples' mean probability. Recall is the share of a class's "
        "sequences that were found. IoU also counts those that were wrongly given that class."
    )
    sections = [_section("Whole sequences, by class", caption, scores)]
    if "benchmark" in scores:
        caption = "As the data set's own benchmark scores it: sequences of other classes don't count."
        sections.append(_section("Whole sequences, in the benchmark's classes", caption, scores["benchmark"]))
    return sections


def _section(title: str, caption: str, scores: Scores) -> Section:
    classes = list(scores["classes"].items())
    if len(classes) > _MOST_ROWS:
        caption += f" These are the {_MOST_ROWS} of {len(classes):,} classes with the lowest IoU."
        classes = sorted(classes, key=lambda named: named[1]["iou"])[:_MOST_ROWS]
    mean = {"samples": scores["samples"], "recall": scores["mean_recall"], "iou": scores["mean_iou"]}
    rows = [
        [name, f"{of['samples']:,}", percent(of["recall"]), percent(of["iou"])]
        for name, of in [("Mean over classes", mean), *classes]
    ]
    return Section(title, caption, [Table(["", "Sequences", "Recall", "IoU"], rows, chosen=0)])
