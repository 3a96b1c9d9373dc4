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
from fusion_engine.evaluation.report.page import Page, Tile
from fusion_engine.evaluation.report.study import Key, Result, Study, validation_merit

MOST_ROWS = 100
_MOST_MAPS = 3
_TITLES = {"accuracy": "accuracy", "ca": "clustering accuracy", "nll": "NLL", "macro_f1": "macro F1"}
_PLAIN_NUMBERS = ("nll", "ece", "nmi", "ari", "mean_uncertainty")


def write_sweep_report(path: str | Path, study: Study, pipeline: str = "") -> None:
    """Write the page of a sweep. pipeline: its settings as YAML."""
    shown = shown_results(study)
    caption = (
        "Mean ± standard deviation over seeds. Accuracies are in %, on test rows unless named otherwise."
    )
    if len(shown) < len(study.results):
        caption += f" Of {len(study.results):,} settings, these did best on validation rows."
    sections = [
        *_heat_maps(study),
        _differences(study, shown),
        *_searches(study),
        Section("The settings", caption, [results_table(study)], wide=True),
        *_corruptions(study, shown),
        _failures(study),
    ]
    summary = (*verdict(study), _tiles(study), sections, study.notes, study.generated)
    Page("Sweep", study.title, *summary, pipeline).write(path)


def verdict(study: Study) -> tuple[str, str]:
    """Return the outcome in a sentence, and how it stands against the baseline."""
    if study.best is None:
        return f"{len(study.results):,} settings were run, and none is named best.", ""
    best, test = study.results[study.best], ("test", study.headline)
    score = f"Its test {_TITLES[study.headline]} is {_text(best, test)}%. " if best.spread(test) else ""
    return f"Best on validation rows: {best.name}.", f"{score}{_standing(study, best)}".strip()


def _standing(study: Study, best: Result) -> str:
    if study.baseline is None or len(study.results) == 1:
        return ""
    if study.best == study.baseline:
        return "That is the baseline: no other setting did better on validation rows."
    if (difference := study.difference(best)) is None:
        return "It takes two seeds or more to tell a difference from chance."
    return (
        f"Against {study.results[study.baseline].name} that is {difference.text} points, "
        f"{'beyond' if difference.is_clear else 'within'} the spread between seeds."
    )


def shown_results(study: Study) -> list[Result]:
    """Return the rows in their own order; of a long table, the baseline and the best on validation."""
    merits = [validation_merit(result, study.metric) or (-np.inf, 0.0) for result in study.results]
    ranked = sorted(range(len(merits)), key=lambda i: (i == study.baseline, merits[i]), reverse=True)
    return [study.results[i] for i in sorted(ranked[:MOST_ROWS])]


def results_table(study: Study, brief: bool = False) -> Table:
    """Return the table of settings. A brief one has only what fits in a terminal."""
    shown, known = shown_results(study), study.keys
    columns: list[tuple[str, Key]] = [(f"Validation {_TITLES[study.metric]}", ("validation", study.metric))]
    if not brief:
        columns += [(k[2], k) for k in known if k[:2] == ("test", "views") and k[-1] == study.headline]
    columns.append((f"Test {_TITLES[study.headline]}", ("test", study.headline)))
    if not brief:
        columns += [(_TITLES.get(s, s.upper()), ("test", s)) for s in ("macro_f1", "ece", "nmi", "ari")]
    columns = [(title, key) for title, key in columns if key in known]
    tuned = list(shown[0].tuned)
    rows = [
        [
            result.name + (f" ({len(result.errors)} of {len(study.seeds)} failed)" if result.errors else ""),
            *result.tuned.values(),
            *(_text(result, key) for _, key in columns),
        ]
        for result in shown
    ]
    best = None if study.best is None else study.results[study.best]
    chosen = next((i for i, result in enumerate(shown) if result is best), None)
    return Table(["Setting", *(key.split(".")[-1] for key in tuned), *(t for t, _ in columns)], rows, chosen)


