"""The commands that discover and check: plugins and validate."""

import json
from inspect import getdoc
from typing import Annotated, Any

from typer import Argument

from fusion_engine.basics.errors import SettingsError, unknown
from fusion_engine.cli import options
from fusion_engine.cli.app import app
from fusion_engine.cli.console import print_json, say


@app.command()
def plugins(
    only: Annotated[
        str | None, Argument(metavar="[KIND_OR_NAME]", help="Such as divergence, or phd.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the components, with their options and packages."""
    from fusion_engine.components import registry

    installed = registry()
    found = [
        _described(entry)
        for kind, entries in installed.entries.items()
        for name, entry in sorted(entries.items())
        if only in (None, kind, name)
    ]
    if only and not found:
        names = [name for entries in installed.entries.values() for name in entries]
        raise SettingsError(unknown("kind or component", only, [*installed.entries, *names]))
    if as_json:
        print_json({"components": found, "broken": installed.broken})
        return
    for component in found:
        say(f"{component['kind']} {component['name']}  ({component['package']} {component['version']})")
        say(f"    {component['summary']}")
        for name, option in component["options"].items():
            default = json.dumps(option["default"]) if "default" in option else "(no default)"
            say(f"      {name}: {default}  # {option.get('description', '')}".removesuffix("  # "))
        say()


def _described(entry: Any) -> dict[str, Any]:
    from pydantic import PydanticInvalidForJsonSchema

    component = entry.component
    try:
        declared = component.model_json_schema()["properties"]
    except PydanticInvalidForJsonSchema:
        declared = {
            name: {"description": field.description} for name, field in component.model_fields.items()
        }
    return {
        "kind": component.kind,
        "name": component.name,
        "package": entry.package,
        "version": entry.version,
        "summary": " ".join((getdoc(component) or "").split("\n\n")[0].split()),
        "options": declared,
    }


@app.command()
def validate(
    pipeline: options.PipelineFile,
    data: options.Data = None,
    sets: options.Sets = None,
    as_json: options.Json = False,
) -> None:
    """Check a pipeline without running it. --json shows all its settings."""
    from fusion_engine.pipeline.loading import check_pipeline, overrides_from

    settings = check_pipeline(pipeline, overrides_from(sets, data=data))
    if as_json:
        print_json(settings.model_dump(mode="json"))
    else:
        needs_data = not settings.data.paths and settings.sample is None
        say(
            f"{pipeline} is valid." + (" It names no data, so run it with --data PATH." if needs_data else "")
        )
