import numpy as np
import pytest
import torch
from torch.testing import assert_close

from fusion_engine.components import Timeline, create
from fusion_engine.opinion import Opinion

each_causal = pytest.mark.parametrize("name", ["kalman", "markov"])
each_filter = pytest.mark.parametrize("name", ["kalman", "markov", "kalman_smoother"])


def fitted(name, recording, **options):
    module = create("filter", name, **options).build(3)
    module.fit(*recording)
    return module


@each_filter
def test_it_helps_on_new_steady_sequences(name, record, steady):
    fresh = record(steady, seed=1)
    assert fresh.accuracy(fitted(name, record(steady))) > fresh.accuracy() + 0.1


@each_causal
def test_it_notices_a_change_that_training_never_showed(name, record, steady):
    changing = record(np.hstack([steady, (steady[:, :30] + 1) % 3]), seed=1)
    after = slice(60, None)
    assert changing.accuracy(fitted(name, record(steady)), after) >= changing.accuracy(None, after) - 0.01


@each_causal
def test_a_shorter_recovery_time_gives_a_quicker_filter(name, record, steady):
    training = record(np.tile(steady, 3), signal=1.0, period_s=0.1)
    changing = record(np.hstack([steady, (steady[:, :6] + 1) % 3]), signal=1.0, period_s=0.1, seed=1)
    quick, slow = (changing.accuracy(fitted(name, training, recovery_s=s), slice(60, None)) for s in (1, 30))
    assert quick > slow + 0.05


@each_filter
@pytest.mark.parametrize("period_s", [0, 1])
def test_it_does_no_harm_where_the_past_says_nothing(name, period_s, record):
    shuffled = record(np.random.default_rng(0).integers(3, size=(10, 50)), period_s=period_s)
    assert shuffled.accuracy(fitted(name, shuffled)) >= shuffled.accuracy()


def test_readings_pass_through_when_only_the_whole_sequence_shows_harm(record, monkeypatch):
    monkeypatch.setattr("fusion_engine_plugins.filters.fading.TunedModule._best", lambda *_: -1)
    shuffled = record(np.random.default_rng(0).integers(3, size=(2, 50)))
    found = fitted("kalman", shuffled).run(shuffled.opinions, shuffled.timeline)
    assert_close(found.masses, shuffled.opinions.masses)


@each_causal
@pytest.mark.parametrize("period_s", [0.01, 3600])
def test_it_helps_at_any_rate(name, period_s, record, steady):
    recording = record(steady, period_s=period_s)
    assert recording.accuracy(fitted(name, recording)) > recording.accuracy() + 0.08


def test_markov_learns_an_order_of_classes_and_forecasts_it(record):
    cycle = record(np.arange(60) % 3 + np.zeros((10, 1), int))
    module = fitted("markov", cycle, decay_s=100)
    state, _ = module.step(module.start(1), Opinion.from_evidence([[99.0, 0, 0]]), torch.zeros(1))
    _, forecast = module.step(state, Opinion(torch.zeros(1, 3)), torch.ones(1))
    assert cycle.accuracy(module) > 0.98
    assert forecast.probability[0, 1] > 0.75


def test_the_smoother_corrects_the_start_of_a_sequence(record, steady):
    recording = record(steady)
    causal, smoothed = (
        recording.accuracy(fitted(n, recording), slice(1)) for n in ("kalman", "kalman_smoother")
    )
    assert smoothed > causal


def test_given_options_are_kept(record, steady):
    module = fitted("kalman", record(steady), process_noise=0.25, decay_s=7).main
    assert (module.tuning.tolist(), module.decay_s) == ([0.25, 0], 7)
    assert fitted("kalman", record(steady), surprise_noise=0.5).main.tuning[1] == 0.5


def test_belief_lasts_as_long_as_classes_do(record, steady):
    assert fitted("kalman", record([np.arange(40) // 4 % 3], period_s=0.5)).main.decay_s == 2
    assert fitted("kalman", record(steady)).main.decay_s == 15


@each_filter
def test_what_is_learned_is_saved_and_repeats(name, record, steady):
    recording = record(steady, period_s=0.2)
    module, loaded = fitted(name, recording), create("filter", name).build(3)
    loaded.load_state_dict(module.state_dict())
    assert_close(fitted(name, recording).state_dict(), module.state_dict())
    assert_close(*(m.run(recording.opinions, recording.timeline).weight for m in (module, loaded)))


@each_filter
@pytest.mark.parametrize(
    "classes", [np.zeros((0, 1), int), [[1]], [[0], [1]], [[2] * 5], [[0] * 300 + [1] * 300]]
)
def test_it_fits_on_next_to_nothing_and_on_one_long_sequence(name, classes, record):
    opinions, targets, timeline = recording = record(classes)
    found = fitted(name, recording).run(opinions, timeline)
    assert found.weight.isfinite().all()
    assert (found.weight.argmax(-1) == targets).sum() >= (opinions.weight.argmax(-1) == targets).sum()


@each_causal
def test_unlabelled_rows_and_row_order_do_not_stop_it(name, record, steady):
    recording = record(steady)
    rows = np.random.default_rng(0).permutation(steady.size)
    targets = torch.where(torch.arange(steady.size) % 4 == 0, -1, recording.targets)
    module = fitted(
        name, (recording.opinions[rows], targets[rows], Timeline.of(rows // 60, rows % 60 * 10**9))
    )
    assert recording.accuracy(module) > recording.accuracy() + 0.1
