"""How good the answers are. Every score is a plain fraction, or None where it has no meaning.

`targets` are (N,) indices into the model's K classes, as `align_targets` gives them: UNLABELLED rows
are left out, and an index of K or more is a label that training never saw, so always an error.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fusion_engine.basics.assessment import Assessment
from fusion_engine.basics.left_out import status_shares
from fusion_engine.data.dataset import UNLABELLED, Dataset

Scores = dict[str, Any]
CALIBRATION_BINS = 15
PROMISES = ("accuracy", "coverage", "answered_error")
FEWEST_TO_JUDGE = 10
_LEAST_PROBABILITY = 1e-12


def align_targets(classes: np.ndarray, data: Dataset) -> tuple[np.ndarray, list[Any]]:
    """Return the labels of `data` as indices into `classes`, and the labels that aren't among them."""
    if data.classes is None or data.targets is None:
        return np.full(len(data), UNLABELLED), []
    index = {label_text(label): k for k, label in enumerate(classes.tolist())}
    renumbered = np.full(len(data.classes) + 1, UNLABELLED)
    unseen: list[Any] = []
    labels = data.classes.tolist()
    for target in np.unique(data.targets[data.targets != UNLABELLED]):
        renumbered[target] = index.get(label_text(labels[target]), len(classes) + len(unseen))
        if renumbered[target] >= len(classes):
            unseen.append(labels[target])
    return renumbered[data.targets], unseen


def label_text(label: Any) -> str:
    """Return one spelling for 3, 3.0 and "3", since file formats differ in how they keep a label."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def macro_f1(targets: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean F1 of the classes that occur as a target or a prediction."""
    size = max(targets.max(), predicted.max()) + 1
    hits = np.bincount(targets[targets == predicted], minlength=size)
    counts = np.bincount(targets, minlength=size) + np.bincount(predicted, minlength=size)
    return float(np.mean(2 * hits[counts > 0] / counts[counts > 0]))


def calibration_error(probability: np.ndarray, targets: np.ndarray) -> float:
    """Return the top-label expected calibration error (ECE) over 15 equal bins. probability: (N, K)."""
    confidence = probability.max(1).astype(np.float64)
    bins = (np.ceil(confidence * CALIBRATION_BINS).astype(int) - 1).clip(0, CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, (probability.argmax(1) == targets) - confidence)
    return float(np.abs(gaps).sum() / len(targets))


def auroc(score: np.ndarray, positive: np.ndarray) -> float | None:
    """Return the chance that a positive row scores above a negative one; None without both."""
    # By ranks, since scikit-learn's checks of its input would take most of a run's scoring with many classes.
    above, below = (
        np.asarray(score)[np.greater(positive, 0)],
        np.sort(np.asarray(score)[np.equal(positive, 0)]),
    )
    ranks = sum(np.searchsorted(below, above, side).sum() for side in ("left", "right"))
    return float(ranks / (2 * len(above) * len(below))) if len(above) and len(below) else None


def label_scores(targets: np.ndarray, predicted: np.ndarray) -> Scores:
    """Return accuracy and macro F1 over the rows with a label and a prediction (not -1)."""
    rows = (targets != UNLABELLED) & (predicted >= 0)
    if not rows.any():
        return {"samples": 0, "accuracy": None, "macro_f1": None}
    targets, predicted = targets[rows], predicted[rows]
    return {
        "samples": len(targets),
        "accuracy": float(np.mean(targets == predicted)),
        "macro_f1": macro_f1(targets, predicted),
    }


def probability_scores(probability: np.ndarray, uncertainty: np.ndarray, targets: np.ndarray) -> Scores:
    """Return the scores of any classifier that gives probabilities (N, K) and an uncertainty (N,).

    `auc` sets each class against the rest. It and `balanced_accuracy` are means over the classes that occur.
    """
    scores = label_scores(targets, probability.argmax(1))
    if not scores["samples"]:
        return scores
    rows = np.flatnonzero(targets != UNLABELLED)
    probability, targets = probability[rows], targets[rows]
    wrong, seen = probability.argmax(1) != targets, targets < probability.shape[1]
    likelihood = probability[np.arange(len(rows)), np.where(seen, targets, 0)] * seen
    classes, which, counts = np.unique(targets, return_inverse=True, return_counts=True)
    areas = [auroc(probability[:, k], targets == k) if k < probability.shape[1] else 0.5 for k in classes]
    return scores | {
        "balanced_accuracy": float(np.mean(np.bincount(which, ~wrong) / counts)),
        "auc": float(np.mean(np.array(areas, float))) if len(classes) > 1 else None,
        "ece": calibration_error(probability, targets),
        "nll": float(-np.log(likelihood.clip(_LEAST_PROBABILITY), dtype=np.float64).mean()),
        "error_auroc": auroc(uncertainty[rows], wrong),
    }


