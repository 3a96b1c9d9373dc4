import json

import numpy as np
import pandas as pd
import pytest
import torch

from fusion_engine import FusionClassifier
from fusion_engine.data.arrays import as_dataset
from fusion_engine.pipeline.predictions import save_predictions


@pytest.fixture(scope="module")
def fitted():
    random = np.random.default_rng(0)
    y = np.arange(90) // 5 % 3
    views = {name: np.eye(3)[y] * 3 + random.normal(size=(90, 3)) for name in "ab"}
    data = as_dataset(views, np.array(["x", "y", "z"])[y], sequence=np.arange(90) // 10)
    model = FusionClassifier(learner="network", folds=1, train={"epochs": 3}, random_state=0).fit(data)
    return model, views, data


def test_a_frame_holds_what_the_csv_holds(fitted, tmp_path):
    model, _, data = fitted
    result = model.assess(data)
    save_predictions(tmp_path / "p.csv", result, data, np.arange(len(result)))
    written = pd.read_csv(tmp_path / "p.csv", converters={"prediction_set": json.loads})
    assert {"sequence", "true_label", "status_a", "probability_z"} < set(written)
    pd.testing.assert_frame_equal(result.to_frame(), written, check_dtype=False)
    assert result[7].to_frame().iloc[0].tolist() == result.to_frame().iloc[7].tolist()


def test_a_result_is_indexed_like_an_array(fitted):
    model, _, data = fitted
    result = model.assess(data)
    for index in (slice(3, 9), result.label == "y", [5, -1], []):
        assert result[index].label.tolist() == result.label[index].tolist()
        np.testing.assert_array_equal(result[index].fused, result.fused[index])
    assert [answer.status["b"] for answer in result] == result.status["b"].tolist()
    assert repr(result).startswith("<Assessment: 90 samples, 3 classes, 2 views")
    assert repr(result[-1]).startswith(f"<Assessment: {result.label[-1]}, uncertainty")
    with pytest.raises(TypeError, match="one sample"):
        result[0][0]


def test_evidence_is_the_learners_own_and_none_for_a_missing_view(fitted):
    model, views, _ = fitted
    result = model.examine({"a": views["a"]}).assessment
    with torch.no_grad():
        own = model.model_.network([torch.tensor(x).float() for x in views.values()]).views.evidence
    heard = result.status["a"] == "ok"
    np.testing.assert_allclose(result.evidence["a"][heard], own[0][heard], rtol=1e-4)
    assert not result.evidence["b"].any()
    assert (result.view_targets["b"] == -1).all()


def test_predicting_alone_gives_what_assessing_does(fitted):
    model, views, data = fitted
    for given in (data, views, {"a": views["a"], "b": 1000 * views["b"]}):
        result = model.assess(given)
        np.testing.assert_array_equal(model.predict_proba(given), result.probability)
        np.testing.assert_array_equal(model.predict(given), result.label)
