"""Update a run with newly labelled data, into a new run folder."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.copies.recognition import trained_rows
from fusion_engine.data.dataset import UNLABELLED, Dataset
from fusion_engine.data.staging import room_for
from fusion_engine.estimators.loading import load
from fusion_engine.pipeline import format_1
from fusion_engine.pipeline.folder import RunFolder, new_folder
from fusion_engine.pipeline.labels_file import with_labels_from
from fusion_engine.pipeline.run import Run, remove_if_empty, write_run
from fusion_engine.pipeline.scoring import Scored, readable_by, score, with_summary
from fusion_engine.pipeline.steps import notes_unwarned, open_source, require_labels, resolved
from fusion_engine.pipeline.trained import run_settings, settings_for
from fusion_engine.settings.pipeline import ClassifyPipeline, EvaluateSettings

_COMPARED = ("accuracy", "coverage", "answered", "answered_error")


@dataclass(frozen=True)
class Request:
    """paths: the new data. overrides: of the run's `data` and `evaluate` keys. labels: a file of row, label.

    add, drop, keep: views, as `FusionClassifier.update` takes them. trained_on: for a run without a memory.
    """

    paths: Sequence[Path]
    overrides: Mapping[str, Any]
    labels: Path | None = None
    add: Collection[str] = ()
    drop: Collection[str] = ()
    keep: Collection[str] = ()
    trained_on: Sequence[Path] = ()


def update_run(
    run: Path,
    request: Request,
    out: Path | None = None,
    *,
    overwrite: bool = False,
    allow_code: bool = False,
    device: str | None = None,
    cache: Path | None = None,
    progress: Progress = silent,
) -> Run:
    """Write the updated run to `out`, by default a new folder under runs/. The old run stays as it is."""
    if out is not None:
        if out.resolve() == run.resolve():
            raise SettingsError(f"An update leaves {run} as it is. Give --out another folder.")
        RunFolder(out, overwrite=overwrite).refuse_if_taken()
    old = load(run, allow_code=allow_code)
    if old.task != "classify":
        raise SettingsError(f"{run} holds a clustering, and only a classifier learns from labels.")
    own, settings = run_settings(run), settings_for(run, request.paths, request.overrides, cache)
    old.set_params(cache=cache, device=device or "auto")
    opened = partial(open_source, cache=cache, progress=progress)
    data = opened(settings)
    data = with_labels_from(request.labels, data, readable_by(old.model_, data)) if request.labels else data
    require_labels(data, "to learn from", "Label some rows with --labels FILE.")
    earlier = None
    if request.trained_on and old.memory_ is None:
        earlier = opened(settings_for(run, request.trained_on, {}, cache))
        old.training_rows_ = (
            old.training_rows_ or format_1.training_rows(run, old, earlier, own, lambda: earlier)[0]
        )
    with notes_unwarned() as noted:
        views = {"add": request.add, "drop": request.drop, "keep": request.keep}
        model = old.update(data, **views, trained_on=earlier, progress=progress)
        noted += model.summary_["notes"]
    scored = _scored(old, model, data, settings.evaluate, progress)
    pipeline = resolved(
        ClassifyPipeline(data=settings.data, evaluate=settings.evaluate, seed=own.seed), model, data
    )
    # Later data is read as the first was, unless only these options give a new view.
    if own.data.paths and not model.summary_["update"]["added"]:
        pipeline = pipeline.model_copy(update={"data": own.data})
    with ExitStack() as held:
        folder = RunFolder(out or new_folder(f"{run.resolve().name}-updated"), overwrite=overwrite)
        if out is None or not out.exists():
            held.callback(remove_if_empty, folder.path)
        held.enter_context(room_for(folder.path))
        held.enter_context(folder.building({}))
        write_run(folder.result, f"{run.resolve().name}, updated", request.paths, pipeline, model, scored)
    return Run(folder.path, scored.metrics)


def _scored(old: Any, model: Any, data: Dataset, settings: EvaluateSettings, progress: Progress) -> Scored:
    """Answer every row, and score those that share no reading with any that the model learned from."""
    assert data.targets is not None
    targets = np.where(trained_rows(model.training_rows_, data), UNLABELLED, data.targets)
    unseen, rows, plain = (
        replace(data, targets=targets),
        np.arange(len(data)),
        EvaluateSettings(corruptions=[]),
    )
    has_test = (targets != UNLABELLED).any()
    scored = with_summary(score(model, unseen, rows, settings if has_test else plain, progress), model)
    update = dict(model.summary_["update"])
    if has_test:
        tests = {
            "before": score(old, unseen, rows, plain, progress).metrics["test"],
            "after": scored.metrics["test"],
        }
        update["test_rows"] = {"samples": tests["after"]["samples"]} | {
            stage: {key: test[key] for key in _COMPARED} for stage, test in tests.items()
        }
    # No split of this data is the run's own, so `evaluate` goes by the record of rows.
    scored.metrics["data"]["fingerprint"] = None
    return replace(scored, metrics=scored.metrics | {"update": update})
