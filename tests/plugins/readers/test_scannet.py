import struct
import time
import zlib
from contextlib import suppress
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier

from fusion_engine import create
from fusion_engine.basics.errors import DataError
from fusion_engine.components.importing import open_data
from fusion_engine.data.dataset import TEST, TRAIN

NAME = b"StructureSensor"


def coded(pixels, kind):
    Image.fromarray(pixels).save(buffer := BytesIO(), kind)
    return buffer.getvalue()


def sens_bytes(frames, times=None, lost=(), colour=2, depth=1, shift=1000.0, garbled=()):
    """A .sens file, packed field by field and so independently of the reader's own writer."""
    out = struct.pack("<IQ", 4, len(NAME)) + NAME + np.eye(4, dtype="<f4").tobytes() * 4
    out += struct.pack("<iiIIIIfQ", colour, depth, 64, 48, 64, 48, shift, len(frames))
    for n, (rgb, millimetres) in enumerate(frames):
        first = coded(rgb, "JPEG" if colour == 2 else "PNG") if colour else rgb.tobytes()
        second = zlib.compress(millimetres.tobytes()) if depth else millimetres.tobytes()
        first, second = (b"junk", b"junk") if n in garbled else (first, second)
        out += np.full(16, -np.inf if n in lost else n, "<f4").tobytes()
        out += struct.pack("<4Q", times[n] if times else 0, 0, len(first), len(second)) + first + second
    return out


@pytest.fixture
def scan(tmp_path, frames):
    def write(name, scene_type="Kitchen", count=2, **how):
        (home := tmp_path / "scans" / name).mkdir(parents=True, exist_ok=True)
        (home / f"{name}.sens").write_bytes(sens_bytes(frames[:count], **how))
        (home / f"{name}.txt").write_text(
            "numColorFrames = 99\r\n" + f"sceneType = {scene_type}\r\n" * bool(scene_type)
        )
        return home / f"{name}.sens"

    return write


