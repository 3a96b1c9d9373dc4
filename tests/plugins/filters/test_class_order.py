import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from fusion_engine.components import Timeline, create
from fusion_engine.opinion import Opinion

# Class 1 comes twice, so what follows it depends on more than the last class.
ROUTINE = np.tile(np.repeat([0, 1, 2, 1], 2), (60, 3))


def fitted(recording, name="kalman", **options):
    module = create("filter", name, **options).build(3)
    module.fit(*recording)
    return module


@pytest.fixture
def module(record):
    return fitted(record(ROUTINE))


@pytest.mark.parametrize("name", ["kalman", "kalman_smoother"])
def test_a_learned_order_helps_where_smoothing_cannot(name, record):
    fresh = record(ROUTINE, seed=1)
    ordered, plain = (fresh.accuracy(fitted(record(ROUTINE), name, learn_order=on)) for on in (True, False))
    assert ordered > max(plain, fresh.accuracy()) + 0.04


def test_no_order_is_found_in_chance_or_where_nothing_changes(record, steady):
    assert not fitted(record(steady)).has_order
    assert not fitted(record(np.random.default_rng(0).integers(3, size=(30, 30)))).has_order


def test_starting_midway_does_no_harm(module, record):
    alone = record(ROUTINE.reshape(-1, 1), seed=1)
    assert alone.accuracy(module) >= alone.accuracy() - 0.01


def test_a_class_that_lasts_longer_than_it_ever_did_does_no_harm(module, record, steady):
    lasting = record(steady, seed=1)
    assert lasting.accuracy(module) >= lasting.accuracy()


def test_sure_readings_overrule_the_order(module):
    against = torch.tensor([0, 0, 2, 2, 2, 2, 2, 2, 0, 0, 0, 0])
    opinions = Opinion.from_evidence(1e5 * torch.eye(3)[against])
    assert module.run(opinions, Timeline.of(np.zeros(12))).weight.argmax(-1).equal(against)


def test_a_loaded_filter_steps_as_the_fitted_one_runs(module, record):
    opinions, _, timeline = record(ROUTINE[:1], seed=1)
    opinions.weight[5:9] = 0
    loaded = create("filter", "kalman").build(3)
    loaded.load_state_dict(module.state_dict())
    loaded = pickle.loads(pickle.dumps(loaded))
    state, expected = loaded.start(1), module.run(opinions, timeline).masses
    assert loaded.has_order
    for row in range(24):
        state, found = loaded.step(state, opinions[[row]], torch.ones(1))
        assert_close(found.masses[0], expected[row])
    assert loaded.step(state, Opinion(torch.zeros(1, 3)), torch.tensor([600.0]))[1].uncertainty == 1


def test_a_thousand_classes_save_no_table_of_factors():
    assert sum(map(torch.numel, create("filter", "kalman").build(1000).state_dict().values())) < 10


def test_an_order_that_harms_the_whole_sequences_is_dropped(record, monkeypatch):
    def prefer_class_zero(self, held_out):
        self.factors[-1, 0] = 20

    monkeypatch.setattr("fusion_engine_plugins.filters.order.OrderModule.adjust", prefer_class_zero)
    recording = record(ROUTINE[:5])
    module = fitted(recording)
    assert not module.has_order
    assert recording.accuracy(module) >= recording.accuracy()
