import csv
import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from fusion_engine.cli import main
from fusion_engine.data.store import write_store
from fusion_engine.pipeline.sweep import trial_runner

QUICK = """
data: {path: data.zarr}
folds: 1
gate: false
weigh_views: false
calibrate: false
evaluate: {corruptions: []}
train: {epochs: 2}
"""
GRID = "{seeds: [0, 1], grid: {train.lr: [1e-6, 0.01], rule: [average, cumulative]}}"
SEARCH = "{search: {train.lr: {low: 1e-5, high: 0.1, log: true}}, draws: 10}"


def write_data(path, seed=0):
    labels = np.arange(120) % 3
    noise = np.random.default_rng(seed).normal(size=(2, 120, 3))
    views = dict(zip(["=1+1", "深度,b"], noise + 2 * np.eye(3)[labels], strict=True))
    write_store(path, views, labels=labels, overwrite=True)


@pytest.fixture
def sweep(tmp_path):
    write_data(tmp_path / "data.zarr")

    def run(block, *options, out="out"):
        (tmp_path / "p.yaml").write_text(f"{QUICK}sweep: {block}", "utf-8")
        return main(["sweep", str(tmp_path / "p.yaml"), "--out", str(tmp_path / out), *options])

    return run


@pytest.fixture
def fits(monkeypatch):
    """The pipeline and data of every fit."""
    seen, fit = [], trial_runner.fit_pipeline

    def recorded(pipeline, data, **options):
        seen.append((pipeline, data))
        return fit(pipeline, data, **options)

    monkeypatch.setattr(trial_runner, "fit_pipeline", recorded)
    return seen


