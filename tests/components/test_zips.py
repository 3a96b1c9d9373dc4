import shutil
import stat
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from fusion_engine import create, write_store
from fusion_engine.basics.errors import DataError
from fusion_engine.components import importing
from fusion_engine.components.importing import import_data, is_for_others, open_data, unpacked
from fusion_engine.data.importing import importer, zips
from fusion_engine_plugins.readers import pictures

SMALL = {"size": 8}


def png(level):
    Image.new("L", (8, 8), level).save(buffer := BytesIO(), "PNG")
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def images(*names):
    return {name: png(int(Path(name).stem)) for name in names}


SOURCES = {
    "d.mat": lambda path: savemat(path, {"X": np.eye(4)[:, :3], "Y": [1, 2, 1, 2]}),
    "d.npz": lambda path: np.savez(path, view_a=np.eye(3), y=[0, 1, 1], ids=list("pqr")),
    "photos": lambda path: write(path, images("cat/1.png", "dog/2.png")),
    "tables": lambda path: create("reader", "table").write_sample(path),
    "bags": lambda path: create("reader", "rosbag").write_sample(path),
    "store": lambda path: write_store(path, {"a": np.eye(3)}, [0, 1, 1]),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_zip_gives_the_store_of_what_it_holds(tmp_path, name):
    SOURCES[name](tmp_path / name)
    (tmp_path / "download").mkdir()
    ways = [(tmp_path, name), *[(tmp_path / name, ".")] * (name in ("photos", "store"))]
    for place, (root, base) in enumerate(ways):
        archive = shutil.make_archive(tmp_path / f"download/{place}", "zip", root, base)
        assert open_data(archive).info["fingerprint"] == open_data(tmp_path / name).info["fingerprint"]
    assert len(list((tmp_path / "download").iterdir())) == len(ways)


@pytest.mark.parametrize(
    ("files", "ids"),
    [
        (
            {
                **images("cat/1.png"),
                "cat/more.zip": zipped(images("2.png", "3.png")),
                "dog/a.ZIP": zipped(images("4.png")),
            },
            ["cat/1.png", "cat/2.png", "cat/3.png", "dog/4.png"],
        ),
        (
            {"cat.zip": zipped(images("1.png", "2.png")), "dog.zip": zipped(images("3.png"))},
            ["cat/1.png", "cat/2.png", "dog/3.png"],
        ),
        (
            {"train.zip": zipped(images("cat/1.png", "dog/2.png")), "test.zip": zipped(images("cat/3.png"))},
            ["test/cat/3.png", "train/cat/1.png", "train/dog/2.png"],
        ),
        (
            {"a.zip": zipped(images("cat/1.png")), "b.zip": zipped({"in.zip": zipped(images("dog/2.png"))})},
            ["cat/1.png", "dog/2.png"],
        ),
        ({**images("cat/1.png"), "copy.zip": zipped(images("cat/1.png")), "none.zip": b""}, ["cat/1.png"]),
        ({"a.zip": zipped({"cat\\1.png": png(1), "__MACOSX/cat/._1.png": b"x"})}, ["cat/1.png"]),
    ],
)
def test_zips_in_a_folder_are_read_in_place(tmp_path, files, ids):
    store = open_data(write(tmp_path, files), SMALL)
    assert store.ids.tolist() == ids
    assert store.labels.tolist() == [Path(name).parent.name for name in ids]
    assert store.views["image"][:][:, 0, 0].tolist() == [int(Path(name).stem) for name in ids]
    tally = store.info["account"]["file"]
    assert set(files) <= {
        name for side in ("used", "left_out") for of in tally[side].values() for name in of["names"]
    }


def test_members_of_one_name_never_replace_each_other(tmp_path):
    files = {
        "cat/1.png": png(1),
        "cat/a.zip": zipped({"1.png": png(2)}),
        "cat/b.zip": zipped({"1.png": png(3)}),
    }
    assert open_data(write(tmp_path, files), SMALL).views["image"][:][:, 0, 0].tolist() == [1, 2, 3]


def link():
    (member := zipfile.ZipInfo("cat/2.png")).external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"../2.png": b"x"}, "leads outside"),
        ({"cat\\..\\..\\2.png": b"x"}, "leads outside"),
        ({"C:/2.png": b"x"}, "leads outside"),
        ({link(): b"1.png"}, "is a link"),
        ({"cat": b"x"}, "both a file and a folder"),
        ({"./cat/1.png": b"x"}, "comes twice"),
        ({"big": bytes(1 << 20)}, "200 times"),
        ({str(n): b"" for n in range(10)}, "more than 10 files"),
    ],
)
def test_an_unsafe_or_vast_zip_is_refused_before_anything_is_written(tmp_path, monkeypatch, members, message):
    monkeypatch.setattr(zips, "ANY_ZIP_BYTES", 1000)
    monkeypatch.setattr(zips, "MAX_MEMBERS", 10)
    write(tmp_path, {"d.zip": zipped(images("cat/1.png") | members)})
    with pytest.raises(DataError, match=f"^{tmp_path}/d.zip.*{message}"):
        open_data(tmp_path / "d.zip", cache=tmp_path / "cache")
    assert not list(tmp_path.rglob("*.png"))


