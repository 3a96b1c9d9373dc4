"""Decides, by names and by values, which of a table's columns is the time, a tag or a feature."""

import re
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

import numpy as np

from fusion_engine.basics.categories import BLANKS, plain_text
from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.categories import why_no_category
from fusion_engine.data.roles import (
    NAMED_FOR_TIME,
    are_epochs,
    follows_neighbours,
    is_epoch,
    may_tell_order,
    tells_order,
)
from fusion_engine.data.sifting import are_whole, rises_and_falls, sifted
from fusion_engine.data.sources import SPLIT_WORDS
from fusion_engine_plugins.readers.timed.cells import Cells
from fusion_engine_plugins.readers.timed.clock import UNIT_WORDS, named_unit, read_times
from fusion_engine_plugins.readers.timed.grouping import is_axis
from fusion_engine_plugins.readers.timed.options import TableOptions
from fusion_engine_plugins.readers.timed.places import tells_where_or_when
from fusion_engine_plugins.readers.timed.streams import (
    ANY_TABLE,
    FILES,
    ORDER,
    PLACE,
    RESTORE,
    SLOW_HZ,
    Stream,
    key,
    words,
)
from fusion_engine_plugins.readers.timed.table_text import unpacked_name
from fusion_engine_plugins.readers.timed.units import measurements

_NUMBERED = "(_?(id|name|index|idx|code|number|no|num))?"
_TIME_WORDS = "(_?(" + "|".join([*UNIT_WORDS, "utc", "unix", "epoch", "elapsed"]) + "))*"
# For each role, the names that give a column that role, the surest first.
_ROLES = {
    "time": [
        f"((unix|utc|epoch|elapsed|sensor|header)_?)?{name}{_TIME_WORDS}"
        for name in (
            "(time_?)?stamp",
            "date_?time",
            "time",
            "ts",
            "t_(s|ms|us|ns)",
            "(seconds|millis|micros|nanos)",
            "date",
        )
    ],
    "label": [
        name + ending
        for name in ("labels?", "class", "target", "activity", "terrain", "category", "gt", "ground_truth")
        for ending in ("", "_(name|label|type)", _NUMBERED)
    ],
    "group": [name + _NUMBERED for name in ("group", "subject", "participant", "person", "user", "patient")],
    "sequence": [
        name + _NUMBERED for name in ("sequence", "recording", "run", "trial", "session", "episode")
    ],
    "sensor": [name + _NUMBERED for name in ("sensor", "device")],
    "split": ["split", "subset"],
    "id": ["id", "(sample|row)_?id", "(file|sample)_?name"],
}
_ANY_ROLE = re.compile("|".join(form for role in _ROLES for form in _ROLES[role] if role != "sensor"))
_NAMED_FOR_A_ROLE = f"named like a time, label or id{RESTORE}"
_FEW_EVENTS = 50
_CONDITION = re.compile("class|activity|terrain|category")
# Too short a table to show a counter by its values still names it.
_COUNTER = re.compile(
    r"unnamed(_\d+)?|index(_level_\d+)?|idx|seq|row|sample|frame|counter"
    r"|(row|frame|sample|line|record)_?(id|no|nr|num|number|idx|index)"
)
_WHOLE_FLOAT = re.compile(r"[+\-]?\d+\.\d*(e[+\-]?\d+)?", re.IGNORECASE)
_FILE_NAME = re.compile(r".*\w\.(?i:jpe?g|png|bmp|tiff?|gif|webp|p[gpbn]m)|.*\w[/\\]\w.*")
_TIME_OF_DAY, _DATE = re.compile(r"\d:\d\d"), re.compile(r"\d{1,4}([/.\-])\d\d?\1\d{1,4}")


