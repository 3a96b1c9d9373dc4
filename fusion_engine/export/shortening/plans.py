"""The cheapest operators for an affine map, by a rough model of onnxruntime's times in microseconds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import ceil, gcd, prod
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.export.shortening.affine import Affine
from fusion_engine.export.shortening.graph import RESHAPES, Graph, Shape

_CALL = {"Concat": 0.22, "Gemm": 0.24, "MatMul": 0.25, "ReduceMean": 0.28, "ReduceSum": 0.28, "Slice": 0.35}
_CALL |= {"Where": 0.7, "Split": 0.4, "Identity": 0.0} | dict.fromkeys(RESHAPES, 0.0)
_OTHER_CALL, _OPERAND, _ELEMENT, _WEIGHT = 0.2, 0.05, 0.0003, 0.00012
# A batch of products pays for each of them, and for the reshapes around it.
_IN_BATCH, _AROUND_BATCH = 0.1, 0.8
# Products work on so many columns at once, needed or not.
LANES = 16
# With fewer elements, splitting them into rows costs more in reshapes than it saves.
_FEWEST_IN_ROWS = 128


@dataclass(frozen=True)
class Plan:
    """An operator yet to be added. Each operand is taken in the shape beside it; a constant is made late."""

    operator: str
    operands: list[tuple["Operand", Shape]]
    shape: Shape
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def cost(self) -> float:
        own = call_cost(self.operator, [shape for _, shape in self.operands], self.shape)
        return own + sum(cost_of(operand) for operand, _ in self.operands)


Operand = Plan | str | Callable[[], np.ndarray]


def call_cost(operator: str, operands: list[Shape], shape: Shape) -> float:
    cost = _CALL.get(operator, _OTHER_CALL)
    if operator in ("Gemm", "MatMul") and len(operands[1]) > 1:
        batch, (inner, columns) = prod(operands[1][:-2]), operands[1][-2:]
        is_turned = operator == "MatMul" and is_narrow(operands[0], operands[1])
        cost += _WEIGHT * batch * inner * (columns if is_turned else LANES * ceil(columns / LANES))
        return cost + (batch > 1) * (_IN_BATCH * batch + _AROUND_BATCH)
    return cost and cost + _ELEMENT * prod(shape) + _OPERAND * len(operands) * (operator == "Concat")


def is_narrow(rows: Shape, weights: Shape) -> bool:
    """Return whether a product of one row leaves most lanes idle, which its transpose doesn't."""
    return rows[-2:-1] == (1,) and len(weights) > 1 and weights[-1] < LANES <= weights[-2] // 4


def cost_of(operand: Operand) -> float:
    return operand.cost if isinstance(operand, Plan) else 0.0


def build(graph: Graph, operand: Operand) -> str:
    """Add the operators, and return the name of their result."""
    if isinstance(operand, str):
        return operand
    if not isinstance(operand, Plan):
        value = operand()
        return graph.constant(
            np.ascontiguousarray(value, np.int64 if value.dtype.kind == "i" else np.float32)
        )
    inputs = [graph.reshaped(build(graph, each), shape) for each, shape in operand.operands]
    return graph.add(operand.operator, inputs, operand.shape, **operand.options)


def cheapest(affine: Affine, all_finite: bool) -> Operand | None:
    """Return the plan for a map, if there is one. Only with `all_finite` may 0 times a value stand for 0."""
    size, terms = len(affine.bias), list(affine.terms.items())
    bias = affine.bias.copy if affine.bias.any() or not terms else None
    plans = [_in_turn(terms, bias, all_finite)]
    if len(terms) > 1:
        parts: list[tuple[Operand, Shape]] = [(name, (1, matrix.shape[1])) for name, matrix in terms]
        matrix = sparse.hstack([matrix for _, matrix in terms], "csr")
        joined = Plan("Concat", parts, (1, matrix.shape[1]), {"axis": 1})
        plans.append(_in_turn([(joined, matrix)], bias, all_finite))
    if terms and affine.only_moves and not (len(terms) == 1 and bias is None and terms[0][1].nnz == size):
        plans.append(_pieced(affine))
    return min(filter(None, plans), key=cost_of, default=None)


def _in_turn(terms: list[tuple[Any, sparse.csr_array]], total: Operand | None, all_finite: bool) -> Any:
    """Add the terms one by one. Products come last, since they add what is there for nothing."""
    for source, matrix in sorted(terms, key=lambda term: (not _is_identity(term[1]), term[1].nnz)):
        total = min(_ways(source, matrix, total, all_finite), key=cost_of, default=None)
        if total is None:
            break
    return total


