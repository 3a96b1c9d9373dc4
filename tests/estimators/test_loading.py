import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fusion_engine as fe
from fusion_engine.basics.errors import DataError
from fusion_engine.cli import main
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.copies.rows import row_digests
from fusion_engine.data.dataset import TEST
from fusion_engine.data.splits import assign_test
from fusion_engine.runtime import LiveFusion
from tests.generated import blobs

FORMATS = sorted(Path(__file__).parents[1].glob("fixtures/format_*"))
each_format = pytest.mark.parametrize("saved", FORMATS, ids=lambda folder: folder.name)


def read_answers(path):
    with path.open(encoding="utf-8-sig") as file:
        return {(row["sequence"], row["stamp_ns"]): row for row in csv.DictReader(file)}


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FORMATS[-1] / "run", tmp_path / "run")


@each_format
def test_an_old_run_gives_the_answers_that_it_wrote(saved, tmp_path):
    assert (
        main(["predict", *map(str, [saved / "run", saved / "store.zarr", "--out", tmp_path / "a.csv"])]) == 0
    )
    then, now = read_answers(saved / "run/predictions.csv"), read_answers(tmp_path / "a.csv")
    assert len({row["label"] for row in then.values()}) == 3
    for key, row in then.items():
        assert now[key]["label"] == row["label"]
        assert float(now[key]["uncertainty"]) == pytest.approx(float(row["uncertainty"]), abs=1e-3)


@each_format
def test_an_old_export_agrees_with_its_run(saved):
    store, live = fe.open_store(saved / "store.zarr"), LiveFusion(saved / "export")
    wanted = fe.load(saved / "run").predict_proba(store)
    for row in range(12):
        for name, view in store.views.items():
            live.push(name, view[row], row / 10)
        np.testing.assert_allclose(live.estimate(row / 10).probability, wanted[row], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99, "task": "regress"}, "format version 99.*Upgrade"),
        ({"format_version": "1"}, "is damaged"),
        ({"task": "regress"}, "is damaged: see task"),
        ({"plugins": None}, "is damaged: see plugins"),
        ({"class_dtype": "words"}, "is damaged"),
        ({"classes": ["a", "b"]}, "does not fit the model"),
    ],
)
def test_a_newer_or_damaged_description_is_refused(run, change, message):
    (run / "model.json").write_text(json.dumps(json.loads((run / "model.json").read_bytes()) | change))
    with pytest.raises(DataError, match=message):
        fe.load(run)


@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
def test_a_cut_or_lost_file_is_named(run, name):
    (run / name).write_bytes((run / name).read_bytes()[:-50])
    with pytest.raises(DataError, match=name):
        fe.load(run)
    (run / name).unlink()
    with pytest.raises(DataError, match=name):
        fe.load(run)


def test_saving_replaces_a_run_only_when_told_and_drops_its_scores(run):
    model, before = fe.load(run), (run / "pipeline.yaml").read_bytes()
    (run / "notes.txt").touch()
    with pytest.raises(fe.FusionError, match="overwrite=True"):
        model.save(run)
    assert (run / "pipeline.yaml").read_bytes() == before
    model.save(run, overwrite=True)
    assert {path.name for path in run.iterdir()} == {
        "memory.safetensors",
        "model.json",
        "model.safetensors",
        "pipeline.yaml",
        "notes.txt",
    }
    assert fe.load(run).settings_ == model.settings_


def test_format_1_still_takes_a_row_with_a_gap_as_it_did(tmp_path):
    model, store = fe.load(FORMATS[0] / "run"), fe.open_store(FORMATS[0] / "store.zarr")
    views = {name: view[:4] for name, view in store.views.items()}
    views["level"][0, 1] = views["shake"][1, 2, 0] = np.nan
    with pytest.warns(UserWarning, match="gaps"):
        holed = fe.write_store(tmp_path / "d.zarr", views)
    model.save(tmp_path / "again")
    for each in (model, fe.load(tmp_path / "again")):
        for data, status in ((holed, "missing"), (views, "unfamiliar")):
            found = each.assess(data).status
            assert found["level"][0] == found["shake"][1] == status
        assert each.training_rows_ is None


def test_a_model_keeps_the_digests_of_its_training_rows_as_given(tmp_path):
    views, labels = blobs(90)
    views["a"][:, 0] += 2.4e9
    views["b"][::9, 1] = -9999
    data = assign_test(as_dataset(views, labels), 0.2, 0)
    with pytest.warns(UserWarning, match="-9999"):
        fe.FusionClassifier(folds=1, train={"epochs": 1}).fit(data).save(tmp_path)
    wanted = row_digests(data.take(np.flatnonzero(data.split != TEST)))
    np.testing.assert_equal(fe.load(tmp_path).training_rows_, wanted)
