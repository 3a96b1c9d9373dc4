import numpy as np
import pandas as pd
import pytest

import fusion_engine as fe
from fusion_engine.cli import main
from fusion_engine.runtime import LiveFusion
from tests.generated import blobs
from tests.runtime.arrivals import live_answers

TREES = {"name": "trees", "count": 8, "partial_count": 4, "anchors": 100}


@pytest.mark.parametrize("learner", [TREES, ["network", {"name": "kernel", "anchors": 50}, TREES]], ids=str)
def test_live_equals_batch_with_gaps_and_missing_and_strange_readings(learner, tmp_path):
    views, labels = blobs(200, spread=2)
    model = fe.FusionClassifier(learner=learner, folds=2, random_state=0).fit(views, labels)
    fe.export_model(model, tmp_path / "export")
    assert (tmp_path / "export/step.usual.onnx").is_file()
    views, random = blobs(80, spread=2, seed=1)[0], np.random.default_rng(0)
    for view in views.values():
        view[random.random(80) < 0.3] = np.nan
        view[random.random(80) < 0.1, 1] = np.nan
        view[random.random(80) < 0.1] *= 1000
    batch, live = model.assess(views), LiveFusion(tmp_path / "export")
    for row, answer in enumerate(live_answers(live, views, np.arange(80), np.zeros(80))):
        np.testing.assert_allclose(answer.probability, batch.probability[row], atol=1e-3)
        assert answer.status == {name: status[row] for name, status in batch.status.items()}


def test_replay_takes_named_columns_in_any_order_as_prediction_does(tmp_path):
    views, labels = blobs(60, widths=(3,))
    frame = pd.DataFrame(views["a"], columns=["x", "y", "z"])
    model = fe.FusionClassifier(learner="kernel", random_state=0).fit({"a": frame}, labels)
    fe.export_model(model, tmp_path / "export")
    fe.write_store(tmp_path / "rows.zarr", {"a": frame[["z", "x", "y"]]})
    export, rows, out = (str(tmp_path / name) for name in ("export", "rows.zarr", "live.csv"))
    assert main(["replay", export, rows, "--out", out]) == 0
    replayed = pd.read_csv(out).filter(like="probability_")
    np.testing.assert_allclose(replayed, model.predict_proba({"a": frame}), atol=1e-3)
