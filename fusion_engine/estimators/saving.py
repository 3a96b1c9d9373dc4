"""Write a fitted estimator as plain files: JSON, YAML and safetensors."""

import hashlib
import json
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from pydantic import BaseModel
from ruamel.yaml import YAML
from safetensors.torch import save_file

from fusion_engine.basics.errors import FusionError
from fusion_engine.components import Component, registry
from fusion_engine.components.code import NamesCode
from fusion_engine.components.fixed_inputs import probe_rows
from fusion_engine.data.writing import writing
from fusion_engine.model.model import FusionModel

FORMAT_VERSION = 2
DESCRIPTION, WEIGHTS, PIPELINE = "model.json", "model.safetensors", "pipeline.yaml"
MEMORY = "memory.safetensors"
# Starts the names of the tensors that are no weights, but digests of the training rows.
TRAINING_ROWS = "training_rows/"
BASELINE = "baseline/"
# What a run wrote about the model that is being replaced.
_OUTDATED = ("metrics.json", "predictions.csv", "report.html", MEMORY)
Tensors = dict[str, torch.Tensor]


def save_estimator(estimator: Any, folder: Path, overwrite: bool) -> None:
    taken = [name for name in (DESCRIPTION, WEIGHTS, PIPELINE) if (folder / name).exists()]
    if folder.is_file() or (taken and not overwrite):
        raise FusionError(f'"{folder}" is taken. Choose another folder, or pass overwrite=True.')
    model = estimator.model_
    settings = model.settings.model_dump(mode="json")
    adapter, dropped = model.adapter, model.dropped
    parameters = estimator.get_params(deep=False)
    description = {
        "format_version": FORMAT_VERSION,
        "engine_version": version("evidential-fusion-engine"),
        "task": estimator.task,
        "classes": estimator.classes_.tolist(),
        "class_dtype": estimator.classes_.dtype.str,
        "views": {name: spec.model_dump(mode="json") for name, spec in model.stored.items()},
        "learners": model.learner_names,
        "adapter": adapter and {"anchors": adapter.anchors, "lineage": adapter.lineage.model_dump()},
        "dropped": {name: view.model_dump(mode="json") for name, view in dropped.items()},
        "filtered": model.filter is not None,
        "settings": settings,
        "parameters": {
            k: v for k, v in parameters.items() if k not in settings and isinstance(v, int | float)
        },
        "channels_first": estimator.channels_first_,
        "plugins": _plugins(
            [model.settings, dropped, [x for x in model.settings.learners if x.name in model.learner_names]]
        ),
        "probes": probe_features(model),
        "summary": estimator.summary_,
    }
    digests = {TRAINING_ROWS + name: torch.tensor(x) for name, x in (estimator.training_rows_ or {}).items()}
    digests |= {BASELINE + name: torch.tensor(x) for name, x in model.baseline.arrays().items()}
    tensors = {name: x.contiguous().clone() for name, x in (model.state_dict() | digests).items()}
    with writing("The model", folder):
        _write(folder, description, tensors, estimator.memory_)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write(folder: Path, description: dict[str, Any], tensors: Tensors, memory: Tensors | None) -> None:
    """Write all aside first, so that a failure leaves any earlier model as it was."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        staged = Path(scratch)
        files = {WEIGHTS: tensors} | ({MEMORY: memory} if memory else {})
        for name, content in files.items():
            save_file(content, staged / name)
        YAML().dump({"version": 1, "task": description["task"], **description["settings"]}, staged / PIPELINE)
        description = {**description, "weights_sha256": checksum(staged / WEIGHTS)}
        description["memory_sha256"] = checksum(staged / MEMORY) if memory else None
        text = json.dumps(description, indent=2, ensure_ascii=False, default=str)
        (staged / DESCRIPTION).write_text(text, encoding="utf-8")
        # safetensors makes its files private, whatever the umask.
        for name in files:
            (staged / name).chmod((staged / DESCRIPTION).stat().st_mode)
        for name in (DESCRIPTION, *_OUTDATED) if (folder / DESCRIPTION).exists() else ():
            (folder / name).unlink(missing_ok=True)
        for name in (*files, PIPELINE, DESCRIPTION):
            (staged / name).replace(folder / name)


def components_in(settings: Any) -> Iterator[Component]:
    """Yield every component in `settings`, however deep."""
    if isinstance(settings, Component):
        yield settings
    if isinstance(settings, BaseModel | dict):
        settings = list(dict(settings).values())
    for value in settings if isinstance(settings, list | tuple) else ():
        yield from components_in(value)


@torch.no_grad()
def probe_features(model: FusionModel) -> dict[str, list[float]]:
    """Return a few of each view's features for fixed rows, if a user's code computes any; else nothing.

    Weights fit any code with the same layers, so only these tell that it is still the code that trained.
    """
    if not any(isinstance(component, NamesCode) for component in components_in(model.settings)):
        return {}
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        vectors = [model.embed(name, probe_rows(spec, 4)) for name, spec in model.specs.items()]
        filled = [view.rows for view in model.embedding.fill(vectors)]
        features = [x.nan_to_num().flatten() for x in model.features(filled)]
    return {name: x[:: len(x) // 32 | 1].tolist() for name, x in zip(model.specs, features, strict=True)}


def _plugins(settings: Any) -> list[dict[str, str | None]]:
    """Return the kind, name, package and version of every component in `settings`."""
    found = {}
    for component in components_in(settings):
        entry = registry().entries[component.kind].get(component.name)
        found[component.kind, component.name] = {
            "kind": component.kind,
            "name": component.name,
            "package": entry.package if entry else None,
            "version": entry.version if entry else None,
        }
    return list(found.values())
