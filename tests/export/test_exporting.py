import errno
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnxruntime
import pytest
import torch
from ruamel.yaml import YAML

import fusion_engine as fe
from fusion_engine.basics.errors import DataError, PluginError, SettingsError
from fusion_engine.cli import main
from fusion_engine.components import Rule
from fusion_engine.export import export_model
from fusion_engine.export.folder import building
from fusion_engine.export.graphs import Step
from fusion_engine.export.ros_package import add_ros_package
from fusion_engine.export.tracing import Traced, TracingError, largest_difference, trace
from fusion_engine.export.trial_inputs import step_probes
from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.manifest import Manifest
from fusion_engine.runtime.ros import ERROR, Bridge
from tests.runtime.arrivals import live_answers


@fe.register
class Branching(Rule):
    name: ClassVar[str] = "test_branching"

    def __call__(self, opinions):
        return fe.Opinion(opinions.weight.sum(0) if opinions.weight.sum() > 1 else opinions.weight.amax(0))


def test_live_equals_batch_with_missing_invalid_and_strange_rows_at_uneven_times(features):
    random = np.random.default_rng(1)
    views = {name: view[:240].copy() for name, view in features.views.items()}
    for view in views.values():
        view[100:130, :2] = 0
        view[170:200] = view[169] + random.normal(0, 1e-4, view[:30].shape)
        view[random.random(240) < 0.2] = np.nan
        view[random.random(240) < 0.05, 1] = np.inf
        view[random.random(240) < 0.05] *= 1000
    when = {"sequence": np.arange(240) // 80, "stamp": 1.7e9 + random.exponential(0.2, 240).cumsum()}
    batch = features.model.assess(views, **when)
    answers = list(live_answers(LiveFusion(features.folder), views, **when))
    for name in ("probability", "uncertainty", "conflict", "novelty"):
        np.testing.assert_allclose([getattr(a, name) for a in answers], getattr(batch, name), atol=1e-3)
    for name in ("label", "abstain", "prediction_set"):
        np.testing.assert_array_equal([getattr(a, name) for a in answers], getattr(batch, name))
    assert [a.status["wheels"] for a in answers] == batch.status["wheels"].tolist()
    assert {"ok", "missing", "unfamiliar", "stuck"} <= set(batch.status["wheels"])


def test_a_stuck_sensor_is_named_when_its_readings_overtake_each_other_and_in_ros(features):
    views = {name: view[:30].copy() for name, view in features.views.items()}
    views["wheels"][10:] = views["wheels"][9]
    batch, live = features.model.assess(views, stamp=np.arange(30) / 10), LiveFusion(features.folder)
    for row in range(0, 30, 3):
        for name, late in product(views, (2, 0, 1)):
            live.push(name, views[name][row + late], (row + late) / 10)
        answer = live.estimate((row + 2) / 10)
        assert answer.status["wheels"] == batch.status["wheels"][row + 2]
        np.testing.assert_allclose(answer.probability, batch.probability[row + 2], atol=1e-3)
    wheels = Bridge(live).report(2_900_000_000)["diagnostics"][2]
    assert (wheels["level"], wheels["values"]["status"]) == (ERROR, "stuck")


def test_sensors_that_tick_a_moment_apart_are_fused_as_one_row(features):
    views = {name: view[:60] for name, view in features.views.items()}
    batch = features.model.predict_proba(views, stamp=np.arange(60) / 10)
    live = LiveFusion(features.folder)
    for row in range(60):
        for name, delay in (("wheels", 0), ("vibration", 0.02)):
            live.push(name, views[name][row], row / 10 + delay)
            answer = live.estimate(row / 10 + delay)
        np.testing.assert_allclose(answer.probability, batch[row], atol=1e-3)


def test_a_forecast_equals_the_filter_stepped_without_a_reading(features):
    live, model = LiveFusion(features.folder), features.model.model_
    rows = {name: view[0] for name, view in features.views.items()}
    for name, row in rows.items():
        live.push(name, row, 0.0)
    with torch.no_grad():
        fusion = model.fuse([torch.tensor(row[None]).float() for row in rows.values()], torch.ones(2, 1))
        state, _ = model.filter.step(model.filter.start(1), fusion.fused, torch.zeros(1))
        _, ahead = model.filter.step(state, fe.Opinion(torch.zeros(1, 3)), torch.tensor([2.5]))
        wanted = model.trust.answer(ahead, fusion.usable, True)["probability"][0]
    np.testing.assert_allclose(live.forecast(2.5).probability, wanted, atol=1e-4)


def test_the_check_against_torch_reaches_every_network(features):
    model = features.model.model_
    step = Step(model, [6, 4])
    with torch.no_grad():
        statuses = torch.cat([step(probe, step.start)[0][:, 6:8] for probe in step_probes(model, [6, 4])])
    assert ((statuses == 0).sum(0) > 10).all()
    assert ((statuses == 2).sum(0) > 0).all()


def test_a_graph_that_differs_from_torch_fails_the_check(features):
    step = Step(features.model.model_, [6, 4])
    probes = [(probe, step.start) for probe in step_probes(features.model.model_, [6, 4])]
    graph = (features.folder / "step.onnx").read_bytes()
    with pytest.raises(TracingError, match="differ from torch"):
        largest_difference(graph, Traced(lambda *inputs: step(*inputs)[0] + 0.01), probes)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (x.square() + 1e-12).rsqrt(),
        lambda x: x.clamp(0.5, 1),
        lambda x: torch.nn.functional.softplus(100 * x) + torch.nn.functional.softplus(x, beta=3),
    ],
)
def test_tracing_keeps_what_the_stock_exporter_gets_wrong(function):
    values = torch.tensor([0.0, -2.0, 0.7, 3.0])
    graph = trace(Traced(function), [values], ["x"], ["y"])
    assert largest_difference(graph, Traced(function), [[values]]) < 1e-6


