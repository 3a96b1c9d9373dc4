import numpy as np
import pytest

from fusion_engine.basics.errors import DataError, FusionWarning
from fusion_engine.basics.windows import Grid, series_row
from fusion_engine.components import create

S = 10**9
NOW = 1_700_000_000 * S
TIME = np.arange(30) / 10
RAMP = np.arange(30)


def notes(data):
    return " ".join(data.info["notes"])


@pytest.mark.parametrize(
    ("names", "views", "recordings"),
    [
        ("ice/imu_1 ice/pro_1 snow/imu_2 snow/pro_2", "imu_acc pro_vel", {"ice/1": "ice", "snow/2": "snow"}),
        (
            "ice/run1/imu ice/run1/pro snow/run1/imu",
            "imu_acc pro_vel",
            {"ice/run1": "ice", "snow/run1": "snow"},
        ),
        ("imu/a pro/a imu/b pro/b", "imu_acc pro_vel", {"a": None, "b": None}),
        ("imu_4 pro_4", "imu_acc pro_vel", {"4": None}),
        ("walk_1 run_1", "acc", {"walk_1": None, "run_1": None}),
        ("1_phone 1_watch", "phone_acc watch_acc", {"1": None}),
        ("s1/sit/a s2/walk/a", "acc", {"s1/sit/a": "sit", "s2/walk/a": "walk"}),
    ],
)
def test_layouts_need_no_options(names, views, recordings, table, load):
    for name in names.split():
        table(
            f"{name}.csv",
            time=TIME,
            **dict.fromkeys(("velL", "velR") if "pro" in name else ("ax", "ay"), RAMP),
        )
    data = load()
    labels = [None] * len(data) if data.labels is None else data.labels
    assert (list(data.views), dict(zip(data.sequence, labels, strict=True))) == (views.split(), recordings)


def test_a_pattern_settles_what_folders_leave_open(table, load):
    for who in ("ann", "bob"):
        for what in ("sit", "walk"):
            for name in ("a_1", "a_2", "b_1", "b_2"):
                table(f"{who}/{what}/{name}.csv", time=TIME, x=RAMP, y=0)
    with pytest.raises(DataError, match="may be ann, bob or sit, walk"):
        load()
    data = load(files="{group}/{label}/{sensor}_{recording}.csv")
    assert (list(data.views), set(data.group), set(data.labels)) == (
        ["a", "b"],
        {"ann", "bob"},
        {"sit", "walk"},
    )
    assert len(set(data.sequence)) == 8


def test_a_single_folder_is_a_label_when_asked(table, load):
    path = table("ice/a.csv", time=TIME, x=RAMP)
    assert load(path).labels is None
    assert set(load(path, label="folder").labels) == {"ice"}


def test_columns_part_a_file_into_recordings_and_sensors(table, load):
    sensor, subject = np.tile(["acc", "gyro"], 60), np.repeat([1, 2], 60)
    table("a.csv", time=np.tile(TIME.repeat(2), 2), x=np.arange(120), y=0, sensor=sensor, subject=subject)
    data = load()
    assert data.group.tolist() == ["1"] * 3 + ["2"] * 3
    assert data.views["gyro"][:][..., 0].ravel().tolist() == list(range(1, 120, 2))


