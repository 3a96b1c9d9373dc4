"""An ONNX graph with fixed shapes, in a form that is easy to rewrite."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Shape = tuple[int, ...]
ELEMENTWISE = frozenset(
    "Abs Add And Cast Clip Div Equal Erf Exp Greater GreaterOrEqual IsInf IsNaN LeakyRelu Less LessOrEqual "  # noqa: SIM905
    "Log Max Min Mul Neg Not Or Pow Reciprocal Relu Sigmoid Sign Softplus Sqrt Sub Tanh Where".split()
)
REDUCTIONS = frozenset({"ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"})
RESHAPES = frozenset({"Flatten", "Reshape", "Squeeze", "Unsqueeze"})


@dataclass(eq=False)
class Node:
    operator: str
    inputs: list[str]
    outputs: list[str]
    options: dict[str, Any]


class Graph:
    """nodes: in an order that can be run. constants, shapes: by the value's name."""

    def __init__(self, serialised: bytes) -> None:
        self.model = onnx.shape_inference.infer_shapes(onnx.load_from_string(serialised))
        graph = self.model.graph
        self.nodes = [
            Node(
                n.op_type,
                [*n.input],
                [*n.output],
                {a.name: helper.get_attribute_value(a) for a in n.attribute},
            )
            for n in graph.node
        ]
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.shapes: dict[str, Shape] = {name: value.shape for name, value in self.constants.items()}
        for value in (*graph.input, *graph.value_info, *graph.output):
            tensor = value.type.tensor_type
            if tensor.HasField("shape") and all(axis.dim_value for axis in tensor.shape.dim):
                self.shapes[value.name] = tuple(axis.dim_value for axis in tensor.shape.dim)
        self.outputs = [value.name for value in graph.output]
        self.is_plain = all(name in self.shapes for node in self.nodes for name in node.outputs) and not any(
            node.domain or any(attribute.HasField("g") for attribute in node.attribute) for node in graph.node
        )
        self._names = (f"short_{number}" for number in count())

    def name(self, shape: Sequence[int]) -> str:
        name = next(self._names)
        self.shapes[name] = tuple(shape)
        return name

    def constant(self, value: Any) -> str:
        name = self.name(np.shape(value))
        self.constants[name] = np.asarray(value)
        return name

    def add(self, operator: str, inputs: Sequence[str], shape: Sequence[int], **options: Any) -> str:
        """Append a node, and return the name of its output."""
        self.nodes.append(Node(operator, list(inputs), [self.name(shape)], options))
        return self.nodes[-1].outputs[0]

    def reshaped(self, value: str, shape: Shape) -> str:
        if self.shapes[value] == shape:
            return value
        if value in self.constants:
            return self.constant(self.constants[value].reshape(shape))
        return self.define(self.name(shape), value)

    def define(self, name: str, value: str) -> str:
        """Make `name`, whose shape is known, hold the elements of `value`."""
        self.nodes.append(
            Node("Reshape", [value, self.constant(np.array(self.shapes[name], np.int64))], [name], {})
        )
        return name

    def share_repeats(self) -> None:
        """Compute once what several nodes compute alike."""
        first: dict[Any, list[str]] = {}
        same: dict[str, str] = {}
        for name, value in self.constants.items():
            same[name] = first.setdefault((value.dtype, value.shape, value.tobytes()), [name])[0]
        for node in self.nodes:
            node.inputs = [same.get(name, name) for name in node.inputs]
            key: Any = node.operator, repr(node.options), len(node.outputs), *node.inputs
            if node.operator in RESHAPES:
                key = "Reshape", node.inputs[0], self.shapes[node.outputs[0]]
            same.update(zip(node.outputs, first.setdefault(key, node.outputs), strict=True))
        self.prune()

    def prune(self) -> None:
        """Drop the nodes and constants that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = {name: value for name, value in self.constants.items() if name in needed}

    def serialised(self) -> bytes:
        graph = self.model.graph
        del graph.node[:], graph.initializer[:], graph.value_info[:]
        graph.node.extend(helper.make_node(n.operator, n.inputs, n.outputs, **n.options) for n in self.nodes)
        graph.initializer.extend(
            numpy_helper.from_array(value, name) for name, value in self.constants.items()
        )
        return self.model.SerializeToString()