def assessment_scores(assessment: Assessment, targets: np.ndarray) -> Scores:
    """Return accuracy, and how far the probabilities, sets, uncertainty and abstentions can be trusted."""
    scores = probability_scores(assessment.probability, assessment.uncertainty, targets)
    if not scores["samples"]:
        return scores
    rows = np.flatnonzero(targets != UNLABELLED)
    targets = targets[rows]
    wrong, seen = assessment.probability.argmax(1)[rows] != targets, targets < len(assessment.classes)
    answered = ~assessment.abstain[rows]
    return scores | {
        "coverage": float(np.mean(assessment.prediction_set[rows, np.where(seen, targets, 0)] & seen)),
        "set_size": float(assessment.prediction_set.sum(1)[rows].mean()),
        "answered": float(answered.mean()),
        "answered_error": float(wrong[answered].mean()) if answered.any() else None,
        "mean_uncertainty": float(assessment.uncertainty[rows].mean()),
        "mean_conflict": float(assessment.conflict[rows].mean()),
    }


def part_scores(assessment: Assessment, targets: np.ndarray, parts: np.ndarray) -> dict[str, np.ndarray]:
    """Return columns with an entry for each value of `parts` (N,): its `name`, `samples` and scores.

    `answered_error` is NaN for a part without answers.
    """
    rows = np.flatnonzero(targets != UNLABELLED)
    targets, seen = targets[rows], targets[rows] < len(assessment.classes)
    names, which, samples = np.unique(parts[rows], return_inverse=True, return_counts=True)
    right, answered = assessment.probability.argmax(1)[rows] == targets, ~assessment.abstain[rows]
    covered = assessment.prediction_set[rows, np.where(seen, targets, 0)] & seen
    answers = np.bincount(which, answered)
    return {
        "name": names,
        "samples": samples,
        "accuracy": np.bincount(which, right) / samples,
        "coverage": np.bincount(which, covered) / samples,
        "answered": answers / samples,
        "answered_error": np.bincount(which, answered & ~right) / np.where(answers, answers, np.nan),
    }


def worst_first(parts: Mapping[str, np.ndarray], score: str) -> np.ndarray:
    """Rank the `part_scores` that have this score. Those on too few rows count only if all are."""
    values, rows = -parts[score], parts["samples"]
    if score == "answered_error":
        values, rows = parts[score], np.rint(rows * parts["answered"])
    judged = np.flatnonzero(rows >= (FEWEST_TO_JUDGE if rows.max(initial=0) >= FEWEST_TO_JUDGE else 1))
    return judged[np.argsort(-values[judged], kind="stable")]


def worst_scores(parts: Mapping[str, np.ndarray]) -> Scores:
    """Return for each promise the `name`, `samples` and `value` of the part that does worst by it."""
    return {
        score: {
            "name": label_text(parts["name"].tolist()[worst]),
            "samples": int(parts["samples"][worst]),
            "value": float(parts[score][worst]),
        }
        for score in PROMISES
        for worst in worst_first(parts, score)[:1]
    }


