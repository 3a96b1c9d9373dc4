import os
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import sparse
from scipy.io import savemat

from fusion_engine import create, write_store
from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.components import Part, Plan, Reader, Rows, ViewSpec, importing
from fusion_engine.components.importing import choose_reader, import_data, open_data
from fusion_engine.data.sources import files_under


def save(path, value=0.0, width=2, **more):
    np.savez(path, view_a=np.full((2, width), value), y=[0, 1], **more)
    return path


@pytest.fixture
def imports(monkeypatch):
    """The stores that were really built."""
    built, build = [], importing.import_plan
    monkeypatch.setattr(importing, "import_plan", lambda *a, **k: built.append(a[1]) or build(*a, **k))
    return built


def test_an_import_is_reused_until_the_source_or_an_option_changes(tmp_path, imports):
    source, cache = save(tmp_path / "d.npz"), tmp_path / "cache"
    assert Path(open_data(source, cache=cache).info["path"]).is_relative_to(cache)
    open_data(str(source), "npz", cache=cache)
    assert len(imports) == 1
    open_data(source, {"labels": "y"}, cache=cache)
    assert len(open_data(source, cache=cache, limit=1)) == 1
    assert len(imports) == 3
    before = source.stat()
    os.utime(save(source, 5.0), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert open_data(source, cache=cache).views["a"][0, 0] == 5
    assert len(list(cache.glob("imports/*.zarr"))) == 3


def test_a_cached_import_that_lost_a_file_is_made_again(tmp_path):
    source = save(tmp_path / "d.npz", 3.0)
    for lost in ("targets/c/0", "views/a/c/0/0"):
        Path(open_data(source).info["path"], lost).unlink()
        assert open_data(source).views["a"][0, 0] == 3


def test_a_cache_inside_the_source_is_no_change_to_it(tmp_path, imports):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    for _ in range(2):
        assert len(open_data(tmp_path, {"name": "image_folder", "size": 8}, cache=tmp_path / "cache")) == 1
    assert len(imports) == 1


def test_a_store_is_opened_where_it_lies(tmp_path, imports):
    write_store(tmp_path / "s", {"a": np.eye(3)}, ["x", "y", "z"])
    assert open_data(tmp_path / "s", "mat").info["path"] == str(tmp_path / "s")
    assert not imports
    assert open_data(tmp_path / "s", limit=2).labels[0] == "x"


def test_several_sources_keep_their_sequences_apart_and_share_groups(tmp_path):
    sources = [save(tmp_path / f"{n}.npz", n, sequence=[0, 0], group=[7, 7]) for n in (2, 10)]
    (tmp_path / "notes.md").write_text("notes")
    for source in (sources, tmp_path):
        store = open_data(source)
        assert store.views["a"][:, 0].tolist() == [2, 2, 10, 10]
        assert store.sequence.tolist() == ["2.npz:0"] * 2 + ["10.npz:0"] * 2
        assert store.group.tolist() == [7] * 4
    assert "notes.md" in store.info["notes"][0]


def test_formats_and_stores_join_by_view_name(tmp_path):
    savemat(tmp_path / "b.mat", {"a": np.ones((3, 2)), "b": np.ones((3, 4)), "y": [1, 1, 2]})
    write_store(tmp_path / "c", {"b": np.ones((1, 4), np.float32)}, stamp=[0])
    store = import_data([save(tmp_path / "a.npz"), tmp_path / "b.mat", tmp_path / "c"], tmp_path / "s")
    assert store.present.astype(int).tolist() == [[1, 1, 1, 1, 1, 0], [0, 0, 1, 1, 1, 1]]
    assert store.labels.tolist() == [0, 1, 1, 1, 2, None]
    assert [reader["name"] for reader in store.info["readers"]] == ["npz", "mat"]


def test_mistakes_name_their_cause(tmp_path):
    source = save(tmp_path / "a.npz")
    (tmp_path / "a.xyz").write_bytes(b"\0")
    for source_given, message in [
        (tmp_path / "absent", "does not exist"),
        (tmp_path / "a.xyz", "no format that a reader recognises"),
        ([source, source], "named twice"),
        ([source, save(tmp_path / "wide.npz", width=3)], r'View "a" is vector \(3,\) in .*wide.npz'),
    ]:
        with pytest.raises(DataError, match=message):
            open_data(source_given)
    with pytest.raises(DataError, match="--cache"):
        open_data(source, cache=source)
    with pytest.raises(SettingsError, match="No data"):
        open_data([])


def test_the_reader_is_chosen_by_form_unless_named(tmp_path):
    source = save(tmp_path / "a.NPZ.npz")
    assert choose_reader(source, {"labels": "y"}) == create("reader", "npz", labels="y")
    assert choose_reader([source], "mat").name == "mat"


def test_listing_follows_links_but_not_in_circles(tmp_path):
    for name in ("data/10.txt", "data/9.txt", "data/.hidden", "data/__MACOSX/9.txt", "other/a.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "data/linked").symlink_to(tmp_path / "other")
    (tmp_path / "other/back").symlink_to(tmp_path / "data")
    assert [file.name for file in files_under(tmp_path / "data")] == ["9.txt", "10.txt", "a.txt"]


@pytest.mark.parametrize(
    ("name", "fix"),
    [("a.7z", "holds a.7z. The readers are"), ("a.zip", "is no zip"), ("Thumbs.db", "holds no files")],
)
def test_a_folder_that_no_reader_takes_gets_its_own_fix(tmp_path, name, fix):
    (tmp_path / "data/walk").mkdir(parents=True)
    (tmp_path / "data/walk" / name).write_bytes(b"\0")
    with pytest.raises(DataError, match=fix):
        open_data(tmp_path / "data")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train", "Test_1", "val"], [0, 2, 1]),
        (["x_train", "x_val"], [0, 2]),
        (["test_1", "test_2"], None),
        (["train", "latest"], None),
    ],
)
def test_sources_named_for_splits_keep_them(tmp_path, names, expected):
    split = open_data([save(tmp_path / f"{name}.npz") for name in names]).split
    assert (split if split is None else split[::2].tolist()) == expected


