import numpy as np
import pytest
import zarr

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine.components.importing import open_data
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine_plugins.readers import named_arrays

X = np.arange(12.0).reshape(4, 3)


def save_zarr(path, arrays, version=3, chunk_rows=3):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    for name, values in arrays.items():
        values = np.asarray(values)
        chunks = (chunk_rows, *values.shape[1:])[: values.ndim]
        dtype = str if values.dtype.kind == "U" and version == 3 else values.dtype
        root.create_array(name, shape=values.shape, dtype=dtype, chunks=chunks)[...] = values
    return path


@pytest.fixture(params=["npz", 2, 3])
def npz(request, tmp_path, read, monkeypatch):
    """Imports arrays from a NumPy archive, or from a zarr group of either version."""
    monkeypatch.setattr(named_arrays, "PIECE_BYTES", 75)

    def imported(arrays, **options):
        if request.param != "npz":
            return read(save_zarr(tmp_path / "d.zarr", arrays, request.param), **options)
        np.savez_compressed(tmp_path / "d.npz", **arrays)
        return read(tmp_path / "d.npz", **options)

    return imported


def test_views_of_every_order_and_type_keep_their_values(npz, became):
    views = {"a": np.asfortranarray(X), "b": X.astype(">f4"), "c": 2**40 + X.astype(int), "d": X[:, 0]}
    store = npz({f"view_{name}": values for name, values in views.items()} | {"extra": X})
    for name, values in views.items():
        np.testing.assert_array_equal(store.views[name], values.reshape(4, -1))
    assert (store.labels, list(became(store, "variable").values())) == (None, [["extra"]])
    assert (became(store, "row", "used"), store.info["account"]["file"]["total"]) == ({"sample": 4}, 1)


def test_columns_are_read(npz):
    columns = {"y": [1, -1, 0, 1], "class_names": ["z", "a"], "split": ["Train", "train", "val", "val"]}
    store = npz({"view_a": X, **columns, "stamp_ns": 2**60 + np.arange(4), "groups": list("ppqq")})
    assert (store.labels.tolist(), store.classes.tolist()) == (["a", None, "z", "a"], ["z", "a"])
    assert store.split.tolist() == [TRAIN, TRAIN, TEST, TEST]
    assert (store.stamp_ns[1], "".join(store.group)) == (2**60 + 1, "ppqq")


def test_train_and_test_arrays_become_a_split(npz):
    digits = np.arange(4 * 64, dtype=np.uint8).reshape(4, 8, 8)
    store = npz({"x_test": digits[3:], "x_train": digits[:3], "y_train": np.eye(3), "y_test": [[0, 1, 0]]})
    np.testing.assert_array_equal(store.views["x"], digits)
    assert (store.views["x"].spec.kind, store.labels.tolist()) == ("grey", [0, 1, 2, 1])
    assert store.split.tolist() == [TRAIN] * 3 + [TEST]


def test_options_name_the_views_and_labels(npz):
    store = npz({"a": X, "b": X, "y": [0] * 4, "person": [1, 2, 3, 4]}, views=["b"], labels="person")
    assert (list(store.views), store.labels.tolist()) == (["b"], [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"view_a": X, "view_b": X[:3]}, {}, "differ in their numbers of rows"),
        ({"y": [1]}, {}, "holds no view"),
        ({"a": X}, {"views": ["aa"]}, 'Did you mean "a"'),
        ({"a": X}, {"labels": "z"}, 'Unknown array "z"'),
        ({"a": X, "y": X}, {}, "one value per sample"),
        ({"a": X, "y": [1, 2, 1, 2], "class_names": ["p", "q"]}, {}, "from 0"),
        ({"a": X, "split": ["trian"] * 4}, {}, 'Did you mean "train"'),
        ({"view_a": X.astype(str)}, {}, "must hold numbers"),
        ({"a_train": X, "a_test": X[:, :2]}, {}, r"\(2,\) in one split, but \(3,\)"),
        ({"a_train": X, "b_train": X, "a_test": X}, {}, "not every split has b"),
    ],
)
def test_what_cannot_be_read_is_explained(npz, arrays, options, message):
    with pytest.raises(DataError, match=message):
        npz(arrays, **options)


