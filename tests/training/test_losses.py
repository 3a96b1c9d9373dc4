"""A loss as a component: what it is given, and what is asked of it."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch

import fusion_engine as fe
from fusion_engine.basics.errors import PluginError, SettingsError
from fusion_engine.components import Loss, create
from tests.plugins.losses.test_evidential import written_out

Y = np.arange(60) % 3
VIEWS = {name: np.random.default_rng(v).normal(size=(60, 4)) + Y[:, None] for v, name in enumerate("ab")}
QUICK = {"folds": 1, "novelty": False, "weigh_views": False, "random_state": 0, "train": {"epochs": 2}}


def loss_of(function):
    class Mine(Loss):
        """Calls a function."""

        name: ClassVar[str] = "mine"

        def __call__(self, step):
            return function(step)

    return Mine()


def evidential(step):
    return create("loss", "evidential")(step)


def test_a_loss_sees_each_step_and_asks_for_the_network():
    steps = []
    views = {**VIEWS, "b": np.where(Y[:, None] == 0, np.nan, VIEWS["b"])}
    watching = loss_of(lambda step: steps.append((step, float(step.progress))) or evidential(step))
    model = fe.FusionClassifier(loss=watching, **QUICK).fit(views, Y)
    assert list(model.summary_["learners"]) == ["network"]
    built_in = fe.FusionClassifier(**QUICK).fit(views, Y)
    assert np.array_equal(model.predict_proba(views), built_in.predict_proba(views))
    assert [progress for _, progress in steps[:4]] == [0.25, 0.5, 0.75, 1]
    for step, _ in steps:
        assert step.present[1].bool().equal(step.targets != 0)
        assert [features.requires_grad for features in step.features] == [True, True]
    assert fe.FusionClassifier(loss="evidential")._settings().network_keys == [("loss",)]
    with pytest.raises(SettingsError, match="loss sets the network"):
        fe.FusionClassifier(loss="evidential", learner="kernel").fit(VIEWS, Y)


def test_a_loss_that_takes_the_mean_itself_is_refused():
    with pytest.raises(PluginError, match="one value for each sample"):
        fe.FusionClassifier(loss=loss_of(lambda step: evidential(step).mean()), **QUICK).fit(VIEWS, Y)


def test_each_view_is_penalised_by_its_own_divergence(tmp_path):
    steps = []
    views = {"a": {"divergence": {"alpha": 3}}, "b": {"divergence": "kl"}, "c": {"source": "a"}}
    chosen = {**QUICK, "views": views, "divergence": {"name": "phd", "gamma": 2}}
    fe.FusionClassifier(loss=loss_of(lambda step: steps.append(step) or evidential(step)), **chosen).fit(
        VIEWS, Y
    )
    step, shared = replace(steps[-1], strength=torch.tensor(0.7)), create("divergence", "phd", gamma=2)
    own = [create("divergence", "phd", alpha=3, gamma=2), create("divergence", "kl"), shared]
    assert (list(step.view_divergences), step.divergence) == (own, shared)
    opinions = [*(step.views[v] for v in range(3)), step.pseudo_view, step.fused]
    shares = [*(step.present * step.balance), step.pseudo_present * step.balance, step.fused_present]
    expected = sum(
        share * written_out(opinion, step.targets, divergence, 0.7, step.prior)
        for opinion, divergence, share in zip(opinions, [*own, shared, shared], shares, strict=True)
    )
    torch.testing.assert_close(evidential(step), expected, rtol=1e-3, atol=1e-3)
    fe.FusionClassifier(**chosen).fit(VIEWS, Y).save(tmp_path)
    assert [view.divergence for view in fe.load(tmp_path).settings_.views.values()] == [*own[:2], None]
    with pytest.raises(SettingsError, match=r"views\.a\.divergence sets the network"):
        fe.FusionClassifier(views=views, learner="kernel").fit(VIEWS, Y)
