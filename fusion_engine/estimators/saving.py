"""Write a fitted estimator as plain files: JSON, YAML and safetensors."""

import json
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML
from safetensors.torch import save_file

from fusion_engine.basics.errors import FusionError
from fusion_engine.components import Component, registry

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS, PIPELINE = "model.json", "model.safetensors", "pipeline.yaml"
# What a run wrote about the model that is being replaced.
_OUTDATED = ("metrics.json", "predictions.csv", "report.html")


def save_estimator(estimator: Any, folder: Path, overwrite: bool) -> None:
    taken = [name for name in (DESCRIPTION, WEIGHTS, PIPELINE) if (folder / name).exists()]
    if folder.is_file() or (taken and not overwrite):
        raise FusionError(f'"{folder}" is taken. Choose another folder, or pass overwrite=True.')
    model = estimator.model_
    settings = model.settings.model_dump(mode="json")
    parameters = estimator.get_params(deep=False)
    description = {
        "format_version": FORMAT_VERSION,
        "engine_version": version("evidential-fusion-engine"),
        "task": estimator.task,
        "classes": estimator.classes_.tolist(),
        "class_dtype": estimator.classes_.dtype.str,
        "views": {name: spec.model_dump(mode="json") for name, spec in model.stored.items()},
        "filtered": model.filter is not None,
        "settings": settings,
        "parameters": {
            k: v for k, v in parameters.items() if k not in settings and isinstance(v, int | float)
        },
        "plugins": [dict(items) for items in dict.fromkeys(_plugins(model.settings))],
        "summary": estimator.summary_,
    }
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        staged = Path(scratch)
        save_file({name: x.contiguous().clone() for name, x in model.state_dict().items()}, staged / WEIGHTS)
        YAML().dump({"version": 1, "task": estimator.task, **settings}, staged / PIPELINE)
        text = json.dumps(description, indent=2, ensure_ascii=False, default=str)
        (staged / DESCRIPTION).write_text(text, encoding="utf-8")
        # safetensors makes its file private, whatever the umask.
        (staged / WEIGHTS).chmod((staged / DESCRIPTION).stat().st_mode)
        for name in (DESCRIPTION, *_OUTDATED) if DESCRIPTION in taken else ():
            (folder / name).unlink(missing_ok=True)
        for name in (WEIGHTS, PIPELINE, DESCRIPTION):
            (staged / name).replace(folder / name)


def _plugins(settings: Any) -> Iterator[tuple[tuple[str, str | None], ...]]:
    """Yield the kind, name, package and version of every component in `settings`."""
    if isinstance(settings, Component):
        entry = registry().entries[settings.kind].get(settings.name)
        package, release = (entry.package, entry.version) if entry else (None, None)
        yield (("kind", settings.kind), ("name", settings.name), ("package", package), ("version", release))
    elif isinstance(settings, BaseModel | dict):
        for value in dict(settings).values():
            yield from _plugins(value)
