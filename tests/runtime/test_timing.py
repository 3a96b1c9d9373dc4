"""Latency and clocks, on the export of format 1: two sensors at 10 Hz, without windows."""

import json
import warnings
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest

from fusion_engine.runtime import FusionWarning, LiveFusion, intake
from fusion_engine.runtime import live as live_module
from tests.runtime.arrivals import Arrival, at, loses_a_sensor, play, row_time_s

EXPORT = Path(__file__).with_name("format_1")
KNOWN = json.loads((EXPORT / "answers.json").read_text())
SENSORS, ROWS = ("vibration", "wheels"), len(KNOWN["probability"])
either_way = pytest.mark.parametrize("witnessed", [False, True])
quietly = pytest.mark.filterwarnings("ignore::fusion_engine.runtime.FusionWarning")


def readings(seconds, delay=lambda name, t: 0, offset=lambda name, t: 0):
    return [
        Arrival(t + delay(name, t), name, KNOWN[name][tick % ROWS], t + offset(name, t))
        for tick, t in enumerate(np.arange(10 * seconds) / 10)
        for name in SENSORS
    ]


def ticks(seconds, rate_hz=10):
    return np.arange(seconds * rate_hz) / rate_hz


def on_time(arrivals, seconds):
    """Return each row's probabilities, had these readings come at once and in order."""
    punctual = [one._replace(arrival_s=one.stamp_s) for one in arrivals]
    return [answer.probability for answer in play(LiveFusion(EXPORT), punctual, ticks(seconds))]


@either_way
@pytest.mark.parametrize("delays_s", [(0.3, 0.3), (0, 0.5), (0.9, 0.9), (0.9, 0.15), (0.05, 0)])
def test_late_readings_give_the_batch_answers_later_by_the_delay(delays_s, witnessed):
    live, asked_s = LiveFusion(EXPORT), ticks(4, 50) + 0.001
    arrivals = readings(4, lambda name, t: delays_s[SENSORS.index(name)])
    for now_s, answer in list(zip(asked_s, play(live, arrivals, asked_s, witnessed), strict=True))[50:]:
        np.testing.assert_allclose(
            answer.probability, KNOWN["probability"][round(10 * row_time_s(answer))], atol=1e-4
        )
        assert answer.age_s == pytest.approx(now_s - row_time_s(answer))
        assert max(delays_s) <= answer.age_s <= max(delays_s) + 0.1 + 1e-6
    assert [timing["delay_s"] for timing in live.timing.values()] == pytest.approx(delays_s, abs=0.021)


@pytest.mark.parametrize("seed", range(30))
def test_under_delays_drops_repeats_and_reordering_no_sensor_is_lost_and_no_age_is_understated(seed):
    random = np.random.default_rng(seed)
    longest_s = {name: random.uniform(0, 0.9) for name in SENSORS}
    jitter = {name: random.random() for name in SENSORS}

    def delay(name, t):
        return longest_s[name] * (1 - jitter[name] * random.random())

    # Never two in a row, which with the jitter could rightly make a sensor stale.
    sent = [one for k, one in enumerate(readings(15, delay)) if k % 4 < 2 or random.random() > 0.1]
    again = [one._replace(arrival_s=one.stamp_s + delay(one.sensor, 0)) for one in sent[:: 3 + seed]]
    live, asked_s = LiveFusion(EXPORT), np.sort(random.uniform(0, 14.9, 150 * (1 + seed % 3)))
    answers, wanted, exact = play(live, sent + again, asked_s, seed % 2), on_time(sent, 15), []
    for now_s, answer in zip(asked_s, answers, strict=True):
        if now_s > 2:
            assert not loses_a_sensor(answer)
            assert now_s - row_time_s(answer) <= answer.age_s + 1e-6 <= 1 + 0.2
            exact.append(np.allclose(answer.probability, wanted[round(10 * row_time_s(answer))], atol=1e-4))
    # A reading later than any before it is not waited for.
    assert np.mean(exact) > 0.85
    assert all(t["clock_offset_s"] == 0 and not t["warning"] for t in live.timing.values())
    assert all(counts["late"] == 0 for counts in live.counts.values())


