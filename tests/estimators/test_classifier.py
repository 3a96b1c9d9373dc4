import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import fusion_engine as fe
from fusion_engine.basics.errors import DataError, FusionWarning, SettingsError
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.splits import assign_test
from tests.generated import TINY_BACKBONE, blobs, pictures, without

QUICK = {"folds": 1, "train": {"epochs": 6}, "random_state": 0}
NAMES = np.array(["ice", "sand", "snow"])


@pytest.fixture(scope="module")
def model():
    views, labels = blobs()
    return fe.FusionClassifier(**QUICK).fit(views, NAMES[labels])


def test_fusion_beats_each_view(model):
    views, labels = blobs(900, seed=1)
    alone = [model.score({name: values}, NAMES[labels]) for name, values in views.items()]
    assert model.score(views, NAMES[labels]) > max(0.95, *alone)
    assert list(model.classes_) == list(NAMES)


def test_a_saved_or_pickled_model_predicts_the_same(model, tmp_path):
    views, _ = blobs(seed=1)
    model.save(tmp_path / "run")
    for copy in (fe.load(tmp_path / "run"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(views), model.predict_proba(views))
        np.testing.assert_array_equal(copy.predict(views), model.predict(views))


def test_a_seed_repeats_a_fit_and_leaves_torch_alone(model):
    views, labels = blobs()
    state = torch.get_rng_state()
    again = clone(model).fit(views, NAMES[labels]).predict_proba(views)
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(again, model.predict_proba(views))
    assert (clone(model).set_params(random_state=1).fit(views, labels).predict_proba(views) != again).any()


def test_every_form_of_input_gives_the_same_answer(model, tmp_path):
    views, _ = blobs(20, seed=1)
    fe.write_store(tmp_path / "d.zarr", views)
    forms = [
        list(views.values()),
        dict(reversed(views.items())),
        {name: torch.tensor(values, requires_grad=True) for name, values in views.items()},
        {name: sparse.csr_matrix(values) for name, values in views.items()},
        {name: values.tolist() for name, values in views.items()},
        pd.concat({name: pd.DataFrame(values) for name, values in views.items()}, axis=1),
        fe.open_store(tmp_path / "d.zarr"),
    ]
    for form in forms:
        np.testing.assert_allclose(model.predict_proba(form), model.predict_proba(views), atol=1e-6)


def test_a_row_does_not_depend_on_the_others(model):
    views, _ = blobs(3, seed=1)  # three rows, views and classes
    alone = [model.predict_proba({name: x[[row]] for name, x in views.items()}) for row in range(3)]
    np.testing.assert_allclose(np.concatenate(alone), model.predict_proba(views), atol=1e-5)


def test_frame_columns_are_matched_by_name():
    views, labels = blobs()
    frame = pd.DataFrame(views["c"], columns=list("wxyz"))
    model = fe.FusionClassifier(**QUICK).fit({"c": frame}, pd.Series(labels))
    np.testing.assert_array_equal(
        model.predict_proba({"c": frame[list("zwyx")]}), model.predict_proba({"c": frame})
    )
    with pytest.raises(DataError, match='lacks the column "z"'):
        model.predict({"c": frame.rename(columns={"z": "q"})})


def test_cross_validation_and_grid_search():
    views, labels = blobs(150)
    frame = pd.concat({name: pd.DataFrame(values) for name, values in views.items()}, axis=1)
    assert cross_val_score(fe.FusionClassifier(**QUICK), frame, labels, cv=2).min() > 0.85
    grid = {"train__lr": [1e-7, 1e-2], "divergence__alpha": [1.5]}
    best = GridSearchCV(fe.FusionClassifier(**QUICK), grid, cv=2).fit(frame, labels).best_estimator_
    assert (best.settings_.train.lr, best.settings_.train.epochs) == (1e-2, 6)
    assert best.settings_.divergence.alpha == 1.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda v: {**without(v, "a"), "aa": v["a"]}, 'Did you mean "a"'),
        (lambda v: {**v, "extra": v["a"]}, 'Unknown view "extra"'),
        (lambda v: {**v, "b": v["b"][1:]}, 'View "b" has 299 rows and "a" has 300'),
        (lambda v: {**v, "b": v["a"]}, r"shape \(6,\).*shape \(5,\)"),
        (lambda v: {"a": v["a"][0]}, "one row per sample"),
        (lambda v: {"a": [[["x"]]]}, "not an array of numbers"),
        (lambda v: {"a": np.zeros((2, 2, 2, 2))}, "uint8 colour"),
        (lambda v: [v["a"]], "The list has 1 views"),
        (lambda v: {}, "No view"),
        (lambda v: "data.zarr", "open_store"),
        (lambda v: as_dataset(v).take(np.arange(0)), "no samples"),
    ],
)
def test_bad_views_are_named(model, change, message):
    with pytest.raises(DataError, match=message):
        model.predict(change(blobs()[0]))


