import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import fusion_engine as fe
from fusion_engine.basics.errors import FusionWarning
from fusion_engine.trust.cross_check import SUSPICION, CrossCheck
from fusion_engine.trust.scales import best_scales, surprise
from tests.generated import blobs


def test_scales_reach_the_optimum_that_scipy_finds():
    torch.manual_seed(0)
    targets = torch.arange(600) % 4
    scores = torch.randn(3, 600, 4) + torch.tensor([2.0, 0.7, 0])[:, None, None] * torch.eye(4)[targets]

    def losses(scales):
        return surprise((scores * scales).sum(0), targets)

    def total(logs):
        logs = torch.as_tensor(logs).double()
        return float(losses(logs.exp().view(3, 1, 1)).sum() + logs.square().sum() / 8)

    found = best_scales(losses, torch.ones(3, 1, 1), 600, [(torch.arange(3), 2.0)]).flatten()
    assert total(found.log()) < minimize(total, np.zeros(3)).fun + 0.5
    assert found[2] < 0.1 * found[0]


def test_a_view_that_is_right_against_the_rest_is_suspected_less():
    torch.manual_seed(0)
    targets = torch.arange(1000) % 2
    # Three views make the same mistakes, on a fifth of the rows.
    votes = torch.stack([targets, *[(targets + (torch.rand(1000) < 0.2)) % 2] * 3])
    views, check = fe.Opinion(4 * torch.eye(2)[votes]), CrossCheck(dict.fromkeys("abcd", 1), 1)
    given = torch.ones(4, 1000), torch.zeros(4, 1000, 4)
    before = check(views, *given)[0].mean()
    check.fit_suspicion(views, *given, targets)
    assert check(views, *given)[0].mean() < 0.1 * before
    assert (check.suspicion[1:] == SUSPICION).all()


def days(numbers, seed):
    """A steady view, and one whose relation to the class turns round on every third day."""
    random, day = np.random.default_rng(seed), np.repeat(numbers, 60)
    labels = random.integers(2, size=len(day))
    sign = np.where(day % 3 == 0, -1, 1)
    steady, fickle = (
        random.normal(size=(len(day), 2)) + (2 * labels - 1)[:, None] * x for x in (1.2, 3 * sign[:, None])
    )
    return {"steady": steady, "fickle": fickle}, labels, day


@pytest.mark.parametrize("learner", ["network", "kernel", "trees"])
def test_a_view_that_does_not_carry_over_to_other_days_is_silenced(learner):
    views, labels, day = days(np.arange(6), 0)
    with pytest.warns(FusionWarning, match='View "fickle" misleads'):
        model = fe.FusionClassifier(learner=learner, random_state=0).fit(views, labels, groups=day)
    later, truth, _ = days(np.array([6, 9]), 1)
    np.testing.assert_allclose(
        model.predict_proba(later), model.predict_proba({"steady": later["steady"]}), atol=0.1
    )
    assert model.score(later, truth) > 0.9
    assert model.assess({"fickle": later["fickle"]}).abstain.mean() < 0.05


def test_views_that_tell_only_together_are_not_silenced():
    random, groups = np.random.default_rng(0), np.arange(400) % 8
    a, b = random.normal(size=(2, 400, 1))
    model = fe.FusionClassifier(learner="kernel", random_state=0).fit(
        [a, b], (a * b > 0).ravel(), groups=groups
    )
    assert model.score([b, a], (a * b > 0).ravel()) > 0.85


def test_a_class_that_the_held_out_groups_lack_is_not_voted_down():
    views, labels = blobs(600, spread=2)
    # The last class has a single group, which therefore always trains.
    groups = np.where(labels == 2, -1, np.arange(600) // 60)
    model = fe.FusionClassifier(learner="kernel", random_state=0).fit(views, labels, groups=groups)
    assert not model.model_.trust.weights.commonness.any()
    assert np.mean(model.predict(blobs(spread=2, seed=1)[0])[2::3] == 2) > 0.6