def test_timeouts_come_from_the_training_data(features, images):
    timed, timeless = Manifest.read(features.folder).sensors[0], Manifest.read(images.folder).sensors[0]
    assert (timed.origin["rate_hz"], timed.timeout_s, timed.frozen_after_s) == (pytest.approx(10), 0.5, None)
    assert (timeless.timeout_s, timeless.frozen_after_s) == (1, 1)


def test_an_export_holds_no_path_of_this_computer(features):
    root = str(Path(fe.__file__).parent).encode()
    assert not [path for path in features.folder.rglob("*.*") if root in path.read_bytes()]


def test_the_folder_runs_alone_and_never_shadows_an_installed_engine(features):
    script = (
        "import sys, fusion_engine.runtime as r; live = r.LiveFusion('.'); live.push('wheels', [0] * 4, 0);"
        "print(r.__file__, live.estimate(0).status['wheels'], 'torch' in sys.modules)"
    )

    def run(*paths):
        # -S leaves out the site's .pth files, and with them an editable install.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
        command = [sys.executable, "-BSc", script]
        return subprocess.check_output(command, cwd=features.folder, env=environment, text=True).split()

    libraries = features.folder.with_name("libraries")
    libraries.mkdir()
    for module in (np, onnxruntime):
        for path in Path(module.__file__).parents[1].glob(f"{module.__name__}*"):
            (libraries / path.name).symlink_to(path)
    assert run(libraries) == [str(features.folder / "fusion_engine/runtime/__init__.py"), "ok", "False"]
    assert Path(run(libraries, Path(fe.__file__).parents[1])[0]).is_relative_to(Path(fe.__file__).parent)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "test_branching"}, 'The rule "test_branching" can\'t be exported'),
        ({"filter": "kalman_smoother"}, 'The filter "kalman_smoother" can\'t be exported: it looks ahead'),
    ],
)
def test_a_plugin_that_cannot_be_exported_is_refused_by_name(features, tmp_path, options, message):
    model = fe.FusionClassifier(train={"epochs": 1}, folds=1, random_state=0, **options)
    model.fit(features.views, np.arange(720) // 30 % 2, **features.when)
    with pytest.raises(PluginError, match=message):
        export_model(model, tmp_path / "export")
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced_unasked_and_a_users_files_are_safe(features, tmp_path):
    folder = Path(shutil.copytree(features.folder, tmp_path / "export"))
    (folder / "robot.py").write_text("mine")
    with pytest.raises(SettingsError, match="--overwrite"):
        export_model(features.model, folder)
    with pytest.raises(SettingsError, match="not an export"):
        export_model(features.model, tmp_path, overwrite=True)
    with pytest.raises(KeyboardInterrupt), building(folder, overwrite=True):
        raise KeyboardInterrupt
    assert LiveFusion(folder).estimate(0).abstain
    with building(folder, overwrite=True) as staged:
        (staged / "manifest.json").write_text("new")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "robot.py": "mine",
        "manifest.json": "new",
    }


def test_a_users_own_package_files_are_never_replaced(features, tmp_path):
    folder = Path(shutil.copytree(features.folder, tmp_path / "export"))
    (folder / "launch/robot.launch.py").write_text("mine")
    with building(folder, overwrite=True) as staged:
        shutil.copytree(
            features.folder, staged, dirs_exist_ok=True, ignore=shutil.ignore_patterns("fusion_model")
        )
        add_ros_package(staged, Manifest.read(features.folder), "terrain")
    assert [path.name for path in (folder / "resource").iterdir()] == ["terrain"]
    assert (folder / "launch/robot.launch.py").read_text() == "mine"
    (folder / "setup.py").write_text("mine")
    with pytest.raises(SettingsError, match="not written by an export"), building(folder, True) as staged:
        (staged / "setup.py").write_text("new")
    assert LiveFusion(folder).estimate(0).abstain
    for name in ("My Model", "json", "fusion_engine"):
        with pytest.raises(SettingsError, match="package is"):
            export_model(features.model, tmp_path / "other", package=name)


