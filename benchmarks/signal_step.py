"""The live step that closes a window of `husky`, on one thread: `python -m benchmarks.signal_step`.

The model has the first fold's training windows. A test run's raw readings are then pushed one by one.
"""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fusion_engine as fe
from benchmarks.common import print_table
from benchmarks.signal_sets import Windows
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import Window
from fusion_engine.runtime import LiveFusion


def as_recorded(data: Windows) -> Dataset:
    """Return the windows as an import of the recordings would describe them."""
    rows = as_dataset(data.views, data.y, groups=data.group, sequence=data.sequence, stamp=data.stamp + 1)
    views = {}
    for name, view in rows.views.items():
        spec = view.spec.with_origin(rate_hz=float(view.shape[1])).model_copy(update={"window": Window()})
        views[name] = replace(view, spec=spec)
    return replace(rows, views=views)


def steps(live: LiveFusion, run: Windows) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the seconds that each window's answer took, and its probabilities."""
    live.reset()
    for second in range(len(run.y)):
        for name, view in run.views.items():
            for step, reading in enumerate(view[second].astype(np.float32)):
                live.push(name, reading, second + step / view.shape[1])
        start = time.perf_counter()
        answer = live.estimate(second + 1.0)
        yield time.perf_counter() - start, answer.probability


def measured(folder: Path, model: fe.FusionClassifier, test: Windows) -> list[str]:
    live, times, gaps = LiveFusion(folder, threads=1), [], []
    for sequence in np.unique(test.sequence):
        run = test.take(test.sequence == sequence)
        seconds, probabilities = zip(*steps(live, run), strict=True)
        times += seconds
        gaps.append(np.abs(np.stack(probabilities) - model.predict_proba(as_recorded(run))).max())
    return [f"{1000 * np.median(times):.2f}", f"{1000 * np.quantile(times, 0.99):.2f}", f"{max(gaps):.1g}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    train, test = next(Windows.load("husky").folds())
    fitted = fe.FusionClassifier(random_state=0).fit(as_recorded(train))
    with TemporaryDirectory() as exported:
        fe.export_model(fitted, exported)
        header = ["Median, ms", "p99, ms", "Largest difference from batch"]
        print_table(header, [measured(Path(exported), fitted, test)])
