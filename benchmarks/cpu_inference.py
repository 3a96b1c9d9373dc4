"""RGB-D inference on the CPU: the export, in float32 and int8, against eager torch.

python -m benchmarks.cpu_inference [--model resnet18] [--threads 1]

It trains on videos 1 and 4 of the Washington objects, and tests on video 2, a pair of frames at a time.
The first run takes minutes to fill the cache of frozen features.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from benchmarks.common import data_folder, print_table
from fusion_engine.data.dataset import TEST
from fusion_engine.export import export_model
from fusion_engine.pipeline.loading import load_pipeline
from fusion_engine.pipeline.steps import fit_pipeline, open_pipeline_data
from fusion_engine.runtime import LiveFusion

PIPELINE = Path(__file__).parents[1] / "pipelines/washington_rgbd.yaml"
TIMED_PAIRS = 20
Predictor = Callable[[dict[str, np.ndarray]], Any]


def eager(estimator: Any) -> Predictor:
    """The trained modules, called directly in float32."""
    model = estimator.model_

    @torch.inference_mode()
    def predict(frames: dict[str, np.ndarray]) -> Any:
        rows = {name: torch.from_numpy(frames[source][None]) for name, source in model.sources.items()}
        fusion = model.fuse([model.embed(*item) for item in rows.items()], torch.ones(len(rows), 1))
        return estimator.classes_[fusion.fused.weight.argmax()]

    return predict


def exported(folder: Path, threads: int) -> Predictor:
    live = LiveFusion(folder, threads=threads)

    def predict(frames: dict[str, np.ndarray]) -> Any:
        live.reset()
        for name, frame in frames.items():
            live.push(name, frame, 0.0)
        return live.estimate(0.0).label

    return predict


def median_ms(predictors: list[Predictor], pairs: list[dict[str, np.ndarray]]) -> np.ndarray:
    times = np.zeros((len(pairs), len(predictors)))
    for row, column in np.ndindex(times.shape):
        began = time.perf_counter()
        predictors[column](pairs[row])
        times[row, column] = time.perf_counter() - began
    return 1e3 * np.median(times[2:], 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="A timm backbone for both views; by default the pipeline's own.")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    warnings.simplefilter("ignore")
    changes = {"data.path": str(data_folder() / "rgbd/washington"), "device": "cpu", "filter": None}
    if given.model:
        changes |= {f"views.{view}.encoder.model": given.model for view in ("rgb", "depth")}
    pipeline = load_pipeline(PIPELINE, changes)
    data = open_pipeline_data(pipeline)
    estimator = fit_pipeline(pipeline, data)
    test = data.take(np.flatnonzero(data.split == TEST))
    pairs = [{name: view[row] for name, view in test.views.items()} for row in range(TIMED_PAIRS + 2)]
    with TemporaryDirectory() as scratch:
        exact, quick = Path(scratch, "float32"), Path(scratch, "int8")
        difference = export_model(estimator, exact).checks["largest_difference"]
        loss = export_model(estimator, quick, int8=True, data=data).checks["int8"]
        times_ms = median_ms([eager(estimator), *(exported(f, given.threads) for f in (exact, quick))], pairs)
    accuracies = [
        f"{100 * loss['float_accuracy']:.2f}",
        f"as torch, to {difference:.0e}",
        f"{100 * loss['accuracy']:.2f}",
    ]
    print(f"{loss['samples']} test pairs.\n")
    print_table(
        ["", "ms a pair", "Ratio", "Accuracy (%)"],
        [
            [name, f"{ms:.1f}", f"{times_ms[0] / ms:.1f}x", accuracy]
            for name, ms, accuracy in zip(
                ("Eager torch", "Export", "Export, int8"), times_ms, accuracies, strict=True
            )
        ],
    )


if __name__ == "__main__":
    main()
