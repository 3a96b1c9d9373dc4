"""Turn what users hold in memory into a `Dataset`, refusing what can't be one."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.stamps import to_nanoseconds
from fusion_engine.data.dataset import UNLABELLED, Dataset
from fusion_engine.data.views import Kind, View, ViewSpec


def as_dataset(
    views: Any, labels: Any = None, *, sequence: Any = None, stamp: Any = None, groups: Any = None
) -> Dataset:
    """Return `views` (a dict or list of arrays, or a store) with any columns given replacing its own.

    A list's views are named view0, view1, ... One array or frame is a single view. Stamps without
    a sequence make one of each group, or of all rows.
    """
    data = views if isinstance(views, Dataset) else Dataset(_named_views(views))
    columns: dict[str, Any] = {}
    if labels is not None:
        columns["classes"], columns["targets"] = encode_labels(_column("labels", labels, len(data)))
    if sequence is not None:
        columns["sequence"] = _names("sequence", sequence, len(data))
    if groups is not None:
        columns["group"] = _names("groups", groups, len(data))
    if stamp is not None:
        if getattr(getattr(stamp, "dtype", None), "tz", None):
            stamp = np.asarray(stamp, "datetime64[ns]")  # pandas gives these in UTC
        columns["stamp_ns"] = to_nanoseconds(_column("stamp", stamp, len(data)))
        if sequence is None and data.sequence is None:
            columns["sequence"] = columns.get("group", np.zeros(len(data), np.int64))
    return replace(data, **columns)


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each label's index among them. None and NaN are UNLABELLED."""
    known = ~_blank(labels)
    labels = np.array(labels[known].tolist()) if labels.dtype == object else labels[known]
    classes, codes = np.unique(labels, return_inverse=True)
    targets = np.full(len(known), UNLABELLED, np.int64)
    targets[known] = codes
    return classes, targets


def as_view(name: str, values: Any, kind: Kind | None = None) -> View:
    """Return an array, frame, tensor or sparse matrix as a view. A row that is all NaN is missing."""
    if isinstance(values, View):
        return replace(values, spec=values.spec.model_copy(update={"name": name}))
    if sparse.issparse(values):
        spec = ViewSpec(name=name, kind=kind or "vector", shape=values.shape[1:])
        return View(spec, sparse.csr_array(values, dtype=np.float32), np.ones(values.shape[0], bool))
    columns = getattr(values, "columns", ())
    channels = tuple(columns) if len(columns) and all(isinstance(c, str) for c in columns) else None
    array = _numbers(name, values)
    kind = kind or _kind(name, array)
    spec = ViewSpec(name=name, kind=kind, shape=array.shape[1:], dtype=array.dtype.name, channels=channels)
    flat = array.reshape(len(array), -1)
    present = ~np.isnan(flat[:, 0])
    present[~present] = ~np.isnan(flat[~present]).all(1)
    return View(spec, array, present)


def refuse_unsound(view: View) -> None:
    """Refuse to train on stray NaN or infinite cells, or on a column that float32 would flatten."""
    if not (isinstance(view.source, np.ndarray) and view.source.dtype.kind == "f"):
        return
    name, rows = view.spec.name, view.source_rows(np.arange(len(view)))
    values = view.source.reshape(len(view.source), -1)
    with np.errstate(all="ignore"):
        stray = view.present & ~np.isfinite(values.sum(1, np.float32))[rows]
    for row in np.flatnonzero(stray)[:1]:
        raise DataError(
            f'Row {row} of view "{name}" has NaN or infinite cells. Fill them, or make the whole row NaN to '
            "mark that reading as missing."
        )
    if values.dtype == np.float64 and len(some := values[rows[view.present][:: len(rows) // 1000 + 1]]):
        spread, level = some.std(0), np.abs(some[0])
        for column in np.flatnonzero((spread > 1e-3) & (spread < 1e-6 * level))[:1]:
            raise DataError(
                f'Column {column} of "{name}" varies by {spread[column]:.3g} around {level[column]:.3g}, '
                "which float32 can't resolve. Subtract a constant from it."
            )


def _named_views(views: Any) -> dict[str, View]:
    if isinstance(views, str | Path):
        raise DataError(f'Views are arrays or a store, not the path "{views}". Open it with open_store.')
    if getattr(getattr(views, "columns", None), "nlevels", 1) == 2:
        views = {name: views[name] for name in views.columns.unique(0)}
    elif not isinstance(views, Mapping):
        arrays = views if isinstance(views, list | tuple) else [views]
        views = {f"view{index}": array for index, array in enumerate(arrays)}
    named = {str(name): as_view(str(name), values) for name, values in views.items() if values is not None}
    if not named:
        raise DataError("No view was given. Pass a dict of name to array, a list of arrays, or a store.")
    (first_name, first), *others = named.items()
    for name, view in others:
        if len(view) != len(first):
            raise DataError(
                f'View "{name}" has {len(view)} rows and "{first_name}" has {len(first)}. '
                "Supply one row per sample, and fill absent ones with NaN."
            )
    return named


def _to_numpy(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        array = _to_numpy(values)
        if array.dtype.kind not in "iuf":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f'View "{name}" is not an array of numbers: {error}.') from error
    if array.ndim < 2 or not array.size:
        raise DataError(f'View "{name}" has shape {array.shape}. Give one row per sample, as (N, D).')
    is_pixels = array.ndim > 2 and array.dtype in (np.uint8, np.uint16)
    return array if is_pixels or array.dtype in (np.float32, np.float64) else array.astype(np.float32)


def _kind(name: str, array: np.ndarray) -> Kind:
    match array.shape[1:], array.dtype.name:
        case (_,), _:
            return "vector"
        case (_, _), "uint8":
            return "grey"
        case (_, _), "uint16":
            return "depth"
        case (_, _), _:
            return "series"
        case (_, _, 3), "uint8":
            return "colour"
    raise DataError(
        f'View "{name}" is {array.dtype} with shape {array.shape}. Give vectors (N, D), series (N, T, C), '
        "uint8 colour (N, H, W, 3), uint8 grey (N, H, W) or uint16 depth (N, H, W)."
    )


def _blank(column: np.ndarray) -> np.ndarray:
    """Return where a column holds None, NaN, or pandas' NA, which compares as neither true nor false."""
    if column.dtype != object:
        return column != column
    return np.array([cell is None or str(cell == cell) != "True" for cell in column], bool)


def _names(name: str, values: Any, rows: int) -> np.ndarray:
    column = _column(name, values, rows)
    for row in np.flatnonzero(_blank(column))[:1]:
        raise DataError(f"{name} is blank in row {row}. Give every row a number or a name.")
    return np.array(column.tolist()) if column.dtype == object else column


def _column(name: str, values: Any, rows: int) -> np.ndarray:
    column = _to_numpy(values)
    if column.dtype.kind == "U" and isinstance(values, list | tuple):
        column = np.array(values, object)  # or a NaN among texts would become "nan"
    if column.shape not in ((rows,), (rows, 1)):
        raise DataError(f"{name} has shape {column.shape}, but the views have {rows} rows. Give one per row.")
    return column.reshape(rows)
