"""The manifest says all that a program in another language needs."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import fusion_engine as fe
from fusion_engine.export import export_model
from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.manifest import Manifest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def rough(tmp_path_factory):
    """A vector with a large offset, sentinels and gaps, beside a series with gaps. The data is generated."""
    random, rows = np.random.default_rng(0), np.arange(360)
    targets = rows // 10 % 3
    views = {
        "level": random.normal(2 * np.eye(3)[targets]) + np.array([2.4e9, 0, 0]),
        "shake": random.normal(0, 1 + targets[:, None, None], (360, 8, 2)),
    }
    views["level"][random.random(360) < 0.05, 1] = -9999
    views["level"][random.random(360) < 0.1, 2] = np.nan
    views["shake"][random.random((360, 8, 2)) < 0.05] = np.nan
    views["level"][7::13] = np.nan
    model = fe.FusionClassifier(train={"epochs": 5}, folds=1, filter="kalman", random_state=0)
    model.fit(views, targets, sequence=rows // 30, stamp=rows % 30 / 10)
    folder = tmp_path_factory.mktemp("rough")
    origin = export_model(model, folder).sensors[0].origin
    assert (origin["gaps"], origin["sentinels"][1], origin["offset"][0] > 2e9) == (True, [-9999], True)
    views, stamps = {name: view[:90] for name, view in views.items()}, np.arange(90) / 10
    return folder, views, stamps, model.assess(views, stamp=stamps)


def test_a_script_with_only_onnxruntime_and_the_manifest_gives_the_batch_answers(rough):
    folder, views, stamps, batch = rough
    lines = [
        {
            "stamp_s": stamp,
            "sensors": {k: v[row].tolist() for k, v in views.items() if not np.isnan(v[row]).all()},
        }
        for row, stamp in enumerate(stamps)
    ]
    script = ROOT / "examples/robots/step_by_contract.py"
    assert "fusion_engine" not in script.read_text()
    printed = subprocess.check_output(
        [sys.executable, script, folder], input="\n".join(map(json.dumps, lines)), text=True
    )
    answers = list(map(json.loads, printed.splitlines()))
    for name in ("probability", "uncertainty", "conflict", "prediction_set", "abstain", "label"):
        np.testing.assert_allclose(np.squeeze([a[name] for a in answers]), getattr(batch, name), atol=1e-3)
    assert [a["status"] for a in answers] == np.transpose(list(batch.status.values())).tolist()


def test_live_equals_batch_with_offsets_sentinels_and_gaps(rough):
    folder, views, stamps, batch = rough
    live = LiveFusion(folder)
    for row, stamp in enumerate(stamps):
        for name, view in views.items():
            live.push(name, view[row], stamp)
        np.testing.assert_allclose(live.estimate(stamp).probability, batch.probability[row], atol=1e-3)


def test_the_manifest_describes_the_graphs_as_onnxruntime_sees_them(rough, images):
    types = {"tensor(float)": "float32", "tensor(uint8)": "uint8", "tensor(uint16)": "uint16"}
    for folder in (rough[0], images.folder, ROOT / "tests/fixtures/format_1/export"):
        graphs = Manifest.read(folder).graphs
        assert set(graphs) == {path.name for path in folder.glob("*.onnx")}
        for file, entry in graphs.items():
            session = onnxruntime.InferenceSession(folder / file)
            found = {
                t.name: (types[t.type], t.shape) for t in (*session.get_inputs(), *session.get_outputs())
            }
            assert found == {name: (t.dtype, t.shape) for name, t in (entry.inputs | entry.outputs).items()}
