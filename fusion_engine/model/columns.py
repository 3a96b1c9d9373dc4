"""Keeps from a model the columns that give the answer away: clocks, counters, labels and people's ids."""

import json
import shlex
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError, SettingsError, unknown
from fusion_engine.data import categories, people, roles
from fusion_engine.data.dataset import TEST, Dataset
from fusion_engine.data.views import View, ViewSpec
from fusion_engine.settings.model import ColumnRole, ModelSettings

Column = tuple[str, int]  # a view's name, and a position in it
# Among many columns of whole numbers, as in counts or pixels, an id is looked for only at the edges.
_MOST_SUSPECTS = 24
_ROWS_AT_A_GLANCE, _MOST_CELLS, _MOST_FEATURES = 1024, 1 << 22, 63


def with_group_column(data: Dataset, settings: ModelSettings) -> Dataset:
    """Return `data` grouped by the column that `settings.columns` names for it, unless it has groups."""
    chosen = [column for column, role in _stated(data, settings).items() if role == "group"]
    if len(chosen) > 1:
        raise SettingsError("columns names several for the group. Choose one.", ("columns",))
    if not chosen or data.group is not None:
        return data
    values = _read(data, chosen, np.arange(len(data)))[chosen[0]]
    # Rows that name nobody may all be one person's.
    return replace(data, group=np.unique(values, return_inverse=True)[1])


def shared_groups_note(data: Dataset) -> list[str]:
    """Return a note if the data's test rows are from groups that also train."""
    if data.group is None or data.split is None:
        return []
    count = len(np.intersect1d(data.group[data.split == TEST], data.group[data.split != TEST]))
    note = f"{count} groups have both training and test rows, so the test score doesn't hold for new ones."
    return [note] if count else []


def without_leaks(
    data: Dataset, names: list[str], has_others: bool, settings: ModelSettings
) -> tuple[Dataset, list[str]]:
    """Return the training data with the positions of `unused` columns in each view's `origin`, and notes.

    names: the views to judge. A reader that has mapped a view's columns has judged them already.
    has_others: whether the model reads further views, so that it could do without all of these.
    """
    stated = _stated(data, settings)
    unused = {column for column, role in stated.items() if role != "feature"}
    every = {(name, position) for name in names for position in range(data.views[name].spec.shape[-1])}
    if every <= unused and not has_others:
        raise SettingsError("columns leaves no column to learn from. Keep one.", ("columns",))
    vectors = [name for name in names if data.views[name].spec.kind == "vector"]
    unjudged = [name for name in vectors if "mapping" not in data.views[name].spec.origin]
    leaks: dict[Column, str] = {}
    if settings.check_columns:
        glances = {name: _suspects(data.views[name], data.targets) for name in unjudged}
        suspects, ids = (
            [(name, p) for name, found in glances.items() for p in found[kind] if (name, p) not in stated]
            for kind in range(2)
        )
        texts = [(name, p) for name in names for p in data.views[name].spec.categories]
        leaks = dict(_text_leaks(data, [column for column in texts if column not in stated]))
        if every <= {*unused, *leaks} and not has_others:
            column, reason = next(iter(leaks.items()))
            raise DataError(
                f"{_title(data, column)} {reason}, and no other column is left to learn from. To use it, "
                f"give {_advice(data, column, 'feature', settings)}."
            )
        found = dict(_leaks(data, suspects))
        if has_others or not every <= {*unused, *leaks, *found}:
            leaks |= found
            ids += [column for column in texts if column[0] in unjudged and column not in stated]
            features = sorted(c for c in every - {*unused, *leaks, *texts} if c[0] in vectors)
            if data.targets is not None and data.group is None:
                _ask_about_people(data, [c for c in ids if c not in found], features, leaks, settings)
    notes = [
        f"{_title(data, column)} {reason}, so it is not used. To use it, give "
        f"{_advice(data, column, 'feature', settings)}."
        for column, reason in leaks.items()
    ]
    marked = dict(data.views)
    for name, view in data.views.items():
        if positions := sorted(position for own, position in {*unused, *leaks} if own == name):
            marked[name] = replace(view, spec=view.spec.with_origin(unused=positions))
    return replace(data, views=marked), notes


