"""Point clouds: their row, their message, and the ways in."""

import struct
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from fusion_engine import FusionClassifier, PointCloud, write_store
from fusion_engine.basics.cloud_shape import PARTS, WIDTH
from fusion_engine.basics.errors import DataError
from fusion_engine.basics.packed_messages import cloud_of
from fusion_engine.components.importing import import_data
from fusion_engine.data.arrays import as_dataset
from tests.sensors.made_up import sweep


def part(row, name):
    return dict(zip(PARTS, np.split(row[:WIDTH], np.cumsum([*PARTS.values()])[:-1]), strict=True))[name]


@pytest.mark.parametrize("count", [1, 2, 13, 500, 40_000])
def test_order_repeats_and_padding_change_nothing(count):
    random = np.random.default_rng(count)
    points = sweep(random, count)
    padding = np.array([[np.nan] * 4, [0, 0, 0, 5], [1, np.inf, 1, 1]]).repeat(count, 0)
    row = PointCloud(points).row()
    assert np.isfinite(row).all()
    for other in (points, np.tile(points, (3, 1)), np.vstack([points, padding])):
        np.testing.assert_array_equal(PointCloud(random.permutation(other)).row(), row)


def test_a_denser_sweep_of_one_scene_is_nearer_than_another_scene():
    random = np.random.default_rng(0)
    scene, denser, other = (
        PointCloud(sweep(random, n, box_m=m)).row() for n, m in ((3000, 2), (99_000, 2), (3000, 3))
    )
    for name in ("plane", "profile"):
        apart = [np.abs(part(row, name) - part(scene, name)).mean() for row in (denser, other)]
        assert apart[0] < apart[1] / 3


@pytest.mark.parametrize("size_m", [0.04, 4])
@pytest.mark.parametrize("tilt", [20, 70])
def test_a_ball_on_a_plane_is_measured_at_any_size_and_tilt(size_m, tilt):
    random = np.random.default_rng(0)
    ball = random.normal(size=(1500, 3))
    ball = ball / np.linalg.norm(ball, axis=1, keepdims=True) + [0, 0, 1]
    plane = random.uniform([-3, -3, 0], [3, 3, 0.01], (1500, 3))
    scene = np.vstack([ball[ball[:, 2] > 0.8], plane]) - [9, 0, 9]
    row = PointCloud(Rotation.from_euler("xy", [tilt, 10], degrees=True).apply(size_m * scene)).row()
    np.testing.assert_allclose(part(row, "sphere"), size_m, rtol=0.03)
    assert part(row, "profile")[1] == pytest.approx(2 * size_m, rel=0.02)


@pytest.mark.parametrize(
    "points", [np.ones((50, 3)), np.arange(1, 151).reshape(50, 3), np.c_[np.eye(40)[:, :2], np.ones(40)]]
)
def test_a_point_a_line_and_a_plane_are_described(points):
    assert np.isfinite(PointCloud(points).row()).all()


def message(points, order="<", codes="fffH", height=1, row_padding=0, **changes):
    """Pack points by the message's definition, with the fields out of order and holes between them."""
    offsets, types = [16, 0, 32, 9], {"h": 3, "H": 4, "i": 5, "f": 7, "d": 8}
    width, data = len(points) // height, bytearray()
    for number, point in enumerate(points, 1):
        cell = bytearray(b"\xff" * 43)
        for value, code, offset in zip(point, codes, offsets, strict=True):
            struct.pack_into(order + code, cell, offset, value if code in "fd" else int(value))
        data += cell + b"\xff" * row_padding * (number % width == 0)
    named = zip(("x", "y", "z", "intensity"), offsets, codes, strict=True)
    fields = [
        SimpleNamespace(name=name, offset=at, datatype=types[code], count=1) for name, at, code in named
    ]
    sizes = {"height": height, "width": width, "point_step": 43, "row_step": 43 * width + row_padding}
    return SimpleNamespace(
        **{"fields": fields[::-1], "is_bigendian": order == ">", "data": bytes(data), **sizes, **changes}
    )


POINTS = np.arange(1.0, 25).reshape(6, 4) * [1, -1, 1, 1]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("codes", ["fffH", "dddf", "hiif"])
@pytest.mark.parametrize(("height", "row_padding"), [(1, 0), (2, 5)])
def test_a_message_is_read_by_its_fields(order, codes, height, row_padding):
    np.testing.assert_array_equal(cloud_of(message(POINTS, order, codes, height, row_padding)).points, POINTS)


