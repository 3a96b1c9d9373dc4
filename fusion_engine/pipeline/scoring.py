"""Score a trained model on data, clean and corrupted: the content of metrics.json."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from fusion_engine.basics.assessment import Assessment
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.components import registry
from fusion_engine.data.corruptions import BrokenSensor, Corruption, MissingViews
from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset
from fusion_engine.evaluation.metrics import Scores, align_targets, classification_scores, clustering_scores
from fusion_engine.model.faults import assess_faults
from fusion_engine.model.model import FusionModel
from fusion_engine.settings.pipeline import EvaluateSettings, Pipeline

# The default corruptions run with every training, and each corrupted image passes through its backbone.
DEFAULT_SAMPLES, DEFAULT_IMAGE_SAMPLES = 2000, 100


@dataclass(frozen=True)
class Scored:
    """`data` holds the rows that were scored, and `rows` their numbers in the whole data set."""

    metrics: dict[str, Any]
    data: Dataset
    rows: np.ndarray
    assessment: Assessment
    corrupted: dict[str, Dataset]


def score_pipeline(pipeline: Pipeline, model: Any, data: Dataset, *, progress: Progress = silent) -> Scored:
    """Score a classifier on the test rows of `data`, or a clusterer on all of them."""
    rows = np.arange(len(data)) if pipeline.task == "cluster" else np.flatnonzero(data.split == TEST)
    scored = with_summary(score(model, data, rows, pipeline.evaluate, progress), model)
    return replace(scored, metrics=scored.metrics | {"seed": pipeline.seed})


def with_summary(scored: Scored, model: Any) -> Scored:
    """Add to the metrics what the model's own fit found."""
    notes = [*scored.metrics["notes"], *model.summary_.get("notes", ())]
    if unused := [name for name in scored.metrics["data"]["views"] if name not in sources(model.model_)]:
        notes.append(f"Not used, since `views` doesn't list them: {', '.join(unused)}.")
    trained = {
        key: model.summary_[key]
        for key in ("learners", "validation", "contributions", "clusters")
        if key in model.summary_
    }
    metrics = scored.metrics | trained | {"notes": list(dict.fromkeys(notes))}
    return replace(scored, metrics=metrics)


def score(
    model: Any, data: Dataset, rows: np.ndarray, settings: EvaluateSettings, progress: Progress
) -> Scored:
    """Score these rows of `data`, as they are and under each corruption."""
    test = readable_by(model.model_, data).take(rows)
    assessment = model.assess(test, progress=progress)
    notes = list(data.info.get("notes", ()))
    if model.task == "classify" and (unseen := align_targets(model.classes_, test)[1]):
        notes.append(
            f"Training never saw these labels, so they count as errors: {', '.join(map(str, unseen))}."
        )
    entries, corrupted = _under_corruptions(model, test, settings, progress)
    metrics = {
        "task": model.task,
        "data": {
            "generated": bool(data.info.get("generated")),
            "samples": len(data),
            "views": list(data.views),
            "classes": 0 if data.classes is None else len(data.classes),
            "skipped": list(data.info.get("skipped", ())),
            "fingerprint": data.info.get("fingerprint"),
        },
        "coverage_aim": model.settings_.coverage,
        "test": _scores(model, test, assessment),
        "corruptions": entries,
        "notes": notes,
    }
    return Scored(metrics, test, rows, assessment, corrupted)


def sources(model: FusionModel) -> list[str]:
    """Return the names of the stored views that a trained model reads."""
    return list(dict.fromkeys(model.sources.values()))


def readable_by(model: FusionModel, data: Dataset) -> Dataset:
    """Return `data` with only the views that the model reads."""
    return replace(data, views={name: data.views[name] for name in sources(model) if name in data.views})


def _scores(model: Any, data: Dataset, assessment: Assessment) -> Scores:
    if model.task == "cluster":
        targets = np.full(len(data), UNLABELLED) if data.targets is None else data.targets
        return clustering_scores(assessment, targets, view_targets=assessment.view_targets)
    targets, unseen = align_targets(model.classes_, data)
    reader = registry().entries["reader"].get((data.info.get("reader") or {}).get("name", ""))
    return classification_scores(
        assessment,
        targets,
        fused=assessment.fused,
        view_targets=assessment.view_targets,
        filtered=assessment.filtered,
        sequence=data.sequence,
        unseen=unseen,
        benchmark=getattr(reader and reader.component, "benchmark_classes", ()),
    )


def _under_corruptions(
    model: Any, test: Dataset, settings: EvaluateSettings, progress: Progress
) -> tuple[list[Scores], dict[str, Dataset]]:
    """Return the scores under each corruption, after those of the same rows clean, and the spoilt data."""
    named, corrupted = corrupted_sets(test, model.task, settings)
    answers: Iterator[Assessment] = map(model.assess, corrupted.values())
    if named and settings.corruptions is None:
        # There are two for each view, so to assess each anew would take the square of the views.
        faults = [
            (view, corrupted[name].views[view]) for name, own in named.items() for view in own.views or ()
        ]
        spoilt = assess_faults(
            model.model_, model.classes_, corrupted["clean"], faults, model._job(0, silent)
        )
        answers = chain([next(answers)], spoilt)
    entries = []
    for (name, data), answer in zip(corrupted.items(), answers, strict=True):
        applied = named[name].as_settings() if name in named else None
        entries.append({"name": name, "corruption": applied, **_scores(model, data, answer)})
        progress("Corruptions", len(entries), len(corrupted))
    return entries, corrupted


def corrupted_sets(
    test: Dataset, task: str, settings: EvaluateSettings
) -> tuple[dict[str, Corruption], dict[str, Dataset]]:
    """Return the corruptions by their titles, and the same rows "clean" and under each."""
    named = {_title(corruption): corruption for corruption in settings.corruptions or ()}
    limit = settings.max_samples
    if settings.corruptions is None and task == "classify":
        named = {f"{name} lost": MissingViews(views=(name,), rate=1) for name in test.views}
        named |= {f"{name} broken": BrokenSensor(views=(name,)) for name in test.views}
        has_images = any(view.spec.is_image for view in test.views.values())
        limit = limit or (DEFAULT_IMAGE_SAMPLES if has_images else DEFAULT_SAMPLES)
    if not named:
        return {}, {}
    sample = test.take(np.sort(np.random.default_rng(0).permutation(len(test))[:limit]))
    return named, {"clean": sample} | {name: corruption(sample, test) for name, corruption in named.items()}


def _title(corruption: Corruption) -> str:
    options = corruption.model_dump(mode="json", exclude={"views", "seed", "relative"})
    options |= corruption.model_dump(mode="json", exclude={"views"}, exclude_defaults=True)
    where = f" on {', '.join(corruption.views)}" if corruption.views else ""
    return f"{corruption.name}{where} ({', '.join(f'{key} {value}' for key, value in options.items())})"
