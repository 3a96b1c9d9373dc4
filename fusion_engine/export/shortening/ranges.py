"""Works out the range of every value, and drops the operators that can then change nothing."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from fusion_engine.export.shortening.graph import MOVERS, Graph, Node

# Each rises or falls with every one of its inputs, so its extremes lie at the corners of their ranges.
_RISING = MOVERS | frozenset(
    "Add And Cast Clip Exp Log Max Min Or ReduceMax ReduceMean ReduceMin ReduceSum Relu Sign Sqrt".split()  # noqa: SIM905
)
_MONOTONE = frozenset("Abs Div Greater GreaterOrEqual Less LessOrEqual Mul Neg Not Sub Where".split())  # noqa: SIM905
# With this as its second operand, an operator gives its first.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": True, "Or": False}


class Range(NamedTuple):
    least: np.ndarray
    most: np.ndarray

    def is_all(self, value: float) -> bool:
        return bool((self.least == value).all() and (self.most == value).all())


def fold_constants(graph: Graph) -> None:
    """Run the nodes that depend on no input."""
    for node in graph.nodes:
        is_fixed = node.inputs and all(name in graph.constants for name in node.inputs if name)
        if is_fixed and not set(node.outputs) & set(graph.outputs):
            results = graph.run(node, [graph.constants.get(name) for name in node.inputs])
            graph.constants.update(zip(node.outputs, results, strict=True))
    graph.prune()


def specialise(graph: Graph, assumed: Mapping[str, Range]) -> dict[str, Range]:
    """Shorten the graph for rows without NaN whose values lie as `assumed`. Return what must be checked.

    The checked values are still computed, each as if the earlier ones were in range.
    """
    dtypes, ranges = graph.dtypes(), {name: Range(value, value) for name, value in graph.constants.items()}
    same: dict[str, str] = {}
    checks: dict[str, Range] = {}

    def settle(name: str, found: Range | None) -> None:
        found = found or _anything(graph.shapes[name], dtypes[name])
        held = same.get(name, name)
        if name in assumed:
            narrow = Range(
                np.maximum(found.least, assumed[name].least), np.minimum(found.most, assumed[name].most)
            )
            possible = narrow.least <= narrow.most  # A muted view's elements are never as usual.
            narrow = Range(*(np.where(possible, new, old) for new, old in zip(narrow, found, strict=True)))
            if not np.array_equal(narrow, found):
                checks[held] = found = narrow
        ranges[name] = ranges[held] = found
        if np.array_equal(*found):
            same[name] = graph.constant(found.least)
            ranges[same[name]] = found

    for name in graph.inputs:
        settle(name, None)
    for node in graph.nodes:
        node.inputs = [same.get(name, name) for name in node.inputs]
        given = [ranges.get(name) for name in node.inputs]
        kept = _passed_through(node, given)
        if kept is not None and graph.shapes[kept] == graph.shapes[node.outputs[0]]:
            node.operator, node.inputs, node.options = "Identity", [kept], {}
            given, same[node.outputs[0]] = [ranges[kept]], kept
        for name, found in zip(node.outputs, _ranges_of(graph, node, given), strict=True):
            settle(name, found)
    return checks


def _anything(shape: tuple[int, ...], dtype: np.dtype) -> Range:
    ends = {"f": (-np.inf, np.inf), "b": (False, True)}.get(dtype.kind)
    least, most = ends or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Range(np.full(shape, least, dtype), np.full(shape, most, dtype))


def _ranges_of(graph: Graph, node: Node, given: list[Range | None]) -> list[Range | None]:
    """Return None for an output of which nothing is known."""
    varying = [at for at, own in enumerate(given) if own and node.inputs[at] not in graph.constants]
    kinds = {own.least.dtype.kind for at, own in enumerate(given) if own and at in varying}
    unknown: list[Range | None] = [None] * len(node.outputs)
    if varying and node.operator == "Softmax" and given[0]:
        return [Range(np.zeros_like(given[0].least), np.ones_like(given[0].least))]
    to_bool = node.options.get("to") == TensorProto.BOOL
    if varying and (kinds - {"f", "b"} or to_bool or node.operator not in _RISING | _MONOTONE):
        return unknown
    corners = [(0,) * len(varying), (1,) * len(varying)]
    if node.operator in _MONOTONE:
        corners = list(product((0, 1), repeat=len(varying)))
    feeds = [
        [own and own[corner[varying.index(at)] if at in varying else 0] for at, own in enumerate(given)]
        for corner in dict.fromkeys(corners)
    ]
    if node.operator == "Abs" and given[0]:
        feeds.append([np.clip(0, *given[0]).astype(given[0].least.dtype)])
    found = []
    for results in zip(*graph.run_each(node, feeds), strict=True):
        values = np.stack(results)
        if values.dtype.kind in "iu" and node.operator == "Cast" and "f" in kinds:
            return unknown
        if node.operator == "Mul" and varying:  # Infinity here stands for any large number.
            values = np.where(np.isnan(values), np.zeros_like(values), values)
        least, most = values.min(0), values.max(0)
        if values.dtype.kind == "f" and varying:
            wild = np.isnan(least)
            if node.operator == "Div" and given[1]:
                wild = wild | ((given[1].least <= 0) & (given[1].most >= 0))
            least, most = np.where(wild, -np.inf, least), np.where(wild, np.inf, most)
        found.append(Range(np.asarray(least), np.asarray(most)))
    return list(found)


def _passed_through(node: Node, given: list[Range | None]) -> str | None:
    """Return the input that the output always equals, if there is one."""
    operator, first = node.operator, given[0] if given else None
    if first is None or not prod(first.least.shape):
        return None
    if operator == "Identity" or (operator in ("Abs", "Relu") and (first.least >= 0).all()):
        return node.inputs[0]
    if operator == "Where":
        return node.inputs[1] if first.is_all(True) else node.inputs[2] if first.is_all(False) else None
    if operator == "Clip":
        floor, ceiling = (*given[1:], None, None)[:2]
        above = floor is None or (first.least >= floor.most).all()
        return node.inputs[0] if above and (ceiling is None or (first.most <= ceiling.least).all()) else None
    if len(given) != 2 or given[1] is None:
        return None
    sides = [(node.inputs[0], first, given[1]), (node.inputs[1], given[1], first)]
    for name, own, other in sides[: 1 if operator in ("Sub", "Div", "Pow") else 2]:
        if (
            (operator in _NEUTRAL and other.is_all(_NEUTRAL[operator]))
            or (operator == "Max" and (own.least >= other.most).all())
            or (operator == "Min" and (own.most <= other.least).all())
        ):
            return name
    return None
