"""Pairs the rows of tables without times: by a key where they have one, and else line by line."""

from dataclasses import dataclass, replace

import numpy as np

from fusion_engine.basics.errors import AmbiguousError, DataError, listed, unknown
from fusion_engine_plugins.readers.timed.streams import ORDER, Stream, key

_MOST_KEY_COLUMNS = 5


@dataclass(frozen=True)
class _Key:
    """A column that may name its rows. `forms` are its cells as compared, with any `further` columns'."""

    name: str
    cells: np.ndarray
    forms: np.ndarray
    distinct: frozenset[str]
    further: tuple[str, ...] = ()

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.cells)

    @property
    def counts_lines(self) -> bool:
        """Whether it is the numbering that any table gets when it is saved."""
        first = int(self.forms[0] == "1")
        return self.name.startswith(("unnamed", "index")) and self.forms.tolist() == list(
            map(str, range(first, first + len(self.forms)))
        )


def paired(name: str, streams: list[Stream], chosen: str | None) -> list[Stream]:
    """Return the tables of recording `name` with the same rows in the same order. `chosen` is the key."""
    keys = None if chosen == "none" else _shared_key(name, streams, chosen)
    if keys is None:
        streams = _with_empty_rows(streams)
        if len(set(map(len, streams))) > 1:
            sizes = listed(f"{stream.source} has {len(stream)}" for stream in streams)
            raise DataError(
                f"The tables of {name} differ in rows: {sizes}. Add an id or time column to each."
            )
        return streams
    if all(np.array_equal(found.forms, keys[0].forms) for found in keys):
        places = [np.arange(len(stream)) for stream in streams]
        return [
            _placed(*entry, keys[0].cells, keys[0].is_unique)
            for entry in zip(streams, keys, places, strict=True)
        ]
    repeating = [found for found in keys if not found.is_unique]
    # One table may hold many rows for each row of the others, but a rare repeat is a slip.
    if len(repeating) > 1 or any(len(found.distinct) > 0.8 * len(found.cells) for found in repeating):
        values, counts = np.unique(repeating[0].cells.astype(str), return_counts=True)
        raise DataError(
            f'The tables of {name} are in different orders, and in one the key "{repeating[0].name}" has '
            f'"{values[counts.argmax()]}" {counts.max()} times. Give each row a key of its own.'
        )
    if repeating:
        forms, cells = repeating[0].forms, repeating[0].cells
    else:
        spelled = {form: cell for found in keys for form, cell in zip(found.forms, found.cells, strict=True)}
        forms, cells = np.array(list(spelled), object), np.array(list(spelled.values()), object)
    result = []
    for stream, found in zip(streams, keys, strict=True):
        line_of = {form: line for line, form in enumerate(found.forms)}
        lines = (
            np.array([line_of.get(form, -1) for form in forms]) if found.is_unique else np.arange(len(forms))
        )
        result.append(_placed(stream, found, lines, cells, not repeating))
    return result


def _with_empty_rows(streams: list[Stream]) -> list[Stream]:
    """An empty row of one table is a sample that it lacks, if that makes the tables equally long."""
    lengths = {len(stream) + stream.passed.get("empty", 0) for stream in streams}
    if len(lengths) > 1 or all(stream.origin["places"] is None for stream in streams):
        return streams
    lines = np.full((len(streams), max(stream.lines for stream in streams)), -1)
    for own, stream in zip(lines, streams, strict=True):
        own[slice(len(stream)) if stream.origin["places"] is None else stream.origin["places"]] = range(
            len(stream)
        )
    return list(map(_with_lines, streams, lines[:, (lines >= 0).any(axis=0)]))


def _with_lines(stream: Stream, lines: np.ndarray) -> Stream:
    """Return these lines of a table, with an empty row for -1."""
    taken, absent = stream.take(lines), lines < 0
    for values in taken.columns.values():
        values[absent] = np.nan
    for values in (*taken.texts.values(), *taken.tags.values()):
        values[absent] = ""
    return replace(taken, origin={**stream.origin, "paired": len(np.unique(lines[~absent]))})


def _placed(stream: Stream, found: _Key, lines: np.ndarray, cells: np.ndarray, is_id: bool) -> Stream:
    """Return the stream's `lines`, with the key in its role. Rows that share a key are one group."""
    taken = _with_lines(stream, lines)
    role, used = stream.roles.get(found.name), (found.name, *found.further)
    tags = {name: values for name, values in taken.tags.items() if name != role or role != "label"}
    return replace(
        taken,
        texts={name: values for name, values in taken.texts.items() if name not in used},
        columns={name: values for name, values in taken.columns.items() if name not in used},
        left_out={name: why for name, why in stream.left_out.items() if name not in used},
        tags={"id" if is_id else "group": cells, **tags, **({role: cells} if role in tags else {})},
        roles=stream.roles | dict.fromkeys(used, "key"),
        passed={**stream.passed, "its key is in no other table": len(stream) - taken.origin["paired"]},
    )


