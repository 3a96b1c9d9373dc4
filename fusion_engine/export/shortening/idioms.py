"""Replaces short runs of operators by quicker ones with the same result."""

from collections import Counter
from math import prod

import numpy as np
from onnx import TensorProto

from fusion_engine.export.shortening.graph import RESHAPES, Graph, Node
from fusion_engine.export.shortening.plans import is_narrow

# Dividing more elements than this takes longer than inverting their few divisors.
_MOST_DIVIDED = 256


def simplify(graph: Graph) -> None:
    """Prefer the operators that are quick, or that are affine and so may fold."""
    rewriter = _Rewriter(graph)
    for node in rewriter.nodes:
        rewriter.put(node, rewriter.simpler(node))
    graph.prune()


def fuse(graph: Graph) -> None:
    """Join products with the sums that follow them, once nothing more will fold."""
    rewriter = _Rewriter(graph)
    for node in rewriter.nodes:
        rewriter.put(node, rewriter.fused(node))
    graph.prune()


class _Rewriter:
    """Each rule returns a value with the same elements as a node's output, or None."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes, self.dtypes = graph, graph.nodes, graph.dtypes()
        self.makers = {name: node for node in graph.nodes for name in node.outputs}
        self.uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
        graph.nodes = []

    def put(self, node: Node, value: str | None) -> None:
        if value is None:
            self.graph.nodes.append(node)
        else:
            self.graph.define(node.outputs[0], value)

    def simpler(self, node: Node) -> str | None:
        graph, shape = self.graph, self.graph.shapes[node.outputs[0]]
        if node.operator == "Gather" and len(graph.shapes[node.inputs[0]]) == len(shape) == 1:
            rows = [graph.reshaped(name, (1, *graph.shapes[name])) for name in node.inputs]
            return graph.add("GatherElements", rows, (1, *shape), axis=1)  # It takes a fifth of the time.
        if self.dtypes[node.outputs[0]] != np.float32:
            return None
        match node.operator, node.inputs:
            case "Pow", [value, power] if self._is(power, 2):
                return self._squared(value)
            case "ReduceSum", [value, axes] if self._is(axes, 0):
                return self._weighted_sum(value)
            case "Mul", [left, right]:
                for value, other in ((left, right), (right, left)):
                    if inverse := self._only_made_by(other, "Reciprocal"):
                        divisor = graph.reshaped(inverse.inputs[0], graph.shapes[other])
                        if prod(graph.shapes[other]) == prod(shape) or prod(shape) <= _MOST_DIVIDED:
                            return graph.add("Div", [value, divisor], shape)
            case "Cast", [value] if self.dtypes[value] == np.int64:
                return self._chosen_constant(value)
        return None

    def fused(self, node: Node) -> str | None:
        graph, shape = self.graph, self.graph.shapes[node.outputs[0]]
        if self.dtypes[node.outputs[0]] != np.float32:
            return None
        match node.operator, node.inputs:
            # onnxruntime runs these two within the product before them, which it doesn't for Clip.
            case "Clip", [value, least, most] if self._is(least, 0) and self._is(most, 1):
                return graph.add("HardSigmoid", [value], shape, alpha=1.0, beta=0.0)
            case "Gemm", [value, weights, *added] if shape == (1, 1) and not node.options:
                pair, factors = self._only_made_by(value, "Mul"), graph.constants.get(weights)
                if pair and factors is not None and (factors == factors.flat[0]).all():
                    flat = graph.shapes[value]
                    if all(prod(graph.shapes[name]) == flat[1] for name in pair.inputs):
                        inputs = [*(graph.reshaped(name, flat) for name in pair.inputs), *added]
                        return graph.add("Gemm", inputs, shape, alpha=float(factors.flat[0]), transB=1)
            case "Add", [left, right] if shape == (1, prod(shape)):
                for value, other in ((left, right), (right, left)):
                    bare = self._only_made_by(value, "Gemm")
                    if bare and len(bare.inputs) == 2 and graph.shapes[bare.outputs[0]] == shape:
                        return graph.add("Gemm", [*bare.inputs, other], shape, **bare.options | {"beta": 1.0})
                    if (pair := self._only_made_by(value, "Mul")) and graph.shapes[value] == shape:
                        factor, row = sorted(pair.inputs, key=lambda name: prod(graph.shapes[name]))
                        if prod(graph.shapes[factor]) == 1:
                            operands = graph.reshaped(factor, (1, 1)), graph.reshaped(row, shape)
                            return graph.add("Gemm", [*operands, other], shape)
            case "MatMul", [rows, weights] if weights in graph.constants:
                if is_narrow(graph.shapes[rows], graph.shapes[weights]):
                    inner, columns = graph.shapes[weights][-2:]
                    turned = graph.constant(graph.constants[weights].swapaxes(-1, -2).copy())
                    column = graph.reshaped(rows, (*graph.shapes[rows][:-2], inner, 1))
                    return graph.add("MatMul", [turned, column], (*shape[:-2], columns, 1))
        return None

    def _squared(self, name: str) -> str:
        """A length's square is a sum, which may fold."""
        graph, length = self.graph, self._only_made_by(name, "ReduceL2")
        if length is None:
            return graph.add("Mul", [name, name], graph.shapes[name])
        values, *axes = length.inputs
        squares = graph.add("Mul", [values, values], graph.shapes[values])
        return graph.add("ReduceSum", [squares, *axes], graph.shapes[length.outputs[0]], **length.options)

    def _weighted_sum(self, name: str) -> str | None:
        """Return a sum over the first axis as one product, if it is of parts that each have one weight."""
        graph, pair = self.graph, self._only_made_by(name, "Mul")
        if pair is None:
            return None
        count, *each = whole = graph.shapes[name]
        weights, parts = sorted(pair.inputs, key=lambda operand: prod(graph.shapes[operand]))
        if graph.shapes[parts] != whole or graph.shapes[weights] != (count, *[1] * len(each)):
            return None
        operands = graph.reshaped(weights, (1, count)), graph.reshaped(parts, (count, prod(each)))
        return graph.add("Gemm", operands, (1, prod(each)))

    def _chosen_constant(self, name: str) -> str | None:
        """Return as floats a choice among whole constants, by arithmetic, since Where is three operators."""
        graph, shape = self.graph, self.graph.shapes[name]
        if name in graph.constants:
            small = np.abs(graph.constants[name]).max(initial=0) < 1 << 22
            return graph.constant(graph.constants[name].astype(np.float32)) if small else None
        maker = self.makers.get(name)
        if maker and maker.operator in RESHAPES:
            found = self._chosen_constant(maker.inputs[0])
            return found and graph.reshaped(found, shape)
        if not maker or maker.operator != "Where":
            return None
        condition, left, right = maker.inputs[0], *map(self._chosen_constant, maker.inputs[1:])
        if left is None or right is None:
            return None
        marks = graph.add("Cast", [condition], graph.shapes[condition], to=TensorProto.FLOAT)
        step = graph.add("Sub", [left, right], np.broadcast_shapes(graph.shapes[left], graph.shapes[right]))
        return graph.add("Add", [graph.add("Mul", [marks, step], shape), right], shape)

    def _is(self, name: str, number: float) -> bool:
        value = self.graph.constants.get(name)
        return value is not None and value.size == 1 and value.item() == number

    def _only_made_by(self, name: str, operator: str) -> Node | None:
        """Return the node of this kind that makes a value, or its elements, for one user alone."""
        maker = self.makers.get(name)
        if maker is None or self.uses[name] > 1:
            return None
        if maker.operator in RESHAPES:
            return self._only_made_by(maker.inputs[0], operator)
        return maker if maker.operator == operator else None