def _text(result: Result, key: Key) -> str:
    if (spread := result.spread(key)) is None:
        return "–"
    return spread.text(1, 3) if key[-1] in _PLAIN_NUMBERS else spread.text()


def _tiles(study: Study) -> list[Tile]:
    failed = sum(len(result.errors) for result in study.results)
    tiles = [
        Tile(
            "Settings", f"{len(study.results):,}", f"{failed:,} trials failed" if failed else "all finished"
        ),
        Tile("Seeds", str(len(study.seeds)), "for each setting"),
    ]
    test = ("test", study.headline)
    named = {"Best": study.best, "Baseline": None if study.baseline == study.best else study.baseline}
    rows = {name: study.results[row] for name, row in named.items() if row is not None}
    return [Tile(f"{name}, on test rows (%)", _text(r, test), r.name) for name, r in rows.items()] + tiles


def _differences(study: Study, shown: list[Result]) -> Section | None:
    gaps = [(result.name, gap) for result in shown if (gap := study.difference(result))]
    if study.baseline is None or not gaps:
        return None
    bars = [
        Bar(name, 100 * gap.mean, gap.text, hue, (100 * gap.low, 100 * gap.high))
        for name, gap in gaps
        for hue in [PLAIN if not gap.is_clear else "var(--good)" if gap.mean > 0 else BAD]
    ]
    axis = Axis.around("points", [0, *(100 * end for _, gap in gaps for end in gap)])
    caption = (
        f"Test {_TITLES[study.headline]}, paired by seed, with 95% intervals. Grey ones hold zero. "
        "They cover the spread between seeds on these test rows, and by chance one in twenty will miss."
    )
    title = f"Differences from {study.results[study.baseline].name}"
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
                if spread := result.spread(key):
                    means[result.labels[pair[0]], result.labels[pair[1]]].append(spread.mean)
            if means:
                chart = _heat_map(pair, {at: fmean(v) for at, v in means.items()}, key[1] != "nll")
                over = "seeds and the other keys" if max(map(len, means.values())) > 1 else "seeds"
                caption = f"Mean over {over}. The shades span the range of the figures, however small."
                sections.append(Section(f"{key[0].title()} {_TITLES[key[1]]}", caption, [chart]))
    return sections


def _searches(study: Study) -> list[Section]:
    scored = [(r, spread.mean) for r in study.results if (spread := r.spread(("validation", study.metric)))]
    sections = []
    for key in study.searched if scored else ():
        x, y = np.array([(float(result.labels[key]), mean) for result, mean in scored]).T
        logarithmic = x.min() > 0 and x.max() > 50 * x.min()
        x = np.log10(x) if logarithmic else x
        across = Axis.around(f"log10 of {key}" if logarithmic else key, x)
        scores = Axis.around(f"Validation {_TITLES[study.metric]}", y, shares=study.metric == "accuracy")
        plot = Plot(across, scores, [Series("draws", x, y, FINAL, "dots")])
        sections.append(
            Section(f"Search over {key}", "Each dot is one draw, as its mean over seeds.", [plot])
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
        [result.name, name, *(_text(result, ("corruptions", name, *path)) for _, path in columns)]
        for result in shown
        for name in dict.fromkeys(key[1] for key in keys)
    ]
    table = Table(["Setting", "Corruption", *(title for title, _ in columns)], rows[: 10 * MOST_ROWS])
    chart = _heat_map(("Corruption", "Setting"), means, True)
    return [
        Section("Under corruption", f"Mean test {_TITLES[study.headline]}, in %.", [chart], wide=True),
        Section("The corruptions in figures", "Each view alone, and fused, in %.", [table], wide=True),
    ]


def _failures(study: Study) -> Section | None:
    rows = [[f"{r.name}, seed {seed}: {error}"] for r in study.results for seed, error in r.errors.items()]
    if not rows:
        return None
    caption = "A setting with a failed trial can't be named best. Resuming the sweep tries these again."
    return Section("Failed trials", caption, [Table(["Trial and cause"], rows[:MOST_ROWS])], wide=True)
