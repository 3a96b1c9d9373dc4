"""Raw readings, against the importer's windows and the batch model."""

import numpy as np
import pytest

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.windows import Grid, series_row
from fusion_engine.runtime import LiveFusion
from tests.runtime.arrivals import Arrival, loses_a_sensor, play, row_time_s

SENSORS = ("imu_acc", "imu_gyro")


def shaking(seed, seconds=8):
    """Return readings at about 50 Hz, in time order, with holes in one sensor and in both."""
    random, events = np.random.default_rng(seed), []
    for name in SENSORS:
        times = np.arange(0, seconds, 0.02) + random.uniform(0, 0.015, 50 * seconds)
        hole = random.uniform(1, 3)
        for time in times[((times < hole) | (times > hole + 0.7)) & ((times < 4.5) | (times > 6))]:
            reading = np.sin(2 * np.pi * 3 * time + np.arange(3)) + random.normal(0, 0.5, 3)
            events.append((10**18 + int(time * 1e9), name, reading.astype(np.float32)))
    return sorted(events, key=lambda event: event[0])


def batch_answers(model, events):
    grid = Grid.starting(events[0][0], 1.0, 0.3)
    rows, views = np.arange(grid.closed(events[-1][0])), {}
    for name in SENSORS:
        stamps, values = (np.array([e[column] for e in events if e[1] == name]) for column in (0, 2))
        cut = [series_row(stamps, values, grid.start(k), grid.end(k), 50) for k in rows]
        views[name] = np.array([np.full((50, 3), np.nan) if row is None else row for row in cut])
    kept = ~np.isnan(np.stack(list(views.values()))[:, :, 0, 0]).all(0)
    ends = grid.end(rows[kept])
    found = model.predict_proba({k: v[kept] for k, v in views.items()}, stamp=ends.astype("M8[ns]"))
    return dict(zip(ends.tolist(), found, strict=True))


def at(stamp_ns):
    return np.datetime64(stamp_ns, "ns")


@pytest.mark.parametrize("seed", range(3))
def test_live_equals_batch_however_often_it_is_asked(bags, seed):
    events, live = shaking(seed), LiveFusion(bags.folder)
    wanted = batch_answers(bags.model, events)
    chatter = np.random.default_rng(seed).integers(events[0][0], events[-1][0], 100 * seed).tolist()
    asked = [(stamp, None, None) for stamp in (*wanted, *chatter)]
    for stamp_ns, name, reading in sorted(asked + events, key=lambda event: event[0]):
        if name:
            live.push(name, reading, at(stamp_ns))
        elif (answer := live.estimate(at(stamp_ns))) and stamp_ns in wanted:
            np.testing.assert_allclose(answer.probability, wanted[stamp_ns], atol=1e-3)


def test_delayed_and_resent_readings_give_the_sorted_run(bags):
    events, live = shaking(0), LiveFusion(bags.folder)
    end_ns, wanted = list(batch_answers(bags.model, events).items())[-1]
    arrivals = [(e[0] + (4 * 10**8 if e[1] == events[0][1] else 0), e) for e in events + events[::7]]
    for now_ns, (stamp_ns, name, reading) in sorted(arrivals, key=lambda arrival: arrival[0]):
        live.push(name, reading, at(stamp_ns))
        live.estimate(at(min(now_ns, end_ns)))
    np.testing.assert_allclose(live.estimate(at(end_ns)).probability, wanted, atol=1e-3)
    assert sum(counts["repeated"] for counts in live.counts.values()) == len(events[::7])


def test_a_frozen_sensor_is_stuck_and_rejoins_and_memory_stays_bounded(bags):
    live, random, statuses = LiveFusion(bags.folder), np.random.default_rng(0), {}
    for tick in range(50 * 40):
        live.push("imu_acc", np.ones(3) if 100 <= tick < 1800 else random.normal(0, 0.8, 3), tick / 50)
        statuses[tick / 50] = live.estimate(tick / 50).status["imu_acc"]
        assert len(live._sensors[0].stamps) < 200
    assert [statuses[time] for time in (0.5, 1.5, 3.1, 35)] == ["missing", "ok", "stuck", "stuck"]
    assert statuses[38] == "ok"


def test_a_stuck_channel_is_a_gap_as_in_batch(bags):
    events, live = shaking(3), LiveFusion(bags.folder)
    for _, name, reading in events[100:400]:
        reading[: 1 if name == "imu_acc" else 3] = 0.25
    expected, statuses = batch_answers(bags.model, events), set()
    for stamp_ns, name, reading in events:
        live.push(name, reading, at(stamp_ns))
    for end_ns, probability in expected.items():
        answer = live.estimate(at(end_ns))
        np.testing.assert_allclose(answer.probability, probability, atol=1e-3)
        statuses.add(tuple(answer.status.values()))
    assert ("stuck", "stuck") in statuses