def test_stamps_alone_make_a_sequence_of_all_rows_or_of_each_group(tmp_path):
    assert open_data(save(tmp_path / "a.npz", stamp=[0.0, 0.1])).sequence.tolist() == [0, 0]
    assert open_data(save(tmp_path / "b.npz", stamp=[0.0, 0.1], group=[4, 7])).sequence.tolist() == [4, 7]


def left_out(store):
    return {why: of["names"] for why, of in store.info["account"]["file"]["left_out"].items()}


def test_nothing_in_a_folder_of_archives_vanishes(tmp_path):
    (tmp_path / "d/later/docs").mkdir(parents=True)
    save(tmp_path / "d/a.npz", 1), save(tmp_path / "d/later/b.npz", 2)
    write_store(tmp_path / "d/old.zarr", {"a": np.eye(2)})
    (tmp_path / "d/later/docs/readme.md").write_text("hello")
    (tmp_path / "d/sensors.csv").write_text("name,rate\nimu,50\n")
    (tmp_path / "d/c.npz").touch()
    savemat(tmp_path / "d/meta.mat", {"rate": 50, "author": "Ann"})
    (tmp_path / "d/cut.mat").write_bytes(b"MATLAB 5.0")
    with pytest.raises(DataError, match=r"cut\.mat is damaged.*--skip-bad"):
        open_data(tmp_path / "d")
    with pytest.raises(DataError, match=r"cut\.mat is damaged[^-]*$"):
        open_data([tmp_path / "d/meta.mat", tmp_path / "d/cut.mat"], skip_bad=True)
    store = open_data(tmp_path / "d", skip_bad=True)
    assert store.views["a"][:, 0].tolist() == [1, 1, 2, 2]
    assert left_out(store) == {
        "can't be read": ["cut.mat"],
        "empty": ["c.npz"],
        "holds no samples": ["meta.mat"],
        "no reader takes it": ["sensors.csv", "later/docs/readme.md", "old.zarr"],
    }


def test_what_lies_beside_the_data_does_not_take_its_place(tmp_path):
    for folder in ("arrays", "frames"):
        (tmp_path / folder).mkdir()
        Image.new("L", (8, 8)).save(tmp_path / folder / "a.png")
        for name in ("pose", "boxes"):
            np.savetxt(tmp_path / folder / f"a.{name}.txt", np.eye(4))
    save(tmp_path / "arrays/d.npz")
    assert [list(open_data(tmp_path / folder).views) for folder in ("arrays", "frames")] == [["a"], ["image"]]
    (tmp_path / "arrays/a.png").unlink()
    assert list(open_data(tmp_path / "arrays").views) == ["a"]


