"""Rows, files and intervals meet their partners by key, or are refused."""

import numpy as np
import pandas as pd
import pytest

from fusion_engine.basics.errors import DataError

N = 40
RANDOM = np.random.default_rng(0)
NUMBERS, ORDER = RANDOM.permutation(900)[:N] + 7, RANDOM.permutation(N)
RED, AREA = RANDOM.normal(size=(2, N)).astype(np.float32)
LABELS = np.where(RED > 0, "warm", "cold")
TIME = np.arange(2000) / 10


def assert_paired(data, rows=N):
    red, area = (data.views[name][:][:, 0] for name in ("colour_red", "shape_area"))
    assert (
        sorted(zip(red, area, data.labels, strict=True)) == sorted(zip(RED, AREA, LABELS, strict=True))[:rows]
    )


@pytest.mark.parametrize(
    ("names", "forms"),
    [
        (["patient_id"] * 3, ["p{}"] * 3),
        (["image_id"] * 3, ["{}"] * 3),
        (["mrn"] * 3, ["{}"] * 3),
        (["specimen", "id", "Tube"], ["s{}", "S{}", "s{}"]),
        (["id"] * 3, ["{:04}", "{}", "{}.0"]),
    ],
)
def test_tables_are_joined_on_their_key(names, forms, table, load):
    keys = [
        {name: np.array([form.format(n) for n in NUMBERS])} for name, form in zip(names, forms, strict=True)
    ]
    table("colour.csv", **keys[0], red=RED)
    table("shape.csv", **{name: cells[::-1] for name, cells in keys[1].items()}, area=AREA[::-1])
    table("labels.csv", **{name: cells[ORDER] for name, cells in keys[2].items()}, label=LABELS[ORDER])
    assert_paired(load())


def test_a_key_beats_the_numbers_that_pandas_writes(folder, load):
    frame = pd.DataFrame({"code": [f"c{n}" for n in NUMBERS], "red": RED, "area": AREA, "label": LABELS})
    frame[["code", "red", "label"]].to_csv(folder / "colour.csv")
    frame[["code", "area"]].sort_values("area", ignore_index=True).to_csv(folder / "shape.csv")
    assert_paired(load())
    frame[["red", "label"]].to_csv(folder / "colour.csv")
    frame[["area"]].sort_values("area").to_csv(folder / "shape.csv")
    assert_paired(load())


def test_a_repeated_key_pairs_only_tables_in_one_order(table, load):
    ids = np.array([NUMBERS[1], *NUMBERS[1:]])
    table("colour.csv", id=ids, red=RED, label=LABELS)
    table("shape.csv", id=ids, area=AREA)
    assert_paired(load())
    table("shape.csv", id=ids[ORDER], area=AREA[ORDER])
    with pytest.raises(DataError, match=f'"{ids[0]}" 2 times'):
        load()


def test_a_key_of_two_columns_pairs_rows_and_keeps_the_person(table, load):
    who, visit, turned = np.arange(N) // 4, np.arange(N) % 4, np.arange(N) ^ 3
    table("colour.csv", subject=who, trial=visit, red=RED, label=LABELS)
    table("shape.csv", subject=who[turned], trial=visit[turned], area=AREA[turned])
    assert_paired(data := load())
    assert data.group.tolist() == who.astype(str).tolist()


def test_labels_by_id_beside_a_dated_table_are_asked_about(table, follow):
    table("colour.csv", id=NUMBERS, date=np.datetime64("2024-01-01") + np.arange(N), red=RED)
    table("labels.csv", id=NUMBERS[ORDER], label=LABELS[ORDER])
    assert follow("by id").labels.tolist() == LABELS.tolist()


def test_side_files_never_make_a_sensor_of_a_recording_or_a_split(table, load, folder):
    for split, rows in (("train", 60), ("test", 30)):
        (folder / "a" / split).mkdir(parents=True)
        parts = {
            "X": RANDOM.normal(size=(rows, 3)),
            "y": np.arange(rows) % 3,
            "subject": np.arange(rows) // 10 + rows,
        }
        for name, values in parts.items():
            np.savetxt(folder / "a" / split / f"{name}_{split}.txt", values)
    table("a/activity_labels.txt", "1 WALKING\n2 SITTING\n3 LYING\n")
    data = load(folder / "a")
    assert (list(data.views), len(data.classes), len(set(data.group)), data.split.sum()) == (["x"], 3, 9, 60)
    for name in ("ice/r1", "snow/r2"):
        table(f"b/{name}.csv", time=TIME[:20], ax=RANDOM.normal(size=20), ay=0)
    table("b/ice/notes.csv", "time,note\n0.5,bump\n1.2,turn\n")
    assert load(folder / "b").present.tolist() == [[True] * 4]


def test_an_empty_row_keeps_its_place_among_tables_without_a_key(table, load):
    table("colour.csv", "r,g\n1,1\n,\n3,3\n4,4\n")
    table("shape.csv", "w_1,w_2\n1,1\n2,2\n,\n4,4\n")
    firsts = [view[:][:, 0] for view in load().views.values()]
    np.testing.assert_array_equal(firsts, [[1, np.nan, 3, 4], [1, 2, np.nan, 4]])


