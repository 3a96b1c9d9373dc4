"""Learns a model's `Baseline`: each class's traits, and how far healthy recordings stray from them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from fusion_engine.basics.baseline import MOST_SIGN, Baseline, Observed, ViewBaseline, novelty_signs
from fusion_engine.basics.monitor import running_means
from fusion_engine.components import Fold
from fusion_engine.data.batches import batch_size_for
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.timeline import in_time_order
from fusion_engine.data.views import View
from fusion_engine.model.matching import matched
from fusion_engine.model.model import FusionModel

_MOST_COLUMNS, _MOST_CHANNELS, _SAMPLED_ROWS, _MOST_RECORDINGS = 64, 24, 256, 200
# A class's spread is drawn towards that of all classes as if by so many rows, and is at least this share.
_IMAGINED_ROWS, _LEAST_SCALE = 5, 0.6
# A smaller departure, in standard deviations, is none, however sure.
_LEAST_LIMIT = 0.8
# The next recording may stray further than any so far, the more so if there were few.
_MARGIN, _FEW_RECORDINGS, _AS_MANY = 1.1, 4, 10


def measured_views(model: FusionModel, data: Dataset) -> list[View | None]:
    """Return, for each of the model's views, the data's readings if they are a user's own numbers."""
    return [
        matched(data, model.stored[source]) if spec.traits.is_measured and source in data.views else None
        for spec, source in zip(model.specs.values(), model.sources.values(), strict=True)
    ]


def traits_of(baseline: ViewBaseline, view: View | None, rows: np.ndarray) -> np.ndarray:
    """Return the traits (N, T) of these rows, with NaN for those that lack the view."""
    traits = np.full((len(rows), baseline.width), np.nan)
    if view is not None and traits.size:
        places, size = np.flatnonzero(view.present[rows]), batch_size_for([view])
        for start in range(0, len(places), size):
            some = places[start : start + size]
            traits[some] = baseline.traits(view.read(rows[some]).astype(np.float32, copy=False))
    return traits


def recordings(data: Dataset) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the groups, or else sequences, and the rows of each in order. Sequences keep theirs."""
    units = data.group if data.group is not None else data.sequence
    names, unit = np.unique_inverse(np.full(len(data), "all") if units is None else units)
    sequence = None
    if data.sequence is not None:
        _, firsts, numbers = np.unique(data.sequence, return_index=True, return_inverse=True)
        sequence = firsts[numbers]
    order = in_time_order(sequence, data.stamp_ns, len(data))
    return names, np.split(order[unit[order].argsort(kind="stable")], np.bincount(unit).cumsum()[:-1])


def fit_baseline(
    model: FusionModel, data: Dataset, rows: np.ndarray, folds: Sequence[Fold], held: Observed
) -> Baseline:
    """rows: those to learn from, first the `held` ones, which come without traits. folds: among `rows`."""
    assert data.targets is not None
    views, targets, count = measured_views(model, data), data.targets[rows], len(held.targets)
    unfitted = [_unfitted(view, rows) for view in views]
    traits = [traits_of(own, view, rows) for own, view in zip(unfitted, views, strict=True)]

    def learned(some: np.ndarray) -> Baseline:
        pairs = zip(unfitted, traits, strict=True)
        return Baseline([_with_classes(own, x[some], targets[some]) for own, x in pairs], np.ones(1))

    baseline = learned(np.arange(len(rows)))
    signs = np.empty((count, len(baseline.limits)), np.float32)
    for training, out in folds:
        signs[out] = learned(training).signs(Observed([x[out] for x in traits], *(x[out] for x in held[1:])))
    tested = data.take(rows[:count])
    if tested.group is None and tested.sequence is None and tested.stamp_ns is None:
        # Rows may well come class by class, and then an error in a class's mean lasts.
        return _with_limits(baseline, signs, [targets[:count].argsort(kind="stable")], _AS_MANY)
    streams = recordings(tested)[1]
    return _with_limits(baseline, signs, streams, len(streams))


def updated_baseline(old: FusionModel, new: FusionModel, places: np.ndarray, data: Dataset) -> Baseline:
    """Return a baseline to which the data's rows are normal too. places: of the old classes among its own."""
    assert data.targets is not None
    known, rows, views = dict(zip(old.specs, old.baseline.views, strict=True)), np.arange(len(data)), []
    for name, view in zip(new.specs, measured_views(new, data), strict=True):
        before = known.get(name) or _unfitted(view, rows)
        added = _with_classes(before, traits_of(before, view, rows), data.targets)
        if len(before.targets) and len(added.targets):
            # A few rows of one recording vary less than later ones will.
            scales = np.maximum(added.scales, _usual_scales(before, places, added.targets))
            added = replace(
                before,
                targets=np.concatenate([places[before.targets], added.targets]),
                means=np.vstack([before.means, added.means]),
                scales=np.vstack([before.scales, scales]),
            )
        views.append(added if len(added.targets) else replace(before, targets=places[before.targets]))
    return Baseline(views, old.baseline.limit)


