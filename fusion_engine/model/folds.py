"""Which rows a fit holds out, so that the trust is fitted on opinions of rows that no learner saw."""

from dataclasses import dataclass

import numpy as np

from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.components import Examples, Fold
from fusion_engine.data.batches import RESIDENT_BYTES, bytes_per_row
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.splits import Folds, validation_folds
from fusion_engine.settings.model import ClassifierSettings

# Past this many rows, those held out are not missed, and each learner is fitted once.
_CROSS_FIT_ROWS = 20_000
# But where few groups leave its one fold under this share of the rows to train on, a fit on all follows.
_ENOUGH_TO_TRAIN = 0.82
# Folds are fitted until they hold out so many rows or groups, and in recordings so many stretches of a class.
_ENOUGH_UNITS, _ENOUGH_EPISODES = 600, 100
# Calibration gains nothing from more rows than this, and its memory grows with rows times classes.
_MOST_ROWS, _MOST_CELLS = 8000, 1_000_000


@dataclass(frozen=True)
class Holding:
    """folds: none if no row can be spared. refit: whether a last fit takes all rows, or the fold's serves.

    groups: (N,) the sets of rows that the folds keep whole, if any. episodes, note: as in `Folds`.
    """

    folds: list[Fold]
    refit: bool
    groups: np.ndarray | None
    episodes: int | None
    note: str | None

    @property
    def rows(self) -> np.ndarray:
        """The held-out rows, fold after fold."""
        return np.concatenate([fold.held_out for fold in self.folds])

    @property
    def is_typical(self) -> bool:
        """Which classes a few of the groups hold is an accident, and may leave some out altogether."""
        if self.groups is None:
            return True
        groups = self.groups[self.rows]
        return len(groups) > 0.95 * len(self.groups) or len(np.unique(groups)) > _ENOUGH_UNITS / 2


def hold_out(
    data: Dataset,
    examples: Examples,
    settings: ClassifierSettings,
    validation: float,
    sharing: Sharing | None = None,
) -> Holding:
    views, targets, seed, folds = examples.views, examples.targets, examples.job.seed, settings.folds
    small = len(data) <= _CROSS_FIT_ROWS and len(data) * bytes_per_row(views) <= RESIDENT_BYTES
    cross_fit = folds > 1 and small and not any(view.spec.is_image for view in views)
    cut = validation_folds(data, validation, folds if cross_fit else 1, seed, sharing)
    units = data.group if data.group is not None else data.sequence
    groups = None if units is None or cut.episodes else np.unique_inverse(units)[1]
    usable = _usable(cut, len(data))
    independent = len(data) if groups is None else int(groups.max()) + 1
    enough = max(
        _ENOUGH_UNITS * len(data) / independent, _ENOUGH_EPISODES * len(data) / (cut.episodes or len(data))
    )
    # A bound on the error tightens with every row.
    wanted = usable if settings.max_error else _enough(usable, enough)
    chosen = [
        Fold(training, manageable(rows, data, seed))
        for training, held_out in wanted
        if len(rows := held_out[np.isin(targets[held_out], targets[training])])
    ]
    refit = cross_fit or not chosen or (folds > 1 and len(chosen[0].training) < _ENOUGH_TO_TRAIN * len(data))
    return Holding(chosen, refit, groups, cut.episodes, cut.note)


def _usable(cut: Folds, rows: int) -> list[Fold]:
    """Return the folds that hold some rows out, and leave some to train on."""
    pairs = zip(cut.held_out, cut.beside or [held_out[:0] for held_out in cut.held_out], strict=True)
    folds = [Fold(np.delete(np.arange(rows), np.union1d(out, beside)), out) for out, beside in pairs]
    return [fold for fold in folds if all(map(len, fold))]


def _enough(folds: list[Fold], rows: float) -> list[Fold]:
    """Return the first folds that hold out enough rows between them."""
    for count in range(1, len(folds)):
        if sum(len(fold.held_out) for fold in folds[:count]) >= rows:
            return folds[:count]
    return folds


def manageable(rows: np.ndarray, data: Dataset, seed: int) -> np.ndarray:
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


def times_of(data: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return these rows' sequences and stamps, if they have any."""
    if data.sequence is None:
        return None
    # Without stamps, the rows of a sequence are a second apart.
    in_turn = data.sequence.argsort(kind="stable").argsort() * NS_PER_S
    return data.sequence[rows], (in_turn if data.stamp_ns is None else data.stamp_ns)[rows]
