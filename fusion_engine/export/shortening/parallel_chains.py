"""Runs the views' parallel chains of operators as one chain, stacked along a new first axis."""

from collections import defaultdict
from math import prod
from typing import Any

import numpy as np

from fusion_engine.export.shortening.graph import ELEMENTWISE, REDUCTIONS, RESHAPES, Graph, Node

Names = tuple[str, ...]


def merge_twins(graph: Graph) -> None:
    groups = _twins(graph)
    merger = _Merger(graph)
    for group in groups:
        # Stacking costs nodes, which merging reshapes alone would never win back.
        pays = group[0].operator not in RESHAPES or tuple(node.inputs[0] for node in group) in merger.stacks
        if len(group) > 1 and pays and _can_merge(graph, group[0]):
            merger.merge(group)
        else:
            for node in group:
                merger.keep(node)


def _twins(graph: Graph) -> list[list[Node]]:
    """Return the nodes in groups that differ only in their weights, in an order that can be run.

    Twins descend through the same operators, so they lie equally deep and none needs another.
    """
    lineages: dict[Any, int] = {}
    lineage: dict[str, int] = {}
    depth: dict[str, int] = defaultdict(int)
    groups: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        parents = [lineage.get(name, name not in graph.constants and name) for name in node.inputs]
        number = lineages.setdefault((node.operator, repr(node.options), *parents), len(lineages))
        level = 1 + max((depth[name] for name in node.inputs), default=0)
        for name in node.outputs:
            lineage[name], depth[name] = number, level
        shapes = tuple(graph.shapes.get(name) for name in (*node.inputs, *node.outputs))
        fixed = node.inputs[1:] if node.operator in REDUCTIONS | {"Clip"} else ()
        settings = tuple(
            graph.constants[name].tobytes() if name in graph.constants else name for name in fixed
        )
        groups[level, number, shapes, settings].append(node)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _can_merge(graph: Graph, node: Node) -> bool:
    if node.operator in REDUCTIONS:
        axes = graph.constants.get(node.inputs[-1])
        return axes is not None and axes.size > 0
    if node.operator in ("MatMul", "Gemm"):
        plain = [node.options.get(key, usual) for key, usual in (("alpha", 1), ("beta", 1), ("transA", 0))]
        matrices = all(len(graph.shapes[name]) == 2 for name in node.inputs[:2])
        return plain == [1, 1, 0] and matrices and node.inputs[1] in graph.constants
    return node.operator in ELEMENTWISE | RESHAPES


class _Merger:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.stacks: dict[Names, str] = {}
        rows: dict[str, dict[int, str]] = defaultdict(dict)
        for node in graph.nodes:
            index = graph.constants.get(node.inputs[-1]) if node.operator == "Gather" else None
            if index is not None and not index.ndim and not node.options.get("axis"):
                rows[node.inputs[0]][int(index)] = node.outputs[0]
        for whole, taken in rows.items():
            if sorted(taken) == list(range(graph.shapes[whole][0])):
                self.stacks[tuple(taken[index] for index in sorted(taken))] = whole
        graph.nodes = []

    def keep(self, node: Node) -> None:
        graph, stack = self.graph, self.stacks.get(tuple(node.inputs))
        if (
            node.operator == "Concat"
            and stack
            and prod(graph.shapes[node.outputs[0]][: node.options["axis"]]) == 1
        ):
            graph.define(node.outputs[0], stack)
        else:
            graph.nodes.append(node)

    def merge(self, group: list[Node]) -> None:
        graph, first = self.graph, group[0]
        operator, options, each = first.operator, first.options, graph.shapes[first.outputs[0]]
        shape = (len(group), *each)
        columns = list(zip(*(node.inputs for node in group), strict=True))
        if operator in RESHAPES:
            merged = graph.reshaped(self._stacked(columns[0]), shape)
        elif operator in REDUCTIONS:
            axes = graph.constants[first.inputs[1]]
            merged = graph.add(
                operator, [self._stacked(columns[0]), graph.constant(axes + (axes >= 0))], shape, **options
            )
        elif operator in ELEMENTWISE:
            operands = [
                self._stacked(names, len(each)) for names in columns[: 1 if operator == "Clip" else None]
            ]
            merged = graph.add(operator, [*operands, *first.inputs[len(operands) :]], shape, **options)
        else:
            weights = np.stack([graph.constants[name] for name in columns[1]])
            weights = weights.swapaxes(1, 2) if options.get("transB") else weights
            merged = graph.add("MatMul", [self._stacked(columns[0]), graph.constant(weights)], shape)
            for bias in columns[2:]:
                merged = graph.add("Add", [merged, self._stacked(bias, 2)], shape)
        outputs = tuple(node.outputs[0] for node in group)
        self.stacks[outputs] = merged
        # For whatever still needs a twin by itself; pruning drops the rest.
        parts = [graph.name((1, *each)) for _ in group]
        graph.nodes.append(Node("Split", [merged], parts, {"axis": 0, "num_outputs": len(parts)}))
        for name, part in zip(outputs, parts, strict=True):
            graph.define(name, part)

    def _stacked(self, names: Names, rank: int = 0) -> str:
        """Return the values as one, each of at least `rank` axes, so that they broadcast as they did."""
        graph, each = self.graph, self.graph.shapes[names[0]]
        if names not in self.stacks:
            if all(name in graph.constants for name in names):
                values = np.stack([graph.constants[name] for name in names])
                if not each and (values == values[0]).all():
                    return names[0]  # operators have quicker loops for a scalar
                self.stacks[names] = graph.constant(values)
            else:
                parts = [graph.reshaped(name, each or (1,)) for name in names]
                rows, *rest = each or (1,)
                self.stacks[names] = graph.add("Concat", parts, (len(names) * rows, *rest), axis=0)
        return graph.reshaped(self.stacks[names], (len(names), *[1] * (rank - len(each)), *each))