def test_names_stay_text_in_the_parameters_file(features, tmp_path):
    manifest, odd = Manifest.read(features.folder), 'a: "b"\n#é {{x}}'
    sensors = [replace(entry, name=odd, channels=[odd]) for entry in manifest.sensors]
    add_ros_package(tmp_path, replace(manifest, sensors=sensors), "terrain")
    found = YAML(typ="safe").load(tmp_path / "config/params.yaml")["/**"]["ros__parameters"]["sensors"]
    assert [sensor["topic"] for sensor in found.values()] == ["~/input/a_b_x", "~/input/sensor_1_a_b_x"]


def test_the_next_export_clears_what_a_killed_one_left_and_a_full_disk_is_named(tmp_path):
    folder = tmp_path / "export"
    (folder / ".export-unfinished/new").mkdir(parents=True)
    (folder / ".export-unfinished/new/step.onnx").write_text("half")
    (folder / ".export-k2j4").mkdir()
    with building(folder, overwrite=False) as staged:
        (staged / "manifest.json").write_text("new")
        with pytest.raises(DataError, match="Another process is writing"), building(folder, False):
            pass
    assert [path.name for path in folder.iterdir()] == ["manifest.json"]
    with pytest.raises(DataError, match="disk is full"), building(tmp_path / "full", False):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == [folder]


def test_int8_is_measured_and_the_live_model_gives_what_was_measured(images):
    measured = json.loads((images.folder / "manifest.json").read_text())["checks"]["int8"]
    assert measured["samples"] == 120 - 32
    assert measured["float_accuracy"] > 0.9
    assert measured["accuracy"] >= measured["float_accuracy"] - 0.03
    assert b"QuantizeLinear" in (images.folder / "encoder_0.onnx").read_bytes()
    answers = list(live_answers(LiveFusion(images.folder), images.views, np.arange(120), np.zeros(120)))
    assert np.mean([a.label for a in answers] == images.model.predict(images.views)) > 0.97


def test_int8_needs_images_and_fitting_data(features, images, tmp_path, capsys):
    with pytest.raises(SettingsError, match="this model has none"):
        export_model(features.model, tmp_path / "a", int8=True, data=features.views)
    with pytest.raises(DataError, match="all the model's views"):
        export_model(images.model, tmp_path / "a", int8=True, data={"rgb": images.views["rgb"]})
    with pytest.raises(DataError, match=r"Give \(16, 16, 3\)"):
        export_model(
            images.model, tmp_path / "a", int8=True, data={k: v[:, 1:] for k, v in images.views.items()}
        )
    for flags, advice in ((["--int8"], "Give --data"), (["--data", str(images.source)], "--int8. Add that")):
        assert main(["export", str(images.run), str(tmp_path / "a"), *flags]) == 2
        assert advice in capsys.readouterr().err


def test_live_health_is_the_monitors_and_clears_when_the_sensor_is_mended(features):
    views, stamp = {name: view[:600].copy() for name, view in features.views.items()}, np.arange(600) / 10
    views["wheels"][200:400, 1] += 3 * views["wheels"][:, 1].std()
    when, live = {"sequence": np.zeros(600), "stamp": stamp}, LiveFusion(features.folder)
    seen = {row: live.health() for row, _ in enumerate(live_answers(live, views, **when)) if row % 100 == 99}
    assert [bool(health.views["wheels"][0]) for health in seen.values()] == [0, 0, 1, 1, 0, 0]
    batch = features.model.monitor(
        {n: x[:400] for n, x in views.items()}, **{k: x[:400] for k, x in when.items()}
    )
    for ours, theirs in zip(seen[399].changes[0], batch.changes[0], strict=True):
        assert (str(ours), ours.since_row, ours.since_ns) == (str(theirs), theirs.since_row, theirs.since_ns)
        assert ours.size == pytest.approx(theirs.size, rel=1e-3)
    live.reset()
    list(live_answers(live, {name: x[200:300] for name, x in views.items()}, np.zeros(100), stamp[:100]))
    answer, vibration, wheels = Bridge(live).report(9_900_000_000)["diagnostics"]
    assert [entry["values"]["changed"] for entry in (answer, vibration, wheels)] == ["true", "false", "true"]
    assert (wheels["level"], wheels["values"]["changed_for_s"]) == (1, pytest.approx(9.9, abs=0.5))