def read_stream(cells: Cells, options: TableOptions) -> Stream:
    """Return an open table's readings, with each column in its role or left out."""
    roles = _named_roles(cells, options)
    files = {FILES + view: name for name, view in options.file_views.items() if name in cells.names}
    roles = {role: name for role, name in roles.items() if name not in files.values()} | files
    time = roles.pop("time", None)
    rest, stated = (
        [name for name in cells.names if name not in (time, *roles.values())],
        options.category_columns,
    )
    columns, texts, problems = cells.read([name for name in rest if name not in stated])
    texts |= cells.all_texts([name for name in rest if name in stated])
    tags = {role: tidied(cells.texts(name)) for role, name in roles.items()}
    kept = set(options.features)
    if time and options.time is None and _is_a_duration(cells, time, tags):
        duration, _, fault = cells.read([time])
        columns, problems, time = columns | duration, problems | fault, None
        kept |= duration.keys()
    elif time is None and options.time is None and options.rate_hz is None and options.window != "none":
        time = _clock_by_values(cells, _without(columns, kept), _without(texts, kept), "label" in roles)
        columns, texts = _without(columns, {time}), _without(texts, {time})
    wants_label = time is None and options.guesses_label and "label" not in roles
    measured, units = {}, {}
    for name, own in _without(texts, stated).items():
        if typed := measurements(own, options.is_pinned):
            measured[name], units[name] = typed
    found = _roles_of_texts(_without(texts, {*kept, *measured}) or _without(texts, kept), wants_label)
    for role, name in found.items():
        if role not in roles:
            roles[role], tags[role] = name, tidied(texts.pop(name))
    columns, texts = columns | _without(measured, {*roles.values()}), _without(texts, measured)
    for names in [tags[role] for role in files if "id" not in tags and len({*tags[role], ""}) > cells.rows][
        :1
    ]:
        tags["id"] = names
    stream = Stream(
        ANY_TABLE,
        None,
        columns,
        texts,
        problems=problems,
        units=units,
        tags=tags,
        roles={name: role for role, name in roles.items()},
        guessed_label=found.get("label"),
        width=len(cells.names),
        lines=cells.lines,
        passed=cells.passed,
        origin={"headings": cells.headings, "file": cells.path, "places": cells.places()},
    )
    if time:
        stream = _timed(stream, cells, time, options)
    elif options.rate_hz:
        stream = replace(
            stream, stamps_ns=np.rint(np.arange(cells.rows) * NS_PER_S / options.rate_hz).astype(int)
        )
    said = ", ".join(f'"{name}" is the {role}' for name, role in stream.roles.items())
    left_out = _left_out(stream, kept)
    for name in stream.texts:
        why = "text" if options.categories == "none" else _why_no_feature(stream, name)
        left_out |= {name: why} if why and name not in kept else {}
    left_out |= {name: why for name, why in options.ruled_out.items() if name in columns or name in texts}
    return replace(stream, left_out=left_out, notes=(f"Of the columns, {said}.",) * bool(said))


def _without(columns: dict[str, np.ndarray], names: Container[str | None]) -> dict[str, np.ndarray]:
    return {name: values for name, values in columns.items() if name not in names}


def tidied(texts: np.ndarray) -> np.ndarray:
    """Return the cells with one object for each distinct text, 1.0 as 1, and "" for every way to be empty."""
    tidy = {text: "" if text.casefold() in BLANKS else _plain(text) for text in set(texts)}
    return np.array([tidy[text] for text in texts], dtype=object)


def _plain(text: str) -> str:
    if "." in text and _WHOLE_FLOAT.fullmatch(text) and float(text).is_integer():
        return re.sub(r"\.0*$", "", text) if "e" not in text.lower() else str(int(float(text)))
    return text


def _named_roles(cells: Cells, options: TableOptions) -> dict[str, str]:
    roles: dict[str, str] = {}
    # A column that a view names is a sensor's, whatever it is called.
    taken = options.features | {key(getattr(options, role, None) or "") for role in _ROLES}
    names = {name: name for name in cells.names if name not in taken and _ANY_ROLE.fullmatch(name)}
    names |= {
        name: name for name in cells.names if name in ("t", "y") or name.startswith(("sensor", "device"))
    }
    names = {name: column for name, column in names.items() if column not in taken}
    if title := _title_of_lone_column(cells):
        names[title] = cells.names[-1]
    for role, forms in _ROLES.items():
        chosen = getattr(options, role, None)
        if chosen == "none":
            continue
        if chosen is not None and key(chosen) in cells.names:
            roles[role] = key(chosen)
        elif chosen is None or (options.is_pinned and role == "time"):
            if role == "label" and not {"x", "z"} & set(cells.names) and "time" not in roles:
                forms = [*forms, "y"]
            if role == "time" and "t" in names and _rises(_numbers(cells, "t")):
                forms = [*forms, "t"]
            found = (names[name] for form in forms for name in names if re.fullmatch(form, name))
            if name := next((name for name in found if name not in roles.values()), None):
                roles[role] = name
    if "sensor" in roles and ("time" not in roles or cells.read([roles["sensor"]])[0]):
        name = roles.pop("sensor")
        if "time" in roles and name.endswith("id"):
            roles["sensor"] = name
    return roles


