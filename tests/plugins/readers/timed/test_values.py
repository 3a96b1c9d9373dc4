"""Gaps, sentinels and large values reach the store as meant, and all of a source is accounted for."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion_engine.components import create
from fusion_engine.components.importing import import_data

TIME = np.arange(60) / 10
VALUES = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
FORMAT_1 = create("reader", "table").format_1_options


def axes(values):
    return dict(zip(("ax", "ay", "az"), np.where(np.isnan(values), "", values.astype(str)).T, strict=True))


def test_an_empty_cell_is_a_gap_in_a_row_that_stays(table, load):
    values = VALUES.copy()
    values[3, 1], values[7] = np.nan, np.nan
    path = table("a.csv", **axes(values), label="x")
    np.testing.assert_array_equal(load(path).views["acc"][:], values)
    assert np.flatnonzero(~load(path, **FORMAT_1).present[0]).tolist() == [3, 7]


def test_scattered_empty_cells_do_not_lower_the_rate(table, load):
    holed = np.where((np.arange(60)[:, None] + np.arange(3)) % 6 == 0, np.nan, VALUES)
    assert load(table("a.csv", time=TIME, **axes(holed))).views["acc"].shape == (6, 10, 3)


def test_a_dead_or_absent_channel_leaves_the_others(table, load):
    dying = np.where((TIME >= 3)[:, None] & [0, 1, 0], np.nan, VALUES)
    table("a.csv", time=TIME, **axes(dying))
    table("b.csv", time=TIME, ax=VALUES[:, 0], az=VALUES[:, 2])
    data = load()
    expected = np.concatenate([dying, VALUES * [1, np.nan, 1]])
    np.testing.assert_array_equal(data.views["acc"][:].reshape(120, 3), np.float32(expected))


def test_columns_of_one_name_in_other_units_are_both_kept(table, load):
    for folder, unit in (("a", "g"), ("b", "mg")):
        table(f"{folder}/1.csv", time=TIME, **{f"acc_{axis} ({unit})": VALUES[:, 0] for axis in "xy"})
    assert load().present.sum(1).tolist() == [6, 6]


@pytest.mark.parametrize("timed", [False, True])
def test_a_sentinel_is_a_gap_in_every_file_and_in_new_data(timed, table, load, folder):
    clock = {"time": TIME} if timed else {}
    often, once = VALUES.copy(), VALUES.copy()
    often[40:, 0], once[5, 0] = -9999, -9999
    table("old/a1.csv", **clock, **axes(often))
    table("old/a2.csv", **clock, **axes(once))
    data = load(folder / "old")
    assert np.nanmin(data.views["acc"][:]) == VALUES.min()
    assert np.isnan(data.views["acc"][:]).sum() == 21 - timed
    assert any("-9999" in note for note in data.info["notes"])
    assert data.views["acc"].spec.origin["sentinels"] == [[-9999], [], []]
    assert np.nanmin(load(folder / "old/a2.csv", **data.info["reader"]).views["acc"][:]) == VALUES.min()
    assert load(folder / "old", **FORMAT_1).views["acc"][:].min() == -9999


def test_a_value_that_another_recording_comes_near_is_real(table, load):
    table("a1.csv", time=TIME, speed=np.where(TIME > 5, 50, VALUES[:, 0]))
    table("a2.csv", time=TIME, speed=25 + 12 * VALUES[:, 0])
    assert not np.isnan(load().views["speed"][:]).any()


def test_a_large_offset_keeps_its_digits_also_in_a_single_new_row(table, load):
    hertz = 2.4e9 + 12 * np.abs(VALUES[:, 0], dtype=np.float64).round(2)
    data = load(table("a.csv", hertz=hertz, f_1=VALUES[:, 1], f_2=VALUES[:, 2]))
    assert (data.views["hertz"][:][:, 0].tolist(), data.views["f"].spec.dtype) == (hertz.tolist(), "float32")
    assert load(table("b.csv", hertz=hertz[:1]), **data.info["reader"]).views["hertz"][0] == hertz[0]


@given(
    seed=st.integers(0, 2**16),
    layout=st.sampled_from(["one", "classes", "sensors", "side by side"]),
    separator=st.sampled_from(",;\t"),
    timed=st.booleans(),
    extras=st.sets(st.sampled_from(["nr", "note", "latitude", "blank", "label", "title", "holes", "readme"])),
)
def test_rows_and_columns_in_are_those_used_and_those_listed(seed, layout, separator, timed, extras):
    random, timed = np.random.default_rng(seed), (timed and layout != "side by side") or layout == "sensors"
    names = {"one": ["a"], "classes": ["x/a", "y/a", "y/b"]}.get(layout, ["imu", "motor"])
    rows = columns = 0
    count, headings = int(random.integers(12, 40)), set()
    with TemporaryDirectory() as scratch:
        for name in names:
            stem = name if name in ("imu", "motor") else "f"
            frame = pd.DataFrame(random.normal(size=(count, 2)), columns=[f"{stem}_1", f"{stem}_2"])
            more = {
                "nr": np.arange(count),
                "note": [f"{name} {n % 9}!" for n in range(count)],
                "latitude": 48.0,
            }
            more |= {"blank": np.nan, "label": np.arange(count) // 20}
            frame = frame.assign(**{key: more[key] for key in sorted(extras & more.keys())})
            frame = frame.assign(time=np.arange(count) / 10) if timed else frame
            if "holes" in extras:
                frame.iloc[random.integers(count, size=3), 0] = np.nan
                frame.iloc[count // 2] = np.nan
            file = Path(scratch, "source", name).with_suffix(".csv")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("A title\n" * ("title" in extras) + frame.to_csv(sep=separator, index=False))
            rows, columns = rows + count + ("title" in extras), columns + frame.shape[1]
            headings |= set(frame)
        if "readme" in extras:
            Path(scratch, "source", "README.txt").write_text("Made up.\n")
        data = import_data(Path(scratch, "source"), Path(scratch, "store"), {"key": "none"})
        account = data.info["account"]
        for unit, total in {"row": rows, "column": columns}.items():
            entries = [*account[unit]["used"].values(), *account[unit]["left_out"].values()]
            assert sum(entry["count"] for entry in entries) == account[unit]["total"] == total
        assert {name for entry in entries for name in entry["names"]} == headings
        # What the account calls used is what the store holds.
        used = sum(entry["count"] for entry in account["row"]["used"].values())
        per_sample = (10 if timed else 1) * (2 if names[0] == "imu" else 1)
        assert 0 <= len(data) * per_sample - used <= len(names) * ("holes" in extras)
        shutil.rmtree(Path(scratch, "store"))
