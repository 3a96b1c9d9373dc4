"""Works out the training rows of a format 1 run, which kept no record of them."""

import csv
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import FusionError
from fusion_engine.data.copies.rows import row_digests
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset
from fusion_engine.data.splits import assign_test
from fusion_engine.pipeline.folder import recorded_data
from fusion_engine.pipeline.scoring import readable_by
from fusion_engine.settings.pipeline import RunSettings

_UNKNOWN = (
    "This model has no record of its training rows, and its own data was not found as it "
    "was. There is no telling whether it trained on these rows. Train it again to be sure."
)
_ASSUMED = "This model has no record of its training rows. They were taken from {} as it is now."


def split_as_then(data: Dataset, own: RunSettings) -> Dataset:
    """Return `data` with the test rows that release 0.1 chose, which knew of no copies or gaps."""
    return assign_test(data, own.data.split.test, own.split_seed, Sharing(np.arange(len(data))))


def training_rows(
    folder: Path, model: Any, given: Dataset, own: RunSettings, open_own: Callable[[], Dataset]
) -> tuple[dict[str, np.ndarray] | None, list[str]]:
    """Return the record that the run would have kept, or None, and notes on what is not certain."""
    recorded = recorded_data(folder)

    for candidate in (lambda: given, open_own):
        with suppress(FusionError):
            data = candidate()
            # Rows that were added at the end since then don't hide the rest.
            then = split_as_then(data.take(np.arange(len(data))[: recorded.get("samples")]), own)
            is_same = data.info["fingerprint"] == recorded.get("fingerprint")
            proof = is_same or _answers_as_then(folder / "predictions.csv", model, then)
            if proof or (proof is None and candidate is open_own):
                trained = then.take(np.flatnonzero((then.split != TEST) & (then.targets != UNLABELLED)))
                notes = [] if proof else [_ASSUMED.format(", ".join(map(str, own.data.paths)))]
                return row_digests(trained), notes
    return None, [_UNKNOWN]


def _answers_as_then(file: Path, model: Any, data: Dataset) -> bool | None:
    """Return whether the test rows, and the answers for them, are those of the run; None without the file."""
    try:
        with file.open(encoding="utf-8", newline="") as lines:
            then = np.array(
                [(line["row"], line["conflict"], line["uncertainty"]) for line in csv.DictReader(lines)],
                float,
            )
    except (OSError, KeyError, TypeError, ValueError, csv.Error):
        return None
    rows = np.flatnonzero(data.split == TEST)
    if not (len(then) and np.array_equal(rows, then[:, 0])):
        return False
    now = model.assess(readable_by(model.model_, data).take(rows))
    return bool(
        np.isclose(np.stack([now.conflict, now.uncertainty], 1), then[:, 1:], 1e-2, 1e-5).mean() > 0.9
    )
