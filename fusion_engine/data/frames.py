"""Pairs the rows of pandas frames and Series by their indexes, or refuses to."""

from collections.abc import Mapping
from typing import Any

from fusion_engine.basics.errors import DataError, listed

_BY_POSITION = "if the rows are in the same order already, pass .to_numpy()"


def paired(views: Any, columns: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the views and the named columns, with every pandas object in the first view's order."""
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
