from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fusion_engine.evaluation.report import write_sweep_report
from fusion_engine.evaluation.report.latex import as_latex
from fusion_engine.evaluation.report.study import Difference, Result, Study, best_on_validation, beyond_chance
from fusion_engine.evaluation.report.verdict import findings, verdict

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
    assert difference[1:] == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    assert difference.is_clear == (expected.pvalue < 0.05)
    assert result("a", ours).spread(TEST) == pytest.approx((ours.mean(), stats.tstd(ours)))


def test_only_seeds_in_common_are_paired():
    whole = result("a", [0.1, 0.5, 0.9])
    partial = replace(whole, scores={seed: whole.scores[seed] for seed in (1, 2)})
    assert whole.minus(partial, TEST) == (0, 0, 0, 1)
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
        "Differences from <b>x 1 in accuracy",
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


def test_intervals_over_splits_cover_the_truth_where_plain_ones_do_not():
    """The model is the mean of its training rows, and its score the squared error on the test rows."""
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        rows = random.normal(size=50)
        orders = random.permuted(np.tile(rows, (15, 1)), axis=1)
        errors = np.mean((orders[:, :10] - orders[:, 10:].mean(1, keepdims=True)) ** 2, 1)
        intervals = (Difference.of(errors, overlap) for overlap in (10 / 40, 0))
        covered.append([each.low < 1 + 1 / 40 < each.high for each in intervals])
    corrected, plain = np.mean(covered, 0)
    assert plain < 0.8 < 0.9 < corrected
    spread = replace(result("a", [0.1, 0.2, 0.6]), overlap=0.25).spread(TEST)
    assert spread == pytest.approx((0.3, 4.302653 * (0.07 * (1 / 3 + 1 / 4)) ** 0.5))


@pytest.mark.parametrize(
    ("chances", "expected"),
    [([0.04, 0.01, 0.02], [True] * 3), ([0.03, 0.01, 0.04], [False, True, False]), ([0.03] * 2, [False] * 2)],
)
def test_holms_steps(chances, expected):
    assert beyond_chance([Difference(1, 0, 2, chance) for chance in chances]) == expected


def test_the_verdict_on_several_scores_knows_which_way_is_better():
    def row(name, ece):
        noise = np.random.default_rng(len(name)).normal(0, 0.002, (5, 2))
        return Result(
            name, {}, {n: {TEST: 0.8 + a, ("test", "ece"): ece + b} for n, (a, b) in enumerate(noise)}
        )

    rows = [row("none", 0.2), row("kl", 0.1), row("new", 0.1)]
    study = Study("", rows, list(range(5)), 0, 0, scores=("accuracy", "ece"), focus=2)
    assert verdict(study)[0] == 'new does better than "none"; and can\'t be told from "kl".'
    assert findings(study)[0].startswith("kl against none: better in ECE by 0.")
    assert (
        verdict(replace(study, results=rows[1:], focus=None))[0] == "Nothing differs from kl beyond chance."
    )
    failed = [*rows[:2], replace(rows[2], errors={5: "nan"})]
    assert "no verdict" in verdict(replace(study, results=failed))[0]


def test_names_stay_text_in_latex():
    rows = [result("[a]\\input{x}_%&$#^~\nα=-1", [0.5, 0.7]), result("Hölder", [0.4, 0.6])]
    table = as_latex(Study("a_b", rows, [0, 1], 0, 0)).splitlines()
    name = r"{[}a{]}\textbackslash{}input\{x\}\_\%\&\$\#\textasciicircum{}\textasciitilde{} $\alpha$=$-$1"
    assert name + r" & 60.0 $\pm$ 14.1 \\" in table
    assert r"Hölder & $-$10.00 ($-$10.00 to $-$10.00) \\" in table
