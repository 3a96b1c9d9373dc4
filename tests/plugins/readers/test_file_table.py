import duckdb
import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

from fusion_engine.basics.errors import AmbiguousError, DataError, FusionError
from fusion_engine.components.importing import choose_reader, import_data, is_for_others, open_data

ROWS = 12
LABELS = ["cat", "dog"] * (ROWS // 2)


@pytest.fixture
def frame(tmp_path):
    """Generated: row n has images of brightness 10 n and 200 - n, and a sound of 800 + n samples."""
    for folder in ("left", "right", "clips"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for row in range(ROWS):
        Image.new("RGB", (9, 9), (10 * row,) * 3).save(tmp_path / "data" / "left" / f"{row}.png")
        Image.new("L", (9, 9), 200 - row).save(tmp_path / "data" / "right" / f"{row}.png")
        soundfile.write(tmp_path / "data" / "clips" / f"c{row}.wav", np.full(800 + row, 0.25), 8000)
    rows = np.random.default_rng(0).permutation(ROWS)
    names = {"left": "left/{}.png", "Right eye": "right\\{}.png", "clip": "c{}.wav"}
    columns = {column: [name.format(row) for row in rows] for column, name in names.items()}
    return pd.DataFrame({**columns, "weight": rows**2 / 7, "label": LABELS}, rows)


def imported(frame, tmp_path, source="data/rows.csv", skip_bad=False, **options):
    frame.to_csv(tmp_path / "data" / "rows.csv", index=False)
    options = {"size": 8, **options}
    return import_data(tmp_path / source, tmp_path / "out.zarr", options, skip_bad=skip_bad, overwrite=True)


@pytest.mark.parametrize("source", ["data/rows.csv", "data"])
def test_each_column_of_files_is_a_view_of_its_row(frame, tmp_path, source):
    frame.iloc[3, 1] = ""
    data, rows = imported(frame, tmp_path, source), frame.index.to_numpy()
    kinds = {name: view.spec.kind for name, view in data.views.items()}
    assert kinds == {"left": "colour", "right_eye": "grey", "audio": "audio", "weight": "vector"}
    np.testing.assert_array_equal(data.views["left"][:, 4, 4, 0], 10 * rows)
    np.testing.assert_array_equal(data.views["right_eye"][:, 4, 4], (200 - rows) * (np.arange(ROWS) != 3))
    np.testing.assert_array_equal(np.count_nonzero(data.views["audio"][:], (1, 2)), 800 + rows)
    np.testing.assert_allclose(data.views["weight"][:, 0], frame.weight, rtol=1e-6)
    assert (data.labels.tolist(), data.ids.tolist()) == (LABELS, frame.left.tolist())
    assert np.flatnonzero(~data.views["right_eye"].present).tolist() == [3]


def test_files_and_labels_are_enough_and_a_later_table_needs_no_labels(frame, tmp_path):
    data = imported(frame[["left", "label"]].rename(columns={"label": "pet"}), tmp_path, label="pet")
    assert (list(data.views), data.labels.tolist()) == (["image"], LABELS)
    later = imported(frame[["left"]][:2], tmp_path, **data.info["reader"])
    assert (later.views["image"].shape, later.labels) == ((2, 8, 8, 3), None)


def test_train_and_test_tables_give_the_split(frame, tmp_path):
    tables = [tmp_path / "data" / name for name in ("train.csv", "test.parquet")]
    frame[["clip", "label"]][:8].to_csv(tables[0], index=False)
    duckdb.from_df(frame[["clip", "label"]][8:].astype(object)).write_parquet(str(tables[1]))
    data = import_data(tables, tmp_path / "out.zarr")
    assert dict(zip(data.ids, data.split, strict=True)) == dict(
        zip(frame["clip"], [0] * 8 + [2] * 4, strict=True)
    )


def test_a_lost_file_stops_the_import_or_costs_its_row(frame, tmp_path):
    (tmp_path / "data" / "left" / "5.png").unlink()
    with pytest.raises(DataError, match=r"5.png is named in the table.*--skip-bad"):
        imported(frame, tmp_path)
    assert len(imported(frame, tmp_path, skip_bad=True)) == ROWS - 1


def test_files_outside_the_source_are_read_only_when_allowed(frame, tmp_path):
    (tmp_path / "data" / "left").rename(tmp_path / "left")
    frame = frame[["label"]].assign(photo="../" + frame.left)
    with pytest.raises(AmbiguousError, match="outside the folder") as asked:
        imported(frame, tmp_path)
    assert imported(frame, tmp_path, **next(iter(asked.value.choices.values()))).views["image"].present.all()


def test_a_changed_file_is_imported_again(frame, tmp_path):
    frame[["left", "label"]].to_csv(table := tmp_path / "data" / "rows.csv", index=False)
    open_data(table, {"size": 8}, cache=tmp_path / "cache")
    Image.new("RGB", (20, 20), (255, 0, 0)).save(tmp_path / "data" / frame.left.iloc[0])
    assert open_data(table, {"size": 8}, cache=tmp_path / "cache").views["image"][0, 0, 0].tolist() == [
        255,
        0,
        0,
    ]


def test_a_later_table_without_its_files_is_read_as_the_first_was(frame, tmp_path):
    frame = frame.assign(coat=["red", "red", "black"] * (ROWS // 3))
    reader = imported(frame, tmp_path).info["reader"]
    later = imported(frame[["weight", "coat"]], tmp_path, **reader)
    assert (list(later.views), later.labels) == (["categories", "weight"], None)
    assert not is_for_others(choose_reader([], reader), [tmp_path / "data" / "rows.csv"])


def test_no_namesake_stands_in_for_a_lost_file(frame, tmp_path):
    (tmp_path / "data" / "left" / "5.png").rename(tmp_path / "data" / "5.png")
    with pytest.raises(DataError, match=r"5.png is named in the table"):
        imported(frame, tmp_path)
    moved = pd.DataFrame({"photo": ["/old/cat/5.png", "/old/dog/5.png"], "label": ["cat", "dog"]})
    with pytest.raises(DataError, match="would be"):
        imported(moved, tmp_path, name="file_table")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"file_columns": {"left": "a", "clips": "b"}}, 'Did you mean "clip"'),
        ({"file_columns": {"left": "a", "clip": "a"}}, "a view of its own"),
        ({"sample_rates_hz": {"audoi": 4000}}, 'Did you mean "audio"'),
        ({"sample_rates_hz": {"audio": 10}}, "1000"),
        ({"kinds": {"lefty": "grey"}}, 'Did you mean "left"'),
    ],
)
def test_options_that_could_not_take_effect_are_refused(frame, tmp_path, options, message):
    with pytest.raises(FusionError, match=message):
        imported(frame, tmp_path, **options)
