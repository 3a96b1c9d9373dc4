"""Use a trained run on data, which is read as the run's own was."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError, SettingsError, unknown
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.components.importing import choose_reader
from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset
from fusion_engine.data.layout import is_store
from fusion_engine.data.splits import assign_test
from fusion_engine.estimators.loading import load
from fusion_engine.pipeline.document import read_document
from fusion_engine.pipeline.folder import is_format_1, read_json
from fusion_engine.pipeline.loading import overridden, parse_document
from fusion_engine.pipeline.scoring import score, sources
from fusion_engine.pipeline.steps import open_source
from fusion_engine.settings.pipeline import RunSettings

_KEYS = ("data", "evaluate", "seed")


@dataclass(frozen=True)
class Trained:
    """A run's model, with data for it. If that is the run's own data, its test rows are marked."""

    model: Any
    data: Dataset
    settings: RunSettings


def open_trained(
    folder: Path,
    paths: Sequence[Path],
    overrides: Mapping[str, Any] | None = None,
    *,
    allow_code: bool = False,
    device: str | None = None,
    cache: Path | None = None,
    progress: Progress = silent,
) -> Trained:
    """Load a run, and open `paths` with its reader's options and window. `overrides` may change those."""
    model = load(folder, allow_code=allow_code)
    model.set_params(cache=cache, device=device or "auto")
    settings = _settings(folder, paths, overrides or {})
    data = open_source(settings, cache=cache, progress=progress)
    recorded = folder / "metrics.json"
    metrics = read_json(recorded) if recorded.exists() else {"data": {}}
    if model.task == "classify" and data.info["fingerprint"] == metrics["data"].get("fingerprint"):
        data = assign_test(data, settings.data.split.test, settings.split_seed)
    return Trained(model, _with_views_checked(data, model), settings)


def evaluate(trained: Trained, *, all_rows: bool = False, progress: Progress = silent) -> dict[str, Any]:
    """Return the model's scores on the data's test rows, which for unknown data without a split are all."""
    data, settings = trained.data, trained.settings
    if data.targets is None or (data.targets == UNLABELLED).all():
        raise DataError("The data has no labels to score against. Use `fusion-engine predict` for answers.")
    rows, notes = np.arange(len(data)), []
    tested = rows if data.split is None else np.flatnonzero(data.split == TEST)
    if trained.model.task == "classify" and not all_rows and 0 < len(tested) < len(data):
        rows = tested
        notes = ["Only the test rows were scored. --all-rows adds those that a model may have trained on."]
    metrics = score(trained.model, data, rows, settings.evaluate, progress).metrics
    return metrics | {"notes": [*metrics["notes"], *notes]}


def run_settings(folder: Path, overrides: Mapping[str, Any] | None = None) -> RunSettings:
    """Return how a run reads and scores data. The model's keys are skipped: they may name code."""
    document = read_document(folder / "pipeline.yaml")
    document.values = {key: value for key, value in document.values.items() if key in _KEYS}
    overrides = overrides or {}
    settings = parse_document(RunSettings, overridden(document, overrides))
    if not is_format_1(folder):
        return settings
    return parse_document(RunSettings, overridden(document, {**overrides, **_as_then(settings, overrides)}))


def _as_then(settings: RunSettings, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides under which today's reader gives the values that a format 1 model knows."""
    paths = [path for path in settings.data.paths if path.exists() and not is_store(path)]
    reader = settings.data.reader or (choose_reader(paths) if paths else None)
    if reader is None or not reader.format_1_options:
        return {}
    whole = overrides.get("data.reader")
    chosen = {key.split(".")[2] for key in overrides if key.startswith("data.reader.")}
    chosen |= set(whole) if isinstance(whole, dict) else set()
    options = {"name": reader.name, **reader.format_1_options}
    return {f"data.reader.{key}": value for key, value in options.items() if key not in chosen}


def _settings(folder: Path, paths: Sequence[Path], overrides: Mapping[str, Any]) -> RunSettings:
    for key in overrides:
        if key.split(".")[0] not in ("data", "evaluate"):
            raise SettingsError(
                f'--set {key}: the model is trained. Only "data" and "evaluate" keys can change.'
            )
    own = run_settings(folder).data
    changes: dict[str, Any] = {"data.path": [str(path) for path in paths]}
    if [path.resolve() for path in paths] != [path.resolve() for path in own.paths]:
        changes |= {"data.limit": None, "data.skip_bad": False}
        first = paths[0]
        foreign = own.reader and first.exists() and not is_store(first) and own.reader.recognises(first) <= 0
        if foreign and choose_reader(first):
            changes["data.reader"] = None
    return run_settings(folder, {**changes, **overrides})


def _with_views_checked(data: Dataset, model: Any) -> Dataset:
    """A view may be absent, but not while the data has one that the run never met: that is a misspelling."""
    wanted = sources(model)
    absent = [name for name in wanted if name not in data.views]
    strange = [name for name in data.views if name not in model.model_.stored]
    if absent and (strange or absent == wanted):
        found = (strange or list(data.views))[0]
        raise DataError(f"The data's views are not the model's. {unknown('view', found, absent)}")
    notes = [f'The data has no view "{name}", so it counts as missing.' for name in absent]
    return replace(data, info={**data.info, "notes": [*data.info.get("notes", ()), *notes]})