def _title_of_lone_column(cells: Cells) -> str | None:
    """A file such as labels_tr.csv or subject_test.txt names its only column, perhaps beside a key."""
    parts = words(Path(unpacked_name(cells.path.name)).stem)
    title = "_".join(part for part in parts if part not in (*SPLIT_WORDS, "tr", "te", "ts"))
    if len(cells.names) == 1:
        return (
            title
            if title == "y" or (_ANY_ROLE.fullmatch(title) and not cells.is_named) or "label" in title
            else None
        )
    is_keyed = (
        len(cells.names) == 2
        and not _ANY_ROLE.fullmatch(cells.names[1])
        and not cells.names[1].endswith("id")
    )
    return title if is_keyed and title in ("label", "labels") and "label" not in cells.names else None


def _numbers(cells: Cells, name: str) -> np.ndarray:
    return np.ma.filled(cells.select([f"try_cast({cells.number_sql(name)} AS DOUBLE)"])[0], np.nan)


def _rises(values: np.ndarray) -> bool:
    """A column called t is as likely a temperature, unless it keeps rising."""
    return bool(_are_rising(values[np.isfinite(values)][None])[0])


def _are_rising(table: np.ndarray) -> np.ndarray:
    rises, falls = rises_and_falls(table)
    return 10 * falls < rises


def _is_a_duration(cells: Cells, name: str, tags: dict[str, np.ndarray]) -> bool:
    """Whether a column that is named like a time is a measurement: in no order, and on no even grid."""
    values = _numbers(cells, name)
    known = np.isfinite(values)
    if known.sum() < 8 or is_epoch(values[known]):
        return False
    for owners in ([], [tags[role] for role in ("group", "sequence", "sensor") if role in tags]):
        order = np.lexsort([np.arange(len(values)), *(owner.astype(str) for owner in owners)])
        is_inside = np.all([owner[order][1:] == owner[order][:-1] for owner in owners], axis=0)
        steps = np.diff(values[order])
        back, forth = (np.count_nonzero(moved & is_inside) for moved in (steps < 0, steps > 0))
        if 3 * min(back, forth) < max(back, forth):
            return False
    gaps = np.diff(np.sort(values[known]))
    return not _is_even(gaps)


def _is_even(steps: np.ndarray) -> bool:
    usual = np.median(steps)
    return bool(usual > 0 and np.mean(np.abs(steps - usual) <= 0.3 * usual) >= 0.8)


def _clock_by_values(
    cells: Cells, columns: dict[str, np.ndarray], texts: dict[str, np.ndarray], is_labelled: bool
) -> str | None:
    """Return a column of times, if they show the lines to be a logger's: fast, or alike."""
    if cells.rows < 5:
        return None
    rising, dated = sifted(columns, _are_rising, slice(1000)), sifted(columns, are_epochs, slice(99))
    spelled = [
        name for name, cell in texts.items() if _TIME_OF_DAY.search(cell[0]) or _DATE.fullmatch(cell[0])
    ]
    spelled.sort(key=lambda name: not _TIME_OF_DAY.search(texts[name][0]))
    ticking = [name for name in rising if _ticks(cells, name, columns[name], is_labelled)]
    others = _without(columns, {*rising, *dated})
    for name in (*dated[:3], *spelled[:3], *ticking[:3]):
        # Whole numbers are likelier a logger's ticks than its seconds.
        has_fractions = name in columns and not are_whole(columns[name][:99][None])[0]
        stamps = _rough_times(cells, name, "s" if has_fractions else "ms")
        if _rises(stamps):
            is_fast = np.minimum(np.abs(np.diff(stamps)) / NS_PER_S, 5).mean() * SLOW_HZ <= 1
            if is_fast or follows_neighbours(others, least=0.5):
                return name
        elif name in spelled and len(stamps) == cells.rows:
            # A log may have been shuffled.
            order = np.argsort(stamps)[:2000]
            if follows_neighbours({other: values[order] for other, values in others.items()}):
                return name
    return None


def _ticks(cells: Cells, name: str, values: np.ndarray, is_labelled: bool) -> bool:
    """Whether evenly rising numbers are named for a time, or lead a log in small fractions of a second."""
    is_named = NAMED_FOR_TIME.search(name) or (named_unit(name) and "/" not in cells.headings[name])
    leads = (
        name == cells.names[0]
        and not is_labelled
        and 0 < values[1] - values[0] < 0.11
        and np.ptp(values) >= 2
    )
    return bool(is_named or leads) and not is_axis(name) and _is_even(np.diff(values))


def _rough_times(cells: Cells, name: str, unit: str, form: str | None = None) -> np.ndarray:
    """Return a column as nanoseconds, or nothing. Whether day or month is first won't change most steps."""
    try:
        return read_times(cells, name, TableOptions(time_format=form), unit=unit)[0].compressed()
    except AmbiguousError as error:
        return _rough_times(cells, name, unit, next(iter(error.choices.values()))["time_format"])
    except DataError:
        return np.zeros(0)


