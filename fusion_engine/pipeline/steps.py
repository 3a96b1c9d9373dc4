"""The steps of a run, which write no run folder: open the data, fit the model, resolve the settings."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from filelock import FileLock

from fusion_engine.basics.errors import AmbiguousError, DataError, SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.components import Reader, registry
from fusion_engine.components.importing import open_data
from fusion_engine.data.cache import cache_folder, in_use
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset
from fusion_engine.data.digest import digest
from fusion_engine.data.splits import assign_test
from fusion_engine.data.views import Window
from fusion_engine.model.columns import with_group_column
from fusion_engine.settings.clustering import ClustererSettings
from fusion_engine.settings.model import ClassifierSettings
from fusion_engine.settings.pipeline import DataSettings, Pipeline, RunSettings


def open_pipeline_data(
    pipeline: Pipeline, *, cache: Path | None = None, progress: Progress = silent
) -> Dataset:
    """Return the pipeline's data, imported if need be. For a classifier, its test rows are marked."""
    data = open_source(pipeline, cache=cache, progress=progress)
    if pipeline.task == "cluster":
        return data
    data, sharing = ready_to_split(pipeline, data, cache)
    return with_test_rows(data, pipeline.data.split.test, pipeline.split_seed, sharing)


def ready_to_split(pipeline: Pipeline, data: Dataset, cache: Path | None) -> tuple[Dataset, Sharing]:
    """Return a classifier's data with its groups, and which of its rows share readings."""
    require_labels(data, "to learn from", "To do without, use `task: cluster`.")
    data = with_group_column(data, pipeline)
    return data, Sharing.of(data, cache_folder(cache))


def with_test_rows(data: Dataset, test: float | Sequence[Any], seed: int, sharing: Sharing) -> Dataset:
    data = assign_test(data, test, seed, sharing)
    if not np.any(data.split == TEST):
        if sharing.overlaps:
            raise DataError(
                "The recordings are too short to test on windows that overlap no training window. "
                "Record more, or shorten data.window.length_s."
            )
        raise DataError("There are too few samples to test on any. Add more, or raise data.split.test.")
    return data


def require_labels(data: Dataset, purpose: str, otherwise: str) -> None:
    """Refuse data without labels, with the reader's option that names them and the likely columns."""
    if data.targets is not None and (data.targets != UNLABELLED).any():
        return
    cause = f"The data has no labels {purpose}. {otherwise}"
    option = next((name for name in ("label", "labels") if name in (data.info.get("reader") or {})), None)
    if option is None and "files" in (data.info.get("reader") or {}):
        places = {"starts with": "{label}_*", "ends in": "*_{label}"}
        raise AmbiguousError(
            cause, {f"if a file's name {end} its label": {"files": p} for end, p in places.items()}
        )
    if option is None:
        raise DataError(f"{cause} Or give data that has labels.")
    hints = (re.fullmatch(r"Possible labels: (.*?)\.?", note) for note in data.info.get("notes", ()))
    names = [name for hint in hints if hint for name in hint[1].split(", ")]
    choices = {f'if "{name}" holds the labels': {option: name} for name in names}
    raise AmbiguousError(cause, choices or {"with the name of what holds the labels": {option: "NAME"}})


def open_source(settings: RunSettings, *, cache: Path | None = None, progress: Progress = silent) -> Dataset:
    """Return the data that the settings name or, under `sample:`, that their reader generates."""
    source, paths = settings.data, settings.data.paths
    if not paths and settings.sample is None:
        raise SettingsError("No data was given. Add --data PATH, or set data.path in the pipeline.")
    data = open_data(
        paths or _sample(source.reader, cache),
        source.reader,
        source.window,
        cache=cache,
        limit=source.limit,
        skip_bad=source.skip_bad,
        progress=progress,
    )
    _refuse_other_window(source.window, data)
    return data if paths else replace(data, info={**data.info, "generated": True})


def _refuse_other_window(asked: Window | None, data: Dataset) -> None:
    """A store is cut already, so a window can only describe it."""
    for cut in (view.spec.window for view in data.views.values()):
        if asked and cut and _timing(asked) != _timing(cut):
            raise SettingsError(
                f"The store has windows of {_timing(cut)}, but data.window asks for {_timing(asked)}. "
                "Give the recordings in its place, or add --set data.window=null."
            )


def _timing(window: Window) -> str:
    return f"{window.length_s:g} s every {window.hop_s or window.length_s:g} s"


def _sample(reader: Reader | None, cache: Path | None) -> Path:
    if reader is None:
        raise SettingsError(
            "`sample:` needs a data.path, or a data.reader that generates data. Or add --data."
        )
    samples = cache_folder(cache) / "samples"
    samples.mkdir(parents=True, exist_ok=True)
    version = registry().find("reader", reader.name).version
    path = in_use(samples / f"{reader.name}-{digest([reader.as_settings(), version])[:16]}")
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with TemporaryDirectory(dir=samples) as scratch:
                reader.write_sample(Path(scratch, "sample"))
                Path(scratch, "sample").rename(path)
    return path


def fit_pipeline(
    pipeline: Pipeline,
    data: Dataset,
    *,
    cache: Path | None = None,
    progress: Progress = silent,
    checkpoint: Path | None = None,
) -> Any:
    """Return the task's estimator, fitted. Training continues from `checkpoint` if that file exists."""
    model: Any
    if pipeline.task == "cluster":
        from fusion_engine.estimators.clusterer import FusionClusterer

        keys = pipeline.model_dump(include=set(ClustererSettings.model_fields))
        model = FusionClusterer(
            n_clusters=keys.pop("clusters"), **keys, random_state=pipeline.seed, cache=cache
        )
    else:
        from fusion_engine.estimators.classifier import FusionClassifier

        keys = pipeline.model_dump(include=set(ClassifierSettings.model_fields))
        validation = pipeline.data.split.validation
        model = FusionClassifier(**keys, validation=validation, random_state=pipeline.seed, cache=cache)
    with notes_unwarned() as noted:
        noted += model.fit(data, progress=progress, checkpoint=checkpoint).summary_["notes"]
    return model


@contextmanager
def notes_unwarned() -> Iterator[list[str]]:
    """Give a list for notes that a run reports with its scores, so that they need no warning as well."""
    noted: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        yield noted
    for warning in caught:
        if str(warning.message) not in noted:
            warnings.warn(warning.message, stacklevel=3)


def resolved(pipeline: Pipeline, model: Any, data: Dataset) -> Pipeline:
    """Return the pipeline with everything that the data decided: the reader's options, views, encoders."""
    read_as = {"reader": None, "window": data.info.get("window")}
    source = DataSettings.parse(dict(pipeline.data) | read_as)
    # A store opens even where the plugin that wrote it is absent.
    with suppress(SettingsError):
        source = DataSettings.parse(dict(source) | {"reader": data.info.get("reader")})
    return pipeline.model_copy(update={**model.settings_.stated(), "data": source, "sweep": None})
