import math

import numpy as np
import pytest
import torch
from filterpy.kalman import KalmanFilter
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.testing import assert_close

from fusion_engine.basics.errors import DataError
from fusion_engine.components import Timeline, create
from fusion_engine.opinion import Opinion

each_causal = pytest.mark.parametrize("name", ["kalman", "markov"])
each_filter = pytest.mark.parametrize("name", ["kalman", "markov", "kalman_smoother"])
SURE, NOTHING = Opinion.from_evidence([[97.0, 0, 0]]), Opinion(torch.zeros(1, 3))


def build(name, classes=3, **options):
    return create("filter", name, **options).build(classes)


def play(module, *steps):
    """Return the last opinion after these (opinion, dt_s) steps."""
    state = module.start(1)
    for opinion, dt_s in steps:
        state, filtered = module.step(state, opinion, torch.tensor([float(dt_s)]))
    return filtered


def uneven_readings(steps=40):
    random = np.random.default_rng(0)
    opinions = Opinion.from_evidence(random.gamma(0.3, 30, (steps, 3)))
    return opinions, Timeline.of(np.zeros(steps), random.integers(10**7, 2 * 10**9, steps).cumsum())


def filterpy_pass(opinions, timeline, process_noise, surprise_noise, measurement_noise, decay_s):
    """Return the filter, and its states, covariances and process noises along one sequence."""
    kalman, steps = KalmanFilter(dim_x=3, dim_z=3), []
    kalman.H, kalman.P = np.eye(3), 1e12 * np.eye(3)
    for row, dt_s in enumerate(timeline.dt_s.astype(float)):
        z, u, p = (getattr(opinions[row], what).numpy() for what in ("belief", "uncertainty", "probability"))
        noise = measurement_noise * (0.1 + u + 1 - p @ p)
        expected = kalman.x[:, 0] + (1 - kalman.x.sum()) / 3
        drift = process_noise * dt_s + surprise_noise * math.exp(-6.5 * 3 * p @ expected)
        fading = (kalman.P[0, 0] + drift + noise) * math.expm1(dt_s / decay_s)
        kalman.predict(Q=float(drift + fading))
        kalman.update(z, R=float(noise))
        steps.append((kalman.x.copy(), kalman.P.copy(), (drift + fading) * np.eye(3)))
    return kalman, *map(np.array, zip(*steps, strict=True))


