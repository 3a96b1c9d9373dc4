"""Real models' graphs stay short, and those for usual rows give what the full ones do."""

from dataclasses import fields

import numpy as np
import onnx
import pytest

import fusion_engine as fe
from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.graphs import open_graph
from fusion_engine.runtime.manifest import Manifest
from tests.generated import blobs


@pytest.fixture(scope="module")
def four_views(tmp_path_factory):
    """A network on four views of one width, with a filter."""
    views, labels = blobs(400, widths=(6, 6, 6, 6), spread=2)
    order, rows = labels.argsort(kind="stable"), np.arange(400)
    views = {name: view[order] for name, view in views.items()}
    model = fe.FusionClassifier(learner="network", folds=1, train={"epochs": 4}, random_state=0)
    model.fit(views, labels[order], sequence=rows // 20, stamp=rows % 20 / 10)
    folder = tmp_path_factory.mktemp("four_views") / "export"
    fe.export_model(model, folder)
    return model, folder, views


def nodes(path):
    return len(onnx.load(path).graph.node)


def test_real_models_graphs_are_as_short_as_they_have_been(four_views, features, bags):
    """Each node costs a live step about 0.3 us. Raise a limit only for work that is worth that."""
    limits = {
        four_views[1] / "step.onnx": 465,
        four_views[1] / "step.usual.onnx": 192,
        features.folder / "step.onnx": 475,
        features.folder / "step.usual.onnx": 183,
        bags.folder / "encoder_0.usual.onnx": 190,
    }
    assert {path: nodes(path) for path, limit in limits.items() if nodes(path) > limit} == {}


def test_views_that_agree_only_on_real_rows_still_get_the_short_graph(tmp_path):
    """Of made-up rows, with six views that are sure of different classes, none is usual."""
    views, labels = blobs(600, widths=(40,) * 6, classes=10, spread=0.3)
    model = fe.FusionClassifier(learner="kernel", random_state=0).fit(views, labels)
    assert "step.usual.onnx" in fe.export_model(model, tmp_path / "export").graphs


def test_healthy_rows_take_the_short_graph_and_no_others_do(four_views):
    _, folder, views = four_views
    full, usual = (open_graph((folder / name).read_bytes(), 1) for name in ("step.onnx", "step.usual.onnx"))
    rows = np.column_stack([*views.values(), np.ones((400, 6))]).astype(np.float32)
    state, taken = np.array(Manifest.read(folder).start["values"], np.float32), []
    for row in rows[:, None]:
        feed = {"readings": row, "state": state}
        (answer, state), (*found, unusual) = full.run(None, feed), usual.run(None, feed)
        if unusual == 0:
            taken.append(feed)
            np.testing.assert_allclose(np.hstack(found), np.hstack([answer, state]), atol=1e-4, rtol=1e-4)
    assert len(taken) > 0.85 * len(rows)
    gap, infinite, strange, absent, forecast = (0, np.nan), (7, np.inf), (8, 1e4), (25, 0), (29, 0)
    for column, value in (gap, infinite, strange, absent, forecast):
        readings = taken[0]["readings"].copy()
        readings[0, column] = value
        assert usual.run(None, {**taken[0], "readings": readings})[-1] != 0


def test_live_equals_batch_as_rows_go_from_one_graph_to_the_other(four_views):
    model, folder, views = four_views
    views, random = {name: view[::4].copy() for name, view in views.items()}, np.random.default_rng(0)
    for view in views.values():
        view[random.random(100) < 0.04] = np.nan
        view[random.random(100) < 0.04, 1] = np.inf
        view[random.random(100) < 0.04] *= 1000
    batch, live = model.assess(views, sequence=np.zeros(100), stamp=np.arange(100) / 10), LiveFusion(folder)
    for row in range(100):
        for name, view in views.items():
            live.push(name, view[row], row / 10)
        answer = live.estimate(row / 10)
        np.testing.assert_allclose(answer.probability, batch.probability[row], atol=1e-4)
        assert answer.novelty == pytest.approx(batch.novelty[row], abs=1e-3)
        assert answer.status == {name: status[row] for name, status in batch.status.items()}
    assert set(vars(answer)) == {field.name for field in fields(answer)}
