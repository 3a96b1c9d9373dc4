import json
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import f1_score, log_loss, recall_score, roc_auc_score

from fusion_engine.basics.assessment import Assessment
from fusion_engine.data.arrays import as_dataset
from fusion_engine.evaluation import metrics


def assessment_of(probability):
    probability = np.asarray(probability)
    rows, classes = probability.shape
    return Assessment(
        label=probability.argmax(1),
        probability=probability,
        uncertainty=1 - probability.max(1),
        conflict=np.zeros(rows),
        abstain=probability.max(1) < 0.65,
        prediction_set=probability > 0.25,
        status={"a": np.full(rows, "ok")},
        classes=np.arange(classes),
    )


@pytest.mark.parametrize("seed", range(5))
def test_scores_agree_with_independent_sums(seed):
    generator = np.random.default_rng(seed)
    probability, targets = generator.dirichlet(np.ones(6), 300), generator.integers(5, size=300)
    scores = metrics.assessment_scores(assessment_of(probability), targets)
    confidence, right = probability.max(1), probability.argmax(1) == targets
    bins = [(confidence > low / 15) & (confidence <= (low + 1) / 15) for low in range(15)]
    ece = sum(b.mean() * abs(right[b].mean() - confidence[b].mean()) for b in bins if b.any())
    assert scores["ece"] == pytest.approx(ece)
    recall = recall_score(targets, probability.argmax(1), labels=np.unique(targets), average="macro")
    assert scores["balanced_accuracy"] == pytest.approx(recall)
    if len(classes := np.unique(targets)) > 1:
        areas = [roc_auc_score(targets == k, probability[:, k]) for k in classes]
        assert scores["auc"] == pytest.approx(np.mean(areas))
    assert scores["macro_f1"] == pytest.approx(f1_score(targets, probability.argmax(1), average="macro"))
    assert scores["nll"] == pytest.approx(log_loss(targets, probability, labels=range(6)))
    assert scores["error_auroc"] == pytest.approx(np.mean(confidence[~right][:, None] < confidence[right]))


def test_an_unseen_label_is_an_error_and_an_unlabelled_row_is_left_out():
    data = as_dataset({"a": np.zeros((5, 1))}, np.array(["1", "0", "new", None, "1"], object))
    targets, unseen = metrics.align_targets(np.array([0.0, 1.0]), data)
    assert (targets.tolist(), unseen) == ([1, 0, 2, -1, 1], ["new"])
    assessment = assessment_of([[0.1, 0.9], [0.4, 0.6], [0.8, 0.2], [0.5, 0.5], [0.3, 0.7]])
    scores = metrics.assessment_scores(assessment, targets)
    expected = {"samples": 4, "accuracy": 0.5, "coverage": 0.75, "set_size": 1.5, "answered": 0.75}
    assert {key: scores[key] for key in expected} == expected
    assert scores["answered_error"] == pytest.approx(1 / 3)
    json.dumps(scores, allow_nan=False)


def test_views_filter_and_whole_sequences_are_scored_apart():
    fused = np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0.3, 0.7]])
    targets, sequence = np.array([0, 0, 1, 1]), np.array(["p", "p", "q", "q"])
    scores = metrics.classification_scores(
        assessment_of(np.eye(2)[targets]),
        targets,
        fused=fused,
        view_targets={"a": np.array([0, -1, 0, -1])},
        filtered=True,
        sequence=sequence,
    )
    assert [scores[key]["accuracy"] for key in ("fused", "filtered", "sequences")] == [0.75, 1, 1]
    assert (scores["views"]["a"]["samples"], scores["views"]["a"]["accuracy"]) == (2, 0.5)
    assert scores["error_auroc"] is None
    assert metrics.sequence_scores(fused, np.array([0, 1, 1, 1]), sequence, "ab") is None


