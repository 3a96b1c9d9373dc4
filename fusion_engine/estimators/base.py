"""What the classifier and the clusterer share."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from fusion_engine.basics.assessment import Assessment
from fusion_engine.basics.errors import DataError, FusionWarning
from fusion_engine.basics.health import Health
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.components.job import Job
from fusion_engine.data.arrays import ChannelsFirst, as_dataset
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.frames import as_table
from fusion_engine.data.options import Options
from fusion_engine.estimators.saving import save_estimator
from fusion_engine.model.categories import as_given
from fusion_engine.model.features import learner_inputs, vector_batches
from fusion_engine.model.inference import assess, probabilities
from fusion_engine.model.model import FusionModel
from fusion_engine.model.monitoring import inspect_log
from fusion_engine.settings.model import ModelSettings
from fusion_engine.training import ranks


def defaults(settings: type[ModelSettings]) -> dict[str, Any]:
    """Return each key's default as a user would write it, for an estimator's signature.

    The network's keys are None, which stands for their defaults: to name one is to ask for the network.
    """
    fields = settings.model_fields.items()
    return {key: None if key in settings.NETWORK_KEYS else field.default for key, field in fields}


_DEFAULT = defaults(ModelSettings)


@dataclass(kw_only=True, eq=False, repr=False)
class FusionEstimator(BaseEstimator):
    """An estimator whose parameters are a pipeline's keys, with `random_state` and `cache` beside them.

    channels_first: whether arrays of series are (N, C, T) and not (N, T, C), for all views or by name.
    After `fit`: `classes_`, `settings_` (resolved), `model_`, `summary_` (learners, history, validation,
    notes), and `training_rows_`, the digests by which a classifier knows its training rows again.
    `memory_` is what it keeps of them for `update`, or None.
    """

    task: ClassVar[str]
    settings_class: ClassVar[type[ModelSettings]]

    learner: Any = _DEFAULT["learner"]
    views: Any = _DEFAULT["views"]
    encoders: Any = _DEFAULT["encoders"]
    head: Any = _DEFAULT["head"]
    pseudo_view: bool = _DEFAULT["pseudo_view"]
    pseudo_hidden: int | None = _DEFAULT["pseudo_hidden"]
    loss: Any = _DEFAULT["loss"]
    divergence: Any = _DEFAULT["divergence"]
    prior: str | None = _DEFAULT["prior"]
    rule: Any = _DEFAULT["rule"]
    gate: bool = _DEFAULT["gate"]
    cross_check: bool = _DEFAULT["cross_check"]
    sentinels: bool = _DEFAULT["sentinels"]
    check_columns: bool = _DEFAULT["check_columns"]
    columns: Any = _DEFAULT["columns"]
    train: Any = _DEFAULT["train"]
    device: str = _DEFAULT["device"]
    channels_first: ChannelsFirst = None
    random_state: Any = None
    cache: str | Path | None = None

    def set_params(self, **params: Any) -> Self:
        """Set parameters; `train__lr` or `divergence__alpha` sets one option and keeps the others."""
        super().set_params(**{key: value for key, value in params.items() if "__" not in key})
        for key, value in params.items():
            if "__" in key:
                name, *path = key.split("__")
                given = getattr(self, name, None)
                if given is None and name in ModelSettings.NETWORK_KEYS:
                    given = ModelSettings.model_fields[name].default
                super().set_params(**{name: _with_option(given, path, value)})
        return self

    @property
    def settings_(self) -> Any:
        return self.model_.settings

    @property
    def n_features_in_(self) -> int:
        """How many cells a sample had in `fit`, over all its views."""
        return sum(int(np.prod(as_given(spec).shape)) for spec in self.model_.stored.values())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def assess(
        self, views: Any, *, sequence: Any = None, stamp: Any = None, progress: Progress = silent
    ) -> Assessment:
        """Return each sample's label, probabilities, uncertainty, conflict, set and views' status.

        With `sequence`, rows are filtered along each sequence, in the order of `stamp`.
        """
        data = self._to_predict(views, sequence, stamp)
        return assess(self.model_, self.classes_, data, self._job(0, progress))

    def examine(
        self, views: Any, *, sequence: Any = None, stamp: Any = None, progress: Progress = silent
    ) -> Assessment:
        """Another name for `assess`."""
        return self.assess(views, sequence=sequence, stamp=stamp, progress=progress)

    def predict(self, views: Any, *, sequence: Any = None, stamp: Any = None) -> np.ndarray:
        """Return the most probable label (N,), also where `assess` would abstain."""
        best = self.predict_proba(views, sequence=sequence, stamp=stamp).argmax(1)
        return self.classes_[best]

    def predict_proba(self, views: Any, *, sequence: Any = None, stamp: Any = None) -> np.ndarray:
        """Return probabilities (N, K), with columns in the order of `classes_`."""
        data = self._to_predict(views, sequence, stamp)
        return probabilities(self.model_, data, self._job(0, silent))

    @torch.no_grad()
    def embed(self, views: Any) -> np.ndarray:
        """Return (N, d): each view's features side by side, and zero for a missing view.

        They are what the network's heads see or, in a model without a network, its standardised vectors.
        """
        data, job, pieces = self._to_predict(views, None, None), self._job(0, silent), []
        with ranks.placed(model := self.model_, job.device):
            inputs = learner_inputs(model.embedding, data, job)
            for vectors, present in vector_batches(model.embedding, model.network, inputs, job):
                filled = model.embedding.fill(vectors)
                present = present * torch.stack([x.left for x in filled])
                features = model.features([x.rows for x in filled])
                if model.network is None:
                    features = [g.standardised(x) for g, x in zip(model.trust.gates, features, strict=True)]
                shown = [torch.where(present[v, :, None] > 0, x, 0) for v, x in enumerate(features)]
                pieces.append([torch.cat(shown, 1).nan_to_num(0, 0, 0).cpu()])
        return ranks.concatenated(pieces)[0].numpy()

    def monitor(
        self,
        views: Any,
        *,
        groups: Any = None,
        sequence: Any = None,
        stamp: Any = None,
        to_label: int = 30,
        progress: Progress = silent,
    ) -> Health:
        """Say, without labels, which recordings have changed, in which views, since when and how.

        A recording is a group, else a sequence, else all rows. to_label: how many rows to pick for labelling.
        """
        data = self._to_predict(views, sequence, stamp, groups)
        return inspect_log(self.model_, self.classes_, data, to_label, self._job(0, progress)).health

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the model into `folder`, for `load` and the command line."""
        check_is_fitted(self, "model_")
        save_estimator(self, Path(folder), overwrite)

    def _settings(self) -> Any:
        given = {key: getattr(self, key) for key in self.settings_class.model_fields}
        unset = [key for key in ModelSettings.NETWORK_KEYS if given[key] is None]
        return self.settings_class.parse({key: value for key, value in given.items() if key not in unset})

    def _job(self, seed: int | None, progress: Progress, checkpoint: str | Path | None = None) -> Job:
        """Return how to run; without a `seed`, with the one that `random_state` gives."""
        if seed is None and isinstance(self.random_state, int | np.integer):
            seed = int(self.random_state)
        if seed is None:
            seed = ranks.from_first(int(check_random_state(self.random_state).randint(2**31)))
        folders = (Path(folder) if folder else None for folder in (checkpoint, self.cache))
        return Job(ranks.choose_device(self.device), seed, progress, *folders)

    def _to_fit(self, views: Any, labels: Any = None, **columns: Any) -> Dataset:
        return as_dataset(views, labels, **columns, channels_first=self.channels_first)

    def _to_predict(self, views: Any, sequence: Any, stamp: Any, groups: Any = None) -> Dataset:
        check_is_fitted(self, "model_")
        views = self._by_name(views)
        self._refuse_other_width(getattr(views, "shape", ()))
        data = self._as_later_data(views, sequence=sequence, stamp=stamp, groups=groups)
        if not len(data):
            raise DataError("There are no samples to predict.")
        return data

    def _refuse_other_width(self, shape: tuple[int, ...]) -> None:
        """A model of one table answers in scikit-learn's words."""
        is_table = len(shape) == 2 and [len(spec.shape) for spec in self.model_.stored.values()] == [1]
        if is_table and shape[1] != self.n_features_in_:
            raise DataError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                "features as input."
            )

    def _as_later_data(self, views: Any, labels: Any = None, **columns: Any) -> Dataset:
        """Return rows that come after the fit, whose form the model has settled."""
        axes = self._axes_of(views)
        return as_dataset(views, labels, **columns, channels_first=axes, known=self.model_.stored)

    def _by_name(self, views: Any, may_grow: bool = False) -> Any:
        """Return a list of views under the model's names. It may skip those that an update dropped."""
        views = as_table(views)
        if not isinstance(views, list | tuple):
            return views
        model, names = self.model_, list(self.model_.stored)
        gone = {view.source for view in model.dropped.values()} - set(model.sources.values())
        if len(views) == len(names) - len(gone):
            names = [name for name in names if name not in gone]
        names += [f"view{index}" for index in range(len(names), len(views)) if may_grow]
        if len(views) != len(set(names)):
            raise DataError(
                f"The list has {len(views)} views, but the model has {len(names)}: {', '.join(names)}. "
                "Put None in the place of a missing one."
            )
        return dict(zip(names, views, strict=True))

    def _axes_of(self, views: Any) -> ChannelsFirst:
        """Return the order that `fit` took, stated for every view: the model's shapes are the check now."""
        stated = self.channels_first_
        if not isinstance(stated, dict):
            return bool(stated)
        if not isinstance(views, Mapping):
            return stated.get("view0", False)
        return {str(name): stated.get(str(name), False) for name in views}

    def _keep(
        self,
        model: FusionModel,
        classes: np.ndarray,
        summary: Mapping[str, Any],
        training_rows: dict[str, np.ndarray] | None = None,
        memory: dict[str, Tensor] | None = None,
    ) -> None:
        self.memory_ = memory
        self.training_rows_, self.channels_first_ = training_rows, self.channels_first
        self.model_: FusionModel = model.eval()
        self.classes_: np.ndarray = classes
        self.summary_: dict[str, Any] = dict(summary)
        for note in summary["notes"]:
            warnings.warn(note, FusionWarning, stacklevel=3)


def _with_option(given: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    if isinstance(given, Options):
        return type(given).parse(_with_option(given.stated(), path, value))
    options = {"name": given} if isinstance(given, str) else dict(given or {})
    return {**options, path[0]: _with_option(options.get(path[0]), path[1:], value)}
