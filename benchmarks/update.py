"""What a few labels put right: a new person, an ageing sensor and a new class, and how long that takes.

python -m benchmarks.update [hapt sports gas_drift new_class]
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.common import data_folder, print_table
from benchmarks.signal_sets import Windows
from fusion_engine import FusionClassifier

LABELS_A_CLASS = {"hapt": 5, "sports": 3, "gas_drift": 5}
GAS_DRAWS, WINDOWS_OF_A_PERSON = 3, 10
MAX_ERROR = 0.05


def timed(work: Callable[..., Any], *given: Any, **named: Any) -> tuple[Any, float]:
    start = time.process_time()
    return work(*given, **named), time.process_time() - start


def load(name: str) -> tuple[Windows, Windows, bool]:
    """Return the training rows, the test rows, and whether they are in sequences."""
    if name != "gas_drift":
        return *next(Windows.load(name).folds()), True
    with np.load(data_folder() / "signals/gas_drift.npz") as arrays:
        views = {key.removeprefix("view_"): arrays[key] for key in arrays if key.startswith("view_")}
        rows = Windows(views, arrays["y"], arrays["group"], np.zeros(len(arrays["y"])), arrays["group"])
    early = rows.group <= np.unique(rows.group)[1]
    return rows.take(early), rows.take(~early), False


def given(rows: Windows, in_sequences: bool) -> dict[str, Any]:
    return {"views": rows.views, "y": rows.y, "groups": rows.group, **(rows.along if in_sequences else {})}


def firsts(rows: Windows, among: np.ndarray, count: int, draw: int | None = None) -> np.ndarray:
    """Return the first rows of each class among some: the first in time, or in a random draw."""
    order = np.lexsort((rows.stamp, rows.sequence))
    order = order if draw is None else np.random.default_rng(draw).permutation(order)
    order = order[among[order]]
    return np.sort(np.concatenate([order[rows.y[order] == k][:count] for k in np.unique(rows.y[order])]))


def verdicts(model: FusionClassifier, rows: Windows) -> np.ndarray:
    """Return (N, 3) in %: whether each window, unfiltered, is right, is in its set, and is answered."""
    found = model.assess(rows.views)
    covered = (found.prediction_set & (found.classes == rows.y[:, None])).any(1)
    return 100.0 * np.stack([found.label == rows.y, covered, ~found.abstain], 1)


def adapted(name: str) -> list[str]:
    """Update for each test group in turn, and score the rest of that group, and the other test groups."""
    training, test, in_sequences = load(name)
    model, fit_s = timed(
        FusionClassifier(random_state=0, max_error=MAX_ERROR).fit, **given(training, in_sequences)
    )
    before, own, others, seconds = verdicts(model, test), [], [], []
    for group in np.unique(test.group):
        for draw in [None] if in_sequences else range(GAS_DRAWS):
            labelled = firsts(test, test.group == group, LABELS_A_CLASS[name], draw)
            updated, update_s = timed(model.update, **given(test.take(labelled), in_sequences))
            both = np.stack([before, verdicts(updated, test)], 1)
            own.append(both[np.setdiff1d(np.flatnonzero(test.group == group), labelled)].mean(0))
            others.append(both[test.group != group].mean(0))
            seconds.append(update_s)
    accuracy, coverage, answered = np.mean(own, 0).T
    changes = [accuracy, np.mean(others, 0)[:, 0], coverage, answered]
    first, *rest = (f"{then:.1f} → {now:.1f}" for then, now in changes)
    fewer = 1 - (100 - accuracy[1]) / (100 - accuracy[0])
    return [name, first, f"{fewer:.0%}", *rest, f"{np.mean(seconds):.1f} s of {fit_s:.1f} s"]


def new_classes() -> Iterator[list[str]]:
    """Train without each class of hapt, show it in two test people, and score the other test people."""
    training, test, _ = load("hapt")
    two, found = np.unique(test.group)[:2], []
    others = test.take(~np.isin(test.group, two))
    for label in np.unique(training.y):
        model = training.take(training.y != label).fit()
        shown = [firsts(test, (test.group == g) & (test.y == label), WINDOWS_OF_A_PERSON) for g in two]
        updated = model.update(**given(test.take(np.concatenate(shown)), True))
        before, after, is_new = (
            verdicts(model, others)[:, 0],
            verdicts(updated, others)[:, 0],
            others.y == label,
        )
        found.append([after[is_new].mean(), before[~is_new].mean(), after[~is_new].mean()])
        yield [label, *(f"{x:.1f}" for x in found[-1])]
    yield ["Mean", *(f"{x:.1f}" for x in np.mean(found, 0))]


def main() -> None:
    warnings.simplefilter("ignore")
    wanted = sys.argv[1:] or [*LABELS_A_CLASS, "new_class"]
    if names := [name for name in wanted if name != "new_class"]:
        header = [
            "Data",
            "Accuracy",
            "Fewer errors",
            "Other groups",
            "Coverage",
            "Answered",
            "Time, of a fit",
        ]
        print_table(header, map(adapted, names))
    if "new_class" in wanted:
        print_table(["New class", "Its recall", "Old classes before", "Old classes after"], new_classes())


if __name__ == "__main__":
    main()
