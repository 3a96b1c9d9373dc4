"""The JSON schema of a pipeline file, for editors."""

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from fusion_engine.components import KINDS, registry
from fusion_engine.data.corruptions import CORRUPTIONS, Corruption
from fusion_engine.data.options import Options
from fusion_engine.settings.pipeline import TASKS


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        """Let an option of a type that JSON lacks take anything, so that one plugin can't spoil the rest."""
        return {}


def pipeline_schema() -> dict[str, Any]:
    """Return the schema, with the names and options of every component that is installed."""
    families: dict[type[Options], Mapping[str, type[Options]]] = {
        base: {name: entry.component for name, entry in registry().entries[kind].items()}
        for kind, base in KINDS.items()
    }
    families[Corruption] = CORRUPTIONS
    models = [*TASKS.values(), *families, *(m for members in families.values() for m in members.values())]
    references, schema = models_json_schema([(m, "validation") for m in models], schema_generator=_Generator)

    def reference(model: type[Options]) -> dict[str, str]:
        return references[model, "validation"]

    def definition(model: type[Options]) -> dict[str, Any]:
        return schema["$defs"][reference(model)["$ref"].rpartition("/")[2]]

    for base, members in families.items():
        bare = [
            {"const": name, "description": definition(m).get("description", "")}
            for name, m in members.items()
        ]
        for member, name in zip(members.values(), bare, strict=True):
            definition(member)["properties"]["name"] = name
        definition(base).clear()
        definition(base)["anyOf"] = [*bare, *map(reference, members.values())]
    for task in TASKS.values():
        keys = definition(task)["properties"]
        by_name = keys["views"]["anyOf"][0]
        by_name["additionalProperties"] = {"anyOf": [by_name["additionalProperties"], {"type": "null"}]}
        keys["views"]["anyOf"].append({"type": "array", "items": {"type": "string"}})
        keys["sample"]["anyOf"][0] = reference(task)
        keys["task"] = {"enum": list(TASKS), "description": keys["task"]["description"]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A fusion-engine pipeline",
        # A file that extends another may inherit its task.
        "if": {
            "anyOf": [
                {"properties": {"task": {"const": "cluster"}}, "required": [key]}
                for key in ("task", "extends")
            ]
        },
        "then": reference(TASKS["cluster"]),
        "else": reference(TASKS["classify"]),
        **schema,
    }