@pytest.mark.parametrize("max_delay_s", [0.4, 1.0])
def test_a_dead_sensor_holds_the_other_up_for_no_longer_than_max_delay(max_delay_s):
    live = LiveFusion(EXPORT, max_delay_s=max_delay_s, timeout_s=3)
    arrivals = [
        a
        for a in readings(8, lambda name, t: 0.25 * (name == "wheels"))
        if a.sensor != "wheels" or a.stamp_s < 2
    ]
    answers = play(live, arrivals, ticks(8))
    assert max(answer.age_s for answer in answers) == pytest.approx(max_delay_s, abs=0.11)
    assert (answers[-1].age_s, answers[-1].status["wheels"]) == (0, "stale")


def test_a_delay_that_has_passed_is_forgotten():
    live = LiveFusion(EXPORT)
    answers = play(live, readings(20, lambda name, t: 0.8 if t < 3 else 0.05), ticks(20))
    assert (answers[25].age_s, answers[-1].age_s) == pytest.approx((0.8, 0.1), abs=0.11)
    assert live.timing["wheels"]["delay_s"] < 0.1


@either_way
@pytest.mark.parametrize("affected", [("wheels",), SENSORS])
@pytest.mark.parametrize("offset_s", [sign * size for size in (2, 30, 600, 7200, 1.7e9) for sign in (1, -1)])
def test_a_steady_offset_is_corrected_with_one_warning(offset_s, affected, witnessed):
    live = LiveFusion(EXPORT)
    with warnings.catch_warnings(record=True, action="always") as caught:
        answers = play(
            live, readings(4, offset=lambda name, t: offset_s * (name in affected)), ticks(4), witnessed
        )
    assert [f"{offset_s:+.3f} s" in str(warning.message) for warning in caught] == [True] * len(affected)
    np.testing.assert_allclose([a.probability for a in answers[21:]], KNOWN["probability"][21:40], atol=1e-3)
    assert live.timing["wheels"]["clock_offset_s"] == pytest.approx(offset_s, abs=1e-3)
    assert "offset is taken off" in live.timing["wheels"]["warning"]
    assert sum(live.counts["wheels"].values()) == live.counts["wheels"]["used"] == 40


@quietly
@either_way
def test_sensors_on_one_foreign_clock_keep_their_alignment(witnessed):
    live = LiveFusion(EXPORT)
    arrivals = readings(4, lambda name, t: 0.5 * (name == "wheels"), lambda name, t: -30)
    answer = play(live, arrivals, ticks(4) + 0.001, witnessed)[-1]
    np.testing.assert_allclose(answer.probability, KNOWN["probability"][34], atol=1e-3)


@either_way
@pytest.mark.parametrize("jitter_s", [0, 0.2])
@pytest.mark.parametrize("growth", [0.02, 0.1, 0.5, 3])
def test_a_growing_lag_is_never_corrected(growth, jitter_s, witnessed):
    live, random, seconds = LiveFusion(EXPORT), np.random.default_rng(0), round(25 + 1.5 / growth)
    arrivals = readings(seconds, lambda name, t: growth * t + jitter_s * random.random())
    with pytest.warns(FusionWarning, match="not steady"):
        answers = play(live, arrivals, ticks(seconds), witnessed)
    assert [timing["clock_offset_s"] for timing in live.timing.values()] == [0, 0]
    assert answers[-1].abstain
    assert "not steady" in live.timing["wheels"]["warning"]


@quietly
def test_a_queue_that_has_filled_up_is_corrected_in_the_end():
    live = LiveFusion(EXPORT)
    answer = play(live, readings(35, lambda name, t: min(t / 2, 3)), ticks(35))[-1]
    assert (live.timing["wheels"]["clock_offset_s"], loses_a_sensor(answer)) == (
        pytest.approx(-3, abs=0.3),
        False,
    )


