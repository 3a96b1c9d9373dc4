"""The promises' thresholds, on generated probabilities whose truth is known."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

from fusion_engine.trust.thresholds import NEVER, least_in_set, least_to_answer, worth_in_groups


def drawn(rows, shares, random, apart=2.0):
    """Return the exact probabilities of Gaussian classes, and the targets."""
    targets = random.choice(len(shares), rows, p=shares)
    cues = random.normal(size=(rows, len(shares))) + apart * np.eye(len(shares))[targets]
    return softmax(apart * cues + np.log(shares), 1), targets


def test_max_error_is_exceeded_under_one_time_in_ten_and_is_not_met_by_silence():
    random, shares = np.random.default_rng(0), [0.25] * 4
    later, truth = drawn(50_000, shares, random)
    sure, errs, exceeded, answered = later.max(1), later.argmax(1) != truth, [], []
    for _ in range(200):
        probability, targets = drawn(600, shares, random)
        answers = sure >= least_to_answer(probability.max(1), probability.argmax(1) != targets, 1, None, 0.05)
        exceeded.append(errs[answers].sum() > 0.05 * answers.sum())
        answered.append(answers.mean())
    assert np.mean(exceeded) <= 0.1
    assert np.mean(answered) > 0.4


@pytest.mark.parametrize(("rows", "errors"), [(58, 0), (59, 0), (200, 4), (200, 5)])
def test_the_bound_is_clopper_and_pearsons(rows, errors):
    holds = binomtest(errors, rows, alternative="less").proportion_ci(0.95).high <= 0.05
    assert least_to_answer(np.ones(rows), np.arange(rows) < errors, 1, None, 0.05) == (1 if holds else NEVER)


@pytest.mark.parametrize("seed", range(3))
def test_worth_is_one_over_the_design_effect_of_the_rows_so_far(seed):
    random = np.random.default_rng(seed)
    groups = random.choice([0, 3, 4, 9, 11], 200)
    wrong = random.random(200) < groups / 15
    found = worth_in_groups(wrong, groups)
    for rows in (30, 77, 200):
        spread, among = wrong[:rows] - wrong[:rows].mean(), groups[:rows]
        totals = [spread[among == group].sum() for group in set(among)]
        assert found[rows - 1] == pytest.approx(
            min(1, spread.var() * rows / np.var(totals, ddof=1) / len(totals))
        )


def test_errors_that_come_in_groups_earn_fewer_answers():
    confidence, wrong = np.linspace(1, 0.5, 1000), np.zeros(1000, bool)
    wrong[:800:25] = wrong[800::2] = True
    apart, together = np.arange(1000) // 25, np.arange(1000) % 25
    assert least_to_answer(confidence, wrong, 1, apart, 0.05) < 0.61
    assert least_to_answer(confidence, wrong, 1, together, 0.05) == NEVER


@pytest.mark.parametrize(("shares", "rows"), [([0.6, 0.35, 0.05], 600), ([1 / 30] * 30, 150)])
def test_sets_cover_rare_classes_and_many_small_ones(shares, rows):
    random = np.random.default_rng(0)
    later, truth = drawn(5000, shares, random, 1.5)
    sets = np.mean([later >= least_in_set(*drawn(rows, shares, random, 1.5), 1, 0.9) for _ in range(60)], 0)
    covered = sets[np.arange(5000), truth]
    assert 0.89 < covered.mean() < 0.92
    assert 0.86 < covered[truth == len(shares) - 1].mean() < 0.95


def test_a_class_without_rows_gets_the_pooled_threshold_and_too_few_rows_rule_out_nothing():
    probability, targets = drawn(99, [0.5, 0.5], np.random.default_rng(0))
    pooled = np.sort(probability[np.arange(99), targets])[9]
    assert 0.7 * pooled < least_in_set(np.pad(probability, ((0, 0), (0, 1))), targets, 1, 0.9)[2] <= pooled
    assert not least_in_set(probability, targets, 0.05, 0.9).any()


def test_sets_cover_new_groups_although_each_group_is_easy_or_hard_as_a_whole():
    random, coverages = np.random.default_rng(0), {"by worth": [], "as if independent": []}

    def in_groups(count, rows):
        groups, targets = np.arange(count).repeat(rows), random.integers(3, size=count * rows)
        cues = (
            random.normal(size=(len(groups), 3))
            + random.normal(1.2, 1, count)[groups, None] * np.eye(3)[targets]
        )
        return softmax(cues, 1), targets, groups

    later, truth, _ = in_groups(4000, 1)
    for _ in range(100):
        probability, targets, groups = in_groups(10, 100)
        worths = worth_in_groups(probability.argmax(1) != targets, groups)[-1], 1
        for found, worth in zip(coverages.values(), worths, strict=True):
            found.append((later >= least_in_set(probability, targets, worth, 0.9))[range(4000), truth].mean())
    assert (
        np.mean(np.less(coverages["by worth"], 0.88))
        < 0.15
        < np.mean(np.less(coverages["as if independent"], 0.88))
    )
    assert np.mean(coverages["by worth"]) < 0.96