def _shared_key(name: str, streams: list[Stream], chosen: str | None) -> list[_Key] | None:
    """Return each table's column of the key; None if line by line is all there is to go by."""
    names = [{*stream.columns, *stream.texts, *stream.roles} for stream in streams]
    if chosen:
        for stream, known in zip(streams, names, strict=True):
            if key(chosen) not in known:
                raise DataError(f"{stream.origin['file']}: {unknown('key', chosen, known)}")
        return [_key(stream, key(chosen)) for stream in streams]
    shared = {column for place, own in enumerate(names) for other in names[:place] for column in own & other}
    offers = [_candidates(stream, shared) for stream in streams]
    having = [offer for offer in offers if offer]
    matches = []
    for first in having[0] if len(having) > 1 else ():
        keys = [
            max(offer, key=lambda other: (_overlap(first, other), other.name == first.name))
            for offer in having
        ]
        if all(_overlap(first, other) > 0.5 for other in keys):
            matches.append(keys)
    # A key that names each row once beats one that repeats, and any beats the mere numbering of lines.
    matches.sort(
        key=lambda keys: (
            all(k.counts_lines for k in keys),
            -sum(k.is_unique for k in keys),
            -len(keys[0].distinct),
        )
    )
    own = [[found.name for found in offer if found.is_unique and not found.counts_lines] for offer in having]
    by_line = {"if line by line they are the same samples": {"key": "none"}}
    if not matches or all(found.counts_lines for found in matches[0]):
        common = sorted(n for n in set.intersection(*names) if all(_may_be_key(s, n) for s in streams))
        if 2 <= len(common) <= _MOST_KEY_COLUMNS:
            keys = _widened([_key(stream, common[0]) for stream in streams], streams, common)
            if keys[0].further:
                return keys
        if strangers := [found for found in own if found][1:]:
            columns = listed(dict.fromkeys(found[0] for found in [*filter(None, own), *strangers]))
            raise AmbiguousError(
                f"The tables of {name} name their rows in {columns}, but few names agree.", by_line
            )
        return None
    if len(having) == len(streams):
        return _widened(matches[0], streams, sorted(set.intersection(*names)))
    if all(np.array_equal(found.forms, matches[0][0].forms) for found in matches[0]):
        return None
    lacking = listed(stream.source for stream, offer in zip(streams, offers, strict=True) if not offer)
    raise DataError(
        f'The tables of {name} are in different orders of "{matches[0][0].name}", and {lacking} lacks that '
        "column. Add it."
    )


def _may_be_key(stream: Stream, name: str) -> bool:
    if name in stream.columns:
        return not (stream.columns[name] % 1).any() and not name.startswith("unnamed")
    return stream.roles.get(name) != "split" and not (stream.roles.get(name) == "label" and "label" in name)


def _widened(keys: list[_Key], streams: list[Stream], shared: list[str]) -> list[_Key]:
    """Return the key with the further columns, such as a visit's number, that make it name each row."""
    wider = keys
    for name in (name for name in shared if name != keys[0].name):
        if all(found.is_unique for found in wider):
            break
        if all(_may_be_key(stream, name) for stream in streams):
            forms = (
                found.forms + "\t" + _key(stream, name).forms
                for found, stream in zip(wider, streams, strict=True)
            )
            wider = [
                replace(found, forms=f, distinct=frozenset(f), further=(*wider[0].further, name))
                for found, f in zip(keys, forms, strict=True)
            ]
    return wider if all(found.is_unique and _overlap(wider[0], found) > 0.5 for found in wider) else keys


def _candidates(stream: Stream, shared: set[str]) -> list[_Key]:
    """Return the columns of names or whole numbers that tell rows apart."""
    named = [
        name for name, role in stream.roles.items() if role != "split" and (role != "label" or name in shared)
    ]
    named += stream.texts
    named += [
        name
        for name, values in stream.columns.items()
        if (name in shared or name.endswith("id") or stream.left_out.get(name) == ORDER)
        and (values % 1 == 0).all()
    ]
    keys = (_key(stream, name) for name in named)
    # Only a column that the tables share by name is a key while it repeats, and then not a label or a flag.
    return [
        found
        for found in keys
        if found.is_unique
        or (
            found.name in shared
            and (
                len(found.distinct) > 0.5 * len(stream)
                or found.name.endswith("id")
                or found.name not in stream.columns
            )
            and not (stream.roles.get(found.name) == "label" and "label" in found.name)
        )
    ]


def _key(stream: Stream, name: str) -> _Key:
    if name in stream.columns:
        cells = np.array([f"{value:.17g}" for value in stream.columns[name].tolist()], object)
    else:
        cells = stream.texts[name] if name in stream.texts else stream.tags[stream.roles[name]]
    # A spreadsheet takes the zeros off 007, and people change case.
    forms = np.array([cell.casefold().lstrip("0") or cell[:1] for cell in cells], object)
    forms = forms if len(set(forms)) == len(set(cells)) else cells
    return _Key(name, cells, forms, frozenset(forms))


def _overlap(one: _Key, other: _Key) -> float:
    return len(one.distinct & other.distinct) / min(len(one.distinct), len(other.distinct))
