"""Answers along time, for data in sequences."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from fusion_engine.evaluation.report.answers import Answers
from fusion_engine.evaluation.report.charts import Axis, Section, Span, Timeline, colour
from fusion_engine.evaluation.report.samples import highest

_SEQUENCES, _ROWS, _MOST_VIEWS, _LEGEND = 3, 400, 6, 30
# Greys, since classes have the colours.
_TROUBLE = {
    "missing": "var(--faint)",
    "unfamiliar": "var(--soft)",
    "outvoted": "var(--ink)",
    "stuck": "var(--bad)",
}


def timelines(answers: Answers) -> Section | None:
    """Return the sequence with the most errors, and the longest others."""
    data = answers.data
    if data.sequence is None:
        return None
    names, which = np.unique(data.sequence, return_inverse=True)
    lengths = np.bincount(which)
    ranked = dict.fromkeys([np.bincount(which, answers.wrong).argmax(), *highest(lengths, _SEQUENCES)])
    chosen = [index for index in ranked if lengths[index] > 1][:_SEQUENCES]
    if not chosen:
        return None
    charts = [_timeline(answers, str(names[index]), np.flatnonzero(which == index)) for index in chosen]
    legend = {span.hint: span.colour for chart in charts for _, spans in chart.strips for span in spans}
    statuses = [entry for entry in legend.items() if entry[1] in _TROUBLE.values()]
    classes = [entry for entry in legend.items() if entry not in statuses]
    caption = "The sequence with the most errors, then the longest. A view has a strip where it had trouble."
    return Section("Along time", caption, charts, wide=True, legend=classes[:_LEGEND] + statuses)


def _timeline(answers: Answers, name: str, rows: np.ndarray) -> Timeline:
    stamp_ns, title = answers.data.stamp_ns, f"Sequence {name}"
    times, unit = np.arange(len(rows), dtype=float), "Rows"
    if stamp_ns is not None and np.ptp(stamp_ns[rows]) > 0:
        rows = rows[np.argsort(stamp_ns[rows], kind="stable")]
        times, unit = (stamp_ns[rows] - stamp_ns[rows[0]]) / 1e9, "Seconds"
    times = np.append(times, times[-1] * len(rows) / (len(rows) - 1))
    if len(rows) > _ROWS:
        errors = np.append(0, np.cumsum(answers.wrong[rows]))
        first = (errors[_ROWS:] - errors[:-_ROWS]).argmax()
        title += f": the hardest {_ROWS} of its {len(rows):,} rows"
        rows, times = rows[first : first + _ROWS], times[first : first + _ROWS + 1]
    axis = Axis(unit, times[0], max(times[-1], times[0] + 1e-3))
    edges = np.array([axis.place(time) for time in times])

    def of_class(target: int) -> tuple[str, str] | None:
        return (colour(target), answers.names[target]) if target >= 0 else None

    def of_status(status: str) -> tuple[str, str] | None:
        return (_TROUBLE[status], f"view {status}") if status in _TROUBLE else None

    labels = {"Truth": answers.truth[rows], "Fused": answers.assessment.fused[rows].argmax(1)}
    if answers.assessment.filtered:
        labels["Filtered"] = answers.predicted[rows]
    strips = [(strip, _spans(values, edges, of_class)) for strip, values in labels.items()]
    strips = [strip for strip in strips if strip[1]]  # Rows without labels have no truth.
    views = [(view, _spans(s[rows], edges, of_status)) for view, s in answers.assessment.status.items()]
    strips += [strip for strip in views if strip[1]][:_MOST_VIEWS]
    steps = np.column_stack([edges.repeat(2)[1:-1], answers.assessment.uncertainty[rows].repeat(2)])
    return Timeline(title, axis, strips, steps.tolist())


def _spans(
    values: np.ndarray, edges: np.ndarray, look: Callable[[Any], tuple[str, str] | None]
) -> list[Span]:
    """Return a span for each run of equal values that `look` gives a colour and a name."""
    bounds = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1), len(values)]
    return [
        Span(edges[start], edges[end] - edges[start], *shown)
        for start, end in pairwise(bounds)
        if (shown := look(values[start]))
    ]
