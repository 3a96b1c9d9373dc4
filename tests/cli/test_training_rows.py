"""What `run` and `evaluate` do about rows that were trained on, data without labels, and a full disk."""

import errno
import json
import os
import shlex
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

import fusion_engine as fe
from fusion_engine.cli import main

QUICK = "folds: 1\ntrain: {epochs: 2}\nevaluate: {corruptions: []}\n"
NO_SPACE = os.strerror(errno.ENOSPC)


def table(seed=0, rows=100, switches=False):
    random = np.random.default_rng(seed)
    values = random.integers(0, 2, (rows, 6)) if switches else random.normal(size=(rows, 6))
    columns = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]
    return pd.DataFrame(values, columns=columns).assign(label=random.choice(["a", "b"], rows))


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("quick.yaml").write_text(QUICK)
    table().to_csv("data.csv", index=False)

    def cli(command, status=0):
        capsys.readouterr()
        returned = main(shlex.split(command, comments=True))
        out, error = capsys.readouterr()
        assert returned == status, error
        return error if status else json.loads(out) if "--json" in command else out

    return cli


def counts(cli, frame, more=""):
    """Return how many of these rows are scored, and how many are left out."""
    frame.to_csv("other.csv", index=False)
    metrics = cli(f"evaluate run other.csv --json {more}")
    return metrics["test"]["samples"], metrics["data"]["training_rows_left_out"]


def test_evaluate_leaves_the_training_rows_out_of_any_file(cli):
    accuracy = cli("run quick.yaml --data data.csv --out run --json")["test"]["accuracy"]
    Path("run/metrics.json").unlink()
    metrics = cli("evaluate run data.csv --json")
    assert metrics["test"]["accuracy"] == accuracy
    assert metrics["notes"][0].startswith("80 rows were not scored")
    grown = pd.concat([table(), table(1, 7)]).sample(frac=1, random_state=0)
    assert counts(cli, grown.iloc[:, ::-1]) == (27, 80)
    assert counts(cli, grown.filter(regex="acc|label")) == (27, 80)
    assert counts(cli, grown, "--all-rows") == (107, 0)
    assert counts(cli, table(1)) == (100, 0)
    assert counts(cli, grown.drop(columns="acc_x")) == (27, 80)
    grown.drop(columns=["acc_x", "gyro_x"]).to_csv("less.csv", index=False)
    assert "lacks a column" in cli("evaluate run less.csv", status=2)
    table().drop(pd.read_csv("run/predictions.csv").row).to_csv("seen.csv", index=False)
    assert "None of the 80 rows can be scored" in cli("evaluate run seen.csv", status=2)


def test_another_split_of_the_runs_own_data_scores_no_training_row(cli):
    cli("run quick.yaml --data data.csv --out run")
    assert cli("evaluate run data.csv --json --set data.split.test=0.6")["test"]["samples"] <= 20


def test_switches_are_split_and_scored_whole_but_a_copy_of_the_table_does_not_flatter(cli):
    own = table(rows=300, switches=True)
    own.to_csv("data.csv", index=False)
    test = cli("run quick.yaml --data data.csv --out run --json")["test"]
    assert test["samples"] == 60
    assert cli("evaluate run data.csv --json")["test"] == test
    assert counts(cli, pd.concat([own, table(1, 40, switches=True)])) == (100, 240)
    assert counts(cli, table(2, 300, switches=True)) == (300, 0)


def test_a_saved_estimator_knows_its_training_rows(cli):
    views = {name: table().filter(like=name) for name in ("acc", "gyro")}
    fe.write_store("all.zarr", views, table().label)
    model = fe.FusionClassifier(folds=1, train={"epochs": 1})
    model.fit({name: view[:70] for name, view in views.items()}, table().label[:70]).save("run")
    assert cli("evaluate run all.zarr --json")["test"]["samples"] == 30


