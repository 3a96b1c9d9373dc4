"""Stock classifiers of raw signals, as their users would call them. They need the extra `benchmarks`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks.signal_sets import Windows


def at_one_rate(data: Windows) -> np.ndarray:
    """Return (N, channels, steps). A slower view repeats its readings."""
    steps = max(view.shape[1] for view in data.views.values())
    views = [view[:, np.arange(steps) * view.shape[1] // steps] for view in data.views.values()]
    return np.ascontiguousarray(np.concatenate(views, 2).transpose(0, 2, 1), np.float32)


def statistics(data: Windows) -> np.ndarray:
    """Return the usual hand-made features of each channel, and of each triple's length."""
    return np.hstack([_statistics(view.astype(np.float64)) for view in data.views.values()])


def _statistics(view: np.ndarray) -> np.ndarray:
    rows, steps, channels = view.shape
    if channels % 3 == 0:
        view = np.concatenate([view, np.linalg.norm(view.reshape(rows, steps, -1, 3), axis=-1)], 2)
    moves, centred, spread = np.diff(view, axis=1), view - view.mean(1, keepdims=True), view.std(1) + 1e-9
    power = np.abs(np.fft.rfft(centred, axis=1)[:, 1:]) ** 2
    correlations = (centred / spread[:, None]).mT @ (centred / spread[:, None]) / steps
    parts = [
        *(view.mean(1), np.log(spread), np.abs(moves).mean(1)),
        *np.quantile(view, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], axis=1),
        *(stats.skew(view, 1), stats.kurtosis(view, 1), stats.skew(moves, 1)),
        *(stretch.mean(1) for stretch in np.array_split(view, 6, 1)),
        *(np.log(band.mean(1) + 1e-12) for band in np.array_split(power, min(13, power.shape[1]), 1)),
        correlations[:, *np.triu_indices(view.shape[2], 1)],
    ]
    return np.nan_to_num(np.hstack(parts))


def _mini_rocket(threads: int) -> tuple[Callable[[Windows], np.ndarray], Any]:
    from aeon.classification.convolution_based import MiniRocketClassifier

    return at_one_rate, MiniRocketClassifier(n_jobs=threads, random_state=0)


def _multi_rocket_hydra(threads: int) -> tuple[Callable[[Windows], np.ndarray], Any]:
    from aeon.classification.convolution_based import MultiRocketHydraClassifier

    return at_one_rate, MultiRocketHydraClassifier(n_jobs=threads, random_state=0)


def _quant(threads: int) -> tuple[Callable[[Windows], np.ndarray], Any]:
    from aeon.classification.interval_based import QUANTClassifier
    from sklearn.ensemble import ExtraTreesClassifier

    trees = ExtraTreesClassifier(100, criterion="entropy", max_features=0.1, n_jobs=threads, random_state=0)
    return at_one_rate, QUANTClassifier(interval_depth=4, estimator=trees, random_state=0)


def _boosted_trees(_: int) -> tuple[Callable[[Windows], np.ndarray], Any]:
    trees = HistGradientBoostingClassifier(random_state=0)
    return lambda data: data, make_pipeline(FunctionTransformer(statistics), trees)


# Each gives what turns windows into its input, and an unfitted classifier for so many threads.
RIVALS = {
    "MiniRocket": _mini_rocket,
    "MultiRocket-Hydra": _multi_rocket_hydra,
    "QUANT": _quant,
    "Boosted trees": _boosted_trees,
}
