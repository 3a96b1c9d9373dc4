import csv
import json

import numpy as np
import pytest

from fusion_engine.basics.assessment import Assessment
from fusion_engine.data.arrays import as_dataset
from fusion_engine.pipeline import predictions

CLASSES = np.array(["=1+1", "-1", 'a,"b"\nc', "苹果", "A", "a", "<b>", "@x", "x|y"])


@pytest.fixture
def answers():
    generator = np.random.default_rng(0)
    probability = generator.dirichlet(np.ones(len(CLASSES)), 50).astype(np.float32)
    labels = np.array([None, *CLASSES[np.arange(49) % len(CLASSES)]], object)
    stamps = (1700000000000000001 + np.arange(50)).astype("datetime64[ns]")
    data = as_dataset({"+v": np.zeros((50, 1))}, labels, sequence=["=s"] * 50, stamp=stamps)
    assessment = Assessment(
        label=CLASSES[probability.argmax(1)],
        probability=probability,
        uncertainty=generator.random(50),
        conflict=generator.random(50),
        abstain=probability.max(1) < 0.3,
        prediction_set=probability > 0.25,
        status={"+v": np.array(["ok", "missing"] * 25, object)},
        classes=CLASSES,
    )
    return assessment, data, np.arange(50) * 2


def test_every_column_of_an_assessment_is_written_and_text_stays_text(answers, tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "_CELLS_AT_ONCE", 300)
    predictions.save_predictions(tmp_path / "new/p.csv", *answers)
    with (tmp_path / "new/p.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    column = {name: [row[name] for row in rows] for name in rows[0]}
    assessment = answers[0]
    assert column["label"] == [f"'{label}" if label[0] in "=@" else label for label in assessment.label]
    assert column["true_label"][:3] == ["", "'=1+1", "-1"]
    assert (column["row"][1], column["sequence"][1], column["stamp_ns"][1]) == (
        "2",
        "'=s",
        "1700000000000000002",
    )
    assert column["status_+v"][:2] == ["ok", "missing"]
    assert [text == "true" for text in column["abstain"]] == assessment.abstain.tolist()
    assert list(map(json.loads, column["prediction_set"])) == [
        CLASSES[s].tolist() for s in assessment.prediction_set
    ]
    written = np.array([column[f"probability_{label}"] for label in CLASSES], np.float32).T
    np.testing.assert_array_equal(written, assessment.probability)
    for name in ("uncertainty", "conflict"):
        np.testing.assert_allclose(np.array(column[name], float), getattr(assessment, name), rtol=1e-6)


def test_records_keep_text_as_it_is(answers):
    records = json.loads(json.dumps(predictions.prediction_records(*answers)))
    assert [record["label"] for record in records] == answers[0].label.tolist()
    assert records[0]["prediction_set"] == CLASSES[answers[0].prediction_set[0]].tolist()
