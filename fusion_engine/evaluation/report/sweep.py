"""The page of a sweep."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations, islice
from pathlib import Path
from statistics import fmean

import numpy as np

from fusion_engine.evaluation.report.charts import (
    BAD,
    FINAL,
    PLAIN,
    Axis,
    Bar,
    Bars,
    Cell,
    HeatMap,
    Plot,
    Section,
    Series,
    Table,
)
from fusion_engine.evaluation.report.columns import (
    MOST_ROWS,
    TITLES,
    Column,
    judged_columns,
    results_table,
    score_columns,
    shown_results,
    spread_in_words,
)
from fusion_engine.evaluation.report.page import Page, Tile
from fusion_engine.evaluation.report.study import Result, Study
from fusion_engine.evaluation.report.verdict import findings, verdict

_MOST_MAPS, _MOST_DIFFERENCES = 3, 12


def write_sweep_report(path: str | Path, study: Study, pipeline: str = "") -> None:
    """Write the page of a sweep. pipeline: its settings as YAML."""
    shown = shown_results(study)
    caption = f"{spread_in_words(study)} Scores are on test rows unless named otherwise."
    if len(shown) < len(study.results):
        caption += f" Of {len(study.results):,} settings, these did best on validation rows."
    columns = [*validation_column(study), *score_columns(study, by_view=True)]
    sections = [
        _findings(study),
        *_heat_maps(study),
        *(_differences(study, shown, column) for column in judged_columns(study)[:_MOST_DIFFERENCES]),
        *_searches(study),
        Section("The settings", caption, [results_table(study, columns)], wide=True),
        *_corruptions(study, shown),
        _failures(study),
    ]
    summary = (*verdict(study), _tiles(study), sections, study.notes, study.generated)
    Page("Sweep", study.title, *summary, pipeline).write(path)


def validation_column(study: Study) -> list[Column]:
    """Return the score that chose, if the runs have it."""
    key = ("validation", study.metric)
    return [Column(f"validation {TITLES[study.metric]}", key)] if key in study.keys else []


def _findings(study: Study) -> Section | None:
    if not (lines := findings(study)):
        return None
    table = Table(["Comparison"], [[line] for line in lines], is_prose=True)
    return Section(
        "What differs", "On test rows. Scores that aren't named are within chance.", [table], wide=True
    )


def _tiles(study: Study) -> list[Tile]:
    failed = sum(len(result.errors) for result in study.results)
    tiles = [
        Tile(
            "Settings", f"{len(study.results):,}", f"{failed:,} trials failed" if failed else "all finished"
        ),
        Tile(f"{study.unit.capitalize()}s", str(study.repeats), "for each setting"),
    ]
    test = Column("", ("test", study.headline))
    named = {
        "Best on validation": study.best,
        "Baseline": None if study.baseline == study.best else study.baseline,
    }
    rows = {name: study.results[row] for name, row in named.items() if row is not None}
    return [Tile(f"{name}: test accuracy (%)", test.text(r), r.name) for name, r in rows.items()] + tiles


def _differences(study: Study, shown: list[Result], column: Column) -> Section | None:
    gaps = [(result.name, gap) for result in shown if (gap := study.difference(result, column.key))]
    if study.baseline is None or not (gaps and column.better):
        return None
    scale = column.scale
    bars = [
        Bar(name, scale * gap.mean, column.gap_text(gap), hue, (scale * gap.low, scale * gap.high))
        for name, gap in gaps
        for gain in [gap.is_clear * gap.mean * column.better]
        for hue in [PLAIN if not gain else "var(--good)" if gain > 0 else BAD]
    ]
    ends = [scale * end for _, gap in gaps for end in (gap.low, gap.high)]
    axis = Axis.around("points" if scale > 1 else "difference", [0, *ends])
    covered = "the choice of test rows" if study.splits else "the spread between seeds on these test rows"
    caption = (
        f"Paired by {study.unit}, with 95% intervals. Green is better, and grey ones hold zero. "
        f"They cover {covered}, and by chance one in twenty will miss."
    )
    title = f"Differences from {study.results[study.baseline].name} in {column.phrase}"
    return Section(title, caption, [Bars(bars, axis, mark=0)], wide=True)


def _heat_map(titles: tuple[str, str], means: Mapping[tuple[str, str], float], is_share: bool) -> HeatMap:
    rows, columns = (list(dict.fromkeys(names))[:MOST_ROWS] for names in zip(*means, strict=True))
    low, high = min(means.values()), max(means.values())
    cells = []
    for (row, column), mean in means.items():
        if row in rows and column in columns:
            shade = (mean - low if is_share else high - mean) / (high - low or 1)
            text = f"{100 * mean:.1f}" if is_share else f"{mean:.3f}"
            cells.append(Cell(rows.index(row), columns.index(column), shade, text, hint=text))
    return HeatMap(titles[0], rows, titles[1], columns, cells)


def _heat_maps(study: Study) -> list[Section]:
    sections = []
    for pair in islice(combinations(study.axes, 2), _MOST_MAPS):
        for key in ("validation", study.metric), ("test", study.headline):
            means = defaultdict(list)
            for result in study.results:
                if not result.is_rival and (spread := result.spread(key)):
                    means[result.labels[pair[0]], result.labels[pair[1]]].append(spread.mean)
            if means:
                chart = _heat_map(pair, {at: fmean(v) for at, v in means.items()}, key[1] != "nll")
                over = f"{study.unit}s" + (" and the other keys" if max(map(len, means.values())) > 1 else "")
                caption = f"Mean over {over}. The shades span the range of the figures, however small."
                sections.append(Section(f"{key[0].title()} {TITLES[key[1]]}", caption, [chart]))
    return sections


def _searches(study: Study) -> list[Section]:
    scored = [(r, spread.mean) for r in study.results if (spread := r.spread(("validation", study.metric)))]
    sections = []
    for key in study.searched if scored else ():
        x, y = np.array([(float(result.labels[key]), mean) for result, mean in scored]).T
        logarithmic = x.min() > 0 and x.max() > 50 * x.min()
        x = np.log10(x) if logarithmic else x
        across = Axis.around(f"log10 of {key}" if logarithmic else key, x)
        scores = Axis.around(f"Validation {TITLES[study.metric]}", y, shares=study.metric == "accuracy")
        plot = Plot(across, scores, [Series("draws", x, y, FINAL, "dots")])
        sections.append(
            Section(f"Search over {key}", f"Each dot is one draw, as its mean over {study.unit}s.", [plot])
        )
    return sections


def _corruptions(study: Study, shown: list[Result]) -> list[Section]:
    keys = [key for key in study.keys if key[0] == "corruptions"]
    means = {
        (key[1], result.name): spread.mean
        for result in shown
        for key in keys
        if key[2:] == (study.headline,) and (spread := result.spread(key))
    }
    if not means:
        return []
    views = dict.fromkeys(key[3] for key in keys if key[2] == "views")
    columns = [
        (f"{name}{suffix}", (*path, score))
        for suffix, score in (("", study.headline), (" F1", "macro_f1"))
        for name, path in [*((view, ("views", view)) for view in views), ("Fused", ())]
        if any(key[2:] == (*path, score) for key in keys)
    ]
    rows = [
        [result.name, name, *(Column("", ("corruptions", name, *path)).text(result) for _, path in columns)]
        for result in shown
        for name in dict.fromkeys(key[1] for key in keys)
    ]
    table = Table(["Setting", "Corruption", *(title for title, _ in columns)], rows[: 10 * MOST_ROWS])
    chart = _heat_map(("Corruption", "Setting"), means, True)
    return [
        Section("Under corruption", f"Mean test {TITLES[study.headline]}, in %.", [chart], wide=True),
        Section("The corruptions in figures", "Each view alone, and fused, in %.", [table], wide=True),
    ]


def _failures(study: Study) -> Section | None:
    rows = [[f"{r.name}, {study.unit} {n}: {error}"] for r in study.results for n, error in r.errors.items()]
    if not rows:
        return None
    caption = "A setting with a failed trial can't be named best. Resuming the sweep tries these again."
    return Section("Failed trials", caption, [Table(["Trial and cause"], rows[:MOST_ROWS])], wide=True)
