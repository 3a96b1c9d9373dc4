"""The commands that make stores and look into them: import and inspect."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from fusion_engine.basics.errors import listed
from fusion_engine.cli import options
from fusion_engine.cli.app import app
from fusion_engine.cli.console import note, print_json, print_table, progress_bars, say
from fusion_engine.cli.results import print_metrics, print_notes

_MOST_CLASSES = 30


@app.command("import")
def import_(
    source: Annotated[list[Path], Argument(metavar="SOURCE...", help="Files or folders, as they come.")],
    store: Annotated[
        Path, Argument(metavar="STORE", help="The zarr store to make, on disk or at s3://BUCKET/KEY.")
    ],
    sets: options.ReaderSets = None,
    limit: options.Limit = None,
    skip_bad: options.SkipBad = False,
    workers: Annotated[
        int | None, Option("--workers", min=1, help="Files decoded at once; by default one for each core.")
    ] = None,
    overwrite: options.Overwrite = False,
    cache: options.Cache = None,
    as_json: options.Json = False,
) -> None:
    """Turn files into a store, and say what is in them."""
    from fusion_engine.components.importing import import_data
    from fusion_engine.pipeline.describing import describe_data
    from fusion_engine.pipeline.loading import import_settings, overrides_from

    reader, settings = import_settings(overrides_from(sets))
    try:
        with progress_bars() as progress:
            data = import_data(
                source,
                store,
                reader,
                settings.window,
                limit=limit or settings.limit,
                skip_bad=skip_bad or settings.skip_bad,
                overwrite=overwrite,
                progress=progress,
                workers=workers,
            )
    except KeyboardInterrupt:
        note("Interrupted. The same command continues the import.")
        raise
    (print_json if as_json else _print_data)(describe_data(data))


@app.command()
def inspect(
    path: Annotated[Path, Argument(metavar="STORE_OR_RUN", help="A store, a run folder, or data to import.")],
    sets: options.ReaderSets = None,
    cache: options.Cache = None,
    as_json: options.Json = False,
) -> None:
    """Show what is in data files, a store or a run folder."""
    from fusion_engine.pipeline.describing import describe

    with progress_bars() as progress:
        found = describe(path, cache, progress, sets or ())
    (print_json if as_json else _print_run if found["kind"] == "run" else _print_data)(found)


def _print_data(found: Mapping[str, Any]) -> None:
    read_by = f", read by {found['reader']['name']}" if found["reader"] else ""
    say(f"{found['path']}: {found['samples']:,} samples{read_by}.\n")
    print_table(
        ["View", "Kind", "Shape", "Type", "Missing"],
        [
            [name, view["kind"], " x ".join(map(str, view["shape"])), view["dtype"], f"{view['missing']:,}"]
            for name, view in found["views"].items()
        ],
    )
    for name, view in found["views"].items():
        for source, columns in view["origin"].get("mapping", {}).get("sources", {}).items():
            say(f"{name} is from {source}" + (f": {listed(columns, _MOST_CLASSES)}" if columns else ""))
    classes = [f"{label} ({count:,})" for label, count in found["classes"].items()]
    say(f"\n{len(classes):,} classes: {listed(classes, _MOST_CLASSES)}" if classes else "\nNo labels.")
    if classes and found["unlabelled"]:
        say(f"Unlabelled: {found['unlabelled']:,}")
    for key in ("sequences", "groups"):
        if found[key]:
            say(f"{key.title()}: {found[key]:,}")
    for key in ("split", "window"):
        if found[key]:
            say(f"{key.title()}: {', '.join(f'{part} {value}' for part, value in found[key].items())}")
    shown = _print_account(found["account"]) if found["account"] else []
    print_notes(found["skipped"], "Skipped")
    print_notes([text for text in found["notes"] if text not in shown])
    if found["generated"]:
        say("The data is GENERATED.")


def _print_account(account: Mapping[str, Any]) -> list[str]:
    """Print what became of everything in the source, and return the notes that would say it again."""
    from fusion_engine.data.account import Unit, left_out_notes, some_names

    lines = []
    for unit in filter(account.get, get_args(Unit)):
        sums = account[unit]
        title = f"{sums['total']:,} {unit}{'s' * (sums['total'] != 1)}"
        for side, start, most in (("used", "", 3), ("left_out", "left out: ", 12)):
            for use, entry in sums[side].items():
                lines.append([title, f"{entry['count']:,}", f"{start}{use}", some_names(entry, most)])
                title = ""
    say()
    print_table(["In the source", "Count", "Use", "Names"], lines)
    say()
    return left_out_notes(dict(account))


def _print_run(found: Mapping[str, Any]) -> None:
    settings = found["pipeline"]
    say(f"{found['path']}: a trained model.")
    for key in ("task", "divergence", "rule", "filter"):
        say(f"{key.title()}: {_component(settings.get(key))}")
    say(f"Classes: {listed(found['model']['classes'], _MOST_CLASSES)}\n")
    views = settings.get("views") or {}
    print_table(
        ["View", "Encoder"], [[name, _component(view.get("encoder"))] for name, view in views.items()]
    )
    if found["metrics"]:
        say()
        print_metrics(found["metrics"])


def _component(settings: Any) -> str:
    if not isinstance(settings, dict):
        return str(settings or "none")
    given = [f"{key} {value}" for key, value in settings.items() if key != "name" and value is not None]
    return f"{settings['name']} ({', '.join(given)})" if given else settings["name"]
