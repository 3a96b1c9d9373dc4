"""Reads slices, joins, sums, scalings and products with constants all as one thing: an affine map."""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import sparse

from fusion_engine.export.shortening.graph import MOVERS, Graph, Node

# Beyond these, the arithmetic outweighs the calls that folding would save.
_MOST_ELEMENTS, MOST_WEIGHTS = 4096, 1 << 17


@dataclass(frozen=True)
class Affine:
    """The sum of `bias` (M,) and, for each named value of N elements, a matrix (M, N) times those."""

    terms: dict[str, sparse.csr_array]
    bias: np.ndarray

    @classmethod
    def moving(cls, name: str, size: int, places: np.ndarray) -> "Affine":
        """Return the map that takes the elements at `places` from a value of this size."""
        rows = np.arange(places.size)
        matrix = sparse.csr_array((np.ones(places.size), (rows, places.ravel())), (places.size, size))
        return cls({name: matrix}, np.zeros(places.size))

    @property
    def only_moves(self) -> bool:
        """Whether each element is a copy of another, or a constant."""
        counts = sum(np.diff(matrix.indptr) for matrix in self.terms.values()) + (self.bias != 0)
        return bool((counts <= 1).all()) and all((matrix.data == 1).all() for matrix in self.terms.values())

    @property
    def may_cancel(self) -> bool:
        """Whether it is a difference, whose exact zero a later stage may look for."""
        counts = sum(np.diff(matrix.indptr) for matrix in self.terms.values())
        subtracts = any((matrix.data < 0).any() for matrix in self.terms.values()) or (self.bias < 0).any()
        return bool(subtracts and (counts + (self.bias != 0) > 1).any())

    def through(self, name: str, inner: "Affine") -> "Affine":
        """Return this map with `inner` in the place of the value that it defines."""
        terms = dict(self.terms)
        outer = terms.pop(name)
        for source, matrix in inner.terms.items():
            _accumulate(terms, source, outer @ matrix)
        return Affine(terms, self.bias + outer @ inner.bias)


def as_affine(graph: Graph, node: Node) -> list[Affine] | None:
    """Return a map for each of the node's outputs, which must be float32, if it is small and affine."""
    varying = [name for name in node.inputs if name and name not in graph.constants]
    if any(prod(graph.shapes[name]) > _MOST_ELEMENTS for name in (*varying, *node.outputs)):
        return None
    if node.operator in MOVERS | {"Where"}:
        return _moves(graph, node)
    shape, products = graph.shapes[node.outputs[0]], _products(graph, node)
    if products is None or any(np.broadcast(*each[1:]).size > MOST_WEIGHTS for each in products):
        return None
    found = _summed(graph, prod(shape), products)
    return [found] if found else None


# A value; and, broadcast together, the output's places, the value's places and the factors between them.
_Product = tuple[str, np.ndarray, np.ndarray, np.ndarray | float]


def _products(graph: Graph, node: Node) -> list[_Product] | None:
    def places(name: str) -> np.ndarray:
        return np.arange(prod(graph.shapes[name])).reshape(graph.shapes[name])

    out, options, constants = places(node.outputs[0]), node.options, graph.constants
    match node.operator, node.inputs:
        case "Neg", [value]:
            return [(value, out, out, -1.0)]
        case "Add" | "Sub", [left, right]:
            sign = 1.0 if node.operator == "Add" else -1.0
            return [(left, out, places(left), 1.0), (right, out, places(right), sign)]
        case "Mul", [value, factor] if factor in constants:
            return [(value, out, places(value), constants[factor])]
        case "Mul", [factor, value] if factor in constants:
            return [(value, out, places(value), constants[factor])]
        case "Div", [value, divisor] if divisor in constants and constants[divisor].all():
            return [(value, out, places(value), 1 / constants[divisor].astype(float))]
        case "ReduceSum" | "ReduceMean", [value, axes] if axes in constants and constants[axes].size:
            kept = places(value).sum(tuple(constants[axes].ravel()), keepdims=True).shape
            share = 1.0 if node.operator == "ReduceSum" else out.size / places(value).size
            return [(value, out.reshape(kept), places(value), share)]
        case "MatMul" | "Gemm", [left, right, *added] if left in constants or right in constants:
            if max(prod(graph.shapes[left]), prod(graph.shapes[right])) > MOST_WEIGHTS:
                return None
            a, b = (constants[name] if name in constants else places(name) for name in (left, right))
            a, b = a.T if options.get("transA") else a, b.T if options.get("transB") else b
            a, b = np.atleast_2d(a)[..., None], (b[:, None] if b.ndim == 1 else b)[..., None, :, :]
            *batch, rows, _, columns = np.broadcast_shapes(a.shape, b.shape)
            value, at, factors = (right, b, a) if left in constants else (left, a, b)
            return [
                (value, out.reshape(*batch, rows, 1, columns), at, options.get("alpha", 1.0) * factors),
                *((name, out, places(name), options.get("beta", 1.0)) for name in added if name),
            ]
    return None


def _moves(graph: Graph, node: Node) -> list[Affine] | None:
    """Run the operator on its data's places, and see where each lands."""
    moved = {"Concat": slice(None), "Where": slice(1, None)}.get(node.operator, slice(1))
    positions = range(len(node.inputs))[moved]
    if any(
        name and name not in graph.constants for at, name in enumerate(node.inputs) if at not in positions
    ):
        return None
    sizes = [prod(graph.shapes[name]) for name in node.inputs[moved]]
    if sum(sizes) >= 1 << 24:
        return None
    starts = np.cumsum([0, *sizes])
    feed = [graph.constants.get(name) for name in node.inputs]
    for at, start, size in zip(positions, starts, sizes, strict=False):
        feed[at] = np.arange(start, start + size, dtype=np.float32).reshape(graph.shapes[node.inputs[at]])
    maps = []
    for landed in (result.ravel().astype(int) for result in graph.run(node, feed)):
        products: list[_Product] = []
        for name, start, size in zip(node.inputs[moved], starts, sizes, strict=False):
            rows = np.flatnonzero((landed >= start) & (landed < start + size))
            products.append((name, rows, landed[rows] - start, 1.0))
        if (found := _summed(graph, len(landed), products)) is None:
            return None
        maps.append(found)
    return maps


def _summed(graph: Graph, size: int, products: list[_Product]) -> Affine | None:
    terms: dict[str, sparse.csr_array] = {}
    bias = np.zeros(size)
    for name, *parts in products:
        rows, columns, factors = (part.ravel() for part in np.broadcast_arrays(*parts))
        matrix = sparse.csr_array((factors.astype(float), (rows, columns)), (size, prod(graph.shapes[name])))
        if name in graph.constants:
            bias = bias + matrix @ graph.constants[name].ravel()
        else:
            _accumulate(terms, name, matrix)
    is_finite = np.isfinite(bias).all() and all(np.isfinite(matrix.data).all() for matrix in terms.values())
    return Affine(terms, bias) if is_finite else None


def _accumulate(terms: dict[str, sparse.csr_array], name: str, matrix: sparse.csr_array) -> None:
    terms[name] = terms[name] + matrix if name in terms else matrix
    terms[name].eliminate_zeros()
    terms[name].sort_indices()
    if not terms[name].nnz:
        del terms[name]
