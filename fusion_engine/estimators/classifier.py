"""The classifier."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.components.outputs import OUTPUT_KINDS
from fusion_engine.data.copies.content import content_of
from fusion_engine.data.copies.rows import row_digests
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset
from fusion_engine.data.frames import paired
from fusion_engine.data.quantities import is_quantity
from fusion_engine.estimators.base import FusionEstimator, defaults
from fusion_engine.estimators.updating import updated_estimator
from fusion_engine.model.columns import shared_groups_note, with_group_column
from fusion_engine.model.fitting import fit_classifier
from fusion_engine.model.screening import screened
from fusion_engine.model.stuck import with_stillness
from fusion_engine.settings.idle import idle_on, refuse_idle
from fusion_engine.settings.model import VALIDATION_SHARE, ClassifierSettings

_DEFAULT = defaults(ClassifierSettings)


@dataclass(kw_only=True, eq=False, repr=False)
class FusionClassifier(ClassifierMixin, FusionEstimator):
    """Fuses several views of each sample into one label, with an uncertainty that can be trusted.

    The parameters are a pipeline's keys. A component is a name, a mapping with a name and options,
    or an object. `validation` is the share of rows held out where the data is not cross-fitted.
    """

    task = "classify"
    settings_class = ClassifierSettings

    filter: Any = _DEFAULT["filter"]
    weigh_views: bool = _DEFAULT["weigh_views"]
    calibrate: bool = _DEFAULT["calibrate"]
    novelty: bool = _DEFAULT["novelty"]
    folds: int = _DEFAULT["folds"]
    check_stuck: bool = _DEFAULT["check_stuck"]
    coverage: float = _DEFAULT["coverage"]
    max_error: float | None = _DEFAULT["max_error"]
    memory_mb: float = _DEFAULT["memory_mb"]
    validation: float = VALIDATION_SHARE

    def fit(
        self,
        views: Any,
        y: Any = None,
        *,
        sequence: Any = None,
        stamp: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        progress: Progress = silent,
        checkpoint: str | Path | None = None,
    ) -> Self:
        """Train on `views`: a dict of name to array, a list of arrays, or a store, which is streamed.

        A NaN or infinite cell is a gap, and a row of them is a missing reading. pandas frames and Series
        are joined on their indexes. Rows without a label, and a store's test rows, are left out.
        No held-out part cuts through a `sequence` or one of the `groups`. Training is kept
        in the folder `checkpoint` after each epoch, and continues from what is there.
        `sample_weight` says how much each row counts for the learners, and 0 leaves it out.
        """
        settings = self._settings()
        if not (isinstance(self.validation, Real) and 0 < self.validation < 1):
            raise SettingsError(
                "validation must be a share between 0 and 1, such as 0.15. It takes no data: give all rows "
                "to fit, which holds that share out, and keeps any `groups` whole.",
                ("validation",),
            )
        columns = {"labels": y, "sequence": sequence, "stamp": stamp, "groups": groups}
        views, columns = paired(views, columns | {"sample_weight": sample_weight})
        sample_weight = columns.pop("sample_weight")
        data = self._to_fit(views, **columns)
        if len(getattr(y, "shape", ())) == 2:
            message = "A column-vector y was passed when a 1d array was expected. It was read as (N,)."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        weights = None if sample_weight is None else _checked_weights(sample_weight, len(data))
        refuse_idle(idle_on(settings, data))
        data = with_group_column(data, settings)
        notes = shared_groups_note(data) if settings.columns else []
        given, weights, on_rows = _training_rows(data, weights, settings)
        data, on_cells = screened(given, settings)
        data = with_stillness(data, settings) if settings.check_stuck else data
        notes += on_rows + on_cells
        job = self._job(None, progress, checkpoint)
        content = content_of(given.views)
        sharing, digests = Sharing.in_content(content, given), row_digests(given, content)
        model, summary, memory = fit_classifier(settings, data, self.validation, job, sharing, weights)
        assert data.classes is not None
        self._keep(model, data.classes, {**summary, "notes": notes + summary["notes"]}, digests, memory)
        return self

    def update(
        self,
        views: Any,
        y: Any = None,
        *,
        groups: Any = None,
        sequence: Any = None,
        stamp: Any = None,
        add: str | Collection[str] = (),
        drop: str | Collection[str] = (),
        keep: str | Collection[str] = (),
        trained_on: Any = None,
        progress: Progress = silent,
    ) -> Self:
        """Return a new model that has also learned from a few labelled rows. This one stays as it is.

        The rows are given as to `fit`. A new label becomes a class, and a new view a sensor. A view that
        they lack is dropped, unless it is given as None or named in `keep`. `drop` drops one that they have,
        and `add` takes in one that the first fit left unused. `summary_["update"]` compares before and after.
        trained_on: for a model without a memory, its data: a store, (views, y) or (views, y, groups).
        """
        check_is_fitted(self, "model_")
        add, drop, keep = ([names] if isinstance(names, str) else list(names) for names in (add, drop, keep))
        views = self._by_name(views, may_grow=True)
        data = self._as_later_data(views, y, sequence=sequence, stamp=stamp, groups=groups)
        if not isinstance(trained_on, Dataset | None):
            if not (isinstance(trained_on, tuple) and len(trained_on) in (2, 3)):
                raise DataError("trained_on takes a store, (views, y) or (views, y, groups).")
            old = self._by_name(trained_on[0])
            trained_on = self._as_later_data(old, trained_on[1], groups=(*trained_on, None)[2])
        named = [*data.views, *keep, *(map(str, views) if isinstance(views, Mapping) else ())]
        new, parts = updated_estimator(self, data, named, add, drop, trained_on, self._job(None, progress))
        new._keep(**parts)
        new.channels_first_ = self.channels_first_
        return new

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the views `X`. pandas frames and Series are joined on their indexes."""
        views, columns = paired(X, {"labels": y, "sample_weight": sample_weight})
        return float(
            accuracy_score(columns["labels"], self.predict(views), sample_weight=columns["sample_weight"])
        )


