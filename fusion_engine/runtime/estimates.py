"""Reads the step graph's packed answer."""

from __future__ import annotations

from collections.abc import Mapping
from operator import itemgetter

import numpy as np

from ..basics.assessment import Estimate
from .graphs import Outcome
from .manifest import STEP_GRAPH, Manifest

_BOOL = np.dtype(bool)


class Estimates:
    def __init__(self, manifest: Manifest, classes: np.ndarray) -> None:
        at = manifest.graphs[STEP_GRAPH].outputs["answer"].slices()
        self._probability, self._set, self._status = at["probability"], at["prediction_set"], at["status"]
        self._singles = itemgetter(*(at[name].start for name in ("uncertainty", "conflict", "abstain")))
        self._novelty = at["novelty"].start if "novelty" in at else None
        self._manifest, self._classes = manifest, classes
        self._last_status: tuple[list[float], dict[str, str]] = [], {}

    def of(self, outcome: Outcome, faults: Mapping[str, str], stamp_ns: int | None, age_s: float) -> Estimate:
        """faults: by a sensor's name, the status that its views get whatever the graph says."""
        answer, manifest = outcome.answer, self._manifest
        numbers = answer.tolist()
        probability, codes = numbers[self._probability], numbers[self._status]
        uncertainty, conflict, abstain = self._singles(numbers)
        if codes != self._last_status[0]:
            pairs = zip(manifest.views, codes, strict=True)
            self._last_status = codes, {view.name: manifest.statuses[int(code)] for view, code in pairs}
        status = self._last_status[1].copy()
        if faults:
            status |= {view.name: faults[view.sensor] for view in manifest.views if view.sensor in faults}
        # A frozen dataclass's own way of setting its fields takes three times as long.
        estimate = object.__new__(Estimate)
        fields = {
            "label": manifest.classes[probability.index(max(probability))],
            "probability": answer[self._probability].copy(),
            "uncertainty": uncertainty,
            "conflict": conflict,
            "abstain": abstain > 0,
            "prediction_set": answer[self._set].astype(_BOOL),
            "status": status,
            "classes": self._classes,
            "novelty": 0.0 if self._novelty is None else numbers[self._novelty],
            "evidence": {},
            "unfiltered": None,
            "samples": {},
            "stamp_ns": stamp_ns,
            "age_s": age_s,
        }
        object.__setattr__(estimate, "__dict__", fields)
        return estimate