def test_a_reader_that_names_no_files_is_taken_to_read_them_all(tmp_path):
    class Quiet(Reader):
        name: ClassVar[str] = "quiet"

        @classmethod
        def recognises(cls, path):
            return 1.0

        def plan(self, path, window=None):
            spec = ViewSpec(name="x", kind="vector", shape=(2,))
            return Plan([spec], [Part("a.bin", 2, lambda: [Rows({"x": np.eye(2)})])])

    (tmp_path / "a.bin").touch()
    used = open_data(tmp_path, Quiet()).info["account"]["file"]["used"]
    assert used == {'read by the reader "quiet"': {"count": 1, "names": ["a.bin"]}}


@settings(max_examples=12)
@given(
    st.dictionaries(
        st.tuples(
            st.sampled_from(["", "p/", "p/q/"]), st.integers(0, 3), st.sampled_from(["npz", "mat", "md"])
        ),
        st.integers(0, 9).filter(lambda rows: rows not in (1, 2)),
        max_size=5,
    ),
    st.none() | st.integers(1, 12),
)
def test_files_and_rows_are_used_or_listed_in_any_layout(tmp_path_factory, layout, limit):
    root, rows = tmp_path_factory.mktemp("layout"), 0
    for (folder, number, ending), count in {**layout, ("", 9, "npz"): 3}.items():
        (file := root / f"{folder}{number}.{ending}").parent.mkdir(parents=True, exist_ok=True)
        content = {"a": np.ones((count, 2)), "y": np.arange(count) % 2}
        if ending == "md" or not count:
            file.write_bytes(b"junk")
        else:
            np.savez(file, **content) if ending == "npz" else savemat(file, content)
            rows += count
    store = open_data(root, limit=limit, skip_bad=True)
    account = store.info["account"]
    for unit, total in (("file", len(layout) + 1), ("row", rows)):
        sides = (of["count"] for side in ("used", "left_out") for of in account[unit][side].values())
        assert sum(sides) == account[unit]["total"] == total
    assert account["row"]["used"]["sample"]["count"] == len(store) == min(rows, limit or rows)


def test_a_limit_keeps_the_classes_of_a_sorted_file(tmp_path):
    savemat(tmp_path / "d.mat", {"X": sparse.eye_array(400, 5), "Y": np.arange(400) // 40})
    assert np.bincount(open_data(tmp_path / "d.mat", limit=50).labels).tolist() == [5] * 10


def test_sources_with_different_views_are_paired_by_their_ids(tmp_path):
    np.savez(tmp_path / "a.npz", view_a=np.arange(12.0).reshape(4, 3), ids=[10, 11, 12, 13], y=[0, 1, 0, 1])
    savemat(
        tmp_path / "b.mat",
        {"b": [[13, 0], [10, 0], [12, 0], [11, 0]], "ids": [13.0, 10, 12, 11], "subject": [4, 1, 3, 2]},
    )
    (tmp_path / "c.csv").write_text("id,heat\n12,12.5\n11,11.5\n10,10.5\n13,13.5\n")
    store = open_data([tmp_path / name for name in ("b.mat", "a.npz", "c.csv")], {"samples": "rows"})
    assert [view[:, 0].tolist() for view in store.views.values()] == [
        [10, 11, 12, 13],
        [0, 3, 6, 9],
        [10.5, 11.5, 12.5, 13.5],
    ]
    assert (store.labels.tolist(), store.group.tolist()) == ([0, 1, 0, 1], [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({}, "b.npz has no ids"),
        ({"ids": ["p", "p", "q"]}, "p are repeated in b.npz"),
        ({"ids": ["p", "x", "y"]}, "only 1 of its 3 ids"),
        ({"ids": ["r", "q", "p"], "y": [0, 1, 1]}, 'disagree on the labels of "p"'),
    ],
)
def test_sources_with_different_views_are_never_stacked(tmp_path, more, message):
    np.savez(tmp_path / "a.npz", view_a=np.eye(3), ids=["p", "q", "r"], y=[0, 1, 1])
    np.savez(tmp_path / "b.npz", view_b=np.ones((3, 1)), **more)
    with pytest.raises(DataError, match=message):
        open_data(tmp_path)
