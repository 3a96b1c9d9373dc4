import numpy as np
import pytest
from PIL import Image

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine.components.importing import import_data
from fusion_engine.data.dataset import TEST, TRAIN

COUNT = 12
ORDER = np.random.default_rng(0).permutation(COUNT).tolist()
WEIGHTS = np.random.default_rng(1).normal(size=COUNT).round(3)


def kind(number):
    return ("cat", "dog")[number % 2]


@pytest.fixture
def photos(tmp_path):
    """Writes images whose brightness is their number."""

    def write(name=lambda n: f"{kind(n)}/p{n}.png"):
        for number in range(COUNT):
            (file := tmp_path / "photos" / name(number)).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (8, 8), number).save(file)
        return tmp_path / "photos"

    return write


def table(path, header, line, numbers=ORDER):
    path.write_text("\n".join([header, *map(line, numbers)]) + "\n")
    return path


def numbers_of(store):
    return store.views["image"][:][:, 0, 0].tolist()


def weights_of(store):
    (view,) = (view for view in store.views.values() if view.spec.channels == ("weight",))
    return view[:][:, 0]


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize(
    ("heading", "form"),
    [
        ("id", "{kind}/p{n}.png"),
        ("path", ".\\{kind}\\p{n}.png"),
        ("picture", "p{n}.png"),
        ("code", "p{n}"),
        ("source", "/home/ann/photos/{kind}/p{n}"),
    ],
)
def test_a_table_of_numbers_is_paired_by_any_form_of_path(
    photos, tmp_path, read, became, inside, heading, form
):
    root = photos()
    file = table(
        (root if inside else tmp_path) / "t.csv",
        f"{heading},weight",
        lambda n: f"{form.format(kind=kind(n), n=n)},{WEIGHTS[n]}",
    )
    store = read(root if inside else [file, root], size=8)
    assert (len(store), store.present.all()) == (COUNT, True)
    np.testing.assert_allclose(weights_of(store), WEIGHTS[numbers_of(store)], atol=1e-6)
    assert store.labels.tolist() == list(map(kind, numbers_of(store)))
    assert (store.info["account"]["file"]["total"], became(store, "file")) == (COUNT + 1, {})
    assert became(store, "row", "used") == {"sample": COUNT, "paired with a sample": COUNT}


def test_numbered_images_pair_only_with_a_column_that_says_so(photos, read, became):
    root = photos(lambda n: f"{1000 + n * n}.png")
    table(root / "t.csv", "image_id,weight", lambda n: f"{1000 + n * n},{WEIGHTS[n]}")
    store = read(root, size=8)
    np.testing.assert_allclose(weights_of(store), WEIGHTS[numbers_of(store)], atol=1e-6)
    table(root / "t.csv", "price,weight", lambda n: f"{1000 + n * n},{WEIGHTS[n]}")
    assert became(read(root, size=8), "file") == {"its rows name no image": ["t.csv"]}


def test_a_table_of_text_gives_labels_groups_and_splits(photos, read, became):
    root = photos(lambda n: f"images/p{n}.png")
    line = lambda n: f"p{n}.png,{n % 3},{'Ann' if n < 6 else 'Bo'},{'train' if n < 6 else 'val'},seen {n}"  # noqa: E731
    table(root / "t.csv", "file,label,subject,split,remark", line, [*range(1, COUNT), 99])
    store = read(root, size=8)
    assert store.labels.tolist() == [None, *(n % 3 for n in range(1, COUNT))]
    assert store.group.tolist()[1:] == ["Ann"] * 5 + ["Bo"] * 6
    assert store.split.tolist()[1:] == [TRAIN] * 5 + [TEST] * 6
    assert (became(store, "row"), became(store, "column")) == (
        {"not in the images": ["p99.png"]},
        {"free text; restore with keep or views": ["remark"]},
    )
    assert read(root, size=8, table={"label": "subject"}).classes.tolist() == ["Ann", "Bo"]


