import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_diabetes

import fusion_engine as fe
from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.cli import main
from fusion_engine.data.arrays import as_dataset, refuse_swapped_axes
from tests.generated import blobs

QUICK = {"folds": 1, "train": {"epochs": 8}, "random_state": 0}
IDS = list("pqrstu")


def frame(index):
    return pd.DataFrame({"x": np.arange(6.0)}, index=index)


def walks(*shape):
    """Random walks along axis 1."""
    return np.random.default_rng(0).normal(size=shape).cumsum(1)


@given(st.lists(st.permutations(range(6)), min_size=6, max_size=6))
def test_everything_follows_the_first_views_order(orders):
    a, b, *columns = (frame(IDS).iloc[order] for order in orders)
    labels, sequence, stamp, groups = (column["x"] for column in columns)
    data = as_dataset({"a": a, "b": b}, labels, sequence=sequence, stamp=stamp, groups=groups)
    views = [view[:, 0] for view in data.views.values()]
    for found in (*views, data.labels, data.sequence, data.stamp_ns / 1e9, data.group):
        assert found.tolist() == orders[0]


def test_fit_predict_and_score_join_on_the_index(tmp_path):
    views, labels = blobs()
    ids = pd.MultiIndex.from_arrays([np.arange(300) // 10, np.arange(300) % 10])
    frames = {name: pd.DataFrame(x, ids) for name, x in views.items()}
    frames |= {"b": frames["b"].sort_values(0)}
    y = pd.Series(labels, ids).sort_values()
    model = fe.FusionClassifier(**QUICK).fit(frames, y)
    np.testing.assert_array_equal(
        model.predict_proba(frames), clone(model).fit(views, labels).predict_proba(views)
    )
    assert (
        model.score(frames, y) == model.score(list(frames.values()), y) == model.score(views, labels) > 0.95
    )
    assert model.score(frames, y, (y == 0) * 1.0) == np.mean(model.predict(views)[labels == 0] == 0)
    np.testing.assert_array_equal(fe.write_store(tmp_path / "d", frames, y).views["b"][:], views["b"])


def test_equal_indexes_pair_by_position_even_with_repeats():
    data = as_dataset([frame(list("ppqqrr")), frame(list("ppqqrr")), np.ones((6, 1))], frame(list("ppqqrr")))
    assert data.labels.tolist() == data.views["view1"][:, 0].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({"a": frame(None), "b": frame(IDS)}, 'view "a" is pandas\' default.*set_index'),
        ({"a": frame(None).sample(frac=1, random_state=0), "b": frame(None)}, 'view "b" is pandas\' default'),
        ({"a": frame(IDS), "b": frame(list("pqrstz"))}, 'view "b" lacks u.*reindex'),
        ({"a": frame(list("ppqrst")), "b": frame(list("pqprst"))}, "repeats p"),
        ({"c": np.ones((6, 1)), "a": frame(IDS), "b": frame(IDS[::-1])}, 'view "c" has no index'),
    ],
)
def test_indexes_that_are_no_keys_are_refused(views, message):
    with pytest.raises(DataError, match=message):
        as_dataset(views)
    assert len(as_dataset({name: np.asarray(x) for name, x in views.items()})) == 6