def test_a_long_silence_ends_in_dont_know_and_costs_nothing(bags):
    live = LiveFusion(bags.folder)
    for start_s in (0, 1e8):
        for stamp_ns, name, reading in shaking(1)[:100]:
            live.push(name, reading, start_s + (stamp_ns - 10**18) / 1e9)
            live.estimate(start_s + (stamp_ns - 10**18) / 1e9)
        assert "ok" in live.estimate(start_s + 1.1).status.values()
        silent = live.estimate(start_s + 3000)
        assert (silent.abstain, silent.uncertainty) == (True, pytest.approx(1, abs=1e-3))


def test_a_raw_reading_of_only_nan_is_counted_and_a_whole_window_is_refused(bags):
    live = LiveFusion(bags.folder)
    live.push("imu_acc", [np.nan, np.inf, np.nan], 0)
    with pytest.raises(DataError, match=r"Give one raw reading, of shape \(3,\) \(x, y, z\)"):
        live.push("imu_acc", np.zeros((50, 3)), 0)
    live.estimate(0)
    assert (live.counts["imu_acc"]["invalid"], live.counts["imu_acc"]["used"]) == (1, 0)


def steady(seed, seconds=8):
    """Return readings at 50 Hz, as `shaking` does, but without holes."""
    random = np.random.default_rng(seed)
    return [
        (
            10**18 + tick * 2 * 10**7,
            name,
            (np.sin(tick * 0.4 + np.arange(3)) + random.normal(0, 0.5, 3)).astype("f4"),
        )
        for tick in range(50 * seconds)
        for name in SENSORS
    ]


def by_row_time(model, events):
    return {
        round((end_ns - 10**18) / 1e9, 3): found for end_ns, found in batch_answers(model, events).items()
    }


def test_live_equals_batch_with_gaps_in_raw_readings(bags):
    events, random, live = steady(0), np.random.default_rng(0), LiveFusion(bags.folder)
    for stamp_ns, name, reading in events:
        reading[1:][random.random(2) < 0.1] = random.choice([np.nan, np.inf])
        if name == "imu_gyro" and 3e9 < stamp_ns - 10**18 < 5e9:
            reading[2] = np.nan
        live.push(name, reading, at(stamp_ns))
    for end_ns, wanted in batch_answers(bags.model, events).items():
        np.testing.assert_allclose(live.estimate(at(end_ns)).probability, wanted, atol=1e-3)
    assert live.counts["imu_gyro"]["used"] == 400


@pytest.mark.parametrize("seed", range(12))
def test_late_dropped_repeated_and_reordered_readings_lose_no_sensor(bags, seed):
    random = np.random.default_rng(seed)
    events = [event for k, event in enumerate(steady(seed)) if k < 2 or random.random() > 0.03]
    spans_s = {name: sorted(random.uniform(0, 0.9, 2)) for name in SENSORS}
    arrivals = [
        Arrival(
            (stamp_ns - 10**18) / 1e9 + random.uniform(*spans_s[name]),
            name,
            reading,
            (stamp_ns - 10**18) / 1e9,
        )
        for stamp_ns, name, reading in events + events[::9]
    ]
    asked_s, wanted, exact = np.arange(0, 7.9, 0.05), by_row_time(bags.model, events), []
    for now_s, answer in zip(
        asked_s, play(LiveFusion(bags.folder), arrivals, asked_s, seed % 2), strict=True
    ):
        if now_s > 2.2:
            assert not loses_a_sensor(answer)
            assert answer.age_s == pytest.approx(now_s - row_time_s(answer))
            assert answer.age_s <= max(longest_s for _, longest_s in spans_s.values()) + 0.3 + 0.06
            exact.append(np.allclose(answer.probability, wanted[round(row_time_s(answer), 3)], atol=1e-3))
    assert np.mean(exact) > 0.9


@pytest.mark.filterwarnings("ignore::fusion_engine.runtime.FusionWarning")
@pytest.mark.parametrize("affected", [SENSORS[:1], SENSORS])
@pytest.mark.parametrize("offset_s", [2, -2, 30, -30, 600, -600, 7200, -7200])
def test_after_an_offset_is_corrected_the_windows_are_the_batchs(bags, offset_s, affected):
    events, asked_s = steady(0, 5), np.arange(50) / 10
    arrivals = [
        Arrival((ns - 10**18) / 1e9, name, reading, (ns - 10**18) / 1e9 + offset_s * (name in affected))
        for ns, name, reading in events
    ]
    wanted = by_row_time(bags.model, events)
    for answer in play(LiveFusion(bags.folder), arrivals, asked_s)[21:]:
        np.testing.assert_allclose(answer.probability, wanted[round(row_time_s(answer), 3)], atol=1e-3)
        assert answer.age_s < 0.3
