from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fusion_engine.evaluation.report import write_sweep_report
from fusion_engine.evaluation.report.study import Result, Study, best_on_validation
from fusion_engine.evaluation.report.sweep import verdict

TEST = ("test", "accuracy")


def result(name, test, validation=0.5, nll=1.0, **labels):
    scores = {
        seed: {TEST: value, ("validation", "accuracy"): validation, ("validation", "nll"): nll}
        for seed, value in enumerate(test)
    }
    return Result(name, labels, scores)


@pytest.fixture
def sweep_page(tmp_path, parse):
    def write(study):
        write_sweep_report(tmp_path / "report.html", study)
        return parse((tmp_path / "report.html").read_text("utf-8"))

    return write


@given(st.integers(0, 1000), st.integers(2, 9))
def test_differences_are_scipys_paired_intervals(seed, count):
    ours, theirs = np.random.default_rng(seed).random((2, count))
    difference, expected = result("a", ours).minus(result("b", theirs), TEST), stats.ttest_rel(ours, theirs)
    assert difference[1:] == pytest.approx(tuple(expected.confidence_interval()))
    assert difference.is_clear == (expected.pvalue < 0.05)
    assert result("a", ours).spread(TEST) == pytest.approx((ours.mean(), stats.tstd(ours)))


def test_only_seeds_in_common_are_paired():
    whole = result("a", [0.1, 0.5, 0.9])
    partial = replace(whole, scores={seed: whole.scores[seed] for seed in (1, 2)})
    assert whole.minus(partial, TEST) == (0, 0, 0)
    assert whole.minus(result("b", [0.3]), TEST) is None


def test_the_best_is_chosen_by_validation_scores_alone():
    results = [
        result("best on test", [1.0], validation=0.7),
        result("tied", [0.5], validation=0.8, nll=0.9),
        result("wins the tie", [0.1], validation=0.8, nll=0.8),
        result("least nll", [0.1], validation=0.6, nll=0.1),
        replace(result("lost a seed", [1.0], validation=1.0, nll=0.0), errors={1: "no memory"}),
    ]
    assert (best_on_validation(results, "accuracy"), best_on_validation(results, "nll")) == (2, 3)
    assert best_on_validation(results[-1:], "accuracy") is None


@pytest.mark.parametrize(
    ("test", "best", "expected"),
    [
        ([0.70, 0.72, 0.71], 1, "beyond the spread"),
        ([0.70, 0.40, 0.55], 1, "within the spread"),
        ([0.70], 1, "two seeds or more"),
        ([0.70], 0, "That is the baseline"),
        ([0.70], None, "none is named best"),
    ],
)
def test_the_verdict_is_plain_about_chance(test, best, expected):
    study = Study("", [result("kl", [0.5, 0.51, 0.52]), result("phd", test)], [0, 1, 2], best, 0)
    assert expected in " ".join(verdict(study))


def test_a_grid_is_drawn_as_heat_maps_with_names_as_text(sweep_page):
    names = ["<b>x", "厨房"]
    results = [
        result(f"{a} {g}", [0.1 * g + 0.5 * i, 0.1 * g + 0.5 * i + 0.02], alpha=a, gamma=str(g))
        for i, a in enumerate(names)
        for g in (1, 2)
    ]
    results[1] = replace(results[1], errors={2: "<b>out of memory"})
    parsed = sweep_page(Study("t", results, [0, 1, 2], 3, 0, axes=("alpha", "gamma")))
    assert parsed.within("h2") == [
        "Validation accuracy",
        "Test accuracy",
        "Differences from <b>x 1",
        "The settings",
        "Failed trials",
    ]
    assert parsed.within("text")[-4:] == ["11.0", "21.0", "61.0", "71.0"]
    assert {"71.0 ± 1.4", "<b>x 2 (1 of 3 failed)"} <= set(parsed.within("td"))
    assert "b" not in {tag for tag, _ in parsed.tags}


def test_a_long_search_shows_its_baseline_and_its_best_on_validation(sweep_page):
    results = [result(f"d{i}", [1 - i / 500], validation=i / 500, lr=str(1.05**i)) for i in range(300)]
    parsed = sweep_page(Study("t", results, [0], 299, 0, searched=("lr",)))
    assert [cell for cell in parsed.within("td") if cell[0] == "d"] == [
        f"d{i}" for i in [0, *range(201, 300)]
    ]
    assert "log10 of lr" in parsed.within("text")
