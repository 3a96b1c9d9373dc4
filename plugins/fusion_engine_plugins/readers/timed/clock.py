"""Turns a table's column of times into nanoseconds, without a float on the way."""

import numpy as np

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine_plugins.readers.timed.cells import Cells
from fusion_engine_plugins.readers.timed.options import TableOptions

UNIT_NS = {"days": 86400 * NS_PER_S, "h": 3600 * NS_PER_S, "min": 60 * NS_PER_S, "s": NS_PER_S}
UNIT_NS |= {"ms": 10**6, "us": 1000, "ns": 1}
UNIT_WORDS = {
    word: unit
    for unit, spellings in {
        "s": "s sec secs second seconds",
        "ms": "ms msec millis milliseconds",
        "us": "us μs usec micros microseconds",
        "ns": "ns nsec nanos nanoseconds",
        "min": "min minutes",
        "h": "h hours",
    }.items()
    for word in spellings.split()
}
_CLOCKS = (" %H:%M:%S.%n", " %H:%M:%S", " %H:%M", " %I:%M:%S.%n %p", " %I:%M:%S %p", " %I:%M %p", "")
_DAYS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_SPELLINGS = [[day + clock for clock in _CLOCKS] for day in _DAYS] + [[c.strip() for c in _CLOCKS[:-1]]]
_NUMBER = r"[+\-−]?[\d.,]+([eE][+\-]?\d+)?"


def read_times(
    cells: Cells, name: str, options: TableOptions, *, date: str | None = None, unit: str | None = None
) -> tuple[np.ma.MaskedArray, str | None]:
    """Return a column as int64 nanoseconds, masked where it is empty, and its unit if it holds numbers.

    date: a column of days, where this one has only the time of day. unit: of numbers that are no epoch.
    """
    text = cells.sql(name)
    numeric, given = cells.select([f"count_if(regexp_full_match({text}, '{_NUMBER}'))", f"count({text})"])
    if given[0] and 2 * numeric[0] >= given[0] and not options.time_format:
        stamps, unit = _from_numbers(cells, name, options.time_unit, unit)
    else:
        stamps, unit = _from_dates(cells, name, date, options.time_format), None
    if np.ma.is_masked(stamps):
        texts = cells.texts(name)
        for row in np.flatnonzero(stamps.mask).tolist():
            if texts[row].casefold() not in ("", "nan", "nat", "na", "n/a", "null"):
                raise DataError(
                    f'{cells.where(row, name)}: "{texts[row][:40]}" is no time between 1678 and 2261. '
                    "Mend or remove that row, or set time_format or time_unit."
                )
    return stamps, unit


def named_unit(name: str) -> str | None:
    return next((UNIT_WORDS[word] for word in name.split("_") if word in UNIT_WORDS), None)


def _from_numbers(
    cells: Cells, name: str, chosen: str | None, fallback: str | None
) -> tuple[np.ma.MaskedArray, str]:
    number = cells.number_sql(name)
    (rough,) = cells.select([f"try_cast({number} AS DOUBLE)"])
    unit = (
        chosen or named_unit(name) or _unit(np.ma.masked_invalid(rough).compressed(), fallback, cells, name)
    )
    # Whole and fractional parts go apart, since DuckDB's decimals overflow at 38 digits.
    exact = f"try_cast({number}::VARCHAR AS DECIMAL(38, 15))"
    whole, fraction = f"floor({exact})::HUGEINT", f"({exact} - floor({exact}))::DOUBLE"
    nanoseconds = f"{whole} * {UNIT_NS[unit]} + round({fraction} * {UNIT_NS[unit]})::HUGEINT"
    return np.ma.asarray(cells.select([f"try_cast({nanoseconds} AS BIGINT)"])[0]), unit


