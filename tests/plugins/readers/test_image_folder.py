import numpy as np
import pytest
from PIL import Image

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.data.dataset import TEST, TRAIN, VALIDATION
from fusion_engine_plugins.readers import pictures


@pytest.fixture
def folder(tmp_path):
    def write(images):
        for name, pixels in images.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / name)
        return tmp_path

    return write


def test_folders_are_classes_and_grey_among_colour_becomes_colour(folder, frames, read, shrunk):
    colour = frames[0][0]
    root = folder({"all/cat/10.PNG": colour, "all/cat/9.pgm": colour[..., 0], "all/dog/x/1.jpg": colour})
    (root / "all/cat/._9.png").write_bytes(b"\0")
    (root / "README").touch()
    store = read(root)
    assert store.ids.tolist() == ["all/cat/9.pgm", "all/cat/10.PNG", "all/dog/x/1.jpg"]
    assert (store.labels.tolist(), store.info["notes"]) == (
        ["cat", "cat", "dog"],
        ["Not images, so not read: README."],
    )
    np.testing.assert_array_equal(
        store.views["image"], [shrunk(root / name, 256, "RGB") for name in store.ids]
    )


def test_a_flat_folder_or_one_file_has_no_labels(folder, frames, read):
    root = folder({"a.png": frames[0][0][..., 0], "b.png": frames[1][0][..., 0]})
    store = read(root, size=16)
    assert (store.labels, store.views["image"].shape) == (None, (2, 16, 16))
    assert read(root / "a.png", size=16, kinds={"image": "colour"}).views["image"].shape == (1, 16, 16, 3)


def test_depth_is_never_blended_and_metres_become_millimetres(folder, read):
    holes = np.indices((9, 9)).sum(0) % 2
    root = folder(
        {"a.png": (holes * 40000).astype(np.uint16), "b.tif": np.where(holes, 1.5, np.nan).astype("f4")}
    )
    for size in (8, 32):
        assert [set(row.flat) for row in read(root, size=size).views["image"][:]] == [{0, 40000}, {0, 1500}]


def test_a_photograph_is_turned_upright(tmp_path, read):
    image = Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8))
    (exif := image.getexif())[0x0112] = 3
    image.save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read(tmp_path, size=8).views["image"][0], np.asarray(image)[::-1, ::-1])


@pytest.mark.parametrize(
    ("colour", "depth", "groups"),
    [
        ("cup/cup_1_{0}_6_crop.png", "cup/cup_1_{0}_6_depthcrop.png", [1, 2]),
        ("cup/frame-{0}.color.jpg", "cup/frame-{0}.depth.png", None),
        ("rgb/cup/{0}.jpg", "depth/cup/{0}.png", None),
        ("cup/Color/{0}.jpg", "cup/Depth/{0}.png", None),
    ],
)
def test_colour_and_depth_pair_by_themselves(folder, frames, read, shrunk, colour, depth, groups):
    root = folder(
        {colour.format(1): frames[1][0], colour.format(2): frames[2][0], depth.format(2): frames[2][1]}
    )
    store = read(root, size=16)
    assert (list(store.views), store.present.tolist()) == (["rgb", "depth"], [[True, True], [False, True]])
    assert (store.labels.tolist(), store.group if groups is None else store.group.tolist()) == (
        ["cup"] * 2,
        groups,
    )
    np.testing.assert_array_equal(store.views["depth"][1], shrunk(frames[2][1]))


def test_a_pattern_names_everything(folder, frames, read):
    names = [
        f"{split}-mug-ann-run1-{n}-{view}.png" for split, n in (("train", 5), ("test", 10)) for view in "LRM"
    ]
    root = folder(dict.fromkeys([*names, "logo.png"], frames[0][0]))
    pattern = r"(?P<split>\w+)-(?P<label>\w+)-(?P<group>\w+)-(?P<sequence>\w+)-(?P<frame>\d+)-(?P<view>.)"
    store = read(root, size=8, pattern=pattern, views={"R": "right", "L": "left"}, rate_hz=10)
    assert (list(store.views), len(store.info["skipped"])) == (["right", "left"], 3)
    assert (store.labels[0], store.group[0], store.sequence[0]) == ("mug", "ann", "run1")
    assert (store.split.tolist(), store.stamp_ns.tolist()) == ([TEST, TRAIN], [10**9, 5 * 10**8])


