import base64
import io
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from benchmarks.report import generated_run
from fusion_engine.data.corruptions import GaussianNoise
from fusion_engine.evaluation.metrics import clustering_scores
from fusion_engine.evaluation.report import trust
from fusion_engine.evaluation.report.answers import Answers
from fusion_engine.evaluation.report.charts import Axis
from fusion_engine.evaluation.report.shared import learners
from fusion_engine.evaluation.report.timeline import timelines

AWKWARD = ["<b>x</b>", "=1+1", "$x^$", "a,b", "厨房", '"><script>alert(1)</script>']


def full_run(samples=60):
    random = np.random.default_rng(0)
    depth = random.integers(500, 900, (samples, 16, 16), np.uint16)
    depth[:, :8] = 0
    arrays = {"<i>rgb": random.integers(0, 255, (samples, 16, 16, 3), np.uint8), "深度": depth}
    times = {"sequence": np.repeat(["<u>1", "2"], samples // 2), "stamp": np.arange(samples) * 0.5}
    run = generated_run(samples, AWKWARD, list(arrays), arrays=arrays, **times)
    test = run["metrics"]["test"]
    run["metrics"]["corruptions"] = [
        test | {"name": "clean", "corruption": None},
        test | {"name": "<i>rgb lost", "corruption": {"name": "missing_views"}, "accuracy": 0.25},
    ]
    run["metrics"]["learners"] = {
        "<i>own": {"accuracy": 0.875, "share": 1.0, "left_out": None},
        "trees": {"accuracy": None, "share": None, "left_out": "it added nothing"},
    }
    history = [
        {"epoch": e, "loss": 1 / e, "validation_loss": None, "validation_accuracy": 0.5} for e in (1, 2)
    ]
    return run | {
        "title": "<s>file",
        "pipeline": "views: {<i>rgb: {}}",
        "summary": {"history": history, "notes": ["<em>note"]},
        "corrupted": {"clean": run["data"], "noise": GaussianNoise()(run["data"])},
    }


def as_clustering(run, labelled=True):
    data = run["data"]
    targets = data.targets if labelled else np.full(len(data), -1)
    run["assessment"] = found = replace(run["assessment"], classes=np.arange(len(data.classes)))
    run["metrics"]["test"] = clustering_scores(found, targets, view_targets=found.view_targets)
    data = data if labelled else replace(data, targets=None, classes=None)
    return run | {"data": data, "embed": lambda rows: np.random.default_rng(0).random((len(rows), 4))}


def test_a_classifier_page_gives_the_verdict_and_then_every_section(page):
    run = full_run()
    parsed, test = page(run), run["metrics"]["test"]
    best = max(view["accuracy"] for view in test["views"].values())
    assert parsed.within("h1")[0].startswith(
        f"{test['accuracy']:.1%} correct, {100 * (test['accuracy'] - best):.1f} points above"
    )
    assert parsed.within("h2") == [
        "Each view against fusion",
        "The learners",
        "When a sensor is lost or corrupted",
        "Reliability",
        "Uncertainty of right and wrong answers",
        "Error against abstention",
        "The worst classes",
        "The commonest errors",
        "Confusion matrix",
        "Training",
        "Along time",
        "The most uncertain samples",
        "The most conflicting samples",
        "The corruptions in figures",
        "What the corruptions look like",
    ]
    assert {"Fused", "Filtered"} <= set(parsed.within("span"))
    assert "(&lt;i&gt;rgb lost) leaves 25.0%" in parsed.html
    assert "aim 90%;" in parsed.html
    assert "This data is generated" in parsed.html


@pytest.mark.parametrize("form", [lambda run: run, as_clustering])
def test_names_stay_text_and_nothing_is_fetched(page, form):
    parsed = page(form(full_run()))
    assert not {tag for tag, _ in parsed.tags} & {"b", "u", "s", "em", "script", "link"}
    assert {*AWKWARD, "<i>rgb", "深度", "<s>file", "<em>note"} <= {text for _, text in parsed.texts}
    assert all(attributes["src"].startswith("data:") for tag, attributes in parsed.tags if tag == "img")
    assert "://" not in parsed.html


def test_the_confusion_matrix_agrees_with_scikit_learn(page):
    run = generated_run(500, list("abcde"), ["x"])
    counts = confusion_matrix(run["data"].labels, run["assessment"].label)
    expected = {f"{'abcde'[i]} → {'abcde'[j]}: {counts[i, j]}" for i, j in np.argwhere(counts)}
    assert {text for text in page(run).within("title") if "→" in text} == expected


def test_reliability_agrees_with_scikit_learn():
    run = generated_run(20_000, list("abcde"), ["x"])
    answers = Answers.of(run["data"], run["assessment"])
    correct, sure = calibration_curve(~answers.wrong, answers.assessment.probability.max(1), n_bins=15)
    drawn = np.array(trust.reliability(answers).charts[0].series[1].points)
    np.testing.assert_allclose(drawn, np.column_stack([sure, correct])[-len(drawn) :], atol=1e-5)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=40))
