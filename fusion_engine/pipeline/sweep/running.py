"""A sweep from its pipeline file to its folder."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import optuna

from fusion_engine.basics.errors import FusionError, FusionWarning, SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.staging import room_for, staged
from fusion_engine.evaluation.report import write_sweep_report
from fusion_engine.evaluation.report.latex import as_latex
from fusion_engine.evaluation.report.page import write_whole
from fusion_engine.evaluation.report.study import Study, best_on_validation
from fusion_engine.pipeline.folder import new_folder
from fusion_engine.pipeline.loading import dump_pipeline
from fusion_engine.pipeline.sweep.design import Design, Row
from fusion_engine.pipeline.sweep.ledger import Ledger, prepare_folder
from fusion_engine.pipeline.sweep.notes import notes_on
from fusion_engine.pipeline.sweep.tables import as_csv, summary_lines, trial_lines
from fusion_engine.pipeline.sweep.trial_runner import TrialRunner
from fusion_engine.pipeline.sweep.trials import Trial, TrialResult
from fusion_engine.settings.sweep import Range

_CHOOSES_ROWS = ("data.path.", "data.limit.", "data.split.test.", "data.split.seed.")


class Sweep(NamedTuple):
    """A finished sweep: the folder of its files, and its table."""

    folder: Path
    study: Study


def run_sweep(
    path: str | Path,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    cache: Path | None = None,
    progress: Progress = silent,
) -> Sweep:
    """Run the sweep that the pipeline at `path` declares, into `out` or else a new folder under runs/.

    With `resume`, finished trials are kept, and other processes may work in `out` at the same time.
    """
    if resume and out is None:
        raise SettingsError("--resume needs the sweep's folder. Give it with --out.")
    path, overrides = Path(path), overrides or {}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    runner = TrialRunner(path, overrides, cache, progress)
    design = _design(path, runner, overrides)
    basis = runner.basis(design.declared())
    design = replace(design, overlap=runner.overlap)
    out = new_folder(path.stem) if out is None else Path(out)
    with room_for(out):
        prepare_folder(out, resume=resume, overwrite=overwrite)
        with closing(Ledger(out, basis)) as ledger:
            rows = _conduct(design, runner, ledger, progress)
    study = _study(path, runner, design, rows)
    with staged(out) as scratch:
        write_whole(scratch / "results.csv", as_csv(trial_lines(rows)))
        write_whole(scratch / "summary.csv", as_csv(summary_lines(study)))
        write_whole(scratch / "table.tex", as_latex(study))
        if study.best is not None:
            best = runner.runnable(rows[study.best].setting, design.seeds[0])
            write_whole(scratch / "best.yaml", dump_pipeline(best.model_copy(update={"device": "auto"})))
        write_sweep_report(scratch / "report.html", study, dump_pipeline(runner.base))
    if study.best is None:
        (out / "best.yaml").unlink(missing_ok=True)
    return Sweep(out, study)


def _design(path: Path, runner: TrialRunner, overrides: Mapping[str, Any]) -> Design:
    sweep = runner.sweep
    if runner.base.sweep is None:
        raise SettingsError(
            f'{path} declares no sweep. Add one, as in "sweep: {{grid: {{rule: [average]}}}}".'
        )
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise SettingsError(
            "A sweep doesn't run under torchrun. Start one for each GPU: same --out, --resume."
        )
    for key in overrides.keys() & {*sweep.grid, *sweep.search, *sweep.tune}:
        raise SettingsError(
            f"{path} sweeps {key}, so setting it does nothing. Change it under sweep instead."
        )
    design = Design(sweep, sweep.seeds if sweep.seeds and "seed" not in overrides else [runner.base.seed])
    if sweep.rivals and _tests_other_rows(design):
        raise SettingsError("The settings are tested on different rows, so no rival compares with them all.")
    return design


def _tests_other_rows(design: Design) -> bool:
    return any(
        f"{key}.".startswith(_CHOOSES_ROWS) for setting in design.declared() for key in setting.changes
    )


def _conduct(design: Design, runner: TrialRunner, ledger: Ledger, progress: Progress) -> list[Row]:
    finished: set[str] = set()
    total = design.trial_count

    def tick(trial: Trial) -> None:
        finished.add(trial.key)
        progress("Trials", len(finished), total)

    def train(trial: Trial, checkpoint: Path) -> TrialResult:
        outcome = runner.train(trial, checkpoint)
        chooses = (design.sweep.tune or design.sweep.search) and not (trial.hiding or trial.setting.rival)
        if outcome.error is not None:
            split = "" if trial.split is None else f", split {trial.split}"
            message = f"{trial.setting.name}{split}, seed {trial.seed}, failed: {outcome.error}"
            warnings.warn(message, FusionWarning, 1)
        elif chooses and ("validation", "nll") not in outcome.scores:
            raise SettingsError("This model has no validation score to tune or search by. Use a grid.")
        return outcome

    def run(trials: Sequence[Trial]) -> Mapping[str, TrialResult]:
        return ledger.run(trials, train, tick)

    rows = design.conduct(run)
    progress("Trials", total, total)
    if not any(row.result.scores for row in rows if not row.result.is_rival):
        raise FusionError(f"Every trial failed. The first: {next(iter(rows[0].result.errors.values()))}")
    return rows


def _study(path: Path, runner: TrialRunner, design: Design, rows: list[Row]) -> Study:
    sweep, results = design.sweep, [row.result for row in rows]
    every = [outcome.metrics for row in rows for _, outcome in row.trials]
    metrics = [each for each in every if "data" in each]
    shared = set.intersection(*(set(each.get("notes", [])) for each in metrics))
    notes = [note for note in metrics[0].get("notes", []) if note in shared]
    notes += dict.fromkeys(note for each in every for note in each.get("rival_notes", ()))
    best = baseline = None
    if _tests_other_rows(design):
        notes.append("The settings are tested on different rows, so they aren't ranked or paired.")
    else:
        best = best_on_validation(results, sweep.metric)
        baseline = next(i for i, r in enumerate(results) if sweep.baseline in (None, r.labels.get("variant")))
        if not any(result.spread(("validation", "nll")) for result in results):
            notes.append("These runs have no validation score, and test scores never choose.")
        elif runner.base.task == "cluster":
            notes.append(
                "A clustering's validation accuracy is its agreement with its own neighbour graph. "
                "It uses no labels, and a consistent clustering can still be a poor one."
            )
    crossed = {"variant": sweep.variants, **sweep.grid}
    sources = ", ".join(source.name for source in runner.base.data.paths)
    in_focus = [i for i, r in enumerate(results) if sweep.focus and r.labels["variant"] == sweep.focus]
    focus = best_on_validation([results[i] for i in in_focus], sweep.metric) or 0
    study = Study(
        f"{path.name} on {sources}" if sources else path.name,
        results,
        design.seeds,
        best,
        baseline,
        metric=sweep.metric,
        headline="ca" if runner.base.task == "cluster" else "accuracy",
        axes=tuple(key for key, values in crossed.items() if len(values) > 1),
        searched=tuple(key for key, space in sweep.search.items() if isinstance(space, Range)),
        generated=any(each["data"]["generated"] for each in metrics),
        splits=sweep.split_count,
        unit="fold" if sweep.folds else "split" if sweep.splits else "seed",
        scores=tuple(sweep.scores),
        focus=in_focus[focus] if in_focus else None,
    )
    return replace(study, notes=(*notes, *notes_on(study, rows, sweep)))
