"""Writes what the monitor found in a log: a page, a JSON file, and the rows to label."""

import csv
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import SettingsError
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.staging import staged
from fusion_engine.evaluation.report.health import write_health_page
from fusion_engine.model.monitoring import Inspection
from fusion_engine.pipeline.labels_file import CHECKSUM, checksum
from fusion_engine.pipeline.predictions import as_text

PAGE, SUMMARY, TO_LABEL = "monitor.html", "monitor.json", "to_label.csv"


def refuse_if_taken(folder: Path, overwrite: bool) -> None:
    if folder.is_file():
        raise SettingsError(f"{folder} is a file. Give --out a folder.")
    if not overwrite and any((folder / name).exists() for name in (PAGE, SUMMARY, TO_LABEL)):
        raise SettingsError(f"{folder} holds an earlier result. Choose another --out, or add --overwrite.")
    if (folder / TO_LABEL).is_file():
        with (folder / TO_LABEL).open(encoding="utf-8-sig", errors="replace", newline="") as file:
            lines = list(csv.DictReader(file))
        # A spreadsheet may have saved it in another form, in which labels can't be ruled out.
        if any(line.get("label", "?") for line in lines):
            raise SettingsError(f"{folder / TO_LABEL} has labels in it. Move it, or choose another --out.")


def write_inspection(
    folder: Path, title: str, found: Inspection, data: Dataset, notes: list[str]
) -> dict[str, Any]:
    """Write the three files, and return the JSON one's content."""
    health = found.health
    recordings = [
        {
            "name": name,
            "samples": len(rows),
            "changed": bool(changes),
            "views": [view for view, blamed in health.views.items() if blamed[group]],
            "left_out": {view: own._asdict() for view, own in found.left_out[group].items()},
            "abstained": float(found.answers.abstain[rows].mean()),
            "changes": [asdict(change) for change in changes],
        }
        for group, (name, rows, changes) in enumerate(
            zip(health.groups.tolist(), found.rows, health.changes, strict=True)
        )
    ]
    summary = {"changed": bool(health.changed.any()), "recordings": recordings}
    summary |= {"to_label": health.to_label.tolist(), "notes": notes, "folder": str(folder)}
    with staged(folder) as scratch:
        write_health_page(scratch / PAGE, title, found, data, notes)
        (scratch / SUMMARY).write_text(json.dumps(summary, indent=2, default=str) + "\n", "utf-8")
        _write_to_label(scratch / TO_LABEL, found, data)
    return summary


def _write_to_label(path: Path, found: Inspection, data: Dataset) -> None:
    picked = found.answers[found.health.to_label]
    columns = {name: x for name, x in picked.samples.items() if name != "true_label"}
    columns |= {
        "guess": picked.label,
        "uncertainty": picked.uncertainty.round(3),
        "novelty": picked.novelty.round(3),
        CHECKSUM: np.array([checksum(data, row) for row in found.health.to_label]),
    }
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        lines = ([*map(as_text, cells), ""] for cells in zip(*columns.values(), strict=True))
        csv.writer(file, lineterminator="\n").writerows([[*columns, "label"], *lines])
