"""A sweep's baseline rows: scikit-learn's classifiers on the vectors of all views, side by side."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import Tensor

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components.job import Job, seeded
from fusion_engine.data.batches import batch_size_for
from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset
from fusion_engine.data.splits import validation_folds
from fusion_engine.evaluation.metrics import Scores, probability_scores
from fusion_engine.model.embedding import Embedding
from fusion_engine.model.fitting import examples_of
from fusion_engine.model.screening import screened
from fusion_engine.pipeline.scoring import corrupted_sets
from fusion_engine.settings.pipeline import Pipeline
from fusion_engine.trust.calibration import best_sharpness


class _Recipe(NamedTuple):
    """strengths: the values of C that validation rows choose among; the first serves without any."""

    build: Callable[[float, int], Any]
    strengths: tuple[float, ...]
    most_rows: int


def _standardised(classifier: Any) -> Any:
    return make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), classifier)


_RECIPES = {
    "logistic_regression": _Recipe(
        lambda c, _: _standardised(LogisticRegression(C=c, max_iter=500)), (1, 0.01, 0.1, 10), 200_000
    ),
    "svc": _Recipe(lambda c, _: _standardised(SVC(C=c)), (1, 10, 100), 20_000),
    "boosted_trees": _Recipe(
        lambda _, seed: HistGradientBoostingClassifier(random_state=seed), (1,), 200_000
    ),
}


def refuse_without_vectors(pipeline: Pipeline, data: Dataset) -> None:
    with torch.random.fork_rng([]):
        embedding = Embedding(pipeline, {name: view.spec for name, view in data.views.items()})
    for spec in (embedder.spec for embedder in embedding if embedder.needs_network):
        raise SettingsError(
            f'sweep.rivals take vectors, and view "{spec.name}" holds {spec.kind} whose encoder has to be '
            "trained. Give that view a frozen encoder, or leave the rivals out."
        )


class Rival:
    """Fitted on the rows, and with the screening and frozen encoders, that the pipeline's model gets."""

    def __init__(self, name: str, pipeline: Pipeline, data: Dataset, job: Job) -> None:
        assert data.classes is not None
        self._pipeline, self._job, self._classes = pipeline, job, len(data.classes)
        training = data.take(np.flatnonzero((data.split != TEST) & (data.targets != UNLABELLED)))
        sound, recipe = screened(training, pipeline)[0], _RECIPES[name]
        self._embedding = Embedding.fitted(pipeline, sound, job).to(job.device)
        with seeded(job.seed, job.device):
            sample = examples_of(self._embedding, sound, job).sample(recipe.most_rows)
        x, y = _side_by_side(sample.vectors, sample.present), sample.targets.cpu().numpy()
        self.notes = [f"{name} trains on {len(y):,} of the rows."] if len(y) < len(training) else []
        cut = validation_folds(training, pipeline.data.split.validation, 1, job.seed)
        trains = ~np.isin(sample.rows, np.concatenate([*cut.held_out, *(cut.beside or ())]))
        held = np.isin(sample.rows, cut.held_out[0]) & np.isin(y, y[trains])
        strength, self._sharpness = recipe.strengths[0], 1.0
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if len(recipe.strengths) > 1 and held.any() and len(np.unique(y[trains])) > 1:
                tried = {c: recipe.build(c, job.seed).fit(x[trains], y[trains]) for c in recipe.strengths}
                strength = max(tried, key=lambda c: tried[c].score(x[held], y[held]))
                self._sharpness = _sharpness_for(tried[strength], x[held], y[held])
            self._classifier = recipe.build(strength, job.seed).fit(x, y)

    @torch.no_grad()
    def probability(self, data: Dataset) -> np.ndarray:
        """Return (N, K), for all the classes of the data."""
        examples = examples_of(self._embedding, data, self._job)
        batches = examples.batches().in_order(batch_size_for(examples.views), np.arange(len(data)))
        margins = [
            _margins(self._classifier, _side_by_side(batch.inputs, batch.present)) for batch in batches
        ]
        probability = np.zeros((len(data), self._classes))
        probability[:, self._classifier.classes_] = softmax(self._sharpness * np.concatenate(margins), 1)
        return probability

    def metrics(self, test: Dataset) -> dict[str, Any]:
        """Return the part of a run's metrics that needs only probabilities."""
        read = {embedder.stored.name for embedder in self._embedding}
        test = replace(test, views={n: view for n, view in test.views.items() if n in read})
        corrupted = corrupted_sets(test, "classify", self._pipeline.evaluate)[1]
        entries = [{"name": name, **self._scores(data)} for name, data in corrupted.items()]
        return {"test": self._scores(test), "corruptions": entries, "rival_notes": self.notes}

    def _scores(self, data: Dataset) -> Scores:
        assert data.targets is not None
        probability = self.probability(data)
        return probability_scores(probability, 1 - probability.max(1), data.targets)


def _side_by_side(vectors: list[Tensor], present: Tensor) -> np.ndarray:
    shown = (torch.where(has[:, None] > 0, x, torch.nan) for x, has in zip(vectors, present, strict=True))
    return torch.cat(list(shown), 1).cpu().numpy()


def _margins(classifier: Any, x: np.ndarray) -> np.ndarray:
    margins = classifier.decision_function(x)
    return margins if margins.ndim == 2 else np.stack([np.zeros_like(margins), margins], 1)


def _sharpness_for(classifier: Any, x: np.ndarray, y: np.ndarray) -> float:
    """Return what makes probabilities of margins, where the classifier has none."""
    if hasattr(classifier, "predict_proba"):
        return 1.0
    margins, targets = _margins(classifier, x), np.searchsorted(classifier.classes_, y)
    return best_sharpness(torch.from_numpy(margins), torch.from_numpy(targets), len(y))