@pytest.mark.parametrize("more", ["", ",weight"])
def test_a_training_and_a_test_table_give_the_split(photos, read, more):
    root = photos(lambda n: f"p{n}.png")
    for name, numbers in (("train", range(8)), ("test", range(8, COUNT))):
        table(
            root / f"{name}.csv",
            f"file,label{more}",
            lambda n: f"p{n}.png,{kind(n)}" + f",{WEIGHTS[n]}" * bool(more),
            numbers,
        )
    store = read(root, size=8)
    assert (store.split.tolist(), store.present.all()) == ([TRAIN] * 8 + [TEST] * 4, True)
    assert store.labels.tolist() == list(map(kind, range(COUNT)))


def test_a_table_of_placeholders_gives_no_labels(photos, read):
    root = photos(lambda n: f"p{n}.png")
    true = table(root / "train.csv", "file,label", lambda n: f"p{n}.png,{kind(n)}", range(8))
    table(root / "submission.csv", "file,label", lambda n: f"p{n}.png,cat", range(8, COUNT))
    with pytest.raises(DataError, match=r"submission\.csv gives all its images one label"):
        read(root, size=8)
    assert read([root, true], size=8).labels.tolist() == [*map(kind, range(8)), *[None] * 4]


def test_each_folder_may_have_its_own_table(photos, read):
    root = photos(lambda n: f"{kind(n)}/{n // 2}.png")
    for first in (0, 1):
        table(
            root / kind(first) / "who.csv",
            "file,person",
            lambda n: f"{n // 2}.png,p{n}",
            range(first, COUNT, 2),
        )
    for source in (root, [root / "cat", root / "dog"]):
        store = read(source, size=8)
        assert store.group.tolist() == [f"p{n}" for n in numbers_of(store)]


def test_what_only_one_side_has_is_kept_and_reported_also_under_a_limit(photos, tmp_path):
    root = photos()
    table(root / "t.csv", "file,weight", lambda n: f"p{n}.png,{WEIGHTS[n % COUNT]}", [*ORDER[1:], 50])
    store = import_data(root, tmp_path / "s", {"size": 8})
    assert (len(store), (~store.present).sum(1).tolist()) == (COUNT + 1, [1, 1])
    assert sum(f"p{n}.png" in note for note in store.info["notes"] for n in (ORDER[0], 50)) == 2
    some = import_data(root, tmp_path / "t", {"size": 8}, limit=6)
    whole = some.take(np.flatnonzero(some.present.all(0)))
    assert len(some) == 6
    np.testing.assert_allclose(weights_of(whole), WEIGHTS[numbers_of(whole)], atol=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (lambda n: f"{kind(n % 11)}/{n % 11 // 2}.png,{kind(n % 11)},{n}.5", "repeated"),
        (lambda n: f"{kind(n)}/{n // 2 + 4}.png,{kind(n)},{n}.5", "only 4 of its 12 ids"),
        (lambda n: f"bird/{n}.png,cat,{n}.5", "only 0 of its 12 ids"),
        (lambda n: f"{n}.png,cat,{n}.5", "fits cat/.*Give whole paths"),
        (
            lambda n: f"{kind(n)}/{n // 2}.png,{kind(n + (n == 3))},{n}.5",
            'disagree on the labels of "dog/1.png"',
        ),
    ],
)
def test_keys_that_do_not_fit_are_refused(photos, tmp_path, read, pasted, line, message):
    root = photos(lambda n: f"{kind(n)}/{n // 2}.png")
    file = table(tmp_path / "t.csv", "file,label,weight", line)
    with pytest.raises(DataError, match=message):
        read([root, file], size=8)
    file.rename(root / "t.csv")
    with pytest.raises(AmbiguousError, match=message) as question:
        read(root, size=8, skip_bad=True)
    assert list(read(root, size=8, **pasted(question.value)[0]).views) == ["image"]


