"""Writes reference.md from the code. Run it with `make reference`."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, get_args

import typer.main
from pydantic import BaseModel

import fusion_engine
from fusion_engine import cli
from fusion_engine.cli.app import app
from fusion_engine.components import Component, registry
from fusion_engine.components.contracts import COMMON, CONTRACTS
from fusion_engine.data.corruptions import CORRUPTIONS, Corruption
from fusion_engine.runtime import LiveFusion
from fusion_engine.settings.pipeline import ClassifyPipeline, ClusterPipeline

PAGE = Path(__file__).with_name("reference.md")
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_TYPES = {bool: "true or false", int: "integer", float: "number", str: "text", Path: "path"}


def reference() -> str:
    """Return the page. Only built-in components are on it, whatever else is installed."""
    return "\n\n".join([
        "# Reference",
        "Generated from the code by `make reference`: edit the docstrings and descriptions, not this page.",
        "[Commands](#commands) · [Pipeline keys](#pipeline-keys) · [Components](#components) · "
        "[Corruptions](#corruptions) · [Contracts](#contracts) · [Python](#python)",
        *_commands(), *_keys(), *_components(), *_contracts(), *_python(),
    ]) + "\n"  # fmt: skip


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in x) + " |" for x in lines
    )


def _prose(text: str | None) -> str:
    """Keep Markdown from taking a placeholder such as <view> for a tag, outside code."""
    return re.sub(r"(`[^`]*`|^    .*)|<", lambda found: found[1] or "&lt;", text or "", flags=re.MULTILINE)


def _commands() -> Iterator[str]:
    for module in iter_modules(cli.__path__):
        import_module(f"{cli.__name__}.{module.name}")
    yield "## Commands"
    yield "A mistake that you can mend gives exit status 2. `--install-completion` sets up your shell."
    root: Any = typer.main.get_command(app)
    for name, command in sorted(root.commands.items()):
        arguments = [p.metavar or p.name.upper() for p in command.params if p.param_type_name == "argument"]
        yield f"### `{' '.join(['fusion-engine', name, *arguments])}`"
        yield _prose(command.help)
        rows = [
            (
                f"`{p.opts[0] if p.param_type_name == 'option' else p.metavar or p.name.upper()}`",
                _prose(p.help),
            )
            for p in command.params
        ]
        yield _table(["Takes", "Meaning"], rows)


def _parts(annotation: Any) -> Iterator[Any]:
    """Yield a type and everything inside it."""
    yield annotation
    for inner in get_args(annotation):
        yield from _parts(inner)


def _values(annotation: Any) -> str:
    inner, origin = get_args(annotation), getattr(annotation, "__origin__", None)
    if hasattr(annotation, "__metadata__"):
        return _values(inner[0])
    if origin in (list, tuple):
        return f"list of {_values(inner[0])}"
    if origin is dict or annotation is dict:
        return "mapping"
    if Path in inner:  # An address, which is kept as text, is a path to the reader.
        inner = tuple(part for part in inner if part is not str)
    if inner:
        return ", ".join(dict.fromkeys(filter(None, map(_values, inner))))
    if isinstance(annotation, str | int):
        return f"`{annotation}`"
    if inspect.isclass(annotation) and issubclass(annotation, Component | Corruption):
        return annotation.__name__.lower()
    return (
        ""
        if annotation is type(None)
        else _TYPES.get(annotation, "mapping" if _is_section(annotation) else "any")
    )


def _is_section(annotation: Any) -> bool:
    is_model = inspect.isclass(annotation) and issubclass(annotation, BaseModel)
    return is_model and not issubclass(annotation, Component | Corruption)


def _options(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str, str, str]]:
    for name, field in model.model_fields.items():
        parts = list(_parts(field.annotation))
        default = field.get_default(call_default_factory=True)
        shown = "required" if field.is_required() else f"`{json.dumps(default, default=str)}`"
        limits = [
            f"{sign} {getattr(m, key):.10g}"
            for m in field.metadata
            for key, sign in _BOUNDS.items()
            if hasattr(m, key)
        ]
        if not isinstance(default, BaseModel):
            yield (
                f"`{prefix}{name}`",
                " ".join([_values(field.annotation), *limits]),
                shown,
                _prose(field.description),
            )
        named = any(getattr(part, "__origin__", None) is dict for part in parts)
        for section in dict.fromkeys(filter(_is_section, parts)):
            yield from _options(section, f"{prefix}{name}.{'NAME.' * named}")


def _option_table(rows: Iterable[Sequence[str]]) -> str:
    return _table(["Key", "Takes", "Default", "Meaning"], rows)


def _keys() -> Iterator[str]:
    shared = list(_options(ClassifyPipeline))
    yield "## Pipeline keys"
    yield "A dot nests keys, as in `--set`. The model's keys are also the estimators' parameters."
    yield _option_table(shared)
    yield "`task: cluster` adds or changes these."
    yield _option_table(row for row in _options(ClusterPipeline) if row not in shared)


def _described(title: str, model: type[BaseModel]) -> Iterator[str]:
    yield f"### {title}"
    yield _prose(inspect.getdoc(model))
    if model.model_fields:
        yield _option_table(_options(model))


def _components() -> Iterator[str]:
    yield "## Components"
    yield "Write a bare name, or `{name: phd, alpha: 1.5}`. `fusion-engine plugins` lists yours too."
    for kind, entries in registry().entries.items():
        for name, entry in sorted(entries.items()):
            if entry.package == "evidential-fusion-engine":
                yield from _described(f"{kind} `{name}`", entry.component)
    yield "## Corruptions"
    for name, corruption in sorted(CORRUPTIONS.items()):
        yield from _described(f"`{name}`", corruption)


def _contracts() -> Iterator[str]:
    yield "## Contracts"
    yield "What `check_component` tests. See [plugins.md](plugins.md)."
    kinds = {"every kind": COMMON, **CONTRACTS}.items()
    rows = [(kind, f"`{c.__name__}`", _prose(inspect.getdoc(c))) for kind, checks in kinds for c in checks]
    yield _table(["Kind", "Check", "Promise"], rows)


def _call(name: str, function: Any) -> str:
    """Return a signature without its types. Defaults that are no plain values are left as `...`."""
    plain = [
        p.replace(
            annotation=p.empty, default=p.default if p.default is p.empty or _is_plain(p.default) else ...
        )
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return f"`{name}{inspect.Signature(plain)}`".replace("Ellipsis", "...")


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float | tuple | None)


def _python() -> Iterator[str]:
    yield "## Python"
    yield "All are in `fusion_engine`, but for `LiveFusion`, which is in `fusion_engine.runtime`."
    public = {name: getattr(fusion_engine, name) for name in sorted(fusion_engine.__all__)}
    for name, thing in (public | {"LiveFusion": LiveFusion}).items():
        yield f"### `{name}`"
        if not (inspect.isclass(thing) and issubclass(thing, Exception)):
            yield _call(name, thing)
        yield _prose(inspect.cleandoc(thing.__doc__).split("\n\n>>>")[0])
        members = [
            (f"`{key}`" if isinstance(x, property) else _call(key, x), _prose(inspect.getdoc(x)))
            for key, x in (inspect.getmembers(thing) if inspect.isclass(thing) else ())
            if _is_own(key, x.fget if isinstance(x, property) else x)
        ]
        if members:
            yield _table(["Member", "Gives"], members)


def _is_own(name: str, member: Any) -> bool:
    return (
        inspect.isroutine(member)
        and name[0] != "_"
        and getattr(member, "__module__", "").startswith("fusion_engine.")
    )


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
