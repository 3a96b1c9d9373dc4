"""Stratified splits that part no sequence, group or copies, and put no reading on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.basics.errors import DataError, SettingsError, unknown
from fusion_engine.data.copies.rows import first_linked
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import TEST, TRAIN, UNASSIGNED, UNLABELLED, VALIDATION, Dataset
from fusion_engine.data.timeline import in_time_order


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


def assign_test(
    data: Dataset, test: float | Sequence[Any], seed: int, sharing: Sharing | None = None
) -> Dataset:
    """Return `data` with its TEST rows marked: the groups listed, else its own, else a stratified share.

    Rows that would put a reading on both sides lose their split and their label, so that nothing
    trains on them or scores them. `info["copies"]` counts the copies that its notes have told of.
    """
    split = np.full(len(data), TRAIN, np.int8) if data.split is None else data.split.astype(np.int8)
    split[split == UNASSIGNED] = TRAIN
    sharing, labelled = sharing or Sharing.of(data), _targets(data) != UNLABELLED
    notes = [*data.info.get("notes", ()), _copies_note(sharing)]
    if isinstance(test, Sequence):
        split[split == TEST] = TRAIN
        split[_rows_of_groups(data, test)] = TEST
    if (split == TEST).any():
        aside = sharing.beside(np.flatnonzero((split != TEST) & labelled))
        aside = aside[split[aside] == TEST]
        if len(aside) == (split == TEST).sum():
            raise DataError(
                f"All {len(aside):,} test rows are copies of training rows, or overlap them, so none can be "
                "scored. Give test rows that are new, or remove the data's own split."
            )
        note = f"{len(aside):,} test rows are copies of training rows, or overlap them, and are not scored."
    elif test and not isinstance(test, Sequence):
        rows = np.flatnonzero((split == TRAIN) & labelled)
        if not len(rows):
            raise DataError("No row has a label, so there is nothing to train on. Cluster it instead.")
        folds = hold_out(data.take(rows), test, 1, seed, "test", sharing.take(rows))
        split[rows[folds.held_out[0]]] = TEST
        aside = sharing.beside(np.flatnonzero(split == TEST))
        aside = aside[labelled[aside]]
        notes.append(folds.note)
        note = f"{len(aside):,} rows share readings with test rows, and are neither trained on nor scored."
    else:
        aside = np.zeros(0, np.int64)
    if len(aside):
        split[aside] = UNASSIGNED
        notes.append(note)
        if data.targets is not None:
            data = replace(data, targets=np.where(split == UNASSIGNED, UNLABELLED, data.targets))
    info = {**data.info, "notes": list(filter(None, notes)), "copies": sharing.copies}
    return replace(data, split=split, info=info)


def validation_folds(
    data: Dataset, share: float, folds: int, seed: int, sharing: Sharing | None = None
) -> Folds:
    """Return `folds` disjoint folds; or one, of the data's own validation rows or else of `share`."""
    sharing = sharing or Sharing.of(data)
    own = np.zeros(0, np.int64) if data.split is None else np.flatnonzero(data.split == VALIDATION)
    if len(own) and len(own) + len(beside := sharing.beside(own)) < len(data):
        found = Folds([own], beside=[beside])
    else:
        found = hold_out(data, share if folds == 1 else 1 / folds, folds, seed, "validation", sharing)
    notes = [None if data.info.get("copies") else _copies_note(sharing), found.note]
    if gap := max(map(len, found.beside or ()), default=0):
        notes.append(f"Up to {gap:,} rows share readings with a validation fold, and don't train its model.")
    return replace(found, note=" ".join(filter(None, notes)) or None)


