"""The sets of test rows of a sweep that repeats over splits or folds."""

from dataclasses import replace

import numpy as np

from fusion_engine.basics.errors import SettingsError
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import TEST, TRAIN, UNLABELLED, Dataset
from fusion_engine.data.splits import assign_test, hold_out
from fusion_engine.pipeline.steps import with_test_rows
from fusion_engine.settings.pipeline import Pipeline, SplitSettings
from fusion_engine.settings.sweep import SweepSettings

# Few groups can be dealt in few ways, so a split that came up before is drawn again.
_MOST_REDRAWS = 50


def repeated_splits(
    pipeline: Pipeline, sweep: SweepSettings, data: Dataset, sharing: Sharing
) -> list[Dataset]:
    """Return the data once for each different split, or for each fold of each, with its test rows marked."""
    test, wanted = pipeline.data.split.test, sweep.splits or 1
    if isinstance(test, list) or (sweep.folds and test != SplitSettings().test):
        key = "folds" if sweep.folds else "splits"
        raise SettingsError(
            f"data.split.test can't take effect: sweep.{key} chooses the test rows. Leave one out."
        )
    if data.split is not None and (data.split == TEST).any():
        data = _noted(data, "The data's own split is set aside, and all its rows are split anew.")
    data, drawn = replace(data, split=None), {}
    for seed in range(pipeline.split_seed, pipeline.split_seed + wanted + _MOST_REDRAWS):
        if sweep.folds:
            parts = _folds(data, sweep.folds, seed % 2**32, sharing)
        else:
            parts = [with_test_rows(data, test, seed % 2**32, sharing)]
        drawn[frozenset(np.packbits(part.split == TEST).tobytes() for part in parts)] = parts
        if len(drawn) == wanted:
            return [part for parts in drawn.values() for part in parts]
    raise SettingsError(
        f"sweep.splits is {wanted}, but the data's groups or recordings gave only {len(drawn)} different "
        "ones. Lower it, or use sweep.folds alone."
    )


def overlap_of(splits: list[Dataset]) -> float:
    """Return the test rows over the rows that a model may learn from."""
    tested = sum(np.count_nonzero(data.split == TEST) for data in splits)
    labelled = sum(np.count_nonzero(data.targets != UNLABELLED) for data in splits)
    return float(tested / (labelled - tested))


def _folds(data: Dataset, count: int, seed: int, sharing: Sharing) -> list[Dataset]:
    rows = np.flatnonzero(data.targets != UNLABELLED)
    cut = hold_out(data.take(rows), 1 / count, count, seed, "test", sharing.take(rows))
    folds = [rows[fold] for fold in cut.held_out if len(fold)]
    if len(folds) < count:
        raise SettingsError(
            f"sweep.folds is {count}, but the data's groups, recordings or rows fill only {len(folds)}. "
            f"Add --set sweep.folds={max(2, len(folds))}."
        )
    splits = (np.where(np.isin(np.arange(len(data)), fold), TEST, TRAIN) for fold in folds)
    return [assign_test(replace(_noted(data, cut.note), split=split), 0, seed, sharing) for split in splits]


def _noted(data: Dataset, note: str | None) -> Dataset:
    return replace(data, info={**data.info, "notes": [*data.info.get("notes", ()), note]})
