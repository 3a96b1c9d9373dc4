"""`update`, on generated blobs, whose true centres say how well a model could do."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestCentroid
from torch import nn

import fusion_engine as fe
from fusion_engine.basics.errors import DataError, FusionError, FusionWarning
from fusion_engine.components import Opinions
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.copies.recognition import trained_rows
from fusion_engine.model.memory import Memory, opinion_columns
from fusion_engine.opinion import Opinion
from fusion_engine.runtime import LiveFusion
from tests.generated import blobs, without
from tests.runtime.arrivals import live_answers

KERNEL = {"name": "kernel", "steps": 0}
TREES = {"name": "trees", "count": 8, "partial_count": 4}


def rows(count, seed, classes=3, shift=0.0):
    """Return some of four classes in views a to d. A shift moves every column, as an aged sensor would."""
    views, labels = blobs(count * 4 // classes, 4, (6, 5, 4, 7), 0.7, seed)
    kept = labels < classes
    return {name: x[kept] + shift * (-1) ** np.arange(x.shape[1]) for name, x in views.items()}, labels[kept]


def three(*arguments, **named):
    views, labels = rows(*arguments, **named)
    return without(views, "d"), labels


def fitted(learner=KERNEL, **settings):
    return fe.FusionClassifier(learner=learner, folds=2, random_state=0, **settings).fit(*three(240, 0))


@pytest.fixture(scope="module")
def model():
    return fitted()


@pytest.fixture(scope="module")
def changed():
    """Two learners, then a new class and sensor, and then one sensor fewer."""
    first = fitted(["network", KERNEL], train={"epochs": 3})
    return first.update(*rows(40, 1, 4)).update(*rows(24, 2, 4), drop="a")


@pytest.mark.parametrize("learner", [KERNEL, TREES, "network"], ids=["kernel", "trees", "network"])
def test_it_adapts_to_a_shift_and_keeps_what_it_knew(learner):
    old, healthy, shifted = fitted(learner), three(300, 5), three(300, 6, shift=4)
    before = old.predict_proba(shifted[0])
    new = old.update(*three(18, 1, shift=4))
    assert old.score(*shifted) < 0.8
    assert new.score(*shifted) > 0.95
    assert new.score(*healthy) >= old.score(*healthy) - 0.01
    assert all((status == "ok").mean() > 0.9 for status in new.assess(shifted[0]).status.values())
    np.testing.assert_array_equal(old.predict_proba(shifted[0]), before)
    told = new.summary_["update"]["new_rows"]
    assert told["before"]["accuracy"] == pytest.approx(old.score(*three(18, 1, shift=4)))
    assert told["after"]["accuracy"] > 0.9


def test_the_report_is_of_rows_that_were_not_fitted(model):
    """Labels that are noise can be fitted, but not foreseen; nor through a copy of their row."""
    views = {name: np.repeat(x, 2, 0) for name, x in three(45, 1, shift=4)[0].items()}
    labels = np.repeat(np.random.default_rng(0).integers(3, size=45), 2)
    assert model.update(views, labels).summary_["update"]["new_rows"]["after"]["accuracy"] < 0.6


def test_a_new_class_takes_its_sorted_place():
    names = np.array(["b", "c", "d", "a"])
    old = fe.FusionClassifier(learner=KERNEL, random_state=0).fit(three(240, 0)[0], names[three(240, 0)[1]])
    (views, labels), (tests, truth) = three(40, 1, 4), three(400, 2, 4)
    new = old.update({name: x[labels == 3] for name, x in views.items()}, ["a"] * 10)
    assert new.classes_.tolist() == ["a", "b", "c", "d"]
    assert old.classes_.tolist() == ["b", "c", "d"]
    oracle = NearestCentroid().fit(np.hstack(list(tests.values())), truth)
    assert new.score(tests, names[truth]) > oracle.score(np.hstack(list(tests.values())), truth) - 0.04


def test_a_new_sensor_tells_what_the_others_cannot():
    def twins(count, seed):
        views, labels = three(count, seed, 2)
        hidden = np.random.default_rng(seed).integers(2, size=len(labels))
        return views | {
            "d": blobs(count, 1, (3,), 0.3, seed)[0]["a"] + 2 * hidden[:, None]
        }, 2 * labels + hidden

    views, labels = twins(240, 0)
    old = fe.FusionClassifier(learner=KERNEL, random_state=0).fit(without(views, "d"), labels)
    new, (tests, truth) = old.update(*twins(40, 1)), twins(300, 2)
    assert old.score(without(tests, "d"), truth) < 0.6
    assert new.score(tests, truth) > 0.93
    assert (new.predict(without(tests, "d")) // 2 == truth // 2).mean() > 0.95


def test_a_view_that_the_rows_lack_is_dropped_unless_it_is_named(model):
    (views, labels), tests = three(18, 1), three(150, 2)
    with pytest.warns(FusionWarning, match='no view "a"'):
        new = model.update(without(views, "a"), labels)
    assert list(new.assess(tests[0]).status) == ["b", "c"]
    assert (
        new.score([tests[0]["b"], tests[0]["c"]], tests[1])
        >= model.score(without(tests[0], "a"), tests[1]) - 0.02
    )
    assert list(model.update(views | {"a": None}, labels).assess(tests[0]).status) == ["a", "b", "c"]


def test_a_broken_reading_among_the_new_rows_leaves_the_gate_shut(model):
    (views, labels), tests = three(18, 1), three(30, 2)[0]
    views["a"][[3, 4]] *= 1000
    status = model.update(views, labels).assess(tests | {"a": 100 * tests["a"]}).status
    assert set(status["a"]) == {"unfamiliar"}


def test_rows_that_are_given_again_replace_their_earlier_labels(model):
    (views, labels), shifted = three(18, 1, shift=4), three(150, 6, shift=4)
    again = model.update(views, (labels + 1) % 3).update(views, labels)
    assert again.score(*shifted) > 0.95
    assert Memory.unpacked(again.memory_)["recent"].sum() == 18


def test_training_rows_are_learned_from_but_not_scored(model):
    views, labels = rows(240, 0)
    with pytest.warns(FusionWarning, match="30 of the new rows trained the model"):
        new = model.update({name: x[:30] for name, x in views.items()}, labels[:30])
    assert new.summary_["update"]["new_rows"]["samples"] == 0
    assert new.score(*rows(150, 2)) > 0.95


def test_an_updated_model_is_saved_whole(changed, tmp_path):
    tests, truth = rows(80, 3, 4)
    changed.save(tmp_path)
    loaded = fe.load(tmp_path)
    assert changed.score(tests, truth) > 0.93
    for copy in (loaded, pickle.loads(pickle.dumps(changed))):
        np.testing.assert_allclose(copy.predict_proba(tests), changed.predict_proba(tests), atol=1e-5)
    again = [x.update(*rows(12, 4, 4)).predict_proba(tests) for x in (loaded, changed)]
    np.testing.assert_allclose(*again, atol=1e-4)


def test_live_equals_batch_and_the_export_has_no_memory(changed, tmp_path):
    fe.export_model(changed, tmp_path)
    assert not list(tmp_path.rglob("*.safetensors"))
    views, random = without(rows(40, 3, 4)[0], "a"), np.random.default_rng(0)
    for view in views.values():
        view[random.random(40) < 0.3] = np.nan
        view[random.random(40) < 0.1] *= 1000
    batch, live = changed.assess(views), LiveFusion(tmp_path)
    for row, answer in enumerate(live_answers(live, views, np.arange(40), np.zeros(40))):
        np.testing.assert_allclose(answer.probability, batch.probability[row], atol=2e-3)
        assert answer.status == {name: status[row] for name, status in batch.status.items()}


def test_a_trained_encoder_of_ones_own_survives_a_drop(tmp_path):
    def series(count, seed, shift=0.0):
        views, labels = three(count, seed, shift=shift)
        return {name: np.repeat(x[:, None], 8, 1) for name, x in without(views, "c").items()}, labels

    modules = {
        name: nn.Sequential(nn.Flatten(), nn.Linear(8 * width, 8)) for name, width in (("a", 6), ("b", 5))
    }
    settings = {name: {"encoder": {"name": "module", "module": module}} for name, module in modules.items()}
    old = fe.FusionClassifier(views=settings, folds=1, train={"epochs": 5}, check_stuck=False, random_state=0)
    new, tests = old.fit(*series(150, 0)).update(*series(24, 1, 3), drop="b"), series(90, 2, 3)
    new.save(tmp_path)
    assert new.score(*tests) > old.score(*tests) + 0.15
    np.testing.assert_array_equal(fe.load(tmp_path, modules=modules).predict(tests[0]), new.predict(tests[0]))


def test_the_memory_keeps_to_its_size_and_to_every_class(tmp_path):
    small = fitted(memory_mb=0.012).update(*three(18, 1, shift=4))
    assert 10_000 < sum(x.nbytes for x in small.memory_.values()) <= 12_100
    memory = Memory.unpacked(small.memory_)
    assert memory["recent"].sum() == 18
    assert set(memory["targets"][~memory["recent"]].tolist()) == {0, 1, 2}
    assert small.score(*three(150, 6, shift=4)) > 0.9


def test_without_a_memory_the_old_data_is_named(model, tmp_path):
    model.save(tmp_path)
    fitted(memory_mb=0).save(tmp_path, overwrite=True)
    assert not (tmp_path / "memory.safetensors").exists()
    old, labelled = fe.load(tmp_path), three(18, 1, shift=4)
    np.testing.assert_array_equal(old.predict_proba(labelled[0]), model.predict_proba(labelled[0]))
    with pytest.raises(DataError, match="trained_on"):
        old.update(*labelled)
    with pytest.raises(DataError, match="trained on none"):
        old.update(*labelled, trained_on=three(240, 9))
    (views, labels), (tests, truth) = three(240, 0), three(120, 7)
    with_tests = (
        {name: np.concatenate([views[name], tests[name]]) for name in views},
        np.append(labels, truth),
    )
    for data, held_out in (((views, labels), 240), (with_tests, 60)):
        new = old.update(*labelled, trained_on=data)
        assert new.memory_ is None
        assert new.summary_["update"]["remembered_rows"]["samples"] == held_out
        assert new.score(*three(150, 6, shift=4)) > 0.95
    assert trained_rows(new.training_rows_, as_dataset(tests)).sum() == 60


def test_a_damaged_memory_stops_only_an_update(model, tmp_path):
    model.save(tmp_path)
    (tmp_path / "memory.safetensors").write_bytes(b"damaged")
    assert fe.load(tmp_path).score(*three(30, 2)) > 0.9
    with pytest.raises(DataError, match="missing or damaged"):
        fe.load(tmp_path).update(*three(18, 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_packed_memory_gives_back_its_vectors_and_joint_opinions(seed):
    random = torch.Generator().manual_seed(seed)
    vectors = torch.randn(50, 4, generator=random) * torch.tensor([1e-6, 1, 1e8, 0.1]) + torch.tensor(
        [0, 0, 0, 500]
    )
    views, patterns = torch.rand(3, 50, 2, generator=random), torch.cat([torch.ones(1, 3), 1 - torch.eye(3)])
    opinions = Opinions(
        Opinion(views), lambda t: Opinion((views * t[..., None]).sum(0) * (t.sum(0)[:, None] > 1))
    )
    columns = opinion_columns([opinions], torch.ones(3, 50), patterns)
    memory = Memory(
        {"vectors/a": vectors, "targets": torch.zeros(50), "recent": torch.zeros(50) > 0, **columns},
        {"patterns": patterns},
    )
    again = Memory.unpacked(memory.packed(1))
    assert ((again["vectors/a"] - vectors).abs() < 3e-3 * vectors.std(0)).all()
    trust = (torch.rand(3, 50, generator=random) < 0.7).float()
    found = again.opinions(1, torch.device("cpu"))[0].joint(trust).weight
    torch.testing.assert_close(found, opinions.joint(trust).weight, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"views": x}, "no labels"),
        (lambda x, y: {"views": x, "y": ["cat"] * len(y)}, "not of the kind"),
        (lambda x, y: {"views": x, "y": y + np.linspace(0.01, 0.9, len(y))}, "not of the kind"),
        (lambda x, y: {"views": x | {"a": x["b"]}, "y": y}, r'"a" has vector rows of shape \(5,\)'),
        (lambda x, y: {"views": without(x, "a") | {"A": x["a"]}, "y": y}, "Correct the name"),
        (lambda x, y: {"views": x, "y": y, "drop": ["a", "b", "c"]}, "Keep one"),
        (lambda x, y: {"views": x, "y": y, "drop": "aa"}, 'Did you mean "a"'),
        (lambda x, y: {"views": x | {"d": x["a"] * np.nan}, "y": y}, "hardly any labelled reading"),
    ],
)
def test_mistakes_are_named(model, change, message):
    with pytest.raises(FusionError, match=message):
        model.update(**change(*three(18, 1)))


@pytest.mark.parametrize("learner", [KERNEL, TREES, "network"], ids=["kernel", "trees", "network"])
def test_heavy_rows_win_where_labels_disagree(learner):
    views, labels = three(240, 0, 2)
    flipped = np.arange(240) % 10 < 4
    model = fe.FusionClassifier(learner=learner, folds=1, weigh_views=False, calibrate=False, random_state=0)
    model.fit(views, labels ^ flipped, sample_weight=np.where(flipped, 1, 0.001))
    assert model.score(*three(100, 1, 2)) < 0.4


def test_a_row_without_weight_is_left_out(model):
    (views, labels), tests = three(240, 0), three(30, 1)[0]
    more = {name: np.concatenate([x, 5 * x[:20]]) for name, x in views.items()}
    weighed = fe.FusionClassifier(learner=KERNEL, folds=2, random_state=0)
    weighed.fit(more, np.append(labels, [7] * 20), sample_weight=[3] * 240 + [0] * 20)
    np.testing.assert_allclose(weighed.predict_proba(tests), model.predict_proba(tests), atol=1e-5)
    for wrong in ([1, 2], -np.ones(240), np.full(240, np.nan)):
        with pytest.raises(DataError, match="sample_weight"):
            weighed.fit(views, labels, sample_weight=wrong)
