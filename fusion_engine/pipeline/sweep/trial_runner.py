"""Turns a sweep's settings into pipelines, and trains them, opening each data set once."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fusion_engine.basics.errors import FusionError, SettingsError
from fusion_engine.basics.progress import Progress
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.digest import digest
from fusion_engine.data.s3.address import on_disk
from fusion_engine.data.staging import DiskFullError, room_for
from fusion_engine.pipeline.loading import pipeline_from, read_pipeline
from fusion_engine.pipeline.scoring import score_pipeline
from fusion_engine.pipeline.steps import fit_pipeline, open_pipeline_data
from fusion_engine.pipeline.sweep.design import Design
from fusion_engine.pipeline.sweep.trials import Setting, Trial, TrialResult
from fusion_engine.settings.model import EVERY_KEY, NETWORK
from fusion_engine.settings.pipeline import Pipeline
from fusion_engine.settings.sweep import SweepSettings


class TrialRunner:
    """The pipeline file at `path` with the command line's `overrides`, on which settings are tried."""

    def __init__(
        self, path: Path, overrides: Mapping[str, Any], cache: Path | None, progress: Progress
    ) -> None:
        # Read once, so that editing the file changes no sweep that is running.
        self._written = read_pipeline(path)
        self.base = pipeline_from(self._written, overrides)
        self._path, self._cache, self._progress = path, cache, progress
        # With one set of test rows, no seed validates on rows that another is tested on.
        self._overrides = {**overrides, "sweep": None, "data.split.seed": self.base.split_seed}
        self._opened: dict[str, Dataset] = {}
        if self.base.sweep and self.base.learner is None and self._studies_the_network(self.base.sweep):
            self._overrides["learner"] = NETWORK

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
        pipelines = (self.pipeline(setting, 0) for setting in settings)
        for key, pipeline in {_data_key(pipeline): pipeline for pipeline in pipelines}.items():
            basis[f"the content of its data ({key[:6]})"] = digest(
                self._data(pipeline).info.get("fingerprint")
            )
        return basis

    def train(self, trial: Trial, checkpoint: Path) -> TrialResult:
        """Return the trial's metrics. Whatever goes wrong in it, but a full disk, is only its outcome."""
        try:
            pipeline = self.pipeline(trial.setting, trial.seed)
            data = self._data(pipeline)
            # A trial on vectors is quicker to repeat than to save at every epoch.
            is_slow = any(view.spec.is_image for view in data.views.values())
            with room_for(checkpoint.parent):
                model = fit_pipeline(
                    pipeline,
                    data,
                    cache=self._cache,
                    progress=self._progress,
                    checkpoint=checkpoint if is_slow else None,
                )
            return TrialResult(score_pipeline(pipeline, model, data, progress=self._progress).metrics)
        except DiskFullError:
            raise
        except Exception as error:
            cause = "" if isinstance(error, FusionError) else f"{type(error).__name__}: "
            return TrialResult(error=f"{cause}{error}")

    def _data(self, pipeline: Pipeline) -> Dataset:
        key = _data_key(pipeline)
        if key not in self._opened:
            self._opened = {key: open_pipeline_data(pipeline, cache=self._cache, progress=self._progress)}
        return self._opened[key]


def _data_key(pipeline: Pipeline) -> str:
    return digest(pipeline.model_dump(mode="json", include={"data", "columns"}))
