"""Accuracy along sequences, and recovery after a change of terrain: `python -m benchmarks.sequences`.

Four folds by `group % 4`, the same defaults for both data sets, and accuracy over all test windows.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.common import print_table
from benchmarks.signal_sets import Windows

NAMES = ["boreal_terrain", "phone_watch"]
FOLDS = 4
BEFORE, AFTER = 60, 30  # terrain windows, which last a second each

# Given rows, and the sequences and stamps to see them under, it returns labels before and after the filter.
Predict = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def fit_engine(data: Windows, train: np.ndarray, filter_name: str, seed: int) -> Predict:
    model = data.take(train).fit(filter=filter_name, random_state=seed)

    def predict(rows: np.ndarray, sequence: np.ndarray, stamp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = model.assess(data.take(rows).views, sequence=sequence, stamp=stamp)
        return model.classes_[found.fused.argmax(1)], found.label

    return predict


def fit_trees(data: Windows, train: np.ndarray, seed: int) -> Predict:
    """The rival: boosted trees on the concatenated views, and a forward filter on counted transitions."""
    table, y = np.hstack(list(data.views.values())), data.y[train]
    trees = HistGradientBoostingClassifier(random_state=seed).fit(table[train], y)
    follows = np.diff(data.sequence[train]) == 0
    transitions = np.ones((len(trees.classes_),) * 2)
    np.add.at(transitions, (y[:-1][follows], y[1:][follows]), 1)
    transitions /= transitions.sum(1, keepdims=True)
    every = trees.predict_proba(table)

    def predict(rows: np.ndarray, sequence: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        posterior = every[rows]
        for row in np.flatnonzero(np.diff(sequence) == 0) + 1:
            joint = posterior[row] * (posterior[row - 1] @ transitions)
            posterior[row] = joint / joint.sum()
        return every[rows].argmax(1), posterior.argmax(1)

    return predict


def splices(data: Windows, test: np.ndarray) -> np.ndarray:
    """Return rows (S, BEFORE + AFTER): each long enough test run's start, then one on another terrain."""
    runs = [np.flatnonzero(data.sequence == number) for number in np.unique(data.sequence[test])]
    joined = [
        np.r_[first[:BEFORE], second[:AFTER]]
        for first, second in product(runs, runs)
        if len(first) >= BEFORE and len(second) >= AFTER and data.y[first[0]] != data.y[second[0]]
    ]
    return np.array(joined, int).reshape(-1, BEFORE + AFTER)


def hits(data: Windows, fit: Callable[[np.ndarray], Predict]) -> tuple[np.ndarray, np.ndarray]:
    """Return which answers are right, unfiltered and filtered: (2, N), and (2, S, AFTER) after a change."""
    found = defaultdict(list)
    for fold in range(FOLDS):
        test = np.flatnonzero(data.group % FOLDS == fold)
        predict = fit(np.flatnonzero(data.group % FOLDS != fold))
        found["recorded"].append(
            np.array(predict(test, data.sequence[test], data.stamp[test])) == data.y[test]
        )
        if len(rows := splices(data, test)):
            labels = np.array(predict(rows.ravel(), *np.indices(rows.shape).reshape(2, -1)))
            found["spliced"].append((labels.reshape(2, *rows.shape) == data.y[rows])[..., BEFORE:])
    return np.hstack(found["recorded"]), np.hstack(found["spliced"] or [np.empty((2, 0, AFTER))])


def percentages(right: np.ndarray) -> list[str]:
    before, after = 100 * right.reshape(2, -1).mean(1)
    return [f"{before:.1f}", f"{after:.1f}", f"{after - before:+.1f}"]


def delays(right: np.ndarray) -> str:
    """Return the median seconds from a change to the first right answer, unfiltered and filtered."""
    waits = np.where(right.any(-1), right.argmax(-1), AFTER)
    return " / ".join(f"{wait:g}" for wait in np.median(waits, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--filters", nargs="*", default=["kalman"], help="each one trains its own models")
    parser.add_argument("--no-rival", action="store_true", help="leave out the boosted trees")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    def rows() -> Iterator[list[str]]:
        for name in given.data:
            data = Windows.load(name, "temporal")
            fits = {f"Engine, {f}": partial(fit_engine, data, filter_name=f) for f in given.filters}
            if not given.no_rival:
                fits["Boosted trees, Markov"] = partial(fit_trees, data)
            for model, fit in fits.items():
                recorded, spliced = hits(data, partial(fit, seed=given.seed))
                recovery = [*percentages(spliced), delays(spliced)] if spliced.size else [""] * 4
                yield [name, model, *percentages(recorded), *recovery]

    columns = ["Unfiltered", "Filtered", "Gain"]
    print_table(["Data", "Model", *columns, *(f"{c} after a change" for c in columns), "Delay (s)"], rows())


if __name__ == "__main__":
    main()
