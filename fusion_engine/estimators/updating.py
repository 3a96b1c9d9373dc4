"""Takes an update's rows as users give them, and tells what the update did."""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.errors import DataError, listed
from fusion_engine.components.job import Job, seeded
from fusion_engine.data.copies.recognition import fitted_rows, updated_rows, updates_record
from fusion_engine.data.copies.rows import row_digests
from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset
from fusion_engine.evaluation.metrics import Scores, align_targets, label_text
from fusion_engine.model.memory import Memory
from fusion_engine.model.recalling import recalled, spendable
from fusion_engine.model.revision import Revision
from fusion_engine.model.updating import Lesson, Updated, updated

MOST_ROWS = 20_000
_NO_MEMORY = (
    "The model has no memory of its training rows: it is of format 1, it was trained with memory_mb: 0, or "
    "its memory.safetensors is missing or damaged. Name the data that it was trained on, with "
    "trained_on=(views, y) or --trained-on PATH."
)


def updated_estimator(
    old: Any,
    data: Dataset,
    named: Collection[str],
    add: Collection[str],
    drop: Collection[str],
    trained_on: Dataset | None,
    job: Job,
) -> tuple[Any, dict[str, Any]]:
    """Return a copy of the estimator, and the arguments with which it is to `_keep` the updated model."""
    if old.memory_ is None and trained_on is None:
        raise DataError(_NO_MEMORY)
    model, record = old.model_, old.training_rows_
    data = _labelled(data, TEST)
    if len(data) > MOST_ROWS:
        raise DataError(
            f"An update takes up to {MOST_ROWS:,} labelled rows, and got {len(data):,}. Fit anew."
        )
    revision = Revision.of(model, data, named, add, drop)
    kept = [source for name, source in model.sources.items() if name not in revision.dropped]
    given = replace(data, views={n: view for n, view in data.views.items() if n in (*kept, *revision.added)})
    usable = np.flatnonzero(given.present.any(0))
    if not len(usable):
        raise DataError("No labelled row has a reading of any of the model's views.")
    classes, places, targets = _numbered(old.classes_, given.take(usable))
    data = replace(data.take(usable), classes=classes, targets=targets)
    if old.memory_ is None:
        assert trained_on is not None
        memory, record = _recalled(old, trained_on, job)
    else:
        memory = Memory.unpacked(old.memory_)
    seen = fitted_rows(record or {}, data)
    done = updated(model, memory, Lesson(data, places, revision, seen), _record(old), job)
    changes = {
        "rows": len(data),
        "new_classes": np.delete(classes, places).tolist(),
        "added": revision.added,
        "dropped": revision.dropped,
        **_comparison(done, classes),
    }
    earlier = old.summary_.get("updates", [])
    notes = done.summary["notes"] + _notes(changes, int(seen.sum()))
    summary = {"history": old.summary_.get("history", []), **done.summary, "notes": notes, "update": changes}
    digests = updates_record(len(earlier) + 1, given.take(usable))
    new = copy(old)
    if revision.added or revision.dropped:
        views = done.model.settings.model_dump(exclude_unset=True)["views"]
        new.views, new.columns = new.views and views, done.model.settings.columns
    with seeded(job.seed, job.device):
        packed = done.memory.packed(done.model.settings.memory_mb)
    return new, {
        "model": done.model,
        "classes": classes,
        "summary": summary | {"updates": [*earlier, len(data)]},
        "training_rows": (record or {}) | digests,
        "memory": packed,
    }


def _record(old: Any) -> dict[str, Any]:
    """Return the summary's `learners`, which a model of format 1 lacks."""
    blank = {name: {"accuracy": None, "share": None, "left_out": None} for name in old.model_.learner_names}
    return old.summary_.get("learners", blank)


def _labelled(data: Dataset, without: int | None) -> Dataset:
    wanted = np.zeros(len(data), bool) if data.targets is None else data.targets != UNLABELLED
    if not wanted.any():
        raise DataError("The data has no labels. An update needs a few labelled rows.")
    if (
        without is not None
        and data.split is not None
        and not (wanted := wanted & (data.split != without)).any()
    ):
        raise DataError(
            "Every labelled row is marked as a test row, and an update learns from none of those."
        )
    return data.take(np.flatnonzero(wanted))


