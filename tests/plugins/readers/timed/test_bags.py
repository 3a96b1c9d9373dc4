import re

import numpy as np
import pytest
from rosbags import rosbag2

from fusion_engine.basics.errors import DataError, FusionWarning
from fusion_engine.components import create
from fusion_engine_plugins.readers.timed.bag_opening import zstd

S = 10**9
NOW = 1_700_000_000 * S
TICKS = [(step, NOW + step * S // 10) for step in range(30)]


@pytest.mark.parametrize("name", ["a.bag", "a_sqlite", "a_mcap"])
def test_every_format_gives_sensors_and_labels(name, bag, load):
    with bag(name) as messages:
        messages.define("acme/msg/Wheel", "uint8 MODE=1\nfloat32 current\nuint32 counter\nfloat64 heading")
        for step, stamp in TICKS:
            messages.imu(stamp + 10**7, step, stamp)
            messages.add("/wheel", stamp + 10**7, "acme/Wheel", -step, step, 1.0)
            if not 10 <= step < 20:
                messages.image("/camera/image_raw", stamp, step)
        messages.image("/thermal", NOW, 0, "64FC9")
        messages.add("/terrain", NOW, "std_msgs/String", "ice")
        messages.add("/terrain", NOW + 2 * S, "std_msgs/String", "snow")
    data = load(image_size=8)
    assert list(data.views) == ["camera", "imu_acc", "imu_gyro", "wheel"]
    assert data.stamp_ns.tolist() == [NOW + S, NOW + 2 * S, NOW + 3 * S]
    assert data.views["imu_acc"][:][..., 0].ravel().tolist() == list(range(30))
    assert data.views["wheel"][:].ravel().tolist() == list(range(0, -30, -1))
    assert data.views["camera"].shape == (3, 8, 12)
    assert data.views["camera"][:][:, 0, 0].tolist() == [9, 0, 29]
    assert data.views["camera"].present.tolist() == [True, False, True]
    assert data.labels.tolist() == ["ice", "ice", "snow"]
    notes = " ".join(data.info["notes"])
    assert all(word in notes for word in ("orientation", "counter", "heading", "64FC9"))


def test_left_out_fields_and_any_label_topic_can_be_named(bag, load):
    with bag("a.bag") as messages:
        for step, stamp in TICKS:
            messages.imu(stamp, step)
            messages.image("/camera", stamp, step)
            messages.add("/mode", stamp, "std_msgs/Int32", step // 10)
    views = {"turn": {"sources": {"/imu/data": "orientation"}}, "eye": "/camera"}
    data = load(views=views, label="/mode", length_s=1, hop_s=1)
    assert (list(data.views), data.labels.tolist()) == (["turn", "eye"], [0, 1, 2])
    assert dict(zip(data.views["turn"].spec.channels, data.views["turn"][0][0], strict=True))["w"] == 1
    with pytest.raises(DataError, match="/imu/dta"):
        load(views={"turn": "/imu/dta"})


@pytest.mark.parametrize("start_ns", [None, 5 * S])
def test_a_topic_on_another_clock_goes_by_arrival(start_ns, bag, load):
    with bag("a.bag") as messages:
        for step, stamp in TICKS:
            messages.imu(stamp, step, 0 if step == 7 else stamp)
            messages.imu(stamp, step, start_ns + stamp - NOW if start_ns else 0, topic="/arm")
    with pytest.warns(FusionWarning, match=r"/arm is stamped on another clock, -1,[\d,]+\.0 s"):
        data = load()
    assert np.array_equal(data.views["arm_acc"][:], data.views["imu_acc"][:])
    assert data.views["imu_acc"][:][..., 0].ravel().tolist() == list(range(30))
    assert data.views["arm_acc"].spec.origin["clock"] == "received"


@pytest.mark.parametrize("name", ["a.bag", "a_sqlite", "a_mcap"])
def test_a_bag_that_was_cut_short_is_named(name, bag, load, folder):
    with bag(name) as messages:
        for step, stamp in TICKS:
            messages.imu(stamp, step)
    (file,) = (file for file in folder.rglob("a*") if file.is_file())
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(DataError, match=f"{name} can't be read.*reindex"):
        load()


def test_a_damaged_frame_names_its_topic_and_number(bag, load):
    with bag("a.bag") as messages:
        for step, stamp in TICKS:
            messages.image("/camera", stamp, step, "rgb8" if step == 19 else "mono8")
    with pytest.raises(DataError, match=r"a\.bag: /camera, message 20: The image is cut short"):
        load()


def test_joints_that_the_first_message_lacks_are_kept(bag, load):
    with bag("a.bag") as messages:
        for step, stamp in TICKS:
            for delay, joint, speed in ((0, "wheel", step % 7), (10**6, "arm", -(step % 5))):
                parts = [joint], np.zeros(1), np.array([speed], float), np.zeros(0)
                messages.add(
                    "/joints", stamp + delay, "sensor_msgs/JointState", messages.header(stamp + delay), *parts
                )
    (view,) = load().views.values()
    assert view.spec.channels == ("arm", "wheel")
    assert view[:].reshape(30, 2).tolist() == [[-(step % 5), step % 7] for step in range(30)]


def test_a_laser_keeps_far_near_and_invalid_apart(bag, load):
    ranges = np.float32([np.inf, -np.inf, np.nan, 3]).repeat(90)
    with bag("a.bag") as messages:
        for _, stamp in TICKS:
            layout = 0, 2 * np.pi, np.pi / 180, 0, 0, 0.25, 12
            messages.add(
                "/scan", stamp, "sensor_msgs/LaserScan", messages.header(stamp), *layout, ranges, ranges[:0]
            )
    view = load().views["scan"]
    np.testing.assert_array_equal(view[0][45::90], [12, 0.25, np.nan, 3])
    assert view.spec.origin["range_limits"]
    assert load(**create("reader", "rosbag").format_1_options).views["scan"][0][45::90].tolist() == [
        0,
        0,
        0,
        3,
    ]


def test_the_pieces_of_a_split_bag_are_one_recording(bag, table, load):
    for name, start_s in (("x_0", 0), ("x_1", 3), ("x_2", 6), ("x_3", 600)):
        with bag(f"{name}.bag") as messages:
            for step, stamp in TICKS:
                messages.imu(stamp + start_s * S, step + 10 * start_s)
                messages.image("/camera", stamp + start_s * S, step + start_s // 3)
    data = load()
    assert data.sequence.tolist() == ["x_0"] * 9 + ["x_3"] * 3
    assert data.views["imu_acc"][:9][..., 0].ravel().tolist() == list(range(90))
    assert data.views["camera"][:9][:, 0, 0].tolist() == [9, 19, 29, 10, 20, 30, 11, 21, 31]
    table("labels.csv", recording=[f"x_{n}.bag" for n in range(4)], label=list("abab"))
    data = load()
    assert (data.labels[::3].tolist(), data.group[:9].tolist()) == (list("abab"), ["x_0"] * 9)
    assert "x_0" not in data.group[9:]


@pytest.mark.parametrize("name", ["a_sqlite", "a_mcap"])
def test_a_ros_2_bag_opens_whatever_its_folder_or_packing(name, bag, load, folder):
    with bag(name) as messages:
        for step, stamp in TICKS:
            messages.imu(stamp, step)
    expected = load().views["imu_acc"][:]
    renamed = (folder / name).rename(folder / "run1.bag")
    metadata = renamed / "metadata.yaml"
    metadata.write_text(re.sub("storage_identifier: .*", 'storage_identifier: ""', metadata.read_text()))
    (file,) = renamed.glob("a_*")
    packed = folder.parent / f"{file.name}.zstd"
    packed.write_bytes(zstd.compress(file.read_bytes()))
    for source in (folder, renamed, packed):
        np.testing.assert_array_equal(load(source).views["imu_acc"][:], expected)


def test_a_topic_that_cannot_be_understood_is_listed_and_spoils_nothing(bag, load, folder):
    with bag("a_mcap") as messages:
        for step, stamp in TICKS:
            messages.imu(stamp, step)
    with rosbag2.Writer(folder.parent / "b", version=9, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
        odd = {"msgdef": "int64 a\n---\nint64 sum", "rihs01": "RIHS01_" + "0" * 64}
        for topic, kind in {"/add/_service_event": "acme/srv/Add_Event", "/odd": "acme/msg/Odd"}.items():
            writer.write(writer.add_connection(topic, kind, **odd), NOW, b"\0\1\0\0")
        imu = writer.add_connection("/imu/data", "sensor_msgs/msg/Imu", typestore=messages.store)
        for stamp, _, message in messages.entries:
            writer.write(imu, stamp, messages.store.serialize_cdr(message, imu.msgtype))
    data = load(folder.parent / "b")
    np.testing.assert_array_equal(data.views["imu_acc"][:], load().views["imu_acc"][:])
    topics, rows = (data.info["account"][unit] for unit in ("topic", "row"))
    assert sorted(n for entry in topics["left_out"].values() for n in entry["names"]) == [
        "/add/_service_event",
        "/odd",
    ]
    assert (topics["total"], rows["total"], rows["used"]["readings in windows"]["count"]) == (3, 32, 30)
