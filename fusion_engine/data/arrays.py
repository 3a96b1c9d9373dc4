"""Turn what users hold in memory into a `Dataset`, refusing what can't be one."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.basics.errors import DataError, unknown
from fusion_engine.basics.stamps import to_nanoseconds
from fusion_engine.data.dataset import UNLABELLED, Dataset
from fusion_engine.data.frames import paired, with_codes
from fusion_engine.data.sensor_lists import cloud_view, listed_view, lists_nothing, names_a_cloud
from fusion_engine.data.views import Kind, View, ViewSpec

ChannelsFirst = bool | dict[str, bool] | None
_FEWEST_STEPS, _CELLS_IN_A_LOOK = 12, 1 << 17
# A strip that is no wider than this is no image, but the raw counts of a few channels.
_MOST_THIN = 12
# float32 holds every whole number up to this.
_EXACT_IN_FLOAT32 = 2**24


def as_dataset(
    views: Any,
    labels: Any = None,
    *,
    sequence: Any = None,
    stamp: Any = None,
    groups: Any = None,
    channels_first: ChannelsFirst = False,
    known: Container[str] = (),
) -> Dataset:
    """Return `views` (a dict or list of arrays, or a store) with any columns given replacing its own.

    A list's views are named view0, view1, ... One array or frame is a single view. Stamps without
    a sequence make one of each group, or of all rows. pandas objects are joined on their indexes.
    channels_first: whether arrays of series are (N, C, T), for all or by name. Those that it leaves
    unsaid, as None does, are refused if they look so. known: the views that a model was trained on.
    """
    views, given = paired(views, {"labels": labels, "sequence": sequence, "stamp": stamp, "groups": groups})
    labels, sequence, stamp, groups = given.values()
    data = views if isinstance(views, Dataset) else Dataset(_named_views(views, channels_first, known))
    columns: dict[str, Any] = {}
    if labels is not None:
        columns["classes"], columns["targets"] = encode_labels(_labels(labels, len(data)))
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


def as_view(name: str, values: Any, kind: Kind | None = None, is_known: bool = False) -> View:
    """Return an array, frame, tensor, sparse matrix, or list of sounds or clouds as a view.

    A row of only gaps is missing.
    """
    if isinstance(values, View):
        return replace(values, spec=values.spec.model_copy(update={"name": name}))
    if (sensed := listed_view(name, values)) is not None:
        return sensed
    if sparse.issparse(values):
        _refuse_unless_real_rows(name, values)
        spec = ViewSpec(name=name, kind=kind or "vector", shape=values.shape[1:])
        return View(spec, sparse.csr_array(values, dtype=np.float32), np.ones(values.shape[0], bool))
    columns = getattr(values, "columns", ())
    channels = tuple(columns) if len(columns) and all(isinstance(c, str) for c in columns) else None
    values, origin = with_codes(name, values, is_known)
    array = _numbers(name, values)
    kind = kind or _kind(name, array)
    spec = ViewSpec(name=name, kind=kind, shape=array.shape[1:], dtype=array.dtype.name, channels=channels)
    flat = array.reshape(len(array), -1)
    present = np.isfinite(flat[:, 0])
    present[~present] = np.isfinite(flat[~present]).any(1)
    return View(spec.with_origin(**origin), array, present)


def refuse_swapped_axes(name: str, sample: np.ndarray, fix: str) -> None:
    """Refuse series that are given as (N, T, C) but look like (N, C, T). `fix` ends the message.

    Cells that are near in time are more alike than distant ones. Channels have no such order.
    """
    if sample.ndim != 3 or sample.shape[2] < max(_FEWEST_STEPS, sample.shape[1] + 1):
        return
    _, steps, channels = sample.shape
    some = sample[:: sample.size // _CELLS_IN_A_LOOK + 1].astype(np.float64)
    some[~np.isfinite(some)] = np.nan
    # A level that every case shares, or that lasts along the whole axis, says nothing of order.
    centred = _centred(some, 0) if len(some) >= 8 else some
    moves = _centred(centred, 2)
    near = [_likeness(moves, 2, lag) for lag in (1, 2, 3)]
    if np.ptp([*near, _likeness(moves, 2, channels // 2)]) > 0.1 + 8 / some.size**0.5:
        is_swapped = max(map(abs, near)) > abs(_likeness(moves, 1, 1))
    else:  # Where nothing shows order, as in white noise, only an extreme shape tells.
        is_swapped = channels >= 32 * steps and abs(_likeness(centred, 1, 1)) < 0.05
    if is_swapped:
        raise DataError(
            f'View "{name}" has rows of {steps} steps and {channels} channels, but they look like {steps} '
            f"channels of {channels} steps. Series are (cases, steps, channels). {fix}"
        )


def _centred(values: np.ndarray, axis: int) -> np.ndarray:
    return values - np.ma.median(np.ma.masked_invalid(values), axis, keepdims=True).filled(0)


def _likeness(values: np.ndarray, axis: int, lag: int) -> float:
    """Return the correlation of centred cells so far apart, from their signs: no wild value sways those."""
    signs = np.moveaxis(np.nan_to_num(np.sign(values)), axis, 0)
    products = signs[lag:] * signs[:-lag]
    return float(np.sin(np.pi / 2 * products.sum() / max(1, np.count_nonzero(products))))


def _oriented(view: View, channels_first: ChannelsFirst) -> View:
    """Return a series from an array with its steps first, or the clouds that its name says it holds."""
    name, values = view.spec.name, view.source
    stated = channels_first.get(name) if isinstance(channels_first, dict) else channels_first
    if view.spec.kind != "series" or not isinstance(values, np.ndarray):
        return view
    if stated is None and names_a_cloud(name, view.spec.shape, values.dtype):
        return cloud_view(name, values)
    if stated is None:
        fix = f'Pass channels_first={{"{name}": True}} to have them swapped, or False if they are right.'
        refuse_swapped_axes(name, values, fix)
    return as_view(name, values.transpose(0, 2, 1)) if stated else view


def _named_views(views: Any, channels_first: ChannelsFirst, known: Container[str]) -> dict[str, View]:
    if isinstance(views, str | Path):
        raise DataError(f'Views are arrays or a store, not the path "{views}". Open it with open_store.')
    if getattr(getattr(views, "columns", None), "nlevels", 1) == 2:
        views = {name: views[name] for name in views.columns.unique(0)}
    elif not isinstance(views, Mapping):
        arrays = views if isinstance(views, list | tuple) else [views]
        views = {f"view{index}": array for index, array in enumerate(arrays)}
    if not isinstance(channels_first, bool | dict | None):
        raise DataError(
            f"channels_first is {channels_first!r}. Give True, False, or a dict of view to either."
        )
    for name in channels_first.keys() - map(str, views) if isinstance(channels_first, dict) else ():
        raise DataError(f"channels_first: {unknown('view', name, map(str, views))}")
    named = {
        str(name): as_view(str(name), x)
        if isinstance(x, View)
        else _oriented(as_view(str(name), x, is_known=str(name) in known), channels_first)
        for name, x in views.items()
        if x is not None and not (str(name) in known and len(views) > 1 and lists_nothing(x))
    }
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
        if array.dtype == object and hasattr(values, "isna"):
            array = np.where(values.isna(), np.nan, array)
        if array.dtype.kind not in "iufc" and array.ndim > 1:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f'View "{name}" is not an array of numbers: {error}.') from error
    _refuse_unless_real_rows(name, array)
    is_pixels = array.ndim > 2 and array.dtype in (np.uint8, np.uint16)
    if is_pixels and array.ndim == 3:
        short, long = sorted(array.shape[1:])
        is_pixels = short > _MOST_THIN or long < max(4 * short, 16)
    if is_pixels or array.dtype in (np.float32, np.float64):
        return array
    is_large = array.itemsize >= 4 and max(-float(array.min()), float(array.max())) > _EXACT_IN_FLOAT32
    return array.astype(np.float64 if is_large else np.float32)


def _refuse_unless_real_rows(name: str, values: Any) -> None:
    """The messages hold the phrases by which scikit-learn's users and checks know these mistakes."""
    shape = values.shape
    if values.dtype.kind == "c":
        raise DataError(f'View "{name}": Complex data not supported. Give its real and imaginary parts.')
    if len(shape) < 2 or not shape[0]:
        raise DataError(
            f'View "{name}" has shape {shape}. Reshape your data to one row per sample, as (N, D).'
        )
    if 0 in shape:
        raise DataError(f'View "{name}" has 0 feature(s) (shape={shape}) while a minimum of 1 is required.')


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
        "uint8 colour (N, H, W, 3), uint8 grey (N, H, W), uint16 depth (N, H, W), or a list of PointCloud."
    )


def _blank(column: np.ndarray) -> np.ndarray:
    """Return where a column holds None, NaN, or pandas' NA, which compares as neither true nor false."""
    if column.dtype != object:
        return column != column
    return np.array([cell is None or str(cell == cell) != "True" for cell in column], bool)


def _labels(values: Any, rows: int) -> np.ndarray:
    shape: Any = getattr(values, "shape", ())
    cells = values if not shape or (len(shape) == 1 and values.dtype == object) else ()
    is_nested = isinstance(cells, Iterable) and any(
        isinstance(cell, set | frozenset) or (isinstance(cell, list | tuple | np.ndarray) and len(cell) != 1)
        for cell in cells
    )
    if is_nested or (len(shape) == 2 and shape[0] == rows and shape[1] > 1):
        raise DataError(
            "The labels have several values in a row, and multi-label targets are not supported. Fit a "
            "model for each label or, if the columns are one-hot, give y.argmax(1)."
        )
    return _column("labels", values, rows)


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
