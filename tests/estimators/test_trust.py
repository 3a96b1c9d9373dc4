"""What the classifier says when views go missing, break or lie."""

from itertools import combinations

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import fusion_engine as fe
from tests.generated import blobs, without

TRAIN = {"epochs": 10}


def data(rows, seed):
    return blobs(rows, 4, (6, 5, 8), spread=1.4, seed=seed)


@pytest.fixture(scope="module")
def model():
    return fe.FusionClassifier(train=TRAIN, max_error=0.03, random_state=0).fit(*data(1600, 0))


@pytest.fixture
def fresh():
    return data(3000, 1)


@pytest.mark.parametrize("names", [c for count in (1, 2, 3) for c in combinations("abc", count)], ids="".join)
def test_promises_hold_for_each_pattern_of_views(model, fresh, names):
    views, labels = fresh
    result = model.assess({name: views[name] for name in names})
    right = result.label == labels
    assert result.prediction_set[np.arange(3000), labels].mean() > 0.87
    assert result.prediction_set.sum(1).mean() < 2.5
    assert abs(result.probability.max(1).mean() - right.mean()) < 0.04
    assert (~right & ~result.abstain).sum() <= 0.05 * (~result.abstain).sum()
    assert roc_auc_score(~right, result.uncertainty) > 0.7
    assert all((result.status[name] == "missing").all() == (name not in names) for name in "abc")


def test_promises_hold_with_too_many_views_to_try_every_pattern():
    widths = (8, 8, 8, 3, 3, 2, 1, 1)
    model = fe.FusionClassifier(train=TRAIN, random_state=0).fit(*blobs(1000, 4, widths, spread=1.5))
    views, labels = blobs(2000, 4, widths, spread=1.5, seed=1)
    for names in ("h", "gh", "fh", "ag", "dfg", "abcdefg"):
        sets = model.assess({name: views[name] for name in names}).prediction_set
        assert sets[np.arange(2000), labels].mean() > 0.86, names


def test_coverage_and_max_error_are_obeyed(model, fresh):
    loose = fe.FusionClassifier(train=TRAIN, coverage=0.99, random_state=0).fit(*data(1600, 0))
    ours, theirs = model.assess({"a": fresh[0]["a"]}), loose.assess({"a": fresh[0]["a"]})
    assert theirs.prediction_set[np.arange(3000), fresh[1]].mean() > 0.975
    assert theirs.prediction_set.sum() > ours.prediction_set.sum()
    assert theirs.abstain.mean() < 0.02 < ours.abstain.mean()
    assert model.assess(fresh[0]).abstain.mean() < 0.35


@pytest.mark.parametrize("fault", [1e3, 1e30, "with a gap"])
def test_a_broken_sensor_counts_as_unplugged(model, fresh, fault):
    views, _ = fresh
    broken = views["b"] * ([1e3, 1e3, np.nan, 1e3, 1e3] if fault == "with a gap" else fault)
    result = model.assess({**views, "b": broken})
    assert (result.status["b"] == "unfamiliar").all()
    np.testing.assert_allclose(result.probability, model.predict_proba(without(views, "b")), atol=1e-5)


def test_the_gate_leaves_healthy_and_drifting_readings_alone(model, fresh):
    for values in (fresh[0]["b"], fresh[0]["b"] * 1.1 + 0.3):
        assert (model.assess({"b": values}).status["b"] == "unfamiliar").mean() < 0.01


def test_without_the_gate_only_invalid_readings_are_stopped(fresh):
    model = fe.FusionClassifier(train={"epochs": 2}, gate=False, folds=1, random_state=0).fit(*data(200, 0))
    assert (model.assess({"b": fresh[0]["b"] * 1e3}).status["b"] == "ok").all()
    invalid = model.assess({**fresh[0], "b": fresh[0]["b"] * np.inf})
    assert (invalid.status["b"] == "missing").all()
    assert np.isfinite(invalid.probability).all()


def test_with_no_usable_view_it_abstains(model):
    result = model.assess({"a": np.full((2, 6), np.nan), "b": [[np.nan] * 5, [1e9] * 5]})
    assert result.uncertainty.tolist() == [1, 1]
    assert result.abstain.all()
    assert result.prediction_set.all()
    np.testing.assert_allclose(result.probability, 0.25)


def test_a_lying_view_is_outvoted_and_named():
    model = fe.FusionClassifier(train=TRAIN, random_state=0).fit(*blobs(600, spread=0.5))
    views, labels = blobs(spread=0.5, seed=1)
    lying = {**views, "a": np.roll(views["a"], 1, 0)}
    honest, result = model.assess(views), model.assess(lying)
    assert (result.label == labels).mean() > 0.9
    assert (result.status["a"] == "outvoted").mean() > 0.85
    assert np.median(honest.conflict) < 0.01
    assert np.median(result.conflict) > 0.95
    # One against one: the conflict shows, and the answer is unsure.
    tie = model.assess(without(lying, "c"))
    assert np.median(tie.conflict) > 0.9
    assert not (tie.status["a"] == "outvoted").any() or not (tie.status["b"] == "outvoted").any()
    assert tie.uncertainty.mean() > 10 * model.assess(without(views, "c")).uncertainty.mean()
    assert (model.assess({"a": views["a"]}).conflict == 0).all()