def _stated(data: Dataset, settings: ModelSettings) -> dict[Column, ColumnRole]:
    stated: dict[Column, ColumnRole] = {}
    for name, columns in (settings.columns or {}).items():
        if name not in data.views:
            raise SettingsError(f"columns: {unknown('view', name, data.views)}", ("columns", name))
        spec = data.views[name].spec
        if spec.kind != "vector" and not spec.categories:
            raise SettingsError(f'columns: view "{name}" holds {spec.kind}, not vectors.', ("columns", name))
        stated |= {(name, _position(spec, column)): role for column, role in columns.items()}
    return stated


def _position(spec: ViewSpec, column: int | str) -> int:
    if str(column) in (spec.channels or ()):
        return (spec.channels or ()).index(str(column))
    if str(column).isdecimal() and int(column) < spec.shape[-1]:
        return int(column)
    fix = unknown("column", column, spec.channels) if spec.channels else f"Give 0 to {spec.shape[-1] - 1}."
    raise SettingsError(
        f'columns: view "{spec.name}" has no column {column!r}. {fix}', ("columns", spec.name)
    )


def _suspects(view: View, targets: np.ndarray | None) -> tuple[list[int], list[int]]:
    """Return, from a glance at all columns together, the few that may leak and those that may be ids."""
    rows = view.sample_rows()
    rows = rows[:: len(rows) // _ROWS_AT_A_GLANCE + 1 | 1]
    if len(rows) < 2:
        return [], []
    values = view.cells(rows)
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values, axis=0)
    rises, falls = (steps > 0).sum(0), (steps < 0).sum(0)
    suspect = (np.abs(rises - falls) >= 0.5 * (rises + falls)) & (rises + falls >= 5)
    is_whole = ((values == np.rint(values)) | np.isnan(values)).all(0)
    changes = (np.diff(np.sort(values.T), axis=1) > 0).sum(1) if is_whole.any() else np.zeros(len(rises))
    suspect |= is_whole & (changes > 0.4 * len(rows))
    suspect |= np.fmin.reduce(values) > 9e8
    if targets is not None:
        order = np.argsort(targets[rows], kind="stable")
        within = np.diff(targets[rows][order]) == 0
        before, after = values[order[:-1][within]], values[order[1:][within]]
        suspect |= ~((before < after) | (before > after)).any(0) & (rises + falls > 0)
    levelled = np.flatnonzero(is_whole & (changes >= 5))
    if len(levelled) > _MOST_SUSPECTS:
        levelled = levelled[(levelled < 3) | (levelled >= len(rises) - 3)]
    return np.flatnonzero(suspect).tolist(), levelled.tolist()


