"""The monitor's page: which recordings changed, in which sensor, since when and how."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from fusion_engine.basics.baseline import WAYS
from fusion_engine.basics.errors import listed
from fusion_engine.basics.health import Change
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.dataset import Dataset
from fusion_engine.evaluation.report import charts
from fusion_engine.evaluation.report.charts import Axis, Cell, HeatMap, Plot, Section, Series, Table, percent
from fusion_engine.evaluation.report.page import Page, Tile
from fusion_engine.evaluation.report.samples import highest, thumbnails
from fusion_engine.model.monitoring import Inspection

WHOLE = "all in use"
_IN_THE_MAP, _PLOTTED, _PLOTS_EACH, _POINTS, _LISTED = 40, 6, 3, 300, 60


def write_health_page(path: Path, title: str, found: Inspection, data: Dataset, notes: Sequence[str]) -> None:
    health, answers = found.health, found.answers
    peaks = np.array([np.fmax.reduce(found.departure[rows].clip(0)) for rows in found.rows])
    # A recording that lacks a sensor comes right after those that changed.
    concern = np.fmax.reduce(peaks, 1, initial=0).clip(list(map(bool, found.left_out)))
    worst = highest(concern, len(peaks))
    plotted = worst[: int(np.clip(np.sum(concern >= 1), 1, _PLOTTED))]
    left_out = _left_out(found)
    tiles = [
        Tile("Changed", f"{health.changed.sum():,} of {len(health.groups):,}", "recordings"),
        Tile("Sensors left out", f"{len(left_out):,} of {len(health.views):,}", listed(left_out, 3)),
        Tile("Abstained on", percent(answers.abstain.mean()), f"of {len(answers):,} samples"),
    ]
    # Where a sensor is left out, the novelty is that of the rest, and would pass for a sign of health.
    if answers.novelty.any() and not left_out:
        usual = "0.5 or less on data like the training data"
        tiles.append(Tile("Mean novelty", f"{answers.novelty.mean():.2f}", usual))
    sections = [
        _changes(found, data),
        _overview(found, peaks, worst[:_IN_THE_MAP]),
        *(_along_time(found, data, group, peaks[group]) for group in plotted),
        _to_label(found, data),
    ]
    detail = (
        caveat(found) or "Each recording is held against the training data, class by class, without labels."
    )
    generated = bool(data.info.get("generated"))
    Page("Monitor", title, verdict(found), detail, tiles, sections, notes, generated).write(path)


def verdict(found: Inspection) -> str:
    health, count = found.health, int(found.health.changed.sum())
    if not count:
        missing = [view for view, statuses in _left_out(found).items() if "missing" in statuses]
        if missing:
            return f"No change was found, but readings of {listed(missing, 5)} are missing."
        return "Nothing has changed."
    which = "The recording" if len(health.groups) == 1 else f"{count:,} of {len(health.groups):,} recordings"
    blamed = [name for name, groups in health.views.items() if groups.any()]
    return f"{which} changed" + (f", in {listed(blamed, 5)}." if blamed else ", though no one sensor did.")


def caveat(found: Inspection) -> str:
    """Say which sensors the answers did without, if any."""
    parts = []
    for view, statuses in _left_out(found).items():
        share = percent(np.mean(found.answers.status[view] != "ok"))
        names = found.health.groups[[view in own for own in found.left_out]]
        where = f", notably in {listed(names, 3)}" if len(names) < len(found.rows) else ""
        parts.append(f"{view} ({' or '.join(statuses)} in {share} of the rows{where})")
    warning = "Novelty and abstentions speak only for the sensors in use."
    return f"The answers leave out {listed(parts, 5)}. {warning}" if parts else ""


def _left_out(found: Inspection) -> dict[str, list[str]]:
    """Return the views that were left out of any recording, with their statuses."""
    statuses = {
        view: {own[view].status for own in found.left_out if view in own} for view in found.health.views
    }
    return {view: sorted(own) for view, own in statuses.items() if own}


def change_rows(found: Inspection, data: Dataset) -> list[list[str]]:
    """Return the recording, view, start, end and description of each view's greatest change."""
    table = []
    for name, rows, changes in zip(found.health.groups, found.rows, found.health.changes, strict=True):
        by_view: dict[str | None, list[Change]] = {}
        for change in changes:
            by_view.setdefault(change.view, []).append(change)
        for view, (greatest, *others) in by_view.items():
            what = str(greatest) + (f"; also its {listed(c.way for c in others)}" if others else "")
            moments = (_moment(data, rows, row) for row in (greatest.since_row, greatest.until_row))
            table.append([str(name), WHOLE if view is None else view, *moments, what])
    return table


def _moment(data: Dataset, rows: np.ndarray, row: int | None) -> str:
    """Name a row of a recording by its number, and by its time since its sequence began."""
    if row is None:
        return "the end"
    if data.stamp_ns is None:
        return f"row {row}"
    own = rows if data.sequence is None else rows[data.sequence[rows] == data.sequence[row]]
    within = "" if data.sequence is None or len(own) == len(rows) else f" into sequence {data.sequence[row]}"
    return f"{(data.stamp_ns[row] - data.stamp_ns[own[0]]) / NS_PER_S:,.1f} s{within} (row {row})"


