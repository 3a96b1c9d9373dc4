import numpy as np
import pytest
import torch
from scipy.stats import kstest

import fusion_engine as fe
from fusion_engine.basics.fading import faded
from fusion_engine.components import Timeline
from fusion_engine.trust.novelty import Novelty
from tests.generated import blobs, without

QUICK = {"learner": "kernel", "random_state": 0}


def drawn(rows, seed, classes=(0, 1, 2, 3)):
    views, y = blobs(rows, 5, (8, 8, 6), 0.35, seed)
    return {name: x[np.isin(y, classes)] for name, x in views.items()}, y[np.isin(y, classes)]


@pytest.fixture(scope="module")
def model():
    views, y = drawn(1000, 0)
    order = np.argsort(y, kind="stable").reshape(4, -1, 10).swapaxes(0, 1).ravel()
    when = {"sequence": np.arange(800) // 40, "stamp": np.arange(800) % 40}
    return fe.FusionClassifier(**QUICK).fit({name: x[order] for name, x in views.items()}, y[order], **when)


@pytest.mark.parametrize("lost", ["", "a", "ab", "bc"])
def test_it_is_spread_evenly_on_known_samples_and_costs_few_answers(model, lost):
    result = model.assess(without(drawn(2500, 1)[0], *lost))
    assert kstest(result.novelty, "uniform").statistic < 0.15
    assert result.abstain.mean() < 0.03


def test_an_unknown_class_abstains_with_more_doubt_and_a_wider_set(model):
    views = drawn(500, 1, [4])[0]
    result = model.assess(views)
    assert result.novelty.mean() > 0.99
    assert result.abstain.mean() > 0.9
    assert result.uncertainty.mean() > 0.9
    assert result.prediction_set[result.abstain].sum(1).min() >= 2


def test_familiar_readings_that_never_came_together_are_novel(model):
    mixed = {name: drawn(500, 1, [k])[0][name] for k, name in enumerate("ab")}
    assert model.assess(mixed).abstain.mean() > 0.95
    assert all(model.assess({name: x}).abstain.mean() < 0.1 for name, x in mixed.items())


def test_one_faulty_sensor_makes_no_sample_novel_but_only_faulty_ones_do(model):
    views = drawn(500, 1)[0]
    for faulty in (views["a"] * 1000, np.roll(views["a"], 1, 0)):
        assert model.assess({**views, "a": faulty}).abstain.mean() < 0.06
    assert model.assess({"a": views["a"] * 1000}).novelty.min() == pytest.approx(1)
    assert model.assess({"a": views["a"] * np.nan}).novelty.max() < 0.7


def test_weak_signs_add_up_along_a_sequence_and_fade_again(model):
    views = drawn(2000, 2, [0])[0]
    noise = np.random.default_rng(0).normal(size=(400, 8)) * (np.arange(400) // 100 == 1)[:, None]
    views = {name: x + 0.27 * noise[:, : x.shape[1]] for name, x in views.items()}
    alone, along = model.assess(views), model.assess(views, sequence=np.zeros(400))
    assert alone.abstain[150:200].mean() < 0.5
    assert along.abstain[150:200].mean() > 0.9
    assert np.mean([along.abstain[:100], along.abstain[300:]]) < 0.05
    np.testing.assert_array_equal(alone.label, along.fused.argmax(1))


def test_a_saved_model_gives_the_same_and_it_can_be_turned_off(model, tmp_path):
    views = drawn(100, 1, [0, 4])[0]
    model.save(tmp_path)
    np.testing.assert_array_equal(fe.load(tmp_path).assess(views).novelty, model.assess(views).novelty)
    result = fe.FusionClassifier(**QUICK, novelty=False, gate=False).fit(*drawn(100, 0)).assess(views)
    assert not result.novelty.any()
    assert not result.abstain.any()


@pytest.mark.parametrize("seed", range(3))
def test_all_rows_at_once_equal_a_step_for_each(seed):
    random = np.random.default_rng(seed)
    values, kept = random.normal(size=(700, 2)), random.choice([0, 0.9, 1], (700, 2), p=[0.01, 0.7, 0.29])
    total = np.zeros(2)
    np.testing.assert_allclose(
        faded(values, kept), [total := k * total + x for x, k in zip(values, kept, strict=True)], atol=1e-5
    )
    novelty, timeline = (
        Novelty({"a": {"": 2}}, 2, True),
        Timeline.of(random.integers(4, size=700), random.random(700)),
    )
    signs = torch.tensor(np.stack([3 * values[:, 0], kept[:, 0] < 1], 1)).float()
    stepped = timeline.scan(lambda mean, x, _: (novelty.step(mean, *x.T)[0],) * 2, torch.zeros(4), signs)
    np.testing.assert_allclose(novelty.run(*signs.T, timeline), stepped, atol=1e-5)


def test_what_an_update_has_taught_is_novel_no_more(model):
    updated = model.update(*drawn(150, 3, [4]))
    assert updated.assess(drawn(500, 1, [4])[0]).abstain.mean() < 0.1
    assert updated.assess(drawn(500, 1)[0]).abstain.mean() < 0.04
    mixed = {name: drawn(500, 1, [k])[0][name] for k, name in zip((4, 1), "ab", strict=True)}
    assert updated.assess(mixed).abstain.mean() > 0.7
