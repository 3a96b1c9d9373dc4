import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import fusion_engine as fe
from fusion_engine.basics.errors import FusionWarning
from fusion_engine.data.arrays import as_dataset
from fusion_engine.model.values import with_sound_values
from tests.generated import blobs

QUICK = {"folds": 1, "train": {"epochs": 10}, "random_state": 0}


def fitted(views, labels, **settings):
    with warnings.catch_warnings(action="ignore", category=FusionWarning):
        return fe.FusionClassifier(**QUICK | settings).fit(views, labels)


def spoilt(views, value, share=0.02, seed=0):
    random = np.random.default_rng(seed)
    return {name: np.where(random.random(x.shape) < share, value, x) for name, x in views.items()}


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_a_large_offset_loses_no_digit(dtype, tmp_path):
    def readings(seed):
        labels, random = np.arange(400) % 2, np.random.default_rng(seed)
        columns = [2_400_000_000 + 25 * labels + random.integers(25, size=400), random.integers(99, size=400)]
        return {"radio": np.stack(columns, 1).astype(dtype)}, labels

    fitted(*readings(0)).save(tmp_path / "run")
    model, (views, labels) = fe.load(tmp_path / "run"), readings(1)
    assert model.score(views, labels) > 0.95
    offset = model.model_.stored["radio"].origin["offset"]
    assert offset == [pytest.approx(2.4e9 + 25, abs=3), 0]
    wanted = model.predict_proba(views)
    np.testing.assert_allclose(model.predict_proba({"radio": views["radio"][:1]}), wanted[:1], atol=1e-5)
    np.testing.assert_array_equal(model.predict_proba(fe.write_store(tmp_path / "d.zarr", views)), wanted)


def test_a_series_keeps_its_digits_beside_a_sentinel():
    labels, random = np.arange(200) % 2, np.random.default_rng(0)
    views = spoilt({"a": 2.4e9 + random.normal(size=(200, 8, 2)) + 3 * labels[:, None, None]}, -9999)
    model = fitted(views, labels)
    assert model.model_.stored["a"].origin["sentinels"] == [[-9999], [-9999]]
    assert model.score(views, labels) > 0.97


@pytest.mark.parametrize("sentinel", [-9999, -999.9, 65535, 3.4028235e38])
def test_a_sentinel_is_a_gap_in_fit_and_prediction(sentinel):
    (views, labels), fresh = blobs(), blobs(seed=1)[0]
    with pytest.warns(FusionWarning, match="stands for no reading") as notes:
        model = fe.FusionClassifier(**QUICK).fit(spoilt(views, sentinel), labels)
    assert f"{sentinel:g}" in str(notes[0].message)
    wanted = fitted(spoilt(views, np.nan), labels).predict_proba(spoilt(fresh, np.nan, 0.1))
    for value in (sentinel, np.float32(sentinel)):
        np.testing.assert_allclose(model.predict_proba(spoilt(fresh, value, 0.1)), wanted, atol=1e-5)


def test_a_sentinel_is_known_in_a_column_that_lacked_it_unless_it_is_in_range():
    values = np.random.default_rng(0).normal(size=(300, 4)) * [1, 1, 1, 5000]
    values[:4, :2] = -9999
    data, _ = with_sound_values(as_dataset({"a": values}), ["a"], True)
    assert data.views["a"].spec.origin["sentinels"] == [[-9999], [-9999], [-9999], []]


def test_a_readers_sentinels_are_kept_and_the_search_can_be_turned_off():
    views, labels = blobs(widths=(2,))
    views["a"][:9, 0] = -9999
    data = as_dataset(views, labels)
    view = data.views["a"]
    data = replace(data, views={"a": replace(view, spec=view.spec.with_origin(sentinels=[[777], [888]]))})
    assert fitted(data, None).model_.stored["a"].origin["sentinels"] == [[-9999, 777], [888]]
    plain = fitted(data, None, sentinels=False)
    assert plain.model_.stored["a"].origin["sentinels"] == [[777], [888]]
    assert not plain.summary_["notes"]


@pytest.mark.parametrize("size", [1e4, 1e8, 1e30, 1e100])
@pytest.mark.parametrize("where", [np.s_[:3], np.s_[100:103, 1], np.s_[7, 2], np.s_[:30]])
def test_a_few_wild_values_ruin_nothing(size, where):
    (views, labels), (fresh, truth) = blobs(600), blobs(600, seed=1)
    wanted = fitted(views, labels).score({"a": fresh["a"]}, truth)
    views["a"][where] = size * np.random.default_rng(0).uniform(1, 9, views["a"][where].shape)
    model = fitted(views, labels)
    assert model.score({"a": fresh["a"]}, truth) > wanted - 0.02
    assert "wild" in model.summary_["notes"][0]
    assert (model.assess({"a": fresh["a"] + 30}).status["a"] == "unfamiliar").all()


def test_a_wild_value_outside_the_sample_is_caught(monkeypatch):
    monkeypatch.setattr("fusion_engine.data.views._CELLS_IN_A_PIECE", 600)
    views, labels = blobs(900)
    data = as_dataset(views, labels)
    views["a"][np.setdiff1d(np.arange(900), data.views["a"].sample_rows())[5], 3] = 1e20
    cells = with_sound_values(data, ["a"], True)[0].views["a"][:]
    np.testing.assert_array_equal(cells, np.where(views["a"] == 1e20, np.nan, views["a"]))


def test_heavy_tails_sparse_counts_saturation_and_a_faults_spike_stay():
    random, labels = np.random.default_rng(0), (np.arange(1000) % 50 == 0).astype(int)
    views = {
        "tails": random.lognormal(0, 1.5, (1000, 10)),
        "counts": sparse.csr_array(random.geometric(0.3, (1000, 200)) * (random.random((1000, 200)) < 0.01)),
        "clipped": random.normal(0, 400, (1000, 3)).clip(-999, 999),
        "events": random.normal(0, 1e-4, (1000, 40))
        + (random.random((1000, 40)) < 0.01 + 0.2 * labels[:, None]),
        "spike": random.normal(size=(1000, 1)) + labels[:, None] * random.uniform(1e4, 2e4, (1000, 1)),
    }
    data = as_dataset(views, labels)
    sound, notes = with_sound_values(data, list(views), True)
    assert not notes
    for name, view in sound.views.items():
        assert not view.spec.origin
        np.testing.assert_array_equal(view[:], data.views[name][:])
