"""The runtime, on an export of format version 1 that every later version must keep opening.

It is a model of generated data: two feature views at 10 Hz, with a filter. `answers.json` holds a
sequence of readings, and the probabilities that the torch model gave for it.
"""

import json
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion_engine.basics.errors import SettingsError
from fusion_engine.basics.stamps import to_nanoseconds
from fusion_engine.runtime import DataError, FusionWarning, LiveFusion
from fusion_engine.runtime.intake import stamp_in_ns

EXPORT = Path(__file__).with_name("format_1")
KNOWN = json.loads((EXPORT / "answers.json").read_text())
SENSORS, ROWS = ("vibration", "wheels"), len(KNOWN["probability"])


def push(live, tick, sensors=SENSORS, start_s=0.0):
    for name in sensors:
        live.push(name, KNOWN[name][tick % ROWS], start_s + tick / 10)


def drive(live, ticks, sensors=SENSORS, start_s=0.0):
    answers = []
    for tick in ticks:
        push(live, tick, sensors, start_s)
        answers.append(live.estimate(start_s + tick / 10))
    return answers


def assert_known(answer, tick):
    np.testing.assert_allclose(answer.probability, KNOWN["probability"][tick], atol=1e-4)


@pytest.fixture
def live():
    return LiveFusion(EXPORT)


def test_format_1_still_gives_its_answers(live):
    for tick, answer in enumerate(drive(live, range(ROWS))):
        assert_known(answer, tick)
        assert answer.label == answer.classes[answer.probability.argmax()]


def test_before_any_reading_it_does_not_know(live):
    for answer in (live.estimate(), live.forecast(1), live.estimate(5.0)):
        assert (answer.abstain, answer.uncertainty, set(answer.status.values())) == (True, 1, {"missing"})


def test_reset_starts_a_new_sequence(live):
    drive(live, range(7, 30), start_s=500)
    push(live, 31)
    live.reset()
    assert_known(drive(live, range(3))[-1], 2)
    assert live.counts["wheels"]["used"] == 3


@given(st.lists(st.tuples(st.integers(0, ROWS - 1), st.floats(0, 0.099), st.booleans()), max_size=60))
def test_asking_and_forecasting_change_nothing(questions):
    live = LiveFusion(EXPORT)
    for tick in range(ROWS):
        push(live, tick)
        for _, later_s, forecasts in (question for question in questions if question[0] == tick):
            live.forecast(100 * later_s) if forecasts else live.estimate(tick / 10 + later_s)
    assert_known(live.estimate(), ROWS - 1)


