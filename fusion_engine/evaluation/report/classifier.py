"""The page of a classifier: its verdict, and how right it is."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fusion_engine.data.dataset import Dataset
from fusion_engine.evaluation.metrics import Scores
from fusion_engine.evaluation.report import trust
from fusion_engine.evaluation.report.answers import Answers
from fusion_engine.evaluation.report.charts import (
    BAD,
    FINAL,
    SECOND,
    Axis,
    Bar,
    Bars,
    Cell,
    HeatMap,
    Section,
    Table,
    percent,
)
from fusion_engine.evaluation.report.contributions import view_contributions
from fusion_engine.evaluation.report.page import Page, Tile
from fusion_engine.evaluation.report.samples import corrupted_images, hardest_samples, highest
from fusion_engine.evaluation.report.sequences import whole_sequences
from fusion_engine.evaluation.report.shared import against_best_view, learners, training, view_bars
from fusion_engine.evaluation.report.timeline import timelines
from fusion_engine.evaluation.report.weakest import weakest_parts

MOST_CLASSES = 100
_MOST_HINTS = 1000


def classifier_page(
    title: str,
    metrics: Mapping[str, Any],
    answers: Answers,
    history: Sequence[Scores],
    corrupted: Mapping[str, Dataset],
) -> Page:
    test = metrics["test"]
    unscored = [training(history), timelines(answers), *hardest_samples(answers)]
    if not answers.labelled.any():
        verdict = f"{len(answers.data):,} samples answered, none with a label to check against."
        return Page("Classifier", title, verdict, "", [], unscored)
    spoilt = [scores for scores in metrics.get("corruptions", []) if scores["samples"]]
    sections = [
        _views(test),
        *view_contributions(metrics.get("contributions")),
        learners(metrics.get("learners", {})),
        _corruptions(spoilt),
        trust.reliability(answers),
        trust.uncertainty_when_wrong(answers),
        trust.abstention(answers),
        trust.novelty(answers),
        *weakest_parts(answers),
        *whole_sequences(test.get("sequences")),
        *_confusions(answers),
        *unscored,
        _corruption_table(spoilt),
        corrupted_images(corrupted),
    ]
    verdict = f"{percent(test['accuracy'])} correct{against_best_view(test, 'accuracy')}."
    return Page(
        "Classifier",
        title,
        verdict,
        _detail(test, spoilt, answers),
        _tiles(test, metrics["coverage_aim"]),
        sections,
    )


def _detail(test: Scores, spoilt: Sequence[Scores], answers: Answers) -> str:
    from scipy.stats import binomtest

    samples = test["samples"]
    low, high = binomtest(round(test["accuracy"] * samples), samples).proportion_ci(method="wilson")
    text = f"{samples:,} test samples, {len(answers.names):,} classes"
    # Neighbours in a sequence or group are not independent, so the interval would be too narrow.
    if answers.data.sequence is None and answers.data.group is None:
        text += f"; the 95% interval is {percent(low)} to {percent(high)}"
    if spoilt[1:]:
        worst = min(spoilt[1:], key=lambda scores: scores["accuracy"])
        text += f". The worst corruption tried ({worst['name']}) leaves {percent(worst['accuracy'])}"
    return text + "."


def _tiles(test: Scores, coverage_aim: float) -> list[Tile]:
    auroc = test["error_auroc"]
    tiles = [
        Tile("Accuracy", percent(test["accuracy"]), f"macro F1 {percent(test['macro_f1'])}"),
        Tile("Calibration error", f"{test['ece']:.3f}", "0 when probabilities are honest"),
        Tile(
            "Errors foreseen", "–" if auroc is None else f"{auroc:.2f}", "uncertainty's AUROC; 0.5 is chance"
        ),
        Tile(
            "Set coverage",
            percent(test["coverage"]),
            f"aim {100 * coverage_aim:g}%; {test['set_size']:.2f} classes a set",
        ),
    ]
    if test["answered"] < 1:
        tiles.append(Tile("Answered", percent(test["answered"]), f"{percent(test['answered_error'])} wrong"))
    return tiles


def _views(test: Scores) -> Section:
    stages = [stage for stage in ("fused", "filtered") if stage in test]
    bars = view_bars(test, "accuracy")
    for stage in stages:
        accuracy = test[stage]["accuracy"]
        bars.append(Bar(stage.title(), accuracy, percent(accuracy), FINAL if stage == stages[-1] else SECOND))
    caption = "Accuracy of each view alone, on the samples that it has, and of all together."
    return Section("Each view against fusion", caption, [Bars(bars)])


def _corruptions(spoilt: Sequence[Scores]) -> Section | None:
    """The first of `spoilt` scores the same rows clean."""
    if not spoilt:
        return None
    bars = [
        Bar(s["name"], s["accuracy"], percent(s["accuracy"]), SECOND if s["corruption"] else FINAL)
        for s in spoilt
    ]
    caption = f"Accuracy of the same trained model on {spoilt[0]['samples']:,} test samples."
    return Section("When a sensor is lost or corrupted", caption, [Bars(bars, mark=spoilt[0]["accuracy"])])


def _corruption_table(spoilt: Sequence[Scores]) -> Section | None:
    if not spoilt:
        return None
    rows = [
        [
            scores["name"],
            *(percent(view["accuracy"]) for view in scores["views"].values()),
            percent(scores["accuracy"]),
            percent(scores["macro_f1"]),
            f"{scores['mean_uncertainty']:.2f}",
            f"{scores['mean_conflict']:.2f}",
        ]
        for scores in spoilt
    ]
    table = Table(["", *spoilt[0]["views"], "Fused", "Macro F1", "Uncertainty", "Conflict"], rows, chosen=0)
    caption = "Each view's accuracy under each corruption. Uncertainty should rise where accuracy falls."
    return Section("The corruptions in figures", caption, [table], wide=True)


def _confusions(answers: Answers) -> list[Section | None]:
    names, size = answers.names, len(answers.names)
    pairs = (answers.truth * size + answers.predicted)[answers.labelled]
    codes, counts = np.unique(pairs, return_counts=True)
    truth, predicted = np.divmod(codes, size)
    errors = counts * (truth != predicted)
    involved = np.bincount(truth, errors, size) + np.bincount(predicted, errors, size)
    shown = {k: place for place, k in enumerate(np.sort(highest(involved, MOST_CLASSES)))}
    shares = counts / np.bincount(truth, counts, size)[truth]
    inside = np.flatnonzero(np.isin(truth, list(shown)) & np.isin(predicted, list(shown)))
    cells = [
        Cell(
            shown[truth[i]],
            shown[predicted[i]],
            shares[i] ** 0.5,
            str(counts[i]),
            BAD if errors[i] else FINAL,
            f"{names[truth[i]]} → {names[predicted[i]]}: {counts[i]:,}" if rank < _MOST_HINTS else "",
        )
        for rank, i in enumerate(inside[highest(counts[inside], len(inside))])
    ]
    labels = [names[k] for k in shown]
    caption = "Counts, shaded by their share of the true class; errors are red."
    if size > MOST_CLASSES:
        caption += f" These are the {MOST_CLASSES} classes, of {size:,}, most often in an error."
    matrix = HeatMap("Truth", labels, "Answer", labels, cells)
    bars = [
        Bar(f"{names[truth[i]]} → {names[predicted[i]]}", errors[i], f"{errors[i]:,} ({shares[i]:.0%})", BAD)
        for i in highest(errors, 12)
        if errors[i]
    ]
    commonest = Bars(bars, Axis("", 0, errors.max()))
    return [
        Section("The commonest errors", "Truth → answer, and its share of the true class.", [commonest])
        if bars
        else None,
        Section("Confusion matrix", caption, [matrix], wide=size > 24),
    ]