@pytest.mark.parametrize(
    ("splits", "expected"),
    [(("Train", "val"), [TRAIN, TEST]), (("test", "train", "val"), [TEST, TRAIN, VALIDATION])],
)
def test_split_folders_give_the_split(folder, frames, read, splits, expected):
    store = read(folder({f"{split}/bed/a.png": frames[0][0] for split in splits}), size=8)
    assert (store.split.tolist(), store.classes.tolist()) == (expected, ["bed"])


def test_side_by_side_images_are_cut_at_their_seam(folder, frames, read, shrunk):
    halves = [
        (colour, np.stack([depth // 16, depth * 0, depth * 0 + 255], -1).astype(np.uint8))
        for colour, depth in frames
    ]
    root = folder({f"{split}/bed/a.png": np.hstack(halves[n]) for n, split in enumerate(("test", "train"))})
    store = read(root, size=16)
    np.testing.assert_array_equal(
        [store.views["rgb"][1], store.views["hha"][1]], [shrunk(half) for half in halves[1]]
    )
    assert list(read(root, size=16, side_by_side=False).views) == ["image"]
    folder({"train/bed/panorama.png": np.hstack([frames[0][0], frames[0][0][:, ::-1]])})
    assert list(read(root, size=16).views) == ["image"]
    assert list(read(root, **store.info["reader"]).views) == ["rgb", "hha"]


@pytest.mark.parametrize("keep", [0, 20, -300])
def test_a_corrupt_image_is_named_or_skipped_on_record(folder, frames, read, keep):
    root = folder({f"cat/{name}.jpg": frames[0][0] for name in "abc"})
    (root / "cat/a.jpg").write_bytes((root / "cat/a.jpg").read_bytes()[:keep])
    with pytest.raises(DataError, match=r"cat/a\.jpg can't be decoded"):
        read(root)
    store = read(root, skip_bad=True, size=8)
    assert store.ids.tolist() == ["cat/b.jpg", "cat/c.jpg"]
    assert "cat/a.jpg" in store.info["skipped"][0]


def test_an_image_past_the_limit_is_refused(folder, frames, read, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 1000)
    with pytest.raises(DataError, match="more than 1,000 pixels"):
        read(folder({"a.png": frames[0][0]}))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, DataError, "is a depth image.*`pattern`"),
        ({"pattern": "("}, SettingsError, "no regular expression"),
        ({"pattern": "(?P<veiw>.)"}, SettingsError, 'Did you mean "view"'),
        ({"pattern": "zzz"}, DataError, "match no image"),
        ({"pattern": "(?P<view>[ab])"}, DataError, 'both view "a"'),
        ({"pattern": "(?P<frame>a)"}, DataError, "digits only"),
        ({"pattern": "(?P<split>a)"}, DataError, 'Unknown split "a"'),
        ({"pattern": r"(?P<view>.)\.png", "side_by_side": True}, DataError, "one file per sample"),
    ],
)
def test_what_cannot_be_read_is_explained(folder, frames, read, options, error, message):
    with pytest.raises(error, match=message):
        read(folder({"a.png": frames[0][0], "a.jpg": frames[0][0], "b.png": frames[0][1]}), **options)


@pytest.mark.parametrize(
    ("name", "count", "classes", "mode"),
    [("orl", 400, 40, "L"), ("msrc_v1", 210, 7, "RGB"), ("caltech101_20", 2386, 20, "RGB")],
)
def test_real_images_equal_what_pillow_reads(real_data, read, shrunk, name, count, classes, mode):
    store = read(root := real_data / "images" / name)
    assert (len(store), len(store.classes)) == (count, classes)
    assert store.labels.tolist() == [file.split("/")[0] for file in store.ids]
    np.testing.assert_array_equal(
        store.views["image"][::7], [shrunk(root / file, 256, mode) for file in store.ids[::7]]
    )


def test_washington_pairs_and_groups_by_video(real_data, read, shrunk):
    store = read(root := real_data / "rgbd/washington", size=32)
    assert (len(store), len(store.classes), (store.group == 2).sum()) == (948, 7, 316)
    for view, ending in (("rgb", "_crop"), ("depth", "_depthcrop")):
        expected = [shrunk(root / file.replace("_crop", ending), 32) for file in store.ids[::7]]
        np.testing.assert_array_equal(store.views[view][::7], expected)
