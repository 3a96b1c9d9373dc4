import duckdb
import numpy as np
import pandas as pd
import pytest

from fusion_engine.basics.errors import DataError, FusionError

CLEAN = "time,acc_x,acc_y,label\n" + "".join(f"{i / 10},{i + 0.5},-{i}.25,walk\n" for i in range(20))
COMMAS = CLEAN.replace(",", ";").replace(".", ",")


def channels(data):
    return {name: view.spec.channels for name, view in data.views.items()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        COMMAS,
        COMMAS.replace(";walk", "").replace(";label", ""),
        COMMAS.replace(";", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Field test,,,\nRate,10\n\n" + CLEAN + ",,,\n  \n",
        CLEAN.replace("time,acc_x,acc_y,label", "Time (s), ACC X [m/s^2] ,Acc Y [m/s^2],Label"),
        CLEAN.replace("label\n", "label\ns,m/s2,m/s2,\n").replace("-", "−"),
        "".join(",".join(line.split(",")[::-1]) + ",\n" for line in CLEAN.splitlines()),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text, table, load):
    data = load(table("a [1].CSV", text))
    assert channels(data) == {"acc": ("x", "y")}
    assert data.views["acc"][:].reshape(20, 2).tolist() == [[i + 0.5, -i - 0.25] for i in range(20)]
    assert data.stamp_ns.tolist() == [10**9, 2 * 10**9]


def test_parquet_equals_csv(table, load, folder):
    path = table("a.csv", CLEAN)
    duckdb.read_csv(str(path)).write_parquet(str(folder / "a.parquet"))
    text, binary = load(path), load(folder / "a.parquet")
    assert np.array_equal(text.views["acc"][:], binary.views["acc"][:])
    assert (text.stamp_ns.tolist(), text.labels.tolist()) == (binary.stamp_ns.tolist(), ["walk"] * 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (bytes(999), "zero bytes"),
        ("a,b\n", "no rows"),
        ("a,,c\n1,2,3\n4,5,6\n", "column without a name"),
        ("a,A\n1,2\n", "several columns named a"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "row 3 below the header"),
        ("a,b\n1,2\n3,4\n5,six\n", 'column "b", row 3 below the header: "six" is no number'),
        ("a\tb\n1,234\t2\n3,456\t4\n", "decimal comma"),
        (b"a,b\n1,2\n\0\1\2\n", "not text"),
        (CLEAN + "noon,1,2,walk\n", '"noon" is no time'),
        ('a,note\n1,"open\n2,x\n3,y\n4,shut"\n5,z\n', "row 1 below the header, opens a quote"),
        ("time,a\n01/02/2024 10:00:00,1\n01/02/2024 10:00:01,2\n", "day or the month first"),
        ("time,a\n0,1\n10,2\n20,3\n", "time_unit"),
        ("time,a\n,1\n,2\n", "is empty"),
        (CLEAN + CLEAN.split("\n", 1)[1], "time starts again at row 21"),
        ("name,remark\nfoo,bar\nbaz,qux\n", "No readings"),
    ],
)
def test_a_bad_table_names_its_cause(text, cause, table, load):
    with pytest.raises(DataError, match=cause):
        load(table("a.csv", text))


@pytest.mark.parametrize(
    ("times", "options", "first_ns"),
    [
        (["1700000000000000001", "1700000000000000002"], {}, 1700000000000000001),
        (["1700000000.000000001", "1700000001"], {}, 1700000000000000001),
        (["1700000000123", "1700000001123"], {}, 1700000000123000000),
        (["2023-11-15T00:13:20.000000001+02:00", "2023-11-15T00:13:21+02:00"], {}, 1700000000000000001),
        (["14/11/2023 22:13:20", "14/11/2023 22:13:21"], {}, 1700000000 * 10**9),
        (["11/14/2023 10:13:20 PM", "11/14/2023 10:13:21 PM"], {}, 1700000000 * 10**9),
        (["01/02/1970", "02/02/1970"], {"time_format": "%d/%m/%Y"}, 31 * 86400 * 10**9),
        (["23:59:59.5", "00:00:00.5"], {}, 86399_500_000_000),
        (["10", "20"], {"time_unit": "ms"}, 10**7),
    ],
)
def test_times_keep_every_digit(times, options, first_ns, table, load):
    data = load(table("a.csv", time=times, a=[1, 2]), window="none", **options)
    assert data.stamp_ns[0] == first_ns < data.stamp_ns[1]


def test_a_date_joins_the_time_of_day(table, load):
    data = load(table("a.csv", date=["1970-01-02"] * 2, time=["00:00:01", "00:00:02"], a=[1, 2]))
    assert data.stamp_ns.tolist() == [86401 * 10**9, 86402 * 10**9]


def test_untimed_columns_group_into_views(table, load):
    text = ",id,hog_10,hog_2,rgb_mean,rgb_max,age,class,class_id,subject,split\n"
    data = load(table("a.csv", text + "0,a,1,2,3,4,5,cat,0,p1,train\n1,b,,,7,8,9,dog,1,p2,Test\n"))
    assert channels(data) == {"age": ("age",), "hog": ("2", "10"), "rgb": ("max", "mean")}
    np.testing.assert_array_equal(data.views["hog"][:], [[2, 1], [np.nan, np.nan]])
    columns = data.labels, data.group, data.split, data.ids
    assert [c.tolist() for c in columns] == [["cat", "dog"], ["p1", "p2"], [0, 2], ["a", "b"]]
    assert "class_id" in " ".join(data.info["notes"])


