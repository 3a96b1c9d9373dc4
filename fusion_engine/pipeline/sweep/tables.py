"""A sweep's CSV files."""

import csv
from collections.abc import Mapping, Sequence
from io import StringIO
from typing import Any

from fusion_engine.evaluation.report.study import Key, Study
from fusion_engine.pipeline.predictions import as_text
from fusion_engine.pipeline.sweep.design import Row


def trial_lines(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Return a line for each trial. `chosen` is false where tuning preferred another value."""
    return [
        {
            **trial.setting.labels,
            "seed": trial.seed,
            **({} if trial.split is None else {"split": trial.split}),
            **({"hides_classes": True} if trial.hiding else {}),
            **({"chosen": trial.key in row.chosen} if row.result.tuned else {}),
            "state": "done" if outcome.error is None else "failed",
            "error": outcome.error,
            **{_column(key): score for key, score in outcome.scores.items()},
        }
        for row in rows
        for trial, outcome in row.trials
    ]


def summary_lines(study: Study) -> list[dict[str, Any]]:
    """Return a line for each setting: its difference from the baseline, and each score over the repeats."""
    lines, keys, spread = [], study.keys, "margin" if study.splits else "std"
    for position, result in enumerate(study.results):
        line: dict[str, Any] = {"setting": result.name, **result.labels, **result.tuned}
        line |= {
            "best": position == study.best,
            f"{study.unit}s": len(result.scores),
            "failed": len(result.errors),
        }
        difference = (study.difference(result) or (None, None, None))[:3]
        line |= zip(("difference", "difference.low", "difference.high"), difference, strict=True)
        for key in keys:
            mean, deviation = result.spread(key) or (None, None)
            line |= {f"{_column(key)}.mean": mean, f"{_column(key)}.{spread}": deviation}
        lines.append(line)
    return lines


def _column(key: Key) -> str:
    return ".".join(key)


def as_csv(lines: Sequence[Mapping[str, Any]]) -> str:
    header = list(dict.fromkeys(name for line in lines for name in line))
    writer = csv.writer(text := StringIO())
    writer.writerow(map(as_text, header))
    for line in lines:
        cells = map(line.get, header)
        writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()
