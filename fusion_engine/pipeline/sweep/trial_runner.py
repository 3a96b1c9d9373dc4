"""Turns a sweep's settings into pipelines, and trains them, opening each data set once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np

from fusion_engine.basics.errors import FusionError, SettingsError
from fusion_engine.basics.progress import Progress
from fusion_engine.components.job import Job
from fusion_engine.data.dataset import TEST, Dataset
from fusion_engine.data.digest import digest
from fusion_engine.data.s3.address import on_disk
from fusion_engine.data.staging import DiskFullError, room_for
from fusion_engine.evaluation.metrics import auroc
from fusion_engine.pipeline.loading import pipeline_from, read_pipeline
from fusion_engine.pipeline.scoring import readable_by, score_pipeline
from fusion_engine.pipeline.steps import fit_pipeline, open_pipeline_data, open_source, ready_to_split
from fusion_engine.pipeline.sweep.design import Design
from fusion_engine.pipeline.sweep.rivals import Rival, refuse_without_vectors
from fusion_engine.pipeline.sweep.splitting import overlap_of, repeated_splits
from fusion_engine.pipeline.sweep.trials import Setting, Trial, TrialResult
from fusion_engine.pipeline.sweep.unknown import hide_classes
from fusion_engine.pipeline.sweep.view_keys import for_each_view, tunes_views
from fusion_engine.settings.idle import Key, idle_on, option_at, refuse_idle, without_options
from fusion_engine.settings.model import EVERY_KEY, NETWORK
from fusion_engine.settings.pipeline import Pipeline
from fusion_engine.settings.sweep import ClassScore, ClusterScore, SweepSettings
from fusion_engine.training.ranks import choose_device


class TrialRunner:
    """The pipeline file at `path` with the command line's `overrides`, on which settings are tried.

    sweep: its study, with every view named. overlap: as in `Result`, once `basis` has opened the data.
    """

    def __init__(
        self, path: Path, overrides: Mapping[str, Any], cache: Path | None, progress: Progress
    ) -> None:
        # Read once, so that editing the file changes no sweep that is running.
        self._written = read_pipeline(path, overrides)
        self.base = pipeline_from(self._written, overrides)
        self._path, self._cache, self._progress = path, cache, progress
        # With one set of test rows, no seed validates on rows that another is tested on.
        self._overrides = {**overrides, "sweep": None, "data.split.seed": self.base.split_seed}
        self._opened: dict[str, list[Dataset]] = {}
        self.sweep, self.overlap = self.base.sweep or SweepSettings(), 0.0
        _refuse_for_task(self.sweep, self.base)
        if tunes_views(self.sweep):
            self._name_views()
        if self.base.learner is None and self._studies_the_network(self.sweep):
            self._overrides["learner"] = NETWORK

    def _name_views(self) -> None:
        stored = {name: view.spec for name, view in self._data(self.pipeline(Setting(), 0)).views.items()}
        views = self.base.with_default_views(stored).views_of(stored)
        self.sweep = for_each_view(self.sweep, list(views))
        if self.base.views is None:
            self._overrides["views"] = {
                name: view.model_dump(exclude_none=True) for name, view in views.items()
            }

    def _studies_the_network(self, sweep: SweepSettings) -> bool:
        """Tell whether a setting would ask for the network. Then all get it, so that the rows compare."""
        settings = list(Design(sweep, [0]).declared())
        if any(key.partition(".")[0] == "learner" for setting in settings for key in setting.changes):
            return False
        pipelines = [self.pipeline(setting, 0) for setting in settings]
        encoders = {
            repr((p.encoders, [v.encoder for v in (p.views or {}).values() if v.encoder])) for p in pipelines
        }
        return len(encoders) > 1 or any(pipeline.network_keys for pipeline in pipelines)

    def pipeline(self, setting: Setting, seed: int) -> Pipeline:
        changes = dict(setting.changes)
        if isinstance(changes.get("data.path"), str) and on_disk([changes["data.path"]]):
            changes["data.path"] = str(self._path.parent / Path(changes["data.path"]).expanduser())
        # Overrides apply in order, and the setting's must come last.
        kept = {key: value for key, value in self._overrides.items() if key not in changes}
        try:
            return pipeline_from(self._written, kept | changes | {"seed": seed})
        except SettingsError as error:
            cause = error.__cause__ or error
            raise SettingsError(f'{self._path}, in the sweep\'s setting "{setting.name}": {cause}') from error

    def basis(self, settings: Iterable[Setting]) -> dict[str, str]:
        """Check the settings and open their data. Return digests of all that a resumed sweep must share."""
        values = self.base.model_dump(mode="json", exclude={"sweep", "device", "seed"}, context=EVERY_KEY)
        basis = {f'"{key}"': digest(value) for key, value in values.items()}
        basis["the seed of the split"] = str(self.base.split_seed)
        if self.sweep.split_count:
            basis["its folds"] = str(self.sweep.folds)
        by_data = defaultdict(list)
        for pipeline in (self.pipeline(setting, 0) for setting in settings):
            by_data[_data_key(pipeline)].append(pipeline)
        checked = []
        for key, pipelines in by_data.items():
            data = self._data(pipelines[0])
            basis[f"the content of its data ({key[:6]})"] = digest(data.info.get("fingerprint"))
            checked += [(pipeline, idle_on(pipeline, data)) for pipeline in pipelines]
        _refuse_always_idle(checked)
        if self.sweep.rivals:
            pipeline = self.pipeline(Setting(), 0)
            refuse_without_vectors(pipeline, self._data(pipeline))
        return basis

    def runnable(self, setting: Setting, seed: int) -> Pipeline:
        """Return the setting's pipeline, without the options that only other settings have a use for."""
        pipeline = self.pipeline(setting, seed)
        return without_options(pipeline, idle_on(pipeline, self._data(pipeline)))

    def train(self, trial: Trial, checkpoint: Path) -> TrialResult:
        """Return the trial's metrics. Whatever goes wrong in it, but a full disk, is only its outcome."""
        try:
            pipeline = self.runnable(trial.setting, trial.seed)
            with room_for(checkpoint.parent):
                return TrialResult(
                    self._metrics(trial, pipeline, self._data(pipeline, trial.split), checkpoint)
                )
        except DiskFullError:
            raise
        except Exception as error:
            cause = "" if isinstance(error, FusionError) else f"{type(error).__name__}: "
            return TrialResult(error=f"{cause}{error}")

    def _metrics(self, trial: Trial, pipeline: Pipeline, data: Dataset, checkpoint: Path) -> dict[str, Any]:
        if trial.hiding:
            if (hidden := hide_classes(data, trial.seed)) is None:
                return {}
            data, is_unknown = hidden
        test = data.take(np.flatnonzero(data.split == TEST))
        if trial.setting.rival:
            job = Job(choose_device(pipeline.device), trial.seed, self._progress, cache=self._cache)
            rival = Rival(trial.setting.rival, pipeline, data, job)
            if not trial.hiding:
                return rival.metrics(test)
            uncertainty = 1 - rival.probability(test).max(1)
        else:
            # A trial on vectors is quicker to repeat than to save at every epoch.
            kept = checkpoint if any(view.spec.is_image for view in data.views.values()) else None
            model = fit_pipeline(pipeline, data, cache=self._cache, progress=self._progress, checkpoint=kept)
            if not trial.hiding:
                return score_pipeline(pipeline, model, data, progress=self._progress).metrics
            uncertainty = model.assess(readable_by(model.model_, test)).uncertainty
        return {"test": {"unknown_auroc": auroc(uncertainty, is_unknown)}}

    def _data(self, pipeline: Pipeline, split: int | None = None) -> Dataset:
        key, cache = _data_key(pipeline), self._cache
        if key not in self._opened and self.sweep.split_count:
            source = open_source(pipeline, cache=cache, progress=self._progress)
            self._opened = {
                key: repeated_splits(pipeline, self.sweep, *ready_to_split(pipeline, source, cache))
            }
            self.overlap = max(self.overlap, overlap_of(self._opened[key]))
        elif key not in self._opened:
            self._opened = {key: [open_pipeline_data(pipeline, cache=cache, progress=self._progress)]}
        return self._opened[key][split or 0]


def _refuse_for_task(sweep: SweepSettings, pipeline: Pipeline) -> None:
    is_clustering = pipeline.task == "cluster"
    for key in ("splits", "folds", "rivals") if is_clustering else ():
        if getattr(sweep, key):
            raise SettingsError(f"sweep.{key} is for classifiers, and the task is cluster. Leave it out.")
    for score in set(sweep.scores) & set(get_args(ClassScore if is_clustering else ClusterScore)):
        raise SettingsError(f"sweep.scores lists {score}, which the task {pipeline.task} doesn't have.")


def _refuse_always_idle(checked: list[tuple[Pipeline, dict[Key, str]]]) -> None:
    """An ablation may take away what an option is for, so it is enough that some setting uses it."""
    idle = {(key, repr(option_at(each, key))): why for each, own in checked for key, why in own.items()}
    keys = {key for key, _ in idle}
    used = {(key, repr(option_at(each, key))) for each, own in checked for key in keys - own.keys()}
    refuse_idle({key: why for (key, value), why in idle.items() if (key, value) not in used})


def _data_key(pipeline: Pipeline) -> str:
    return digest(pipeline.model_dump(mode="json", include={"data", "columns"}))