def test_zips_in_zips_have_a_limit(tmp_path):
    content = zipped(images("1.png"))
    for _ in range(3):
        content = zipped({"in.zip": content})
    with pytest.raises(DataError, match="3 zips deep"):
        open_data(write(tmp_path, {"d.zip": content}) / "d.zip")


def test_a_damaged_zip_or_member_is_named_where_the_user_has_it(tmp_path):
    files = {
        **images("cat/1.png"),
        "cat/a.zip": zipped(images("2.png"))[:-9],
        "dog/b.zip": zipped({"3.png": b"x"}),
    }
    with pytest.raises(DataError, match=f"^{tmp_path}/cat/a.zip is damaged.*--skip-bad"):
        open_data(write(tmp_path, files))
    store = open_data(tmp_path, skip_bad=True)
    assert [line.split()[0] for line in store.info["skipped"]] == [
        f"{tmp_path}/cat/a.zip",
        f"{tmp_path}/dog/3.png",
    ]
    assert sorted(store.info["account"]["file"]["left_out"]["can't be read"]["names"]) == [
        "cat/a.zip",
        "dog/3.png",
    ]


def test_an_import_of_a_zip_is_reused_until_it_changes(tmp_path, monkeypatch):
    source, cache = write(tmp_path, {"d.zip": zipped(images("1.png", "2.png"))}) / "d.zip", tmp_path / "cache"
    open_data(source, SMALL, cache=cache)
    with monkeypatch.context() as patch:
        patch.setattr(importing, "import_plan", pytest.fail)
        patch.setattr(zips, "unpack", pytest.fail)
        assert len(open_data(source, SMALL, cache=cache)) == 2
    next(file for file in cache.rglob("2.png") if not file.is_symlink()).unlink()
    assert len(open_data(source, SMALL, cache=cache)) == 2
    source.write_bytes(zipped(images("1.png", "2.png", "3.png")))
    assert len(open_data(source, SMALL, cache=cache)) == 3


def test_an_import_resumes_after_the_members_that_it_has_read(tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "CHECKPOINT_S", 0)
    root = write(tmp_path / "d", {"a.zip": zipped(images("1.png", "2.png")), "3.png": b"cut"})
    with pytest.raises(DataError, match=r"3\.png"):
        import_data(root, tmp_path / "s", SMALL)
    decoded, decode = [], pictures.decode
    monkeypatch.setattr(
        pictures, "decode", lambda file, *a, **k: decoded.append(file.name) or decode(file, *a, **k)
    )
    assert len(import_data(write(root, images("3.png")), tmp_path / "s", SMALL)) == 3
    assert decoded == ["3.png"]


def test_a_reader_gives_the_same_readings_from_a_zip(tmp_path):
    reader = create("reader", "table")
    reader.write_sample(tmp_path / "logs")
    specs = [view.spec for view in open_data(tmp_path / "logs").views.values()]
    archive = Path(shutil.make_archive(tmp_path / "logs", "zip", tmp_path, "logs"))
    plain, packed = (next(reader.readings(unpacked([path]), specs)) for path in (tmp_path / "logs", archive))
    assert plain[0] == packed[0]
    assert [is_for_others(by, unpacked([archive])) for by in (reader, create("reader", "mat"))] == [
        False,
        True,
    ]
    np.testing.assert_equal(list(plain[1]), list(packed[1]))
