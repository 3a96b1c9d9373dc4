import struct

import h5py
import numpy as np
import pytest
from scipy import sparse
from scipy.io import loadmat, savemat

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine_plugins.readers.matlab import variables

RANDOM = np.random.default_rng(0)
A, B, SQUARE = (RANDOM.normal(size=(6, width)) for width in (3, 4, 6))
Y = np.array([1.0, 2, 1, 3, 2, 3])
PRESENT = np.array([[1, 1], [1, 0], [0, 1], [1, 1], [1, 1], [1, 0]], float)
NUMBERS = [np.flatnonzero(column) + 1.0 for column in PRESENT.T]


def for_scipy(value):
    if isinstance(value, dict):
        return {name: for_scipy(inner) for name, inner in value.items()}
    if not isinstance(value, list):
        return value
    cell = np.empty(len(value), object)
    for place, item in enumerate(value):
        cell[place] = item
    return cell


@pytest.fixture(params=["v5", "v7.3"])
def mat(request, tmp_path, save_v73, read):
    def imported(content, **options):
        if request.param == "v5":
            savemat(tmp_path / "d.mat", for_scipy(content))
        else:
            save_v73(tmp_path / "d.mat", content)
        return read(tmp_path / "d.mat", **options)

    return imported


def assert_views(store, *expected):
    for view, values in zip(store.views.values(), expected, strict=True):
        np.testing.assert_array_equal(view, values)


@pytest.mark.parametrize(
    "content",
    [
        {"X": [A, B], "Y": Y[:, None]},
        {"whatever": [A.T, sparse.csc_array(B)], "kind": Y, "order": np.arange(6.0)},
        {"X10": B.T, "X9": A.T, "gt": Y, "W": SQUARE},
        {"colour": A, "shape": B, "truelabel": [Y, Y]},
        {"set": {"data": [A, B], "graphs": [SQUARE, SQUARE], "labels": np.eye(3)[Y.astype(int) - 1]}},
    ],
)
def test_layouts_give_the_same_samples(mat, content):
    store = mat(content)
    assert_views(store, A, B)
    assert store.labels.tolist() == [1, 2, 1, 3, 2, 3]


def test_texts_name_views_and_label_samples(mat):
    store = mat(
        {"X": [A, sparse.csc_array((6, 2))], "names": ["gist", "hog"], "y": list("abcabc"), "by": "me"}
    )
    assert (list(store.views), "".join(store.labels)) == (["gist", "hog"], "abcabc")
    assert not store.views["hog"][:].any()
    assert store.info["notes"] == ["Left out (text): by."]


def test_large_v73_matrices_are_read_in_pieces(tmp_path, save_v73, read, monkeypatch):
    monkeypatch.setattr(variables, "_LAZY_FROM_VALUES", 15)
    path = save_v73(tmp_path / "d.mat", {"X": [A, B.T], "Y": Y})
    assert isinstance(variables.load_variables(path)["X"][0], variables.LazyMatrix)
    assert_views(read(path), A, B)


@pytest.mark.parametrize(
    "content",
    [
        {"X": [A, B], "ind": PRESENT},
        {"X": [A, B], "index": NUMBERS},
        {"X": [A, B], "missing": [1 - column for column in PRESENT.T]},
        {"X": [A * PRESENT[:, :1], B * PRESENT[:, 1:]], "M": 1 - PRESENT.T, "other": PRESENT[::-1]},
        {"X": [np.where(PRESENT[:, :1], A, np.nan), np.where(PRESENT[:, 1:], B, np.nan)], "M": PRESENT[::-1]},
        {"X": [A[PRESENT[:, 0] > 0][::-1], B[PRESENT[:, 1] > 0]], "index": [NUMBERS[0][::-1], NUMBERS[1]]},
    ],
)
def test_missing_views_are_found(mat, content):
    store = mat({**content, "Y": Y}, samples="rows")
    assert_views(store, np.where(PRESENT[:, :1], A, np.nan), np.where(PRESENT[:, 1:], B, np.nan))