def test_bad_training_data_is_named():
    views, labels = blobs()
    for arguments, message in [
        ((views,), "no labels"),
        ((views, labels[1:]), "300 rows"),
        ((views, labels * 0), 'only one class, "0"'),
        (({**views, "a": views["a"] * np.nan}, labels), '"a" is missing in every'),
        ((views, np.linspace(0, 1, 300)), "not classes"),
    ]:
        with pytest.raises(DataError, match=message):
            fe.FusionClassifier().fit(*arguments)
    with pytest.raises(NotFittedError):
        fe.FusionClassifier().predict(views)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "simplifed_dst"}, 'Did you mean "simplified_dst"'),
        ({"divergence": {"name": "phd", "alpha": 1}}, "divergence.alpha is 1 but should be greater than 1"),
        ({"train": {"epoch": 3}}, 'Did you mean "epochs"'),
        ({"views": {"aa": {}}}, 'Did you mean "a"'),
        ({"train": 3}, "train is 3 but should hold `key: value` pairs"),
        ({"device": "gpu"}, "Unknown device"),
        ({"device": "cuda:99"}, "no device"),
        ({"validation": 1}, "share"),
        ({"encoders": {"vector": "conv1d"}}, "takes series"),
        ({"views": {"a": {"kind": "logits"}}}, "there are 3 classes"),
    ],
)
def test_bad_settings_are_named(settings, message):
    views, labels = blobs()
    with pytest.raises((SettingsError, DataError), match=message):
        fe.FusionClassifier(**settings).fit(views, NAMES[labels])


def test_test_rows_and_unlabelled_rows_are_never_seen():
    views, labels = blobs()
    data = assign_test(as_dataset(views, np.where(np.arange(300) < 9, np.nan, labels)), 0.2, 0)
    unseen = (data.split == 2) | (data.targets < 0)
    before = fe.FusionClassifier(**QUICK).fit(data).predict_proba(blobs()[0])
    views["a"][unseen] = 1e6
    np.testing.assert_array_equal(fe.FusionClassifier(**QUICK).fit(data).predict_proba(blobs()[0]), before)


def test_blanks_and_times_as_pandas_gives_them():
    views = {"a": np.zeros((3, 1))}
    for labels in (["x", np.nan, "y"], ["x", None, "y"], pd.array(["x", pd.NA, "y"], "string")):
        assert as_dataset(views, labels).labels.tolist() == ["x", None, "y"]
        with pytest.raises(DataError, match="groups is blank in row 1"):
            as_dataset(views, groups=labels)
    zoned = pd.Series(pd.to_datetime([1, 2, 3], unit="s", utc=True)).dt.tz_convert("Asia/Tokyo")
    timed = as_dataset(views, stamp=zoned)
    assert timed.stamp_ns.tolist() == [10**9, 2 * 10**9, 3 * 10**9]
    assert len(set(timed.sequence)) == 1


def test_a_class_with_one_sample_keeps_its_column():
    views, labels = blobs()
    labels = np.where(labels == 1, 2, labels)
    labels[1] = 1
    with pytest.warns(FusionWarning, match="single training sample"):
        model = fe.FusionClassifier(train={"epochs": 5}, random_state=0).fit(views, labels)
    assert model.predict_proba(views).shape == (300, 3)
    assert model.score(views, labels) > 0.95


def test_two_samples_give_a_model_that_rules_nothing_out():
    views, labels = blobs(2, classes=2)
    with pytest.warns(FusionWarning) as notes:
        result = fe.FusionClassifier(random_state=0).fit(views, labels, sequence=[0, 0]).assess(views)
    assert any("nothing is calibrated" in str(note.message) for note in notes)
    assert result.prediction_set.all()
    assert (result.label == labels).all()