def _changes(found: Inspection, data: Dataset) -> Section | None:
    if not (rows := change_rows(found, data)):
        return None
    caption = f"The first {_LISTED} of {len(rows):,}; the JSON file has all." if len(rows) > _LISTED else ""
    table = Table(["Recording", "Sensor", "Since", "Until", "What"], rows[:_LISTED], is_prose=True)
    return Section("What changed", caption, [table], wide=True)


def _overview(found: Inspection, peaks: np.ndarray, groups: np.ndarray) -> Section:
    shown = [at for at, (_, way) in enumerate(found.watched) if way != "stuck" or (peaks[:, at] > 0).any()]
    if len(shown) > _IN_THE_MAP:
        shown = sorted(highest(np.fmax.reduce(peaks, initial=0), _IN_THE_MAP))
    cells = [
        Cell(
            row,
            column,
            min(peak / 2, 1) if peak > 1 else peak / 3,
            f"{peak:.1f}",
            charts.BAD if peak > 1 else charts.FINAL,
        )
        for row, own in enumerate(peaks[groups][:, shown].T.tolist())
        for column, peak in enumerate(own)
        if not np.isnan(peak)
    ]
    rows = [f"{view or WHOLE}: {way}" for view, way in (found.watched[at] for at in shown)]
    chart = HeatMap("Sensor and way", rows, "Recording", list(map(str, found.health.groups[groups])), cells)
    caption = (
        "The furthest that each moved, where 1 is as far as healthy recordings may. The worst come first."
    )
    if len(cells) < len(rows) * len(groups):
        caption += " A blank could not be measured: the sensor was missing or stuck."
    return Section("How far from training", caption, [chart], wide=True)


def _along_time(found: Inspection, data: Dataset, group: int, peaks: np.ndarray) -> Section:
    rows, left_out = found.rows[group], found.left_out[group]
    times, unit = np.arange(len(rows), dtype=float), "Rows"
    if data.stamp_ns is not None and np.ptp(data.stamp_ns[rows]) > 0:
        gaps = np.diff(data.stamp_ns[rows]) / NS_PER_S
        follows = True if data.sequence is None else data.sequence[rows[1:]] == data.sequence[rows[:-1]]
        times = np.append(0, np.where(follows, gaps, np.median(abs(gaps))).cumsum())
        unit = "Seconds" if np.all(follows) else "Seconds, sequence after sequence"
    starts = np.arange(0, len(rows), len(rows) // _POINTS + 1)
    departure = np.fmax.reduceat(found.departure[rows], starts).clip(0)
    x, y = (
        Axis(unit, 0, max(times[-1], 1e-3)),
        Axis("Departure; 1 is the limit", 0, 1.1 * np.fmax.reduce(peaks, initial=1.1)),
    )
    lines: dict[str | None, list[Series]] = {}
    for (view, way), own, peak in zip(found.watched, departure.T, peaks, strict=True):
        if peak > 0 or (peak == 0 and way != "stuck"):
            # A line would bridge the rows where nothing was measured.
            style: Literal["dots", "line"] = "dots" if np.isnan(own).any() else "line"
            lines.setdefault(view, []).append(
                Series(way, times[starts], own, charts.colour(WAYS.index(way)), style)
            )
    limit = Series("limit", [x.low, x.high], [1, 1], charts.PLAIN, "dashes")
    moved = sorted(lines, key=lambda view: -np.nanmax([series.y for series in lines[view]]))
    plots = [Plot(x, y, [*lines[view], limit], title=view or WHOLE) for view in moved[:_PLOTS_EACH]]
    caption = "The sensors that moved most." if found.health.changed[group] else "No sensor passed a limit."
    if left_out:
        parts = (
            f"{view} ({own.status} in {percent(own.share)} of the rows)" for view, own in left_out.items()
        )
        caption += f" Its answers leave out {listed(parts, 5)}."
    return Section(f"Recording {found.health.groups[group]}", caption, plots, wide=True)


def _to_label(found: Inspection, data: Dataset) -> Section | None:
    answers, rows = found.answers, found.health.to_label[:_LISTED]
    if not len(rows):
        return None
    caption = "Doubtful or novel, and unlike each other. Label them in to_label.csv, and give that to update."
    owner = np.empty(len(data), int)
    for group, own in enumerate(found.rows):
        owner[own] = group
    header = ["Recording", "When", "Guess", "Uncertainty", "Novelty"]
    lines = [
        [
            str(found.health.groups[owner[row]]),
            _moment(data, found.rows[owner[row]], row),
            str(answers.label[row]),
            *(f"{score[row]:.2f}" for score in (answers.uncertainty, answers.novelty)),
        ]
        for row in rows.tolist()
    ]
    chart: charts.Chart = Table(header, lines, is_prose=True)
    if any(view.spec.is_image for view in data.views.values()):
        facts = (list(zip(header, line, strict=True)) for line in lines)
        pairs = zip(rows.tolist(), facts, strict=True)
        chart = charts.Gallery(
            [charts.Sample(f"Row {row}", thumbnails(data, row), own) for row, own in pairs]
        )
    return Section("Most worth labelling", caption, [chart], wide=True)
