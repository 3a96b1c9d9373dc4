import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from shutil import copytree

import numpy as np
import pytest

from fusion_engine.basics.errors import DataError, PluginError
from fusion_engine.runtime import LiveFusion


def test_an_encoder_runs_once_for_each_new_frame_and_never_in_push(images):
    live = LiveFusion(images.folder)
    live.push("rgb", images.views["rgb"][0], 0.0)
    assert live.encoder_runs["camera"][0] == 0
    for tick in range(5):
        live.push("depth", images.views["depth"][3 * tick], tick / 10)
        assert live.estimate(tick / 10).status == {"camera": "ok", "depth": "ok"}
        live.estimate(tick / 10 + 0.05)
    assert {name: runs for name, (runs, _) in live.encoder_runs.items()} == {"camera": 1, "depth": 5}


def test_without_a_filter_a_backlog_is_skipped_and_readings_hold_until_stale(images):
    live = LiveFusion(images.folder)
    for tick in range(21):
        live.push("camera", images.views["rgb"][tick], tick / 10)
    assert live.estimate(2.0).label == live.forecast(0.9).label == 20 % 3
    assert live.encoder_runs["camera"][0] == 1
    later = live.forecast(1.1)
    assert (later.abstain, later.uncertainty, later.status["camera"]) == (True, 1, "stale")


def test_frames_of_any_size_are_resized(images):
    small, large = LiveFusion(images.folder), LiveFusion(images.folder)
    for name, view in images.views.items():
        small.push(name, view[1], 0)
        large.push(name, view[1].repeat(3, 0).repeat(4, 1), 0)
    assert large.estimate(0).label == small.estimate(0).label == 1
    assert large.estimate(0).status["depth"] == "ok"


def test_resizing_names_the_library_that_it_lacks(images, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(PluginError, match="pip install pillow"):
        LiveFusion(images.folder).push("depth", np.ones((20, 20), np.uint16), 0)


@pytest.mark.parametrize(
    ("sensor", "frame", "advice"),
    [
        ("depth", np.ones((16, 16), np.float32), "uint16 millimetres"),
        ("rgb", np.ones((3, 16, 16), np.uint8), r"\(H, W, 3\) uint8"),
        ("rgb", np.ones((0, 16, 3), np.uint8), r"\(H, W, 3\) uint8"),
    ],
)
def test_a_frame_in_another_form_is_refused(images, sensor, frame, advice):
    with pytest.raises(DataError, match=advice):
        LiveFusion(images.folder).push(sensor, frame, 0)


def test_threads_caps_the_encoders(images):
    sessions = LiveFusion(images.folder, threads=2)._graphs._sessions
    threads = {name: session.get_session_options().intra_op_num_threads for name, session in sessions.items()}
    assert threads == {"step.onnx": 1, "step.usual.onnx": 1, "encoder_0.onnx": 2, "encoder_1.onnx": 2}


@pytest.mark.parametrize(("budget_s", "runs"), [(None, 10), (0, 1)])
def test_a_budget_spares_the_frames_of_rows_that_the_filter_only_passes_through(
    images, tmp_path, budget_s, runs
):
    manifest = copytree(images.folder, tmp_path / "export") / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"filtered": false', '"filtered": true'))
    live = LiveFusion(manifest.parent, encoder_budget_s=budget_s)
    for tick in range(10):
        live.push("camera", images.views["rgb"][tick], tick / 10)
    assert (live.estimate(0.9).label, live.encoder_runs["camera"][0]) == (9 % 3, runs)


def test_a_camera_export_runs_on_the_versions_of_ubuntu_22_04(images):
    python = Path(__file__).parents[2] / ".robots/ubuntu/bin/python"
    if not python.exists():
        pytest.skip("there is no Python 3.10 with Ubuntu's libraries: run .ci/robots")
    script = """
import importlib, json, pkgutil, sys, numpy as np, PIL, fusion_engine.runtime as runtime
for module in pkgutil.iter_modules(runtime.__path__):
    module.name == "ros_node" or importlib.import_module(f"{runtime.__name__}.{module.name}")
live, (rgb, depth) = runtime.LiveFusion("."), json.load(sys.stdin)
live.push("rgb", np.array(rgb, "u1").repeat(3, 0), np.datetime64(5, "ns"))
live.push("depth", np.array(depth, "u2").repeat(2, 1), np.datetime64(5, "ns"))
answer = live.estimate()
print(sys.version[:4], np.__version__[:4], PIL.__version__[:3], answer.label, answer.status["depth"])
"""
    run = partial(subprocess.check_output, cwd=images.folder, env={**os.environ, "PYTHONPATH": ""}, text=True)
    run([python, "-m", "pip", "install", "--no-index", "-r", "requirements.txt"])
    frames = json.dumps([view[1].tolist() for view in images.views.values()])
    assert run([python, "-Bc", script], input=frames).split() == ["3.10", "1.21", "9.0", "1", "ok"]
