import json
import os
import re
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fusion_engine as fe
from fusion_engine.cli import main
from fusion_engine.components.importing import import_data
from fusion_engine.data.views import Window
from fusion_engine.replay.recordings import open_recordings
from fusion_engine.runtime import LiveFusion


def command(*words):
    return main([str(word) for word in words])


def assert_replay_equals_predict(exported, recording, scratch):
    assert command("predict", exported.run, recording, "--out", scratch / "batch.csv") == 0
    assert command("replay", exported.folder, recording, "--out", scratch / "live.csv") == 0
    batch, live = (
        pd.read_csv(scratch / name, index_col=["sequence", "stamp_ns"]) for name in ("batch.csv", "live.csv")
    )
    columns = batch.filter(like="probability_").columns
    assert len(columns) > 1
    np.testing.assert_allclose(live.loc[batch.index, columns], batch[columns], atol=1e-3)


def test_bags_replay_as_they_are_predicted(bags, tmp_path):
    assert_replay_equals_predict(bags, bags.source, tmp_path)


def test_a_zip_of_bags_replays_as_it_is_predicted(bags, tmp_path):
    assert_replay_equals_predict(bags, shutil.make_archive(tmp_path / "bags", "zip", bags.source), tmp_path)


def test_stored_windows_replay_as_they_are_predicted(bags, tmp_path, capsys):
    import_data(bags.source / "gravel", tmp_path / "same.zarr", window=Window(length_s=1, hop_s=0.3))
    assert_replay_equals_predict(bags, tmp_path / "same.zarr", tmp_path)
    import_data(bags.source / "gravel", tmp_path / "other.zarr", window=Window(length_s=2))
    assert command("replay", bags.folder, tmp_path / "other.zarr", "--out", tmp_path / "other.csv") == 2
    assert "not cut into the model's windows" in capsys.readouterr().err


def test_the_terrain_example_runs_and_raw_husky_files_replay_as_they_are_predicted(
    real_data, tmp_path, capsys
):
    # The script's commands are noted and run in this process, which spares four starts of torch.
    source, stand_in = real_data / "temporal/raw/boreal", tmp_path / "fusion-engine"
    stand_in.write_text("#!/bin/sh\nprintf '%s\\t' \"$@\"; echo\n")
    stand_in.chmod(0o755)
    script = [Path(__file__).parents[2] / "examples/robots/terrain.sh", source, tmp_path]
    lines = subprocess.check_output(script, env={"PATH": f"{tmp_path}:{os.defpath}"}, text=True).splitlines()
    for words in (line.split("\t")[:-1] for line in lines):
        assert command(*words, *(["--set", "train.epochs=5"] if words[0] == "run" else [])) == 0
    assert re.search(r"imu_gyro +x, y, z +wx, wy, wz", capsys.readouterr().out)
    assert "stale" in set(pd.read_csv(tmp_path / "estimates.csv").status_imu_acc)
    assert_replay_equals_predict(
        SimpleNamespace(run=tmp_path / "run", folder=tmp_path / "export"), source, tmp_path
    )


def test_a_store_of_rows_replays_as_it_is_predicted(features, tmp_path):
    views = {name: view[:120].copy() for name, view in features.views.items()}
    views["wheels"][10:14] = np.nan
    when = {key: column[:120] for key, column in features.when.items()}
    fe.write_store(tmp_path / "rows.zarr", views, **when)
    assert command("replay", features.folder, tmp_path / "rows.zarr", "--out", tmp_path / "live.csv") == 0
    live = pd.read_csv(tmp_path / "live.csv").filter(like="probability_")
    np.testing.assert_allclose(live, features.model.predict_proba(views, **when), atol=1e-3)
    drops = ("--drop", "wheels@2:", "--drop", "vibration@:0.25")
    assert (
        command("replay", features.folder, tmp_path / "rows.zarr", *drops, "--out", tmp_path / "drop.csv")
        == 0
    )
    dropped = pd.read_csv(tmp_path / "drop.csv")
    assert dropped.status_vibration[:4].tolist() == ["missing", "missing", "missing", "ok"]
    assert set(dropped.status_wheels[25:60]) == {"stale"}


def test_rows_without_time_are_replayed_each_by_itself(features, tmp_path):
    views = {name: view[25:35] for name, view in features.views.items()}
    fe.write_store(tmp_path / "rows.zarr", views)
    assert command("replay", features.folder, tmp_path / "rows.zarr", "--out", tmp_path / "live.csv") == 0
    live = pd.read_csv(tmp_path / "live.csv").filter(like="probability_")
    np.testing.assert_allclose(live, features.model.predict_proba(views, sequence=np.arange(10)), atol=1e-3)