@pytest.mark.parametrize(
    "content",
    [
        {
            "x1_train": A[:4],
            "x1_test": A[4:],
            "x2_train": B[:4, :2],
            "x2_test": B[4:, :2],
            "gt_train": Y[:4],
            "gt_test": Y[4:],
        },
        {"testX": [A[4:], B[4:, :2]], "trainX": [A[:4], B[:4, :2]], "Ytr": Y[:4], "Yte": Y[4:]},
        {"X": [A, B[:, :2]], "Y": Y, "train_idx": np.arange(1.0, 5), "test_idx": np.array([6.0, 5])},
        {"X": [A, B[:, :2]], "Y": Y, "is_test": np.array([0.0, 0, 0, 0, 1, 1])},
    ],
)
def test_a_given_split_is_kept(mat, content):
    store = mat(content)
    assert_views(store, A, B[:, :2])
    assert (store.split.tolist(), store.labels.tolist()) == ([TRAIN] * 4 + [TEST] * 2, Y.tolist())


def test_one_hot_labels_are_no_mask(mat):
    assert mat({"X": [A, B, A], "Y": Y, "coded": np.eye(3)[Y.astype(int) - 1]}).present.all()


def test_a_square_view_follows_the_others(mat):
    assert_views(mat({"X": [A.T, SQUARE.T]}), A, SQUARE)
    assert_views(mat({"X": [SQUARE + SQUARE.T], "Y": Y}), SQUARE + SQUARE.T)


HALVES = np.eye(2)[[0, 1, 0, 1, 0, 1]]


@pytest.mark.parametrize(
    ("content", "option", "check"),
    [
        ({"X": [SQUARE], "Y": Y}, {"samples": "columns"}, lambda s: (s.views["view0"][:] == SQUARE.T).all()),
        ({"X": [A, A]}, {"samples": "rows"}, lambda s: len(s) == 6 and s.labels is None),
        ({"X": [A, B], "pose": Y, "light": Y % 2}, {"labels": "light"}, lambda s: len(s.classes) == 2),
        ({"a1": A, "a2": A, "b1": B, "b2": B, "Y": Y}, {"views": ["b1", "b2"]}, lambda s: "b2" in s.views),
        ({"p": A, "q": B, "r": np.ones((7, 9))}, {"views": ["p", "q"]}, lambda s: len(s) == 6),
        ({"X": [A, B], "subject": Y, "user": Y % 2}, {"group": "user"}, lambda s: set(s.group) == {0, 1}),
        ({"X": [A, B], "split": Y + 4}, {"leave_out": ["split"]}, lambda s: s.split is s.labels is None),
        ({"X": [A, B], "Y": SQUARE}, {"labels": "none"}, lambda s: s.labels is None),
        (
            {"raw": [A, A], "deep": [B, B], "Y": Y},
            {"views": ["deep"]},
            lambda s: s.views["view1"].shape == (6, 4),
        ),
        ({"X": [A, B], "m1": PRESENT, "m2": HALVES}, {"mask": "m2"}, lambda s: s.present.sum() == 6),
        ({"X": [A, B], "m1": PRESENT, "m2": HALVES}, {"mask": "none"}, lambda s: s.present.all()),
        ({"X": [A, B], "missing": HALVES}, {"mask_marks": "missing"}, lambda s: not s.present[0, 0]),
    ],
)
def test_an_ambiguous_file_offers_the_option_that_settles_it(mat, pasted, content, option, check):
    with pytest.raises(AmbiguousError, match=r"d\.mat: ") as question:
        mat(content)
    assert option in pasted(question.value)
    assert check(mat(content, **option))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({"X": [A, B[:5]], "Y": Y}, {}, r'"view1" has shape \(5, 4\), but there are 6'),
        ({"Y": Y}, {}, "No variable is a matrix"),
        ({"X": [A, B], "label": Y}, {"labels": "lable"}, 'Did you mean "label"'),
        ({"X": [A, B], "Y": Y, "W": SQUARE}, {"mask": "W"}, "W is no mask"),
        ({"X": A, "Y": Y, "note": "hi"}, {"views": ["X", "note"]}, "note must be a matrix"),
        ({"X": [A, B], "Y": Y, "train": np.array([1.0, 2]), "test": np.array([2.0, 3])}, {}, "another split"),
        ({"x_train": A, "x_test": B, "y_train": Y, "y_test": Y}, {}, "different views or widths"),
    ],
)
def test_what_cannot_be_read_is_explained(mat, content, options, message):
    with pytest.raises(DataError, match=message):
        mat(content, **options)


