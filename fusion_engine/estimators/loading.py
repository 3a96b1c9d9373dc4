"""Read a saved estimator. Nothing that the folder holds or names is imported or run, unless allowed."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import AfterValidator, BaseModel, NonNegativeInt, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

import fusion_engine
from fusion_engine.basics.baseline import Baseline
from fusion_engine.basics.errors import DataError, PluginError, SettingsError, unknown
from fusion_engine.components import registry
from fusion_engine.components.code import NamesCode
from fusion_engine.data.views import ViewSpec
from fusion_engine.estimators.migration import migrated, migrated_tensors
from fusion_engine.estimators.saving import (
    BASELINE,
    DESCRIPTION,
    FORMAT_VERSION,
    MEMORY,
    TRAINING_ROWS,
    WEIGHTS,
    checksum,
    components_in,
    probe_features,
)
from fusion_engine.model.adapter import Adapter, Lineage
from fusion_engine.model.embedding import Embedding
from fusion_engine.model.learners import build_learner
from fusion_engine.model.model import FusionModel
from fusion_engine.settings.clustering import ClustererSettings
from fusion_engine.settings.idle import idle_options, without_options
from fusion_engine.settings.model import ClassifierSettings

_ESTIMATORS = {"classify": "FusionClassifier", "cluster": "FusionClusterer"}
_SETTINGS: dict[str, type[ClassifierSettings]] = {
    "classify": ClassifierSettings,
    "cluster": ClustererSettings,
}
_SAME_CODE = "Restore the code, or pass the module as it was built then: load(..., modules={view: module})."


class _Plugin(BaseModel):
    kind: str
    name: str
    package: str | None
    version: str | None


class _Adapter(BaseModel):
    anchors: NonNegativeInt
    lineage: Lineage


class _Description(BaseModel):
    """What loading needs of model.json. `parameters` are numbers, so they can't name a component."""

    format_version: int
    task: Literal["classify", "cluster"]
    classes: list[Any]
    class_dtype: Annotated[str, AfterValidator(lambda name: np.dtype(name).str)]
    views: dict[str, ViewSpec]
    learners: list[str]
    adapter: _Adapter | None = None
    dropped: dict[str, dict[str, Any]] = {}
    filtered: bool
    settings: dict[str, Any]
    parameters: dict[str, bool | int | float]
    channels_first: bool | dict[str, bool] | None
    weights_sha256: str | None
    memory_sha256: str | None = None
    plugins: list[_Plugin]
    probes: dict[str, list[float]] = {}
    summary: dict[str, Any]


def load(
    folder: str | Path, *, allow_code: bool = False, modules: Mapping[str, nn.Module] | None = None
) -> Any:
    """Return the classifier or clusterer in a folder that `run` or `save` wrote.

    A model with your own torch module as an encoder needs one of these, to rebuild it:
    allow_code: import the factory or class that the folder names. Only for a folder that you trust.
    modules: a view's name to a module built like the one that trained. A copy gets the saved weights.
    """
    folder = Path(folder).expanduser()
    saved = _read_description(folder)
    model, digests = _model_of(saved, folder, allow_code, modules or {})
    estimator = getattr(fusion_engine, _ESTIMATORS[saved.task])()
    # The device that it was trained on says nothing of this machine.
    given = {**saved.settings, **saved.parameters, "channels_first": saved.channels_first, "device": "auto"}
    # What had no effect must not keep the estimator from being fitted again.
    now = estimator.settings_class.parse(saved.settings) if saved.dropped else model.settings
    if idle := idle_options(now, saved.views, saved.filtered):
        given |= without_options(now, idle).model_dump(mode="json", include={key[0] for key in idle})
    estimator.set_params(**{key: given[key] for key in estimator.get_params(deep=False) if key in given})
    estimator.model_, estimator.classes_ = model, np.array(saved.classes, saved.class_dtype)
    estimator.training_rows_, estimator.channels_first_ = digests or None, saved.channels_first
    estimator.summary_, estimator.memory_ = saved.summary, None
    # Only an update needs the memory, and says so if there is none.
    with suppress(DataError):
        estimator.memory_ = saved.memory_sha256 and _read_tensors(folder / MEMORY, saved.memory_sha256)
    return estimator


def load_model(folder: Path, allow_code: bool) -> tuple[FusionModel, np.ndarray]:
    """Return a folder's model and its classes. That is enough to answer, and needs no scikit-learn."""
    saved = _read_description(folder := folder.expanduser())
    return _model_of(saved, folder, allow_code, {})[0], np.array(saved.classes, saved.class_dtype)


def _model_of(
    saved: _Description, folder: Path, allow_code: bool, modules: Mapping[str, nn.Module]
) -> tuple[FusionModel, dict[str, np.ndarray]]:
    """Return the model, and the digests of its training rows."""
    for plugin in saved.plugins:
        _require(plugin, folder)
    # The learners were built with the views that an update has dropped since.
    views = saved.dropped | (saved.settings.get("views") or {})
    every = {**saved.settings, "views": views} if saved.dropped else saved.settings
    _supply(modules, every)
    settings = _SETTINGS[saved.task].parse(every)
    if not allow_code:
        _refuse_code(settings, folder)
    with torch.random.fork_rng([]):
        model = _unfitted(settings, saved, folder)
    tensors = _read_tensors(folder / WEIGHTS, saved.weights_sha256)
    tensors = migrated_tensors(tensors, saved.format_version, model.embedding.names, len(saved.classes))
    digests, baseline = (_popped(tensors, prefix) for prefix in (TRAINING_ROWS, BASELINE))
    _restore(model, tensors, saved, folder)
    model.baseline = Baseline.from_arrays(baseline, len(model.specs))
    return model, digests