def test_one_row_serves_many_which_are_then_a_group(table, load):
    who = np.array([f"w{n % 8}" for n in range(N)])
    table("visits.csv", mrn=who, red=RED)
    table("labels.csv", mrn=[*who[7::-1], "w9"], label=[*LABELS[7::-1], "cold"])
    data = load()
    assert (data.group.tolist(), data.labels.tolist()) == (who.tolist(), LABELS[:8].tolist() * 5)
    assert data.info["account"]["row"]["left_out"]["its key is in no other table"]["count"] == 1


def test_keys_that_disagree_or_that_one_table_lacks_are_refused(table, load, follow):
    table("colour.csv", id=[f"a{n}" for n in NUMBERS], red=RED, label=LABELS)
    table("shape.csv", id=[f"b{n}" for n in NUMBERS], area=AREA)
    assert_paired(follow("line by line"))
    table("shape.csv", id=[f"a{n}" for n in NUMBERS[ORDER]], area=AREA[ORDER])
    table("size.csv", mass=RED)
    with pytest.raises(DataError, match="size lacks that column"):
        load()


def test_wide_tables_of_two_splits_are_a_view_each(table, load):
    genes = [f"{stem}-{number}" for stem in ("mir", "let", "ebv") for number in RANDOM.permutation(999)[:15]]
    for split, rows in (("tr", 12), ("te", 5)):
        for view in "12":
            table(f"{view}_{split}.csv", **dict(zip(genes, RANDOM.normal(size=(45, rows)), strict=True)))
        table(f"labels_{split}.csv", "".join(f"{n % 2:.18e}\n" for n in range(rows)))
    data = load()
    assert {name: view.shape for name, view in data.views.items()} == {"1": (17, 45), "2": (17, 45)}
    assert (data.classes.tolist(), np.bincount(data.split).tolist()) == ([0, 1], [12, 0, 5])


def drive(table, clock, cuts):
    table("drive.csv", **clock, ax=RANDOM.normal(size=2000))
    table("labels.csv", recording="drive.csv", start=cuts[:-1], end=cuts[1:], label=["tar", "snow"])


@pytest.mark.parametrize(
    ("clock", "cuts"),
    [
        ({"time": TIME}, ["0:00", "1:30", "3:20"]),
        ({"time": TIME + 60}, ["0:00:00", "0:01:30.0", ""]),
        ({"time": TIME + 60}, [60, 150, 260]),
        ({"time": TIME + 60}, [0, 90, 200]),
        ({"time_ms": 100 * np.arange(2000)}, [0, 90_000, 200_000]),
        ({"time_ms": 100 * np.arange(2000)}, [0, 90, 200]),
        ({"time_ns": 10**8 * np.arange(2000) + 1_700_000_000_000}, [17 * 10**11, 179 * 10**10, 19 * 10**11]),
        ({"time": TIME + 1_711_015_200}, ["10:00:00", "10:01:30", "10:03:20"]),
        ({"time": TIME + 1_711_015_200}, [f"2024-03-21 10:0{t}" for t in ("0:00", "1:30", "3:20")]),
        ({"time": TIME + 1_711_015_200}, [1_711_015_200_000 + 1000 * t for t in (0, 90, 200)]),
    ],
)
def test_intervals_are_read_in_the_way_that_fits(clock, cuts, table, load):
    drive(table, clock, cuts)
    assert load().labels.tolist() == ["tar"] * 90 + ["snow"] * 110


@pytest.mark.parametrize(
    "times",
    [
        {"onset": 20, "offset": 30},
        {"Begin Time (s)": 20, "End Time (s)": 30},
        {"t0": 20, "t1": 30},
        {"from": "0:20", "duration_ms": 10_000},
    ],
)
def test_intervals_go_by_several_headings(times, table, load):
    table("drive.csv", time=TIME, ax=RANDOM.normal(size=2000))
    table("labels.csv", recording=["drive"], **times, label="snow")
    assert load().labels.tolist() == [None] * 20 + ["snow"] * 10 + [None] * 170


def test_two_columns_that_each_repeat_are_one_key(table, load):
    plot, repeat = np.divmod(np.arange(N), 4)
    table("colour.csv", plot=plot, rep=repeat, red=RED, label=LABELS)
    table("shape.csv", plot=plot[ORDER], rep=repeat[ORDER], area=AREA[ORDER])
    assert_paired(data := load())
    assert len(data.views) == 2


