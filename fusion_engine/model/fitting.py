"""Fit a classifier: the network, then on held-out rows the gate, weights, filter and calibration."""

from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch

from fusion_engine.data.batches import RESIDENT_BYTES, bytes_per_row
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.sensor_timing import with_sensor_timing
from fusion_engine.data.splits import Folds, validation_folds
from fusion_engine.training.checkpoints import claim
from fusion_engine.model.features import network_inputs
from fusion_engine.trust.fitting import HeldOut, fit_answers, fit_familiarity, fit_weighing
from fusion_engine.model.matching import matched
from fusion_engine.model.model import FusionModel
from fusion_engine.training.network import EvidenceNetwork
from fusion_engine.training.schedule import Schedule
from fusion_engine.training.loop import Examples, Job, sample_rows, seeded, train
from fusion_engine.settings.model import ClassifierSettings, ModelSettings

# Past this many rows, those held out are not missed, and the network trains once.
_CROSS_FIT_ROWS = 20_000
# Folds are trained until this many rows, and this many sequences or groups, have been held out.
_ENOUGH_ROWS, _ENOUGH_UNITS = 600, 40
# Calibration gains nothing from more rows than this, and its memory grows with rows times classes.
_MOST_ROWS, _MOST_CELLS = 8000, 1_000_000


class _Part(NamedTuple):
    """The rows that a fold holds out, and those beside them, which share their readings."""

    held_out: np.ndarray
    beside: np.ndarray

    def rest(self, rows: int) -> np.ndarray:
        return np.delete(np.arange(rows), np.union1d(*self))


def start_model(settings: ModelSettings, data: Dataset, classes: int, job: Job) -> FusionModel:
    """Return an untrained model for `data`, with any pretrained weights in place."""
    views = with_sensor_timing(data).views
    stored = {name: v.spec if v.spec.is_image else v.spec.with_origin(gaps=True) for name, v in views.items()}
    # A frozen encoder with random weights is the same under every seed, so its features can be cached.
    with seeded(0, job.device):
        model = FusionModel(settings, stored, classes, filtered=data.sequence is not None)
        _fit_fillings(model, data)
    for backbone in model.backbones.values():
        backbone.load_pretrained()  # type: ignore[operator]
    return model


@torch.no_grad()
def _fit_fillings(model: FusionModel, data: Dataset) -> None:
    for index, source in enumerate(model.sources.values()):
        if (filling := model.filling(index)) is None:
            continue
        view = matched(data, model.stored[source])
        if len(rows := sample_rows([view], np.flatnonzero(view.present), 0)):
            targets = None if data.targets is None else torch.from_numpy(data.targets[rows])
            filling.fit(torch.from_numpy(view.read(rows)).float(), targets)


def start_network(model: FusionModel, job: Job) -> EvidenceNetwork:
    """Return a new network for `model`, with any pretrained weights in place."""
    with seeded(job.seed, job.device):
        network = model.new_network()
    for encoder in network.encoders:
        encoder.load_pretrained()
    return network


