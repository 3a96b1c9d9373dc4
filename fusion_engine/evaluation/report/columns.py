"""A sweep's scores as the columns of a table, for the terminal, the page and LaTeX alike."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fusion_engine.evaluation.report.charts import Table
from fusion_engine.evaluation.report.study import Difference, Key, Result, Study, validation_merit

MOST_ROWS = 100
TITLES = {
    "accuracy": "accuracy",
    "ca": "clustering accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "error_auroc": "AUROC for errors",
    "unknown_auroc": "AUROC for unknowns",
    "mean_uncertainty": "mean uncertainty",
    **{name: name.upper() for name in ("auc", "ece", "nll", "nmi", "ari")},
}
_SHARES = ("accuracy", "ca", "balanced_accuracy", "macro_f1")
_USUAL = ("balanced_accuracy", "macro_f1", "auc", "ece", "nmi", "ari")
_BETTER = {"ece": -1, "nll": -1, "mean_uncertainty": 0}


@dataclass(frozen=True)
class Column:
    title: str
    key: Key

    @property
    def better(self) -> int:
        """1 if more is better, -1 if less is, and 0 if neither."""
        return _BETTER.get(self.key[-1], 1)

    @property
    def phrase(self) -> str:
        """Its name in a sentence."""
        return f"{TITLES[self.key[-1]]} under {self.title}" if self.key[0] == "corruptions" else self.title

    @property
    def scale(self) -> int:
        return 100 if self.key[-1] in _SHARES else 1

    def text(self, result: Result) -> str:
        spread = result.spread(self.key)
        return "–" if spread is None else spread.text(self.scale, 1 if self.scale > 1 else 3)

    def gap_text(self, gap: Difference | None) -> str:
        return "–" if gap is None else gap.text(self.scale, 2 if self.scale > 1 else 3)


def judged_columns(study: Study) -> list[Column]:
    """Return the test scores that the study asks about: by default, only its headline."""
    columns, known = [], study.keys
    for name in study.scores or (study.headline,):
        if name != "corruptions":
            columns.append(Column(TITLES[name], ("test", name)))
            continue
        keys = [k for k in known if k[0] == name and k[1] != "clean" and k[2:] == (study.headline,)]
        short = {key: key[1].partition(" (")[0] for key in keys}
        counts = Counter(short.values())
        columns += [Column((short[k] if counts[short[k]] == 1 else k[1]).replace("_", " "), k) for k in keys]
    return [column for column in columns if column.key in known]


def score_columns(study: Study, by_view: bool = False) -> list[Column]:
    """Return the test scores to show. Each view's own comes first if asked for, and in a clustering."""
    if study.scores:
        return judged_columns(study)
    keys = [k for k in study.keys if k[:2] == ("test", "views") and k[-1] == study.headline]
    views = [Column(k[2], k) for k in keys] if len(keys) > 1 and (by_view or study.headline == "ca") else []
    fused = [Column(f"fused {c.title}", c.key) if views else c for c in judged_columns(study)]
    usual = [Column(TITLES[name], ("test", name)) for name in _USUAL if ("test", name) in study.keys]
    return views + fused + usual


def shown_results(study: Study) -> list[Result]:
    """Return the rows in their own order; of a long table, those compared with and the best on validation."""
    merits = [validation_merit(result, study.metric) or (-np.inf, 0.0) for result in study.results]
    kept = [i in (study.baseline, study.focus) or r.is_rival for i, r in enumerate(study.results)]
    ranked = sorted(range(len(merits)), key=lambda i: (kept[i], merits[i]), reverse=True)
    return [study.results[i] for i in sorted(ranked[:MOST_ROWS])]


def results_table(study: Study, columns: list[Column]) -> Table:
    shown = shown_results(study)
    tuned = list(dict.fromkeys(key for result in shown for key in result.tuned))
    rows = [
        [
            result.name + (f" ({len(result.errors)} of {study.repeats} failed)" if result.errors else ""),
            *(result.tuned.get(key, "–") for key in tuned),
            *(column.text(result) for column in columns),
        ]
        for result in shown
    ]
    best = None if study.best is None else study.results[study.best]
    chosen = next((i for i, result in enumerate(shown) if result is best), None)
    return Table(["Setting", *short_keys(tuned), *map(_heading, columns)], rows, chosen)


def differences_table(study: Study) -> Table | None:
    """Return each row's differences from the baseline, if there are intervals for any."""
    columns, shown = judged_columns(study), shown_results(study)
    gaps = [(result.name, [study.difference(result, column.key) for column in columns]) for result in shown]
    rows = [[name, *map(Column.gap_text, columns, own)] for name, own in gaps if any(own)]
    if study.baseline is None or not rows:
        return None
    return Table([f"Minus {study.results[study.baseline].name}", *map(_heading, columns)], rows)


def spread_in_words(study: Study) -> str:
    """Say what a cell holds."""
    if study.splits:
        over = (
            f"Mean over {study.repeats} {study.unit}s ± half its 95% interval, corrected for their overlap."
        )
    else:
        over = f"Mean ± standard deviation over {study.repeats} seeds, on one set of test rows."
    return f"{over if study.repeats > 1 else 'One seed.'} Accuracies and F1 are in %."


def short_keys(keys: list[str]) -> list[str]:
    """Return the last word of each dotted key, or the whole key where two end alike."""
    words = [key.split(".")[-1] for key in keys]
    return [word if words.count(word) == 1 else key for word, key in zip(words, keys, strict=True)]


def _heading(column: Column) -> str:
    return column.title if "views" in column.key else column.title[0].upper() + column.title[1:]
