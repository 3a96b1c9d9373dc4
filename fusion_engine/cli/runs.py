"""The commands that train a model and use it: run, predict and evaluate."""

import io
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from fusion_engine.basics.errors import SettingsError
from fusion_engine.cli import options
from fusion_engine.cli.app import app
from fusion_engine.cli.console import note, print_json, progress_bars
from fusion_engine.cli.results import print_metrics, print_run


@app.command()
def run(
    pipeline: options.PipelineFile,
    data: options.Data = None,
    out: options.Out = None,
    sets: options.Sets = None,
    seed: options.Seed = None,
    device: options.Device = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    cache: options.Cache = None,
    as_json: options.Json = False,
) -> None:
    """Import the data, train, evaluate and report."""
    from fusion_engine.pipeline.loading import load_pipeline, overrides_from
    from fusion_engine.pipeline.run import run_pipeline

    settings = load_pipeline(pipeline, overrides_from(sets, data=data, seed=seed, device=device))
    if settings.sweep:
        note("This trains one model. For the study under `sweep:`, use `fusion-engine sweep`.")
    try:
        with progress_bars() as progress:
            done = run_pipeline(
                settings,
                out,
                name=pipeline.stem,
                resume=resume,
                overwrite=overwrite,
                cache=cache,
                progress=progress,
            )
    except KeyboardInterrupt:
        note("Interrupted. To continue, give the same command with --resume (and without --overwrite).")
        raise
    print_run(done.folder, done.metrics, as_json)


@app.command()
def predict(
    run: options.RunFolder,
    data: options.Sources,
    out: Annotated[Path | None, Option("--out", help="The CSV file to write; by default stdout.")] = None,
    sets: options.Sets = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    cache: options.Cache = None,
    allow_code: options.AllowCode = False,
    as_json: options.Json = False,
) -> None:
    """Give a label and an uncertainty for each sample, as CSV."""
    import numpy as np

    from fusion_engine.basics.left_out import status_shares
    from fusion_engine.evaluation.wording import left_out_in_words
    from fusion_engine.model.inference import assess
    from fusion_engine.pipeline.loading import overrides_from
    from fusion_engine.pipeline.predictions import prediction_records, save_predictions, write_predictions
    from fusion_engine.pipeline.trained import job_on, open_to_answer

    if out and out.is_dir():
        raise SettingsError(f"{out} is a folder. Give --out the name of a CSV file.")
    if out and out.exists() and not overwrite:
        raise SettingsError(f"{out} exists. Choose another --out, or add --overwrite to replace it.")
    with progress_bars() as progress:
        job = job_on(device, cache, progress)
        model, classes, samples = open_to_answer(run, data, overrides_from(sets), allow_code, job)
        answers = (assess(model, classes, samples, job), samples, np.arange(len(samples)))
    for text in [*samples.info["notes"], *samples.info["skipped"]]:
        note(f"Note: {text}")
    if left_out := left_out_in_words({name: status_shares(x) for name, x in answers[0].status.items()}):
        note(f"Note: Left out of the answers: {left_out}.")
    if out:
        save_predictions(out, *answers)
        note(f"Wrote {len(samples):,} predictions to {out}.")
    if as_json:
        print_json({"out": str(out), "samples": len(samples)} if out else prediction_records(*answers))
    elif not out:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        write_predictions(sys.stdout, *answers)


@app.command()
def evaluate(
    run: options.RunFolder,
    data: options.Sources,
    corrupt: Annotated[
        list[str] | None,
        Option(
            "--corrupt",
            metavar="CORRUPTION",
            help="A name such as missing_views, or '{name: gaussian_noise, noise_std: 0.2}'. Repeatable; "
            "by default those of the run.",
        ),
    ] = None,
    all_rows: Annotated[
        bool,
        Option(
            "--all-rows", help="Also score rows that are marked for training, or that the run trained on."
        ),
    ] = False,
    sets: options.Sets = None,
    device: options.Device = None,
    cache: options.Cache = None,
    allow_code: options.AllowCode = False,
    as_json: options.Json = False,
) -> None:
    """Score a trained model on labelled data, clean and corrupted."""
    from fusion_engine.pipeline import trained
    from fusion_engine.pipeline.document import parse_yaml
    from fusion_engine.pipeline.loading import overrides_from

    overrides = overrides_from(sets)
    if corrupt:
        overrides["evaluate.corruptions"] = [parse_yaml(text, "--corrupt")[0] for text in corrupt]
    with progress_bars() as progress:
        opened = trained.open_trained(
            run, data, overrides, allow_code=allow_code, device=device, cache=cache, progress=progress
        )
        metrics = trained.evaluate(opened, all_rows=all_rows, progress=progress)
    (print_json if as_json else print_metrics)(metrics)
