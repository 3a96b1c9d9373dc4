"""Tables as loggers, statistics packages and spreadsheets save them."""

import bz2
import gzip
import lzma
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fusion_engine.basics.errors import DataError
from fusion_engine_plugins.readers.timed import table_text

VALUES = np.random.default_rng(0).normal(size=(24, 3)).round(3)
LABELS = ["café", "thé vert"] * 12
FRAME = pd.DataFrame(VALUES, columns=["f_1", "f_2", "f_3"]).assign(label=LABELS)
CSV = FRAME.to_csv(index=False)
NUMBERS = FRAME.iloc[:, :3]
SUMS = ",".join(f"{total:.3f}" for total in VALUES.sum(0))


def assert_whole(data, labels=LABELS):
    (view,) = data.views.values()
    np.testing.assert_array_equal(view[:], np.float32(VALUES))
    assert (None if data.labels is None else data.labels.tolist()) == labels


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", FRAME.to_csv(index=False, sep="\t")),
        ("a.dat", FRAME.to_csv(index=False, sep=" ")),
        ("a.txt", FRAME.to_csv(index=False, sep="|")),
        ("a.txt", FRAME.to_csv(index=False, sep=" ", decimal=",")),
        ("a.txt", FRAME.set_axis(range(1, 25)).to_csv(sep=" ", index_label=False, quoting=2)),
        ("a.csv", FRAME.set_axis([f"s{n}" for n in range(24)]).to_csv(index_label=False)),
        ("a.csv", FRAME.to_csv(index=False, header=False)),
        ("a.csv", "A title, with a comma\n\n" + FRAME.to_csv(index=False, header=False)),
        ("a.csv", FRAME.to_csv(index=False, quotechar="'", quoting=2)),
        ("a.csv", CSV.encode("windows-1252")),
        ("a.txt", FRAME.to_csv(index=False, sep="\t").encode("utf-16")),
        ("a.csv.bz2", bz2.compress(CSV.encode())),
        ("a.csv.xz", lzma.compress(CSV.encode())),
        ("a.csv.gz", gzip.compress(CSV.encode())),
        ("a.csv", "# made by a logger\n# " + CSV + "# end of the log\n"),
        ("a.csv", FRAME[:9].to_csv(index=False) + FRAME[9:].to_csv(index=False)),
        ("a.csv", CSV + f"{SUMS},Total\n"),
        ("a.csv", CSV + f"\n{SUMS},\nExported on Monday\n"),
        ("a.csv", CSV + f"{SUMS},Gesamt\n"),
        ("a.csv", CSV.encode() + bytes(99)),
        ("a.txt", CSV.replace("\n", ";\n")),
        ("a.csv", FRAME.set_axis([400, 410, 420, "species"], axis=1).to_csv(index=False)),
    ],
    ids=lambda given: given if len(given) < 9 else "",
)
def test_every_form_gives_the_same_samples(name, content, table, load):
    assert_whole(load(table(name, content)))


@pytest.mark.parametrize("header", ["", "p q s"])
@pytest.mark.parametrize("form", ["%.18e", "%9.3f"])
def test_what_numpy_saves_is_read(form, header, folder, load):
    np.savetxt(folder / "a.txt", VALUES, form, header=header)
    assert_whole(load(), None)


def test_the_option_header_decides_where_the_rows_cannot(table, load):
    path = table("a.csv", "1,0,2\n" + NUMBERS.to_csv(index=False, header=False))
    assert (len(load(path)), len(load(path, header=True))) == (25, 24)


def test_a_column_without_a_name_goes_by_its_number(table, load):
    path = table("a.data", NUMBERS.assign(y=np.arange(24) % 3).to_csv(index=False, header=False))
    assert "Possible labels: 4." in load(path).info["notes"]
    assert_whole(load(path, label=4), [0, 1, 2] * 8)


@pytest.mark.parametrize("label", ['12" pipe', 'a,"b"', "'til noon", "two\nlines", "#1"])
def test_quotes_survive_and_cost_no_row(label, table, load):
    labels = [label, "'cause wet"] * 12
    frame = FRAME.assign(label=labels)
    assert_whole(load(table("a.csv", frame.to_csv(index=False))), labels)
    assert_whole(load(table("b.csv", frame.iloc[:, ::-1].to_csv(index=False))), labels)


def test_a_column_of_codes_is_text_though_most_are_numbers(table, load):
    tickets = [f"PC {n}" if n % 2 and n < 22 else str(7 * n % 24) for n in range(24)]
    data = load(table("a.csv", FRAME.assign(ticket=tickets).to_csv(index=False)))
    assert_whole(data)
    assert data.info["account"]["column"]["left_out"]["ids or free text; restore with keep or views"][
        "names"
    ] == ["ticket"]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_past_its_title_total_and_notes(folder, load):
    rows = [["Trial of teas"], [], list(FRAME), *FRAME.to_numpy().tolist(), [None, None, None, "Total"]]
    data = load(
        workbook(
            folder / "a.xlsx",
            notes=[["Made on Monday"], ["by the lab"]],
            data=rows,
            means=[list(FRAME), [0, 0, 0, "café"]],
        )
    )
    assert_whole(data)
    assert len(data.info["skipped"]) == 2


