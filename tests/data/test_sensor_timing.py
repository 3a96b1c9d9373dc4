import numpy as np
import pytest

from fusion_engine.data import sensor_timing
from fusion_engine.data.arrays import as_dataset


def origin(values, **columns):
    return (
        sensor_timing.with_sensor_timing(as_dataset({"a": np.array(values, float)[:, None]}, **columns))
        .views["a"]
        .spec.origin
    )


@pytest.mark.parametrize("cells", [2, 1000])
def test_rate_gap_and_repeat_are_measured_within_sequences_in_time_order(cells, monkeypatch):
    monkeypatch.setattr(sensor_timing, "_CELLS_AT_ONCE", cells)
    values, stamp = [1, 2, 2, 2, 2, np.nan, np.nan, 3], [0, 0.5, 1, 50, 50.5, 51, 51.5, 52]
    found = origin(values[::-1], stamp=stamp[::-1], sequence=list("bbbbbaaa"))
    assert found == {"rate_hz": 2, "longest_gap_s": 1.5, "longest_repeat_s": 0.5}


def test_without_time_only_a_sensor_that_never_repeats_can_freeze():
    assert origin([1, 2, 3]) == {"longest_repeat_s": 0}
    assert origin([1, 1, 3]) == origin([1, 2, 3], sequence=[0, 1, 2]) == {}
