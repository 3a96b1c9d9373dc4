"""What the pages of classifiers and clusterings both show."""

from collections.abc import Mapping, Sequence

import numpy as np

from fusion_engine.evaluation.metrics import Scores
from fusion_engine.evaluation.report.charts import (
    FINAL,
    PLAIN,
    Axis,
    Bar,
    Plot,
    Section,
    Series,
    Table,
    percent,
)

_MOST_EPOCHS = 500
_CURVES = {
    "Loss": [("loss", "training", PLAIN), ("validation_loss", "validation", FINAL)],
    "Validation accuracy": [("validation_accuracy", "validation", FINAL)],
}


def view_bars(test: Scores, key: str) -> list[Bar]:
    views = {name: scores.get(key) for name, scores in test["views"].items()}
    return [Bar(name, score, percent(score)) for name, score in views.items() if score is not None]


def against_best_view(test: Scores, key: str) -> str:
    """Return the end of a verdict: how fusion compares with the best view, if nearly all samples have it."""
    views = test["views"]
    best = max(views, key=lambda name: views[name].get(key) or 0)
    if len(views) < 2 or views[best]["samples"] < 0.99 * test["samples"]:
        return ""
    # Views are scored without the filter, so its gain is not fusion's.
    fused = test["fused"][key] if "filtered" in test else test[key]
    points = round(100 * (fused - views[best][key]), 1)
    standing = f"{abs(points)} points {'above' if points > 0 else 'below'}" if points else "level with"
    opening = "," if fused == test[key] else f". Before the filter it is {percent(fused)},"
    return f"{opening} {standing} the best single view ({best})"


def training(history: Sequence[Scores]) -> Section | None:
    history = history[:: len(history) // _MOST_EPOCHS + 1]
    epochs = [entry["epoch"] for entry in history]
    plots = []
    for title, curves in _CURVES.items():
        series = [
            Series(name, epochs, np.array([entry.get(key) for entry in history], float), hue)
            for key, name, hue in curves
        ]
        if series := [each for each in series if each.points]:
            values = Axis.around(title, np.concatenate([each.y for each in series]), shares=title != "Loss")
            plots.append(Plot(Axis("Epoch", epochs[0], max(epochs[-1], epochs[0] + 1)), values, series))
    return Section("Training", "After each epoch.", plots) if plots else None


def learners(record: Mapping[str, Scores]) -> Section | None:
    """record: for each learner that was tried, its held-out accuracy and its share, or why it has none."""
    rows = [
        [name, percent(of["accuracy"]), "left out" if of["left_out"] else percent(of["share"])]
        for name, of in record.items()
    ]
    caption = "Each learner's accuracy alone on held-out training rows, and its share in the fused opinion."
    caption += "".join(f" Why not {name}: {of['left_out']}." for name, of in record.items() if of["left_out"])
    return (
        Section("The learners", caption, [Table(["Learner", "Accuracy", "Counts for"], rows)])
        if rows
        else None
    )
