import numpy as np
import pytest

from fusion_engine.basics.errors import DataError, FusionWarning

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
