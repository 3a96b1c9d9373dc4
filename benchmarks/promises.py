"""Whether `coverage` and `max_error` hold on new groups, rows and rare classes. Name the tables to print.

The tables `independent` and `rare` are on generated data, where the test rows can be many.
"""

import argparse
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

import fusion_engine as fe
from benchmarks.common import print_table
from benchmarks.gaps import Part, emptied
from benchmarks.panel import FILES
from benchmarks.signal_sets import NAMES, Windows
from benchmarks.trust import split
from fusion_engine.evaluation.metrics import assessment_scores, part_scores
from fusion_engine.model import fitting
from fusion_engine.trust import thresholds

MAX_ERROR = 0.05
Rows = Iterator[list[str]]


def percents(*shares: float) -> list[str]:
    return [f"{100 * share:.1f}" for share in shares]


def over_folds(parts: list[dict[str, np.ndarray]]) -> list[float]:
    """Pool `part_scores` by class: accuracy, coverage, the worst class's, answered, and of those wrong."""
    of = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    rows, answers = of["samples"], of["samples"] * of["answered"]
    by_class = np.bincount(of["name"], rows * of["coverage"]) / np.bincount(of["name"], rows)
    means = [np.average(of[key], weights=rows) for key in ("accuracy", "coverage", "answered")]
    return [*means[:2], by_class.min(), means[2], np.nansum(answers * of["answered_error"]) / answers.sum()]


def signal_rows(given: argparse.Namespace) -> Rows:
    for name in given.sets:
        found: dict[str, list[dict[str, np.ndarray]]] = {"unfiltered": [], "filtered": []}
        for train, test in Windows.load(name).folds():
            model = train.fit(max_error=MAX_ERROR)
            targets = np.searchsorted(model.classes_, test.y)
            for parts, along in zip(found.values(), ({}, test.along), strict=True):
                parts.append(part_scores(model.assess(test.views, **along), targets, targets))
        for stage, parts in found.items():
            yield [name, stage, *percents(*over_folds(parts))]


def dead_channel_rows(given: argparse.Namespace) -> Rows:
    """Each channel of each test window is dead with some chance. Training had none."""
    for name in given.sets:
        found: dict[float, list[dict[str, np.ndarray]]] = {0.1: [], 0.33: [], 0.6: []}
        for train, test in Windows.load(name).folds():
            model = train.fit(max_error=MAX_ERROR)
            targets = np.searchsorted(model.classes_, test.y)
            for share, parts in found.items():
                result = model.assess(emptied(Part(test.views, test.y), share, True, 0).views)
                parts.append(part_scores(result, targets, targets))
        cells = [
            " / ".join(percents(covered, answered, wrong))
            for _, covered, _, answered, wrong in map(over_folds, found.values())
        ]
        yield [name, *cells]


def blobs(rows: int, shares: Sequence[float], spread: float, seed: int) -> tuple[dict[str, Any], np.ndarray]:
    centres, random = np.random.default_rng(99), np.random.default_rng(seed)
    labels = random.choice(len(shares), rows, p=shares)
    means = {name: centres.normal(size=(len(shares), 6))[labels] for name in "abc"}
    return {name: random.normal(mean, spread) for name, mean in means.items()}, labels


def generated(rows: int, shares: Sequence[float], spread: float, seed: int) -> tuple[Any, np.ndarray]:
    model = fe.FusionClassifier(max_error=MAX_ERROR, random_state=seed).fit(
        *blobs(rows, shares, spread, seed)
    )
    views, labels = blobs(5000, shares, spread, 1000 + seed)
    return model.assess(views), labels


def independent_rows(given: argparse.Namespace) -> Rows:
    for spread in given.spreads:
        runs = [assessment_scores(*generated(300, [0.25] * 4, spread, seed)) for seed in range(20)]
        exceeded = sum((run["answered_error"] or 0) > MAX_ERROR for run in runs)
        means = (np.mean([run[key] for run in runs]) for key in ("accuracy", "answered", "coverage"))
        yield [f"Noise {spread:g}", f"{exceeded} of 20", *percents(*means)]


def rare_rows(given: argparse.Namespace) -> Rows:
    for spread in given.spreads:
        runs = [generated(1000, [0.6, 0.35, 0.05], spread, seed) for seed in range(10)]
        coverage = np.mean([part_scores(result, y, y)["coverage"] for result, y in runs], 0)
        yield [f"Noise {spread:g}", *percents(*coverage)]


def set_rows(given: argparse.Namespace) -> Rows:
    """Each model is calibrated again, with one threshold for all classes and no widening by novelty."""
    means = []
    for file in FILES:
        runs = []
        for seed in range(given.seeds):
            train, test = split(file, seed)
            with mock.patch.object(fitting, "fit_answers", wraps=fitting.fit_answers) as calibrating:
                model = fe.FusionClassifier(random_state=seed).fit(train)
            own = assessment_scores(model.assess(test), test.targets)
            with mock.patch.object(thresholds, "_BORROWED_ROWS", np.inf):
                fitting.fit_answers(*calibrating.call_args.args)
            model.model_.trust.novelty = None
            pooled = assessment_scores(model.assess(test), test.targets)
            runs.append([pooled["set_size"], own["set_size"], 100 * own["coverage"], 100 * own["answered"]])
        means.append(np.mean(runs, 0))
        yield _set_row(file, means[-1])
    yield _set_row("Mean", np.mean(means, 0))


def _set_row(title: str, figures: np.ndarray) -> list[str]:
    pooled, own, *shares = figures
    growth = f"{100 * (own / pooled - 1):+.0f}"
    return [title, f"{pooled:.2f}", f"{own:.2f}", growth, *(f"{share:.1f}" for share in shares)]


TABLES = {
    "signals": (["%", "", "Accuracy", "Coverage", "Worst class", "Answered", "Of those, wrong"], signal_rows),
    "dead": (["Covered / answered / of those, wrong, %", "10% dead", "33%", "60%"], dead_channel_rows),
    "independent": (
        ["", "Seeds over max_error", "Accuracy, %", "Answered, %", "Coverage, %"],
        independent_rows,
    ),
    "rare": (["Coverage of a class of, %", "60%", "35%", "5%"], rare_rows),
    "sets": (
        ["Classes in a set", "One threshold", "Default", "Growth, %", "Coverage, %", "Answered, %"],
        set_rows,
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--sets", nargs="+", default=NAMES, help="of signals")
    parser.add_argument("--spreads", nargs="+", type=float, default=[2.0], help="of the generated classes")
    parser.add_argument("--seeds", type=int, default=5, help="for the table of sets")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for table in arguments.tables:
        header, rows = TABLES[table]
        print_table(header, rows(arguments))