def test_options_choose_columns(table, load):
    path = table("a.csv", when=[0, 1], p1=[1, 2], p2=[3, 4], kind=[7, 8], who=["a", "b"], lap=[1, 2])
    data = load(path, views={"v": ["p*"], "w": "p2"}, label="Kind", group="who", sequence="lap", time="when")
    assert channels(data) == {"v": ("p1", "p2"), "w": ("p2",)}
    assert (data.labels.tolist(), data.group.tolist()) == ([7, 8], ["a", "b"])
    assert data.sequence.tolist() == ["a:a:1", "a:b:2"]
    assert load(path, views={"v": ["p1"]}, rate_hz=2).stamp_ns.tolist() == [0, 5 * 10**8]


def test_options_settle_the_text(table, load):
    path = table("a.csv", "a\tlabel\n1,234\tcaf\xe9\n".encode("latin-1"))
    data = load(path, decimal=",", encoding="latin-1")
    assert (data.views["a"][0][0], data.labels[0]) == (np.float32(1.234), "café")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"views": {"v": ["acc_q"]}}, 'No readings were found for view "v"'),
        ({"views": {"v": {"sources": {"*": "acc"}, "channels": ["x"]}}}, "one column for each"),
        ({"views": {"v": {"sources": {"/a": []}, "scale": {"/a": 2}}}}, "must name a table"),
        ({"views": {"v": {"sources": {"*": "acc"}, "rate_hz": 1e9}}}, "steps in a window"),
        ({"keep": ["acc_w"]}, 'keep: Unknown column "acc_w"'),
        ({"time": "tine"}, 'Did you mean "time"'),
        ({"label": "kind"}, 'column or topic "kind"'),
        ({"time": "none", "length_s": 1}, "needs times"),
        ({"files": "{lable}/*"}, 'Did you mean "label"'),
        ({"files": "{label}_x"}, "doesn't fit"),
    ],
)
def test_a_wrong_option_names_its_cause(options, cause, table, load):
    with pytest.raises(FusionError, match=cause):
        load(table("a.csv", CLEAN), **options)


def test_untimed_files_are_joined_by_id(table, load):
    table("colour.csv", id=["a", "b", "c"], r=[1, 2, 3], g=0)
    table("shape.csv", id=["c", "a"], area=[30, 10])
    table("labels.csv", id=["b", "a", "c"], label=["two", "one", "three"])
    data = load()
    assert data.labels.tolist() == ["one", "two", "three"]
    np.testing.assert_array_equal(data.views["shape_area"][:][:, 0], [10, np.nan, 30])


def test_untimed_files_of_unequal_length_are_refused(table, load):
    table("colour.csv", r=[1, 2, 3])
    table("shape.csv", area=[30, 10])
    with pytest.raises(DataError, match="colour has 3, shape has 2"):
        load()


def test_train_and_test_files_give_the_split_and_spellings_one_class(table, load):
    table("train.csv", f1=[1, 2, 3, 4], f2=0, species=["Rose", "Rose", "Iris", "Iris"])
    table("test.csv", f2=0, f1=[5, 6], species=["rose", "rose"])
    data = load()
    assert data.views["f"][:][:, 0].tolist() == [5, 6, 1, 2, 3, 4]
    assert (data.split.tolist(), len(data.classes)) == ([2, 2, 0, 0, 0, 0], 2)


def test_lists_and_truth_values_are_numbers(table, load, folder):
    duckdb.sql("SELECT range(12) AS embedding, 'a' AS label").write_parquet(str(folder / "a.parquet"))
    assert load(folder / "a.parquet").views["embedding"][:].tolist() == [list(range(12))]
    data = load(table("b.csv", speed=[1, 2, 3], wet=["True", "false", ""]), views={"wet": ["wet"]})
    np.testing.assert_array_equal(data.views["wet"][:], [[1], [0], [np.nan]])


@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ",")])
def test_a_wide_table_reads_as_pandas_wrote_it(table, load, sep, decimal):
    random = np.random.default_rng(0)
    values = np.where(random.random((30, 600)) < 0.02, np.nan, random.normal(size=(30, 600)).round(3))
    frame = (
        pd.DataFrame(values).add_prefix("gene_").assign(site=['a, "b"', "c;\nd", "e"] * 10, label=[1, 2] * 15)
    )
    text = frame.to_csv(index=False, sep=sep, decimal=decimal, na_rep="NA")
    data = load(table("wide.csv", text + sep * 601 + "\n"))
    np.testing.assert_allclose(data.views["gene"][:], values, rtol=1e-6)
    assert data.views["categories"].spec.categories == {0: ['a, "b"', "c; d", "e"]}
    assert data.labels.tolist() == frame.label.tolist()
    with pytest.raises(FusionError, match="row 31 below the header, has a value in a column without a name"):
        load(table("wide.csv", text + sep * 602 + "7\n"))
