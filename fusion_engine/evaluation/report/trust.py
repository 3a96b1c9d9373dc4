"""Whether a classifier's probabilities and uncertainty mean what they say."""

import numpy as np

from fusion_engine.evaluation.metrics import CALIBRATION_BINS
from fusion_engine.evaluation.report.answers import Answers
from fusion_engine.evaluation.report.charts import BAD, FINAL, PLAIN, Axis, Plot, Section, Series

_CURVE_POINTS = 200
_FEWEST_IN_BIN = 5


def reliability(answers: Answers) -> Section:
    confidence = answers.assessment.probability.max(1)[answers.labelled].astype(float).clip(0, 1)
    counts, sure, right = (
        np.histogram(confidence, CALIBRATION_BINS, (0, 1), weights=weights)[0]
        for weights in (None, confidence, 1.0 - answers.wrong[answers.labelled])
    )
    full = counts >= min(_FEWEST_IN_BIN, counts.max())
    series = [
        Series("honest", [0, 1], [0, 1], PLAIN, "dashes"),
        Series("this model", sure[full] / counts[full], right[full] / counts[full], FINAL, "marks"),
    ]
    plot = Plot(Axis("Probability of the answer", shares=True), Axis("Correct", shares=True), series)
    caption = (
        f"Under the diagonal the model is too sure. Bins of under {_FEWEST_IN_BIN} samples are left out."
    )
    return Section("Reliability", caption, [plot])


def uncertainty_when_wrong(answers: Answers) -> Section:
    uncertainty, wrong = answers.assessment.uncertainty, answers.wrong
    parts = [("right", answers.labelled & ~wrong, FINAL), ("wrong", wrong, BAD)]
    plot = _histograms(Axis("Uncertainty", 0, float(uncertainty.max()) or 1), uncertainty, parts)
    return Section("Uncertainty of right and wrong answers", "Wrong answers should lie to the right.", [plot])


def novelty(answers: Answers) -> Section | None:
    if not answers.has_novelty:
        return None
    unseen = answers.truth >= len(answers.assessment.classes)
    parts = [("known classes", answers.labelled & ~unseen, FINAL), ("classes never trained on", unseen, BAD)]
    caption = (
        "Data like the training data is spread evenly. Whatever piles up on the right is new to the model."
    )
    return Section("Novelty", caption, [_histograms(Axis("Novelty"), answers.assessment.novelty, parts)])


def _histograms(axis: Axis, values: np.ndarray, parts: list[tuple[str, np.ndarray, str]]) -> Plot:
    """parts: the name, rows and colour of each."""
    edges = np.linspace(axis.low, axis.high, 21)
    middles = (edges[:-1] + edges[1:]) / 2
    series = [
        Series(f"{name} ({count:,})", middles, np.histogram(values[rows], edges)[0] / count, hue, "columns")
        for name, rows, hue in parts
        if (count := rows.sum())
    ]
    title = "Share of each colour's samples" if len(series) > 1 else "Share of the samples"
    return Plot(axis, Axis.around(title, [0, *(max(x.y) for x in series)], shares=True), series)


def error_curve(uncertainty: np.ndarray, wrong: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return shares of rows abstained on, and the error among the rest. No threshold can part equal rows."""
    order = np.argsort(uncertainty)
    ranked = uncertainty[order]
    cuts = np.linspace(0, len(order) - 1, _CURVE_POINTS).astype(int)
    kept = np.unique(np.searchsorted(ranked, ranked[cuts], "right"))
    return 1 - kept / len(order), np.cumsum(wrong[order])[kept - 1] / kept


def abstention(answers: Answers) -> Section | None:
    if not (wrong := answers.wrong[answers.labelled]).any():
        return None
    abstained, error = error_curve(answers.assessment.uncertainty[answers.labelled], wrong)
    shares = np.linspace(0, 1, _CURVE_POINTS, endpoint=False)
    ideal = (wrong.mean() - shares).clip(0) / (1 - shares)
    series = [
        Series("if every error were foreseen", shares, ideal, PLAIN, "dashes"),
        Series("by uncertainty", abstained, error),
    ]
    errors = Axis.around("Error among the answers", [0, *error], shares=True)
    plot = Plot(Axis("Abstained on", shares=True), errors, series)
    return Section("Error against abstention", "What is gained by declining the most uncertain.", [plot])
