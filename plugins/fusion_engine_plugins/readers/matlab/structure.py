"""Tells from shapes and values which variables are views, labels, masks and splits."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.basics.errors import AmbiguousError, DataError, listed
from fusion_engine.data.dataset import TRAIN, UNASSIGNED
from fusion_engine.data.plan import PIECE_BYTES
from fusion_engine.data.sources import natural_order, scored_split
from fusion_engine_plugins.readers.naming import without_split

VIEWS_NAME = re.compile(r"(.*\.)?(xs?|data|fea(ture)?s?|views?)", re.I)


def is_matrix(value: Any) -> bool:
    return getattr(value, "ndim", 0) == 2 and min(value.shape) > 0


def is_wide(value: Any) -> bool:
    return is_matrix(value) and min(value.shape) > 1


def is_text_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)


def is_binary(value: Any) -> bool:
    return isinstance(value, np.ndarray) and bool(((value == 0) | (value == 1)).all())


def dense(value: Any) -> Any:
    return value.toarray() if sparse.issparse(value) else value


def as_vector(value: Any) -> np.ndarray | None:
    """Return a row, a column, a list of texts or numbers, or a cell of copies of one, as a flat array."""
    if is_text_list(value):
        return np.array(value)
    if isinstance(value, list) and value:
        items: list[Any] = [as_vector(item) for item in value]
        if any(item is None for item in items):
            return None
        if all(np.size(item) == 1 for item in items):
            return np.concatenate(items)
        return items[0] if all(np.array_equal(item, items[0]) for item in items) else None
    if not is_matrix(value) or min(value.shape) > 1:
        return None
    vector = dense(value).ravel()
    is_whole = vector.dtype.kind != "f" or (np.isfinite(vector).all() and (vector % 1 == 0).all())
    return vector.astype(np.int64) if is_whole else vector


def from_one_hot(value: Any, lengths: set[int]) -> np.ndarray | None:
    """Return the classes, from 1, of a matrix with a single 1 for each sample."""
    if is_wide(value) and is_binary(matrix := dense(value)):
        for candidate in (matrix, matrix.T):
            if len(candidate) in lengths and (candidate.sum(1) == 1).all():
                return candidate.argmax(1) + 1
    return None


def as_mask(numbers: np.ndarray | None, count: int, first: int) -> np.ndarray | None:
    """Return which of `count` samples these row numbers name, or None if they are no row numbers."""
    if numbers is None or numbers.dtype.kind != "i" or len(np.unique(numbers)) < len(numbers):
        return None
    mask = np.isin(np.arange(count) + first, numbers)
    return mask if mask.sum() == len(numbers) else None


def first_number(vectors: list[Any]) -> int:
    """Return what the first sample is called: 1 as in MATLAB, unless a 0 shows otherwise."""
    return int(not any(vector is not None and vector.dtype.kind == "i" and 0 in vector for vector in vectors))


def choose(
    found: dict[str, Any],
    usual: Callable[[str], Any],
    option: str,
    value_for: Callable[[str], Any] = str,
) -> str | None:
    """Return the one candidate, else the one with a usual name; refuse to guess among several."""
    names = list(found) if len(found) < 2 else list(filter(usual, found)) or list(found)
    first = found[names[0]] if names else None
    if not all(isinstance(first, np.ndarray) and np.array_equal(first, found[name]) for name in names[1:]):
        choices = {f"if {name} is": {option: value_for(name)} for name in names}
        choices |= {} if option == "views" else {"if none is": {option: "none"}}
        raise AmbiguousError(f"{listed(names)} could each be the {option}.", choices)
    return next(iter(names), None)


def where_are_samples(cause: str) -> AmbiguousError:
    return AmbiguousError(
        cause, {f"if each {axis} is a sample": {"samples": f"{axis}s"} for axis in ("row", "column")}
    )


def orient(views: dict[str, Any], counts: dict[str, int], samples: str | None) -> dict[str, Any]:
    """Return the views with samples in rows. A square view follows the others."""
    usual = {view.shape[0] == counts[name] for name, view in views.items() if len(set(view.shape)) > 1}
    oriented = {}
    for name, view in views.items():
        fits = {in_rows for in_rows in (True, False) if view.shape[1 - in_rows] == counts[name]}
        if samples:
            fits &= {samples == "rows"}
        elif len(fits) > 1 and (len(usual) == 1 or _is_symmetric(view)):
            fits = usual if len(usual) == 1 else {True}
        if not fits:
            raise DataError(f'View "{name}" has shape {view.shape}, but there are {counts[name]} samples.')
        if len(fits) > 1:
            raise where_are_samples(f'View "{name}" is square.')
        view = view if fits.pop() else view.transpose()
        oriented[name] = sparse.csr_array(view) if sparse.issparse(view) else view
    return oriented


def _is_symmetric(view: Any) -> bool:
    return (isinstance(view, np.ndarray) or sparse.issparse(view)) and not (view != view.T).sum()


def rows_per_piece(views: list[Any]) -> int:
    return max(1, PIECE_BYTES // (8 * sum(view.shape[1] for view in views)))


def blank_rows(view: Any) -> np.ndarray:
    """Return (2, N): the rows that are all NaN, and those that are all zero."""
    step = rows_per_piece([view])
    pieces = (dense(view[start : start + step]) for start in range(0, view.shape[0], step))
    return np.concatenate([[np.isnan(piece).all(1), ~piece.any(1)] for piece in pieces], axis=1)


def presence_of(value: Any, count: int, views: int) -> np.ndarray | None:
    """Return (V, N) from a table of 0 and 1, or from a cell with each view's mask or sample numbers."""
    if isinstance(value, list) and len(value) == views:
        vectors: list[Any] = [as_vector(item) for item in value]
        if all(is_binary(vector) and np.size(vector) == count for vector in vectors):
            return np.array(vectors, bool)
        masks = [as_mask(vector, count, first_number(vectors)) for vector in vectors]
        return None if any(mask is None for mask in masks) else np.array(masks)
    if is_matrix(value) and value.shape in ((count, views), (views, count)) and is_binary(dense(value)):
        return (dense(value).T if value.shape == (count, views) else dense(value)).astype(bool)
    return None


