"""What a sweep found, in plain words."""

from fusion_engine.basics.errors import listed
from fusion_engine.evaluation.report.columns import TITLES, Column, judged_columns, shown_results
from fusion_engine.evaluation.report.study import Result, Study, beyond_chance


def verdict(study: Study) -> tuple[str, str]:
    """Return the outcome in a sentence, and what else there is to say of it."""
    if study.focus is not None and (focus := study.results[study.focus]).errors:
        failed = f"{len(focus.errors)} of {study.repeats} {study.unit}s"
        return f"{focus.name} failed in {failed}, so there is no verdict.", next(iter(focus.errors.values()))
    if study.scores and (pairs := _pairs(study)):
        return _on_all_scores(study, pairs)
    if study.best is None:
        return f"{len(study.results):,} settings were run, and none is named best.", ""
    best, test = study.results[study.best], Column(TITLES[study.headline], ("test", study.headline))
    score = f"Its test {test.title} is {test.text(best)}%. " if best.spread(test.key) else ""
    return f"Best on validation rows: {best.name}.", f"{score}{_standing(study, best, test)}".strip()


def findings(study: Study) -> list[str]:
    """Return a sentence for each comparison of a study that lists its scores."""
    if not study.scores:
        return []
    return [
        f"{ours.name} against {theirs.name}: {_finding(study, ours, theirs)}."
        for ours, theirs in _pairs(study)
    ]


def _pairs(study: Study) -> list[tuple[Result, Result]]:
    """Return each row with the baseline, and then any focus with each other row."""
    if study.baseline is None:
        return []
    baseline = study.results[study.baseline]
    others = [result for result in shown_results(study) if result is not baseline]
    pairs = [] if study.focus == study.baseline else [(result, baseline) for result in others]
    if study.focus is not None:
        focus = study.results[study.focus]
        pairs += [(focus, other) for other in others if other is not focus]
    return [(a, b) for a, b in pairs if any(a.minus(b, column.key) for column in judged_columns(study))]


def _clear(study: Study, ours: Result, theirs: Result) -> dict[str, list[Column]]:
    """Return the scores in which `ours` is "better", and "worse", beyond chance."""
    gaps = {c: gap for c in judged_columns(study) if c.better and (gap := ours.minus(theirs, c.key))}
    found: dict[str, list[Column]] = {"better": [], "worse": []}
    for (column, gap), is_clear in zip(gaps.items(), beyond_chance(list(gaps.values())), strict=True):
        # What is too small to show in the table is no finding.
        if is_clear and abs(gap.mean) >= 0.0005:
            found["better" if gap.mean * column.better > 0 else "worse"].append(column)
    return {way: columns for way, columns in found.items() if columns}


def _finding(study: Study, ours: Result, theirs: Result) -> str:
    parts = [
        f"{way} in " + ", ".join(f"{c.phrase} by {_size(c, ours, theirs)}" for c in columns)
        for way, columns in _clear(study, ours, theirs).items()
    ]
    return "; ".join(parts) or "nothing differs beyond chance"


def _size(column: Column, ours: Result, theirs: Result) -> str:
    gap = ours.minus(theirs, column.key)
    assert gap is not None
    return f"{100 * abs(gap.mean):.2f} points" if column.scale > 1 else f"{abs(gap.mean):.3f}"


def _on_all_scores(study: Study, pairs: list[tuple[Result, Result]]) -> tuple[str, str]:
    count = sum(bool(column.better) for column in judged_columns(study))
    detail = (
        f"Each comparison allows for looking at {count} scores (Holm), so it is stricter than one interval."
    )
    detail = detail if count > 1 else ""
    focus = None if study.focus is None else study.results[study.focus]
    own = [(theirs.name, _clear(study, ours, theirs)) for ours, theirs in pairs if ours is focus]
    if focus is None or not own:
        baseline = pairs[0][1]
        differing = [a.name for a, b in pairs if b is baseline and _clear(study, a, b)]
        if not differing:
            return f"Nothing differs from {baseline.name} beyond chance.", detail
        return f"Different from {baseline.name} beyond chance: {_quoted(differing)}.", detail
    ways = {
        ("better",): "does better than",
        ("worse",): "does worse than",
        ("better", "worse"): "does both better and worse than",
        (): "can't be told from",
    }
    groups = {words: [name for name, clear in own if tuple(clear) == way] for way, words in ways.items()}
    said = [f"{words} {_quoted(names)}" for words, names in groups.items() if names]
    return f"{focus.name} {'; and '.join(said)}.", detail


def _quoted(names: list[str]) -> str:
    return listed(f'"{name}"' for name in names)


def _standing(study: Study, best: Result, test: Column) -> str:
    settings = sum(not result.is_rival for result in study.results)
    if study.baseline is None or (settings == 1 and study.best == study.baseline):
        return ""
    if study.best == study.baseline:
        return "That is the baseline: no other setting did better on validation rows."
    if (difference := study.difference(best)) is None:
        return "It takes two seeds or more to tell a difference from chance."
    return (
        f"Against {study.results[study.baseline].name} that is {test.gap_text(difference)} points, "
        f"{'beyond' if difference.is_clear else 'within'} the spread between {study.unit}s."
    )
