import numpy as np
import pytest

from fusion_engine.basics.errors import DataError
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine_plugins.readers import npz as npz_module

X = np.arange(12.0).reshape(4, 3)


@pytest.fixture
def npz(tmp_path, read, monkeypatch):
    monkeypatch.setattr(npz_module, "PIECE_BYTES", 75)

    def imported(arrays, **options):
        np.savez_compressed(tmp_path / "d.npz", **arrays)
        return read(tmp_path / "d.npz", **options)

    return imported


def test_views_of_every_order_and_type_keep_their_values(npz):
    views = {"a": np.asfortranarray(X), "b": X.astype(">f4"), "c": 2**24 + X.astype(int), "d": X[:, 0]}
    store = npz({f"view_{name}": values for name, values in views.items()} | {"extra": X})
    for name, values in views.items():
        np.testing.assert_array_equal(store.views[name], values.reshape(4, -1))
    assert (store.labels, store.info["notes"]) == (None, ["Not read from d.npz: extra."])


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
        ({"a": X, "y": X[:, 0], "gt": X[:, 1]}, {}, "option `labels`"),
        ({"a": X, "y": X}, {}, "one value per sample"),
        ({"a": X, "y": [1, 2, 1, 2], "class_names": ["p", "q"]}, {}, "from 0"),
        ({"a": X, "split": ["trian"] * 4}, {}, 'Did you mean "train"'),
        ({"a": X, "y": np.array([{}, 1, 2, 3], object)}, {}, "more than arrays of numbers and text"),
        ({"view_a": X.astype(str)}, {}, "must hold numbers"),
        ({"a_train": X, "b_train": X, "a_test": X}, {}, "not every split has b"),
    ],
)
def test_what_cannot_be_read_is_explained(npz, arrays, options, message):
    with pytest.raises(DataError, match=message):
        npz(arrays, **options)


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