@pytest.mark.parametrize("chunk_s", [2, 5, 30])
@pytest.mark.parametrize("asked", ["at every row", "at the end"])
def test_readings_pushed_in_bulk_keep_their_stamps(chunk_s, asked):
    live, early = LiveFusion(EXPORT), asked == "at every row"
    arrivals = readings(
        30, lambda name, t: (t // chunk_s + (not early)) * chunk_s - t - 0.15 * (not early) - 0.01
    )
    asked_s = ticks(30) if early else np.arange(chunk_s, 31, chunk_s) - 0.1
    wanted = on_time(arrivals, 30)
    with warnings.catch_warnings(action="error"):
        answers = play(live, arrivals, asked_s)
    np.testing.assert_allclose(
        [a.probability for a in answers], [wanted[round(10 * t)] for t in asked_s], atol=1e-5
    )
    assert {answer.age_s for answer in answers} == {0}


@quietly
@either_way
@pytest.mark.parametrize("jump_s", [2, -2, 30, -30, 7200, -7200])
@pytest.mark.parametrize("jumper", ["one sensor", "all sensors", "the caller", "everything"])
def test_a_jump_is_survived(jumper, jump_s, witnessed):
    def moved(name, t):
        return jump_s * (t >= 5 and jumper != "the caller" and (name == "wheels" or jumper != "one sensor"))

    live, arrivals = LiveFusion(EXPORT), readings(12, offset=moved)
    play(live, arrivals[:100], ticks(5), witnessed)
    shift_s = jump_s * (jumper in ("the caller", "everything"))
    later = [one._replace(arrival_s=one.arrival_s + shift_s) for one in arrivals[100:]]
    answers, wanted = play(live, later, ticks(12)[50:] + shift_s, witnessed), on_time(readings(12), 12)
    assert not any(loses_a_sensor(answer) or answer.age_s > 0.11 for answer in answers[30:])
    np.testing.assert_allclose(answers[-1].probability, wanted[-1], atol=0.02)


@quietly
def test_a_clock_that_is_put_right_ends_the_warning():
    live = LiveFusion(EXPORT)
    play(live, readings(8, lambda name, t: 0.03, lambda name, t: -30 * (t < 4)), ticks(8))
    assert (live.timing["wheels"]["clock_offset_s"], live.timing["wheels"]["warning"]) == (0, "")


@either_way
def test_stamps_a_little_ahead_add_to_the_age(witnessed):
    answer = play(LiveFusion(EXPORT), readings(4, offset=lambda name, t: 0.6), ticks(4), witnessed)[-1]
    np.testing.assert_allclose(answer.probability, KNOWN["probability"][33], atol=1e-4)
    assert answer.age_s == pytest.approx(0.6)


@quietly
@pytest.mark.parametrize("offset_s", [2, -2, 30, -7200])
def test_without_stamps_the_sensors_are_brought_onto_one_clock(offset_s):
    arrivals = readings(6, offset=lambda name, t: offset_s * (name == "wheels"))
    answers = play(LiveFusion(EXPORT), arrivals, ticks(6), stamped=False)
    assert not any(map(loses_a_sensor, answers[30:]))


@quietly
def test_without_stamps_a_recording_may_loop():
    answers = play(
        LiveFusion(EXPORT), readings(8, offset=lambda name, t: -4 * (t >= 4)), ticks(8), stamped=False
    )
    assert row_time_s(answers[-1]) == pytest.approx(3.9)
    assert not loses_a_sensor(answers[-1])


@pytest.mark.parametrize("last_asked", [None, at(0.9)])
def test_without_a_stamp_dead_sensors_go_stale_in_real_time(monkeypatch, last_asked):
    clock = [100.0]
    for module in (intake, live_module):
        monkeypatch.setattr(module, "monotonic", lambda: clock[0])
    live, arrivals = LiveFusion(EXPORT), readings(2)
    play(live, arrivals[:20], [1], stamped=False)
    assert (live.estimate(last_asked).abstain, live.estimate().age_s) == (False, 0)
    clock[0] += 3
    live.push(arrivals[19].sensor, arrivals[19].reading, at(0.9))  # A driver that repeats its last message.
    for answer in (live.estimate(), live.forecast(0)):
        assert (answer.abstain, answer.age_s, set(answer.status.values())) == (True, 3, {"stale"})
    resumed = play(live, arrivals[20:], ticks(2)[10:], stamped=False)[-1]
    np.testing.assert_allclose(resumed.probability, KNOWN["probability"][19], atol=1e-4)


@quietly
def test_forecasts_do_not_hide_an_offset():
    live, arrivals = LiveFusion(EXPORT), readings(4, offset=lambda name, t: 2)
    for tick, now_s in enumerate(ticks(4)):
        answer = play(live, arrivals[2 * tick : 2 * tick + 2], [now_s])[0]
        live.forecast(0.5)
    np.testing.assert_allclose(answer.probability, KNOWN["probability"][39], atol=1e-3)


def forecast_then_estimate(live, arrivals):
    for tick, now_s in enumerate(ticks(len(arrivals) // 20)):
        for one in arrivals[2 * tick : 2 * tick + 2]:
            live.push(one.sensor, one.reading, at(one.stamp_s))
        live.forecast(0.5)
        answer = live.estimate(at(now_s))
    return answer


@quietly
@pytest.mark.parametrize("offset_s", [2, -2, -30, 7200])
def test_an_offset_is_found_when_a_forecast_comes_before_each_estimate(offset_s):
    live = LiveFusion(EXPORT)
    answer = forecast_then_estimate(live, readings(4, offset=lambda name, t: offset_s))
    assert live.timing["wheels"]["clock_offset_s"] == pytest.approx(offset_s)
    np.testing.assert_allclose(answer.probability, KNOWN["probability"][39], atol=1e-2)


def test_a_forecast_before_each_estimate_does_not_hide_a_lead():
    answer = forecast_then_estimate(LiveFusion(EXPORT), readings(4, offset=lambda name, t: 0.6))
    assert answer.age_s == pytest.approx(0.6)


@quietly
@pytest.mark.parametrize("estimates_until_s", [0, 4])
def test_a_program_that_only_forecasts_gets_a_sensor_back_after_a_stall(estimates_until_s):
    live = LiveFusion(EXPORT)
    for one in sorted(
        readings(11, lambda name, t: 1.5 * (name == "wheels" and 2 < t < 4)), key=itemgetter(0)
    ):
        live.push(one.sensor, one.reading, at(one.stamp_s))
        answer = live.estimate(at(one.arrival_s)) if one.arrival_s < estimates_until_s else live.forecast(0)
    assert not loses_a_sensor(answer)


@either_way
def test_a_jittery_lead_near_the_limit_loses_no_reading(witnessed):
    live, random = LiveFusion(EXPORT), np.random.default_rng(0)
    arrivals = readings(8, lambda name, t: 0.3 * random.random(), lambda name, t: 1.15)
    answers = play(live, arrivals, ticks(9), witnessed)
    assert live.counts["wheels"]["used"] == 80
    assert not any(loses_a_sensor(answer) or answer.age_s < 0.8 for answer in answers[20:])


@either_way
def test_a_lag_that_keeps_crossing_the_limit_has_a_lasting_warning(witnessed):
    live, random = LiveFusion(EXPORT), np.random.default_rng(0)
    arrivals = readings(10, lambda name, t: (name == "wheels") * random.uniform(0.8, 1.5))

    def warning_at(now_s):
        play(live, [one for one in arrivals if now_s - 0.1 < one.arrival_s <= now_s], [now_s], witnessed)
        return live.timing["wheels"]["warning"]

    with pytest.warns(FusionWarning, match="Raise max_delay_s"):
        lasting = [warning_at(now_s) for now_s in ticks(10)]
    assert all(lasting[40:])


@quietly
@either_way
@pytest.mark.parametrize(("delay_s", "jump_s"), [(0.9, -0.8), (0.7, -0.6)])
def test_a_small_jump_on_top_of_latency_is_survived(delay_s, jump_s, witnessed):
    arrivals = readings(10, lambda name, t: delay_s, lambda name, t: jump_s * (t >= 4))
    answers = play(LiveFusion(EXPORT), arrivals, ticks(10) + 0.001, witnessed)
    assert not any(map(loses_a_sensor, answers[80:]))
