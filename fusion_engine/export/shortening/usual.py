"""What a graph may assume of a usual row, and the check that it was right."""

import json
from collections.abc import Mapping
from math import prod

import numpy as np
from onnx import TensorProto, helper

from fusion_engine.export.shortening.graph import Graph, Node
from fusion_engine.export.shortening.ranges import Range
from fusion_engine.runtime.layout import UNUSUAL

# The key in a traced graph's metadata: a list of a value's name, its least and its most.
NOTES = "usual_ranges"
_FINITE = Range(np.array(np.finfo(np.float32).min), np.array(np.finfo(np.float32).max))


def usual_ranges(graph: Graph) -> dict[str, Range]:
    """Return the ranges that were noted in tracing, and that the inputs are finite."""
    dtypes, notes = graph.dtypes(), {entry.key: entry.value for entry in graph.model.metadata_props}
    ranges = {name: _FINITE for name in graph.inputs if dtypes[name] == np.float32}
    for name, least, most in json.loads(notes.get(NOTES, "[]")):
        if dtypes.get(name) == np.float32:
            known = ranges.get(name, _FINITE)
            least, most = np.array(least, np.float32), np.array(most, np.float32)
            ranges[name] = Range(np.maximum(known.least, least), np.minimum(known.most, most))
    return ranges


def add_check(graph: Graph, checks: Mapping[str, Range]) -> None:
    """Add the output `unusual`: how far these values lie out of range, or NaN if an output isn't finite."""
    dtypes = graph.dtypes()
    checks = {name: _FINITE for name in graph.outputs if dtypes[name] == np.float32} | dict(checks)
    parts = [graph.reshaped(name, (1, prod(graph.shapes[name]))) for name in checks]
    least, most = (
        np.concatenate(
            [np.broadcast_to(own[end], graph.shapes[name]).ravel() for name, own in checks.items()]
        )
        for end in (0, 1)
    )
    flat = (1, len(least))
    values = graph.add("Concat", parts, flat, axis=1)
    raised = graph.add("Max", [values, graph.constant(least[None])], flat)
    beyond = graph.add("Sub", [values, graph.add("Min", [raised, graph.constant(most[None])], flat)], flat)
    graph.shapes[UNUSUAL] = (1, 1)
    graph.nodes.append(Node("ReduceL1", [beyond], [UNUSUAL], {}))
    graph.outputs.append(UNUSUAL)
    graph.model.graph.output.append(helper.make_tensor_value_info(UNUSUAL, TensorProto.FLOAT, (1, 1)))