def hold_out(data: Dataset, share: float, folds: int, seed: int, purpose: str, sharing: Sharing) -> Folds:
    """Return up to `folds` disjoint sets of rows, each about `share` of every class."""
    targets, random = _targets(data), np.random.default_rng(seed)
    named = [column for column in (data.group, data.sequence) if column is not None]
    lines = [spans.line for spans in sharing.found]
    units = _units([*named, *lines, sharing.original])
    sizes = np.bincount(units)
    if not named and (not lines or sizes.max() <= max(1, share * len(data) / 20)):
        if sizes.max() > 1 or folds > 1 or np.unique_counts(targets).counts.min() * min(share, 1 - share) < 1:
            return Folds(_small_units(units, targets, share, folds, random))
        from sklearn.model_selection import train_test_split

        # The very rows that scikit-learn's users get from this seed, so that results compare.
        rows = train_test_split(np.arange(len(data)), test_size=share, stratify=targets, random_state=seed)
        return Folds([np.sort(rows[1])])
    named_units = _units(named) if named else units
    # A few shared readings can chain most people into one unit. Setting those rows aside costs less.
    is_chained = sizes.max() > max(share * len(data), 2 * np.bincount(named_units).max())
    units = named_units if is_chained else units
    held_out = _whole_units(units, targets, share, folds, random)
    # A few strays beside one long chain of windows are no test of it.
    if not named and sum(map(len, held_out)) < share * folds * len(data) / 2:
        held_out = []
    # Validation that lacks most classes can't calibrate; a test on whole units is honest even so.
    if held_out and (purpose == "test" or np.isin(targets, targets[np.concatenate(held_out)]).mean() > 0.5):
        return Folds(held_out, beside=list(map(sharing.beside, held_out)) if is_chained else None)
    blocks = _blocks(data, named_units, share, folds, sharing)
    return replace(blocks, note=_too_few(data, units, purpose))


def _copies_note(sharing: Sharing) -> str | None:
    note = "rows are copies of others. No model is scored on a copy of a row that it trained on."
    return f"{sharing.copies:,} {note}" if sharing.copies else None


def _targets(data: Dataset) -> np.ndarray:
    return np.zeros(len(data), np.int64) if data.targets is None else data.targets


def _units(columns: list[np.ndarray]) -> np.ndarray:
    """Number the sets of rows that must stay together, being linked by a value in any of the columns."""
    units = np.unique_inverse(columns[0])[1]
    for column in columns[1:]:
        _, first, which = np.unique(column, return_index=True, return_inverse=True)
        linked = first_linked(units.max() + 1, np.stack([units, units[first[which]]]))
        units = np.unique_inverse(linked)[1][units]
    return units


def _small_units(
    units: np.ndarray, targets: np.ndarray, share: float, folds: int, random: np.random.Generator
) -> list[np.ndarray]:
    """Shuffle the units and cut each class by rows. A unit goes where its middle row falls."""
    sizes, first = np.bincount(units), np.unique(units, return_index=True)[1]
    shuffled = random.permutation(len(sizes))
    order = np.argsort(np.argsort(shuffled)[units], kind="stable")
    middle = np.empty_like(sizes)
    middle[shuffled] = order[np.cumsum(sizes[shuffled]) - 1 - sizes[shuffled] // 2]
    strata = targets[first][units]
    can_leave = np.bincount(targets[first])[strata] > 1
    cut = _by_position(strata, order, strata, share, folds)
    return [np.flatnonzero(np.isin(middle[units], rows) & can_leave) for rows in cut]


def _blocks(data: Dataset, units: np.ndarray, share: float, folds: int, sharing: Sharing) -> Folds:
    """Hold out stretches of time from inside the units, with the rows that overlap them beside."""
    targets, in_time = _targets(data), in_time_order(None, data.stamp_ns, len(data))
    if data.stamp_ns is None and sharing.found:
        in_time = in_time_order(sharing.found[0].line, sharing.found[0].end, len(data))
    strata = np.unique(units * (targets.max() + 1) + targets, return_inverse=True)[1]
    along = strata[in_time[np.argsort(units[in_time], kind="stable")]]
    held_out = []
    for rows in _by_position(targets, in_time, strata, share, folds):
        # A class that the gap would leave nothing to learn from is not held out.
        learnt = np.delete(targets, np.concatenate([rows, sharing.beside(rows)]))
        held_out.append(rows[np.isin(targets[rows], learnt)])
    episodes = 1 + int(np.count_nonzero(np.diff(along)))
    return Folds(held_out, episodes=episodes, beside=[sharing.beside(rows) for rows in held_out])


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
