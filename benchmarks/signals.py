"""Raw signals against stock classifiers: `python -m benchmarks.signals`. Name the sets to run.

Three folds by `group % 3`, and accuracy over all windows. Times are a fit's mean CPU seconds, on one thread.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.common import print_table
from benchmarks.signal_rivals import RIVALS
from benchmarks.signal_sets import NAMES, Windows

ENGINES = {"default": {}, "conv1d": {"encoders": {"series": "conv1d"}, "folds": 1}}
# Gives a fit's seconds, and the test windows' labels without a filter and, if there is one, with it.
Method = Callable[[Windows, Windows], tuple[float, list[np.ndarray]]]


def engine(name: str, train: Windows, test: Windows) -> tuple[float, list[np.ndarray]]:
    start = time.process_time()
    model = train.fit(**ENGINES[name])
    seconds = time.process_time() - start
    return seconds, [model.predict(test.views), model.predict(test.views, **test.along)]


def rival(name: str, train: Windows, test: Windows) -> tuple[float, list[np.ndarray]]:
    inputs, classifier = RIVALS[name](1)
    given, start = inputs(train), time.process_time()
    classifier.fit(given, train.y)
    return time.process_time() - start, [classifier.predict(inputs(test))]


METHODS: dict[str, Method] = {
    **{name: partial(engine, name) for name in ENGINES},
    **{name: partial(rival, name) for name in RIVALS},
}


def rows(methods: list[str], sets: list[str], folds: int) -> Iterator[list[str]]:
    small = Windows.load("hydraulic")
    small = small.take(small.group < 12)
    for method in methods:
        METHODS[method](small, small)  # Imports and compiling are not timed.
        for name in sets:
            times, right = [], []
            for train, test in list(Windows.load(name).folds())[:folds]:
                torch.set_num_threads(1)  # aeon changes it.
                seconds, labels = METHODS[method](train, test)
                times.append(seconds)
                right.append(np.stack(labels) == test.y)
            scores = [f"{100 * share:.2f}" for share in np.hstack(right).mean(1)]
            yield [method, name, *[*scores, ""][:2], f"{np.mean(times):.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(NAMES), help=", ".join(NAMES))
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--folds", type=int, default=3, help="Run only the first so many.")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    header = ["Method", "Data", "Accuracy, %", "With the filter", "Fit, s"]
    print_table(header, rows(given.methods, given.sets, given.folds))