def test_a_reading_from_another_moment_is_found_even_in_the_same_class():
    def lit(seed):
        views, labels = blobs(600, 3, (8, 8, 8), spread=0.3, seed=seed)
        light = np.random.default_rng(seed + 50).normal(size=(600, 8))
        return {name: values + light for name, values in views.items()}, labels

    model = fe.FusionClassifier(train=TRAIN, random_state=0).fit(*lit(0))
    views, _ = lit(1)
    conflicts = [model.assess(v).conflict for v in (views, {**views, "a": np.roll(views["a"], 3, 0)})]
    assert roc_auc_score(np.repeat([0, 1], 600), np.concatenate(conflicts)) > 0.85


def test_a_useless_view_does_not_drag_a_good_one_down():
    def with_noise(seed):
        views, labels = blobs(600, widths=(6,), seed=seed)
        return {**views, "noise": np.random.default_rng(seed + 9).normal(size=(600, 100))}, labels

    model = fe.FusionClassifier(random_state=0).fit(*with_noise(0))
    views, labels = with_noise(1)
    assert model.score(views, labels) > model.score({"a": views["a"]}, labels) - 0.02


def test_training_takes_missing_views():
    views, labels = blobs(600)
    for index, values in enumerate(views.values()):
        values[np.random.default_rng(index).random(600) < 0.5] = np.nan
    with pytest.warns(UserWarning, match="no view at all"):
        model = fe.FusionClassifier(train=TRAIN, random_state=0).fit(views, labels)
    assert model.score(*blobs(seed=1)) > 0.93


def test_one_recording_a_class_earns_no_confidence():
    views, labels = blobs(spread=0.3)
    with pytest.warns(UserWarning, match="too few recordings"), pytest.warns(match="abstains on all"):
        model = fe.FusionClassifier(train=TRAIN, folds=2, max_error=0.05).fit(views, labels, sequence=labels)
    result = model.assess(views)
    assert (result.label == labels).all()
    assert result.prediction_set.all()
    assert result.abstain.all()
    assert result.uncertainty.mean() > 0.2


def other_models(seed, classes=4):
    labels, random = np.arange(800) % classes, np.random.default_rng(seed)
    truth = np.eye(4)[labels]
    # The second is far too sure of itself.
    return {
        "good": 2 * truth + random.normal(size=(800, 4)),
        "loud": 9 * (truth + random.normal(size=(800, 4))),
    }, labels


def test_other_models_are_trusted_as_far_as_they_deserve():
    kinds = {"good": {"kind": "logits"}, "loud": {"kind": "probabilities"}}
    (train, labels), (test, truth) = other_models(0), other_models(1)
    best = ((2 * test["good"] + test["loud"] / 9).argmax(1) == truth).mean()
    for views in (train, test):
        views["loud"] = softmax(views["loud"], 1)
    model = fe.FusionClassifier(views=kinds, random_state=0).fit(train, labels)
    assert model.score(test, truth) > best - 0.025
    assert sum(parameter.numel() for parameter in model.model_.network.parameters()) == 4
    shifted = model.assess({**test, "good": test["good"] + 100 * np.arange(800)[:, None] % 700})
    np.testing.assert_allclose(shifted.probability, model.predict_proba(test), atol=1e-3)


def test_other_models_columns_fix_the_classes():
    views, labels = other_models(0, classes=3)
    kinds = {name: {"kind": "logits"} for name in views}
    model = fe.FusionClassifier(views=kinds, train={"epochs": 2}, folds=1, random_state=0).fit(views, labels)
    assert list(model.classes_) == [0, 1, 2, 3]


def test_a_filter_helps_along_sequences_in_any_row_order(monkeypatch):
    def runs(seed):
        views, labels = blobs(1800, spread=3, seed=seed)
        return views, labels, {"sequence": np.arange(1800) % 60, "stamp": np.arange(1800) // 60}

    views, labels, timing = runs(0)
    model = fe.FusionClassifier(train=TRAIN, folds=2, random_state=0).fit(views, labels, **timing)
    views, labels, timing = runs(1)
    result = model.assess(views, **timing)
    assert (result.label == labels).mean() > model.score(views, labels) + 0.1
    assert result.prediction_set[np.arange(1800), labels].mean() > 0.87
    assert abs(result.probability.max(1).mean() - (result.label == labels).mean()) < 0.04
    monkeypatch.setattr("fusion_engine.model.features.batch_size_for", lambda views, most: 7)
    backwards = model.predict_proba(
        {n: x[::-1] for n, x in views.items()}, **{k: v[::-1] for k, v in timing.items()}
    )
    np.testing.assert_allclose(backwards[::-1], result.probability, atol=1e-4)
    unfiltered = model.set_params(filter=None).fit(views, labels, **timing)
    assert not unfiltered.examine(views, **timing).filtered
