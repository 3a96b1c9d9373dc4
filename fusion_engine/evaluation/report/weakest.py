"""The classes and groups on which a classifier does worst, which its averages hide."""

import numpy as np

from fusion_engine.evaluation.metrics import (
    FEWEST_TO_JUDGE,
    PROMISES,
    label_text,
    scores_by_part,
    worst_first,
)
from fusion_engine.evaluation.report.answers import Answers
from fusion_engine.evaluation.report.charts import Section, Table, percent

_LEAST_ACCURATE = 5
_TITLES = {"accuracy": "Accuracy", "coverage": "Coverage", "answered": "Answered", "answered_error": "Wrong"}


def weakest_parts(answers: Answers) -> list[Section]:
    abstains = bool(answers.assessment.abstain.any())
    scores = list(_TITLES)[: None if abstains else 2]
    sections = []
    for kind, parts in scores_by_part(answers.assessment, answers.truth).items():
        if (parts["accuracy"] == 1).all() and (parts["coverage"] == 1).all():
            continue
        ranked = [worst_first(parts, score) for score in PROMISES]
        shown = dict.fromkeys(np.concatenate([ranked[0][:_LEAST_ACCURATE], *(r[:1] for r in ranked)]))
        names = parts["name"].tolist()
        rows = [
            [
                label_text(names[part]),
                f"{parts['samples'][part]:,}",
                *(percent(None if np.isnan(value := parts[score][part]) else value) for score in scores),
            ]
            for part in shown
        ]
        caption = f"The least accurate of {len(names):,}, and the one whose sets cover least."
        if abstains:
            caption += " Wrong is the share of its answers."
        if len(ranked[0]) < len(names):
            caption += f" Those of under {FEWEST_TO_JUDGE} samples are left out."
        table = Table([kind.capitalize(), "Samples", *(_TITLES[score] for score in scores)], rows, chosen=0)
        title = "The worst classes" if kind == "class" else "The worst groups"
        sections.append(Section(title, caption, [table], wide=abstains))
    return sections
