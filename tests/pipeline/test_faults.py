import numpy as np
import pytest

import fusion_engine as fe
from fusion_engine.basics.progress import silent
from fusion_engine.data.arrays import as_dataset
from fusion_engine.model import faults
from fusion_engine.model.model import FusionModel
from fusion_engine.pipeline.scoring import score
from fusion_engine.settings.pipeline import EvaluateSettings


def drawn(seed, rows=180):
    """Noise often passes the narrow view's gate, and never the others'."""
    random, y = np.random.default_rng(seed), np.arange(rows) // 5 % 3
    shapes = {"narrow": (1,), "wide": (12,), "shake": (8, 2)}
    views = {name: random.normal(y, 2, (*shape[::-1], rows)).T for name, shape in shapes.items()}
    for x in views.values():
        x[random.random(rows) < 0.1] = np.nan
    return views, y, np.arange(rows) // 30


@pytest.mark.filterwarnings("ignore::fusion_engine.basics.errors.FusionWarning")
@pytest.mark.parametrize("learner", ["kernel", "trees", "network", "updated"])
def test_the_default_corruptions_score_as_if_each_were_assessed_anew(learner, monkeypatch):
    views, y, sequence = drawn(0)
    options = {"learner": "kernel" if learner == "updated" else learner, "folds": 2, "random_state": 0}
    if learner == "network":
        options["train"] = {"epochs": 3}
        options["views"] = {**{name: {} for name in views}, "twin": {"source": "wide"}}
    model = fe.FusionClassifier(**options).fit(views, y, sequence=sequence)
    if learner == "updated":
        model = model.update(*drawn(2, 45)[:2])
    views, y, sequence = drawn(1)
    views["shake"][100:] = 1
    monkeypatch.setattr(faults, "_HELD_NUMBERS", 8000)

    def scores(settings):
        data = as_dataset(views, y, sequence=sequence)
        return score(model, data, np.arange(len(y)), settings, silent).metrics["corruptions"]

    quick = scores(EvaluateSettings())
    plain = scores(EvaluateSettings.parse({"corruptions": [entry["corruption"] for entry in quick[1:]]}))
    for own, anew in zip(quick, plain, strict=True):
        # A product may round its last digit otherwise among fewer rows.
        for key in own.keys() - {"name"}:
            assert own[key] == (pytest.approx(anew[key]) if isinstance(own[key], float) else anew[key]), key
    assert quick[1]["views"]["shake"]["status"]["stuck"] > 0
    assert 0 < quick[4]["views"]["narrow"]["status"]["unfamiliar"] < 0.7


def test_the_learners_are_not_asked_again_for_each_view(monkeypatch):
    random, y = np.random.default_rng(0), np.arange(96) % 2
    views = {f"view{v}": random.normal(y[:, None], 1, (96, 12)) for v in range(6)}
    model = fe.FusionClassifier(learner="kernel", random_state=0).fit(views, y)
    asked, opinions = [], FusionModel.opinions
    monkeypatch.setattr(FusionModel, "opinions", lambda *given: asked.append(1) or opinions(*given))
    scored = score(model, as_dataset(views, y), np.arange(96), EvaluateSettings(), silent)
    assert (len(scored.metrics["corruptions"]), len(asked)) == (13, 3)
