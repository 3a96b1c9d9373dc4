"""The time and size of `report.html`: for runs on feature files, and for a million generated samples.

python -m benchmarks.report
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.common import data_folder, print_table, seconds
from fusion_engine.basics.assessment import Assessment
from fusion_engine.data.arrays import as_dataset
from fusion_engine.evaluation.metrics import classification_scores
from fusion_engine.evaluation.report import write_report

PIPELINES = Path(__file__).parents[1] / "pipelines"
RUNS = [("classify", "scene15_mtv"), ("classify", "100leaves"), ("cluster", "scene15_mtv")]


def generated_run(samples: int, classes: list[str], views: list[str], **columns: Any) -> dict[str, Any]:
    """Return the arguments of `write_report` for made-up answers, with no model behind them."""
    random = np.random.default_rng(0)
    arrays = {view: np.zeros((samples, 1), np.float32) for view in views} | columns.pop("arrays", {})
    data = as_dataset(arrays, np.array(classes)[np.arange(samples) // 7 % len(classes)], **columns)
    assert data.targets is not None
    assert data.classes is not None
    size = len(data.classes)
    probability = random.standard_normal((samples, size), np.float32)
    probability[np.arange(samples), data.targets] += 3
    probability = np.exp(2 * probability)
    probability /= probability.sum(1, keepdims=True)
    predicted, uncertainty = probability.argmax(1), 1 - probability.max(1)
    own = {view: (predicted + (random.random(samples) < 0.2)) % size for view in views}
    assessment = Assessment(
        label=data.classes[predicted],
        probability=probability,
        uncertainty=uncertainty,
        conflict=random.random(samples),
        abstain=uncertainty > 0.6,
        prediction_set=probability > 0.05,
        status={view: np.where(random.random(samples) < 0.05, "outvoted", "ok") for view in views},
        classes=data.classes,
        evidence={view: np.eye(size, dtype=np.float32)[targets] for view, targets in own.items()},
        unfiltered=probability if "sequence" in columns else None,
    )
    answers: dict[str, Any] = {key: getattr(assessment, key) for key in ("fused", "view_targets", "filtered")}
    test = classification_scores(assessment, data.targets, **answers)
    return {
        "title": "generated",
        "metrics": {"data": {"generated": True}, "test": test, "coverage_aim": 0.9},
        "data": data,
        "assessment": assessment,
        "summary": {},
    }


def real_run(task: str, name: str) -> dict[str, Any]:
    from fusion_engine.pipeline.loading import load_pipeline
    from fusion_engine.pipeline.scoring import score_pipeline
    from fusion_engine.pipeline.steps import fit_pipeline, open_pipeline_data

    overrides = {"data.path": str(data_folder() / "mat" / f"{name}.mat")}
    pipeline = load_pipeline(
        PIPELINES / f"{task}.yaml", overrides | ({"clusters": 15} if task == "cluster" else {})
    )
    data = open_pipeline_data(pipeline)
    model = fit_pipeline(pipeline, data)
    scored = score_pipeline(pipeline, model, data)
    return {
        "title": name,
        "metrics": scored.metrics,
        "data": scored.data,
        "assessment": scored.assessment,
        "summary": model.summary_,
        "embed": getattr(model, "embed", None),
    }


def measured(name: str, arguments: dict[str, Any]) -> list[str]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        return [
            name,
            f"{seconds(partial(write_report, path, **arguments)):.2f}",
            f"{path.stat().st_size / 1e6:.2f}",
        ]


def main() -> None:
    rows = [measured(f"{task} {name}", real_run(task, name)) for task, name in RUNS]
    many = 1_000_000
    run = generated_run(
        many, [f"c{k}" for k in range(100)], ["a", "b", "c"], sequence=np.arange(many) // 1000
    )
    rows.append(measured("a million generated samples, 100 classes", run))
    print_table(["Report", "Seconds", "MB"], rows)


if __name__ == "__main__":
    main()
