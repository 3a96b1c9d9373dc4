"""The choice of trials, and their sharing, with a formula in place of training."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from math import log10
from threading import Barrier

import optuna
import pytest

from fusion_engine.pipeline.sweep.design import Design
from fusion_engine.pipeline.sweep.ledger import STATE, Ledger
from fusion_engine.pipeline.sweep.trials import Setting, Trial, TrialResult
from fusion_engine.settings.sweep import SweepSettings

optuna.logging.set_verbosity(optuna.logging.WARNING)


def outcome(validation):
    """Test scores run against validation scores, so a choice by the former shows."""
    return TrialResult(
        {"validation": {"accuracy": validation, "nll": 1.0}, "test": {"accuracy": -validation}}
    )


def conduct(sweep, formula, seeds=(0, 1, 2)):
    design, done = Design(SweepSettings.parse(sweep), list(seeds)), {}

    def run(trials):
        done.update({trial.key: formula(**trial.setting.changes) for trial in trials})
        return done

    return design, design.conduct(run), done


def test_variants_cross_with_the_grid():
    sweep = {"variants": {"v": {"a": 1}, "w": {"a": 2}}, "grid": {"b": [{"name": "phd", "alpha": 2}, None]}}
    design, rows, done = conduct(sweep, lambda a, b: outcome(a))
    assert [row.result.name for row in rows] == [
        f"{v}, b={b}" for v in "vw" for b in ("phd(alpha=2)", "null")
    ]
    assert len(done) == design.trial_count == 12


def test_scores_are_the_finite_numbers_by_their_path():
    views = {"status": {"accuracy": 0.5, "status": {"ok": 1.0}}}
    spoilt = {"name": "lost", "corruption": {"rate": 1}, "accuracy": 0.2, "ece": None}
    metrics = {"validation": {"nll": float("nan")}, "test": {"views": views}, "corruptions": [spoilt]}
    expected = {("test", "views", "status", "accuracy"): 0.5, ("corruptions", "lost", "accuracy"): 0.2}
    assert TrialResult(metrics).scores == expected


def test_keys_that_end_alike_are_named_in_full():
    assert Setting().plus({"a.lr": 1, "b.lr": 2, "c.ramp": 1 / 3}).name == "a.lr=1, b.lr=2, ramp=0.3333"


@pytest.mark.parametrize(("tune_seeds", "trials"), [(None, 18), (1, 10)])
def test_each_row_is_tuned_by_itself_on_validation_scores(tune_seeds, trials):
    sweep = {"grid": {"a": [1, 3]}, "tune": {"w": [1, 2, 3]}, "tune_seeds": tune_seeds}
    design, rows, done = conduct(sweep, lambda a, w: outcome(-abs(a - w)))
    assert [row.result.tuned for row in rows] == [{"w": "1"}, {"w": "3"}]
    assert all(list(row.result.scores) == [0, 1, 2] for row in rows)
    assert len(done) == design.trial_count == sum(len(row.trials) for row in rows) == trials


def test_a_search_closes_in_on_the_optimum_past_failures_and_repeats_itself():
    def formula(lr, width, rule):
        assert isinstance(width, int)
        return TrialResult(error="diverged") if lr > 1 else outcome(-abs(log10(lr) + 4) - (rule == "bad"))

    space = {"lr": {"low": 1e-6, "high": 100, "log": True}, "width": {"low": 1, "high": 9, "integer": True}}
    sweep = {"search": space | {"rule": [{"name": "good"}, "bad"]}, "draws": 38}
    first, second = (conduct(sweep, formula, [0])[1] for _ in range(2))
    assert [row.setting for row in first] == [row.setting for row in second]
    assert len(first) == 38
    misses = sorted(abs(log10(row.setting.changes["lr"]) + 4) for row in first[-14:])
    assert misses[7] < 1, "blind draws would miss by 2"


def test_a_setting_drawn_twice_is_one_row():
    assert len(conduct({"search": {"a": [1, 2]}, "draws": 9}, lambda a: outcome(a))[1]) == 2


def test_workers_share_the_trials_and_each_sees_all_outcomes(tmp_path):
    (tmp_path / STATE).mkdir()
    trials, trained, in_step = [Trial(Setting(), seed) for seed in range(6)], [], Barrier(2, timeout=30)

    def train(trial, checkpoint):
        in_step.wait()
        trained.append(trial.seed)
        return outcome(trial.seed)

    def work(_):
        with closing(Ledger(tmp_path, {})) as ledger:
            return ledger.run(trials, train, lambda trial: None)

    with ThreadPoolExecutor(2) as pool:
        seen = list(pool.map(work, range(2)))
    assert sorted(trained) == list(range(6))
    assert seen[0] == seen[1] == {trial.key: outcome(trial.seed) for trial in trials}