def _unit(times: np.ndarray, fallback: str | None, cells: Cells, name: str) -> str:
    """Return the unit in which `times` fall in our era, or else seconds, unless their steps belie that."""
    if not len(times):
        return "s"
    middle, distinct = np.median(times), np.unique(times)
    step = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 0.0
    for unit in ("s", "ms", "us", "ns"):
        seconds = UNIT_NS[unit] / NS_PER_S
        # Nanoseconds since a phone started can look like an epoch, but with hours between readings.
        if 6e8 < middle * seconds < 4e9 and (fallback or step * seconds <= 600 or step * seconds % 900 == 0):
            return unit
    counts_ticks = step > 1 and (distinct % 1 == 0).all()
    counts_days = 30_000 < middle < 70_000 and step < 1e-3
    if not fallback and (counts_ticks or counts_days or step > 4):
        rates_hz = {unit: NS_PER_S / (step * size) for unit, size in UNIT_NS.items()}
        raise AmbiguousError(
            f'{cells.path}: the times in "{name}" start at {times[0]:.15g} and step by {step:.3g}, which '
            "leaves their unit open.",
            {
                f"if a line comes every {1 / rate_hz:.3g} s": {"time_unit": unit}
                for unit, rate_hz in rates_hz.items()
                if 1e-6 < rate_hz < 1e6
            }
            | {"if it is no clock": {"time": "none"}},
        )
    return fallback or "s"


def _from_dates(cells: Cells, name: str, date: str | None, form: str | None) -> np.ma.MaskedArray:
    text = cells.sql(name)
    if date:
        has_no_day = f"regexp_matches({text}, '^\\d\\d?:')"
        text = f"CASE WHEN {has_no_day} THEN {cells.sql(date)} || ' ' || {text} ELSE {text} END"
    spelled = f"epoch_ns(try_cast(try_strptime({text}, ?) AS TIMESTAMP_NS))"
    if form:
        # Whole seconds are often written without their fraction.
        return np.ma.asarray(
            cells.select(
                [spelled],
                [[form, form.replace(".%n", ""), form.replace("%S", "%S.%n", "." not in form[-4:])]],
            )[0]
        )
    # Only the type that stops at microseconds heeds a time zone.
    zoned, fine = (f"try_cast({text} AS {kind})" for kind in ("TIMESTAMPTZ", "TIMESTAMP_NS"))
    nanoseconds = f"epoch_us({zoned})::HUGEINT * 1000 + coalesce(epoch_ns({fine}) % 1000, 0)"
    year_first = f"CASE WHEN regexp_matches({text}, '^\\d{{4}}') THEN try_cast({nanoseconds} AS BIGINT) END"
    best = np.ma.asarray(cells.select([year_first])[0])
    if 2 * best.count() > cells.rows:
        return best
    readings = [best, *(np.ma.asarray(cells.select([spelled], [forms])[0]) for forms in _SPELLINGS)]
    most = max(reading.count() for reading in readings)
    best, *rivals = (reading for reading in readings if reading.count() == most)
    if any((rival != best).filled(False).any() for rival in rivals):
        fitting = [forms for forms, r in zip(_SPELLINGS, readings[1:], strict=True) if r.count() == most]
        choices = {
            f"if the {'day' if forms[0][1] == 'd' else 'month'} is first": {
                "time_format": max(forms, key=lambda form: np.ma.count(cells.select([spelled], [[form]])[0]))
            }
            for forms in fitting
        }
        raise AmbiguousError(
            f'{cells.path}: in "{name}", dates like "{cells.texts(date or name)[0]}" may have the day or '
            "the month first.",
            choices,
        )
    return _past_midnight(best) if best is readings[-1] else best


def _past_midnight(stamps: np.ma.MaskedArray) -> np.ma.MaskedArray:
    day = UNIT_NS["days"]
    times = stamps.compressed() % day
    stamps[~np.ma.getmaskarray(stamps)] = times + day * np.cumsum(np.diff(times, prepend=0) < -day // 2)
    return stamps