@pytest.mark.parametrize(("classes", "rows", "widths"), [(64, 640, (16, 16)), (2, 40, (2000, 1))])
def test_defaults_learn_many_classes_and_wide_data(classes, rows, widths):
    model = fe.FusionClassifier(folds=1, random_state=0).fit(*blobs(rows, classes, widths, spread=0.3))
    assert model.score(*blobs(rows, classes, widths, spread=0.3, seed=1)) > 0.98


def test_defaults_find_a_rare_class_and_a_joint_one():
    views, labels = blobs(900, spread=0.7)
    kept = (labels != 2) | (np.arange(900) < 30)
    model = fe.FusionClassifier(folds=1, random_state=0).fit(
        {n: x[kept] for n, x in views.items()}, labels[kept]
    )
    assert (model.predict(blobs(spread=0.7, seed=1)[0])[2::3] == 2).mean() > 0.85
    first, second = np.random.default_rng(0).normal(size=(2, 900, 1))
    joint = fe.FusionClassifier(folds=1, random_state=0).fit(
        [first[:600], second[:600]], (first * second > 0)[:600]
    )
    assert joint.score([first[600:], second[600:]], (first * second > 0)[600:]) > 0.9


def test_a_crushing_divergence_is_reported():
    train = {"divergence_weight": 1e4, "ramp": 0, "lr": 0.1, "epochs": 8}
    with pytest.warns(FusionWarning, match="uncertainty near 1"):
        fe.FusionClassifier(**{**QUICK, "train": train}).fit(*blobs(spread=30))


@pytest.mark.parametrize(
    "change",
    [
        {"head": "softplus"},
        {"pseudo_view": False},
        {"pseudo_hidden": 0},
        {"divergence": "kl"},
        {"prior": "class_frequency"},
        {"rule": "discounted"},
        {"cross_check": False},
        {"weigh_views": False},
        {"calibrate": False},
        {"folds": 2},
        {"validation": 0.4},
        {"views": {"a": {}, "again": {"source": "a", "head": "relu"}}},
        {"encoders": {"vector": "identity"}},
        {"encoders": {"vector": {"name": "mlp", "hidden": [8, 8]}}},
        {"encoders": {"vector": {"name": "mlp", "dropout": 0}}},
        {"train__epochs": 1},
        {"train__batch_size": 16},
        {"train__lr": 0.1},
        {"train__lr_decay": 1},
        {"train__weight_decay": 0},
        {"train__divergence_weight": 0},
        {"train__ramp": 0},
        {"train__balance": False},
        {"train__drop_views": 0},
        {"train__swap_views": 0.3},
    ],
    ids=str,
)
def test_every_option_changes_something(change):
    views, labels = blobs(90, spread=2)
    labels = labels.clip(0, 1)
    base = fe.FusionClassifier(folds=1, train={"epochs": 2}, random_state=0)
    changed = clone(base).set_params(**change).fit(views, labels).predict_proba(views)
    assert np.abs(changed - base.fit(views, labels).predict_proba(views)).max() > 1e-7


def test_fine_tuned_images_learn():
    train = {"epochs": 6, "batch_size": 16, "lr": 1e-3}
    model = fe.FusionClassifier(encoders={"colour": TINY_BACKBONE}, train=train, random_state=0)
    views, labels = pictures(96)
    model.fit(without(views, "depth"), labels)
    fresh, truth = pictures(seed=1, side=40)
    assert model.score(without(fresh, "depth"), truth) > 0.95
    with pytest.raises(DataError, match="depth rows"):
        model.predict({"rgb": fresh["depth"]})


def test_series_learn_a_frequency():
    def waves(seed):
        labels, random = np.arange(200) % 2, np.random.default_rng(seed)
        phase = random.uniform(0, 7, (200, 1, 2)) + (1 + labels[:, None, None]) * np.arange(24)[:, None] / 2
        return {"imu": np.sin(phase), "noise": random.normal(size=(200, 3))}, labels

    assert (
        fe.FusionClassifier(folds=2, train={"epochs": 10}, random_state=0).fit(*waves(0)).score(*waves(1))
        > 0.95
    )