@pytest.mark.parametrize(
    "options",
    [
        {"process_noise": 0.05, "surprise_noise": 0, "measurement_noise": 1, "decay_s": 1e9},
        {"process_noise": 0.01, "surprise_noise": 3, "measurement_noise": 0.4, "decay_s": 8},
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_kalman_and_its_smoother_match_filterpy(options, dtype):
    opinions, timeline = uneven_readings()
    kalman, states, covariances, noises = filterpy_pass(opinions, timeline, **options)
    smoothed, *_ = kalman.rts_smoother(states, covariances, Qs=noises)
    for name, expected in [("kalman", states), ("kalman_smoother", smoothed)]:
        found = build(name, **options).run(Opinion(opinions.weight.to(dtype)), timeline)
        np.testing.assert_allclose(found.belief, expected[..., 0], atol=2e-6)


def test_markov_matches_the_textbook_forward_algorithm(record):
    cycle = np.arange(60) // 4 % 3 + np.zeros((5, 1), int)
    module, recording = build("markov"), record(cycle, period_s=0.5)
    module.fit(*recording)
    counts = np.full((3, 3), 0.5) + np.eye(3) / 2
    np.add.at(counts, (cycle[:, :-1], cycle[:, 1:]), 1)
    leak, power = module.tuning.tolist()
    transitions = (1 - leak) * counts / counts.sum(1, keepdims=True) + leak / 3
    found, prior = module.run(recording.opinions, recording.timeline).probability, np.ones(3)
    assert leak < 1
    for row in range(60):
        joint = prior * recording.opinions.probability[row].numpy() ** power
        np.testing.assert_allclose(found[row], joint / joint.sum(), atol=1e-5)
        prior = joint / joint.sum() @ transitions


@each_filter
@given(
    arrays(np.float32, (8, 3), elements=st.sampled_from([0, 2**-30, 0.5, 3, 40, 600]), fill=st.just(0)),
    arrays(np.int64, 8, elements=st.sampled_from([0, 1, 10**9, 10**17])),
)
def test_any_readings_give_valid_opinions_whatever_the_order_of_classes(name, weight, gaps_ns):
    module, timeline = build(name), Timeline.of(np.arange(8) // 5, gaps_ns.cumsum())
    found, flipped = (
        module.run(Opinion(torch.tensor(w.copy())), timeline) for w in (weight, weight[:, ::-1])
    )
    assert found.weight.isfinite().all()
    assert found.weight.min() >= 0
    assert_close(flipped.probability.flip(-1), found.probability, atol=1e-3, rtol=0)


@each_causal
def test_three_sequences_of_three_steps_and_classes_equal_single_steps(name):
    opinions, module = uneven_readings(9)[0], build(name)
    together = module.run(opinions, Timeline.of(np.arange(9) % 3))
    for row in range(9):
        alone = play(module, *[(opinions[[past]], 1) for past in range(row % 3, row + 1, 3)])
        assert_close(alone.weight, together.weight[[row]])


@each_causal
def test_a_step_leaves_its_arguments_alone(name):
    module, dt_s = build(name), torch.ones(1)
    state, _ = module.step(module.start(1), SURE, dt_s)
    before = state.clone(), SURE.weight.clone(), dt_s.clone()
    module.step(state, SURE, dt_s)
    assert_close((state, SURE.weight, dt_s), before)


@each_causal
@pytest.mark.parametrize("before", [[], [(NOTHING, 1)], [(Opinion(SURE.weight.flip(-1)), 0), (NOTHING, 1e4)]])
def test_a_reading_with_no_recent_past_comes_through_unchanged(name, before):
    assert_close(play(build(name), *before, (SURE, 0)).masses, SURE.masses)


@each_causal
@pytest.mark.parametrize("ahead_s", [0, 0.5, 4, 1e6, math.inf])
def test_a_forecast_decays_to_not_knowing(name, ahead_s):
    forecast = play(build(name, decay_s=2), (SURE, 0), (NOTHING, ahead_s))
    assert_close(forecast.belief, SURE.belief * math.exp(-ahead_s / 2))


@each_causal
def test_steps_without_a_reading_equal_one_longer_step(name):
    module, other = build(name), Opinion.from_evidence([[1.0, 9, 0]])
    asked_often = play(module, (SURE, 0), (NOTHING, 0.25), (NOTHING, 0.5), (other, 0.25))
    assert_close(asked_often.weight, play(module, (SURE, 0), (other, 1)).weight)


@each_causal
def test_a_negative_interval_counts_as_none(name):
    module, other = build(name), Opinion.from_evidence([[1.0, 9, 0]])
    assert_close(play(module, (SURE, 0), (other, -50)).weight, play(module, (SURE, 0), (other, 0)).weight)


def test_kalman_moves_less_for_an_unsure_reading_and_more_after_a_wait():
    def kept(evidence, dt_s):
        return play(build("kalman"), (SURE, 0), (Opinion.from_evidence([[0, evidence, 0]]), dt_s)).belief[
            0, 0
        ]

    assert kept(1, 0.1) > kept(100, 0.1) > kept(100, 2)


def test_kalman_neither_gains_nor_loses_certainty_from_a_repeated_reading():
    weak = Opinion.from_evidence([[1.0, 0, 0]])
    assert_close(play(build("kalman", process_noise=0.01), *[(weak, 1)] * 50).masses, weak.masses)


def test_variance_stays_positive_from_a_huge_start_with_tiny_noise():
    module = build("kalman", process_noise=0, measurement_noise=1e-8, decay_s=1e9)
    state = torch.tensor([[0, 0, 0, 1, 1e8, 0]])
    variances = []
    for _ in range(10_000):
        state, _ = module.step(state, SURE, torch.zeros(1))
        variances.append(state[0, -2].item())
    assert all(0 < variance < 1e-8 for variance in variances)
    assert variances[-1] == pytest.approx(variances[0] / 10_000, rel=1e-2)


def test_the_smoother_fills_gaps_from_the_nearest_reading():
    weight = torch.cat([NOTHING.weight, SURE.weight, NOTHING.weight, NOTHING.weight])
    module = build("kalman_smoother", decay_s=2)
    found = module.run(Opinion(weight), Timeline.of(np.array([0, 0, 0, 1])))
    assert not module.causal
    assert_close(found.belief, SURE.belief * torch.tensor([[math.exp(-0.5)], [1], [math.exp(-0.5)], [0]]))


@each_filter
def test_a_wrong_shape_is_an_error_not_a_broadcast(name):
    module = build(name)
    with pytest.raises(DataError, match=r"\[\(2, 3\), \(2,\)\], not \[\(1, 3\), \(2,\)\]"):
        module.step(module.start(2), SURE, torch.ones(2))
    with pytest.raises(DataError, match=r"\(rows, 3\), not \(2, 4\)"):
        module.run(Opinion(torch.ones(2, 4)), Timeline.of(np.zeros(2)))
    with pytest.raises(DataError, match="targets below 3"):
        module.fit(SURE, torch.tensor([3]), Timeline.of(np.zeros(1)))