def test_swapped_axes_are_refused_and_a_stated_order_is_remembered(tmp_path):
    labels, random = np.arange(120) % 2, np.random.default_rng(0)
    phase = (0.3 + 0.3 * labels[:, None, None]) * np.arange(60) + random.uniform(0, 7, (120, 3, 1))
    swapped = {"imu": np.sin(phase) + 0.7 * random.normal(size=phase.shape)}
    right = {"imu": swapped["imu"].transpose(0, 2, 1)}
    with pytest.raises(DataError, match=r'3 channels of 60 steps.*channels_first={"imu": True}'):
        fe.FusionClassifier(**QUICK).fit(swapped, labels)
    wanted = fe.FusionClassifier(**QUICK).fit(right, labels).predict_proba(right)
    fe.FusionClassifier(**QUICK, channels_first={"imu": True}).fit(swapped, labels).save(tmp_path / "run")
    model = fe.load(tmp_path / "run")
    for form in (swapped, [swapped["imu"]], fe.write_store(tmp_path / "d", right)):
        np.testing.assert_allclose(model.predict_proba(form), wanted, atol=1e-4)
    with pytest.raises(DataError, match='Did you mean "imu"'):
        fe.FusionClassifier(channels_first={"imus": True}).fit(swapped, labels)
    as_stated = fe.FusionClassifier(**QUICK, channels_first=False).fit(swapped, labels)
    from_store = fe.FusionClassifier(**QUICK).fit(fe.write_store(tmp_path / "e", as_dataset(swapped, labels)))
    assert as_stated.model_.stored["imu"].shape == from_store.model_.stored["imu"].shape == (3, 60)


@pytest.mark.parametrize(
    "series",
    [
        walks(100, 6, 2),
        walks(100, 4, 64),
        walks(100, 5, 200) + 3 * np.sin(np.arange(200) / 9),
        walks(100, 128, 3),
        np.random.default_rng(0).normal(size=(100, 4, 40)),
        np.random.default_rng(0).normal(size=(100, 1, 60)).cumsum(2) + 0.1 * walks(100, 3, 60),
    ],
    ids=lambda series: str(series.shape),
)
def test_real_series_pass(series):
    assert as_dataset([series], channels_first=None).views["view0"].shape == series.shape


@pytest.mark.parametrize(
    "series",
    [
        walks(50, 100, 3) + np.array([0, 0, 1e4]),
        walks(50, 24, 1),
        walks(3, 50, 12),
        np.where(np.arange(40)[:, None] % 9, walks(50, 40, 6), np.nan),
        np.random.default_rng(0).normal(size=(50, 256, 2)),
    ],
    ids=lambda series: str(series.shape),
)
def test_swapped_series_are_refused(series):
    with pytest.raises(DataError, match=r"look like.*Do this\.$"):
        refuse_swapped_axes("a", series.transpose(0, 2, 1), "Do this.")


@pytest.mark.parametrize("form", [int, float, str, "tenths", "rounded"])
def test_a_continuous_target_is_refused(form):
    values, target = load_diabetes(return_X_y=True)
    forms = {"tenths": target / 10, "rounded": np.round(target / 60, 1)}
    with pytest.raises(DataError, match="continuous target"):
        fe.FusionClassifier().fit(values, forms[form] if form in forms else target.astype(form))


def test_a_run_refuses_a_continuous_target(tmp_path, capsys):
    data = load_diabetes(as_frame=True).frame
    data.rename(columns={"target": "label"}).to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "p.yaml").write_text("task: classify")
    assert (
        main(["run", *map(str, [tmp_path / "p.yaml", "--data", tmp_path / "d.csv", "--out", tmp_path / "r"])])
        == 2
    )
    assert "continuous target" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(("classes", "each", "step"), [(100, 16, 1), (40, 10, 7), (30, 8, 0.5), (60, 2, 1)])
def test_many_classes_are_no_continuous_target(classes, each, step):
    views, labels = blobs(classes * each, classes)
    model = fe.FusionClassifier(folds=1, train={"epochs": 1}, random_state=0).fit(views, labels * step)
    assert len(model.classes_) == classes


def test_several_labels_and_validation_data_get_true_messages():
    views, labels = blobs(30)
    marks = np.eye(3, dtype=int)[labels]
    ragged = [[0], [1, 2]] * 15
    for y in (marks, marks.tolist(), pd.DataFrame(marks), sparse.csr_array(marks), ragged, pd.Series(ragged)):
        with pytest.raises(DataError, match="multi-label"):
            fe.FusionClassifier().fit(views, y)
    with pytest.raises(SettingsError, match="takes no data"):
        fe.FusionClassifier(validation=(views, labels)).fit(views, labels)
