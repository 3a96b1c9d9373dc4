"""`fusion-engine update`, and what `predict` and `evaluate` make of its result."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fusion_engine as fe
from fusion_engine.cli import main
from tests.generated import blobs

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"
NAMES = np.array(["ice", "mud", "sand", "=<b>snow"])


def write(path, rows, seed, classes=3, views="ab", shift=0.0, **columns):
    arrays, labels = blobs(rows, 4, spread=0.6, seed=seed)
    kept = labels < classes
    columns = {key: np.asarray(column)[kept] for key, column in {"y": NAMES[labels], **columns}.items()}
    np.savez(path, **{f"view_{name}": arrays[name][kept] + shift for name in views}, **columns)
    return NAMES[labels[kept]]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("update")
    write(folder / "old.npz", 240, 0)
    (folder / "quick.yaml").write_text("learner: {name: kernel, steps: 0}\nevaluate: {corruptions: []}\n")
    assert (
        main(
            ["run", *map(str, [folder / "quick.yaml", "--data", folder / "old.npz", "--out", folder / "run"])]
        )
        == 0
    )
    return folder / "run"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        capsys.readouterr()
        found = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert found == status, printed.err
        return json.loads(printed.out) if "--json" in arguments else printed.err if status else printed.out

    return call


def test_a_few_labels_put_a_recording_right_and_count_as_training_rows(run, cli):
    before = {path.name: path.read_bytes() for path in run.iterdir()}
    truth = write("new.npz", 120, 1, 4, "abc", 4)
    Path("labels.csv").write_text("row;label\n" + "".join(f"{r};{truth[r]}\n" for r in range(28)) + "28;\n")
    printed = cli("update", run, "new.npz", "--labels", "labels.csv", "--out", "next")
    assert "28 labelled rows. New classes: =<b>snow. New views: c." in printed
    assert {path.name: path.read_bytes() for path in run.iterdir()} == before
    assert {path.name for path in Path("next").iterdir()} == set(before)
    page = Path("next/report.html").read_text()
    assert "Before and after" in page
    assert "<b>snow" not in page
    assert (pd.read_csv("next/predictions.csv").label.str.lstrip("'") == truth).mean() > 0.93
    assert "Remembered rows" in cli("inspect", "next")
    scored = cli("evaluate", "next", "new.npz", "--json")
    assert (scored["data"]["training_rows_left_out"], scored["test"]["samples"]) == (28, 92)
    write("later.npz", 16, 2, 4, "bc", 4)
    assert cli("update", "next", "later.npz", "--out", "last", "--json")["update"]["dropped"] == ["a"]
    assert cli("evaluate", "last", "new.npz", "--json")["test"]["samples"] == 92
    assert cli("evaluate", "last", run.parent / "old.npz", "--json")["test"]["samples"] == 36
    assert "None of the 16 rows" in cli("evaluate", "last", "later.npz", status=2)


def test_the_monitors_list_labels_only_the_data_that_it_was_made_for(run, cli):
    truth = write("monday.npz", 80, 1, views="abc", shift=4)
    write("tuesday.npz", 80, 2, shift=4)
    cli("monitor", run, "monday.npz", "--out", "checks", status=3)
    listed = pd.read_csv("checks/to_label.csv")
    listed.assign(label=truth[listed.row]).to_csv("labels.csv", index=False)
    options = ("--labels", "labels.csv", "--out", "next")
    assert "has other readings" in cli("update", run, "tuesday.npz", *options, status=2)
    assert "30 labelled rows" in cli("update", run, "monday.npz", *options)


def test_test_rows_are_scored_before_and_after(run, cli):
    write("new.npz", 120, 1, shift=4, split=np.where(np.arange(120) < 24, "train", "test"))
    told = cli("update", run, "new.npz", "--out", "next", "--json")["update"]
    assert (told["rows"], told["test_rows"]["samples"]) == (18, 72)
    for stage, folder in {"before": run, "after": "next"}.items():
        assert (
            told["test_rows"][stage]["accuracy"]
            == cli("evaluate", folder, "new.npz", "--json")["test"]["accuracy"]
        )
    assert told["test_rows"]["after"]["accuracy"] > 0.95


def test_a_format_1_run_needs_its_data_named(cli):
    store = fe.open_store(FORMAT_1 / "store.zarr")
    some = np.arange(0, len(store), 7)
    views = {name: view[some] + 3 for name, view in store.views.items()}
    fe.write_store("new.zarr", views, store.labels[some])
    command = ("update", FORMAT_1 / "run", "new.zarr", "--out", "next")
    assert "--trained-on" in cli(*command, status=2)
    told = cli(*command, "--trained-on", FORMAT_1 / "store.zarr", "--json")["update"]
    assert told["new_rows"]["after"]["accuracy"] > told["new_rows"]["before"]["accuracy"]
    then = json.loads((FORMAT_1 / "run/metrics.json").read_text())["test"]
    now = cli("evaluate", "next", FORMAT_1 / "store.zarr", "--json")["test"]
    assert then["samples"] // 3 <= now["samples"] <= then["samples"]
    assert now["accuracy"] > then["accuracy"] - 0.1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("window,label\n0,ice\n", 'columns "row" and "label"'),
        ("row,label\n0,\n", "has no labels"),
        ("row,label\n30,ice\n", 'line 2: "30" is no row'),
        ("row,label\n0,ice\n0,mud\n", "another label"),
        ("row,label\n0,Ice\n", 'nearly the class "ice"'),
    ],
)
def test_mistakes_in_the_labels_leave_nothing_behind(run, cli, labels, message):
    write("new.npz", 40, 1)
    Path("labels.csv").write_text(labels)
    assert message in cli("update", run, "new.npz", "--labels", "labels.csv", "--out", "next", status=2)
    assert not Path("next").exists()


def test_the_old_run_is_never_replaced(run, cli):
    assert "as it is" in cli("update", run, run.parent / "old.npz", "--out", run, "--overwrite", status=2)
