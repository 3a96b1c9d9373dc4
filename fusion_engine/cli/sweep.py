"""The `sweep` command."""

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
    """Run the grid, search or ablation that a pipeline declares, choosing on validation rows.

    To share one sweep among GPUs, start it once for each --device, with the same --out and --resume.
    """
    from fusion_engine.evaluation.report.sweep import results_table, verdict
    from fusion_engine.pipeline.loading import overrides_from
    from fusion_engine.pipeline.sweep import run_sweep
    from fusion_engine.pipeline.sweep.tables import summary_lines

    overrides = overrides_from(sets, data=data, seed=seed, device=device)
    with progress_bars() as progress:
        out, study = run_sweep(
            pipeline, out, overrides, resume=resume, overwrite=overwrite, cache=cache, progress=progress
        )
    if as_json:
        print_json({"folder": str(out), "generated": study.generated, "settings": summary_lines(study)})
        return
    for text in study.notes:
        note(f"Note: {text}")
    table = results_table(study, brief=True)
    print_table(table.header, table.rows)
    say()
    say(" ".join(verdict(study)).strip())
    if study.generated:
        say("The data is generated, so these figures are not results.")
    say(f"Report: {out / 'report.html'}")
