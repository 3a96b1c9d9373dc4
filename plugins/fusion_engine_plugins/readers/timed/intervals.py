"""Places labelled intervals on their recordings, in the one unit and on the one clock in which they fit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine_plugins.readers.timed.cells import Cells
from fusion_engine_plugins.readers.timed.clock import UNIT_NS, named_unit, read_times
from fusion_engine_plugins.readers.timed.labels import Track
from fusion_engine_plugins.readers.timed.options import RecordingOptions, TableOptions
from fusion_engine_plugins.readers.timed.streams import CALENDAR_NS

_SEXAGESIMAL = re.compile(r"(\d+):([0-5]?\d)(?::([0-5]?\d))?([.,]\d+)?")
_ROUNDING_NS = 1000
_NEVER = np.iinfo(np.int64).max
# People round an interval's ends outwards, by up to this share of the recording or this many seconds.
_SLACK_SHARE, _SLACK_S = 0.1, 2


@dataclass(frozen=True)
class Span:
    """When a recording ran. unit: that of its column of times, if that holds numbers."""

    first_ns: int
    last_ns: int
    unit: str | None = None


@dataclass(frozen=True)
class Times:
    """A column of starts or ends. Each cell is a stamp on the calendar, or a number of `units`, or neither.

    units: those that the numbers may be in; None for seconds or the recording's own.
    """

    calendar_ns: list[int | None]
    numbers: list[float | None]
    units: tuple[str, ...] | None

    def after(self, lengths: "Times") -> "Times":
        """Return the ends of intervals that start at these times."""
        unit, own_unit = ((times.units or self.units or ("s",))[0] for times in (lengths, self))
        lengths_ns = [None if n is None else round(n * UNIT_NS[unit]) for n in lengths.numbers]
        return Times(
            [
                None if a is None or n is None else a + n
                for a, n in zip(self.calendar_ns, lengths_ns, strict=True)
            ],
            [
                None if a is None or n is None else a + n / UNIT_NS[own_unit]
                for a, n in zip(self.numbers, lengths_ns, strict=True)
            ],
            self.units,
        )


def read_interval_times(cells: Cells, name: str, options: TableOptions) -> Times:
    texts = cells.texts(name)
    if any(clocks := [_SEXAGESIMAL.fullmatch(text) for text in texts]):
        numbers = [
            _seconds(clock) if clock else _number(cells, name, row, texts[row])
            for row, clock in enumerate(clocks)
        ]
        # 1:30 is minutes and seconds, or hours and minutes.
        is_short = not any(clock and (clock[3] or clock[4]) for clock in clocks)
        return Times([None] * len(texts), numbers, ("s", "min") if is_short else ("s",))
    read, _, _ = cells.read([name])
    values = read.get(name, np.full(len(texts), np.inf))
    # Anything from a billion up may be an epoch; `_interval` tries it in the recording's own unit as well.
    calendar: list[int | None] = [None] * len(texts)
    if name not in read or (values > 6e8).any():
        stamps = read_times(cells, name, options, unit="ns")[0].tolist()
        calendar = [
            stamp if stamp is not None and (name not in read or stamp > CALENDAR_NS) else None
            for stamp in stamps
        ]
    elif np.isnan(values).any():
        for row in np.flatnonzero(np.isnan(values)).tolist():
            _number(cells, name, row, texts[row])
    unit = named_unit(name)
    return Times(
        calendar,
        [value if np.isfinite(value) else None for value in values.tolist()],
        (unit and (unit,)) or None,
    )


def _seconds(clock: re.Match[str]) -> float:
    whole = [int(part) for part in clock.groups()[:3] if part]
    return sum(part * 60**place for place, part in enumerate(reversed(whole))) + float(
        (clock[4] or "0").replace(",", ".")
    )


def _number(cells: Cells, name: str, row: int, text: str) -> float | None:
    try:
        return (
            float(text.replace(",", ".")) if text.casefold() not in ("", "nan", "na", "n/a", "end") else None
        )
    except ValueError as error:
        raise DataError(
            f'{cells.where(row, name)}: "{text[:40]}" is no time. Write seconds, or m:ss.'
        ) from error


def place_intervals(
    path: Path,
    times: Mapping[str, Times],
    labels: np.ndarray,
    rows: Mapping[str, list[int]],
    spans: Mapping[str, Span],
    options: RecordingOptions,
) -> dict[str, Track]:
    """Return each recording's labels in time. `times` has the table's start, its end, or both."""
    if untimed := [name for name in rows if name not in spans]:
        raise DataError(f"{path} gives intervals, but {untimed[0]} has no times. Set time, or rate_hz.")
    for start, end in (
        zip(times["start"].numbers, times["end"].numbers, strict=True) if len(times) > 1 else ()
    ):
        if start is not None and end is not None and end <= start:
            raise DataError(
                f"{path}: an interval from {start:g} ends at {end:g}. The end must be after the start."
            )
    stated = [column.units for column in times.values() if column.units]
    own_units = sorted({spans[name].unit or "s" for name in rows} - {"s"})
    units = [options.label_unit] if options.label_unit else max(stated, key=len, default=("s", *own_units))
    readings: dict[tuple[str, str], dict[str, np.ndarray]] = {}
    for clock in [options.label_clock] if options.label_clock else ("start", "own"):
        for unit in units:
            readings[clock, unit] = {
                name: np.array([_interval(times, row, spans[name], clock, unit) for row in own], np.int64)
                for name, own in rows.items()
            }
    chosen = _the_one_that_fits(path, readings, spans, is_stated=bool(options.label_clock))
    return {name: _track(path, name, chosen[name], labels[own], "end" in times) for name, own in rows.items()}


def _interval(times: Mapping[str, Times], row: int, span: Span, clock: str, unit: str) -> list[int]:
    ends = []
    for part, otherwise in (("start", span.first_ns), ("end", _NEVER)):
        stamp, number = (
            (times[part].calendar_ns[row], times[part].numbers[row]) if part in times else (None, None)
        )
        # A phone's nanoseconds since it started can look like an epoch in another unit.
        if number is not None and (stamp is None or span.first_ns < CALENDAR_NS):
            midnight = span.first_ns - span.first_ns % UNIT_NS["days"] if span.first_ns > CALENDAR_NS else 0
            stamp = (span.first_ns if clock == "start" else midnight) + round(number * UNIT_NS[unit])
        ends.append(otherwise if stamp is None else max(-_NEVER, min(stamp, _NEVER - 1)))
    return ends


def _the_one_that_fits(
    path: Path,
    readings: dict[tuple[str, str], dict[str, np.ndarray]],
    spans: Mapping[str, Span],
    is_stated: bool,
) -> dict[str, np.ndarray]:
    """Return the reading under which the intervals lie on the recordings, or refuse if none or several do."""
    covered, aligned, misfits = {}, {}, dict[tuple[str, str], tuple[str, float, float, float]]()
    for way, placed in readings.items():
        covered[way], aligned[way] = 0.0, 0
        for name, intervals in placed.items():
            length = (spans[name].last_ns - spans[name].first_ns) / NS_PER_S
            seconds = (intervals.astype(np.float64) - spans[name].first_ns) / NS_PER_S
            seconds[intervals == _NEVER] = length
            slack = np.inf if is_stated else max(_SLACK_S, _SLACK_SHARE * length)
            inside = np.diff(seconds.clip(0, length)).sum()
            if (
                seconds.min() < -slack
                or seconds.max() > length + slack
                or (length and inside <= 0 and np.diff(seconds).min() > 0)
            ):
                misfits.setdefault(way, (name, seconds.min(), seconds.max(), length))
            covered[way] += inside
            aligned[way] += int(abs(seconds.min()) < 0.01) + int(abs(seconds.max() - length) < 1)
    fitting = [way for way in readings if way not in misfits]
    if not fitting:
        name, first, last, length = next(iter(misfits.values()))
        cause = f'{path}: intervals run from {first:g} to {last:g} s, but "{name}" lasts {length:g} s.'
        if is_stated:
            raise DataError(f"{cause} Mend them, or check label_clock and label_unit.")
        choices = _choices([way for way in readings if covered[way] > 0])
        raise (
            AmbiguousError(f"{cause} Mend them, or have them cut to fit.", choices)
            if choices
            else DataError(f"{cause} Mend them.")
        )
    # In too small a unit any intervals fit, but they label next to nothing.
    fitting = [way for way in fitting if covered[way] >= max(map(covered.__getitem__, fitting)) / 30]
    fitting = [way for way in fitting if aligned[way] == max(map(aligned.__getitem__, fitting))]
    best = readings[fitting[0]]
    for way in fitting[1:]:
        if any(np.abs(readings[way][name].astype(float) - best[name]).max() > NS_PER_S / 2 for name in best):
            raise AmbiguousError(
                f"{path}: the intervals fit the recordings in more than one way.", _choices(fitting)
            )
    return best


def _choices(ways: list[tuple[str, str]]) -> dict[str, dict[str, str]]:
    clocks = {"start": "from each recording's start", "own": "on the recording's own clock"}
    return {
        f"if they count {unit} {clocks[clock]}": {"label_clock": clock, "label_unit": unit}
        for clock, unit in ways
    }


def _track(path: Path, name: str, intervals: np.ndarray, labels: np.ndarray, has_ends: bool) -> Track:
    spells = sorted(zip(*intervals.T.tolist(), labels, strict=True))
    if not has_ends:
        return Track(
            np.array([spell[0] for spell in spells]), np.array([spell[2] for spell in spells], object)
        )
    stamps, held = [spells[0][0]], [""]
    for start, end, label in spells:
        if end <= start:
            raise DataError(
                f'{path}: an interval of "{label}" in "{name}" must have its end after the start.'
            )
        if start >= stamps[-1] - _ROUNDING_NS:
            stamps += [max(start, stamps[-1]), end]
            held += [label, ""]
        elif label == held[-2]:
            stamps[-1] = max(stamps[-1], end)
        else:
            raise DataError(f'{path}: "{held[-2]}" and "{label}" overlap in "{name}". Mend one.')
    count = len(stamps) - (stamps[-1] == _NEVER)
    return Track(np.array(stamps[:count]), np.array(held[:count], dtype=object))
