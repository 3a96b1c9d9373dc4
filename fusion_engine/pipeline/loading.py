"""From a pipeline file and the command line's changes to checked settings, and back."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

from ruamel.yaml import YAML

from fusion_engine.basics.errors import DataError, FusionError, FusionWarning, SettingsError, unknown
from fusion_engine.components.assigning import reader_kinds
from fusion_engine.components.unpacking import unpack_sources
from fusion_engine.data.options import Options
from fusion_engine.data.s3.address import on_disk
from fusion_engine.data.store import open_store
from fusion_engine.data.views import ViewSpec
from fusion_engine.pipeline.document import Document, Location, Origin, parse_yaml, read_document
from fusion_engine.pipeline.folder import is_run, read_json
from fusion_engine.settings.idle import idle_options, without_options
from fusion_engine.settings.pipeline import TASKS, DataSettings, Pipeline

Settings = TypeVar("Settings", bound=Options)
_DATA_PATH, _READER = ("data", "path"), ("data", "reader")
# Such as {label}_* or *.wav, which YAML would take for a mapping or an alias.
_PATH_PATTERN = re.compile(r"(\{\w+\}|\*)[^:,]*")


def overrides_from(
    sets: Iterable[str] | None = None,
    *,
    data: Sequence[Path] | None = None,
    seed: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Return dotted keys and their values, from `--set key=value` and the options that stand for a key."""
    overrides: dict[str, Any] = {}
    for text in sets or ():
        key, equals, value = text.partition("=")
        if not (key.strip() and equals):
            raise SettingsError(f'--set takes key=value, as in train.epochs=5; got "{text}".')
        overrides[key.strip()] = (
            value if _PATH_PATTERN.fullmatch(value) else parse_yaml(value, f"--set {key}")[0]
        )
    paths = [str(path) for path in data or ()]
    named = {"data.path": paths[0] if len(paths) == 1 else paths or None, "seed": seed, "device": device}
    return overrides | {key: value for key, value in named.items() if value is not None}


