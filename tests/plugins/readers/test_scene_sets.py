"""Miniatures of NYU Depth V2, SUN RGB-D and ADE20K, in their published formats."""

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from fusion_engine.basics.errors import DataError
from fusion_engine.data.dataset import TEST, TRAIN


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else Image.fromarray(content).save(path)


def test_nyu_depth(tmp_path, frames, save_v73, read, shrunk, became):
    colours, depths = (np.stack(images, -1) for images in zip(*frames[:3], strict=True))
    raw = (depths / 1000).astype(np.float32)
    content = {"images": colours, "rawDepths": raw, "depths": np.where(raw, raw, 9).astype(np.float32)}
    content |= {
        "sceneTypes": ["kitchen", "cafe", "bedroom"],
        "scenes": ["kitchen_0004", "cafe_0001", "bedroom_0002"],
    }
    path = save_v73(tmp_path / "nyu_depth_v2_labeled.mat", content)
    filled = read(path, size=16)
    assert (filled.split, filled.views["depth"][:].min() > 0) == (None, True)
    assert "splits.mat was not found" in filled.info["notes"][0]
    savemat(tmp_path / "splits.mat", {"trainNdxs": np.uint16([[2], [3]]), "testNdxs": np.uint16([[1]])})
    store = read(tmp_path, size=16, depth="raw")
    assert (store.labels.tolist(), store.split.tolist()) == (
        ["kitchen", "others", "bedroom"],
        [TEST, TRAIN, TRAIN],
    )
    assert store.group.tolist() == content["scenes"]
    assert became(store, "variable") == {"not needed for scenes": ["depths"]}
    for view, images in zip(("rgb", "depth"), zip(*frames[:3], strict=True), strict=True):
        np.testing.assert_array_equal(store.views[view], [shrunk(image) for image in images])
    savemat(tmp_path / "other.mat", {"x": 1})
    with pytest.raises(DataError, match="no trainNdxs"):
        read(path, splits=tmp_path / "other.mat")
    with pytest.raises(DataError, match="lacks images"):
        read(tmp_path / "other.mat", name="nyu_depth")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(DataError, match=r"labeled\.mat is damaged"):
        read(tmp_path)


def test_sun_rgbd(tmp_path, frames, read, shrunk, became):
    samples = {
        "kv1/NYUdata/NYU0001": "kitchen",
        "kv2/kinect2data/0001": "idk",
        "realsense/lg/0001": "lab",
        "xtion/sun3ddata/hotel/room1/0001": "bedroom",
        "xtion/sun3ddata/hotel/room1/0002": "bedroom",
    }
    for (name, label), (rgb, depth) in zip(samples.items(), frames, strict=False):
        home = tmp_path / "SUNRGBD" / name
        put(home / "scene.txt", label)
        put(home / "image/img.jpg", rgb)
        put(home / "depth/d.png", depth * 8)
        put(home / "depth_bfx/d.png", np.uint16([[8000, 6465]]))
    assert "allsplit.mat was not found" in read(tmp_path, size=8).info["notes"][0]
    paths = np.array(
        [f"/n/fs/sun3d/data/SUNRGBD/{name}{'/' * (n % 2)}" for n, name in enumerate(samples)], object
    )
    (toolbox := tmp_path / "SUNRGBDtoolbox/traintestSUNRGBD").mkdir(parents=True)
    savemat(toolbox / "allsplit.mat", {"alltrain": paths[3:], "alltest": paths[:2]})
    store = read(tmp_path, size=32)
    assert (store.labels.tolist(), store.split.tolist()) == (
        ["kitchen", "bedroom", "bedroom"],
        [TEST, TRAIN, TRAIN],
    )
    assert became(store, "row") == {"not among the 19 scene types": 1, "in neither split": 1}
    assert store.info["account"]["file"]["total"] == 4 * len(samples) + 1
    assert store.group[0] != store.group[1] == store.group[2]
    assert [entry.split(":")[0] for entry in store.info["skipped"]] == list(samples)[1:3]
    assert store.views["depth"][0, 0, [0, -1]].tolist() == [1000, 9000]
    np.testing.assert_array_equal(
        store.views["rgb"][0], shrunk(tmp_path / "SUNRGBD/kv1/NYUdata/NYU0001/image/img.jpg", 32)
    )
    savemat(tmp_path / "mine.mat", {"alltrain": paths[:1], "alltest": paths[1:]})
    raw = read(tmp_path / "SUNRGBD", size=16, depth="raw", splits=tmp_path / "mine.mat")
    np.testing.assert_array_equal(raw.views["depth"][0], shrunk(frames[0][1]))
    assert raw.split.tolist() == [TRAIN, TEST, TEST, TEST]


def test_ade20k(tmp_path, frames, read, shrunk, became):
    root = tmp_path / "ADEChallengeData2016"
    labels = {
        f"ADE_train_{n + 1:08}": label
        for n, label in enumerate(["misc", "misc", "street", "street", "attic"])
    }
    labels["ADE_val_00000001"] = "street"
    for stem, (rgb, _) in zip(labels, frames, strict=True):
        put(
            root / "images" / ("training" if "train" in stem else "validation") / f"{stem}.jpg",
            rgb[..., 0] if "val" in stem else rgb,
        )
        put(root / f"annotations/training/{stem}.png", rgb[..., 0])
    put(root / "sceneCategories.txt", "".join(f"{stem} {label}\r\n" for stem, label in labels.items()) + "\n")
    store = read(tmp_path, size=32)
    assert (store.labels.tolist(), store.split.tolist()) == (list(labels.values()), [TRAIN] * 5 + [TEST])
    np.testing.assert_array_equal(
        store.views["rgb"][5], shrunk(root / "images/validation/ADE_val_00000001.jpg", 32, "RGB")
    )
    assert read(root, size=8, most_common=2).classes.tolist() == ["misc", "street"]
    fewer = read(root, size=8, leave_out=["misc"])
    assert (fewer.classes.tolist(), len(fewer.info["skipped"])) == (["attic", "street"], 2)
    assert sorted(map(len, became(fewer, "file").values())) == [2, 6]
    assert list(became(fewer, "row").values()) == [2]
    put(root / "sceneCategories.txt", "ADE_train_00000001\n")
    with pytest.raises(DataError, match="line 1"):
        read(root)
