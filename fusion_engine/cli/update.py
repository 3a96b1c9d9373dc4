"""The command that teaches a trained model from a few new labels."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fusion_engine.cli import options
from fusion_engine.cli.app import app
from fusion_engine.cli.console import progress_bars
from fusion_engine.cli.results import print_run


def _views(flag: str, purpose: str) -> Any:
    return Option(flag, metavar="VIEW", help=f"{purpose} Repeatable.")


@app.command()
def update(
    run: options.RunFolder,
    data: options.Sources,
    out: options.Out = None,
    labels: Annotated[
        Path | None,
        Option(
            "--labels", metavar="CSV", help="Labels in place of the data's own: the columns row and label."
        ),
    ] = None,
    add: Annotated[list[str] | None, _views("--add", "Take in a view that the run left unused.")] = None,
    drop: Annotated[list[str] | None, _views("--drop", "Do without this view from now on.")] = None,
    keep: Annotated[list[str] | None, _views("--keep", "Keep a view that the data lacks.")] = None,
    trained_on: Annotated[
        list[Path] | None,
        Option("--trained-on", metavar="PATH", help="The run's own data, if it has no memory. Repeatable."),
    ] = None,
    sets: options.Sets = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    cache: options.Cache = None,
    allow_code: options.AllowCode = False,
    as_json: options.Json = False,
) -> None:
    """Teach a trained model from a few labelled rows. They may be of a new person, class or sensor."""
    from fusion_engine.pipeline.loading import overrides_from
    from fusion_engine.pipeline.updating import Request, update_run

    request = Request(data, overrides_from(sets), labels, add or (), drop or (), keep or (), trained_on or ())
    with progress_bars() as progress:
        done = update_run(
            run,
            request,
            out,
            overwrite=overwrite,
            allow_code=allow_code,
            device=device,
            cache=cache,
            progress=progress,
        )
    print_run(done.folder, done.metrics, as_json)
