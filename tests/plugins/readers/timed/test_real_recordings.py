"""Every public table and bag imports to the values that csv, rosbags and Pillow read directly."""

import csv
import io
from collections import defaultdict
from operator import attrgetter

import numpy as np
import pytest
from PIL import Image
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from fusion_engine.basics.errors import DataError
from fusion_engine.components import create

S = 10**9


def read_csv(path, names):
    with path.open() as file:
        return np.array([[row[name] for name in names] for row in csv.DictReader(file)])


def read_bag(path, topics):
    found = defaultdict(list)
    with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as bag:
        for link, _, raw in bag.messages([link for link in bag.connections if link.topic in topics]):
            found[link.topic].append(bag.deserialize(raw, link.msgtype))
    return found


def assert_nearest(rows, ends_ns, stamps_ns, values):
    """Each step holds the reading of its window that is nearest to it."""
    for row, end in zip(rows, ends_ns, strict=True):
        inside = (stamps_ns >= end - S) & (stamps_ns < end)
        away = np.abs((stamps_ns[inside] - end + S) - np.arange(len(row))[:, None] * S / len(row))
        is_held = (row[:, None] == values[inside].astype(np.float32)).all(axis=2)
        assert (is_held & (away <= away.min(axis=1, keepdims=True) + 2)).any(axis=1).all()


def test_terrain_runs(real_data, load):
    root = real_data / "temporal/raw/boreal"
    data = load(root)
    views = {"imu_acc": "ax ay az", "imu_gyro": "wx wy wz", "pro_cur": "curL curR", "pro_vel": "velL velR"}
    assert (list(data.views), len(set(data.sequence))) == (list(views), 6)
    for name in set(data.sequence):
        terrain, run = name.split("/")
        assert set(data.labels[data.sequence == name]) == {terrain}
        for view, columns in views.items():
            direct = read_csv(root / terrain / f"{view[:3]}_{run}.csv", ["time", *columns.split()]).astype(
                float
            )
            rows = (data.sequence == name) & data.views[view].present
            assert rows.sum() >= int(direct[-1, 0])
            assert_nearest(
                data.views[view][rows], data.stamp_ns[rows], np.rint(direct[:, 0] * S), direct[:, 1:]
            )


def test_phone_and_watch(real_data, load):
    root = real_data / "temporal/raw/phone_watch"
    data = load(root)
    assert list(data.views) == ["sp_acc", "sp_gyro", "sw_acc", "sw_gyro"]
    assert (set(data.group), len(set(data.sequence)), len(data.classes)) == ({"s01", "s02"}, 6, 5)
    assert data.present.all()
    for name, readings in create("reader", "table").readings([root], [v.spec for v in data.views.values()]):
        readings = list(readings)
        for view in data.views:
            file = root / f"{name}_{view[:2]}.csv"
            direct = read_csv(file, [f"{axis}_{view[3:]}" for axis in "xyz"]).astype(float).astype(np.float32)
            times, labels = read_csv(file, ["timestamp", "label"]).T
            stamps = times.astype(np.int64) * 10**6
            assert [stamp for stamp, of, _ in readings if of == view] == stamps.tolist()
            assert np.array_equal([value for _, of, value in readings if of == view], direct)
            for row in np.flatnonzero(data.sequence == name):
                inside = (stamps >= data.stamp_ns[row] - S) & (stamps < data.stamp_ns[row])
                assert (data.views[view][row][:, None] == direct[inside]).all(axis=2).any(axis=1).all()
                assert data.labels[row] in labels[inside]


@pytest.mark.parametrize(
    ("path", "rows", "views", "left_out"),
    [
        ("ros1_husky/test1.bag", 395, 4, "latitude"),
        ("ros2_mcap_car", 74, 2, "utm_easting"),
        ("ros2_mcap_car/going_in_circles1_0.mcap", 74, 2, "orientation"),
        ("ros2_sqlite_turtlebot3", 35, 6, "/sensor_state"),
    ],
)
def test_robot_bags(path, rows, views, left_out, real_data, load):
    data = load(real_data / "bags" / path)
    assert data.present.shape == (views, rows)
    assert data.present.all()
    assert left_out in " ".join(data.info["notes"])
    direct = read_bag(real_data / "bags" / path, {view.spec.origin["topic"] for view in data.views.values()})
    for view in data.views.values():
        messages, fields = direct[view.spec.origin["topic"]], view.spec.origin["fields"]
        stamps = np.array([m.header.stamp.sec * S + m.header.stamp.nanosec for m in messages])
        if fields:
            values = [m.velocity if "joint" in fields[0] else attrgetter(*fields)(m) for m in messages]
            assert_nearest(view[:], data.stamp_ns, stamps, np.array(values))
            continue
        for row, end in zip(view[:], data.stamp_ns, strict=True):
            scan = messages[np.flatnonzero(stamps < end)[-1]]
            rays = np.rint((np.radians(np.arange(10, 350)) - scan.angle_min) / scan.angle_increment).astype(
                int
            )
            seen = (rays >= 0) & (rays < len(scan.ranges))
            np.testing.assert_array_equal(row[10:350][seen], scan.ranges[rays[seen]])


@pytest.mark.parametrize(("name", "views"), [("raw", 4), ("compressed", 4), ("compressedDepth", 1)])
def test_camera_bags(name, views, real_data, load):
    path = real_data / f"bags/ros1_spot_images/{name}.bag"
    data = load(path, image_size=480)
    assert len(data.views) == views
    for view in data.views.values():
        ((message,),) = read_bag(path, {view.spec.origin["topic"]}).values()
        if name == "raw":
            direct = message.data.view(view.spec.dtype).reshape(view.spec.shape)
        else:
            direct = Image.open(io.BytesIO(message.data[12 * (name == "compressedDepth") :].tobytes()))
        assert np.array_equal(view[view.present], [direct])


@pytest.mark.parametrize(("name", "cause"), [("matcher", "early form"), ("splitter", r"old bag format 1\.2")])
def test_old_bags_name_the_file_and_the_cause(name, cause, real_data, load):
    with pytest.raises(DataError, match=rf"{name}_demo\.bag.*{cause}"):
        load(real_data / f"bags/ros1_old/laser_scan_{name}_demo.bag")
