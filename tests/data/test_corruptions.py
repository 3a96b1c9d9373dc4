import numpy as np
import pytest

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.corruptions import (
    CORRUPTIONS,
    BrokenSensor,
    ConflictiveViews,
    GaussianNoise,
    MissingViews,
    RemoveChannels,
    SwappedViews,
)
from fusion_engine.data.store import write_store

ROWS = 2000


@pytest.fixture(scope="module")
def data():
    """Column 0 of each view holds the row's number, and the label is that number modulo 4."""
    generator = np.random.default_rng(0)
    views = {name: np.c_[np.arange(ROWS), generator.normal(3, 2, (ROWS, 20))] for name in "abc"}
    return as_dataset(views, np.arange(ROWS) % 4)


@pytest.fixture(scope="module")
def images():
    depth = np.tile(np.array([0, 1000, 2000, 1000], np.uint16), (40, 16, 4))
    return as_dataset({"rgb": np.full((40, 16, 16, 3), 128, np.uint8), "depth": depth})


@pytest.mark.parametrize("kind", CORRUPTIONS.values())
def test_a_corruption_is_seeded_tells_what_it_touched_and_ignores_batching(kind, data):
    before = data.views["a"][:]
    spoilt, touched = kind().apply(data)
    order = np.random.default_rng(1).permutation(ROWS)
    for index, (name, view) in enumerate(spoilt.views.items()):
        batched = np.concatenate([view[rows] for rows in np.array_split(order, 37)])
        np.testing.assert_array_equal(batched, kind()(data).views[name][:][order])
        np.testing.assert_array_equal((view[:] != data.views[name][:]).any(1), touched[index])
    assert not np.array_equal(spoilt.views["a"][:], kind(seed=1)(data).views["a"][:], equal_nan=True)
    np.testing.assert_array_equal(data.views["a"][:], before)


@pytest.mark.parametrize("kind", CORRUPTIONS.values())
def test_other_views_are_left_alone_and_missing_readings_stay_missing(kind, data):
    gappy = MissingViews()(data)
    spoilt, touched = kind(views=["b"]).apply(gappy)
    assert spoilt.views["a"] is gappy.views["a"]
    assert touched.any(1).tolist() == [False, True, False]
    assert not (spoilt.present & ~gappy.present).any()


def test_noise_std_is_a_standard_deviation():
    zeros = as_dataset({"a": np.zeros((1000, 100))})
    assert GaussianNoise(noise_std=5)(zeros).views["a"][:].std() == pytest.approx(5, rel=0.01)


def test_relative_noise_follows_each_columns_range(data):
    clean = data.views["a"][:]
    noise = GaussianNoise(relative=True)(data).views["a"][:] - clean
    np.testing.assert_allclose(noise.std(0), 0.1 * np.ptp(clean, axis=0), rtol=0.06)


def test_images_count_as_scaled_to_one_and_depth_keeps_its_holes(images):
    spoilt = GaussianNoise(noise_std=0.1)(images)
    rgb, depth = spoilt.views["rgb"][:], spoilt.views["depth"][:]
    assert (rgb.dtype, spoilt.views["rgb"].fingerprint) == (np.uint8, None)
    assert (rgb / 255).var() == pytest.approx(0.01, rel=0.03)
    assert not depth[..., ::4].any()
    assert depth[..., 1::4].std() == pytest.approx(200, rel=0.05)


def test_channels_go_whole(images):
    rgb = RemoveChannels(rate=0.5)(images).views["rgb"][:]
    assert (rgb == rgb[:, :1, :1]).all()
    assert (rgb == 0).mean() == pytest.approx(0.5, abs=0.12)
    assert not RemoveChannels(rate=1)(images).views["depth"][:].any()


def test_half_missing_leaves_each_row_a_view_but_a_named_sensor_can_be_unplugged(data):
    present = MissingViews()(data).present
    assert present.any(0).all()
    assert present.mean() == pytest.approx(0.5 + 0.125 / 3, abs=0.02)
    assert not MissingViews(views=list("abc"), rate=1)(data).present.any()


def test_a_swap_takes_one_view_from_another_class(data):
    result = SwappedViews().apply(data)
    donors = np.stack([view[:, 0] for view in result.data.views.values()]).astype(int)
    assert result.rows.sum() == result.touched.sum() == 800
    np.testing.assert_array_equal(donors % 4 != data.targets, result.touched)
    assert len(np.unique(donors[result.touched])) > 500


def test_a_conflictive_view_is_the_first_of_the_next_class(data):
    spoilt, touched = ConflictiveViews(noise_rate=0).apply(data)
    np.testing.assert_array_equal(spoilt.views["a"][:, 0][touched[0]], (data.targets[touched[0]] + 1) % 4)
    noisy, touched = ConflictiveViews(rate=0, noise_rate=1).apply(data)
    np.testing.assert_allclose(np.bincount(touched.sum(0), minlength=4) / ROWS, [1 / 3] * 3 + [0], atol=0.04)
    noise = (noisy.views["a"][:, 0] - data.views["a"][:, 0])[touched[0]]
    assert noise.std() == pytest.approx(ROWS / 2, rel=0.1)


def test_one_class_has_nothing_to_swap(data):
    assert not SwappedViews().apply(data.take(np.arange(0, ROWS, 4))).touched.any()


def test_broken_sensors(data, images):
    clean = data.views["a"][:]
    broken = {f: BrokenSensor(fault=f)(data).views["a"][:] for f in ("noise", "gain", "saturated", "static")}
    np.testing.assert_allclose(broken["noise"].std(0), 10 * clean.std(0), rtol=0.06)
    np.testing.assert_allclose(broken["gain"], 1000 * clean)
    assert (broken["saturated"] == 3 * clean.max()).all()
    np.testing.assert_allclose(broken["static"].max(0), clean.max(0), rtol=0.02)
    assert not BrokenSensor(fault="black")(images).views["rgb"][:].any()
    assert (BrokenSensor(fault="gain")(images).views["rgb"][:] == 255).all()
    few = BrokenSensor(fault="saturated")(data.take(np.arange(3)), reference=data)
    assert (few.views["a"][:] == 3 * clean.max()).all()


def test_a_stored_view_gets_a_fingerprint_that_changes_whenever_its_values_would(data, tmp_path):
    store = write_store(tmp_path / "store", data)
    first, second = store.take(np.arange(9)), store.take(np.arange(1, 10))
    noise = GaussianNoise(relative=True)
    spoilt = [store, noise(first), noise(second), noise(first, store), GaussianNoise(seed=1)(first)]
    assert len({data.views[name].fingerprint for data in spoilt for name in "ab"}) == 10
    assert noise(first).views["a"].fingerprint == spoilt[1].views["a"].fingerprint


def test_mistakes_are_named(images):
    with pytest.raises(SettingsError, match='Did you mean "depth"'):
        GaussianNoise(views=["dept"])(images)
    with pytest.raises(DataError, match="needs labels"):
        SwappedViews()(images)