def test_sensors_that_fill_their_own_lines_keep_their_rates(table, load):
    table("a.csv", time=TIME, speed=RAMP, humidity=["" if i % 5 else i for i in RAMP])
    data = load(length_s=1, hop_s=0.5)
    assert data.views["humidity"][:][..., 0].tolist() == [[i, i + 5] for i in range(0, 25, 5)]
    assert data.stamp_ns.tolist() == [S * i // 2 for i in range(2, 7)]


def test_a_silent_sensor_is_missing_and_rejoins(table, load):
    table("imu.csv", time=TIME, ax=RAMP, ay=0)
    table("pro.csv", time=np.delete(TIME, range(10, 20)), current=1)
    data = load()
    assert data.present.tolist() == [[True] * 3, [True, False, True]]
    origin = data.views["pro_current"].spec.origin
    assert [origin[k] for k in ("rate_hz", "longest_gap_s", "longest_repeat_s")] == pytest.approx(
        [10, 1.1, 2.9]
    )


def test_late_stray_and_broken_readings_are_counted(table, load):
    order = [0, 2, 1, *range(3, 300)]
    stamps = [*(NOW + np.array(order) * S // 100), 0, NOW + 10**6 * S, NOW + 5, ""]
    table("a.csv", timestamp=stamps, ax=[*order, 0, 0, "nan", 0], ay=0)
    with pytest.warns(FusionWarning, match="2 of its 303 readings were discarded"):
        data = load()
    assert data.views["acc"][:][..., 0].ravel().tolist() == list(range(300))
    assert all(
        part in notes(data)
        for part in ("steps back", "(on another clock): 2 rows", "(without a time): 1 row")
    )


@pytest.mark.parametrize(
    ("start_s", "warning"),
    [(0, r'"pro_current" .* -1,700,000,000.0 s .* 30 of its 30'), (1_700_000_037, r"\+37.0 s in")],
)
def test_a_sensor_on_another_clock_is_named_with_its_offset(start_s, warning, table, load):
    table("imu.csv", time=1_700_000_000 + TIME, ax=RAMP, ay=0)
    table("pro.csv", time=start_s + TIME, current=RAMP)
    with pytest.warns(FusionWarning, match=warning):
        data = load()
    assert data.stamp_ns[0] == NOW + S
    assert not data.present.all(axis=0).any()


def test_a_window_takes_the_label_that_lasts_longest(table, load):
    table("a.csv", time=TIME, x=RAMP, label=["sit"] * 13 + ["walk"] * 9 + [""] * 8)
    assert load().labels.tolist() == ["sit", "walk", None]
    assert load(label="none").labels is None


def test_a_table_of_intervals_gives_labels(table, load, folder):
    table("runs/a.csv", time=1_700_000_000 + TIME, x=RAMP)
    table("runs/b.csv", time=1_700_000_100 + TIME, x=RAMP)
    rows = "Recording;Start (s);End (s);Label\na.csv;0;1,2;ice\na;2;;snow\nb;1700000101;1700000102;ice\n"
    expected = ["ice", None, "snow", None, "ice", None]
    assert load(folder / "runs", label_table=table("marks.csv", rows)).labels.tolist() == expected
    table("runs/labels.csv", rows)
    assert load(folder / "runs").labels.tolist() == expected
    table("runs/labels.csv", "recording,label\na,ice\nb,snow\n")
    assert load(folder / "runs").labels.tolist() == ["ice"] * 3 + ["snow"] * 3


def test_recorded_settings_repeat_an_import_and_spare_new_recordings_its_labels(table, load):
    old, new = (table(name, t=TIME, x=RAMP) for name in ("old.csv", "new.csv"))
    settings = load(old, label_table=table("marks.csv", "recording,label\nold,ice\n")).info["reader"]
    assert (load(old, **settings).labels.tolist(), load(new, **settings).labels) == (["ice"] * 3, None)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,0,2,ice\na,1,3,snow\n", "overlap"),
        ("a,2,1,ice\n", "after the start"),
        ("z,0,1,ice\n", "they are a"),
    ],
)
def test_a_bad_table_of_intervals_names_its_cause(rows, cause, table, load):
    table("a.csv", time=TIME, x=RAMP)
    table("labels.csv", "recording,start,end,label\n" + rows)
    with pytest.raises(DataError, match=cause):
        load()


def test_nothing_is_dropped_silently(table, load):
    table("a.csv", time=TIME, x=RAMP)
    table("b.csv", time=TIME[:3], x=1)
    table("c.csv", b"time,x\n\0\1")
    table("empty.csv", "")
    table("people.csv", age=[30, 40])
    with pytest.raises(DataError, match=r"c\.csv is not text.*--skip-bad"):
        load()
    data = load(skip_bad=True)
    assert (len(data), len(data.info["skipped"])) == (3, 3)
    assert "b gave no row" in notes(data)


def test_recorded_settings_fit_a_new_recording_to_the_trained_views(table, load, folder):
    table("old/imu_1.csv", time=TIME, ax=RAMP, ay=-RAMP, wx=0, wy=0, terrain="ice")
    table("old/pro_1.csv", time=TIME, current=RAMP)
    trained = load(folder / "old", length_s=0.5, label="terrain")
    for name in ("imu_9.csv", "renamed.csv"):
        path = table(f"new/{name}", WY=0, AY=-7, extra=1, AX=7, WX=0, Time=np.arange(33) / 11)
        data = load(path, **trained.info["reader"])
        for view in trained.views.values():
            new = data.views[view.spec.name].spec
            assert (new.shape, new.channels, new.window) == (
                view.spec.shape,
                view.spec.channels,
                view.spec.window,
            )
        assert (data.views["imu_acc"][:] == [7, -7]).all()
        assert data.present.tolist() == [[True] * 6, [True] * 6, [False] * 6]


def test_a_file_that_could_be_either_sensor_is_refused(table, load, folder):
    for name in ("phone", "watch"):
        table(f"old/{name}.csv", time=TIME, ax=RAMP, ay=0)
    settings = load(folder / "old").info["reader"]
    assert load(folder / "old/watch.csv", **settings).present[:, 0].tolist() == [False, True]
    with pytest.raises(DataError, match="may be from phone or watch"):
        load(table("new.csv", time=TIME, ax=RAMP, ay=0), **settings)


def test_a_table_and_a_faster_bag_share_views(table, bag, load, folder):
    path = table("ice/a.csv", time=np.arange(200) / 100, az=1, ay=0, ax=np.arange(200))
    with bag("snow/b.bag") as messages:
        for step in range(400):
            messages.imu(NOW + step * S // 200, step / 2)
    for data in (load(), load([path, folder / "snow/b.bag"])):
        assert data.labels.tolist() == ["ice", "ice", "snow", "snow"]
        assert data.views["acc"][:].reshape(400, 3).tolist() == [[i, 0, 1] for i in range(200)] * 2
    sources = {"*": ["ax"], "/imu/data": ["linear_acceleration.x"]}
    data = load(views={"push": {"sources": sources, "channels": ["x"], "rate_hz": 2, "scale": {"*": 2}}})
    assert data.views["push"][:].ravel().tolist() == [0, 100, 200, 300, 0, 50, 100, 150]
    assert len(load(name="rosbag").info["skipped"]) == 1


@pytest.mark.parametrize("name", ["table", "rosbag", "recordings"])
def test_raw_readings_give_the_stored_rows_of_a_generated_sample(name, load, folder):
    reader = create("reader", name)
    reader.write_sample(folder)
    data = load(name=name)
    assert data.info["generated"]
    view = next(iter(data.views.values()))
    recording, readings = next(reader.readings([folder], [view.spec]))
    stamps, _, values = map(np.array, zip(*readings, strict=True))
    grid = Grid.starting(stamps[0], 1.0)
    rows = [series_row(stamps, values, grid.start(k), grid.end(k), 50) for k in range(8)]
    assert np.array_equal(rows, view[data.sequence == recording])


def test_folders_that_each_hold_several_labels_are_people(table, load):
    for who, what in (("ann", "sit"), ("bob", "walk")):
        table(f"{who}/1.csv", time=TIME, x=RAMP, label=what)
    assert load().group is None
    for who, what in (("ann", "walk"), ("bob", "sit")):
        table(f"{who}/2.csv", time=TIME, x=RAMP, label=what)
    assert load().group.tolist() == ["ann"] * 6 + ["bob"] * 6


def test_what_windows_leaves_in_a_folder_is_passed_over(table, load):
    table("ice/a.csv", time=TIME, ax=RAMP)
    clean = len(load())
    for name in ("ice/~$a.csv", "ice/Thumbs.db", "desktop.ini"):
        table(name, b"\x05owner\0")
    assert len(load()) == clean


def test_a_copy_of_a_recording_is_skipped_unless_it_differs(table, load):
    for name in ("a b", "a b - Copy", "a b (1)"):
        table(f"{name}.csv", time=TIME, ax=RAMP)
    table("a b 2.csv", time=TIME, ax=-RAMP)
    data = load()
    assert len(set(data.sequence)) == 2
    assert [line.endswith("is a copy of a b.csv.") for line in data.info["skipped"]] == [True, True]


def test_windows_keep_a_split_column_and_never_span_it(table, load):
    tick = np.arange(200)
    table("a.csv", time=tick / 10, ax=tick, split=np.where(tick < 155, "train", "Test"))
    data = load(length_s=1, hop_s=0.5)
    (readings,) = (view[:] for view in data.views.values())
    assert (readings[data.split == 0].max(), readings[data.split == 2].min()) == (154, 155)
    assert "1 windows that span two splits" in notes(data)
    table("a.csv", time=tick / 10, ax=tick, split=np.where(tick % 5, "train", "test"))
    with pytest.raises(DataError, match="changes within most windows"):
        load()


def test_a_column_that_numbers_the_rows_is_no_view(table, load):
    table("a.csv", nummer=RAMP + 1, sample_no=RAMP[::-1], f_1=RAMP % 3, f_2=RAMP % 4, label=RAMP // 10)
    assert {name: view.spec.shape for name, view in load().views.items()} == {"f": (2,)}


def test_the_spellings_of_a_label_hold_a_window_together(table, load):
    labels = ["Walk"] * 3 + ["walk"] * 3 + ["run"] * 14 + ["walk"] * 10
    table("a.csv", time=np.arange(30) / 10, ax=np.sin(np.arange(30) ** 2), label=labels)
    assert load().labels.tolist() == ["walk", "run", "walk"]
