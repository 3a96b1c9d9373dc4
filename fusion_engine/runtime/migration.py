"""Brings the manifest of an older export up to date. No other code knows an older format's layout."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from .layout import GraphEntry, TensorEntry, view_field


def migrated(found: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest's JSON with all that the present format has. It keeps its `format_version`."""
    return _from_format_1(found) if found["format_version"] == 1 else found


def _from_format_1(found: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not describe its graphs, which all had this layout."""
    views, classes, start = found["views"], len(found["classes"]), found["start"]
    widths = {view_field(view["name"]): view["width"] for view in views}
    answer = {"probability": classes, "prediction_set": classes, "status": len(views)}
    graphs = {
        "step.onnx": GraphEntry.of_step(
            TensorEntry.packed({**widths, "present": len(views), "dt_s": 1, "observed": 1}),
            TensorEntry.packed({**answer, "uncertainty": 1, "conflict": 1, "abstain": 1}),
            TensorEntry(start["dtype"], list(np.shape(start["values"]))),
        )
    }
    sensors = {sensor["name"]: sensor for sensor in found["sensors"]}
    for view in views:
        if view["graph"]:
            sensor = sensors[view["sensor"]]
            graphs[view["graph"]] = GraphEntry.of_encoder(sensor["dtype"], sensor["shape"], view["width"])
    return {
        **found,
        "graphs": {file: asdict(graph) for file, graph in graphs.items()},
        "statuses": ["ok", "missing", "unfamiliar", "outvoted"],
    }