def test_a_format_1_run_works_its_training_rows_out_or_says_that_it_cannot(cli):
    Path("quick.yaml").write_text(QUICK + "novelty: false")
    cli("run quick.yaml --data data.csv --out run")
    description = json.loads(Path("run/model.json").read_text())
    weights = {key: x for key, x in load_file("run/model.safetensors").items() if "training_rows" not in key}
    save_file(weights, "run/model.safetensors")
    description = {key: value for key, value in description.items() if "checksum" not in key}
    Path("run/model.json").write_text(json.dumps(description | {"format_version": 1}))
    shuffled = table().sample(frac=1, random_state=0)
    assert cli("evaluate run data.csv --json")["test"]["samples"] == 20
    assert counts(cli, shuffled) == (20, 80)
    resume = "run quick.yaml --data data.csv --out run --resume --set data.reader=table"
    assert cli(f"{resume} --json")["test"]["samples"] == 20
    assert "the key data" in cli(f"{resume} --set data.split.test=0.5", status=2)
    Path("data.csv").unlink()
    assert counts(cli, pd.concat([table(), table(1, 5)])) == (25, 80)
    assert counts(cli, shuffled) == (100, None)
    assert "no telling whether it trained" in cli("evaluate run other.csv")


def test_a_run_from_before_a_key_existed_resumes_unless_that_key_is_set(cli):
    command = "run quick.yaml --data data.csv --out run --resume --json"
    metrics = cli(command)
    del metrics["fingerprints"]["the key sentinels"]
    Path("run/metrics.json").write_text(json.dumps(metrics))
    assert cli(command) == metrics
    assert "the key sentinels" in cli(f"{command} --set sentinels=false", status=2)


def test_the_advice_for_data_without_labels_can_be_pasted(cli):
    table().assign(verdict=(table().label == "a") * 1).drop(columns="label").to_csv("data.csv", index=False)
    advice = cli("run quick.yaml --data data.csv", status=2).splitlines()[-1]
    assert advice.strip().startswith("--set data.reader.label=verdict")
    assert cli(f"run quick.yaml --data data.csv --json {advice}")["data"]["classes"] == 2
    np.savez("arrays.npz", a=np.eye(9))
    assert "--set data.reader.labels=NAME" in cli("run quick.yaml --data arrays.npz", status=2)


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    ("writer", "error"),
    [
        ("fusion_engine.estimators.base.save_estimator", SafetensorError(f"I/O error: {NO_SPACE}")),
        ("fusion_engine.pipeline.run.write_report", OSError(errno.ENOSPC, NO_SPACE)),
    ],
)
def test_a_full_disk_leaves_the_earlier_run(cli, monkeypatch, writer, error):
    cli("run quick.yaml --data data.csv --out run")
    before = files("run")
    monkeypatch.setattr(writer, failing(error))
    assert "The disk is full" in cli(
        "run quick.yaml --data data.csv --out run --overwrite --seed 1", status=2
    )
    assert files("run") == before


def test_a_full_disk_leaves_earlier_predictions(cli, monkeypatch):
    cli("run quick.yaml --data data.csv --out run")
    before = files("run")
    monkeypatch.setattr(shutil, "copyfileobj", failing(OSError(errno.ENOSPC, NO_SPACE)))
    assert "The disk is full" in cli("predict run data.csv --out run/predictions.csv --overwrite", status=2)
    assert files("run") == before


@pytest.mark.parametrize(
    ("writer", "error"),
    [
        ("optuna.study.Study.add_trial", sqlite3.OperationalError("database or disk is full")),
        ("fusion_engine.pipeline.sweep.trial_runner.fit_pipeline", OSError(errno.ENOSPC, NO_SPACE)),
        ("fusion_engine.pipeline.sweep.running.write_sweep_report", OSError(errno.ENOSPC, NO_SPACE)),
    ],
)
def test_a_full_disk_leaves_the_earlier_sweeps_tables(cli, monkeypatch, writer, error):
    Path("study.yaml").write_text(QUICK + "sweep: {grid: {rule: [average]}}")
    command = "sweep study.yaml --data data.csv --out study"
    cli(command)
    before = files("study")
    with monkeypatch.context() as patch:
        patch.setattr(writer, failing(error))
        assert "The disk is full" in cli(f"{command} --overwrite --seed 1", status=2)
    assert files("study") == before
    assert cli(f"{command} --resume --seed 1 --json")["settings"][0]["seeds"] == 1
