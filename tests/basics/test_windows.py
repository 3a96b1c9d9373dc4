import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion_engine.basics.windows import Grid, latest, on_main_clock, series_row

S = 10**9
NOW = 1_700_000_000 * S


def ramp(count, step_ns, start_ns=0):
    return start_ns + np.arange(count) * step_ns, np.arange(count, dtype=np.float32)[:, None]


@given(st.lists(st.integers(0, 300), min_size=1, max_size=20), st.integers(1, 30), st.integers(1, 30))
def test_touched_and_closed_windows_match_counting(offsets, length, hop):
    stamps = NOW + np.sort(offsets)
    grid = Grid(int(stamps[0]), length, hop)
    holding = [k for k in range(301) if ((stamps >= grid.start(k)) & (stamps < grid.end(k))).any()]
    assert grid.touched(stamps).tolist() == holding
    assert grid.closed(stamps[-1]) == sum(grid.end(k) <= stamps[-1] for k in range(301))


@pytest.mark.parametrize(("steps", "expected"), [(100, range(100, 200)), (50, range(100, 200, 2))])
def test_a_row_holds_its_own_readings(steps, expected):
    row = series_row(*ramp(300, S // 100, NOW), NOW + S, NOW + 2 * S, steps)
    assert row[:, 0].tolist() == list(expected)


@given(st.lists(st.integers(0, 3000), min_size=30, max_size=200))
def test_readings_outside_a_window_never_change_its_row(times):
    stamps = np.sort(times)
    values = np.arange(len(stamps), dtype=np.float32)[:, None]
    inside = (stamps >= 1000) & (stamps < 2000)
    whole, own = (series_row(stamps[m], values[m], 1000, 2000, 4) for m in (slice(None), inside))
    assert np.array_equal(whole, own)


def test_a_silence_is_missing_and_a_lost_reading_is_not():
    stamps, values = ramp(100, S // 100)
    assert series_row(stamps, values, S, 2 * S, 100) is None
    assert series_row(stamps[:60], values[:60], 0, S, 100) is None
    assert series_row(np.delete(stamps, 5), np.delete(values, 5, 0), 0, S, 100) is not None


def test_a_coarse_clock_keeps_every_reading_and_a_resent_one_counts_once():
    stamps, values = ramp(100, S // 100)
    assert np.array_equal(series_row(stamps // (S // 10) * (S // 10), values, 0, S, 100), values)
    assert np.array_equal(series_row(stamps.repeat(2), values.repeat(2, 0), 0, S, 100), values)


def test_a_camera_gives_its_latest_frame_and_none_from_before():
    assert [latest(np.array([1, 5, 10]), start, start + 10) for start in (0, 10, 20)] == [1, 2, None]


def test_foreign_and_stray_stamps_go_but_a_later_session_stays():
    day = NOW + np.arange(200) * S
    stamps = {"imu": np.concatenate([[0], day, day + 86400 * S, [2 * NOW]]), "uptime": np.arange(5000) * S}
    kept = on_main_clock(stamps)
    assert kept["imu"].tolist() == [False] + [True] * 400 + [False]
    assert not kept["uptime"].any()