def test_a_table_without_a_header_is_never_read_shifted_or_among_headed_ones(table, load, folder):
    trained = load(
        table("old.csv", "".join(f"{a},{b},{c}\n" for a, b, c in zip(LABELS, RED, AREA, strict=True)))
    )
    with pytest.raises(DataError, match="lacks column 3"):
        load(table("new.csv", "0.5,1.5\n0.1,0.2\n"), **trained.info["reader"])
    text = table("logs/a.csv", time=TIME[:60], ax=RANDOM.normal(size=60)).read_text()
    table("logs/b.csv", text.partition("\n")[2])
    with pytest.raises(DataError, match=r"b\.csv lacks the header"):
        load(folder / "logs")


def test_intervals_that_fit_twice_or_never_are_refused(table, load, follow):
    drive(table, {"time": TIME + 60}, [70, 150, 190])
    assert follow("own clock").labels.tolist() == [None] * 10 + ["tar"] * 80 + ["snow"] * 40 + [None] * 70
    assert follow("recording's start").labels[149:151].tolist() == ["tar", "snow"]
    drive(table, {"time": TIME}, [5000, 5090, 5200])
    with pytest.raises(DataError, match=r'run from 5000 to 5200 s, but "drive" lasts 199\.9 s'):
        load()
    drive(table, {"time": TIME}, [0, 90, 9999])
    assert follow("recording's start").labels.tolist() == ["tar"] * 90 + ["snow"] * 110


@pytest.mark.parametrize(("name", "column"), [("labels.csv", "recording"), ("index.csv", "file")])
def test_a_table_beside_the_recordings_gives_people_and_the_split(name, column, table, load):
    files = [f"r{n}.csv" for n in range(4)]
    for file in files:
        table(file, time=TIME[:10], ax=RANDOM.normal(size=10))
    told = {"label": list("abab"), "subject": ["Ann", "ann", "Bob", "Cy"], "split": ["train"] * 3 + ["Test"]}
    table(name, **{column: files}, **told, remark="fine")
    data = load()
    assert [c.tolist() for c in (data.labels, data.group, data.split)] == [
        list("abab"),
        ["Ann", "Ann", "Bob", "Cy"],
        [0, 0, 0, 2],
    ]
    assert data.info["account"]["column"]["left_out"]["in a table of labels"]["names"] == ["remark"]


def test_sensors_are_told_apart_by_the_part_of_the_name_that_goes_with_their_columns(table, load):
    for take, lift in enumerate(["curl", "curl", "press"]):
        for sensor, unit, step in (("Accel_12.5Hz", "g", 80), ("Gyro_25Hz", "deg/s", 40)):
            times = 1_709_283_600_000 + 10**6 * take + np.arange(0, 2000, step)
            axes = {f"{axis} ({unit})": RANDOM.normal(size=len(times)) for axis in "xyz"}
            table(f"{lift}/Band_0{take}.1{take}_{sensor}_1.0.csv", **{"epoch (ms)": times}, **axes)
    data = load()
    assert {name: view.shape for name, view in data.views.items()} == {
        "accel": (6, 12, 3),
        "gyro": (6, 25, 3),
    }
    assert data.present.all()


def test_a_folder_of_sensors_is_one_recording_though_two_share_a_column(table, load):
    columns = {
        "power": "level volts",
        "radio": "level dbm",
        "air": "humidity",
        "board": "heat",
        "imu": "ax ay",
    }
    for name, names in columns.items():
        table(f"{name}.csv", time=TIME[:20], **{column: RANDOM.normal(size=20) for column in names.split()})
    assert load().present.tolist() == [[True, True]] * 5


def test_a_slow_sensor_alone_closes_no_window(table, load):
    table("imu.csv", time=TIME[:22], ax=RANDOM.normal(size=22))
    table("air.csv", time=[0, 1, 2], humidity=[40, 44, 41])
    assert load().present.tolist() == [[True, True]] * 2


def test_files_that_may_be_sensors_or_recordings_are_asked_about(table, follow):
    for name, column in (("left", "force"), ("right", "force"), ("air", "humidity")):
        table(f"{name}.csv", time=TIME[:20], **{column: RANDOM.normal(size=20)})
    assert follow("each folder").present.tolist() == [[True, True]] * 3
    assert len(set(follow("by itself").sequence)) == 3


def test_the_advice_on_folders_gives_labels_people_and_sensors(table, follow):
    for path in (f"{who}/{what}/{n}" for who in ("ann", "bob") for what in ("sit", "walk") for n in "12"):
        for sensor, column in (("imu", "ax"), ("motor", "current")):
            table(f"{path}_{sensor}.csv", time=TIME[:10], **{column: RANDOM.normal(size=10)})
    data = follow("are sit, walk")
    assert (set(data.labels), set(data.group), data.present.shape) == (
        {"sit", "walk"},
        {"ann", "bob"},
        (2, 8),
    )


def test_copies_of_a_recording_are_passed_over_in_any_form(folder, table, load):
    frame = pd.DataFrame({"time": TIME[:20], "ax": RED[:20]})
    for name in ("r0.csv", "Copy of r0.csv", "r0.csv.gz", "r0_copy.txt"):
        frame.to_csv(folder / name, index=False)
    data = load()
    assert (len(data), len(data.info["skipped"])) == (2, 3)
