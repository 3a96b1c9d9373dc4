"""An ONNX graph with fixed shapes, in a form that is easy to rewrite."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fusion_engine.runtime.graphs import open_graph

Shape = tuple[int, ...]
ELEMENTWISE = frozenset(
    "Abs Add And Cast Clip Div Equal Erf Exp Greater GreaterOrEqual HardSigmoid IsInf IsNaN LeakyRelu "  # noqa: SIM905
    "Less LessOrEqual Log Max Min Mul Neg Not Or Pow Reciprocal Relu Sigmoid Sign Softplus Sqrt Sub Tanh "
    "Where".split()
)
REDUCTIONS = frozenset({"ReduceL2", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"})
RESHAPES = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
# These only copy elements from place to place.
MOVERS = RESHAPES | frozenset(
    {"Concat", "Expand", "Gather", "GatherElements", "GatherND", "Slice", "Split", "Tile", "Transpose"}
)
_TESTS = frozenset({"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"})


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
        self._dtypes: dict[str, np.dtype] = {}
        for value in (*graph.input, *graph.value_info, *graph.output):
            tensor = value.type.tensor_type
            if tensor.elem_type:
                self._dtypes[value.name] = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if tensor.HasField("shape") and all(axis.dim_value for axis in tensor.shape.dim):
                self.shapes[value.name] = tuple(axis.dim_value for axis in tensor.shape.dim)
        self.inputs = [value.name for value in graph.input if value.name not in self.constants]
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

    def rename(self, old: str, new: str) -> None:
        for node in self.nodes:
            node.inputs = [new if name == old else name for name in node.inputs]
            node.outputs = [new if name == old else name for name in node.outputs]

    def dtypes(self) -> dict[str, np.dtype]:
        """Return every value's type. Rewrites add only operators whose type follows from these rules."""
        found = self._dtypes | {name: value.dtype for name, value in self.constants.items()}
        for node in self.nodes:
            if node.outputs[0] in found:
                continue
            if node.operator == "Cast":
                dtype = helper.tensor_dtype_to_np_dtype(node.options["to"])
            else:
                dtype = (
                    np.dtype(bool)
                    if node.operator in _TESTS
                    else found[node.inputs[node.operator == "Where"]]
                )
            found.update(dict.fromkeys(node.outputs, dtype))
        return found

    def run(self, node: Node, values: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """Return what a node makes of these inputs, with None for one that is left out."""
        return self.run_each(node, [values])[0]

    def run_each(self, node: Node, feeds: Sequence[Sequence[Any]]) -> list[list[np.ndarray]]:
        if node.operator in RESHAPES:
            return [[feed[0].reshape(self.shapes[node.outputs[0]])] for feed in feeds]
        names = [name and f"input_{at}" for at, name in enumerate(node.inputs)]
        given = [{name: np.asarray(x) for name, x in zip(names, feed, strict=True) if name} for feed in feeds]
        alone = helper.make_graph(
            [helper.make_node(node.operator, names, node.outputs, **node.options)],
            "alone",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
                for name, x in given[0].items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.outputs],
        )
        model = helper.make_model(
            alone, ir_version=self.model.ir_version, opset_imports=self.model.opset_import
        )
        session = open_graph(model.SerializeToString(), 1)
        return [session.run(None, each) for each in given]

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
            if any(name in needed and name not in self.constants for name in node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = {name: value for name, value in self.constants.items() if name in needed}

    def serialised(self) -> bytes:
        graph = self.model.graph
        del graph.node[:], graph.initializer[:], graph.value_info[:], self.model.metadata_props[:]
        graph.node.extend(helper.make_node(n.operator, n.inputs, n.outputs, **n.options) for n in self.nodes)
        graph.initializer.extend(
            numpy_helper.from_array(value, name) for name, value in self.constants.items()
        )
        return self.model.SerializeToString()