def lines(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_grid_writes_its_tables_and_a_best_pipeline_that_repeats_its_score(sweep, fits, tmp_path, capsys):
    assert sweep(GRID) == 0
    assert "Best on validation rows: lr=0.01" in capsys.readouterr().out
    trials, summary = lines(tmp_path / "out/results.csv"), lines(tmp_path / "out/summary.csv")
    assert (len(trials), len(summary)) == (8, 4)
    assert all(data is fits[0][1] for _, data in fits), "one import, and one set of test rows"
    (best,) = [line for line in summary if line["best"] == "True"]
    assert best["validation.accuracy.mean"] == max(
        (s["validation.accuracy.mean"] for s in summary), key=float
    )
    own = [float(t["test.nll"]) for t in trials if (t["train.lr"], t["rule"]) == ("0.01", best["rule"])]
    assert float(best["test.nll.std"]) == pytest.approx(np.std(own, ddof=1))
    assert "test.views.深度,b.accuracy" in trials[0]
    assert main(["run", str(tmp_path / "out/best.yaml"), "--out", str(tmp_path / "run")]) == 0
    assert json.loads((tmp_path / "run/metrics.json").read_bytes())["test"]["nll"] == pytest.approx(own[0])


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_search_resumes_to_the_same_tables(sweep, fits, tmp_path):
    assert sweep(SEARCH, out="whole") == 0
    dying = f"""
import os, sys
from fusion_engine.cli import main
from fusion_engine.pipeline.sweep import trial_runner
fit, left = trial_runner.fit_pipeline, iter(range(5, -1, -1))
die = lambda: os.kill(os.getpid(), {signal.SIGKILL:d})
trial_runner.fit_pipeline = lambda *a, **k: fit(*a, **k) if next(left) else die()
main(sys.argv[1:])
"""
    command = [sys.executable, "-c", dying, "sweep", tmp_path / "p.yaml", "--out", tmp_path / "out"]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    fits.clear()
    assert sweep(SEARCH, "--resume") == 0
    assert len(fits) == 5
    for name in ("results.csv", "summary.csv", "best.yaml", "report.html"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_a_failed_trial_is_listed_never_chosen_and_tried_again(sweep, tmp_path, monkeypatch, capsys):
    block, fit = (
        "{seeds: [0, 1], variants: {'=1+1': {train.lr: 0.01}, '[b]x': {train.lr: 1e-6}}}",
        trial_runner.fit_pipeline,
    )

    def failing(pipeline, *arguments, **options):
        if (pipeline.seed, pipeline.train.lr) == (1, 0.01):
            raise MemoryError("no room")
        return fit(pipeline, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(trial_runner, "fit_pipeline", failing)
        assert sweep(block) == 0
    printed = capsys.readouterr()
    assert "=1+1, seed 1, failed: MemoryError: no room" in printed.err
    assert "Best on validation rows: [b]x" in printed.out
    failed = lines(tmp_path / "out/results.csv")[1]
    assert (failed["variant"], failed["state"], failed["test.accuracy"]) == ("'=1+1", "failed", "")
    assert sweep(block, "--resume") == 0
    assert "Best on validation rows: =1+1" in capsys.readouterr().out


def test_a_sweep_in_which_all_trials_fail_is_an_error(sweep, capsys):
    assert sweep("{grid: {views: [{=1+1: {encoder: hog}}]}}") == 2
    assert "Every trial failed" in capsys.readouterr().err


def test_a_folder_is_extended_or_replaced_only_on_request(sweep, fits, tmp_path, capsys):
    assert sweep("{seeds: [0]}", "--resume") == 0
    (tmp_path / "out/notes.txt").write_text("mine")
    assert sweep("{seeds: [0, 1]}") == sweep("{}", "--resume", "--overwrite") == 2
    assert sweep("{seeds: [0, 1]}", "--resume", "--device", "cpu") == 0
    assert [pipeline.seed for pipeline, _ in fits] == [0, 1]
    assert sweep("{}", "--resume", "--set", "train.epochs=1") == 2
    assert 'differs in "train"' in capsys.readouterr().err
    write_data(tmp_path / "data.zarr", seed=1)
    assert sweep("{}", "--resume") == 2
    assert "differs in the content of its data" in capsys.readouterr().err
    assert sweep("{seeds: [0, 1]}", "--overwrite", "--seed", "7") == 0
    assert [line["seed"] for line in lines(tmp_path / "out/results.csv")] == ["7"]
    assert (tmp_path / "out/notes.txt").read_text() == "mine"
    assert sweep("{}", "--overwrite", out="data.zarr") == 2


@pytest.mark.parametrize(
    ("block", "options", "message"),
    [
        ("null", [], "declares no sweep"),
        ("{grid: {divergence.alpha: [2, 0.5]}}", [], '"alpha=0.5": divergence.alpha is 0.5'),
        ("{tune: {train.epoch: [1]}}", [], 'Did you mean "epochs"'),
        ("{search: {train.ramp: {low: 0, high: 2}}}", [], "train.ramp is 2.0"),
        ("{grid: {train.lr: [0.1]}}", ["--set", "train.lr=1"], "sweeps train.lr"),
        ("{grid: {data.path: [data.zarr, absent.mat]}}", [], "absent.mat"),
        ("{grid: {views: [{absent: {}}]}}", [], 'Unknown view "absent"'),
        ("{grid: {train.swap_views: [0, 0.1]}}", [], "swap_views can't take effect"),
        ("{folds: 2}", ["--set", "data.split.test=0.5"], "data.split.test can't take effect"),
        ("{splits: 2}", ["--set", "task=cluster"], "is for classifiers"),
        ("{scores: [nmi]}", [], "lists nmi"),
        ("{rivals: [svc], grid: {data.limit: [50, 60]}}", [], "no rival compares"),
    ],
)
def test_mistakes_are_refused_before_any_work(sweep, fits, tmp_path, capsys, block, options, message):
    assert sweep(block, *options) == 2
    assert message in capsys.readouterr().err
    assert not fits
    assert not (tmp_path / "out").exists()


def test_editing_the_file_does_not_change_a_running_sweep(sweep, fits, tmp_path, monkeypatch):
    fit = trial_runner.fit_pipeline

    def editing(*arguments, **options):
        (tmp_path / "p.yaml").write_text(QUICK.replace("epochs: 2", "epochs: 1"))
        return fit(*arguments, **options)

    monkeypatch.setattr(trial_runner, "fit_pipeline", editing)
    assert sweep("{seeds: [0, 1]}") == 0
    assert [pipeline.train.epochs for pipeline, _ in fits] == [2, 2]


def test_torchrun_is_refused(sweep, monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert sweep("{}") == 2
    assert "one for each GPU" in capsys.readouterr().err


def test_settings_on_different_data_are_not_ranked(sweep, tmp_path, capsys):
    write_data(tmp_path / "other.zarr", seed=1)
    assert sweep("{grid: {data.path: [data.zarr, other.zarr]}}") == 0
    assert "different rows" in capsys.readouterr().err
    assert not (tmp_path / "out/best.yaml").exists()


def test_tuning_a_baseline_and_corruptions_reach_the_outputs(sweep, tmp_path, capsys):
    block = """{seeds: [0, 1], variants: {a: {head: exp}, b: {head: softplus}}, baseline: b, metric: nll,
      tune: {train.lr: [1e-6, 0.01]}, tune_seeds: 1}"""
    assert sweep(block, "--json", "--set", "evaluate.corruptions=[missing_views]") == 0
    a, b = json.loads(capsys.readouterr().out)["settings"]
    assert (a["train.lr"], b["difference"]) == ("0.01", None)
    assert a["difference"] == pytest.approx(a["test.accuracy.mean"] - b["test.accuracy.mean"])
    assert a["best"] == (a["validation.nll.mean"] < b["validation.nll.mean"])
    assert [line["chosen"] for line in lines(tmp_path / "out/results.csv")] == ["False", "True", "True"] * 2
    assert "missing_views (rate 0.5)" in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("block", "learners"),
    [
        ("{grid: {learner: [kernel, trees]}}", [["kernel"], ["trees"]]),
        ("{variants: {plain: {}, other: {head: relu}}}", [["network"], ["network"]]),
        ("{variants: {plain: {}, linear: {encoders.vector: identity}}}", [["network"], ["network"]]),
        ("{grid: {gate: [true]}}", [["network", "kernel", "trees"]]),
    ],
)
def test_a_sweep_of_the_networks_settings_uses_it_in_every_row(block, learners, tmp_path, monkeypatch):
    tried, fit = [], trial_runner.fit_pipeline
    monkeypatch.setattr(trial_runner, "fit_pipeline", lambda *a, **k: tried.append(fit(*a, **k)) or tried[-1])
    write_data(tmp_path / "data.zarr")
    (tmp_path / "p.yaml").write_text(f"data: data.zarr\nfolds: 1\nsweep: {block}", "utf-8")
    assert main(["sweep", str(tmp_path / "p.yaml"), "--out", str(tmp_path / "out")]) == 0
    assert [list(model.summary_["learners"]) for model in tried] == learners