def _checked_weights(given: Any, rows: int) -> np.ndarray:
    try:
        weights = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"sample_weight must hold numbers: {error}.") from error
    if weights.shape != (rows,):
        raise DataError(
            f"sample_weight has shape {weights.shape}, but there are {rows} rows. Give one per row."
        )
    if not (np.isfinite(weights).all() and weights.any()) or weights.min() < 0:
        raise DataError("sample_weight must be finite and not negative, and not all of it zero.")
    return weights


def _training_rows(
    data: Dataset, weights: np.ndarray | None, settings: ClassifierSettings
) -> tuple[Dataset, np.ndarray | None, list[str]]:
    """Return the rows to learn from, numbered by the model's classes; any weights, of mean 1; and notes."""
    if data.classes is None or data.targets is None:
        raise DataError(
            "The data has no labels: a classifier requires y to be passed, but the target y is None. "
            "Give them, or cluster it instead."
        )
    views = settings.views_of({name: view.spec for name, view in data.views.items()})
    sources = {view.source or name: view.kind for name, view in views.items()}
    wanted = (data.targets != UNLABELLED) & (True if data.split is None else data.split != TEST)
    wanted &= True if weights is None else weights > 0
    for name in (name for name in sources if not data.views[name].present[wanted].any() and wanted.any()):
        raise DataError(f'View "{name}" is missing in every training row. Leave it out, or supply it.')
    usable = wanted & np.any([data.views[name].present for name in sources], axis=0)
    seen, targets, counts = np.unique(data.targets[usable], return_inverse=True, return_counts=True)
    classes = data.classes[seen]
    if len(classes) < 2:
        found = f'only one class, "{classes[0]}"' if len(classes) else "no labelled sample"
        raise DataError(f"The training rows hold {found}. A classifier needs at least two classes.")
    _refuse_continuous(data.take(np.flatnonzero(usable)), classes)
    notes = []
    if blank := int((wanted & ~usable).sum()):
        notes.append(f"{blank} training rows have no view at all, and were left out.")
    if (counts == 1).any():
        lonely = ", ".join(map(str, classes[counts == 1][:10]))
        notes.append(f"These classes have a single training sample, so nothing checks them: {lonely}.")
    for name, kind in sources.items():
        # Another model's columns fix the classes, even those that these rows happen to lack.
        spec = data.views[name].spec
        if (kind or spec.kind) in OUTPUT_KINDS and spec.shape[0] > len(classes):
            if len(data.classes) == spec.shape[0]:
                classes, targets = data.classes, data.targets[usable]
            elif np.isin(classes, np.arange(spec.shape[0])).all():
                classes, targets = np.arange(spec.shape[0]), classes[targets].astype(np.int64)
    weights = None if weights is None else (weights[usable] / weights[usable].mean()).astype(np.float32)
    return replace(data.take(np.flatnonzero(usable)), classes=classes, targets=targets), weights, notes


def _refuse_continuous(data: Dataset, classes: np.ndarray) -> None:
    if is_quantity(data):
        values = classes.astype(np.float64)
        raise DataError(
            f"The labels are a continuous target, not classes: {len(values):,} different numbers from "
            f"{np.nanmin(values):g} to {np.nanmax(values):g} in {len(data):,} rows. The engine does no "
            'regression. Put them in bins or, if they are classes, give them names such as "class 7".'
        )
