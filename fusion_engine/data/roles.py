"""What a column's values say about its part, whatever it is called. Readers and `fit` both ask here."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from fusion_engine.data.sifting import Name, are_whole, distinct_counts, rises_and_falls, sifted

# Fewer values than this show no pattern.
_FEWEST = 10
_ROWS_IN_A_LOOK, _ROWS_AT_A_GLANCE = 2000, 200
# Seconds from 1970 to 2000 and to 2038.
_ERA_S = (9.5e8, 2.15e9)
# The same years as a spreadsheet counts them, in days.
_ERA_DAYS = (36_526, 50_406)
_NAMED_FOR_DATE = re.compile(r"(^|[\W_])date(time)?([\W_]|$)|_at$", re.IGNORECASE)
NAMED_FOR_TIME = re.compile(r"time|date|stamp|epoch|clock|elapsed|created|_at$", re.IGNORECASE)
_NAMED_FOR_ID = re.compile(r"(?i:(^|[\W_])(id|no|nr|number|key))$|[a-z]I[dD]$")
# Not distance, position or age, which grow with time as a clock does.
_NAMED_FOR_A_QUANTITY = re.compile(
    r"(^|[\W_])(set_?point|temp(erature)?|pressure|humidity|voltage|current|resistance|power|force|load|torque|"
    r"stress|strain|speed|velocity|rpm|flow|freq(uency)?|wavelength|amplitude|angle|concentration|dose|ph|"
    r"density|mass|weight|height|width|length|diameter|thickness|area|volume|price|income|salary)"
    r"([\W_]*\d+|[\W_]+(deg|(deg)?[cf]|[kmcuμn]?(v|a|w|n|m|g|l|k|nm|pa|hz|bar|ohm)|psi|rpm|pct))?\W*$",
    re.IGNORECASE,
)


def tells_order(values: np.ndarray, name: str = "") -> bool:
    """Whether a column is a clock or a counter, which would give away the labels of a sorted table.

    A table that is sorted by a measurement rises too, but in steps that grow towards its ends. A swept
    setting or an evenly spread measurement has the very values of a clock, so only its name can tell.
    """
    values = values[np.isfinite(values)].astype(np.float64, copy=False)
    if len(values) < _FEWEST:
        return False
    start = values[:_ROWS_IN_A_LOOK]
    is_whole = bool((start == np.rint(start)).all())
    is_named = bool(NAMED_FOR_TIME.search(name))
    dated = is_epoch(start)
    if dated and (is_named or is_whole) and 2 * len(np.unique(start)) > len(start) and np.ptp(start) > 1000:
        return True
    if is_whole and _are_dates(start):
        return True
    if _NAMED_FOR_DATE.search(name) and _ERA_DAYS[0] <= start.min() < start.max() <= _ERA_DAYS[1]:
        return True
    # Row numbers stay dense and distinct when rows are shuffled, or some are deleted.
    is_dense = len(values) >= 3 * _FEWEST and np.ptp(values) < 1.5 * len(values)
    is_numbering = is_whole and np.ptp(values) < 1.5 * len(values) and values.min() in (0, 1)
    if not (is_named or dated or is_numbering) and _NAMED_FOR_A_QUANTITY.search(name):
        return False
    if is_whole and (is_dense or _NAMED_FOR_ID.search(name)):
        distinct = len(np.unique(values))
        if distinct >= 0.95 * len(values):
            return True
    signs = np.sign(np.diff(start))
    if not signs.any() or abs(signs.sum()) < 0.8 * np.count_nonzero(signs):
        return False
    steps = np.diff(values) * np.sign(signs.sum())
    usual = np.median(steps)
    if usual > 0 and np.mean(np.abs(steps - usual) <= 0.1 * usual) >= 0.9:
        return True
    if np.mean(steps < 0) > 0.01:
        return False
    if dated or is_named:
        return bool(np.count_nonzero(steps) >= _FEWEST - 1)
    if np.mean(steps > 0) < 0.9 or len(steps) < 3 * _FEWEST:
        # Batches are numbered from the start, and are more than a machine has gears.
        return bool(is_whole and values[0] in (0, 1) and steps.max() == 1 and values[-1] > 12)
    steps = steps.clip(0, 5 * usual)
    paces = np.log(
        [part.mean() + usual / 99 for part in np.array_split(steps, min(10, len(steps) // _FEWEST))]
    )
    # Sorted measurements step as unevenly as random events do, and only many of them show the difference.
    if not is_whole and steps.std() > 0.75 * steps.mean() and len(steps) < 15 * _FEWEST:
        return False
    return bool(np.ptp(paces) < 0.5 or len(steps) * paces.var() < 2.1 * len(paces))


def may_tell_order(columns: Mapping[Name, np.ndarray]) -> list[Name]:
    """Return the few of many short columns that `tells_order` needs to see. Long ones are all returned."""

    def is_suspect(table: np.ndarray) -> np.ndarray:
        (rises, falls), count = rises_and_falls(table), np.isfinite(table).sum(axis=1)
        is_steady = np.abs(rises - falls) >= np.maximum(0.8 * (rises + falls), 1)
        is_distinct = are_whole(table) & (distinct_counts(table) >= 0.95 * count)
        return is_steady | is_distinct | (table >= _ERA_DAYS[0]).any(axis=1)

    is_long = len(next(iter(columns.values()), ())) > _ROWS_IN_A_LOOK
    return list(columns) if is_long else sifted(columns, is_suspect)


def _are_dates(values: np.ndarray) -> bool:
    """Whether all are written like 20240321."""
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    fits = (abs(year - 2000) <= 100) & (abs(month - 6.5) < 6) & (abs(day - 16) < 16)
    return bool(fits.all()) and len(np.unique(values)) >= _FEWEST


def is_epoch(values: np.ndarray) -> bool:
    """Whether all are times of our era, in seconds or in a thousandth, millionth or billionth of one."""
    return bool(are_epochs(values[None])[0])


def are_epochs(table: np.ndarray) -> np.ndarray:
    """Return `is_epoch` for each column of (C, N), without its gaps."""
    table, units = np.where(np.isinf(table), np.nan, table), np.array([[1], [1e3], [1e6], [1e9]])
    low, high = np.fmin.reduce(table, axis=1), np.fmax.reduce(table, axis=1)
    return ((_ERA_S[0] * units < low) & (high < _ERA_S[1] * units)).any(axis=0)


def follows_neighbours(
    columns: Mapping[Name, np.ndarray], targets: np.ndarray | None = None, least: float = 0.8
) -> bool:
    """Whether, in most columns, a row is far more like the row before it than like others of its class."""
    likeness = []
    for values in list(columns.values())[:: len(columns) // 32 + 1]:
        known = np.flatnonzero(np.isfinite(values[:_ROWS_IN_A_LOOK]))
        values = values[known]
        steps = np.diff(values)
        # A table is often sorted by one column, and a switch says little.
        if len(np.unique(values)) < 3 * _FEWEST or (steps >= 0).all() or (steps <= 0).all():
            continue
        classes = np.unique(known * 0 if targets is None else targets[known], return_inverse=True)[1]
        rest = values - (np.bincount(classes, values) / np.bincount(classes))[classes]
        likeness.append(rest[1:] @ rest[:-1] / max(rest @ rest, 1e-300))
    return bool(likeness and np.quantile(likeness, 0.5, method="lower") > least)


def label_copies(columns: Mapping[Name, np.ndarray], targets: np.ndarray) -> list[Name]:
    """Return the columns that spell the label anew: with one value for each class, or together one-hot.

    targets: (N,) each row's class as a number, negative for none. A sensor that merely predicts the label
    has several values in a class, or one value in several.
    """
    copies: list[Name] = []
    marks: dict[int, list[Name]] = {}
    classes = 0
    for name, by_class in _values_by_class(columns, targets):
        classes = len(by_class)
        if len(np.unique(by_class)) == classes and not np.isnan(by_class).any():
            copies.append(name)
        elif np.isin(by_class, (0, 1)).all() and by_class.sum() == 1:
            marks.setdefault(int(by_class.argmax()), []).append(name)
    # One-hot coding often leaves out the first class.
    if len(marks) >= classes - 1:
        copies += [name for names in marks.values() for name in names]
    return copies


def set_by_class(columns: Mapping[Name, np.ndarray], targets: np.ndarray) -> list[Name]:
    """Return the columns that vary, but never within a class: the label, or a coarser form of it."""
    found = []
    for name, by_class in _values_by_class(columns, targets):
        values, given = by_class[np.isfinite(by_class)], np.isfinite(columns[name][targets >= 0]).sum()
        if len(np.unique(values)) > 1 and given >= max(_FEWEST, 2 * len(values)):
            found.append(name)
    return found


def _values_by_class(
    columns: Mapping[Name, np.ndarray], targets: np.ndarray
) -> Iterator[tuple[Name, np.ndarray]]:
    """Give each column that has at most one value in a class, with those values (K,)."""
    known = np.flatnonzero(targets >= 0)
    classes, firsts, codes = np.unique(targets[known], return_index=True, return_inverse=True)
    if len(classes) < 2 or len(known) < max(_FEWEST, 2 * len(classes)):
        return
    some = np.argsort(codes, stable=True)[:: len(codes) // _ROWS_AT_A_GLANCE + 1]
    is_within = np.diff(codes[some]) == 0
    for name in sifted(
        columns, lambda table: ~(np.abs(np.diff(table)[:, is_within]) > 0).any(1), known[some]
    ):
        values = columns[name]
        by_class = values[known[firsts]]
        if np.isnan(by_class).any():
            given = np.isfinite(values[known])
            by_class[codes[given]] = values[known][given]
        if ((values[known] == by_class[codes]) | np.isnan(values[known])).all():
            yield name, by_class


def find_sentinels(columns: Mapping[str, np.ndarray]) -> dict[str, list[float]]:
    """Return, for each column that has any, the values that a logger wrote where it had no reading.

    A sentinel is repeated, in this column or across these, and lies far outside the column's other values.
    Zero is never one. Nor is a saturated value, since others come close to it.
    """
    return repeated_ends({name: far_ends(values) for name, values in columns.items()})


def repeated_ends(found: Mapping[str, dict[float, int]]) -> dict[str, list[float]]:
    """Return the sentinels among the `far_ends` of some columns."""
    counts: dict[float, int] = {}
    for ends in found.values():
        for value, count in ends.items():
            counts[value] = counts.get(value, 0) + count
    repeated = {
        name: sorted(value for value in ends if counts[value] >= (2 if is_customary_sentinel(value) else 3))
        for name, ends in found.items()
    }
    return {name: values for name, values in repeated.items() if values}


def far_ends(values: np.ndarray) -> dict[float, int]:
    """Return the lowest or highest value, or both, with its count, if it lies apart from the rest."""
    values = values[np.isfinite(values)]
    if len(values) < _FEWEST:
        return {}
    ends = float(values.min()), float(values.max())
    between = values[(values != ends[0]) & (values != ends[1])]
    if not len(between):
        return {}
    inner = float(between.min()), float(between.max())
    for far in (ends, ends[:1], ends[1:]):
        rest = [*inner, *(end for end in ends if end not in far)]
        low, high = min(rest), max(rest)
        if low == high or not all(end and max(low - end, end - high) > 3 * (high - low) for end in far):
            continue
        counts = {end: int(np.count_nonzero(values == end)) for end in far}
        # A setting that a machine often runs at, or one of a few, is a real value.
        is_rare = 5 * sum(counts.values()) <= len(values) and len(np.unique(between[:5000])) >= _FEWEST
        # A knock takes a sensor to its full scale: a small number such as 16 g, or one of either sign.
        odd = [
            end for end in far if is_rare and -end not in far and (end < 0 or (end >= 100 and end % 1 == 0))
        ]
        return {end: count for end, count in counts.items() if end in odd or is_customary_sentinel(end)}
    return {}


def is_customary_sentinel(value: float) -> bool:
    """Whether it is all nines, the end of an integer type's range, or vast."""
    size = abs(value)
    is_nines = size >= 99 and not f"{size:.6g}".split("e")[0].strip("9.")
    return is_nines or size >= 1e30 or any(0 <= 2**bits - size <= 1 for bits in (15, 16, 31, 32))


def needs_float64(values: np.ndarray) -> np.ndarray:
    """Return for each column of (N, ...) values whether it varies too little, for its level, for float32."""
    if values.dtype.itemsize < 4 or values.dtype == np.float32 or not len(values):
        return np.zeros(values.shape[1:], bool)
    some = values[:: len(values) // _ROWS_IN_A_LOOK + 1].astype(np.float64)
    known = np.isfinite(some)
    some[~known] = 0
    count = np.maximum(known.sum(0), 1)
    with np.errstate(over="ignore", invalid="ignore"):
        lost = np.abs(some - some.astype(np.float32)).max(0)
        spread = np.sqrt(np.square((some - some.sum(0) / count) * known).sum(0) / count)
        return (lost > 0.01 * spread) & (spread > 1e-13 * np.abs(some).max(0)) & np.isfinite(lost)
