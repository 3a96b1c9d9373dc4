"""The `sweep` command."""

from typing import Any

from fusion_engine.cli.app import app
from fusion_engine.cli.console import note, print_json, print_table, progress_bars, say
from fusion_engine.cli.options import (
    Cache,
    Data,
    Device,
    Json,
    Out,
    Overwrite,
    PipelineFile,
    Resume,
    Seed,
    Sets,
)

_MOST_COLUMNS = 5


@app.command()
def sweep(
    pipeline: PipelineFile,
    data: Data = None,
    out: Out = None,
    sets: Sets = None,
    seed: Seed = None,
    device: Device = None,
    cache: Cache = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Run a pipeline's grid, search or ablation. It chooses on validation rows.

    To share one sweep among GPUs, start it once for each --device, with the same --out and --resume.
    """
    from fusion_engine.evaluation.report import columns
    from fusion_engine.evaluation.report.sweep import validation_column
    from fusion_engine.evaluation.report.verdict import findings, verdict
    from fusion_engine.pipeline.loading import overrides_from
    from fusion_engine.pipeline.sweep import run_sweep
    from fusion_engine.pipeline.sweep.tables import summary_lines

    overrides = overrides_from(sets, data=data, seed=seed, device=device)
    with progress_bars() as progress:
        out, study = run_sweep(
            pipeline, out, overrides, resume=resume, overwrite=overwrite, cache=cache, progress=progress
        )
    if as_json:
        said = {"verdict": verdict(study)[0], "findings": findings(study), "notes": study.notes}
        print_json(
            {"folder": str(out), "generated": study.generated, **said, "settings": summary_lines(study)}
        )
        return
    for text in study.notes:
        note(f"Note: {text}")
    shown = (
        columns.judged_columns(study)
        if study.scores
        else validation_column(study) + columns.score_columns(study)
    )
    _print(columns.results_table(study, shown), columns.spread_in_words(study))
    if differences := columns.differences_table(study):
        _print(differences, f"Paired by {study.unit}, with 95% intervals.")
    for line in findings(study):
        say(line)
    say(" ".join(verdict(study)).strip())
    if study.generated:
        say("The data is generated, so these figures are not results.")
    say(f"Report: {out / 'report.html'}")


def _print(table: Any, caption: str) -> None:
    """Turn a table of few settings and many scores on its side, so that it fits a terminal."""
    lines = [table.header, *table.rows]
    if len(table.header) > max(_MOST_COLUMNS, len(lines)):
        lines = list(zip(*lines, strict=True))
    print_table(lines[0], lines[1:])
    say(f"{caption}\n")