def split_by_index(variables: dict[str, Any], count: int) -> tuple[np.ndarray | None, list[str]]:
    """Return the split that variables like train_idx and test_idx give, and their names."""
    found: dict[str, tuple[int, np.ndarray]] = {}
    for name, value in variables.items():
        rest, split = without_split(name)
        is_index = re.fullmatch(r"(.*\.)?(i?n?dxs?|ind(ex|ices|s)?|ids?|mask|set|is)?", rest, re.I)
        if split is not None and is_index and (vector := as_vector(value)) is not None:
            found[name] = split, vector
    splits = [split for split, _ in found.values()]
    if not set(splits) - {TRAIN}:
        return None, []
    first = first_number([vector for _, vector in found.values()])
    column = np.full(count, UNASSIGNED)
    for name, (split, vector) in found.items():
        mask = (
            vector.astype(bool)
            if len(vector) == count and is_binary(vector)
            else as_mask(vector, count, first)
        )
        if mask is None or (column[mask] != UNASSIGNED).any():
            raise DataError(f"{name} names samples that don't exist, or that are in another split too.")
        column[mask] = scored_split(split, splits)
    return column if TRAIN in splits else np.where(column == UNASSIGNED, TRAIN, column), list(found)


def separate_views(variables: dict[str, Any]) -> list[str]:
    """Return the numbered matrices, like X1 and X2, else all the matrices but masks."""
    wide = [name for name, value in variables.items() if is_wide(value)]
    families: dict[str, list[str]] = {}
    for name in sorted(variables, key=natural_order):
        if is_matrix(variables[name]) and re.search(r"\d", name):
            families.setdefault(re.sub(r"\d+", "*", name), []).append(name)
    families = {stem: names for stem, names in families.items() if len(names) > 1 and set(names) & set(wide)}
    if families:
        stem = choose(families, lambda s: VIEWS_NAME.fullmatch(s.strip("_*")), "views", families.get)
        return families[stem or ""]
    return [n for n in wide if not (is_binary(variables[n]) and min(variables[n].shape) < len(wide))]


def could_be_labels(vector: np.ndarray | None, lengths: set[int]) -> bool:
    if vector is None or vector.dtype.kind == "f" or len(vector) not in lengths:
        return False
    return 1 < len(np.unique(vector)) < len(vector)


def spells(value: Any, labels: np.ndarray | None) -> bool:
    """Return whether `value` is the labels again, one-hot."""
    if labels is None or (classes := from_one_hot(value, {len(labels)})) is None:
        return False
    return np.array_equal(classes - 1, np.unique(labels, return_inverse=True)[1])


def spread(view: Any, present: np.ndarray, index: Any, place: int) -> np.ndarray:
    """Return a view that holds only its present samples, with a row of NaN for each of the others."""
    numbers = as_vector(index[place]) if isinstance(index, list) else None
    order = np.argsort(numbers) if numbers is not None and len(numbers) == view.shape[0] else slice(None)
    full = np.full((len(present), view.shape[1]), np.nan, np.result_type(view.dtype, np.float32))
    full[present] = dense(view[:])[order]
    return full
