import array
import io
import struct
from types import SimpleNamespace as Message

import numpy as np
import pytest
from PIL import Image

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.messages import decode, header_stamp_ns, image_pixels, scan_ranges

RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def image(pixels, encoding, padding=0):
    """As rclpy gives it, with `data` an array.array."""
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    return Message(
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=pixels.dtype.byteorder == ">",
        step=rows.shape[1],
        data=array.array("B", rows.tobytes()),
    )


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (image(RGB, "rgb8", padding=2), RGB),
        (image(RGB[..., ::-1].copy(), "bgr8"), RGB),
        (image(RGB[..., [2, 1, 0, 0]].copy(), "bgra8"), RGB),
        (image(RGB[..., 0].copy(), "mono8"), RGB[..., 0]),
        (image(np.array([[1, 3000]], ">u2"), "16UC1"), [[1, 3000]]),
        (image(np.array([[1.5, np.nan, np.inf, -np.inf]], "f4"), "32FC1"), [[1500, 0, 0, 0]]),
        (image(np.array([[30, 20], [20, 10]], "u1"), "bayer_bggr8"), [[[10, 20, 30]]]),
        (image(np.array([[[90, 81], [240, 81]]], "u1"), "yuv422"), [[[254, 0, 0]] * 2]),
        (image(np.array([[[81, 90], [81, 240]]], "u1"), "yuyv"), [[[254, 0, 0]] * 2]),
        (Message(format="rgb8; png compressed bgr8", data=png(RGB)), RGB),
        (
            Message(
                format="32FC1; compressedDepth png",
                data=struct.pack("<iff", 0, 10100, -1009) + png(np.array([[4041, 0]], "u2")),
            ),
            [[2000, 0]],
        ),
    ],
)
def test_images_decode(message, expected):
    np.testing.assert_array_equal(image_pixels(message), expected)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (image(RGB, "rgb32"), "encoding"),
        (image(RGB, "rgba8"), "cut short"),
        (Message(**vars(image(RGB, "rgb8")) | {"height": 10**9}), "64,000,000 pixels"),
        (Message(format="png", data=png(RGB)[:60]), "damaged"),
        (Message(format="16UC1; compressedDepth rvl", data=b""), "rvl"),
        (image(np.ones((2, 2), "u2"), "16UC1"), "is depth, but the view is colour"),
    ],
)
def test_a_bad_image_names_its_cause(message, cause):
    with pytest.raises(DataError, match=cause):
        decode(message, "colour", (2, 2, 3))


def test_scans_go_by_angle_and_invalid_returns_are_zero():
    def scan(ranges, start, step):
        return Message(ranges=ranges, angle_min=start, angle_increment=step, range_min=0.1, range_max=9)

    quarter = np.pi / 2
    assert scan_ranges(scan([1, 2, 3], -quarter, quarter), 4).tolist() == [2, 3, 0, 1]
    assert scan_ranges(scan([3, 2, 1], quarter, -quarter), 4).tolist() == [2, 3, 0, 1]
    assert scan_ranges(scan([np.nan, np.inf, 0.05, 4], 0, quarter), 4).tolist() == [0, 0, 0, 4]
    assert np.isnan(decode(scan([], 0, 1), "vector", (4,))).all()


def test_fields_go_by_name_and_invalid_ones_are_nan():
    joints = Message(name=["right", "left"], velocity=array.array("d", [2, 1]))
    fields = ["velocity.left", "velocity.0", "velocity.tail"]
    np.testing.assert_array_equal(decode(joints, "series", (1, 3), fields), [1, 2, np.nan])
    imu = Message(angular_velocity=Message(x=1.0), angular_velocity_covariance=np.full(9, -1.0))
    assert np.isnan(decode(imu, "series", (1, 1), ["angular_velocity.x"])).all()
    lost = Message(latitude=42.0, status=Message(status=-1))
    assert np.isnan(decode(lost, "series", (1, 1), ["latitude"])).all()
    with pytest.raises(DataError, match="no number at"):
        decode(imu, "series", (1, 1), ["twist.x"])


def test_header_stamps_keep_every_digit():
    stamps = Message(sec=1_700_000_000, nanosec=1), Message(secs=2, nsecs=3), Message(sec=0, nanosec=0)
    found = [header_stamp_ns(Message(header=Message(stamp=stamp))) for stamp in stamps]
    assert found == [1_700_000_000_000_000_001, 2_000_000_003, None]
    assert header_stamp_ns(Message()) is None


def test_rclpys_bytes_are_the_numbers_that_a_bag_gives():
    message = Message(level=b"1", data=[b"\x07", b"\xf0"])
    assert decode(message, "series", (), ["level", "data.0", "data.1"]).tolist() == [49, 7, -16]


@pytest.mark.parametrize(("found", "wanted"), [(np.inf, 4), (-np.inf, 0.25), (1.5, 1.5), (np.nan, np.nan)])
def test_a_range_finders_infinities_become_its_limits(found, wanted):
    message = Message(range=found, min_range=0.25, max_range=4.0)
    np.testing.assert_array_equal(decode(message, "series", (), ["range"], True), [wanted])
    np.testing.assert_array_equal(decode(message, "series", (), ["range"]), [found])


@pytest.mark.parametrize("range_max", [np.inf, 0.0, np.nan])
def test_without_a_longest_range_open_space_is_as_far_as_the_furthest_return(range_max):
    scan = Message(
        ranges=[2, np.inf, 7, -np.inf],
        angle_min=0,
        angle_increment=np.pi / 2,
        range_min=0.5,
        range_max=range_max,
    )
    assert scan_ranges(scan, 4, range_limits=True).tolist() == [2, 7, 7, 0.5]
