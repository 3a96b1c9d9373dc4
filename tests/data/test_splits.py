from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.dataset import TEST, TRAIN, VALIDATION
from fusion_engine.data.splits import assign_test, validation_folds


def dataset(labels, **columns):
    return as_dataset({"a": np.zeros((len(labels), 1))}, labels, **columns)


@given(st.lists(st.integers(1, 60), min_size=2, max_size=8), st.integers(0, 99))
def test_a_split_is_stratified_and_leaves_every_class_in_training(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    test = np.bincount(labels, assign_test(dataset(labels), 0.2, seed).split == TEST)
    assert (np.abs(test - 0.2 * np.array(sizes)) < 1.5).all()
    assert (test < sizes).all()


@given(st.integers(0, 99), st.integers(2, 5))
def test_folds_never_cut_through_a_sequence_or_group(seed, folds):
    random = np.random.default_rng(seed)
    sequence = np.repeat(np.arange(60), random.integers(1, 9, 60))
    groups = (sequence // 2).astype(str)
    groups[0] = "7"  # one sequence straddles two groups
    found = validation_folds(dataset(sequence % 3, sequence=sequence, groups=groups), 0.15, folds, seed)
    assert found.note is None
    assert sorted(np.concatenate(found.held_out)) == list(range(len(sequence)))
    for rows in found.held_out:
        for column in (sequence, groups):
            assert not set(column[rows]) & set(np.delete(column, rows))


def test_two_recordings_a_class_give_one_to_the_test_and_blocks_to_validation():
    sequence = np.repeat(np.arange(6), 40)
    data = assign_test(dataset(sequence // 2, sequence=sequence, stamp=-np.arange(240)), 0.2, 0)
    assert np.bincount(data.targets[data.split == TEST]).tolist() == [40, 40, 40]
    found = validation_folds(data.take(np.flatnonzero(data.split == TRAIN)), 0.25, 1, 0)
    assert "too few recordings" in found.note
    assert "Add at least 1 more" in found.note
    assert (found.held_out[0] % 40).tolist() == list(range(10)) * 3


@given(st.integers(0, 99))
def test_classes_with_one_recording_do_not_make_the_test_cut_through_the_others(seed):
    sequence = np.repeat(np.arange(37), 10)
    test = (
        assign_test(
            dataset(np.where(sequence < 27, sequence % 3, sequence), sequence=sequence), 0.2, seed
        ).split
        == TEST
    )
    assert 50 <= test.sum() <= 60
    assert not set(sequence[test]) & set(sequence[~test])
    assert sequence[test].max() < 27


def test_uneven_recordings_give_the_share_that_was_asked_for():
    sequence = np.repeat(np.arange(24), np.random.default_rng(0).integers(5, 100, 24))
    data = dataset(sequence % 2, sequence=sequence)
    assert np.mean([assign_test(data, 0.2, seed).split == TEST for seed in range(40)]) == pytest.approx(
        0.2, abs=0.015
    )


def test_the_datas_own_split_wins_unless_groups_are_listed():
    own = np.tile([TRAIN, TRAIN, VALIDATION, TEST], 5)
    data = replace(dataset(np.arange(20) % 2, groups=np.arange(20) // 10), split=own)
    assert (assign_test(data, 0.5, 0).split == own).all()
    assert (own[validation_folds(data, 0.5, 5, 0).held_out[0]] == VALIDATION).all()
    assert ((assign_test(data, ["1"], 0).split == TEST) == (data.group == 1)).all()


def test_a_plain_split_is_scikit_learns():
    labels = np.arange(100) % 3
    _, expected = train_test_split(np.arange(100), test_size=0.2, stratify=labels, random_state=4)
    assert set(np.flatnonzero(assign_test(dataset(labels), 0.2, 4).split == TEST)) == set(expected)


def test_impossible_splits_are_named():
    with pytest.raises(SettingsError, match='Unknown test group "3"'):
        assign_test(dataset([0, 1], groups=[1, 2]), [3], 0)
    with pytest.raises(SettingsError, match="has none"):
        assign_test(dataset([0, 1]), [3], 0)
    with pytest.raises(DataError, match="No row has a label"):
        assign_test(dataset([None, None]), 0.2, 0)


def test_a_few_copies_do_not_chain_all_groups_into_one():
    values, group = np.random.default_rng(0).normal(size=(400, 12)), np.arange(400) // 20
    values[20::20] = values[1:-20:20]
    folds = validation_folds(as_dataset({"a": values}, np.arange(400) % 2, groups=group), 0.2, 5, 0)
    assert [len(rows) for rows in folds.held_out] == [80] * 5
    for rows, beside in zip(folds.held_out, folds.beside, strict=True):
        training = np.delete(np.arange(400), np.concatenate([rows, beside]))
        assert len(training) >= 312
        assert not np.isin(group[training], group[rows]).any()
        assert not np.isin(values[training, 0], values[rows, 0]).any()