@pytest.mark.parametrize(("colour", "depth", "shift"), [(2, 1, 1000), (1, 0, 1000), (0, 1, 500)])
def test_frames_equal_what_pillow_decodes(scan, frames, read, shrunk, colour, depth, shift):
    store = read(scan("scene0001_00", colour=colour, depth=depth, shift=shift), every=1, size=32)
    images = [BytesIO(coded(rgb, "JPEG")) if colour == 2 else rgb for rgb, _ in frames[:2]]
    np.testing.assert_array_equal(store.views["rgb"], [shrunk(image, 32) for image in images])
    np.testing.assert_array_equal(
        store.views["depth"], [shrunk(d, 32) * (1000 // shift) for _, d in frames[:2]]
    )
    assert (store.labels.tolist(), store.info["generated"]) == (["Kitchen"] * 2, False)


def test_full_size_frames_stay_close_to_a_full_decode(tmp_path, frames, read, shrunk):
    rgb = np.asarray(Image.fromarray(frames[0][0]).resize((1296, 968)))
    (tmp_path / "a.sens").write_bytes(sens_bytes([(rgb, frames[0][1])]))
    found = read(tmp_path / "a.sens").views["rgb"][0].astype(int)
    assert np.abs(found - shrunk(BytesIO(coded(rgb, "JPEG")), 256)).mean() < 2


def test_frames_that_are_not_kept_are_not_decoded(scan, read):
    path = scan("scene0001_00", count=5, garbled=(1, 3))
    assert read(path, every=2, size=8).ids.tolist() == [f"scene0001_00/{n}" for n in (0, 2, 4)]
    with pytest.raises(DataError, match=r"scene0001_00\.sens: the frame at byte \d+ can't be decoded"):
        read(path, every=1)


@pytest.mark.parametrize(
    ("times", "stamps"),
    [
        ([5, 30_005, 70_005], [5_000, 70_005_000]),
        ([0, 0, 0], [0, 66_666_666]),
        ([0, 2**63, 2**64 - 1], [0, 66_666_666]),
    ],
)
def test_stamps_are_the_frames_own_or_else_30_hz(scan, read, times, stamps):
    assert read(scan("scene0001_00", count=3, times=times), every=2, size=8).stamp_ns.tolist() == stamps


def test_a_lost_pose_is_missing_and_its_images_stay(scan, read):
    store = read(scan("scene0001_00", count=3, lost=[1]), every=1, size=8, pose=True)
    assert store.present.tolist() == [[True] * 3, [True] * 3, [True, False, True]]
    assert store.views["pose"].read(np.arange(3))[:, 0].tolist() == [0, 0, 2]


def test_types_spaces_and_the_official_split(scan, tmp_path, read):
    types = {
        "0000_00": "living_room / lounge",
        "0000_01": "misc",
        "0001_00": "Gym",
        "0002_00": "",
        "0003_00": "Moon",
    }
    for name, scene_type in types.items():
        scan(f"scene{name}", scene_type)
    assert read(tmp_path, size=8).split is None
    (lists := tmp_path / "lists").mkdir()
    with pytest.raises(DataError, match="holds neither"):
        read(tmp_path, splits=lists)
    (lists / "scannetv2_train.txt").write_text("scene0001_00\n")
    (lists / "scannetv2_val.txt").write_text("scene0000_00\r\n\r\n")
    store = read(tmp_path, size=8, splits=lists)
    assert store.labels.tolist() == ["Living room / Lounge", "Misc.", "Gym"]
    assert store.group.tolist() == ["scene0000", "scene0000", "scene0001"]
    assert store.sequence.tolist() == ["scene0000_00", "scene0000_01", "scene0001_00"]
    assert (store.split.tolist(), len(store.info["skipped"])) == ([TEST, TEST, TRAIN], 2)
    listed = sorted(tmp_path.glob("scans/*/*.sens"))
    assert read(listed, size=8, splits=lists).info["fingerprint"] == store.info["fingerprint"]
    with pytest.raises(DataError, match="each scan once"):
        read([tmp_path, listed[0]])
    assert "Gym" not in read(tmp_path / "scans", size=8, scene_types=13).labels


def test_absent_scans_and_frames_are_reported(scan, tmp_path, read, became):
    for number in range(3):
        path = scan(f"scene000{number}_00", count=5)
    path.unlink()
    (tmp_path / "scans/scene0000_00/scene0000_00_2d-label.zip").write_bytes(b"annotations")
    (tmp_path / "scannetv2_train.txt").write_text("".join(f"scene000{n}_00\n" for n in range(1, 9)))
    (tmp_path / "scannetv2_val.txt").write_text("scene0000_00")
    store = read(tmp_path, size=8, every=2)
    assert "Only 2 of the 9 scans in the official lists" in store.info["notes"][0]
    assert store.info["skipped"] == ["scene0002_00: it has a description, but no .sens file or frames."]
    assert sorted(became(store, "file").values()) == [
        ["scans/scene0000_00/scene0000_00_2d-label.zip"],
        ["scans/scene0002_00/scene0002_00.txt"],
    ]
    assert (became(store, "row", "used"), list(became(store, "row").values())) == ({"sample": 6}, [4])


def test_a_changed_description_or_list_renews_the_import(scan, tmp_path):
    path = scan("scene0000_00")
    scan("scene0001_00")
    assert open_data(path, {"size": 8}).labels[0] == "Kitchen"
    path.with_suffix(".txt").write_text("sceneType = Office")
    assert open_data(path, {"size": 8}).labels[0] == "Office"
    assert open_data(tmp_path / "scans", {"size": 8}).split is None
    (tmp_path / "scannetv2_val.txt").write_text("scene0001_00")
    assert open_data(tmp_path / "scans", {"size": 8}).split.tolist() == [TRAIN, TEST]


@pytest.mark.parametrize(
    ("stems", "every"), [(["0", "2", "9", "10", "11", "20"], 10), (["000000", "000100", "000200"], 100)]
)
def test_exported_frames_and_the_25k_set(tmp_path, frames, read, shrunk, stems, every):
    home = tmp_path / "frames/scene0005_00"
    for folder in ("color", "depth", "pose"):
        (home / folder).mkdir(parents=True)
    for stem, (rgb, depth) in zip(stems, frames, strict=False):
        Image.fromarray(rgb).save(home / f"color/{stem}.jpg")
        Image.fromarray(depth).save(home / f"depth/{stem}.png")
        np.savetxt(home / f"pose/{stem}.txt", np.full((4, 4), -np.inf if int(stem) == every else 1))
    store = read(tmp_path / "frames", every=every, size=16, pose=True)
    assert store.ids.tolist() == [f"scene0005_00/{every * n}" for n in range(3)]
    assert (store.labels, store.views["pose"].present.tolist()) == (None, [True, False, True])
    assert "<scan>.txt" in store.info["notes"][0]
    np.testing.assert_array_equal(store.views["depth"][2], shrunk(frames[len(stems) - 1][1]))
    (tmp_path / "scene0005_00.txt").write_text("sceneType = Stairs")
    assert read(home, size=8, descriptions=tmp_path).labels[0] == "Stairs"


def test_a_truncated_scan_is_named_or_skipped_whole(scan, tmp_path, read):
    scan("scene0000_00")
    path = scan("scene0001_00", count=3)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(DataError, match=r"scene0001_00\.sens is truncated: it ends inside frame 2 of 3"):
        read(tmp_path, size=8)
    store = read(tmp_path, skip_bad=True, size=8)
    assert (store.sequence.tolist(), len(store.info["skipped"])) == (["scene0000_00"], 1)


def decode_all(path):
    (part,) = create("reader", "scannet", every=1, size=8).plan(path).parts
    return list(part.load())


AFTER_NAME = len(NAME) + 268


@pytest.mark.parametrize(
    ("offset", "field", "message"),
    [
        (0, struct.pack("<I", 3), "version 4"),
        (4, struct.pack("<Q", 2**62), "limit of 4096"),
        (AFTER_NAME + 4, struct.pack("<i", 2), "depth coding 2"),
        (AFTER_NAME + 16, struct.pack("<2I", 2**31, 2**31), "the limit is"),
        (AFTER_NAME + 16, struct.pack("<2I", 8, 8), "does not unpack to 128 bytes"),
        (AFTER_NAME + 24, struct.pack("<f", np.nan), "depth shift is nan"),
        (AFTER_NAME + 28, struct.pack("<Q", 2**60), "too short"),
        (AFTER_NAME + 28, struct.pack("<Q", 0), "no frames"),
        (AFTER_NAME + 36 + 80, struct.pack("<Q", 2**63), "limit of 256 MB"),
    ],
)
def test_headers_past_the_limits_are_refused(scan, offset, field, message):
    path = scan("scene0000_00")
    whole = path.read_bytes()
    path.write_bytes(whole[:offset] + field + whole[offset + len(field) :])
    with pytest.raises(DataError, match=message):
        decode_all(path)


@settings(max_examples=200)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 12) | st.integers(280, 1100) | st.integers(0, 9000), st.binary(max_size=8)),
        max_size=3,
    ),
    keep=st.none() | st.integers(0, 9000),
)
@pytest.mark.filterwarnings("ignore")
def test_any_damage_gives_frames_or_a_data_error(tmp_path_factory, frames, edits, keep):
    content = bytearray(sens_bytes(frames[:2]))
    for offset, replacement in edits:
        content[offset : offset + len(replacement)] = replacement
    (path := tmp_path_factory.getbasetemp() / "fuzzed.sens").write_bytes(content[:keep])
    start = time.process_time()
    with suppress(DataError):
        for rows in decode_all(path):
            assert all(values.shape[:3] == (1, 8, 8) for values in rows.views.values())
    assert time.process_time() - start < 5


def test_the_sample_is_marked_and_needs_both_views(tmp_path, read):
    create("reader", "scannet").write_sample(tmp_path)
    store = read(tmp_path, every=2, size=16)
    assert (store.info["generated"], len(store.classes), len(store.info["skipped"])) == (True, 21, 1)
    train, test = store.split == TRAIN, store.split == TEST
    assert not set(store.group[train]) & set(store.group[test])
    tint = store.views["rgb"][:].mean((1, 2))
    tint /= tint.max(1, keepdims=True)
    shape = np.quantile(store.views["depth"][:], [0.2, 0.5, 0.8, 0.95], axis=(1, 2)).T / 5000
    colour, depth, both = (
        KNeighborsClassifier(1).fit(x[train], store.targets[train]).score(x[test], store.targets[test])
        for x in (tint, shape, np.hstack([tint, shape]))
    )
    assert max(colour, depth) < 0.55
    assert both > 0.9
    with pytest.raises(DataError, match="not empty"):
        create("reader", "scannet").write_sample(tmp_path)