def load_pipeline(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Pipeline:
    """Return the checked pipeline: what it extends, the file, its `sample:` if no data is named, overrides.

    An override replaces the value at its dotted key. Paths in the result are absolute.
    """
    return pipeline_from(read_pipeline(path, overrides), overrides or {})


def read_pipeline(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Document:
    """Return the file as it is now, laid over what it extends, or over what the overrides say it does."""
    if not overrides or "extends" not in overrides:
        return _extended(Path(path), ())
    document = _extended(Path(path), (), alone=True)
    if overrides["extends"] is None:
        return document
    base = _extended(Path(str(overrides["extends"])).expanduser(), ())
    # The file's study was not written to be crossed with that of another base.
    if "sweep" in document.values:
        base.values.pop("sweep", None)
    return base.merged(document)


def pipeline_from(written: Document, overrides: Mapping[str, Any]) -> Pipeline:
    """Return what `load_pipeline` would, from a file that is already read. `written` stays as it is."""
    document = overridden(written, overrides)
    if not isinstance(document.values.get("sample"), dict):
        return _pipeline(document)
    if document.get(_DATA_PATH):
        return _pipeline(document).model_copy(update={"sample": None})
    sampled = overridden(written.merged(document.under("sample")), overrides)
    return _pipeline(sampled).model_copy(update={"sample": {}})


def check_pipeline(path: str | Path, overrides: Mapping[str, Any]) -> Pipeline:
    """Return the pipeline, after checking that its data exists and that it is also valid for real data."""
    pipeline = load_pipeline(path, overrides)
    if pipeline.sample is not None:
        _pipeline(overridden(read_pipeline(path, overrides), overrides))
    for source in pipeline.data.paths:
        if not isinstance(source, Path):
            open_store(source)
        elif not source.exists():
            raise DataError(f"{source} does not exist. Check data.path in {path}, or --data.")
    return pipeline


def import_settings(overrides: Mapping[str, Any]) -> tuple[dict[str, Any], DataSettings]:
    """Return the reader's options, and the other data settings. `KEY` is short for `data.reader.KEY`."""
    document = Document({}, {(): Origin("--set", Path())})
    for key, value in overrides.items():
        location = tuple(key.removeprefix("data.").split("."))
        # Only the readers of recordings know the window "none".
        if location[0] not in ("reader", "window", "limit", "skip_bad") or (key, value) == ("window", "none"):
            location = ("reader", *location)
        document.set(location, value, Origin(f"--set {key}", Path()))
    reader = document.values.pop("reader", None) or {}
    return reader if isinstance(reader, dict) else {"name": reader}, parse_document(DataSettings, document)


def overridden(document: Document, overrides: Mapping[str, Any]) -> Document:
    changed = Document(dict(document.values), dict(document.origins))
    for key, value in overrides.items():
        changed.set(tuple(key.split(".")), value, Origin(f"--set {key}", Path()))
    return changed


def parse_document(schema: type[Settings], document: Document) -> Settings:
    """Return the settings with their paths made absolute, or raise an error that gives the line."""
    try:
        _name_components(schema, document)
        settings = schema.parse(document.values)
        relative = {at: path for at, path in _paths(settings, ()) if not path.is_absolute()}
        for location, path in relative.items():
            origin = document.origin(location)
            document.set(location, str(_absolute(path, origin)), origin)
        return schema.parse(document.values) if relative else settings
    except SettingsError as error:
        where = document.origin(error.location).where
        message = str(error).removeprefix(f"{where.removeprefix('--set ')}: ")
        raise SettingsError(f"{where}: {message}", error.location) from error


def dump_pipeline(pipeline: Pipeline) -> str:
    """Return YAML that states every setting in use, and that loads as the same pipeline."""
    values = pipeline.model_dump(mode="json")
    first = {key: values[key] for key in ("version", "task")}
    absent = [key for key in ("extends", "sample", "sweep") if values[key] is None]
    yaml, text = YAML(typ="safe", pure=True), StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1000
    yaml.dump(first | {key: value for key, value in values.items() if key not in absent}, text)
    return text.getvalue()


def _extended(path: Path, heirs: tuple[Path, ...], alone: bool = False) -> Document:
    document = read_document(path)
    if isinstance(document.values.get("data"), str | list):
        document.values["data"] = {"path": document.values["data"]}
    base = document.values.pop("extends", None)
    if base is None or alone:
        return document
    base, heirs = path.parent / str(base), (*heirs, path.resolve())
    if base.resolve() in heirs:
        raise SettingsError(
            f"{document.origin(('extends',)).where}: {base} extends itself. Break the circle."
        )
    return _extended(base, heirs).merged(document)


def _pipeline(document: Document) -> Pipeline:
    document.values.pop("extends", None)
    task = document.values["task"] = str(document.values.get("task", "classify")).lower()
    if document.values.get("version") == "1":
        document.values["version"] = 1
    if task not in TASKS:
        raise SettingsError(f"{document.origin(('task',)).where}: {unknown('task', task, TASKS)}")
    if str(document.values.get("filter", "")).lower() in ("none", "false", "off"):
        document.values["filter"] = None
    views = document.values.get("views")
    if isinstance(views, list | dict):
        # `views: [rgb, depth]`, and a name with nothing after it, both mean a view with its defaults.
        pairs = views.items() if isinstance(views, dict) else ((name, None) for name in views)
        document.values["views"] = {str(name): {} if view is None else view for name, view in pairs}
    return _without_stored_idle_options(parse_document(TASKS[task], document), document)


def _without_stored_idle_options(pipeline: Pipeline, document: Document) -> Pipeline:
    """Leave out what a run folder's own pipeline sets in vain, so that the run can be repeated."""
    for folder in filter(is_run, {origin.folder for origin in document.origins.values()}):
        idle = {}
        # A model that is damaged, or has other views, is no reason not to train.
        with suppress(FusionError, KeyError, ValueError):
            saved = read_json(folder / "model.json")
            views = {name: ViewSpec.model_validate(spec) for name, spec in saved["views"].items()}
            idle = idle_options(pipeline, views, saved["filtered"])
        stored = [key for key in idle if document.origin(key).where.startswith(str(folder / "pipeline.yaml"))]
        for key in stored:
            warnings.warn(f"{'.'.join(key)} had no effect in {folder}, and is left out.", FusionWarning, 1)
        pipeline = without_options(pipeline, stored)
    return pipeline


def _name_components(schema: type[Options], document: Document) -> None:
    """Give options that name no component to the default one, or to the reader that the data asks for."""
    for key, declared in schema.model_fields.items():
        given = document.values.get(key)
        if isinstance(given, dict) and isinstance(declared.default, str):
            document.values[key] = {"name": declared.default, **given}
    options, source = document.get(_READER), document.get(_DATA_PATH)
    if isinstance(options, dict) and "name" not in options and source:
        named = source if isinstance(source, list) else [source]
        paths = [_absolute(path, document.origin(_DATA_PATH)) for path in on_disk(map(str, named))]
        for path in paths:
            if not path.exists():
                raise DataError(f"{path} does not exist. Check data.path, or --data.")
        kinds = [kind for kind in reader_kinds(unpack_sources(paths).paths).values() if kind]
        if kinds:
            fitting = max(kinds, key=lambda kind: len(options.keys() & kind.model_fields))
            document.set((*_READER, "name"), fitting.name, document.origin(_READER))


def _absolute(path: Path, origin: Origin) -> Path:
    # Not resolved: a link keeps its own name, which may be a label.
    return Path(os.path.abspath(origin.folder / path.expanduser()))  # noqa: PTH100


def _paths(value: Any, location: Location) -> Iterator[tuple[Location, Path]]:
    if isinstance(value, Path):
        yield location, value
    elif isinstance(value, Options | dict | list | tuple):
        for key, item in enumerate(value) if isinstance(value, list | tuple) else dict(value).items():
            yield from _paths(item, (*location, key))
