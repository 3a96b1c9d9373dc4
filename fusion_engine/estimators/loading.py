"""Read a saved estimator. Nothing in the folder is ever imported or run."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

import fusion_engine
from fusion_engine.basics.errors import DataError, PluginError
from fusion_engine.components import registry
from fusion_engine.data.views import ViewSpec
from fusion_engine.estimators.saving import DESCRIPTION, FORMAT_VERSION, WEIGHTS
from fusion_engine.learning.model import FusionModel

_ESTIMATORS = {"classify": "FusionClassifier", "cluster": "FusionClusterer"}


def load(folder: str | Path) -> Any:
    """Return the classifier or clusterer in a folder that `run` or `save` wrote."""
    folder = Path(folder)
    description = read_description(folder)
    for plugin in description["plugins"]:
        _require(plugin, folder)
    estimator = getattr(fusion_engine, _ESTIMATORS[description["task"]])()
    settings = estimator.settings_class.parse(description["settings"])
    # The device that it was trained on says nothing of this machine.
    given = {**description["settings"], **description["parameters"], "device": "auto"}
    estimator.set_params(**{key: given[key] for key in estimator.get_params(deep=False) if key in given})
    estimator.classes_ = np.array(description["classes"], dtype=description["class_dtype"])
    stored = {name: ViewSpec.parse(spec) for name, spec in description["views"].items()}
    with torch.random.fork_rng([]):
        estimator.model_ = FusionModel(settings, stored, len(estimator.classes_), description["filtered"])
    try:
        estimator.model_.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise DataError(f'"{folder / WEIGHTS}" is missing or damaged: {error}') from error
    estimator.summary_ = description["summary"]
    return estimator


def read_description(folder: Path) -> dict[str, Any]:
    """Return the content of a run's model.json."""
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        newer = description["format_version"] > FORMAT_VERSION
    except OSError as error:
        raise DataError(f'"{folder}" holds no model: it has no {DESCRIPTION}. Give a run folder.') from error
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f'"{folder / DESCRIPTION}" is damaged: {error}') from error
    if newer:
        raise DataError(
            f'"{folder}" has format version {description["format_version"]}, and this engine reads up to '
            f"{FORMAT_VERSION}. Upgrade evidential-fusion-engine."
        )
    return description


def _require(plugin: dict[str, Any], folder: Path) -> None:
    if plugin["name"] in registry().entries[plugin["kind"]]:
        return
    fix = (
        f"Install the package {plugin['package']} (it was trained with {plugin['version']})."
        if plugin["package"]
        else "Pass its class to fusion_engine.register before loading."
    )
    causes = "".join(f' The plugin "{name}" failed to load. {why}' for name, why in registry().broken.items())
    raise PluginError(f'The model in "{folder}" needs the {plugin["kind"]} "{plugin["name"]}". {fix}{causes}')
