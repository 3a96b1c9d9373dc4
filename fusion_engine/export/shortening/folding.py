"""Folds each affine stage into those that follow it, wherever that saves time."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf, prod

import numpy as np

from fusion_engine.export.shortening.affine import MOST_WEIGHTS, Affine, as_affine
from fusion_engine.export.shortening.graph import ELEMENTWISE, Graph, Node
from fusion_engine.export.shortening.plans import Operand, build, call_cost, cheapest, cost_of

# A mean that is taken off after a product, in place of before it, may cost the result this many roundings.
_MOST_CANCELLED = 16
# A smaller bias is there to keep a value off zero, and must not be lost in a larger one.
_TINY = 1e-4
# An elementwise node of more elements broadcasts faster than they can be spread out for it.
_MOST_SPREAD = 128
# In microseconds. A node that is clearly quicker than any plan stays; a plan's flat rows spare reshapes.
_SAME, _CLEARLY = 1e-9, 0.25


@dataclass(frozen=True)
class _Stage:
    """A map, and the plan for it or else the node that it was read from."""

    affine: Affine
    way: Operand | Node | None
    cost: float


def fold_affine(graph: Graph, all_finite: bool) -> None:
    """all_finite: no value is NaN or infinite, and none needs to be exactly 0."""
    folder, dtypes, order = _Folder(all_finite), graph.dtypes(), list[Node | str]()
    for node in graph.nodes:
        is_float = all(dtypes[name] == np.float32 for name in node.outputs)
        maps = as_affine(graph, node) if is_float else None
        if maps is None:
            order += _flattened(graph, node, folder) if is_float and all_finite else [node]
            continue
        for name, affine in zip(node.outputs, maps, strict=True):
            stage = folder.planned(affine)
            if len(maps) == 1 and (cost := _cost_as_it_is(graph, node)) + _CLEARLY < stage.cost:
                stage = _Stage(affine, node, cost)
            folder.put(name, stage)
            order.append(name)
    folder.fold({*graph.outputs, *(name for node in order if isinstance(node, Node) for name in node.inputs)})
    graph.nodes = []
    for step in order:
        if isinstance(step, Node):
            graph.nodes.append(step)
        elif step in folder.stages:
            way = folder.stages[step].way
            assert way is not None
            if isinstance(way, Node):
                graph.nodes.append(way)
            else:
                graph.define(step, build(graph, way))
    graph.prune()


def _cost_as_it_is(graph: Graph, node: Node) -> float:
    shapes = [graph.shapes[name] for name in node.inputs if name]
    if node.operator == "Gemm" and node.options.get("transB"):
        shapes[1] = shapes[1][::-1]
    return call_cost(node.operator, shapes, graph.shapes[node.outputs[0]])


def _flattened(graph: Graph, node: Node, folder: "_Folder") -> list[Node | str]:
    """Have a small elementwise node take flat operands, whose broadcasting may then fold into a product."""
    shape = graph.shapes[node.outputs[0]]
    if node.operator not in ELEMENTWISE - {"Cast", "Clip", "Where"} or prod(shape) > _MOST_SPREAD:
        return [node]
    steps: list[Node | str] = []
    flat, inputs = (1, prod(shape)), []
    for name in node.inputs:
        size = prod(graph.shapes[name])
        places = np.broadcast_to(np.arange(size).reshape(graph.shapes[name]), shape)
        places = places.reshape(flat) if size > 1 else np.zeros((1, 1), int)
        if name in graph.constants:
            inputs.append(graph.constant(graph.constants[name].ravel()[places]))
        else:
            inputs.append(graph.name(places.shape))
            folder.put(inputs[-1], folder.planned(Affine.moving(name, size, places)))
            steps.append(inputs[-1])
    result = graph.name(flat)
    folder.put(node.outputs[0], folder.planned(Affine.moving(result, flat[1], np.arange(flat[1]))))
    return [*steps, Node(node.operator, inputs, [result], node.options), node.outputs[0]]


class _Folder:
    """stages: by the value that each defines, in running order. users: the stages that read a value."""

    def __init__(self, all_finite: bool) -> None:
        self.all_finite = all_finite
        self.stages: dict[str, _Stage] = {}
        self.users: dict[str, dict[str, None]] = defaultdict(dict)
        self._tried: dict[tuple[str, str], tuple[_Stage, _Stage, _Stage]] = {}

    def planned(self, affine: Affine) -> _Stage:
        plan = cheapest(affine, self.all_finite)
        return _Stage(affine, plan, inf if plan is None else cost_of(plan))

    def put(self, name: str, stage: _Stage | None) -> None:
        for source in self._sources(name):
            del self.users[source][name]
        if stage is None:
            del self.stages[name]
        else:
            self.stages[name] = stage
        for source in self._sources(name):
            self.users[source][name] = None

    def fold(self, needed: set[str]) -> None:
        """needed: the values that other operators read, which stay whatever is folded."""
        changes = 1
        while changes:
            changes = sum(self._fold(name, name in needed) for name in list(self.stages))
            changes = changes or sum(self._fold_siblings(name, needed) for name in list(self.stages))

    def _sources(self, name: str) -> list[str]:
        stage = self.stages.get(name)
        if stage and isinstance(stage.way, Node):
            return list(dict.fromkeys(stage.way.inputs))
        return list(stage.affine.terms) if stage else []

    def _fold(self, name: str, is_needed: bool) -> bool:
        """Fold a stage into all its users if that makes it spare and saves time, or into those that gain."""
        inner = self.stages[name]
        folded = {user: self._through(user, name) for user in self.users[name]}
        gains = {user: self.stages[user].cost - stage.cost for user, stage in folded.items()}
        least = -inf if not is_needed and sum(gains.values()) + inner.cost > -_SAME else _SAME
        # A slice costs hardly more within a later stage, and there it may meet its join.
        if len(inner.affine.terms) == 1 and inner.affine.only_moves and not inner.affine.bias.any():
            least = -2 * inner.cost - _SAME
        chosen = [user for user, gain in gains.items() if gain > least]
        for user in chosen:
            self.put(user, folded[user])
        if is_spare := not (is_needed or self.users[name]):
            self.put(name, None)
        return is_spare or bool(chosen)

    def _fold_siblings(self, user: str, needed: set[str]) -> bool:
        """Fold into a stage several that read the same values, where none would pay alone."""
        families = defaultdict(list)
        for name in self.stages[user].affine.terms:
            if name in self.stages and name not in needed and len(self.users[name]) == 1:
                families[frozenset(self.stages[name].affine.terms)].append(name)
        for names in (names for names in families.values() if len(names) > 1):
            affine, before = self.stages[user].affine, sum(self.stages[name].cost for name in (user, *names))
            for name in names:
                if not self._is_safe(affine, name, self.stages[name].affine):
                    return False
                affine = affine.through(name, self.stages[name].affine)
            if (stage := self.planned(affine)).cost < before:
                self.put(user, stage)
                return True
        return False

    def _through(self, user: str, name: str) -> _Stage:
        outer, inner = self.stages[user], self.stages[name]
        tried = self._tried.get((user, name))
        if tried is None or tried[0] is not outer or tried[1] is not inner:
            if name not in outer.affine.terms:
                folded = self.planned(outer.affine)
            elif self._is_safe(outer.affine, name, inner.affine):
                folded = self.planned(outer.affine.through(name, inner.affine))
            else:
                folded = _Stage(outer.affine, None, inf)
            tried = self._tried[user, name] = outer, inner, folded
        return tried[2]

    def _is_safe(self, outer: Affine, name: str, inner: Affine) -> bool:
        """Return whether the folded map stays small, and rounds about as well as the two in turn."""
        matrix = outer.terms[name]
        spread = sum(np.diff(each.indptr)[matrix.indices].sum() for each in inner.terms.values())
        if (
            min(spread, len(outer.bias) * sum(each.shape[1] for each in inner.terms.values()))
            > 2 * MOST_WEIGHTS
        ):
            return False
        if inner.only_moves or outer.only_moves:
            return True
        passed = abs(matrix) @ np.abs(inner.bias)
        own_tiny, inner_tiny = (0 < np.abs(each.bias).max() < _TINY for each in (outer, inner))
        if (own_tiny and (inner.may_cancel or passed.any())) or (inner_tiny and outer.may_cancel):
            return False
        return not inner.may_cancel or (self.all_finite and passed.max() <= _MOST_CANCELLED)
