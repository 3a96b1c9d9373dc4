"""What a reader of a sweep's table must know, lest it mislead."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from fusion_engine.basics.errors import listed
from fusion_engine.evaluation.report.study import Study, best_on_validation
from fusion_engine.pipeline.sweep.design import Row
from fusion_engine.settings.sweep import SweepSettings


def notes_on(study: Study, rows: Sequence[Row], sweep: SweepSettings) -> Iterator[str]:
    yield from _same_answers(study)
    for key, values in sweep.tune.items():
        if len(values) > 2 and all(type(value) in (int, float) for value in values):
            at_ends = [
                f"{row.result.name} ({row.setting.changes[key]})"
                for row in rows
                if key in row.setting.labels
                if row.setting.changes[key] in {min(values), max(values)} - {0}
            ]
            if at_ends:
                yield f"{key} was tuned to an end of its range, and may do better past it: {listed(at_ends)}."
    if study.splits and study.best is not None and not study.scores and len(rows) > 1 + len(sweep.rivals):
        yield from _chosen_within_splits(study)
    if "unknown_auroc" in study.scores and ("test", "unknown_auroc") not in study.keys:
        yield "Unknown classes have no score: it takes three classes to hide one."


def _same_answers(study: Study) -> Iterator[str]:
    alike = defaultdict(list)
    for result in study.results:
        # Only a score that moves with every probability tells that two models are the same.
        if result.by_repeat(("test", "mean_uncertainty")):
            alike[repr(result.scores)].append(result.name)
    for first, *others in (names for names in alike.values() if len(names) > 1):
        yield f"The very same scores as {first}, so the change has no effect on this data: {listed(others)}."


def _chosen_within_splits(study: Study) -> Iterator[str]:
    key, scores = ("test", study.headline), []
    for split in range(study.splits):
        alone = [replace(r, scores={split: r.scores[split]}) for r in study.results if not r.errors]
        if (best := best_on_validation(alone, study.metric)) is not None:
            scores.append(alone[best].scores[split][key])
    yield (
        "One split's validation rows are another's test rows, which flatters the setting that is named best. "
        f"Choosing within each split gives a test accuracy of {100 * fmean(scores):.1f}%."
    )