@pytest.mark.parametrize("name", ["group", "Subject_ID", "info.subject"])
@pytest.mark.parametrize("split", [[0.0, 0, 0, 1, 1, 1], [1.0, 1, 1, 2, 2, 2], ["train"] * 3 + ["test"] * 3])
def test_groups_sequences_and_splits_are_read_and_never_taken_for_labels(mat, became, name, split):
    people = np.array([7.0, 7, 8, 8, 9, 9])
    content = {"info": {"subject": people}} if "." in name else {name: people}
    split = split if isinstance(split[0], str) else np.array(split)
    store = mat({"X": [A, B], "sequence": list("aabbcc"), "split": split, "rate": 50.0, **content})
    assert (store.labels, store.group.tolist(), "".join(store.sequence)) == (None, people.tolist(), "aabbcc")
    assert store.split.tolist() == [TRAIN] * 3 + [TEST] * 3
    used = {"views": ["X"], "group": [name], "sequence": ["sequence"], "split": ["split"]}
    assert (became(store, "variable", "used"), store.info["account"]["variable"]["total"]) == (used, 5)


def test_each_split_has_its_own_subjects(mat):
    parts = {"X": A, "y": Y, "subject": np.arange(6.0) // 2}
    store = mat(
        {f"{n}_{s}": v[r] for n, v in parts.items() for s, r in (("train", slice(4)), ("test", slice(4, 6)))}
    )
    assert store.group.tolist() == [0, 0, 1, 1, 2, 2]


def test_a_vector_of_people_under_any_name_raises_a_question(mat, pasted):
    random, people = np.random.default_rng(0), np.arange(300) % 30
    labels = random.integers(0, 2, 30)[people] + 0.0
    content = {"X": random.normal(0, 3, (30, 5))[people] + random.normal(size=(300, 5)), "Y": labels}
    assert mat(content | {"weekday": random.integers(0, 7, 300) + 0.0, "coded": 5 - labels}).group is None
    with pytest.raises(AmbiguousError, match='same "volunteer"') as question:
        mat(content | {"volunteer": people + 0.0})
    grouped, ungrouped = (mat(content | {"volunteer": people + 0.0}, **o) for o in pasted(question.value))
    assert (grouped.group.tolist(), ungrouped.group) == (people.tolist(), None)


def test_large_whole_numbers_keep_every_digit(mat):
    counts = 2_400_000_000 + np.arange(12).reshape(6, 2)
    assert_views(mat({"X": [counts.astype(np.uint32), counts + 0.0], "Y": Y}), counts, counts)


@pytest.fixture(params=["v7", "v7.3"])
def with_objects(request, tmp_path, save_v73):
    """Writes variables, and for each of `names` the handle that MATLAB saves for a string array."""
    handle = np.array([0xDD000000, 2, 1, 1, 1, 1], "<u4")

    def tagged(code, *parts):
        body = b"".join(parts)
        return struct.pack("<2I", code, len(body)) + body.ljust(-(-len(body) // 8) * 8, b"\0")

    def write(content, *names):
        path = tmp_path / "d.mat"
        if request.param == "v7.3":
            with h5py.File(save_v73(path, content), "r+") as root:
                for name in names:
                    attributes = root.create_dataset(name, data=[handle]).attrs
                    attributes["MATLAB_class"], attributes["MATLAB_object_decode"] = np.bytes_("string"), 3
            return path
        savemat(path, content)
        flags, opaque = (tagged(6, struct.pack("<2I", kind, 0)) for kind in (13, 17))
        numbers = tagged(
            14, flags, tagged(5, struct.pack("<2i", 6, 1)), tagged(1), tagged(6, handle.tobytes())
        )
        for name in names:
            texts = (tagged(1, text.encode()) for text in (name, "MCOS", "string"))
            path.write_bytes(path.read_bytes() + tagged(14, opaque, *texts, numbers))
        return path

    return write


@pytest.mark.filterwarnings("error")
def test_objects_that_nothing_needs_are_listed(with_objects, read, became):
    store = read(with_objects({"X1": A, "X2": B, "Y": Y}, "author", "title"))
    assert store.labels.tolist() == Y.tolist()
    assert became(store, "variable") == {"a MATLAB string, which only MATLAB can read": ["author", "title"]}


@pytest.mark.parametrize(
    ("others", "name", "labels"),
    [({"batch": Y}, "Y", None), ({"batch": Y}, "species", Y.tolist()), ({"Y": Y}, "subject", Y.tolist())],
)
def test_an_object_that_may_be_needed_stops_the_import(with_objects, read, pasted, others, name, labels):
    path = with_objects({"X1": A, "X2": B, **others}, name)
    with pytest.raises(AmbiguousError, match=f"{name}.*only MATLAB can read.*cellstr") as question:
        read(path)
    found = read(path, **pasted(question.value)[0]).labels
    assert (found if found is None else found.tolist()) == labels
    with pytest.raises(DataError, match=f"{name} is a MATLAB string"):
        read(path, labels=name)


def test_a_cut_file_is_named(mat, tmp_path, read):
    mat({"X": [A, B], "Y": Y})
    (tmp_path / "d.mat").write_bytes((tmp_path / "d.mat").read_bytes()[:-30])
    with pytest.raises(DataError, match=r"d\.mat is damaged"):
        read(tmp_path / "d.mat")


def _numbered(stem, count):
    return lambda m: [m[f"{stem}{n + 1}"] for n in range(count)]


def _stacked(m, stem):
    return np.concatenate([m[f"{stem}_train"], m[f"{stem}_test"]])


PUBLISHED = {
    "handwritten": (lambda m: m["X"].flat, False, lambda m: m["Y"]),
    "scene15_mtv": (lambda m: m["X"].flat, True, lambda m: m["gt"]),
    "PIE_face_10": (lambda m: m["X"].flat, True, lambda m: m["gt"]),
    "handwritten_6views": (
        lambda m: [_stacked(m, f"x{n + 1}") for n in range(6)],
        False,
        lambda m: _stacked(m, "gt"),
    ),
    "MSRC_v1": (lambda m: m["fea"].flat, False, lambda m: m["gt"]),
    "ORL": (lambda m: m["X"].flat, False, lambda m: m["Y"]),
    "NGs_Per0.5": (lambda m: m["data"].flat, True, lambda m: m["truelabel"][0, 0]),
    "Handwritten_numerals": (lambda m: [m[ref][()] for ref in m["data"][0]], True, lambda m: m["labels"][()]),
    "Data_3Sources": (
        lambda m: [np.where(m["ind"][:, [n]], m[f"V{n + 1}"], np.nan) for n in range(3)],
        False,
        lambda m: m["label"],
    ),
    "my_UCI": (_numbered("X", 3), True, lambda m: m["gt"]),
    "BBCSport": (lambda m: [view.toarray() for view in m["X"].flat], False, lambda m: m["Y"]),
    "100leaves": (lambda m: m["data"].flat, True, lambda m: m["truelabel"][0, 0]),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_files_equal_what_scipy_or_h5py_read(real_data, read, name):
    path = real_data / f"mat/{name}.mat"
    content = h5py.File(path) if h5py.is_hdf5(path) else loadmat(path)
    views, in_columns, labels = PUBLISHED[name]
    store = read(path)
    assert_views(store, *(view.T if in_columns else view for view in views(content)))
    np.testing.assert_array_equal(store.labels, labels(content).ravel())


def test_the_published_damaged_file_is_named(real_data, read):
    with pytest.raises(DataError, match=r"BBC4view\.mat is damaged"):
        read(real_data / "mat/damaged/BBC4view.mat")