def fit_classifier(
    settings: ClassifierSettings, data: Dataset, validation: float, job: Job
) -> tuple[FusionModel, dict[str, Any]]:
    """Return a model fitted on every row of `data`, and a summary: history, validation and notes."""
    assert data.classes is not None
    assert data.targets is not None
    model = start_model(settings, data, len(data.classes), job)
    if job.checkpoint:
        some = np.arange(0, len(data), len(data) // 64 + 1)
        chosen = model.settings.model_dump(mode="json", exclude={"device"})
        readings = [view.read(some) for view in data.views.values()]
        claim(job.checkpoint, [chosen, validation, job.seed], [data.targets, data.present, *readings])
    with model.placed(job.device), seeded(job.seed, job.device):
        examples = Examples(network_inputs(model, data, job), data.targets, lambda *x: model.filled(*x).rows)
        cross_fit = settings.folds > 1 and _cheap_to_refit(examples)
        folds = validation_folds(data, validation, settings.folds if cross_fit else 1, job.seed)
        parts = _enough(_parts(folds, len(data)), data)
        trained, histories, lengths, rests = [], [], [], []
        for number, part in enumerate(parts, 1):
            rows, others = part.held_out, part.rest(len(data))
            network, rest = start_network(model, job), examples.take(others)
            rows = _manageable(rows[np.isin(data.targets[rows], rest.targets)], data, job.seed)
            if not len(rows):
                continue
            stage = f"Fold {number} of {len(parts)}" if cross_fit else "Training"
            state = train(network, rest, settings, job, examples.take(rows), stage=stage)
            trained.append((network, rows))
            rests.append(others)
            histories.append(state.history)
            lengths.append(
                state.kept_epoch / Schedule.for_data(settings.train, network.specs, len(rest.targets)).epochs
            )
        if cross_fit or not trained:
            model.network = start_network(model, job)
            histories.append(
                train(model.network, examples, settings, job, until=median(lengths or [1])).history
            )
        else:
            model.network = trained[0][0]
        notes = [folds.note] if folds.note else []
        if not trained:
            notes.append("No row could be held out, so nothing is calibrated, and sets hold every class.")
            model.filter, model.calibrations = None, model.calibrations[:1]
            return model, {"history": histories[0], "validation": {"samples": 0}, "notes": notes}
        if settings.gate or settings.cross_check:
            fit_familiarity(model, examples, rests[0], trained[0][1], job)
        held = HeldOut.of(model, trained, examples, job)
        if float(model.network.rule(held.voices(held.present)).uncertainty.detach().min()) > 0.9:
            notes.append("Every sample ended with uncertainty near 1. Lower train.divergence_weight.")
        if settings.weigh_views:
            fit_weighing(model, held)
        scores = fit_answers(model, held, data, settings, folds.episodes or len(data))
    return model, {"history": histories[0], "validation": scores, "notes": notes}


def _cheap_to_refit(examples: Examples) -> bool:
    rows, views = len(examples.targets), examples.views
    small = rows <= _CROSS_FIT_ROWS and rows * bytes_per_row(views) <= RESIDENT_BYTES
    return small and not any(view.spec.is_image for view in views)


def _parts(folds: Folds, rows: int) -> list[_Part]:
    """Return the folds that hold some rows out, and leave some to train on."""
    beside = folds.beside or [held_out[:0] for held_out in folds.held_out]
    return [
        part for part in map(_Part, folds.held_out, beside) if len(part.held_out) and len(part.rest(rows))
    ]


def _enough(folds: list[_Part], data: Dataset) -> list[_Part]:
    """Return the first folds that hold out enough between them. Rows of one recording say much the same."""
    units = data.group if data.group is not None else data.sequence
    for count in range(1, len(folds)):
        rows = np.concatenate([fold.held_out for fold in folds[:count]])
        if len(rows) >= _ENOUGH_ROWS and (units is None or len(np.unique(units[rows])) >= _ENOUGH_UNITS):
            return folds[:count]
    return folds


def _manageable(rows: np.ndarray, data: Dataset, seed: int) -> np.ndarray:
    """Return `rows`, or a sample of them; from sequences, stretches that the filter can run along."""
    assert data.classes is not None
    most = max(2000, min(_MOST_ROWS, _MOST_CELLS // len(data.classes)))
    if len(rows) <= most:
        return rows
    stretch = 1
    if data.sequence is not None:
        stretch = 100
        rows = rows[np.lexsort((rows if data.stamp_ns is None else data.stamp_ns[rows], data.sequence[rows]))]
    starts = (
        np.random.default_rng(seed).choice(len(rows) // stretch, most // stretch, replace=False) * stretch
    )
    return np.sort(rows[(starts[:, None] + np.arange(stretch)).ravel()])