@given(st.lists(st.floats(0, 0.95), min_size=2 * ROWS, max_size=2 * ROWS))
def test_readings_delayed_within_the_limit_give_the_sorted_run(delays_s):
    live = LiveFusion(EXPORT)
    for now, index in sorted((index // 2 / 10 + delay_s, index) for index, delay_s in enumerate(delays_s)):
        push(live, index // 2, [SENSORS[index % 2]])
        live.estimate(min(now, (ROWS - 1) / 10))
    assert_known(live.estimate((ROWS - 1) / 10), ROWS - 1)


def test_an_estimate_never_sees_later_readings(live):
    for tick in range(ROWS):
        push(live, tick)
    for tick in range(ROWS):
        assert_known(live.estimate(tick / 10), tick)


def test_a_slow_sensors_reading_counts_once_but_stands_until_it_is_stale(live):
    never_held = LiveFusion(EXPORT, timeout_s={"wheels": 0})
    for each in (live, never_held):
        drive(each, [0])
    held, alone = (drive(each, range(1, 7), ["vibration"]) for each in (live, never_held))
    assert [answer.status["wheels"] for answer in held] == ["ok"] * 5 + ["stale"]
    assert not np.allclose(held[0].probability, alone[0].probability, atol=1e-6)
    np.testing.assert_array_equal(held[-1].probability, alone[-1].probability)


def test_a_late_reading_is_dropped_and_counted():
    live = LiveFusion(EXPORT, max_delay_s=0.2)
    drive(live, range(20))
    live.push("wheels", KNOWN["wheels"][0], 1.25)
    assert_known(drive(live, [20])[0], 20)
    assert live.counts["wheels"]["late"] == 1


def test_a_sensor_that_is_always_late_is_named(live):
    drive(live, range(40), ["vibration"])
    for tick in range(10):
        push(live, tick, ["wheels"])
    with pytest.warns(FusionWarning, match='"wheels" are discarded.*raise max_delay_s'):
        live.estimate(4.0)


def test_a_repeated_reading_counts_once(live):
    for tick in range(5):
        push(live, tick, SENSORS * 3)
    assert_known(live.estimate(0.4), 4)
    assert live.counts["wheels"]["repeated"] == 10


def test_nanoseconds_keep_their_order(live):
    for tick, stamp_ns in ((1, 1700000000000000002), (0, 1700000000000000001)):
        for name in SENSORS:
            live.push(name, KNOWN[name][tick], np.datetime64(stamp_ns, "ns"))
    assert_known(live.estimate(np.datetime64(1700000000000000001, "ns")), 0)
    assert live.counts["wheels"]["used"] == 2


@given(st.floats(-9e9, 9e9) | st.integers(-(10**9), 10**9))
def test_the_quick_stamp_equals_the_importers(stamp):
    assert stamp_in_ns(stamp) == to_nanoseconds(stamp)


@pytest.mark.filterwarnings("ignore::fusion_engine.runtime.FusionWarning")
@pytest.mark.parametrize("ahead_s", [4.05, 100, 1e9])
@pytest.mark.parametrize("at_tick", [0, 15])
@pytest.mark.parametrize("asked", ["then", "now", "by default"])
def test_one_stamp_far_in_the_future_harms_no_later_reading(live, ahead_s, at_tick, asked):
    drive(live, range(at_tick))
    live.push("wheels", KNOWN["wheels"][0], at_tick / 10 + ahead_s)
    live.estimate({"then": at_tick / 10 + ahead_s, "now": at_tick / 10, "by default": None}[asked])
    assert_known(drive(live, range(at_tick, ROWS))[-1], ROWS - 1)
    assert live.counts["vibration"]["late"] == 0


def test_a_clock_that_goes_back_restarts_the_filter(live):
    drive(live, range(ROWS), start_s=1000)
    with pytest.warns(FusionWarning, match="clock went back"):
        answers = drive(live, [-2, -1, 0, 1, 2, 3])
    assert_known(answers[-1], 3)


def test_an_estimate_for_the_settled_past_gives_the_latest_answer(live):
    drive(live, range(30))
    for _ in range(5):
        assert_known(live.estimate(0.0), 29)
    assert_known(drive(live, [30])[0], 30)


def test_a_quiet_sensor_goes_stale_and_rejoins(live):
    drive(live, range(5))
    quiet = drive(live, range(5, 20), ["vibration"])[-1]
    assert (quiet.status, quiet.abstain) == ({"vibration": "ok", "wheels": "stale"}, False)
    assert drive(live, [20])[0].status["wheels"] == "ok"


def test_a_frozen_sensor_goes_stale_and_rejoins(live):
    statuses = []
    for tick in range(12):
        live.push("wheels", KNOWN["wheels"][0 if tick < 10 else tick], tick / 10)
        statuses.append(live.estimate(tick / 10).status["wheels"])
    assert statuses == ["ok"] * 6 + ["stale"] * 4 + ["ok"] * 2


def test_silence_and_forecasts_decay_to_dont_know(live):
    now = drive(live, range(10))[-1]
    np.testing.assert_array_equal(live.forecast(0).probability, now.probability)
    doubts = [now.uncertainty, *(live.forecast(ahead_s).uncertainty for ahead_s in (1, 5, 1000))]
    assert (np.diff(doubts) > 0).all()
    silent = live.estimate(1000)
    assert (silent.abstain, silent.uncertainty) == (True, pytest.approx(1, abs=1e-4))


def test_a_slow_consumer_loses_the_oldest_readings_and_is_told():
    live = LiveFusion(EXPORT, queue_size=100)
    for second in range(1, 6):
        for tick in range(300 * second - 300, 300 * second):
            push(live, tick)
        assert "stale" not in live.estimate(tick / 10).status.values()
        assert max(len(live._rows), *(len(sensor.stamps) for sensor in live._sensors)) <= 300
    assert (live.counts["wheels"]["overflow"], live.counts["wheels"]["used"]) == (1000, 500)


def test_memory_does_not_grow_while_sensors_drop_in_and_out(live):
    random, sizes = np.random.default_rng(0), []
    tracemalloc.start()
    for start in range(0, 3000, 20):
        answers = drive(live, range(start, start + 20), [name for name in SENSORS if random.random() < 0.6])
        assert np.isfinite([answer.probability for answer in answers]).all()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes[100:]) - max(sizes[:50]) < 30_000


def test_threads_may_push_and_ask_at_once():
    live = LiveFusion(EXPORT, max_delay_s=100)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(drive, live, range(half, ROWS, 2), [name]) for name in SENSORS for half in (0, 1)]
    assert all(len(job.result()) == ROWS // 2 for job in jobs)
    assert_known(live.estimate((ROWS - 1) / 10), ROWS - 1)


def test_a_reading_is_copied_and_an_answer_is_the_callers_own(live):
    for name in SENSORS:
        buffer = np.array(KNOWN[name][0], np.float32)
        live.push(name, buffer, 0)
        buffer[:] = 99
    live.estimate(0).probability[:] = 0
    assert_known(live.estimate(0), 0)


@pytest.mark.parametrize(
    ("sensor", "reading", "stamp", "message"),
    [
        ("wheel", [0] * 4, 0.25, 'Did you mean "wheels"'),
        ("wheels", [0] * 5, 0.25, r"has shape \(5,\). Give one row, of shape \(4,\)"),
        ("wheels", [[0] * 4] * 2, 0.25, r"has shape \(2, 4\)"),
        ("wheels", [0, [1, 2]], 0.25, "not an array of numbers"),
        ("wheels", list("abcd"), 0.25, "holds text. Give numbers"),
        ("wheels", [0] * 4, "0.25", "are text. Give seconds"),
        ("wheels", [0] * 4, float("nan"), "finite seconds"),
        ("wheels", [0] * 4, 1700000000000000001, "datetime64"),
        ("wheels", [0] * 4, [1, 2], "one time"),
        ("wheels", [0] * 4, None, "Give seconds"),
    ],
)
def test_a_malformed_reading_is_refused_and_leaves_the_state_intact(live, sensor, reading, stamp, message):
    drive(live, range(3))
    with pytest.raises(DataError, match=message):
        live.push(sensor, reading, stamp)
    assert_known(drive(live, [3])[0], 3)


@pytest.mark.parametrize(
    "options",
    [
        {"encoder_budget_s": -1},
        {"threads": 0},
        {"queue_size": 1.5},
        {"max_delay_s": -1},
        {"timeout_s": "1"},
        {"timeout_s": {"a": 1}},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        LiveFusion(EXPORT, **options)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "manifest.json",
            lambda data: data.replace(b'"format_version": 1', b'"format_version": 99'),
            "version 99",
        ),
        ("manifest.json", lambda data: data[:100], "is damaged"),
        ("step.onnx", lambda data: data[:-9] + b"\x55" + data[-8:], "step.onnx is missing or damaged"),
    ],
)
def test_a_damaged_or_newer_export_is_refused(tmp_path, file, change, message):
    with pytest.raises(DataError, match="is no export"):
        LiveFusion(tmp_path)
    shutil.copytree(EXPORT, tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_bytes(change((EXPORT / file).read_bytes()))
    with pytest.raises(DataError, match=message):
        LiveFusion(tmp_path)
