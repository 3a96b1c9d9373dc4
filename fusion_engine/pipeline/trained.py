"""Use a trained run on data, which is read as the run's own was."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.components.importing import choose_reader, is_for_others, unpacked
from fusion_engine.components.job import Job
from fusion_engine.data.cache import cache_folder
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset
from fusion_engine.data.s3.address import Place, as_place, on_disk
from fusion_engine.data.splits import assign_test
from fusion_engine.data.store.layout import is_store
from fusion_engine.data.views import View, ViewSpec
from fusion_engine.estimators.loading import load, load_model
from fusion_engine.model.categories import as_given
from fusion_engine.model.columns import with_group_column
from fusion_engine.model.matching import absent_views
from fusion_engine.model.model import FusionModel
from fusion_engine.pipeline import format_1
from fusion_engine.pipeline.document import read_document
from fusion_engine.pipeline.folder import is_format_1, recorded_data
from fusion_engine.pipeline.loading import overridden, parse_document
from fusion_engine.pipeline.scoring import readable_by, score, sources
from fusion_engine.pipeline.steps import open_source, require_labels
from fusion_engine.settings.pipeline import RunSettings
from fusion_engine.training import ranks

_KEYS = ("data", "evaluate", "seed")


@dataclass(frozen=True)
class Trained:
    """A run's model, with data for it. If that is the run's own data, its test rows are marked.

    is_own_split: they are the very rows that the run was tested on, and share nothing with training.
    """

    model: Any
    data: Dataset
    settings: RunSettings
    folder: Path
    is_own_split: bool = False


def open_trained(
    folder: Path,
    paths: Sequence[Place],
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
    settings = settings_for(folder, paths, overrides or {}, cache)
    data = open_source(settings, cache=cache, progress=progress)
    is_own_split = False
    if model.task == "classify" and _is_own(data, folder):
        if is_format_1(folder):
            marked = format_1.split_as_then(data, settings)
        else:
            data = with_group_column(data, model.settings_)
            sharing = Sharing.of(data, cache_folder(cache))
            marked = assign_test(data, settings.data.split.test, settings.split_seed, sharing)
            is_own_split = settings.data.split == run_settings(folder).data.split
        data = replace(marked, targets=data.targets)
    return Trained(model, _with_views_checked(data, model.model_), settings, folder, is_own_split)


def open_to_answer(
    folder: Path, paths: Sequence[Place], overrides: Mapping[str, Any], allow_code: bool, job: Job
) -> tuple[FusionModel, np.ndarray, Dataset]:
    """Return a run's model and classes, and the views of `paths` that it reads. No test rows are sought."""
    model, classes = load_model(folder, allow_code)
    settings = settings_for(folder, paths, overrides, job.cache)
    data = open_source(settings, cache=job.cache, progress=job.progress)
    data = with_group_column(data, model.settings) if _is_own(data, folder) else data
    return model, classes, readable_by(model, _with_views_checked(data, model))


def job_on(device: str | None, cache: Path | None, progress: Progress) -> Job:
    return Job(ranks.choose_device(device or "auto"), 0, progress, cache=cache)


def evaluate(trained: Trained, *, all_rows: bool = False, progress: Progress = silent) -> dict[str, Any]:
    """Return the model's scores on the data's test rows, or else all, less those that it trained on."""
    data, rows = trained.data, np.arange(len(trained.data))
    require_labels(data, "to score against", "For answers alone, use `fusion-engine predict`.")
    notes: list[str] = []
    left_out: int | None = 0
    if trained.model.task == "classify" and not all_rows:
        if data.split is not None and 0 < (data.split == TEST).sum() < len(data):
            rows = np.flatnonzero(data.split == TEST)
            notes.append(
                "Only the test rows were scored. --all-rows adds those that a model may have trained on."
            )
        known, doubts = _known_rows(trained, progress)
        left_out = None if known is None else int(known[rows].sum())
        notes += doubts
        if known is not None and left_out:
            rows = rows[~known[rows]]
            cause = "the model trained on them, or on rows with the same readings"
            if data.targets is not None and (data.targets[rows] == UNLABELLED).all():
                raise DataError(
                    f"None of the {left_out:,} rows can be scored: {cause}. Give new data, or add --all-rows."
                )
            notes.append(f"{left_out:,} rows were not scored: {cause}. --all-rows scores them too.")
    metrics = score(trained.model, data, rows, trained.settings.evaluate, progress).metrics
    metrics["data"]["training_rows_left_out"] = left_out
    return metrics | {"notes": [*notes, *metrics["notes"]]}