def _ways(
    source: Operand, matrix: sparse.csr_array, total: Operand | None, finite: bool
) -> Iterator[Operand]:
    """Yield ways to `total + matrix @ source`."""
    (rows, columns), counts = matrix.shape, np.diff(matrix.indptr)
    flat = (1, rows)

    def added(term: Operand, operator: str = "Add", shape: Shape = flat) -> Operand:
        return term if total is None else Plan(operator, [(total, flat), (term, shape)], flat)

    if (counts == 1).all():
        in_place = rows == columns and np.array_equal(matrix.indices, np.arange(rows))
        factors, alike = matrix.data, (matrix.data == matrix.data[0]).all()
        spreads = columns == 1 and (total is not None or not alike)
        taken = source if in_place or spreads else _taken(source, columns, matrix.indices)
        shape = (1, 1) if spreads else flat
        if alike and (factors[0] == 1 or (factors[0] == -1 and total is not None)):
            yield added(taken, "Add" if factors[0] == 1 else "Sub", shape)
        elif columns > 1 or rows == 1 or not spreads or not alike:
            yield added(Plan("Mul", [(taken, shape), (factors.copy, flat)], flat))
    if finite or matrix.nnz == rows * columns:
        operands = [(source, (1, columns)), (matrix.T.toarray, (columns, rows))]
        yield Plan("Gemm", [*operands, *([(total, flat)] if total else [])], flat)
    if count := _blocks(matrix, finite):
        each = columns // count, rows // count
        weights = partial(_stacked_blocks, matrix, count), (count, *each)
        yield added(Plan("MatMul", [(source, (count, 1, each[0])), weights], (count, 1, each[1])))
        first = matrix[: each[1], : each[0]]
        if columns > _FEWEST_IN_ROWS and not (sparse.block_diag([first] * count) != matrix).nnz:
            yield added(Plan("Gemm", [(source, (count, each[0])), (first.T.toarray, each)], (count, each[1])))
    used = np.unique(matrix.indices)
    if len(used) < columns and (not finite or len(used) < columns - LANES):
        yield from _ways(_taken(source, columns, used), matrix[:, used], total, finite)


def _taken(source: Operand, size: int, places: np.ndarray) -> Plan:
    flat = (1, len(places))
    return Plan("GatherElements", [(source, (1, size)), (places.copy, flat)], flat, {"axis": 1})


def _pieced(affine: Affine) -> Operand:
    """Join the values and the constants, and take each element from there."""
    parts: list[tuple[Operand, Shape]] = []
    places, start = np.full(len(affine.bias), -1), 0
    for name, matrix in affine.terms.items():
        places[np.diff(matrix.indptr) > 0] = start + matrix.indices
        parts.append((name, (1, matrix.shape[1])))
        start += matrix.shape[1]
    if len(fixed := np.flatnonzero(places < 0)):
        places[fixed] = start + np.arange(len(fixed))
        parts.append((affine.bias[fixed].copy, (1, len(fixed))))
    size = start + len(fixed)
    joined = Plan("Concat", parts, (1, size), {"axis": 1})
    return joined if np.array_equal(places, np.arange(size)) else _taken(joined, size, places)


def _is_identity(matrix: sparse.csr_array) -> bool:
    return matrix.shape[0] == matrix.shape[1] == matrix.nnz and bool((matrix.diagonal() == 1).all())


def _blocks(matrix: sparse.csr_array, finite: bool) -> int:
    """Return the most blocks of one size along the diagonal that hold all the weights, or 0."""
    rows, columns = matrix.shape
    if matrix.nnz <= max(rows, columns):
        return 0
    row_of = np.repeat(np.arange(rows), np.diff(matrix.indptr))
    common = gcd(rows, columns)
    for count in range(min(common, rows * columns // matrix.nnz), 1, -1):
        fits = common % count == 0 and (finite or matrix.nnz * count == rows * columns)
        if fits and np.array_equal(row_of // (rows // count), matrix.indices // (columns // count)):
            return count
    return 0


def _stacked_blocks(matrix: sparse.csr_array, count: int) -> np.ndarray:
    rows, columns = (size // count for size in matrix.shape)
    return np.stack(
        [matrix[k * rows : (k + 1) * rows, k * columns : (k + 1) * columns].T.toarray() for k in range(count)]
    )
