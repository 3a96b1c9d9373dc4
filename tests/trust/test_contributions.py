import numpy as np
import pytest
import torch
from scipy import stats

import fusion_engine as fe
from fusion_engine.components import Opinions
from fusion_engine.evaluation.report.contributions import view_contributions
from fusion_engine.evaluation.wording import enough_in_words
from fusion_engine.opinion import Opinion
from fusion_engine.settings.model import ClassifierSettings
from fusion_engine.trust.contributions import contributions
from fusion_engine.trust.fitting import HeldOut
from fusion_engine.trust.stack import Readings, Trust

ROWS = 600
TARGETS = torch.arange(ROWS) % 2


def appraised(scores, groups=None, joint=None):
    """Return the contributions of views with these scores (V, N) for class 1, and how often it fused."""
    count, calls = len(scores), []
    names = [f"v{view}" for view in range(count)]
    trust = Trust(ClassifierSettings(cross_check=False), dict.fromkeys(names, (1, False)), 1, 2, False)
    trust.weights.register_forward_hook(lambda *_: calls.append(1))
    views, ones = Opinion.from_scores(torch.stack([0 * scores, scores], -1)), torch.ones(count, ROWS)
    readings = Readings([], ones, ones, torch.zeros(count, ROWS, count))
    return contributions(
        trust, HeldOut([Opinions(views, joint)], readings, TARGETS, groups=groups), names
    ), len(calls)


def noisy(strengths, seed=0):
    strengths = torch.tensor(strengths).unsqueeze(1)
    noise = torch.randn(len(strengths), ROWS, generator=torch.Generator().manual_seed(seed))
    return strengths * (strengths * (2 * TARGETS - 1) + noise)


@pytest.mark.parametrize("seed", range(3))
def test_figures_are_those_of_adding_up_scores(seed):
    scores = noisy([1.0, 0.1, 0.8, 0.2], seed)

    def right(views):
        return ((scores[views].sum(0) > 0) == TARGETS).double().numpy()

    found, whole = appraised(scores)[0], right([0, 1, 2, 3])
    for view, figures in enumerate(found["views"].values()):
        rest = right([other for other in range(4) if other != view])
        low, high = stats.ttest_rel(whole, rest).confidence_interval()
        assert (figures["alone"], figures["adds"]) == pytest.approx(
            (right([view]).mean(), (whole - rest).mean())
        )
        assert (high - low) / 2 < figures["margin"] < (high - low) / 2 + 2 / ROWS
    subsets = [[view for view in range(4) if mask >> view & 1] for mask in range(1, 16)]
    assert len(found["enough"]) == min(len(s) for s in subsets if right(s).mean() >= whole.mean() - 0.01)


def test_many_views_take_few_fusions_and_a_pair_that_only_tells_together_is_found():
    def joint(trust):
        return Opinion(9 * torch.nn.functional.one_hot(TARGETS) * (trust[7] * trust[21]).unsqueeze(1))

    found, fusions = appraised(noisy([0.1] * 30), joint=joint)
    assert found["enough"] == ["v7", "v21"]
    assert fusions < 3 * 30


def test_groups_widen_the_margin_and_one_group_gives_none():
    scores, groups = noisy([0.5, 0.5]), torch.arange(ROWS) // 100
    scores[1] += 3 * (groups < 2) * (2 * TARGETS - 1)
    by_row, by_group, one = (appraised(scores, g)[0] for g in (None, groups, 0 * groups))
    assert by_group["views"]["v1"]["margin"] > 2 * by_row["views"]["v1"]["margin"]
    assert one["views"]["v1"]["margin"] is None
    assert [bar.text[-3:] for bar in view_contributions(one)[0].charts[0].bars] == ["± ?"] * 2


def test_a_fit_tells_the_needed_view_from_its_twin_and_from_noise():
    random, labels = np.random.default_rng(0), np.arange(240) % 4
    high, low = (6 * bit[:, None] + random.normal(size=(240, 3)) for bit in (labels // 2, labels % 2))
    views = {
        "high": high,
        "twin": high + random.normal(size=(240, 3)),
        "low": low,
        "noise": random.random((240, 3)),
    }
    found = fe.FusionClassifier(learner="kernel", random_state=0).fit(views, labels).summary_["contributions"]
    assert [name for name, view in found["views"].items() if view["adds"] > view["margin"]] == ["low"]
    assert found["enough"] in (["high", "low"], ["twin", "low"])
    assert enough_in_words(found).startswith(f"Within a point of all 4 views: {', '.join(found['enough'])}.")
