"""Puts off each reshape until some operator really needs it, which most never do."""

from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from fusion_engine.export.shortening.graph import ELEMENTWISE, REDUCTIONS, RESHAPES, Graph, Node, Shape


def drop_reshapes(graph: Graph) -> None:
    nodes, graph.nodes = graph.nodes, []
    # A value whose elements another holds in the same order, under some other shape.
    holder: dict[str, str] = {}
    made: dict[tuple[str, Shape], str] = {}

    def exact(name: str) -> str:
        if name not in holder:
            return name
        key = holder[name], graph.shapes[name]
        if key not in made:
            made[key] = graph.reshaped(*key)
        return made[key]

    for node in nodes:
        held = [holder.get(name, name) for name in node.inputs]
        output = node.outputs[0]
        if node.operator in RESHAPES or (
            node.operator == "Transpose" and max(graph.shapes[output]) == prod(graph.shapes[output])
        ):
            holder[output] = held[0]
        elif output in graph.outputs:
            graph.nodes.append(replace(node, inputs=[exact(name) for name in node.inputs]))
        elif node.operator in ELEMENTWISE and (fitting := _fitting(graph, node, held)):
            shape = np.broadcast_shapes(*(graph.shapes[name] for name in fitting if name))
            holder[output] = graph.add(node.operator, fitting, shape, **node.options)
        elif node.operator == "Gemm" and _is_column(graph, node, held[0]):
            inputs = [held[0], *map(exact, node.inputs[1:])]
            graph.nodes.append(replace(node, inputs=inputs, options={**node.options, "transA": 1}))
        elif node.operator in REDUCTIONS | {"Slice"} and (value := _along_held_axis(graph, node, held[0])):
            holder[output] = value
        else:
            graph.nodes.append(replace(node, inputs=[exact(name) for name in node.inputs]))
    for output in graph.outputs:
        if output not in holder:
            continue
        source = holder[output]
        is_own = source not in (*graph.inputs, *graph.constants, *graph.outputs)
        if is_own and graph.shapes[source] == graph.shapes[output]:
            graph.rename(source, output)
            holder = {name: output if own == source else own for name, own in holder.items()}
        else:
            graph.define(output, source)


def _is_column(graph: Graph, node: Node, held: str) -> bool:
    """Return whether a product wants a row whose elements are held as a column."""
    wanted = graph.shapes[node.inputs[0]]
    return (
        not node.options.get("transA") and wanted[0] == 1 < wanted[1] and graph.shapes[held] == wanted[::-1]
    )


def _fitting(graph: Graph, node: Node, held: list[str]) -> list[str] | None:
    """Return the operands as they are held, if broadcasting them so pairs the same elements."""
    if node.operator == "Clip":
        return (
            held[:1] + node.inputs[1:]
            if all(not n or n in graph.constants for n in node.inputs[1:])
            else None
        )
    wanted = _pairing([graph.shapes[name] for name in node.inputs])
    shapes = [graph.shapes[name] for name in held]
    # A constant can take any operand's shape for nothing.
    choices = [
        [own, *(other for other in shapes if prod(other) == prod(own))] if name in graph.constants else [own]
        for name, own in zip(held, shapes, strict=True)
    ]
    for choice in product(*choices):
        if _pairing(choice) == wanted:
            return [graph.reshaped(name, shape) for name, shape in zip(held, choice, strict=True)]
    return None


def _pairing(shapes: list[Shape] | tuple[Shape, ...]) -> bytes | None:
    try:
        return np.stack(np.broadcast_arrays(*(np.arange(prod(s)).reshape(s) for s in shapes))).tobytes()
    except ValueError:
        return None


def _along_held_axis(graph: Graph, node: Node, held: str) -> str | None:
    """Add a reduction or slice over one axis of `held` as it is, if that has the axis meant."""
    position = 3 if node.operator == "Slice" else 1
    axes = graph.constants.get(node.inputs[position]) if position < len(node.inputs) else None
    if axes is None or axes.size != 1:
        return None
    shape, sizes, meant = graph.shapes[node.inputs[0]], graph.shapes[held], axes.item()
    places = [(prod(sizes[:index]), size) for index, size in enumerate(sizes)]
    if (place := (prod(shape[:meant]), shape[meant])) not in places:
        return None
    axis = places.index(place)
    inputs = [held, *node.inputs[1:position], graph.constant([axis]), *node.inputs[position + 1 :]]
    if node.operator == "Slice":
        return graph.add(
            "Slice", inputs, (*sizes[:axis], graph.shapes[node.outputs[0]][meant], *sizes[axis + 1 :])
        )
    return graph.add(node.operator, inputs, (*sizes[:axis], 1, *sizes[axis + 1 :]), keepdims=1)
