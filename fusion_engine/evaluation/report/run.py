"""The report of one run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.assessment import Assessment
from fusion_engine.data.dataset import Dataset
from fusion_engine.evaluation.report.answers import Answers
from fusion_engine.evaluation.report.classifier import classifier_page
from fusion_engine.evaluation.report.clustering import clustering_page
from fusion_engine.evaluation.report.update import with_update


def write_report(
    path: str | Path,
    *,
    title: str,
    metrics: Mapping[str, Any],
    data: Dataset,
    assessment: Assessment,
    summary: Mapping[str, Any],
    pipeline: str = "",
    rows: np.ndarray | None = None,
    embed: Callable[[Dataset], np.ndarray] | None = None,
    corrupted: Mapping[str, Dataset] | None = None,
) -> None:
    """Write the page of a classifier or, given `embed`, of a clustering.

    metrics: what `metrics.json` holds. data: the scored rows. assessment: the model's answers for them.
    summary: the estimator's `summary_`. pipeline: its settings as YAML. rows: the numbers that
    `predictions.csv` gives the rows. embed: maps some rows to the vectors (N, D) that the map shows.
    corrupted: the same rows, clean and spoilt, by name, to show their images.
    """
    answers, history = Answers.of(data, assessment, rows), summary.get("history", [])
    if embed is None:
        page = classifier_page(title, metrics, answers, history, corrupted or {})
    else:
        page = clustering_page(title, metrics, answers, history, embed)
    page = with_update(page, metrics["update"]) if "update" in metrics else page
    notes = list(dict.fromkeys([*metrics.get("notes", []), *summary.get("notes", [])]))
    replace(page, notes=notes, generated=metrics["data"]["generated"], pipeline=pipeline).write(path)
