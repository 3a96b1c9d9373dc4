"""Whether a model knows that it is out of its depth. Name the tables to print: `unknown`, `turned` or both.

The test groups are those with `group % 3 == 0`; `--folds 3` takes each third in turn.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import print_table
from benchmarks.signal_sets import Windows

MAX_ERROR, SETTLING_S = 0.05, 30
# The views that are turned, and every so-many-th class that is left out.
TURNED = {"hapt": ("acc", "gyro"), "husky": (), "sports": ("torso",)}
EVERY = {"hapt": 1, "husky": 1, "sports": 3}
Rows = Iterator[list[str]]


def turned(windows: np.ndarray, degrees: float) -> np.ndarray:
    """Return the windows with each triple of channels turned about z."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    triples = windows.reshape(*windows.shape[:2], -1, 3).astype(np.float32)
    return (triples @ np.float32([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])).reshape(windows.shape)


def unknown_rows(given: argparse.Namespace) -> Rows:
    for name in given.sets:
        found = []
        for train, test in islice(Windows.load(name).folds(), given.folds):
            for label in np.unique(test.y)[:: EVERY[name]]:
                model = train.take(train.y != label).fit(learner=given.learner)
                alone, along, new = (
                    model.assess(test.views),
                    model.assess(test.views, **test.along),
                    test.y == label,
                )
                scores = [roc_auc_score(new, x) for x in (alone.novelty, along.novelty, alone.uncertainty)]
                found.append([*scores, alone.abstain[new].mean(), along.abstain[new].mean()])
        means = np.mean(found, 0)
        yield [name, *(f"{x:.3f}" for x in means[:3]), *(f"{100 * x:.0f}" for x in means[3:])]


def turned_rows(given: argparse.Namespace) -> Rows:
    for name in given.sets:
        found: dict[tuple[int, int], list[np.ndarray]] = defaultdict(list)
        for train, test in islice(Windows.load(name).folds(), given.folds):
            model = train.fit(learner=given.learner, max_error=MAX_ERROR)
            novelty = model.model_.trust.novelty
            assert novelty is not None
            starts = {
                sequence: test.stamp[test.sequence == sequence].min() for sequence in set(test.sequence)
            }
            settled = test.stamp - np.array([starts[sequence] for sequence in test.sequence]) >= SETTLING_S
            for degrees in (0, 90, -90, 180) if TURNED[name] else (0,):
                views = test.views | {view: turned(test.views[view], degrees) for view in TURNED[name]}
                alone, along = model.assess(views), model.assess(views, **test.along)
                model.model_.trust.novelty = None
                plain = model.assess(views), model.assess(views, **test.along)
                model.model_.trust.novelty = novelty
                health = model.monitor(views, groups=test.group, **test.along)
                blamed = np.column_stack([health.views[view] for view in views])
                columns = [
                    alone.abstain & ~plain[0].abstain,
                    along.abstain & ~plain[1].abstain,
                    (plain[0].label != test.y) & ~plain[0].abstain,
                    (alone.label != test.y) & ~alone.abstain,
                    ((along.label != test.y) & ~along.abstain)[settled],
                    health.changed,
                    (blamed == [degrees != 0 and view in TURNED[name] for view in views]).all(1),
                ]
                for index, column in enumerate(columns):
                    found[degrees, index].append(column)
        for degrees in dict.fromkeys(degrees for degrees, _ in found):
            columns = [np.concatenate(parts) for (own, _), parts in found.items() if own == degrees]
            counts = (f"{x.sum()} of {len(x)}" for x in columns[-2:])
            yield [name, f"{degrees}°", *(f"{100 * x.mean():.1f}" for x in columns[:-2]), *counts]


TABLES = {
    "unknown": (
        ["Set", "AUROC of novelty", "Along sequences", "Of uncertainty", "Abstains, %", "Along sequences"],
        unknown_rows,
    ),
    "turned": (
        [
            *("Set", "Turned", "Answers lost to novelty, %", "Along sequences"),
            *("Answered and wrong without it, %", "With it", "Along sequences, after 30 s"),
            *("Groups changed", "Just the turned sensors blamed"),
        ],
        turned_rows,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--sets", nargs="+", choices=TURNED, default=list(TURNED))
    parser.add_argument("--folds", type=int, choices=(1, 2, 3), default=1)
    parser.add_argument("--learner", default="auto", help="kernel is quicker")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for header, rows in map(TABLES.__getitem__, given.tables):
        print_table(header, rows(given))


if __name__ == "__main__":
    main()