def _read(data: Dataset, columns: list[Column], rows: np.ndarray) -> dict[Column, np.ndarray]:
    """Return these rows of each column, with NaN where its view is missing. A series gives its middle."""
    found: dict[Column, np.ndarray] = {}
    for name in dict.fromkeys(name for name, _ in columns):
        view, positions = data.views[name].take(rows), [p for own, p in columns if own == name]
        middle: Any = (slice(None), *(steps // 2 for steps in view.spec.shape[:-1]), positions)
        values = np.concatenate([piece[middle] for piece in view.pieces()])
        values = np.where(view.present[:, None] & np.isfinite(values), values, np.nan)
        found |= {(name, position): x for position, x in zip(positions, values.T, strict=True)}
    return found


def _rows_for(data: Dataset, columns: int) -> np.ndarray:
    """Return all rows, or as many as keep so many columns small."""
    return np.arange(0, len(data), len(data) * columns // _MOST_CELLS + 1 | 1)


def _leaks(data: Dataset, suspects: list[Column]) -> Iterator[tuple[Column, str]]:
    if not suspects:
        return
    rows = _rows_for(data, len(suspects))
    columns = _read(data, suspects, rows)
    for (name, position), values in columns.items():
        channels = data.views[name].spec.channels
        if roles.tells_order(values, channels[position] if channels else ""):
            yield (name, position), "is a clock or a counter"
    if data.targets is not None:
        by_key = {str(column): column for column in columns}
        for key in roles.label_copies(
            {key: columns[column] for key, column in by_key.items()}, data.targets[rows]
        ):
            yield by_key[key], "is a copy of the label"


def _text_leaks(data: Dataset, suspects: list[Column]) -> Iterator[tuple[Column, str]]:
    """A reader has seen that its columns are categories, but maybe not the labels or groups beside them."""
    rows = _rows_for(data, len(suspects))
    units = [column[rows] for column in (data.group, data.sequence) if column is not None]
    for (name, position), codes in _read(data, suspects, rows).items():
        spec = data.views[name].spec
        heading, names = spec.channels[position] if spec.channels else "", spec.categories[position]
        if position in spec.origin.get("kept", ()):
            continue
        if "mapping" not in spec.origin and (why := categories.why_no_category(heading, names, codes)):
            yield (name, position), f"holds {why}"
        elif (
            data.targets is not None
            and data.classes is not None
            and categories.spells_label(heading, names, codes, data.targets[rows], data.classes)
        ):
            yield (name, position), "is a copy of the label"
        elif any(categories.names_units(codes, own) for own in units):
            yield (name, position), "names the groups or recordings"


def _ask_about_people(
    data: Dataset,
    suspects: list[Column],
    features: list[Column],
    unused: Container[Column],
    settings: ModelSettings,
) -> None:
    assert data.targets is not None
    rows = _rows_for(data, _MOST_FEATURES)
    columns = {}
    for (name, position), x in _read(data, suspects, rows).items():
        if position in data.views[name].spec.categories:
            columns[name, position] = np.where(np.isnan(x), "", x.astype(str))
        elif _may_be_ids(x, data.targets[rows]):
            columns[name, position] = x
    by_key = {str(column): column for column in columns}
    if not by_key:
        return
    some = _read(data, features[:: len(features) // _MOST_FEATURES + 1], rows)
    found = people.column_of_people(
        {key: columns[column] for key, column in by_key.items()},
        {str(column): values for column, values in some.items()},
        data.targets[rows],
        None if data.sequence is None else data.sequence[rows],
        [key for key, column in by_key.items() if column not in unused],
    )
    if found is not None:
        column = by_key[found]
        raise DataError(
            f"{_title(data, column)} may name who, or what, was measured: rows that share its value are so "
            "alike that a split by rows would flatter the score.\n"
            f"  If it does, give {_advice(data, column, 'group', settings)}\n"
            f"  If it is a measurement, give {_advice(data, column, 'feature', settings)}"
        )


def _may_be_ids(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whole numbers may, but not a count with fewer levels than there are classes, which it helps to tell."""
    known = np.isfinite(values)
    if (values[known] % 1).any() or not known.any():
        return False
    from sklearn.metrics import normalized_mutual_info_score

    levels, codes = np.unique(values[known], return_inverse=True)
    return len(levels) > targets.max() + 1 or normalized_mutual_info_score(targets[known], codes) < 0.3


def _title(data: Dataset, column: Column) -> str:
    return f'In view "{column[0]}", {data.views[column[0]].spec.columns_named([column[1]])}'


def _advice(data: Dataset, column: Column, role: ColumnRole, settings: ModelSettings) -> str:
    """Return the setting that gives a column this role and keeps those stated, for Python and the shell."""
    (name, position), stated = column, settings.columns or {}
    channels = data.views[name].spec.channels
    roles_given = {
        **stated,
        name: {**stated.get(name, {}), channels[position] if channels else position: role},
    }
    typed = json.dumps(roles_given, ensure_ascii=False)
    return f"columns={roles_given!r} (in a command, --set {shlex.quote(f'columns={typed}')})"
