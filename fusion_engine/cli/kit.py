"""The commands that give users something to start from: init, schema and new-plugin."""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusion_engine.cli import options, scaffold
from fusion_engine.cli.app import app
from fusion_engine.cli.console import note, print_json, say

# Asking the registry would make every completion wait for torch.
_KINDS = ["reader", "encoder", "learner", "head", "loss", "divergence", "rule", "filter"]


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to make the folder pipelines/.")] = Path(),
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write the engine's pipelines, to run and to edit."""
    folder, files = folder / "pipelines", scaffold.shipped_pipelines()
    scaffold.write_files(folder, files, overwrite)
    if as_json:
        print_json({"folder": str(folder), "files": [path.as_posix() for path in files]})
        return
    say(f"Wrote {len(files)} pipelines to {folder}. Try one on generated rooms, or one on your own data:")
    say(f"  fusion-engine run {_typed(folder / 'scannet_kphd.yaml')}")
    say(f"  fusion-engine run {_typed(folder / 'classify.yaml')} --data PATH")


@app.command()
def schema(
    out: Annotated[Path | None, Option("--out", help="The JSON file to write; by default stdout.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Print a pipeline file's JSON schema, for an editor. It covers all installed plugins."""
    from fusion_engine.settings.schema import pipeline_schema

    if out is None:
        print_json(pipeline_schema())
        return
    scaffold.write_files(Path(), {out: f"{json.dumps(pipeline_schema(), indent=2)}\n".encode()}, overwrite)
    note(f"Wrote {out}. To use it, start a pipeline with:\n# yaml-language-server: $schema={out.absolute()}")


@app.command()
def new_plugin(
    kind: Annotated[
        str, Argument(metavar="KIND", help=f"One of: {', '.join(_KINDS)}.", autocompletion=lambda: _KINDS)
    ],
    name: Annotated[str, Argument(metavar="NAME", help="What pipelines will call it.")],
    out: Annotated[Path | None, Option("--out", help="The folder to write; by default ./NAME.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a plugin to start from. It is an installable package with a component, a test and a pipeline."""
    folder, files = out or Path(name), scaffold.plugin_package(kind.lower(), name)
    scaffold.write_files(folder, files, overwrite)
    if as_json:
        print_json({"folder": str(folder), "files": [path.as_posix() for path in files]})
        return
    code = next(folder / path for path in files if path.name == "__init__.py")
    say(f'Wrote the {kind} "{name}". Make it yours in {code}, and then:')
    say(f"  pip install -e {_typed(folder)}")
    pipeline = _typed(folder / "pipeline.yaml")
    say(f"  fusion-engine run {pipeline}")
    if rival := scaffold.RIVALS.get(kind.lower()):
        say(f"To compare it with {rival}, on generated data or with --data PATH on yours:")
        say(f"  fusion-engine sweep {pipeline}")


def _typed(path: Path) -> str:
    """Spell a path for a command line. Without its ./, pip would take a folder for a package's name."""
    return shlex.quote(str(path) if path.is_absolute() else f"./{path.as_posix()}")
