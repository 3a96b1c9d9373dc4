"""Tables in memory: pairs pandas' rows by their indexes, and turns columns of text into codes."""

from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.basics.categories import as_number, coded, plain_text
from fusion_engine.basics.errors import DataError, listed
from fusion_engine.data.categories import commonest, holds_text

_BY_POSITION = "if the rows are in the same order already, pass .to_numpy()"


class _CellError(DataError, TypeError):
    """scikit-learn's tools expect a TypeError for a cell that is neither text nor a number."""


def as_table(views: Any) -> Any:
    """Return one table that would pass for several views as an array, and anything else as it is.

    That is a list of rows with numbers in them, or a sparse matrix that is a dict of its cells.
    """
    if sparse.issparse(views):
        return views.tocsr()
    rows = views if isinstance(views, list | tuple) else ()
    if not (rows and all(isinstance(row, list | tuple) for row in rows)):
        return views
    # NaN also marks a gap in a list of sounds or clouds, which is a view.
    if not any(isinstance(cell, Real) and cell == cell for row in rows for cell in row):
        return views
    try:
        table = np.array(rows)
    except ValueError as error:
        raise DataError("The rows differ in length. Give each the same cells, with NaN in a gap.") from error
    return table if table.dtype.kind in "biuf" else np.array(rows, object)


def paired(views: Any, columns: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the views and the named columns, with every pandas object in the first view's order."""
    views = as_table(views)
    several = isinstance(views, Mapping | list | tuple)
    by_key = dict(views if isinstance(views, Mapping) else enumerate(views if several else [views]))
    titles = [f'view "{key}"' if isinstance(views, Mapping) else f'view "view{key}"' for key in by_key]
    given = {**dict(zip(titles, by_key.values(), strict=True)), **columns}
    indexes = {title: values.index for title, values in given.items() if _is_pandas(values)}
    first = next((title for title, values in given.items() if values is not None), None)
    for title, index in list(indexes.items())[1:]:
        leader, order = next(iter(indexes.items()))
        if index.equals(order) or (_is_default(index) and _is_default(order)):
            continue
        _refuse_unless_keys({leader: order, title: index})
        if first != leader:
            raise DataError(
                f"{leader} and {title} have their rows in different orders, and {first} has no index to say "
                f"which is its own. Make it a frame with an index or, {_BY_POSITION}."
            )
        given[title] = given[title].iloc[index.get_indexer(order)]
    ordered = [given[title] for title in titles]
    if isinstance(views, Mapping):
        views = dict(zip(by_key, ordered, strict=True))
    elif several:
        views = ordered
    return views, {name: given[name] for name in columns}


def with_codes(name: str, table: Any, is_known: bool = False) -> tuple[Any, dict[str, Any]]:
    """Return a frame or array (N, D) with codes in place of its categories, and the view's `origin`.

    Anything without text, dates or pandas' categories is returned as it is.
    is_known: a model knows which columns hold numbers, and refuses a word there. A few rows can't tell.
    """
    types = list(table.dtypes) if _is_pandas(table) and table.ndim == 2 else []
    kinds = {getattr(dtype, "kind", "O") for dtype in set(types)}
    if "c" in kinds:  # for the caller to refuse, whatever the other columns hold
        return table.select_dtypes("complex"), {}
    if types and kinds <= set("biuf"):
        return table, {}
    if not types and not hasattr(table, "detach"):
        table = np.array(table, object) if _has_text(table) else table
    if not types and (getattr(table, "dtype", None) != np.dtype(object) or table.ndim != 2):
        return table, {}
    values, categories = np.empty(table.shape[::-1]), []
    for place in range(len(values)):
        column = table.iloc[:, place] if types else table[:, place]
        title = f'View "{name}", column {column.name if types else place!r}'
        values[place], names = _column_with_codes(title, column, is_known)
        categories.append(names)
    return values.T.copy(), {"categories": categories} if categories.count(None) < len(categories) else {}


def _has_text(table: Any) -> bool:
    try:
        return np.asarray(table).dtype.kind in "OUST"
    except ValueError:
        return False


def _column_with_codes(title: str, column: Any, is_known: bool) -> tuple[np.ndarray, list[str] | None]:
    """Return a column's numbers; or its codes, with the names of its commonest categories."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan), None
    cells = np.asarray(column.astype(object))
    try:
        counts = Counter(cells.tolist())
    except TypeError as error:
        message = f"{title} holds lists or the like. The argument must be a string or a number in each cell."
        raise _CellError(message) from error
    if column.dtype.name != "category":
        numbers = {cell: _value_of(cell) for cell in counts}
        words = {cell: counts[cell] for cell, number in numbers.items() if number is None}
        values = np.array([numbers[cell] for cell in cells.tolist()], np.float64)
        if not words:
            return values, None
        if not holds_text(words.values(), np.isfinite(values).sum() + sum(words.values()), values):
            if is_known:
                return coded(cells), commonest(Counter(words))
            raise DataError(
                f"{title} is not an array of numbers: it has {listed(map(repr, words), 3)} among them. Put "
                'NaN there or, if its cells are categories, give it the dtype "category".'
            )
    return coded(cells), commonest(counts)


def _value_of(cell: Any) -> float | None:
    """Return a cell's number, which is NaN for a blank and 1 for "true"; None for a word."""
    number = as_number(cell)
    return {"": np.nan, "0": 0.0, "1": 1.0}.get(plain_text(cell)) if number is None else number


def _refuse_unless_keys(indexes: Mapping[str, Any]) -> None:
    """Refuse two different indexes, unless each names the same rows once."""
    both = list(indexes.items())
    for (title, index), (other_title, _) in (both, both[::-1]):
        if _is_default(index):
            raise DataError(
                f"The index of {title} is pandas' default, which names no rows, and {other_title} has "
                f"another. Give both their ids with set_index or, {_BY_POSITION}."
            )
    for (title, index), (other_title, other) in (both, both[::-1]):
        if not index.is_unique:
            raise DataError(
                f"The index of {title} differs from that of {other_title}, and repeats "
                f"{listed(index[index.duplicated()].unique(), 3)}. Make the ids unique or, {_BY_POSITION}."
            )
        if len(lacking := index[~index.to_flat_index().isin(other.to_flat_index())]):
            raise DataError(
                f"The index of {other_title} lacks {listed(lacking, 3)}, which {title} has. Give all the "
                f"same ids with .reindex(ids), which marks absent rows as missing, or, {_BY_POSITION}."
            )


def _is_pandas(values: Any) -> bool:
    return hasattr(values, "iloc") and hasattr(values, "index")


def _is_default(index: Any) -> bool:
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