@pytest.mark.parametrize(
    ("more", "check"),
    [
        ({"gt": [1, 1, 2, 2], "y": [3] * 4}, lambda s: s.labels.tolist() == [1, 1, 2, 2]),
        ({"y": [1] * 4, "mean": X[:1]}, lambda s: list(s.views) == ["a"]),
        ({"person": [1, 1, 2, 2], "subject": [3] * 4}, lambda s: s.group.tolist() == [1, 1, 2, 2]),
        ({"split": [4, 5, 6, 7]}, lambda s: s.split is None),
    ],
)
def test_the_first_answer_to_a_question_can_be_pasted(npz, pasted, more, check):
    with pytest.raises(AmbiguousError, match=r"d\.(npz|zarr): ") as question:
        npz({"a": X, **more})
    assert check(npz({"a": X, **more}, **pasted(question.value)[0]))


def test_a_later_split_keeps_its_precision(npz):
    store = npz({"x_train": X.astype("f4"), "x_test": 2.4e9 + X})
    np.testing.assert_array_equal(store.views["x"], np.vstack([X, 2.4e9 + X]))


def test_series_with_their_channels_first_are_refused_until_the_order_is_stated(npz, pasted, monkeypatch):
    monkeypatch.setattr(named_arrays, "PIECE_BYTES", 1 << 20)
    walks = np.random.default_rng(0).normal(size=(24, 80, 3)).cumsum(1)
    arrays = {"view_imu": walks.swapaxes(1, 2), "view_wheel": walks[..., :2]}
    with pytest.raises(AmbiguousError, match='"imu" has rows of 3 steps and 80 channels') as question:
        npz(arrays)
    turned, as_given = (npz(arrays, **options) for options in pasted(question.value))
    np.testing.assert_array_equal(turned.views["imu"], walks)
    np.testing.assert_array_equal(turned.views["wheel"], walks[..., :2])
    np.testing.assert_array_equal(as_given.views["imu"], walks.swapaxes(1, 2))
    assert npz(arrays, **turned.info["reader"]).info["fingerprint"] == turned.info["fingerprint"]


def test_pickled_arrays_are_never_loaded_and_matter_only_if_needed(tmp_path, read, became):
    objects = np.array([{}, 1, 2, 3], object)
    np.savez(tmp_path / "d.npz", a=X, settings=objects)
    assert became(read(tmp_path / "d.npz"), "variable") == {"no array of numbers or text": ["settings"]}
    np.savez(tmp_path / "d.npz", a=X, y=objects)
    with pytest.raises(DataError, match='"y" holds Python objects'):
        read(tmp_path / "d.npz")


@pytest.mark.parametrize("chunk_rows", [1, 4, 7, 100])
def test_subgroups_are_read_and_a_changed_chunk_renews_the_import(tmp_path, monkeypatch, chunk_rows):
    monkeypatch.setattr(named_arrays, "PIECE_BYTES", 75)
    values = np.arange(60.0).reshape(20, 3)
    arrays = {"train/x": values[:17], "train/y": [0] * 17, "test/x": values[17:], "test/y": [1] * 3}
    store = open_data(path := save_zarr(tmp_path / "own", arrays, chunk_rows=chunk_rows))
    np.testing.assert_array_equal(store.views["x"], values)
    assert store.split.tolist() == [TRAIN] * 17 + [TEST] * 3
    zarr.open(path)["test/x"][-1] = -1
    assert open_data(path).views["x"][19].tolist() == [-1] * 3
    (path / "test/x/c/0/0").write_bytes(b"junk")
    with pytest.raises(DataError, match="own is damaged"):
        open_data(path)


def test_a_cut_or_flipped_file_is_named(tmp_path, read):
    path = tmp_path / "d.npz"
    np.savez(path, view_a=np.zeros((2000, 3)))
    whole = path.read_bytes()
    for damaged in (whole[:-40], whole[:30000] + b"\1" + whole[30001:]):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=r"d\.npz is damaged"):
            read(path)


@pytest.mark.parametrize("name", ["phone_watch", "boreal_terrain"])
def test_real_files_equal_what_numpy_reads(real_data, read, name):
    store, arrays = read(real_data / f"temporal/{name}.npz"), np.load(real_data / f"temporal/{name}.npz")
    assert len(store.views) == 4
    for view in store.views:
        np.testing.assert_array_equal(store.views[view], arrays[f"view_{view}"])
    np.testing.assert_array_equal(store.labels, arrays["class_names"][arrays["y"]])
    np.testing.assert_array_equal(store.stamp_ns / 1e9, arrays["stamp"])
    np.testing.assert_array_equal([store.sequence, store.group], [arrays["sequence"], arrays["group"]])
