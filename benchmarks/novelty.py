"""Whether a model knows that it is out of its depth. Name the tables to print: `unknown`, `turned` or both.

The test groups are those with `group % 3 == 0`; `--folds 3` takes each third in turn.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from unittest import mock

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import print_table
from benchmarks.signal_sets import Windows
from fusion_engine import FusionClassifier

MAX_ERROR, SETTLING_S = 0.05, 30
# The views that are turned, and every so-many-th class that is left out.
TURNED = {"hapt": ("acc", "gyro"), "husky": (), "hydraulic": (), "sports": ("torso",)}
EVERY = {"hapt": 1, "husky": 1, "sports": 3}
Rows = Iterator[list[str]]


def turned(windows: np.ndarray, degrees: float) -> np.ndarray:
    """Return the windows with each triple of channels turned about z."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    triples = windows.reshape(*windows.shape[:2], -1, 3).astype(np.float32)
    return (triples @ np.float32([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])).reshape(windows.shape)


def unknown_rows(given: argparse.Namespace) -> Rows:
    for name in (name for name in given.sets if name in EVERY):
        folds = list(islice(Windows.load(name).folds(), given.folds))
        yield _means(
            name,
            [
                _found(train.take(train.y != label).fit(), test, test.y == label)
                for train, test in folds
                for label in np.unique(test.y)[:: EVERY[name]]
            ],
        )
        if name == "hapt":
            both = Windows.load(name).followed_by(Windows.load("hapt_transitions"))
            tests = ((train, both.take(np.isin(both.group, test.group))) for train, test in folds)
            found = [_found(train.fit(), test, ~np.isin(test.y, train.y)) for train, test in tests]
            yield _means("hapt_transitions", found)


def _found(model: FusionClassifier, test: Windows, new: np.ndarray) -> list[float]:
    alone, along = model.assess(test.views), model.assess(test.views, **test.along)
    scores = [roc_auc_score(new, x) for x in (alone.novelty, along.novelty, alone.uncertainty)]
    return [*scores, alone.abstain[new].mean(), along.abstain[new].mean()]


def _means(title: str, found: list[list[float]]) -> list[str]:
    means = np.mean(found, 0)
    return [title, *(f"{x:.3f}" for x in means[:3]), *(f"{100 * x:.0f}" for x in means[3:])]


def turned_rows(given: argparse.Namespace) -> Rows:
    for name in given.sets:
        found: dict[int, list[list[np.ndarray]]] = defaultdict(list)
        for train, test in islice(Windows.load(name).folds(), given.folds):
            model = train.fit(max_error=MAX_ERROR)
            for degrees in (0, 90, -90, 180) if TURNED[name] else (0,):
                found[degrees].append(_outcomes(model, test, TURNED[name] if degrees else (), degrees))
        for degrees, folds in found.items():
            columns = [np.concatenate(parts) for parts in zip(*folds, strict=True)]
            counts = (f"{x.sum()} of {len(x)}" for x in columns[5:])
            yield [name, f"{degrees}°", *(f"{100 * x.mean():.1f}" for x in columns[:5]), *counts]


def _outcomes(model: FusionClassifier, test: Windows, moved: Sequence[str], degrees: int) -> list[np.ndarray]:
    """Return the columns of the table `turned`: five for each window, and then three for each group."""
    views = test.views | {view: turned(test.views[view], degrees) for view in moved}
    alone, along = model.assess(views), model.assess(views, **test.along)
    with mock.patch.object(model.model_.trust, "novelty", None):
        plain = model.assess(views), model.assess(views, **test.along)
    starts = {sequence: test.stamp[test.sequence == sequence].min() for sequence in set(test.sequence)}
    settled = test.stamp - np.array([starts[sequence] for sequence in test.sequence]) >= SETTLING_S
    health = model.monitor(views, groups=test.group, **test.along)
    blamed, is_moved = np.column_stack([health.views[view] for view in views]), np.isin([*views], moved)
    return [
        # Only a clearly novel sample gains uncertainty, whether or not `max_error` would have it answered.
        alone.uncertainty > plain[0].uncertainty,
        along.uncertainty > plain[1].uncertainty,
        (plain[0].label != test.y) & ~plain[0].abstain,
        (alone.label != test.y) & ~alone.abstain,
        ((along.label != test.y) & ~along.abstain)[settled],
        health.changed,
        blamed[:, is_moved].any(1),
        blamed[:, ~is_moved].any(1),
    ]


TABLES = {
    "unknown": (
        ["Set", "AUROC of novelty", "Along sequences", "Of uncertainty", "Abstains, %", "Along sequences"],
        unknown_rows,
    ),
    "turned": (
        [
            *("Set", "Turned", "Clearly novel, %", "Along sequences"),
            *("Answered and wrong without novelty, %", "With it", "Along sequences, after 30 s"),
            *("Groups changed", "A turned sensor blamed", "Another blamed"),
        ],
        turned_rows,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--sets", nargs="+", choices=TURNED, default=list(TURNED))
    parser.add_argument("--folds", type=int, choices=(1, 2, 3), default=1)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for header, rows in map(TABLES.__getitem__, given.tables):
        print_table(header, rows(given))


if __name__ == "__main__":
    main()
