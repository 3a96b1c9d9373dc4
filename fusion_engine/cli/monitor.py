"""The command that says, without labels, whether a log is still like the training data."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from fusion_engine.cli import options
from fusion_engine.cli.app import app
from fusion_engine.cli.console import note, print_json, print_table, progress_bars, say

CHANGED = 3
_PRINTED = 30


@app.command()
def monitor(
    run: options.RunFolder,
    data: options.Sources,
    out: options.Out = None,
    to_label: Annotated[int, Option("--to-label", min=0, help="How many rows to list for labelling.")] = 30,
    sets: options.Sets = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    cache: options.Cache = None,
    allow_code: options.AllowCode = False,
    as_json: options.Json = False,
) -> None:
    """Say which sensors have changed, since when and how. Exit with 3 if any has."""
    from fusion_engine.evaluation.report.health import caveat, change_rows, verdict
    from fusion_engine.model.monitoring import inspect_log
    from fusion_engine.pipeline import monitoring
    from fusion_engine.pipeline.folder import new_folder
    from fusion_engine.pipeline.loading import overrides_from
    from fusion_engine.pipeline.trained import job_on, open_to_answer

    if out:
        monitoring.refuse_if_taken(out, overwrite)
    with progress_bars() as progress:
        job = job_on(device, cache, progress)
        model, classes, samples = open_to_answer(run, data, overrides_from(sets), allow_code, job)
        found = inspect_log(model, classes, samples, to_label, job)
    notes = [*samples.info["notes"], *samples.info["skipped"], *found.notes]
    folder = out or new_folder("monitor")
    title = f"{run.resolve().name} on {data[0].name}" + " and others" * (len(data) > 1)
    summary = monitoring.write_inspection(Path(folder), title, found, samples, notes)
    for text in notes:
        note(f"Note: {text}")
    if as_json:
        print_json(summary)
    else:
        say(verdict(found))
        if text := caveat(found):
            say(text)
        if rows := change_rows(found, samples):
            say()
            print_table(["recording", "sensor", "since", "until", "what"], rows[:_PRINTED])
        if len(rows) > _PRINTED:
            say(f"And {len(rows) - _PRINTED:,} more.")
        say(f"\nOpen {folder / monitoring.PAGE} to see the plots.")
        if summary["to_label"]:
            say(f"The rows most worth labelling are in {folder / monitoring.TO_LABEL}.")
    raise Exit(CHANGED if summary["changed"] else 0)