@pytest.mark.parametrize("seed", range(4))
def test_recall_and_iou_over_sequences_are_scikit_learns(seed):
    from sklearn.metrics import jaccard_score, recall_score

    random, names = np.random.default_rng(seed), np.array(list("abcdef"))
    # No sequence is an "a", and training never saw "f".
    truth, probability = random.integers(1, 6, 30), random.dirichlet(np.ones(5), (30, 3))
    said, order = probability.mean(1).argmax(1), random.permutation(90)
    rows = probability.reshape(90, 5)[order], truth.repeat(3)[order], np.arange(30).repeat(3)[order]
    found = metrics.sequence_scores(*rows, names.tolist(), benchmark=["b", "c", "f", "z"])
    for scores, labels in ((found, np.arange(6)), (found["benchmark"], np.array([1, 2, 5]))):
        counted = np.isin(truth, labels)
        for name, measure, met in (
            ("recall", recall_score, truth),
            ("iou", jaccard_score, [*truth, *said[counted]]),
        ):
            present = np.intersect1d(labels, met)
            expected = measure(truth[counted], said[counted], labels=present, average=None)
            np.testing.assert_allclose([scores["classes"][k][name] for k in names[present]], expected)
            assert scores[f"mean_{name}"] == pytest.approx(expected.mean())
        assert scores["samples"] == counted.sum()
    json.dumps(found, allow_nan=False)


def test_the_worst_class_and_group_are_named_and_a_handful_of_rows_is_not():
    targets, groups = np.arange(43) % 2, np.array(["ann"] * 20 + ["bo"] * 20 + ["cy"] * 3)
    wrong = np.isin(np.arange(43), [0, 20, 22, 24, 26, 40, 41, 42])
    probability = np.eye(2)[targets ^ wrong]
    assessment = replace(
        assessment_of(probability),
        prediction_set=(probability > 0) | (groups == "bo")[:, None],
        abstain=wrong & (groups == "bo"),
        classes=np.array(["ice", "snow"]),
        samples={"group": groups},
    )
    scores = metrics.classification_scores(assessment, targets, fused=probability, view_targets={})
    assert scores["worst_group"] == {
        "accuracy": {"name": "bo", "samples": 20, "value": 0.8},
        "coverage": {"name": "ann", "samples": 20, "value": 0.95},
        "answered_error": {"name": "ann", "samples": 20, "value": 0.05},
    }
    assert scores["worst_class"]["coverage"] == {"name": "ice", "samples": 22, "value": 19 / 22}


def test_nothing_labelled_gives_no_scores():
    targets, _ = metrics.align_targets(np.arange(2), as_dataset({"a": np.zeros((2, 1))}))
    assessment, own = assessment_of(np.eye(2)), {"a": np.arange(2)}
    scores = metrics.classification_scores(
        assessment, targets, fused=np.eye(2), view_targets=own, sequence=targets
    )
    assert (scores["samples"], scores["accuracy"]) == (0, None)
    assert "ca" not in metrics.clustering_scores(assessment, targets, view_targets=own)


@pytest.mark.parametrize("seed", range(5))
def test_clustering_accuracy_is_the_best_of_all_matchings(seed):
    generator = np.random.default_rng(seed)
    targets, clusters = generator.integers(3, size=40), generator.integers(4, size=40)
    best = max(np.mean(np.array(order)[clusters] == targets) for order in permutations(range(4)))
    assert metrics.clustering_accuracy(targets, clusters) == pytest.approx(best)


def test_clustering_scores_ignore_the_clusters_numbers():
    targets = np.array([2, 2, 0, 0, 1, 1])
    assessment = replace(assessment_of(np.eye(3)[[0, 0, 1, 1, 2, 1]]), uncertainty=np.arange(6.0))
    scores = metrics.clustering_scores(assessment, targets, view_targets={"a": 2 - targets})
    assert (scores["ca"], scores["error_auroc"], scores["sizes"]) == (5 / 6, 1, [2, 3, 1])
    assert [scores["views"]["a"][key] for key in ("ca", "nmi", "ari")] == pytest.approx([1, 1, 1])
