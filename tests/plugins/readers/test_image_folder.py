import numpy as np
import pytest
from PIL import Image

from fusion_engine.basics.errors import AmbiguousError, DataError, SettingsError
from fusion_engine.data.dataset import TEST, TRAIN, VALIDATION
from fusion_engine_plugins.readers import pictures
from fusion_engine_plugins.readers.image_folder import ImageFolder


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
        ["Left out (no image): README."],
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


def stroke(mode, level):
    """A bar of one level on a transparent ground of the same level, and the options to save it with."""
    bar = np.zeros((8, 8), np.uint8)
    bar[3:5] = 1
    if mode in ("RGBA", "LA"):
        return Image.fromarray(np.dstack([bar * 0 + level] * (len(mode) - 1) + [bar * 255])), {}
    if mode == "P":
        (image := Image.fromarray(bar)).putpalette([level] * 6)
        return image, {"transparency": 0}
    key = level ^ 1
    return Image.fromarray(np.where(bar, level, key).astype(np.uint8)).convert(mode), {
        "transparency": key if mode == "L" else (key,) * 3
    }


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L", "RGB"])
def test_strokes_on_a_transparent_ground_stay_visible(tmp_path, read, mode):
    for level in (0, 128, 255):
        image, how = stroke(mode, level)
        image.save(tmp_path / f"{level}.png", **how)
    pixels = read(tmp_path, size=8).views["image"][:].reshape(3, 8, -1)
    assert pixels[:, 3].mean(1).tolist() == [0, 128, 255]
    assert pixels[:, 0].mean(1).tolist() == [255, 255, 0]
    assert read(tmp_path, size=8, background="grey").views["image"][:][:, 0].mean() == 128
    as_before = read(tmp_path, size=8, **ImageFolder.format_1_options).views["image"][:]
    assert np.ptp(as_before.reshape(3, -1), axis=1).max() <= 1


def test_black_beside_white_goes_on_grey_and_opaque_images_stay(folder, frames, read, shrunk):
    both, colour = np.zeros((8, 8, 4), np.uint8), frames[0][0]
    both[0], both[1] = 255, (0, 0, 0, 255)
    opaque, unset = (np.dstack([colour, colour[..., 0] * 0 + alpha]) for alpha in (255, 0))
    pixels = read(folder({"a.png": both, "b.png": opaque, "c.png": unset}), size=8).views["image"][:]
    assert pixels[0, :3, 0, 0].tolist() == [255, 0, 128]
    np.testing.assert_array_equal(pixels[1:], [shrunk(colour, 8)] * 2)


RAMP = np.linspace(0, 1, 64).reshape(8, 8)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "options"),
    [
        (30000, 46000, "u2", {"kinds": {"image": "grey"}}),
        (100, 900, "u2", {"kinds": {"image": "grey"}}),
        (-10, 80, "f4", {}),
        (280, 350, "f4", {}),
        (0, 1, "f4", {}),
        (-1000, 3000, "i4", {}),
    ],
)
def test_deep_grey_has_one_scale_for_all_images_and_for_new_ones(folder, read, low, high, dtype, options):
    images = [(low + (high - low) * part).astype(dtype) for part in (RAMP / 10, 0.9 + RAMP / 10)]
    root = folder({"train/a/1.tif": images[0], "test/b/1.tif": images[1]})
    store = read([root / "train", root / "test"], size=8, **options)
    assert store.views["image"].spec.kind == "grey"
    expected = 255 * (np.array(images, float) - low) / (high - low)
    np.testing.assert_allclose(store.views["image"], expected, atol=0.51)
    np.testing.assert_array_equal(
        read(root / "test", **store.info["reader"]).views["image"][0], store.views["image"][1]
    )


def test_a_wild_pixel_or_a_fill_value_does_not_flatten_the_rest(folder, read):
    wild, filled = (RAMP * 20 - 10).astype("f4"), (RAMP * 20 + 60).astype("f4")
    wild[0, 1], wild[0, 2], filled[0] = 1e9, np.nan, -9999
    pixels = read(folder({"a.tif": wild, "b.tif": filled}), size=8).views["image"][:]
    assert pixels[1, 1:].min() - pixels[0, 1:].max() > 50


@pytest.mark.parametrize(
    ("name", "values", "scale"),
    [("a", 1 + 7 * RAMP, 1000), ("depth", 0.2 + RAMP / 2, 1000), ("depth", 500 + 900 * RAMP, 1)],
)
def test_floating_point_depth_stays_depth(folder, read, name, values, scale):
    store = read(folder({f"in/{name}.tif": values.astype("f4")}) / "in", size=8)
    np.testing.assert_allclose(store.views["image"][0], values * scale, atol=0.51)


def test_temperatures_beside_colour_are_no_depth_unless_a_format_1_run_had_them_so(
    folder, frames, read, pasted
):
    root = folder({"in/a.color.png": frames[0][0], "in/a.heat.tif": (RAMP * 9 - 10).astype("f4")}) / "in"
    store = read(root, size=8)
    assert [(name, view.spec.kind) for name, view in store.views.items()] == [
        ("rgb", "colour"),
        ("heat", "grey"),
    ]
    with pytest.raises(AmbiguousError, match="outside the 0 to 65 m") as question:
        read(root, size=8, kinds={"heat": "depth"})
    assert read(root, size=8, **pasted(question.value)[0]).info["fingerprint"] == store.info["fingerprint"]
    assert (
        not read(root, size=8, kinds={"heat": "depth"}, **ImageFolder.format_1_options).views["heat"][:].any()
    )


def test_a_deep_picture_among_others_is_asked_about_and_never_skipped(folder, frames, read, pasted):
    root = folder({"a.png": frames[0][0], "b.png": (RAMP * 60000).astype("u2")})
    with pytest.raises(AmbiguousError, match=r"b\.png has more than 8 bits") as question:
        read(root, size=8, skip_bad=True)
    store = read(root, size=8, **pasted(question.value)[0])
    np.testing.assert_allclose(store.views["image"][1][..., 0], 255 * RAMP, atol=0.51)


def test_every_file_is_accounted_for_and_an_undecodable_format_stops(folder, frames, read, became):
    root = folder({f"{label}/{n}.png": frames[n][0] for label in ("cat", "dog") for n in range(3)})
    for name in ("cat/notes/licence", "dog/7.heic"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(b"x")
    with pytest.raises(DataError, match=r"7\.heic is in an image format.*--skip-bad"):
        read(root)
    store = read(root, size=8, skip_bad=True)
    assert became(store, "file") == {"can't be read": ["dog/7.heic"], "no image": ["cat/notes/licence"]}
    assert became(store, "file", "used") == {"view image": store.ids.tolist()}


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