def _known_rows(trained: Trained, progress: Progress) -> tuple[np.ndarray | None, list[str]]:
    """Return which rows share readings with training, or None if that can't be told, and any doubts."""
    data, record = trained.data, trained.model.training_rows_
    doubts: list[str] = []
    if trained.is_own_split:
        return np.asarray(data.split != TEST), doubts
    # This takes a third of a second to import, which only other data needs.
    from fusion_engine.data.copies.recognition import trained_rows

    stored = {name: as_given(spec) for name, spec in trained.model.model_.stored.items()}
    whole = {
        n: view for n, view in data.views.items() if n in stored and not _lacks_a_column(view, stored[n])
    }
    if not whole:
        raise DataError(
            "Each view lacks a column that the model was trained with, so its training rows can't be known "
            "again. Give the columns or, if none of these rows was in training, add --all-rows."
        )
    if record is None:
        own = run_settings(trained.folder)
        open_own = partial(open_source, own, cache=trained.model.cache, progress=progress)
        record, doubts = format_1.training_rows(trained.folder, trained.model, data, own, open_own)
    return None if record is None else trained_rows(record, replace(data, views=whole)), doubts


def _lacks_a_column(view: View, trained: ViewSpec) -> bool:
    """Whether a table's view is missing throughout, or has an empty column that training had."""
    if (
        trained.kind != "vector"
        or len(view) < 2
        or not trained.channels
        or view.spec.channels != trained.channels
    ):
        return False
    values = view.read(np.flatnonzero(view.present)[:: len(view) // 1000 + 1])
    return bool(set(np.flatnonzero(np.isnan(values).all(0))) - set(trained.origin.get("unused", ())))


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
    paths = [path for path in on_disk(settings.data.paths) if path.exists() and not is_store(path)]
    reader = settings.data.reader or (choose_reader(paths) if paths else None)
    if reader is None or not reader.format_1_options:
        return {}
    whole = overrides.get("data.reader")
    chosen = {key.split(".")[2] for key in overrides if key.startswith("data.reader.")}
    chosen |= set(whole) if isinstance(whole, dict) else set()
    options = {"name": reader.name, **reader.format_1_options}
    return {f"data.reader.{key}": value for key, value in options.items() if key not in chosen}


def settings_for(
    folder: Path, paths: Sequence[Place], overrides: Mapping[str, Any], cache: Path | None
) -> RunSettings:
    """Return how a run reads and scores these paths."""
    for key in overrides:
        if key.split(".")[0] not in ("data", "evaluate"):
            raise SettingsError(
                f'--set {key}: the model is trained. Only "data" and "evaluate" keys can change.'
            )
    own = run_settings(folder).data
    changes: dict[str, Any] = {"data.path": [str(path) for path in paths]}
    if [as_place(path).resolve() for path in paths] != [path.resolve() for path in own.paths]:
        changes |= {"data.limit": None, "data.skip_bad": False}
        if own.reader and is_for_others(
            own.reader, unpacked([path for path in on_disk(paths) if path.exists()], cache)
        ):
            changes["data.reader"] = None
    return run_settings(folder, {**changes, **overrides})


def _is_own(data: Dataset, folder: Path) -> bool:
    return bool(data.info["fingerprint"] == recorded_data(folder).get("fingerprint"))


def _with_views_checked(data: Dataset, model: FusionModel) -> Dataset:
    """Note each view that is absent, or refuse data whose views are not the model's."""
    absent = absent_views(data, sources(model), model.stored)
    notes = [f'The data has no view "{name}", so it counts as missing.' for name in absent]
    return replace(data, info={**data.info, "notes": [*data.info.get("notes", ()), *notes]})
