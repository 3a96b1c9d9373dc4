import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch.utils.data import DataLoader

from fusion_engine import open_store, write_store
from fusion_engine.basics.errors import DataError, FusionWarning
from fusion_engine.data.store import chunks, layout

ROWS = 50


@pytest.fixture(scope="module")
def arrays():
    random = np.random.default_rng(0)
    return {
        "rgb": random.integers(0, 256, (ROWS, 8, 8, 3), np.uint8),
        "depth": np.zeros((ROWS, 8, 8), np.uint16),
        "imu": random.normal(size=(ROWS, 4, 3)).astype(np.float32),
        "features": random.normal(size=(ROWS, 5)),
    }


@pytest.fixture(scope="module")
def original(arrays, tmp_path_factory):
    """A store with several chunks in each of several shards, and a last one that isn't full."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", 150)
        patch.setattr(chunks, "SHARD_BYTES", 800)
        path = tmp_path_factory.mktemp("store") / "data.zarr"
        return write_store(path, arrays, ["cat", "émeu"] * (ROWS // 2), groups=np.arange(ROWS) // 10)


@pytest.fixture
def copy(original, tmp_path):
    return Path(shutil.copytree(original.info["path"], tmp_path / "copy.zarr"))


@given(st.lists(st.integers(0, ROWS - 1), max_size=20))
def test_rows_come_back_in_the_order_asked_for(original, arrays, rows):
    for name, values in arrays.items():
        found = original.views[name].read(np.array(rows, int))
        assert found.dtype == values.dtype
        np.testing.assert_array_equal(found, values[rows])


def test_zarr_and_tensorstore_read_the_same_values(original, arrays):
    tensorstore = pytest.importorskip("tensorstore")
    root = zarr.open(original.info["path"], mode="r")
    assert root["classes"][:].tolist() == ["cat", "émeu"]
    for name, values in arrays.items():
        np.testing.assert_array_equal(root[f"views/{name}"][:], values)
        assert root[f"present/{name}"][:].all()
        place = {"driver": "file", "path": f"{original.info['path']}/views/{name}"}
        array = tensorstore.open({"driver": "zarr3", "kvstore": place, "fill_missing_data_reads": False})
        np.testing.assert_array_equal(array.result().read().result(), values)


def test_a_row_past_the_end_is_an_index_error(original):
    with pytest.raises(IndexError, match="rgb"):
        original.views["rgb"].source[np.array([ROWS])]


def test_nanoseconds_keep_every_digit(tmp_path):
    stamps = [1700000000000000001, 1700000000000000002]
    store = write_store(tmp_path / "s", [np.ones((2, 1))], stamp=np.array(stamps, "datetime64[ns]"))
    assert store.stamp_ns.tolist() == stamps


@pytest.mark.parametrize("labels", [[3, 1, 3], [0.5, 2.0, 0.5], [True, False, True], ["b", None, "a"]])
def test_labels_keep_their_type(tmp_path, labels):
    found = write_store(tmp_path / "s", [np.ones((3, 1))], labels).labels.tolist()
    assert (found, list(map(type, found))) == (labels, list(map(type, labels)))


def test_missing_rows_are_masked_and_stray_cells_are_gaps(tmp_path):
    values = np.array([[1, 2], [np.nan, np.nan], [np.nan, 3], [np.inf, 4]])
    with pytest.warns(FusionWarning, match='"a": 2 rows'):
        store = write_store(tmp_path / "s", {"a": values, "b": sparse.eye_array(4)})
    assert store.present.tolist() == [[True, False, True, True], [True] * 4]
    stored = zarr.open(tmp_path / "s")["views/a"][:]
    np.testing.assert_array_equal(stored, [[1, 2], [0, 0], [np.nan, 3], [np.nan, 4]])
    np.testing.assert_array_equal(store.views["b"], np.eye(4))


def test_any_view_name_stays_inside_the_store(tmp_path):
    names = ["/imu/data", "..", "zarr.json", "A", "a", "__x", "é" * 200]
    store = write_store(tmp_path / "s", {name: np.full((1, 1), n) for n, name in enumerate(names)})
    assert [store.views[name][0, 0] for name in names] == list(range(len(names)))
    assert len(list(zarr.open(tmp_path / "s")["views"].arrays())) == len(names)
    assert [path.name for path in tmp_path.iterdir()] == ["s"]


def test_kinds_name_what_shapes_cannot(tmp_path):
    views = {"net": np.ones((2, 3)), "counts": np.ones((2, 4, 3), np.uint8)}
    store = write_store(tmp_path / "s", views, kinds={"net": "logits", "counts": "series"})
    assert [(v.spec.kind, v.spec.dtype) for v in store.views.values()] == [
        ("logits", "float64"),
        ("series", "float32"),
    ]
    with pytest.raises(DataError, match='Did you mean "net"'):
        write_store(tmp_path / "t", views, kinds={"nett": "logits"})
    with pytest.raises(DataError, match="colour"):
        write_store(tmp_path / "t", views, kinds={"net": "colour"})


def test_series_with_their_channels_first_need_that_said(tmp_path):
    walks = np.random.default_rng(0).normal(size=(24, 80, 3)).cumsum(1)
    with pytest.raises(DataError, match="channels_first"):
        write_store(tmp_path / "s", {"imu": walks.swapaxes(1, 2)})
    store = write_store(tmp_path / "s", {"imu": walks.swapaxes(1, 2)}, channels_first=True)
    np.testing.assert_array_equal(store.views["imu"], walks)


def test_fingerprints_follow_the_content_alone(tmp_path):
    values = np.arange(6.0).reshape(3, 2)
    first = write_store(tmp_path / "a", {"x": values}, [0, 1, 1])
    copied = write_store(tmp_path / "b", first)
    relabelled = write_store(tmp_path / "c", first, [0, 0, 1])
    changed = write_store(tmp_path / "d", {"x": values + np.eye(3, 2)}, [0, 1, 1])
    assert first.info["fingerprint"] == copied.info["fingerprint"]
    assert len({store.info["fingerprint"] for store in (first, relabelled, changed)}) == 3
    assert first.views["x"].fingerprint == relabelled.views["x"].fingerprint != changed.views["x"].fingerprint


def _flip(file, place):
    content = bytearray(file.read_bytes())
    content[place] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "lost": Path.unlink,
    "emptied": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-3]),
    "beheaded": lambda file: file.write_bytes(file.read_bytes()[3:]),
    "flipped": lambda file: _flip(file, 11),
    "flipped at the end": lambda file: _flip(file, -9),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("chunk", "named"),
    [
        ("views/depth/c/1/0/0", "depth"),
        ("views/imu/c/0/0/0", "imu"),
        ("present/rgb/c/0", "rgb"),
        ("targets/c/0", "targets"),
    ],
)
def test_damage_is_an_error_that_names_the_view(copy, damage, chunk, named):
    DAMAGE[damage](copy / chunk)
    with pytest.raises(DataError, match=f'"{named}" is lost or damaged'):
        [view[:] for view in open_store(copy).views.values()]


LAYOUTS = {
    "as it is": lambda array: {
        "chunks": array.chunks,
        "shards": array.shards,
        "compressors": array.compressors,
    },
    "rechunked": lambda array: {"chunks": tuple(min(side, 3) for side in array.shape), "compressors": None},
    "blosc": lambda array: {"compressors": zarr.codecs.BloscCodec()},
    "version 2": lambda array: {},
}


def copied_by_zarr(source, target, how):
    old = zarr.open_group(source, mode="r")
    new = zarr.create_group(target, attributes=dict(old.attrs), zarr_format=2 if how == "version 2" else 3)
    for name, array in old.members(max_depth=None):
        if isinstance(array, zarr.Array):
            attributes = dict(array.attrs) if how == "as it is" else {}
            layout = {"shape": array.shape, "dtype": array.metadata.dtype, **LAYOUTS[how](array)}
            new.create_array(name, attributes=attributes, **layout)[...] = array[...]
    return target


def assert_same(found, expected):
    rows = np.random.default_rng(0).integers(len(expected), size=30)
    for name, view in expected.views.items():
        np.testing.assert_array_equal(found.views[name][rows], view[rows], strict=True)
    for name in ("labels", "group", "sequence", "stamp_ns", "present"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


@pytest.mark.parametrize("how", LAYOUTS)
def test_a_store_that_zarr_copied_opens(original, tmp_path, how):
    store = open_store(copied_by_zarr(original.info["path"], tmp_path / "copy", how))
    assert not list(tmp_path.glob("copy/views/depth/[c0]*"))
    assert_same(store, original)
    assert_same(pickle.loads(pickle.dumps(store)), original)


@pytest.mark.parametrize("damage", ["lost", "flipped"])
@pytest.mark.parametrize(("chunk", "named"), [("views/rgb/c/5/1/1/0", "rgb"), ("group/c/5", "group")])
def test_damage_to_such_a_copy_is_noticed(original, tmp_path, damage, chunk, named):
    DAMAGE[damage](copied_by_zarr(original.info["path"], tmp_path / "copy", "rechunked") / chunk)
    with pytest.raises(DataError, match=f'"{named}" is lost or damaged'):
        [view[0] for view in open_store(tmp_path / "copy").views.values()]


def test_a_chunk_that_zarr_dropped_from_a_shard_must_have_been_zeros(tmp_path):
    images = np.arange(3, dtype=np.uint8).repeat(64).reshape(3, 8, 8)
    store = write_store(tmp_path / "s", {"a": images})
    array = zarr.open_array(tmp_path / "s/views/a", mode="r+")
    array[:] = array[:]
    np.testing.assert_array_equal(store.views["a"], images)
    array[1] = 0
    with pytest.raises(DataError, match="fingerprint"):
        open_store(tmp_path / "s").views["a"][1]


def test_the_store_of_release_0_1_opens_whole_and_so_does_its_copy(tmp_path):
    path = Path(__file__).parents[1] / "fixtures/format_1/store.zarr"
    store, plain = open_store(path), zarr.open(path, mode="r")
    assert plain.attrs["fusion_engine"]["format_version"] == 1 < layout.FORMAT_VERSION
    assert (sorted(store.views), store.info.get("account")) == (["level", "shake"], None)
    for name, view in store.views.items():
        np.testing.assert_array_equal(view.read(np.arange(len(store))), plain[f"views/{name}"][:])
        np.testing.assert_array_equal(view.present, plain[f"present/{name}"][:])
    for name in ("classes", "targets", "sequence", "stamp_ns"):
        assert getattr(store, name).tolist() == plain[name][:].tolist()
    assert_same(open_store(copied_by_zarr(path, tmp_path / "copy", "rechunked")), store)
    (tmp_path / "copy/present/level/c/1").unlink()
    with pytest.raises(DataError, match=r'"level".* is lost or damaged'):
        open_store(tmp_path / "copy")


def test_an_edited_manifest_is_refused(copy):
    manifest = copy / "zarr.json"
    text = manifest.read_text()
    manifest.write_text(text.replace('"colour"', '"grey"'))
    with pytest.raises(DataError, match="checksum"):
        open_store(copy)
    manifest.write_text(text[:-20])
    with pytest.raises(DataError, match="damaged"):
        open_store(copy)


def test_a_newer_format_is_refused(copy):
    metadata = json.loads((copy / "zarr.json").read_text())
    metadata["attributes"]["fusion_engine"] = {"format_version": layout.FORMAT_VERSION + 1}
    (copy / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(DataError, match="Upgrade"):
        open_store(copy)


def test_what_is_no_store_is_named(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        open_store(tmp_path / "absent")
    with pytest.raises(DataError, match="fusion-engine import"):
        open_store(tmp_path)


def test_only_a_store_is_replaced_and_only_when_asked(copy, tmp_path):
    before, ones = open_store(copy), {"rgb": np.ones((2, 8, 8, 3), np.uint8)}
    with pytest.raises(DataError, match="--overwrite"):
        write_store(copy, ones)
    with pytest.raises(DataError, match="never replaced"):
        write_store(tmp_path, ones, overwrite=True)
    assert len(write_store(copy, before.take(np.arange(7)), overwrite=True)) == 7
    with pytest.raises(DataError, match="changed since"):
        before.views["rgb"][0]
    with pytest.raises(DataError, match="no rows"):
        write_store(tmp_path / "empty", before.take(np.arange(0)))


@pytest.mark.timeout(60)
@pytest.mark.filterwarnings("ignore:.*(fork|worker).*")
def test_forked_workers_read_what_the_parent_reads(original, arrays):
    view = pickle.loads(pickle.dumps(original)).views["rgb"]
    np.testing.assert_array_equal(view[:], arrays["rgb"])
    loader = DataLoader(view, batch_size=7, num_workers=2, multiprocessing_context="fork")
    np.testing.assert_array_equal(np.concatenate(list(loader)), arrays["rgb"])


def test_a_store_of_format_1_still_opens():
    store = open_store(Path(__file__).with_name("format_1.store"))
    assert store.info["generated"]
    assert store.labels.tolist() == ["ice", None, "snow"]
    assert store.sequence.tolist() == ["a", "a", "b"]
    assert store.stamp_ns.tolist() == [0, 500_000_000, 0]
    np.testing.assert_array_equal(store.views["imu"], [[1, 2], [np.nan, np.nan], [5, 6]])
    np.testing.assert_array_equal(store.views["rgb"], np.arange(3 * 64 * 3).reshape(3, 8, 8, 3) % 256)


def test_long_rows_that_end_in_zeros_come_back_bit_for_bit(tmp_path):
    values = np.random.default_rng(0).normal(size=(4, 5000)).astype(np.float32)
    values[0], values[1, 9:], values[2, 7:] = 0, 0, -0.0
    stored = write_store(tmp_path / "s.zarr", {"a": values}).views["a"][[1, 0, 3, 2, 1]]
    assert stored.tobytes() == values[[1, 0, 3, 2, 1]].tobytes()
