"""Stratified splits that never cut through a sequence or group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import train_test_split

from fusion_engine.basics.errors import DataError, SettingsError, unknown
from fusion_engine.data.dataset import TEST, TRAIN, UNASSIGNED, UNLABELLED, VALIDATION, Dataset


@dataclass(frozen=True)
class Folds:
    """The rows that each fold holds out. If they had to cut through sequences or groups, there is a note,
    and `episodes` counts the stretches of one class in one unit: rows inside one say much the same.

    beside: for each fold, rows that share readings with those held out, so that it must not train on them.
    """

    held_out: list[np.ndarray]
    note: str | None = None
    episodes: int | None = None
    beside: list[np.ndarray] | None = None


def assign_test(data: Dataset, test: float | Sequence[Any], seed: int) -> Dataset:
    """Return `data` with its TEST rows marked: the groups listed, else its own, else a stratified share."""
    split = np.full(len(data), TRAIN, np.int8) if data.split is None else data.split.astype(np.int8)
    split[split == UNASSIGNED] = TRAIN
    notes = list(data.info.get("notes", ()))
    if isinstance(test, Sequence):
        split[split == TEST] = TRAIN
        split[_rows_of_groups(data, test)] = TEST
    elif test and not (split == TEST).any():
        rows = np.flatnonzero((split == TRAIN) & (_targets(data) != UNLABELLED))
        if not len(rows):
            raise DataError("No row has a label, so there is nothing to train on. Cluster it instead.")
        folds = hold_out(data.take(rows), test, 1, seed, "test")
        split[rows[folds.held_out[0]]] = TEST
        notes += [folds.note] if folds.note else []
    return replace(data, split=split, info={**data.info, "notes": notes})


def validation_folds(data: Dataset, share: float, folds: int, seed: int) -> Folds:
    """Return `folds` disjoint folds; or one, of the data's own validation rows or else of `share`."""
    if data.split is not None and 0 < (data.split == VALIDATION).sum() < len(data):
        return Folds([np.flatnonzero(data.split == VALIDATION)])
    return hold_out(data, share if folds == 1 else 1 / folds, folds, seed, "validation")


def hold_out(data: Dataset, share: float, folds: int, seed: int, purpose: str) -> Folds:
    """Return up to `folds` disjoint sets of rows, each about `share` of every class."""
    targets, units = _targets(data), _units(data)
    random = np.random.default_rng(seed)
    if units is None and folds == 1 and np.unique_counts(targets).counts.min() * min(share, 1 - share) >= 1:
        # The very rows that scikit-learn's users get from this seed, so that results compare.
        rows = train_test_split(np.arange(len(data)), test_size=share, stratify=targets, random_state=seed)
        return Folds([np.sort(rows[1])])
    if units is None:
        return Folds(_by_position(targets, random.permutation(len(data)), targets, share, folds))
    held_out = _whole_units(units, targets, share, folds, random)
    # Validation that lacks most classes can't calibrate; a test on whole units is honest even so.
    if held_out and (purpose == "test" or np.isin(targets, targets[np.concatenate(held_out)]).mean() > 0.5):
        return Folds(held_out)
    in_time = np.arange(len(data)) if data.stamp_ns is None else np.argsort(data.stamp_ns, kind="stable")
    strata = np.unique(units * (targets.max() + 1) + targets, return_inverse=True)[1]
    along = strata[in_time[np.argsort(units[in_time], kind="stable")]]
    episodes = 1 + int(np.count_nonzero(np.diff(along)))
    return Folds(
        _by_position(targets, in_time, strata, share, folds), _too_few(data, units, purpose), episodes
    )


def _targets(data: Dataset) -> np.ndarray:
    return np.zeros(len(data), np.int64) if data.targets is None else data.targets


def _units(data: Dataset) -> np.ndarray | None:
    """Number the sets of rows that must stay together: those linked by a sequence or a group."""
    codes = [np.unique(c, return_inverse=True)[1] for c in (data.group, data.sequence) if c is not None]
    if len(codes) < 2:
        return codes[0] if codes else None
    groups, sequences = codes[0], codes[1] + codes[0].max() + 1
    links = sparse.coo_array((np.ones(len(data)), (groups, sequences)), shape=(sequences.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][groups]


def _by_position(
    targets: np.ndarray, order: np.ndarray, strata: np.ndarray, share: float, folds: int
) -> list[np.ndarray]:
    """Cut each stratum, taken in `order`, into blocks, starting from its end."""
    order = order[np.argsort(strata[order], kind="stable")]
    sizes = np.bincount(strata)[strata[order]]
    from_end = np.cumsum(np.bincount(strata))[strata[order]] - 1 - np.arange(len(order))
    # Strata round in different directions, so that small ones add up to the share.
    rounding = (0.5 + 0.618034 * strata[order]) % 1
    fold = ((from_end + rounding) / sizes / share).astype(np.int64)
    fold[np.bincount(targets)[targets[order]] == 1] = folds
    if folds == 1:
        fold[from_end == sizes - 1] = folds
    return [np.sort(order[fold == index]) for index in range(folds)]


def _whole_units(
    units: np.ndarray, targets: np.ndarray, share: float, folds: int, random: np.random.Generator
) -> list[np.ndarray]:
    """Deal units to the folds, each to the one that most lacks its classes. A class's only unit trains."""
    counts = sparse.csr_array((np.ones(len(units)), (units, targets)))
    wanted = np.array([1 - share, share] if folds == 1 else [share] * folds)[:, None] * counts.sum(0)
    dealt = np.zeros_like(wanted)
    fold_of = np.full(counts.shape[0], -1)
    sole_holders = counts @ (counts.count_nonzero(0) == 1) > 0
    for unit in random.permutation(np.flatnonzero(~sole_holders & (counts.sum(1) > 0))):
        entries = slice(*counts.indptr[unit : unit + 2])
        classes, rows = counts.indices[entries], counts.data[entries]
        # Counting half of this unit keeps large ones from overfilling a small share that has its first.
        held = dealt[:, classes] + (folds == 1) * (dealt[:, classes] > 0) * rows / 2
        filled = (held / wanted[:, classes]) @ rows + 1e-6 * dealt.sum(1) / wanted.sum(1)
        fold_of[unit] = filled.argmin()
        dealt[fold_of[unit], classes] += rows
    held_out = [np.flatnonzero(fold_of[units] == fold) for fold in ([1] if folds == 1 else range(folds))]
    return [rows for rows in held_out if len(rows)]


def _too_few(data: Dataset, units: np.ndarray, purpose: str) -> str:
    what = "recordings" if data.group is None else "groups"
    units_per_class = sparse.csr_array((np.ones(len(units)), (_targets(data), units))).count_nonzero(1)
    lacking = max(1, int((2 - units_per_class[units_per_class > 0]).clip(0).max()))
    return (
        f"There are too few {what} to hold any out for {purpose}, so it takes contiguous blocks from "
        f"inside them. Accuracy, calibration and the filter's gain on new {what} are not verified, and "
        f"will look better than they are. Add at least {lacking} more for each class."
    )


def _rows_of_groups(data: Dataset, groups: Sequence[Any]) -> np.ndarray:
    column = data.group if data.group is not None else data.sequence
    location = ("data", "split", "test")
    if column is None:
        raise SettingsError("The test split lists groups, but the data has none. Give a share.", location)
    names, wanted = column.astype(str), [str(group) for group in groups]
    for group in set(wanted) - set(names):
        raise SettingsError(unknown("test group", group, np.unique(names)[:50].tolist()), location)
    return np.isin(names, wanted)