def _popped(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, np.ndarray]:
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name).numpy().copy() for name in names}


def _unfitted(settings: Any, saved: _Description, folder: Path) -> FusionModel:
    named, classes = {learner.name: learner for learner in settings.learners}, len(saved.classes)
    views, lineage = settings.views_of(saved.views), saved.adapter and saved.adapter.lineage
    faults = {
        "learners": not saved.learners or set(saved.learners) - named.keys(),
        "adapter": lineage
        and (lineage.views.keys() - views.keys() or set(lineage.classes) - {*range(classes)}),
    }
    for key in filter(faults.get, faults):
        raise DataError(f'"{folder / DESCRIPTION}" is damaged: see {key}. Restore it, or train again.')

    def of_views(names: list[str]) -> tuple[Any, Embedding]:
        own = (
            settings
            if names == list(views)
            else settings.model_copy(update={"views": {n: views[n] for n in names}})
        )
        return own, Embedding(own, saved.views)

    now = then = of_views([name for name in views if name not in saved.dropped])
    if lineage and list(lineage.views) != now[1].names:
        then = of_views(list(lineage.views))
    known = len(lineage.classes) if lineage else classes
    learners = {name: build_learner(named[name], *then, known) for name in saved.learners}
    widths = {embedder.spec.name: embedder.width for embedder in now[1]}
    adapter = (
        Adapter(saved.adapter.lineage, widths, classes, saved.adapter.anchors) if saved.adapter else None
    )
    model = FusionModel(*now, learners, classes, saved.filtered, adapter)
    model.dropped = {name: views[name] for name in saved.dropped}
    return model


def _read_description(folder: Path) -> _Description:
    try:
        content = json.loads((folder / DESCRIPTION).read_bytes())
        if content["format_version"] <= FORMAT_VERSION:
            return _Description.model_validate(migrated(content))
    except OSError as error:
        raise DataError(f'"{folder}" holds no model: it has no {DESCRIPTION}. Give a run folder.') from error
    except (ValueError, KeyError, TypeError) as error:
        cause = f"see {error.errors()[0]['loc'][0]}" if isinstance(error, ValidationError) else error
        raise DataError(
            f'"{folder / DESCRIPTION}" is damaged: {cause}. Restore it, or train again.'
        ) from error
    raise DataError(
        f'"{folder}" has format version {content["format_version"]}, and this engine reads up to '
        f"{FORMAT_VERSION}. Upgrade evidential-fusion-engine."
    )


def _require(plugin: _Plugin, folder: Path) -> None:
    entry = registry().entries.get(plugin.kind, {}).get(plugin.name)
    # A class that was registered by hand may stand for a package's; another package's namesake may not.
    if entry and not (entry.package and plugin.package and entry.package != plugin.package):
        return
    fix = (
        f"Install the package {plugin.package} (it was trained with {plugin.version})."
        if plugin.package
        else "Pass its class to fusion_engine.register before loading."
    )
    cause = f" The one from {entry.package} only shares its name." if entry else registry().failures()
    raise PluginError(f'The model in "{folder}" needs the {plugin.kind} "{plugin.name}". {fix}{cause}')


def _supply(modules: Mapping[str, nn.Module], settings: dict[str, Any]) -> None:
    """Put each module into its view's settings, and into the defaults that those came from."""
    defaults = settings.get("encoders") or {}
    own = {
        name: encoder
        for name, view in (settings.get("views") or {}).items()
        for encoder in (defaults.get("vector"), view.get("neck"), view.get("encoder"))
        if isinstance(encoder, dict) and encoder.get("name") == "module"
    }
    for name, module in modules.items():
        if name not in own:
            raise SettingsError(f"modules: {unknown('view with a module of its own', name, own)}")
        for encoder in [own[name], *(default for default in defaults.values() if default == own[name])]:
            encoder["module"] = module


def _refuse_code(settings: Any, folder: Path) -> None:
    named = {part.named_code() for part in components_in(settings) if isinstance(part, NamesCode)}
    if code := ", ".join(sorted(filter(None, named))):
        raise PluginError(
            f'The model in "{folder}" would run Python code: {code}. If you trust that, add --allow-code, '
            "or from Python allow_code=True. Or build the module yourself: load(..., modules={view: module})."
        )


def _read_tensors(path: Path, sha256: str | None) -> dict[str, torch.Tensor]:
    try:
        if sha256 is None or checksum(path) == sha256:
            return load_file(path)
    except (OSError, SafetensorError) as error:
        raise DataError(f'"{path}" is missing or damaged: {error}') from error
    raise DataError(
        f'"{path}" is damaged, or another model\'s: its checksum is not the one in {DESCRIPTION}. '
        "Restore it, or train again."
    )


def _restore(model: FusionModel, tensors: dict[str, torch.Tensor], saved: _Description, folder: Path) -> None:
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        fix = _SAME_CODE if saved.probes else "It is damaged, or a plugin has changed since training."
        cause = " ".join(str(error).split())[:400]
        raise DataError(f'"{folder / WEIGHTS}" does not fit the model: {cause} {fix}') from error
    for name, features in probe_features(model).items():
        then = saved.probes.get(name, features)
        if not np.allclose(features, then, rtol=0, atol=1e-3 * np.abs(then).max() + 1e-6):
            raise PluginError(
                f'The encoder of view "{name}" no longer does what it did in training. {_SAME_CODE}'
            )
