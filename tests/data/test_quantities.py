"""Whole numbers as labels are a measured quantity, or the codes of many classes."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import fusion_engine as fe
from fusion_engine.basics.errors import DataError
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.quantities import is_quantity

QUANTITIES = {
    "bell": lambda x: 150 + 40 * x,
    "even": lambda x: 18 + x.argsort().argsort() * 70 / len(x) + np.random.default_rng(0).normal(size=len(x)),
    "from zero": lambda x: np.abs(30 * (x + 2)).clip(0, 110),
    "skewed": lambda x: 3 * np.exp(x).clip(0, 20),
    "in fifties": lambda x: 50 * np.rint(40 + 10 * x),
}


@pytest.mark.parametrize("rows", [2000, 20_000])
@pytest.mark.parametrize("form", QUANTITIES)
def test_a_quantity_whose_values_all_repeat_is_one(form, rows):
    values = np.random.default_rng(0).normal(size=(rows, 6))
    assert is_quantity(as_dataset(values, np.rint(QUANTITIES[form](values[:, :4].sum(1) / 2)).astype(int)))


def test_a_bell_needs_no_telling_view():
    labels = np.random.default_rng(0).normal(60, 12, 5000).astype(int)
    assert is_quantity(as_dataset(np.zeros((5000, 16, 16), np.uint8), labels))


@pytest.mark.parametrize(("repeats", "unit"), [(2, 1), (10, 1), (1, 5), (1, 10)])
def test_a_fit_refuses_repeated_or_rounded_measurements(repeats, unit):
    values, target = (np.repeat(part, repeats, 0) for part in load_diabetes(return_X_y=True))
    with pytest.raises(DataError, match="continuous target"):
        fe.FusionClassifier().fit(values, (target // unit).astype(int))


SIZES = {
    "100 of 16": lambda random: np.full(100, 16),
    "40 of 10, after a split": lambda random: random.binomial(10, 0.8, 40),
    "uneven": lambda random: random.integers(5, 200, 43),
    "sorted by size": lambda random: np.geomspace(400, 4, 100).astype(int),
    "few and uneven": lambda random: random.integers(3, 40, 22),
}


@pytest.mark.parametrize("apart", [0, 0.3, 3])
@pytest.mark.parametrize("sizes", SIZES)
def test_many_classes_are_none_even_beside_a_row_number(sizes, apart):
    for random in map(np.random.default_rng, range(10)):
        labels = np.repeat(np.arange(len(counts := SIZES[sizes](random))), counts)
        values = apart * random.normal(size=(len(counts), 2))[labels] + random.normal(size=(len(labels), 2))
        assert not is_quantity(as_dataset(np.c_[np.arange(len(labels)), values], labels))