def test_a_messages_invalid_points_are_ignored_whatever_it_claims():
    holed = np.vstack([POINTS, [[np.nan, 1, 1, 1], [0, 0, 0, 0]]])
    np.testing.assert_array_equal(cloud_of(message(holed, is_dense=True)).row(), PointCloud(POINTS).row())
    assert cloud_of(message(holed[6:])).is_empty
    assert cloud_of(message(POINTS, width=0, fields=[], data=b"")).is_empty


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"data": bytes(100)}, "cut short"),
        ({"height": 2, "row_step": 50}, "cut short"),
        ({"point_step": 34}, '"z" ends past'),
        ({"fields": [SimpleNamespace(name="range")]}, "needs x, y and z"),
        ({"width": 10**9}, "Thin it"),
    ],
)
def test_a_message_that_breaks_its_definition_is_refused(changes, words):
    with pytest.raises(DataError, match=words):
        cloud_of(message(POINTS, **changes))


@pytest.fixture(scope="module")
def scenes():
    random = np.random.default_rng(0)
    ragged = [sweep(random, random.integers(150, 250), box_m=1 + 2 * (k % 2)) for k in range(40)]
    padded = np.stack([np.pad(x, ((0, 250 - len(x)), (0, 0)), constant_values=np.nan) for x in ragged])
    return ragged, padded, np.arange(40) % 2


def test_every_way_in_gives_the_same_rows(scenes, tmp_path):
    ragged, padded, labels = scenes
    wanted = np.stack([PointCloud(points).row() for points in ragged])
    np.savez(tmp_path / "a.npz", view_lidar=np.nan_to_num(padded), view_front=padded, y=labels)
    found = [
        as_dataset({"front": list(map(PointCloud, padded))}).views["front"],
        as_dataset({"lidar": ragged}).views["lidar"],
        as_dataset({"cloud": padded}, channels_first=None).views["cloud"],
        write_store(tmp_path / "a.zarr", {"front": padded}, kinds={"front": "points"}).views["front"],
        import_data(tmp_path / "a.npz", tmp_path / "b.zarr").views["lidar"],
        import_data(tmp_path / "a.npz", tmp_path / "c.zarr", {"points": ["front"]}).views["front"],
    ]
    for view in found:
        assert view.spec.kind == "points"
        np.testing.assert_array_equal(view[:], wanted)
    assert as_dataset({"lidar": padded}, channels_first={"lidar": False}).views["lidar"].spec.kind == "series"
    assert as_dataset({"cloud_cover": padded}, channels_first=None).views["cloud_cover"].spec.kind == "series"
    with pytest.raises(DataError, match=r"PointCloud\(points\)"):
        as_dataset({"front": ragged})
    with pytest.raises(DataError, match='Did you mean "front"'):
        import_data(tmp_path / "a.npz", tmp_path / "d.zarr", {"points": ["frnt"]})


def test_a_model_takes_clouds_in_any_form_and_without_their_intensity(scenes):
    ragged, padded, labels = scenes
    model = FusionClassifier(learner="kernel", random_state=0).fit({"lidar": ragged[:30]}, labels[:30])
    wanted = model.predict_proba({"lidar": ragged[30:]})
    assert wanted.argmax(1).tolist() == labels[30:].tolist()
    np.testing.assert_allclose(model.predict_proba({"lidar": padded[30:]}), wanted)
    np.testing.assert_allclose(model.predict_proba({"lidar": ragged[30:31]}), wanted[:1], atol=1e-5)
    assert model.predict({"lidar": padded[30:, :, :3]}).tolist() == labels[30:].tolist()
    assert model.assess({"lidar": [None, ragged[0], np.zeros((0, 4))]}).status["lidar"].tolist() == [
        "missing",
        "ok",
        "missing",
    ]


def test_a_frames_columns_go_by_name_and_masked_points_are_padding():
    points = sweep(np.random.default_rng(0))
    frame = pd.DataFrame(points, columns=["X", "Y", "Z", "intensity"]).assign(ring=3).iloc[:, ::-1]
    masked = np.ma.masked_equal(np.vstack([points, np.full((9, 4), 77, np.float32)]), 77)
    for other in (frame, masked):
        np.testing.assert_array_equal(PointCloud(other).row(), PointCloud(points).row())