def allowing(baseline: Baseline, strangeness: np.ndarray) -> Baseline:
    """Return a baseline to which this strangeness (1 + V,) is usual, as it may be after only a few labels."""
    whole, *least = _MARGIN * (_LEAST_LIMIT + novelty_signs(strangeness))
    views = [replace(view, limits=view.limits.copy()) for view in baseline.views]
    for view, limit in zip(views, least, strict=True):
        view.limits[-2] = max(view.limits[-2], limit)
    return Baseline(views, np.maximum(baseline.limit, whole))


def _usual_scales(baseline: ViewBaseline, places: np.ndarray, targets: np.ndarray) -> np.ndarray:
    same = targets[:, None] == places[baseline.targets]
    return np.where(
        same.any(1, keepdims=True), baseline.scales[same.argmax(1)], np.median(baseline.scales, 0)
    )


def _unfitted(view: View | None, rows: np.ndarray) -> ViewBaseline:
    """Choose the channels. Of very many, a few from all over stand for the rest."""
    plain = ViewBaseline.plain()
    if view is None or not len(rows := rows[view.present[rows]]):
        return plain
    some = view.read(rows[:: len(rows) // _SAMPLED_ROWS + 1])
    is_series, cells = some.ndim > 2, np.ma.masked_invalid(some.reshape(-1, some.shape[-1]))
    channels = np.setdiff1d(np.flatnonzero(cells.count(0) > 1), view.spec.origin.get("unused", []))
    most = min(len(channels), _MOST_CHANNELS if is_series else _MOST_COLUMNS)
    channels = channels[np.linspace(0, len(channels) - 1, most).astype(int)]
    quiet = (
        1e-3 * cells[:, channels].astype(np.float64).std(0).filled(0) + 1e-12 if is_series else plain.quiet
    )
    names = view.spec.channels or range(some.shape[-1])
    text = "".join(f"{names[channel]}".replace("\0", "") + "\0" for channel in channels).encode(
        errors="replace"
    )
    chosen = replace(plain, channels=channels, names=np.frombuffer(text, np.uint8), quiet=quiet)
    return replace(chosen, limits=np.full(len(chosen.signs_of(0)), plain.limits[0]))


def _with_classes(baseline: ViewBaseline, traits: np.ndarray, targets: np.ndarray) -> ViewBaseline:
    known = ~np.isnan(traits)
    traits, targets, known = (x[known.any(1)] for x in (traits, targets, known))
    classes, numbers = np.unique_inverse(targets.astype(np.int64))
    if not len(classes):
        return replace(baseline, targets=classes)
    members = sparse.csr_array((np.ones(len(numbers)), (numbers, np.arange(len(numbers)))))
    traits, counts = np.where(known, traits, 0).astype(np.float64), members @ known
    overall = traits.sum(0) / counts.sum(0).clip(1)
    means = np.where(counts > 0, members @ traits / counts.clip(1), overall)
    squares = members @ ((traits - means[numbers]) ** 2 * known)
    # A trait that no class varies in still needs a unit: any other value is then far off.
    pooled = (
        squares.sum(0) / (counts - 1).clip(0).sum(0).clip(1)
        + 1e-4 * means.var(0)
        + 1e-10 * overall**2
        + 1e-24
    )
    variances = (squares + _IMAGINED_ROWS * pooled) / ((counts - 1).clip(0) + _IMAGINED_ROWS)
    scales = np.sqrt(np.maximum(variances, _LEAST_SCALE**2 * pooled) * (1 + 1 / counts.clip(1)))
    return replace(baseline, targets=classes, means=means, scales=scales)


def _with_limits(baseline: Baseline, signs: np.ndarray, streams: list[np.ndarray], count: int) -> Baseline:
    """Set the limits by how far the signs stray along these rows, which stand for so many recordings."""
    start = np.zeros((2, 1))
    means = (
        running_means(signs[rows], start)[0] for rows in streams[:: len(streams) // _MOST_RECORDINGS + 1]
    )
    peaks = np.array([baseline.sizes(own).max(0) for own in means]).clip(0)
    edges = np.cumsum([len(view.limits) for view in baseline.views])
    margin = _MARGIN * (1 + _FEW_RECORDINGS / max(count, _FEW_RECORDINGS))
    *limits, whole = (_widened(_reach(own), margin) for own in np.split(peaks, edges, 1))
    return Baseline(
        [replace(view, limits=own) for view, own in zip(baseline.views, limits, strict=True)], whole
    )


def _widened(reach: np.ndarray, margin: float) -> np.ndarray:
    """Signs are bounded, so the margin shrinks near that bound: a gross change must still pass the limit."""
    return np.maximum(MOST_SIGN * (1 - (1 - reach / MOST_SIGN).clip(0) ** margin), _LEAST_LIMIT)


def _reach(peaks: np.ndarray) -> np.ndarray:
    """Return (S,) bounds that nearly all of G recordings keep, all at once, given their `peaks` (G, S).

    A few recordings say little of one sign, so each is drawn halfway to the others.
    """
    usual = np.sqrt((peaks**2).mean(0))
    usual = usual + usual.mean() + 1e-6
    return np.quantile((peaks / usual).max(1), 0.97) * usual
