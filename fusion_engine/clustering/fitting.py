"""Fit a clusterer: first assignments from the graph, then a classifier that learns and refines them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.random_projection import SparseRandomProjection
from torch import Tensor

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.clustering.assignments import Assignments, first_assignments
from fusion_engine.clustering.weights import LITTLE_WEIGHT
from fusion_engine.components.job import Job, seeded
from fusion_engine.data.batches import Batches, batch_size_for
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import View
from fusion_engine.model.embedding import Embedder, Embedding
from fusion_engine.model.features import learner_inputs
from fusion_engine.model.fitting import fit_classifier
from fusion_engine.model.model import FusionModel
from fusion_engine.settings.clustering import ClustererSettings
from fusion_engine.settings.model import VALIDATION_SHARE
from fusion_engine.training import ranks

# Wider views are projected as they are read, so that a large vocabulary never has to be dense.
_WIDEST = 4096
# A sample with less of its links inside its cluster teaches nothing: the network decides where it goes.
_TRUSTED_SUPPORT = 0.8


def fit_clusterer(settings: ClustererSettings, data: Dataset, job: Job) -> tuple[FusionModel, dict[str, Any]]:
    """Return a model that assigns clusters, and the classifier's summary with "clusters" added."""
    rows, notes = _graph_rows(settings, data, job.seed)
    data = data.take(rows)
    names, first = _assign(settings, data, job)
    count = int(first.labels.max()) + 1
    taught = replace(data, classes=np.arange(count), targets=first.labels).take(_trusted(first))
    model, summary, _ = fit_classifier(settings, taught, VALIDATION_SHARE, job)
    weights = dict(zip(names, first.view_weights.round(3).tolist(), strict=True))
    notes += [
        f'View "{name}" shows little that the others bear out, so it barely counted in the clustering.'
        for name, weight in weights.items()
        if weight < LITTLE_WEIGHT
    ]
    chosen = settings.clusters is None
    clusters = {"count": count, "chosen": chosen, "reason": first.reason, "view_weights": weights}
    clusters["partition"] = first.account
    notes += [first.reason] if chosen else []
    return model, {**summary, "clusters": clusters, "notes": notes + summary["notes"]}


def _graph_rows(settings: ClustererSettings, data: Dataset, seed: int) -> tuple[np.ndarray, list[str]]:
    """Return the rows that the graph is built on, and notes."""
    views = settings.views_of({name: view.spec for name, view in data.views.items()})
    for name in (name for name, view in views.items() if view.kind):
        message = f"views.{name}.kind ties columns to classes, and clustering has none. Leave it out."
        raise SettingsError(message, ("views", name, "kind"))
    present = {view.source or name: data.views[view.source or name].present for name, view in views.items()}
    for name in (name for name, has in present.items() if not has.any()):
        raise DataError(f'View "{name}" is missing in every row. Leave it out, or supply it.')
    rows, notes = np.flatnonzero(np.any(list(present.values()), axis=0)), []
    if blank := len(data) - len(rows):
        notes.append(f"{blank} samples have no view at all. They get uncertainty 1, and the model abstains.")
    if (settings.clusters or 2) > settings.graph_samples:
        raise SettingsError("graph_samples must be well above clusters. Raise it.", ("graph_samples",))
    if len(rows) > settings.graph_samples:
        rows = np.sort(np.random.default_rng(seed).choice(rows, settings.graph_samples, replace=False))
    return rows, notes


def _assign(settings: ClustererSettings, data: Dataset, job: Job) -> tuple[list[str], Assignments]:
    """Return the views' names and the first assignments, which are the same on every rank."""
    embedding = Embedding.fitted(settings, data, job)
    with ranks.placed(embedding, job.device):
        views = learner_inputs(embedding, data, job)
        values = [_read(view, _describer(e, job), job) for e, view in zip(embedding, views, strict=True)]
    present = np.stack([view.present for view in views])
    first = first_assignments(values, present, settings, job.seed, job.progress)
    return embedding.names, ranks.from_first(first)


def _describer(embedder: Embedder, job: Job) -> Callable[[Tensor], Tensor]:
    """Return what turns a view's rows into vectors before anything has been learned."""
    if not embedder.needs_network:
        return lambda rows: embedder.fill(rows).rows
    if not embedder.spec.is_image:
        return lambda rows: _level_and_spectrum(embedder.fill(rows).rows)
    assert embedder.encoder is not None
    with seeded(job.seed, job.device):
        encoder = embedder.encoder.build(embedder.spec)
    encoder.load_pretrained()
    return partial(embedder, trained=encoder.to(job.device).eval())


def _level_and_spectrum(series: Tensor) -> Tensor:
    """Like windows seldom start in phase, so these are what is compared."""
    return torch.cat([series.mean(1), torch.fft.rfft(series, dim=1)[:, 1:].abs().flatten(1)], 1)


@torch.no_grad()
def _read(view: View, describe: Callable[[Tensor], Tensor], job: Job) -> np.ndarray:
    pieces: list[np.ndarray] = []
    projection = SparseRandomProjection(_WIDEST, dense_output=True, random_state=0)
    for batch in Batches([view], job.device).in_order(batch_size_for([view]), np.arange(len(view))):
        piece = describe(batch.inputs[0]).cpu().numpy()
        if piece.shape[1] > _WIDEST:
            piece = (projection if pieces else projection.fit(piece)).transform(np.cbrt(piece))
        pieces.append(piece)
    return np.where(view.present[:, None], np.concatenate(pieces), 0)


def _trusted(first: Assignments) -> np.ndarray:
    """Return the rows to learn from: the well supported, and at least the better half of each cluster."""
    middles = np.array([np.median(first.support[first.labels == k]) for k in range(first.labels.max() + 1)])
    return np.flatnonzero(first.support >= np.minimum(middles, _TRUSTED_SUPPORT)[first.labels])