def test_drop_rehearses_a_failure(bags, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        command("replay", bags.folder, bags.source / "gravel/run0.bag", "--drop", "imu_acc@2:5", "--json")
        == 0
    )
    summary = json.loads(capsys.readouterr().out)
    assert [view["readings"]["used"] for view in summary["views"].values()] == [250, 400]
    assert all(view["push_ms"] > 0 and view["encoder_ms"] > 0 for view in summary["views"].values())
    estimates = pd.read_csv(summary["out"])
    elapsed_s = (estimates.stamp_ns - 10**18) / 1e9
    assert set(estimates.status_imu_acc[elapsed_s.between(3.1, 4.9)]) == {"stale"}
    assert not {"stale", "missing"} & {*estimates.status_imu_acc[elapsed_s > 6], *estimates.status_imu_gyro}


def test_stick_rehearses_a_stuck_sensor(bags, tmp_path):
    words = ("--stick", "imu_acc@2:5", "--out", tmp_path / "live.csv")
    assert command("replay", bags.folder, bags.source / "gravel/run0.bag", *words) == 0
    estimates = pd.read_csv(tmp_path / "live.csv")
    elapsed_s = (estimates.stamp_ns - 10**18) / 1e9
    assert (estimates.status_imu_acc == "stuck").tolist() == elapsed_s.between(2.99, 5.01).tolist()


def test_delays_and_clock_offsets_are_rehearsed(bags, tmp_path, capsys):
    def replayed(*words):
        bag, out = bags.source / "gravel/run0.bag", tmp_path / "estimates.csv"
        assert command("replay", bags.folder, bag, *words, "--out", out, "--overwrite", "--json") == 0
        printed = capsys.readouterr()
        return pd.read_csv(out), json.loads(printed.out)["views"]["imu_acc"], printed.err

    plain, _, _ = replayed()
    columns = plain.filter(like="probability_").columns
    late, view, _ = replayed("--delay", "0.2", "--delay", "imu_acc=0.9")
    np.testing.assert_allclose(late[columns], plain[columns], atol=1e-5)
    assert (set(plain.age_s), set(late.age_s), view["delay_s"]) == ({0}, {0.9}, 0.9)
    for words, offset_s in ((["--clock-offset", "-600"], -600), (["--clock-offset", "imu_acc=30"], 30)):
        moved, view, warned = replayed(*words)
        np.testing.assert_allclose(moved[columns][4:], plain[columns][4:], atol=1e-5)
        assert (view["clock_offset_s"], f"{offset_s:+.3f} s" in warned) == (offset_s, True)
    assert replayed("--delay", "imu_acc=1.5")[1]["clock_offset_s"] == -1.5
    assert replayed("--delay", "imu_acc=1.5", "--max-delay", "2")[1]["clock_offset_s"] == 0


def test_files_are_read_for_an_export_of_format_1_as_they_were_then(bags, monkeypatch):
    manifest, seen = LiveFusion(bags.folder).manifest, []
    reader = type(fe.create("reader", "rosbag"))
    monkeypatch.setattr(reader, "readings", lambda self, *_: seen.append(self.range_limits) or ())
    for version in (1, 2):
        list(open_recordings([bags.source], replace(manifest, format_version=version)))
    assert seen == [False, True]


def test_a_terminal_shows_the_estimates_at_the_speed_asked(bags, tmp_path, capsys, monkeypatch):
    waits = []
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setattr(time, "sleep", waits.append)
    assert (
        command(
            "replay",
            bags.folder,
            bags.source / "gravel/run0.bag",
            "--speed",
            0.01,
            "--out",
            tmp_path / "a.csv",
        )
        == 0
    )
    printed = capsys.readouterr()
    assert all(word in printed.err for word in ("asphalt", "gravel", "uncertainty", "imu_acc: "))
    assert "Latency" in printed.out
    assert waits[-1] == pytest.approx(790, abs=20)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--drop", "imu_acc"], "Write SENSOR@START:END"),
        (["--drop", "imu_ac@1:2"], 'Did you mean "imu_acc"'),
        (["--drop", "imu_acc@3:2"], "end must come after"),
        (["--drop", "imu_acc@:", "--drop", "imu_gyro@:"], "Nothing was played"),
        (["--delay", "imu_acc=-1"], "never negative"),
        (["--delay", "imu_ac=1"], 'Did you mean "imu_acc"'),
        (["--clock-offset", "imu_acc=soon"], "Write SENSOR=SECONDS"),
        (["--out", "."], "exists"),
        (["absent.bag"], "does not exist"),
    ],
)
def test_mistakes_get_one_message_and_write_nothing(bags, words, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("replay", bags.folder, bags.source / "gravel/run0.bag", *words) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_data_of_other_sensors_is_refused(bags, features, images, tmp_path, capsys):
    assert command("replay", features.folder, images.source) == 2
    assert "the model reads vibration, wheels" in capsys.readouterr().err
    (tmp_path / "notes.pdf").write_text("nothing")
    assert command("replay", bags.folder, tmp_path / "notes.pdf") == 2
    assert "notes.pdf" in capsys.readouterr().err
