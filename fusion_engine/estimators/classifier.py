"""The classifier."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset
from fusion_engine.estimators.base import FusionEstimator, defaults
from fusion_engine.learning.fitting import fit_classifier
from fusion_engine.learning.model import with_views
from fusion_engine.learning.outputs import OUTPUT_KINDS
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
    folds: int = _DEFAULT["folds"]
    coverage: float = _DEFAULT["coverage"]
    max_error: float | None = _DEFAULT["max_error"]
    validation: float = VALIDATION_SHARE

    def fit(
        self,
        views: Any,
        y: Any = None,
        *,
        sequence: Any = None,
        stamp: Any = None,
        groups: Any = None,
        progress: Progress = silent,
        checkpoint: str | Path | None = None,
    ) -> Self:
        """Train on `views`: a dict of name to array, a list of arrays, or a store, which is streamed.

        A row that is all NaN is a missing reading. Rows without a label, and a store's test rows, are
        left out. No held-out part cuts through a `sequence` or one of the `groups`. Training is kept
        in the folder `checkpoint` after each epoch, and continues from what is there.
        """
        settings = self._settings()
        if not 0 < self.validation < 1:
            raise SettingsError("validation must be a share between 0 and 1, such as 0.15.", ("validation",))
        data = self._to_fit(views, y, sequence=sequence, stamp=stamp, groups=groups)
        data, notes = _training_rows(data, settings)
        job = self._job(None, progress, checkpoint)
        model, summary = fit_classifier(settings, data, self.validation, job)
        assert data.classes is not None
        self._keep(model, data.classes, {**summary, "notes": notes + summary["notes"]})
        return self


def _training_rows(data: Dataset, settings: ClassifierSettings) -> tuple[Dataset, list[str]]:
    """Return the rows to learn from, numbered by the classes that the model will have, and notes."""
    if data.classes is None or data.targets is None:
        raise DataError("The data has no labels. Give them, or cluster it instead.")
    views = with_views(settings, {name: view.spec for name, view in data.views.items()})
    sources = {view.source or name: view.kind for name, view in views.items()}
    wanted = (data.targets != UNLABELLED) & (True if data.split is None else data.split != TEST)
    for name in (name for name in sources if not data.views[name].present[wanted].any() and wanted.any()):
        raise DataError(f'View "{name}" is missing in every training row. Leave it out, or supply it.')
    usable = wanted & np.any([data.views[name].present for name in sources], axis=0)
    seen, targets, counts = np.unique(data.targets[usable], return_inverse=True, return_counts=True)
    classes = data.classes[seen]
    if len(classes) < 2:
        found = f'only the class "{classes[0]}"' if len(classes) else "no labelled sample"
        raise DataError(f"The training rows hold {found}. A classifier needs at least two classes.")
    if classes.dtype.kind == "f" and (classes % 1).any() and len(classes) > usable.sum() / 2:
        raise DataError(f"The labels look like measurements, not classes: {classes[:3]}. Put them in bins.")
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
    return replace(data.take(np.flatnonzero(usable)), classes=classes, targets=targets), notes