def _roles_of_texts(texts: dict[str, np.ndarray], wants_label: bool) -> dict[str, str]:
    """Return a column of file names as the id, and the only other column of text as the label."""
    roles: dict[str, str] = {}
    for name, cells in texts.items():
        if (
            all(map(_FILE_NAME.fullmatch, cells[:20]))
            and not _DATE.match(cells[0])
            and len(set(cells)) == len(cells)
        ):
            roles.setdefault("id", name)
    rest = [name for name in texts if name != roles.get("id")]
    if wants_label and len(rest) == 1 and 2 * len(set(texts[rest[0]])) <= len(texts[rest[0]]):
        roles["label"] = rest[0]
    return roles


def _timed(stream: Stream, cells: Cells, time: str, options: TableOptions) -> Stream:
    """Return the stream with its stamps. A time of day is joined to a column of dates."""
    dates = (name for name, cells in stream.texts.items() if name == "date" or _DATE.fullmatch(cells[0]))
    date = (
        next(dates, None)
        if re.match(r"\d\d?:", cells.select([f"any_value({cells.sql(time)})"])[0].tolist()[0] or "")
        else None
    )
    stamps, unit = read_times(cells, time, options, date=date)
    # ROS writes whole seconds and their nanoseconds apart.
    parts = [re.sub("secs?$", word, time) for word in ("nsec", "nsecs", "nanosec")]
    fraction = next((name for name in parts if name != time and name in stream.columns), None)
    if fraction:
        stamps += np.nan_to_num(stream.columns[fraction]).astype(np.int64)
    if not stamps.count():
        raise AmbiguousError(
            f'{cells.path}: the column "{time}" is empty.', {"to do without": {"time": "none"}}
        )
    stream = replace(
        stream,
        stamps_ns=stamps.filled(0),
        texts={name: cells for name, cells in stream.texts.items() if name != date},
        columns={name: values for name, values in stream.columns.items() if name != fraction},
        roles={
            **{n: r for n, r in ((time, "time"), (date, "date"), (fraction, "nanoseconds")) if n},
            **stream.roles,
        },
        origin={**stream.origin, "time_unit": unit},
        passed={**stream.passed, "without a time": cells.rows - int(stamps.count())},
    )
    return stream.take(~np.ma.getmaskarray(stamps)) if np.ma.is_masked(stamps) else stream


def _why_no_feature(stream: Stream, name: str) -> str | None:
    """Return why a column of text is left out. Beside the label, a class or terrain may be a condition."""
    heading, cells = stream.origin["headings"][name], stream.texts[name]
    if stream.stamps_ns is not None and tells_where_or_when(heading):
        return PLACE
    fewest = len(cells) / 10 if stream.columns else max(len(cells) / 10, _FEW_EVENTS)
    if stream.stamps_ns is not None and np.count_nonzero(cells != "") < fewest:
        return f"marks a few events{RESTORE}"
    if _ANY_ROLE.fullmatch(name) and not ("label" in stream.tags and _CONDITION.match(name)):
        return _NAMED_FOR_A_ROLE
    some = dict.fromkeys(cells[:: len(cells) // 1000 + 1].tolist())
    if why := why_no_category(heading, list(filter(None, map(plain_text, some))), stream.values(name)):
        return why + RESTORE
    return None


def _left_out(stream: Stream, kept: set[str]) -> dict[str, str]:
    left_out = {}
    headings, is_timed = stream.origin["headings"], stream.stamps_ns is not None
    empty = set(sifted(stream.columns, lambda table: np.isnan(table).all(axis=1)))
    for name in stream.columns:
        if name in empty and name not in stream.problems:
            left_out[name] = "empty"
        elif name in kept:
            continue
        elif _COUNTER.fullmatch(name):
            left_out[name] = ORDER
        elif is_timed and tells_where_or_when(headings[name]):
            left_out[name] = PLACE
        elif _ANY_ROLE.fullmatch(name):
            left_out[name] = _NAMED_FOR_A_ROLE
    return left_out | counters(
        stream.columns.keys() - left_out.keys(), stream.columns, kept, headings if is_timed else None
    )


def counters(
    names: set[str],
    columns: dict[str, np.ndarray],
    kept: set[str] | frozenset[str],
    headings: dict[str, str] | None,
) -> dict[str, str]:
    """Return those of `names` whose values are a clock's or a counter's.

    headings: given for timed readings. There an axis of a sensor may well rise evenly, as may its only value.
    """
    found = [
        name
        for name in may_tell_order(columns)
        if name in names
        and key(name) not in kept
        and not (headings and (is_axis(headings[name]) or len(names) == 1))
        and tells_order(columns[name], name)
    ]
    return dict.fromkeys(found, ORDER)