def scores_by_part(assessment: Assessment, targets: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    """Return the `part_scores` by "class", and by "group" or else sequence, where there are several."""
    known = np.where(targets < len(assessment.classes), targets, UNLABELLED)
    by_class = part_scores(assessment, known, known)
    found = {"class": by_class | {"name": assessment.classes[by_class["name"]]}}
    if (groups := assessment.samples.get("group", assessment.samples.get("sequence"))) is not None:
        found["group"] = part_scores(assessment, targets, groups)
    return {kind: parts for kind, parts in found.items() if len(parts["name"]) > 1}


def class_scores(
    targets: np.ndarray, predicted: np.ndarray, names: Sequence[str], only: Collection[str] | None = None
) -> Scores:
    """Return each class's recall and IoU, and their means over the classes for which they have a meaning.

    only: the classes that count. Rows of another are left out, and an answer that names another is a miss.
    """
    counts = np.array([only is None or name in only for name in names])
    targets, predicted = targets[counts[targets]], predicted[counts[targets]]
    hits, true, said = (
        np.bincount(some, minlength=len(names)).tolist()
        for some in (targets[targets == predicted], targets, predicted)
    )
    classes = {
        names[k]: {
            "samples": true[k],
            "recall": hits[k] / true[k] if true[k] else None,
            "iou": hits[k] / (true[k] + said[k] - hits[k]),
        }
        for k in np.flatnonzero(counts).tolist()
        if true[k] or said[k]
    }
    found = {
        score: [of[score] for of in classes.values() if of[score] is not None] for score in ("recall", "iou")
    }
    means = {f"mean_{score}": float(np.mean(values)) if values else None for score, values in found.items()}
    return {"samples": len(targets), **means, "classes": classes}


def sequence_scores(
    probability: np.ndarray,
    targets: np.ndarray,
    sequence: np.ndarray,
    names: Sequence[str],
    benchmark: Collection[str] = (),
) -> Scores | None:
    """Score one answer per sequence, its mean probability; None if a label changes within a sequence.

    names: of all classes among `targets`. benchmark: those that the data set's own benchmark scores.
    """
    rows = targets != UNLABELLED
    if not rows.any():
        return None
    _, first, which = np.unique(sequence[rows], return_index=True, return_inverse=True)
    targets = targets[rows]
    if (targets != targets[first][which]).any():
        return None
    total = np.zeros((len(first), probability.shape[1]))
    np.add.at(total, which, probability[rows])
    answers = targets[first], total.argmax(1)
    scores = label_scores(*answers) | class_scores(*answers, names)
    if (official := class_scores(*answers, names, benchmark))["samples"]:
        scores["benchmark"] = official
    return scores


def classification_scores(
    assessment: Assessment,
    targets: np.ndarray,
    *,
    fused: np.ndarray,
    view_targets: Mapping[str, np.ndarray],
    filtered: bool = False,
    sequence: np.ndarray | None = None,
    unseen: Sequence[Any] = (),
    benchmark: Collection[str] = (),
) -> Scores:
    """Return the final answer's scores, with `views`, `fused`, `filtered` and `sequences` beside them.

    fused: (N, K) probability before the filter. view_targets: each view's own answer, -1 where it is
    missing; a view is scored on the rows that it has. unseen: as `align_targets` gives them.
    """
    scores = assessment_scores(assessment, targets)
    scores |= {f"worst_{kind}": worst_scores(of) for kind, of in scores_by_part(assessment, targets).items()}
    scores["views"] = {
        name: label_scores(targets, predicted) | {"status": status_shares(assessment.status[name])}
        for name, predicted in view_targets.items()
    }
    scores["fused"] = label_scores(targets, fused.argmax(1))
    if filtered:
        scores["filtered"] = {key: scores[key] for key in scores["fused"]}
    names = list(map(label_text, [*assessment.classes.tolist(), *unseen]))
    if sequence is not None and (whole := sequence_scores(fused, targets, sequence, names, benchmark)):
        scores["sequences"] = whole
    return scores


def matched_clusters(targets: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return (N,): true where a row's cluster is its class under the best one-to-one matching."""
    from scipy.optimize import linear_sum_assignment

    targets, clusters = (np.unique(column, return_inverse=True)[1] for column in (targets, clusters))
    counts = np.zeros((clusters.max() + 1, targets.max() + 1), np.int64)
    np.add.at(counts, (clusters, targets), 1)
    matched = np.zeros(counts.shape, bool)
    matched[linear_sum_assignment(counts, maximize=True)] = True
    return matched[clusters, targets]


def clustering_accuracy(targets: np.ndarray, clusters: np.ndarray) -> float:
    """Return CA: the accuracy when the Hungarian method maps clusters to classes."""
    return float(matched_clusters(targets, clusters).mean())


def cluster_scores(targets: np.ndarray, clusters: np.ndarray) -> Scores:
    """Return CA, NMI and ARI over the rows with a label and a cluster (not -1)."""
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

    rows = (targets != UNLABELLED) & (clusters >= 0)
    if not rows.any():
        return {"samples": 0}
    targets, clusters = targets[rows], clusters[rows]
    return {
        "samples": len(targets),
        "ca": clustering_accuracy(targets, clusters),
        "nmi": float(normalized_mutual_info_score(targets, clusters)),
        "ari": float(adjusted_rand_score(targets, clusters)),
    }


def clustering_scores(
    assessment: Assessment, targets: np.ndarray, *, view_targets: Mapping[str, np.ndarray]
) -> Scores:
    """Return a clustering's scores, and each view's own. Here `targets` may number the classes any way."""
    clusters, rows = assessment.probability.argmax(1), targets != UNLABELLED
    scores = cluster_scores(targets, clusters)
    if rows.any():
        misplaced = ~matched_clusters(targets[rows], clusters[rows])
        scores["error_auroc"] = auroc(assessment.uncertainty[rows], misplaced)
    scores["mean_uncertainty"] = float(assessment.uncertainty.mean())
    scores["sizes"] = np.bincount(clusters, minlength=len(assessment.classes)).tolist()
    scores["views"] = {
        name: cluster_scores(targets, own) | {"status": status_shares(assessment.status[name])}
        for name, own in view_targets.items()
    }
    return scores