def _numbered(known: np.ndarray, data: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sorted classes with any new ones, the places of the `known` among them, and the targets."""
    targets, unseen = align_targets(known, data)
    if not unseen:
        return known, np.arange(len(known)), targets
    spelt = {label_text(label).strip().casefold(): label for label in known.tolist()}
    for label in (label for label in unseen if label_text(label).strip().casefold() in spelt):
        other = spelt[label_text(label).strip().casefold()]
        raise DataError(f'The label "{label}" is nearly the class "{other}". Spell it so, or name it apart.')
    try:
        fresh = np.array([float(x) if known.dtype.kind in "iuf" else label_text(x) for x in unseen])
        if known.dtype.kind == "b" or (known.dtype.kind in "iu" and (fresh % 1).any()):
            raise ValueError
    except ValueError:
        raise DataError(
            f"The new labels ({listed(unseen, 5)}) are not of the kind of the model's ({listed(known, 5)})."
        ) from None
    both = np.concatenate([known, fresh.astype(np.int64) if known.dtype.kind in "iu" else fresh])
    classes, places = np.unique(both, return_inverse=True)
    return classes, places[: len(known)], places[targets]


def _recalled(old: Any, data: Dataset, job: Job) -> tuple[Memory, dict[str, np.ndarray]]:
    """Return a memory made from the old data, and the record of the training rows."""
    data = _labelled(data, None)
    targets = align_targets(old.classes_, data)[0]
    views = {name: view for name, view in data.views.items() if name in old.model_.stored} or data.views
    data = replace(data, views=views, classes=old.classes_, targets=targets)
    data = data.take(np.flatnonzero((targets < len(old.classes_)) & data.present.any(0)))
    record = old.training_rows_
    if record is None:
        seen = np.ones(len(data), bool) if data.split is None else data.split != TEST
        recent = np.zeros_like(seen)
    else:
        seen, recent = fitted_rows(record, data), updated_rows(record, data)
    if not seen.any():
        raise DataError(
            "The model trained on none of the rows of trained_on. Name the data of its first fit."
        )
    record, recent = record or row_digests(data.take(np.flatnonzero(seen))), recent & ~seen
    spent = spendable(data, ~seen & ~recent)
    rows = np.flatnonzero(seen | recent | spent)
    used = replace(data.take(rows), split=None)
    memory = recalled(old.model_, used, ~seen[rows], recent[rows], old.validation, job)
    if spent.any():
        record = record | updates_record(0, data.take(np.flatnonzero(spent)))
    return memory, record


def _comparison(done: Updated, classes: np.ndarray) -> dict[str, Any]:
    """Return the scores before and after, of new rows and of remembered ones, each while it was held out."""
    held, targets = done.memory.held_out, done.memory["targets"]

    def compared(rows: Tensor) -> Scores:
        stages = {"before": done.before[rows], "after": done.memory["verdicts"][rows]}
        return {"samples": int(rows.sum())} | {stage: _scores(found) for stage, found in stages.items()}

    new, names = held & done.is_new, list(map(label_text, classes.tolist()))
    return {
        "new_rows": compared(new),
        "remembered_rows": compared(held & ~done.is_new),
        "classes": {names[k]: compared(new & (targets == k)) for k in targets[new].unique().tolist()},
    }


def _scores(verdicts: Tensor) -> Scores:
    right, covered, answered = verdicts.T
    columns = {
        "accuracy": right,
        "coverage": covered,
        "answered": answered,
        "answered_error": ~right[answered],
    }
    return {key: float(x.to(torch.float64).mean()) if len(x) else None for key, x in columns.items()}


def _notes(changes: dict[str, Any], seen: int) -> list[str]:
    notes = [f"{seen:,} of the new rows trained the model before, so they are learned from, and not scored."]
    notes = notes if seen else []
    old = changes["remembered_rows"]
    if old["samples"] and not changes["dropped"]:
        lost = old["before"]["accuracy"] - old["after"]["accuracy"]
        if lost > 0.02 + 1 / old["samples"] ** 0.5:
            notes.append(
                f"Remembered rows lost {100 * lost:.0f} points of accuracy: the new labels contradict "
                "them, or a new class is much like an old one."
            )
    return notes
