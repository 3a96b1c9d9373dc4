"""Run a pipeline, from its data to a run folder."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fusion_engine.basics.errors import FusionError, SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.digest import digest
from fusion_engine.data.s3.address import Place, require_on_disk
from fusion_engine.data.staging import room_for
from fusion_engine.evaluation.report import write_report
from fusion_engine.pipeline.folder import (
    RunFolder,
    is_format_1,
    is_run,
    last_interrupted,
    new_folder,
    read_json,
)
from fusion_engine.pipeline.loading import dump_pipeline
from fusion_engine.pipeline.predictions import save_predictions
from fusion_engine.pipeline.scoring import Scored, score_pipeline
from fusion_engine.pipeline.steps import fit_pipeline, open_pipeline_data, resolved
from fusion_engine.pipeline.trained import run_settings
from fusion_engine.settings.idle import idle_on, refuse_idle
from fusion_engine.settings.model import EVERY_KEY
from fusion_engine.settings.pipeline import Pipeline
from fusion_engine.training import ranks


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, and the content of its metrics.json."""

    folder: Path
    metrics: dict[str, Any]


def run_pipeline(
    pipeline: Pipeline,
    out: Path | None = None,
    *,
    name: str = "run",
    resume: bool = False,
    overwrite: bool = False,
    cache: Path | None = None,
    progress: Progress = silent,
) -> Run:
    """Import, train, score and report. Under torchrun every rank calls this, and the first writes.

    out: the run folder; by default a new one under runs/, called after `name`.
    resume: continue the run at `out`, or the last unfinished one of this name; with none there, start it.
    """
    if resume and overwrite:
        raise SettingsError("--resume continues a run, and --overwrite starts it again. Give one of them.")
    ranks.choose_device(pipeline.device)
    with ranks.joined(pipeline.device), ExitStack() as held:
        if out is not None:
            require_on_disk(out)
            _on_first_rank(RunFolder(out, resume, overwrite).refuse_if_taken)
        data = open_pipeline_data(pipeline, cache=cache, progress=progress)
        refuse_idle(idle_on(pipeline, data))
        fingerprints = _fingerprints(pipeline, data)

        def claim() -> tuple[RunFolder, dict[str, Any] | None]:
            """Return the folder, and its metrics if there is nothing left to resume."""
            path = out or (last_interrupted(name) if resume else None) or new_folder(name)
            if out is None or not out.exists():
                held.callback(remove_if_empty, path)
            folder = RunFolder(path, resume, overwrite)
            if resume and (folder.interrupted or is_run(path)):
                folder.refuse_if_changed(_comparable(pipeline, data, folder))
                if not folder.interrupted:
                    return folder, read_json(path / "metrics.json")
            with room_for(path):
                held.enter_context(folder.building(fingerprints))
            return folder, None

        folder, finished = _on_first_rank(claim)
        # Asked before the folder is cleared away, while the disk is still full.
        held.enter_context(room_for(folder.path))
        if finished:
            return Run(folder.path, finished)
        model = fit_pipeline(pipeline, data, cache=cache, progress=progress, checkpoint=folder.checkpoint)
        scored = score_pipeline(pipeline, model, data, progress=progress)
        scored.metrics["fingerprints"] = fingerprints
        if ranks.is_first():
            write_run(
                folder.result, name, pipeline.data.paths, resolved(pipeline, model, data), model, scored
            )
    return Run(folder.path, scored.metrics)


def _on_first_rank(work: Callable[[], Any]) -> Any:
    """Give every rank the result, or the error, of work that only the first does."""
    result = failure = None
    if ranks.is_first():
        try:
            result = work()
        except (FusionError, OSError) as error:
            failure = error
    result, failure = ranks.from_first((result, failure))
    if failure:
        raise failure
    return result


def _fingerprints(pipeline: Pipeline, data: Dataset) -> dict[str, str]:
    """Name what training depends on. The data may move, and the device and the corruptions may change."""
    ignored: Any = {
        "data": {"path"},
        **dict.fromkeys(("device", "evaluate", "sweep", "sample", "extends"), True),
    }
    settings = pipeline.model_dump(mode="json", exclude=ignored, context=EVERY_KEY)
    parts = {f"the key {key}": digest(value)[:16] for key, value in settings.items()}
    return {"the data": data.info["fingerprint"], **parts}


def _comparable(pipeline: Pipeline, data: Dataset, folder: RunFolder) -> dict[str, str]:
    """Return the fingerprints without the keys that are newer than the run, and unset."""
    now, then = _fingerprints(pipeline, data), folder.fingerprints
    if not then:
        return now
    unset = pipeline.model_dump().keys() - pipeline.model_dump(exclude_defaults=True).keys()
    now = {part: mark for part, mark in now.items() if part in then or part.split()[-1] not in unset}
    # Readers have gained options since format 1, and whatever those change shows in the data itself.
    is_old = is_format_1(folder.path) and not folder.interrupted
    if is_old and run_settings(folder.path).data.split == pipeline.data.split:
        del now["the key data"]
    return now


def remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()


def write_run(
    folder: Path, name: str, paths: Sequence[Place], pipeline: Pipeline, model: Any, scored: Scored
) -> None:
    text = dump_pipeline(pipeline)
    model.save(folder)
    (folder / "pipeline.yaml").write_text(text, "utf-8")
    (folder / "metrics.json").write_text(json.dumps(scored.metrics, indent=2) + "\n", "utf-8")
    save_predictions(folder / "predictions.csv", scored.assessment, scored.data, scored.rows)
    write_report(
        folder / "report.html",
        title=f"{name} on {paths[0].name}" if len(paths) == 1 else name,
        metrics=scored.metrics,
        data=scored.data,
        assessment=scored.assessment,
        summary=model.summary_,
        pipeline=text,
        embed=model.embed if pipeline.task == "cluster" else None,
        corrupted=scored.corrupted,
        rows=scored.rows,
    )