def test_sheets_are_laid_out_like_files(folder, load):
    times = [datetime(2024, 3, 1) + timedelta(seconds=n / 8) for n in range(24)]
    sheets = {
        name: [["time", *columns], *([time, *row] for time, row in zip(times, VALUES.tolist(), strict=True))]
        for name, columns in {"imu": ["ax", "ay", "az"], "motor": ["cur_1", "cur_2", "cur_3"]}.items()
    }
    data = load(workbook(folder / "drive.xlsx", **sheets))
    assert (list(data.views), set(data.sequence)) == (["imu_acc", "motor_cur"], {"drive"})
    np.testing.assert_array_equal(data.views["imu_acc"][:].reshape(24, 3), np.float32(VALUES))


def test_tables_of_every_form_in_one_folder_are_all_read(folder, table, load):
    for place, (name, separator) in enumerate({"a.csv": ",", "b.txt": "\t", "c.dat": " "}.items()):
        table(name, FRAME[6 * place : 6 * place + 6].to_csv(index=False, sep=separator))
    workbook(folder / "d.xlsx", data=[list(FRAME), *FRAME[18:].to_numpy().tolist()])
    table("README.txt", "Teas, tasted in 2024.\nThere are 24 of them, in 4 files.\n")
    table("settings.txt", "gain 2\nrate 50\n")
    assert_whole(load())


@pytest.mark.parametrize(
    ("name", "cause"), [("b.dat", "not text"), ("b.xlsx", "workbook"), ("b.csv.gz", "unpacked")]
)
def test_a_file_that_looks_like_data_and_cannot_be_read_stops_the_import(name, cause, table, load):
    table("a.csv", CSV)
    table(name, bytes(range(256)))
    with pytest.raises(DataError, match=cause):
        load()
    assert_whole(load(skip_bad=True))


def test_published_tables_import_as_they_are(real_data, load):
    root = real_data / "tables"
    office = load(root / "occupancy", label="Occupancy")
    direct = pd.read_csv(root / "occupancy/datatraining.txt")
    assert np.bincount(office.split).tolist() == [8143, 0, 12417]
    assert office.labels[office.split == 0].tolist() == direct.Occupancy.tolist()
    expected = direct[["CO2", "Humidity", "HumidityRatio", "Light", "Temperature"]]
    np.testing.assert_array_equal(office.views["values"][office.split == 0], np.float32(expected))

    phone = load(root / "hapt_raw", rate_hz=50)
    for name in ("acc", "gyro"):
        direct = np.loadtxt(root / f"hapt_raw/{name}_exp01_user01.txt", np.float32)
        np.testing.assert_array_equal(phone.views[name][:].reshape(-1, 3), direct[:20550])

    omics = load(root / "rosmap")
    assert (list(omics.views), omics.classes.tolist()) == (["1", "2", "3"], [0, 1])
    assert omics.labels[omics.split == 2].tolist() == np.loadtxt(root / "rosmap/labels_te.csv").tolist()
    direct = np.loadtxt(root / "rosmap/3_te.csv", np.float32, delimiter=",")
    np.testing.assert_array_equal(omics.views["3"][omics.split == 2], direct)

    ship = load(root / "titanic.csv", label="Survived")
    assert ship.views["values"].spec.channels == (
        "age",
        "fare",
        "parch",
        "pclass",
        "sibsp",
        "embarked",
        "sex",
    )
    assert (len(ship), ship.present.all(), np.isnan(ship.views["values"][:]).sum()) == (891, True, 179)


@pytest.fixture
def accented(monkeypatch):
    """The labels and text of a table of many blocks, whose first accent comes late."""
    monkeypatch.setattr(table_text, "_BYTES_AT_ONCE", 64)
    labels = ["tea"] * 30 + ["café", "tea", "É’s 5€"] * 20
    return labels, "size,label\n" + "".join(f"{n * n % 17}.5,{label}\n" for n, label in enumerate(labels))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_a_file_of_many_blocks_has_one_encoding(encoding, accented, table, load):
    labels, text = accented
    assert load(table("a.csv", text.encode(encoding))).labels.tolist() == labels


def test_a_late_stray_byte_makes_no_second_spelling_of_a_label(accented, table, load):
    content = accented[1].encode() + b"1.5,t\xe9a\n" + "2.5,café\n".encode() * 9
    with pytest.raises(DataError, match="UTF-8, UTF-16 or Windows-1252 throughout"):
        load(table("a.csv", content))


def test_another_encoding_is_refused_in_a_table_and_harmless_in_prose(table, load):
    table("readme.txt", "これは、表です。\n".encode("shift-jis"))
    table("a.csv", CSV)
    assert_whole(load())
    path = table("a.csv", ("size,label\n" + "1.5,歩く、\n2.5,走る、\n" * 9).encode("shift-jis"))
    assert load(path, encoding="shift-jis").classes.tolist() == ["歩く、", "走る、"]
    with pytest.raises(DataError, match="Set encoding"):
        load(path)