def test_the_error_curve_is_that_of_every_threshold(rows):
    uncertainty, wrong = map(np.array, zip(*rows, strict=True))
    expected = [((uncertainty > u).mean(), wrong[uncertainty <= u].mean()) for u in np.unique(uncertainty)]
    np.testing.assert_allclose(np.column_stack(trust.error_curve(uncertainty, wrong)), expected)


@given(st.lists(st.floats(-1e6, 1e6).map(lambda x: round(x, 6)) | st.just(np.nan), max_size=5))
def test_an_axis_holds_its_values_and_its_ticks(values):
    axis = Axis.around("", values)
    assert all(0 <= axis.place(value) <= 1 for value in values if value == value)
    assert 2 <= len(axis.ticks) <= 7
    assert all(-1e-3 <= place <= 1 + 1e-3 for place, _ in axis.ticks)


def test_the_hardest_samples_are_named_as_in_the_predictions(page):
    run = generated_run(100, list("ab"), ["x", "y"])
    assessment = run["assessment"]
    titles = page(run | {"rows": np.arange(100) + 1000}).within("h3")
    assert titles[0] == f"Row {1000 + assessment.uncertainty.argmax()}"
    assert titles[8] == f"Row {1000 + assessment.conflict.argmax()}"


def test_depth_without_a_reading_is_black(page):
    images = [a["src"] for tag, a in page(full_run()).tags if tag == "img" and a["alt"] == "深度"]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(images[0].split(",")[1]))).convert("L"))
    assert pixels[:6].mean() < 15 < 80 < pixels[10:].mean()


def test_a_timeline_follows_the_stamps_and_shows_a_long_sequence_in_part():
    run = generated_run(21, list("abc"), ["x"], sequence=np.zeros(21), stamp=-np.arange(21.0))
    chart = timelines(Answers.of(run["data"], run["assessment"])).charts[0]
    assert [(span.hint, round(3 * span.start)) for span in chart.strips[0][1]] == [
        ("c", 0),
        ("b", 1),
        ("a", 2),
    ]
    assert (chart.axis.title, chart.axis.high) == ("Seconds", 21)
    run = generated_run(1000, list("abc"), ["x"], sequence=np.zeros(1000))
    assert "400 of its 1,000" in timelines(Answers.of(run["data"], run["assessment"])).charts[0].title


def test_many_classes_and_samples_keep_the_page_small(page):
    parsed = page(generated_run(30_000, [f"a long name for class {k}" for k in range(300)], ["x"]))
    assert len(parsed.html) < 1e6
    assert "100 classes, of 300" in parsed.html
    assert re.search(r"a long nam…\w* ?class \d+<", parsed.html)


@pytest.mark.parametrize("samples", [1, 2, 8])
@pytest.mark.parametrize("form", [lambda run: run, as_clustering])
def test_tiny_runs_draw_no_nan(page, samples, form):
    parsed = page(form(generated_run(samples, list("ab"), ["x"], sequence=np.arange(samples))))
    assert not re.search(r"\b(nan|inf)\b", parsed.html)
    assert "%" in parsed.within("h1")[0]


def test_rows_without_labels_are_not_scored(page):
    run = generated_run(30, list("ab"), ["x"])
    assert "none with a label" in page(run | {"data": replace(run["data"], targets=None)}).within("h1")[0]


def test_a_clustering_page_has_a_map_sizes_and_examples(page):
    run = as_clustering(full_run())
    parsed = page(run)
    assert parsed.within("h1")[0].startswith(f"{run['metrics']['test']['ca']:.1%} clustering accuracy")
    assert parsed.within("h2")[:4] == ["Map", "Each view against fusion", "Cluster sizes", "Examples"]
    maps = parsed.html.split("Each view against fusion")[0]
    assert maps.count("h0") == 2 * 60
    assert 'class="wrong"' not in parsed.html


def test_a_clustering_needs_no_labels(page):
    parsed = page(as_clustering(generated_run(30, list("abc"), ["x"]), labelled=False))
    assert parsed.within("h1") == ["30 samples fall into 3 clusters."]
    assert parsed.within("figcaption") == ["Coloured by cluster"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_draws_the_page(page, parse, tmp_path):
    page(full_run())
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update dump-dom window-size=1200,1500"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    paths = [f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={tmp_path / 'page.png'}"]
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        *paths,
        (tmp_path / "report.html").as_uri(),
    ]
    drawn = parse(subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout)
    assert set(AWKWARD) <= {text for _, text in drawn.texts}
    assert not {tag for tag, _ in drawn.tags} & {"b", "script"}
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"))
    assert (pixels == (0x25, 0x63, 0xC9)).all(-1).sum() > 3000, "the bars and curves, in the accent colour"


def test_the_page_says_what_each_learner_scored_and_why_one_was_left_out():
    section = learners(full_run()["metrics"]["learners"])
    assert section.charts[0].rows == [["<i>own", "87.5%", "100.0%"], ["trees", "–", "left out"]]
    assert "Why not trees: it added nothing." in section.caption
    assert learners({}) is None