def test_a_named_table_without_paths_is_refused(photos, tmp_path, read):
    with pytest.raises(DataError, match="no column holds their paths"):
        read([photos(), table(tmp_path / "t.csv", "size,weight", lambda n: f"{n},{WEIGHTS[n]}")])


def test_numbers_with_leading_zeros_name_their_images(photos, read):
    folder = photos(lambda n: f"{n:03}.png")
    table(folder / "labels.csv", "image_id,label", lambda n: f"{n:03},{kind(n)}")
    store = read(folder, size=8)
    assert store.labels.tolist() == [kind(number) for number in numbers_of(store)]


def colour(number):
    return ("red", "green", "cat")[number % 3]


@pytest.mark.parametrize("more", ["", ",weight"])
@pytest.mark.parametrize(
    ("heading", "cell", "is_feature"),
    [
        ("colour", colour, True),
        ("note", colour, False),
        ("latin", lambda n: ("felis", "canis")[n % 2], False),
        ("site", lambda n: "lab", False),
    ],
)
def test_a_tables_only_text_does_not_replace_class_folders(photos, read, heading, cell, is_feature, more):
    root = photos()
    table(
        root / "t.csv",
        f"file,{heading}{more}",
        lambda n: f"p{n}.png,{cell(n)}" + f",{WEIGHTS[n]}" * bool(more),
    )
    store = read(root, size=8)
    assert store.labels.tolist() == list(map(kind, numbers_of(store)))
    assert ("categories" in store.views) == is_feature
    for file in list(root.glob("*/*.png")):
        file.rename(root / file.name)
    assert read(root, **store.info["reader"]).labels is None


def test_a_tables_only_text_is_the_label_where_nothing_else_is(photos, read):
    root = photos(lambda n: f"images/p{n}.png")
    table(root / "t.csv", "file,colour", lambda n: f"p{n}.png,{colour(n)}")
    assert read(root, size=8).labels.tolist() == list(map(colour, range(COUNT)))
    table(root / "u.csv", "file,label", lambda n: f"p{n}.png,{kind(n)}")
    assert read(root, size=8).labels.tolist() == list(map(kind, range(COUNT)))


@pytest.mark.parametrize(
    ("folder", "cell"),
    [(kind, lambda n: f"breed{n % 4}"), (lambda n: f"part{n % 2}", lambda n: f"breed{n % 3}")],
)
def test_the_import_asks_where_folders_or_a_column_may_be_the_classes(photos, read, pasted, folder, cell):
    root = photos(lambda n: f"{folder(n)}/p{n}.png")
    table(root / "t.csv", "file,breed", lambda n: f"p{n}.png,{cell(n)}")
    with pytest.raises(AmbiguousError, match='or the column "breed"') as question:
        read(root, size=8)
    for options, label in zip(pasted(question.value), (folder, cell, folder), strict=True):
        store = read(root, size=8, **options)
        assert store.labels.tolist() == list(map(label, numbers_of(store)))


def test_a_tables_only_text_replaces_the_labels_of_no_other_source(tmp_path, read, pasted):
    kinds, ids = list(map(kind, range(COUNT))), [f"p{n}" for n in range(COUNT)]
    file = table(
        tmp_path / "t.csv", "id,weight,coat", lambda n: f"p{n},{WEIGHTS[n]},{'abc'[n % 3]}", range(COUNT)
    )
    labels = table(tmp_path / "labels.csv", "id,label", lambda n: f"p{n},{kind(n)}", range(COUNT))
    assert read([file, labels], files="{sensor}").labels.tolist() == kinds
    np.savez(archive := tmp_path / "a.npz", view_a=np.eye(COUNT), y=kinds, ids=ids)
    with pytest.raises(AmbiguousError, match='the column "coat"') as question:
        read([archive, file])
    assert [read([archive, file], **options).classes.tolist() for options in pasted(question.value)] == [
        ["a", "b", "c"],
        ["cat", "dog"],
    ]
