"""Runs the monitor over a log, and picks the rows that are most worth labelling."""

from copy import copy
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from fusion_engine.basics.assessment import Assessment
from fusion_engine.basics.baseline import Observed
from fusion_engine.basics.errors import SettingsError
from fusion_engine.basics.health import Health
from fusion_engine.basics.left_out import LeftOut, left_out, status_shares
from fusion_engine.basics.monitor import Monitor
from fusion_engine.components.job import Job
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import View
from fusion_engine.model.baselines import measured_views, recordings, traits_of
from fusion_engine.model.inference import assess_closely
from fusion_engine.model.model import FusionModel
from fusion_engine.model.stuck import without_stuck

_ROWS_AT_ONCE, _CANDIDATES_A_LABEL, _FEWEST_CANDIDATES = 2048, 5, 2000
_MOST_LABELS = 2000
# A sensor that is left out of fewer of a recording's rows goes unmentioned.
_FEWEST_ROWS = 3


@dataclass(frozen=True)
class Inspection:
    """A log's health, and what led to it.

    rows: each recording's row numbers, in order. departure: (N, watched) and watched: as `Monitor` has them.
    left_out: for each recording, the views that its answers, and so their novelty, often did without.
    """

    health: Health
    answers: Assessment
    rows: list[np.ndarray]
    watched: list[tuple[str | None, str]]
    departure: np.ndarray
    left_out: list[dict[str, LeftOut]]
    notes: list[str]


def inspect_log(model: FusionModel, classes: np.ndarray, data: Dataset, labels: int, job: Job) -> Inspection:
    """Return the health of each recording, with so many rows to label."""
    if not (isinstance(labels, Integral) and 0 <= labels <= _MOST_LABELS):
        raise SettingsError(f"to_label is {labels!r} but must be a whole number from 0 to {_MOST_LABELS:,}.")
    answers, strangeness, status = assess_closely(model, classes, data, job, by_view=True)
    views, targets = (
        measured_views(model, without_stuck(data, model.stored)[0]),
        answers.probability.argmax(1),
    )
    fresh = Monitor(model.baseline, list(model.specs))
    names, streams = recordings(data)
    monitors, order = [copy(fresh) for _ in streams], np.concatenate(streams)
    owners = np.repeat(np.arange(len(streams)), list(map(len, streams)))
    departure = np.empty((len(data), len(fresh.watched)), np.float32)
    changes = []
    for start in range(0, len(data), _ROWS_AT_ONCE):
        rows, own = order[start : start + _ROWS_AT_ONCE], owners[start : start + _ROWS_AT_ONCE]
        observed = Observed(_traits(model, views, rows), targets[rows], strangeness[rows], status[rows])
        signs = model.baseline.signs(observed)
        places = np.column_stack([rows] if data.stamp_ns is None else [rows, data.stamp_ns[rows]])
        for part in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(own)) + 1):
            owner = own[part[0]]
            departure[rows[part]] = monitors[owner].add(signs[part], places[part])
            if rows[part[-1]] == streams[owner][-1]:
                changes.append(list(monitors[owner].earliest.values()))
                monitors[owner] = fresh  # It held the last rows' signs.
        job.progress("Monitoring", start + len(rows), len(data))
    to_label = _worth_labelling(model, views, answers, departure, labels)
    return Inspection(
        Health.of(names, list(model.specs), changes, to_label),
        answers,
        streams,
        fresh.watched,
        departure,
        [_left_out(answers, rows) for rows in streams],
        _notes(model),
    )


def _left_out(answers: Assessment, rows: np.ndarray) -> dict[str, LeftOut]:
    statuses = {view: status_shares(status[rows]) for view, status in answers.status.items()}
    return left_out(statuses, min(_FEWEST_ROWS / len(rows), 1))


def _notes(model: FusionModel) -> list[str]:
    if model.trust.novelty is not None or any(len(view.targets) for view in model.baseline.views):
        return []
    return ["This model has no baseline, so only unfamiliar readings are noticed. Train it again for one."]


def _traits(model: FusionModel, views: list[View | None], rows: np.ndarray) -> list[np.ndarray]:
    return [traits_of(own, view, rows) for own, view in zip(model.baseline.views, views, strict=True)]


def _worth_labelling(
    model: FusionModel, views: list[View | None], answers: Assessment, departure: np.ndarray, count: int
) -> np.ndarray:
    """Return rows that are doubtful, novel or in a changed stretch, each unlike those picked before it.

    A label teaches little where a like one is known, and nothing where no sensor worked.
    """
    worth = 0.05 + answers.uncertainty + answers.novelty**4 + 2 * (departure > 1).any(1)
    rows = np.flatnonzero(np.any([(x != "missing") & (x != "stuck") for x in answers.status.values()], 0))
    if len(rows) > (most := max(_FEWEST_CANDIDATES, _CANDIDATES_A_LABEL * count)):
        chance = worth[rows].astype(np.float64) ** 2
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False, p=chance / chance.sum()))
    if not len(rows):
        return rows
    traits = np.ma.masked_invalid(np.hstack(_traits(model, views, rows)))
    # Bounded, so that a few wild readings don't take every label.
    traits = (
        np.tanh(((traits - traits.mean(0)) / (traits.std(0) + 1e-12)).filled(0)) if traits.size else traits
    )
    points = np.hstack([np.asarray(traits) / max(1, traits.shape[1]) ** 0.5, answers.fused[rows] / 2])
    apart, picked = np.full(len(rows), 4.0), []
    for _ in range(min(count, len(rows))):
        picked.append(best := (worth[rows] * apart).argmax())
        apart = np.minimum(apart, np.linalg.norm(points - points[best], axis=1))
        apart[best] = -1
    return rows[picked]
