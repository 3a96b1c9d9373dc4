"""The clusterer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from fusion_engine.basics.progress import Progress, silent
from fusion_engine.clustering.fitting import fit_clusterer
from fusion_engine.components.job import Job
from fusion_engine.components.outputs import OUTPUT_KINDS
from fusion_engine.data.dataset import Dataset
from fusion_engine.estimators.base import FusionEstimator, defaults
from fusion_engine.model.inference import assess
from fusion_engine.model.screening import screened
from fusion_engine.settings.clustering import ClustererSettings
from fusion_engine.settings.idle import idle_on, refuse_idle

_DEFAULT = defaults(ClustererSettings)


@dataclass(kw_only=True, eq=False, repr=False)
class FusionClusterer(ClusterMixin, FusionEstimator):
    """Groups samples by all their views, without labels, and says how sure it is of each.

    The parameters are a pipeline's keys, with `n_clusters` for `clusters`; left out, the number is chosen.
    After `fit`: `labels_` (N,), `n_clusters_`, and in `summary_["clusters"]` the reasons for that number and
    for that partition.
    """

    task = "cluster"
    settings_class = ClustererSettings

    n_clusters: int | None = field(default=_DEFAULT["clusters"], kw_only=False)
    max_clusters: int = _DEFAULT["max_clusters"]
    neighbours: int | None = _DEFAULT["neighbours"]
    restarts: int = _DEFAULT["restarts"]
    graph_samples: int = _DEFAULT["graph_samples"]
    filter: Any = _DEFAULT["filter"]
    weigh_views: bool = _DEFAULT["weigh_views"]
    calibrate: bool = _DEFAULT["calibrate"]
    novelty: bool = _DEFAULT["novelty"]
    folds: int = _DEFAULT["folds"]
    coverage: float = _DEFAULT["coverage"]
    max_error: float | None = _DEFAULT["max_error"]

    @property
    def clusters(self) -> int | None:
        """`n_clusters` under the name that it has in a pipeline."""
        return self.n_clusters

    @property
    def n_clusters_(self) -> int:
        return len(self.classes_)

    def fit(
        self,
        views: Any,
        y: Any = None,
        *,
        sequence: Any = None,
        stamp: Any = None,
        progress: Progress = silent,
        checkpoint: str | Path | None = None,
    ) -> Self:
        """Cluster every row of `views`: a dict of name to array, a list of arrays, or a store.

        `y` is ignored, as are stored labels, groups and split. Only a `filter` uses `sequence` and `stamp`.
        """
        settings = self._settings()
        data = _unlabelled(self._to_fit(views, sequence=sequence, stamp=stamp), settings)
        settings = settings.with_default_views({name: view.spec for name, view in data.views.items()})
        refuse_idle(idle_on(settings, data))
        with _features_kept(data, self._job(None, progress, checkpoint)) as (data, job):
            sound, notes = screened(data, settings)
            model, summary = fit_clusterer(settings, sound, job)
            classes = np.arange(model.classes)
            self.labels_ = assess(model.eval(), classes, data, job).label
        self._keep(model, classes, {**summary, "notes": notes + summary["notes"]})
        return self


def _unlabelled(data: Dataset, settings: ClustererSettings) -> Dataset:
    """Return the views alone. Groups, splits, sequences and file names can all give the classes away."""
    views = {
        name: replace(view, spec=view.spec.model_copy(update={"kind": "vector"}))
        if view.spec.kind in OUTPUT_KINDS
        else view
        for name, view in data.views.items()
    }
    if settings.filter is None:
        return Dataset(views)
    return Dataset(views, sequence=data.sequence, stamp_ns=data.stamp_ns)


@contextmanager
def _features_kept(data: Dataset, job: Job) -> Iterator[tuple[Dataset, Job]]:
    """Give arrays in memory a cache for the length of the block, so that a frozen encoder sees them once."""
    if any(view.fingerprint for view in data.views.values()):
        yield data, job
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        views = {name: replace(view, fingerprint=name) for name, view in data.views.items()}
        yield replace(data, views=views), replace(job, cache=Path(folder))
