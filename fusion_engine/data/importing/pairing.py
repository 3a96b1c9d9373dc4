"""Joins sources that hold different views of the same samples on their ids."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.basics.errors import AmbiguousError, DataError, listed
from fusion_engine.data.account import SAMPLE, Tally
from fusion_engine.data.dataset import UNASSIGNED
from fusion_engine.data.digest import digest
from fusion_engine.data.importing.decoding import pieces_of
from fusion_engine.data.importing.keys import KeyIndex, as_key
from fusion_engine.data.plan import PIECE_BYTES, ROW_COLUMNS, Part, Plan, Rows, combined
from fusion_engine.data.store.chunks import row_bytes
from fusion_engine.data.views import View, ViewSpec

# Columns hold objects here, with None where a sample has no value.
Columns = dict[str, np.ndarray]


@dataclass
class _Side:
    """A whole source, with its views in temporary files so that any row is at hand."""

    columns: Columns
    views: dict[str, View] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    tallies: tuple[Tally, ...] = ()


def pair_plans(plans: Mapping[Path, Plan]) -> Plan:
    """Return a plan with one sample for each id. The largest source is streamed, and gives the order."""
    sizes = {path: sum(map(row_bytes, plan.views)) for path, plan in plans.items()}
    first = max(plans, key=lambda path: (any(part.peek for part in plans[path].parts), sizes[path]))
    joined = plans[first]
    for path, plan in plans.items():
        if path != first:
            joined = attach(joined, plan, first.name, path.name)
    return replace(joined, views=[spec for plan in plans.values() for spec in plan.views])


def attach(
    main: Plan, other: Plan, main_name: str, other_name: str, key_of: Callable[[Any], str] = as_key
) -> Plan:
    """Return `main` with the views and columns that `other` holds for the same ids.

    An id that only one of them has is a sample that lacks the other's views; with no view, it is left out.
    key_of: turns an id of `main` into what the ids of `other` are compared with.
    """
    own, starts = _peeked(main.parts)
    side = _gathered(other)
    for name, columns in ((main_name, own), (other_name, side.columns)):
        if "ids" not in columns:
            raise DataError(
                f"{main_name} and {other_name} hold different views, and {name} has no ids to pair them by. "
                "Give both the same ids: an array `ids`, a key column, or the paths of the images."
            )
    ids = ["" if name is None else key_of(name) for name in own["ids"]]
    keys = ["" if name is None else as_key(name) for name in side.columns["ids"]]
    places = _places(ids, keys, main_name, other_name, bool(other.views))
    extra = np.setdiff1d(np.arange(len(side.columns["ids"])), places)
    notes = [f"{other_name} was paired with {main_name} by id.", *side.notes]
    if len(alone := own["ids"][places < 0]):
        notes.append(f"{other_name} has nothing for {len(alone):,} of the samples: {listed(alone, 5)}.")
    columns = dict(own)
    for name in side.columns.keys() - {"ids"}:
        theirs = np.append(side.columns[name], np.array([None]))[places]
        columns[name], is_replaced = _merged(own.get(name), theirs, name, own["ids"], other_name)
        if name == "labels" and is_replaced and (guess := other.guessed_label or main.guessed_label):
            raise AmbiguousError(
                f'{main_name} and {other_name} give different labels, one of them in the column "{guess}".',
                {"if that column holds the classes": {"label": guess}, "if it doesn't": {"label": "none"}},
            )
        notes += [f"{other_name} gives the {name}, in place of {main_name}."] * is_replaced
    facts = digest([[view.fingerprint for view in side.views.values()], side.columns["ids"].tolist()])
    parts = []
    for part, start, end in zip(main.parts, starts, starts[1:], strict=False):
        tags = {name: column[start:end] for name, column in columns.items()}
        state = part.signature and digest([part.signature, facts, [c.tolist() for c in tags.values()]])
        load = partial(_paired_rows, part, tags, side.views, places[start:end])
        parts.append(replace(part, load=load, signature=state, peek=partial(_tags_only, tags)))
    unpaired = side.columns["ids"][extra].tolist()
    if other.views and unpaired:
        notes.append(
            f"{len(extra):,} of the ids in {other_name} are not in {main_name}: {listed(unpaired, 5)}."
        )
        parts.append(Part(other_name, len(extra), partial(_unpaired_rows, side, extra)))
    rows = Tally(
        "row",
        other_name,
        len(side.columns["ids"]),
        {"paired with a sample": int((places >= 0).sum()), SAMPLE: len(extra) * bool(other.views)},
        {} if other.views else {f"not in {main_name}": unpaired},
    )
    return replace(
        combined([main, replace(other, tallies=())], [*main.views, *other.views], parts),
        classes=_classes((main, own), (other, side.columns)),
        notes=(*main.notes, *other.notes, *notes),
        tallies=(*main.tallies, *map(_without_used_rows, side.tallies), rows),
    )


def _classes(*sources: tuple[Plan, Columns]) -> list[Any] | None:
    """Return the order of the classes, if only one source has labels."""
    orders = [plan.classes for plan, columns in sources if "labels" in columns]
    return orders[0] if len(orders) == 1 else None


def _places(ids: list[str], texts: list[str], main: str, other: str, must_cover: bool) -> np.ndarray:
    """Return for each of `ids` the place of its key among `texts`, or -1."""
    index, places = KeyIndex(ids), np.full(len(ids), -1)
    for name, names in ((main, ids), (other, texts)):
        if repeated := [key for key, count in Counter(names).items() if key and count > 1]:
            raise DataError(
                f"The ids {listed(repeated, 3)} are repeated in {name}. Give each sample its own."
            )
    for place, key in enumerate(texts):
        rows = index.find(key) if key else []
        if len(rows) > 1:
            raise DataError(
                f'The id "{key}" in {other} fits {listed((ids[row] for row in rows), 3)}. Give whole paths.'
            )
        if rows and places[rows[0]] >= 0:
            raise DataError(
                f'{other} names {ids[rows[0]]} twice, as "{texts[places[rows[0]]]}" and "{key}". Keep one.'
            )
        places[rows] = place
    if 2 * (found := int((places >= 0).sum())) < max(len(texts), len(ids) * must_cover):
        raise DataError(
            f"{other} can't be paired with {main}: only {found:,} of its {len(texts):,} ids, such as "
            f'"{texts[0]}", are among the other {len(ids):,}, such as "{ids[0]}". '
            "Give both the same ids."
        )
    return places


def _merged(
    own: np.ndarray | None, theirs: np.ndarray, name: str, ids: np.ndarray, other: str
) -> tuple[np.ndarray, bool]:
    """Return the column that both sources give together, and whether `theirs` took the place of `own`."""
    if own is None:
        return theirs, False
    mine, yours = (np.array([None if v is None else as_key(v) for v in column]) for column in (own, theirs))
    if not (set(mine.tolist()) & set(yours.tolist())) - {None}:
        return theirs, len(set(mine.tolist()) - {None}) > 1
    for row in np.flatnonzero((mine != yours) & _given(own) & _given(theirs))[:1]:
        raise DataError(
            f'The sources disagree on the {name} of "{ids[row]}": it is "{theirs[row]}" in {other}, but '
            f'"{own[row]}" in the other. Mend one, or keep the {name} in only one of them.'
        )
    return np.where(_given(own), own, theirs), False


def _given(column: np.ndarray) -> np.ndarray:
    return np.array([value is not None for value in column], bool)


def _columns(pieces: list[tuple[int, dict[str, Any]]]) -> Columns:
    """Join the columns of pieces, each given with its number of rows."""
    columns = {}
    for name in ROW_COLUMNS:
        blank = UNASSIGNED if name == "split" else None
        values = (
            value
            for count, given in pieces
            for value in (np.asarray(given[name]).tolist() if name in given else [None] * count)
        )
        if any(name in given for _, given in pieces):
            columns[name] = np.array([None if v != v or v == blank else v for v in values], object)
    return columns


def _peeked(parts: list[Part]) -> tuple[Columns, list[int]]:
    """Return the columns of all parts, and where each part starts and the last ends."""
    pieces, starts = [], [0]
    for part in parts:
        found = []
        # A bad part raises its error again when it is imported, where it can be skipped.
        with suppress(*[DataError] * (len(parts) > 1)):
            found = [(rows.count, rows.columns) for rows in (part.peek() if part.peek else pieces_of(part))]
        pieces += found
        starts.append(starts[-1] + sum(count for count, _ in found))
    return _columns(pieces), starts


def _gathered(plan: Plan) -> _Side:
    side, pieces = _Side({}, tallies=plan.tallies), []
    present: dict[str, list[np.ndarray]] = {spec.name: [] for spec in plan.views}
    hashes = {spec.name: hashlib.sha256() for spec in plan.views}
    with ExitStack() as stack:
        files = {spec.name: stack.enter_context(TemporaryFile()) for spec in plan.views}
        for rows in (rows for part in plan.parts for rows in pieces_of(part)):
            pieces.append((rows.count, rows.columns))
            side.notes, side.tallies = side.notes + rows.notes, side.tallies + rows.tallies
            for spec in plan.views:
                mask = rows.present.get(spec.name, np.ones(rows.count, bool))
                present[spec.name].append(mask & (spec.name in rows.views))
                for block in _blocks(rows, spec):
                    files[spec.name].write(block)
                    hashes[spec.name].update(block)
        side.columns = _columns(pieces)
        for spec in plan.views if "ids" in side.columns else ():
            files[spec.name].flush()
            mask = np.concatenate(present[spec.name])
            values = np.memmap(files[spec.name], spec.dtype, "r", shape=(len(mask), *spec.shape))
            side.views[spec.name] = View(spec, values, mask, hashes[spec.name].hexdigest())
    return side


def _blocks(rows: Rows, spec: ViewSpec) -> Iterator[bytes]:
    step = max(1, PIECE_BYTES // row_bytes(spec))
    for start in range(0, rows.count, step):
        if spec.name in rows.views:
            piece = rows.views[spec.name][start : start + step]
            yield np.asarray(piece.toarray() if sparse.issparse(piece) else piece, spec.dtype).tobytes()
        else:
            yield bytes(row_bytes(spec) * min(step, rows.count - start))


def _without_used_rows(tally: Tally) -> Tally:
    if tally.unit != "row":
        return tally
    used = sum(items if isinstance(items, int | np.integer) else len(items) for items in tally.used.values())
    return replace(tally, total=tally.total - int(used), used={})


def _tags(columns: Columns, rows: Any) -> dict[str, Any]:
    """Return these rows of the columns as fields of `Rows`, filling in for samples that have no value."""
    fields = {}
    for name, column in columns.items():
        values, blank = column[rows].tolist(), {"split": UNASSIGNED, "stamp_ns": 0}.get(name)
        if name != "labels":
            alone = (f"#{key}" if blank is None else blank for key in columns["ids"][rows])
            values = [fill if value is None else value for value, fill in zip(values, alone, strict=True)]
        fields[name] = np.array(values, object if name == "labels" else None)
    return fields


def _tags_only(columns: Columns) -> list[Rows]:
    fields: dict[str, Any] = columns
    return [Rows({}, **fields)]


def _paired_rows(part: Part, columns: Columns, views: dict[str, View], places: np.ndarray) -> Iterable[Rows]:
    start = 0
    for rows in part.load():
        here = slice(start, start := start + rows.count)
        if len(found := places[here]) < rows.count:
            continue  # This part failed when its ids were read, and will again.
        yield replace(
            rows,
            views=rows.views | {name: view.read(found) for name, view in views.items()},
            present=rows.present | {name: view.present[found] & (found >= 0) for name, view in views.items()},
            **_tags(columns, here),
        )


def _unpaired_rows(side: _Side, extra: np.ndarray) -> Iterable[Rows]:
    step = max(1, PIECE_BYTES // sum(row_bytes(view.spec) for view in side.views.values()))
    for start in range(0, len(extra), step):
        rows = extra[start : start + step]
        present = {name: view.present[rows] for name, view in side.views.items()}
        yield Rows(
            {name: view.read(rows) for name, view in side.views.items()}, present, **_tags(side.columns, rows)
        )
