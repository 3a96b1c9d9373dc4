"""Sweeps over splits and folds, with rivals, unknown classes and keys for each view."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split

from fusion_engine.basics.errors import SettingsError
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import TEST, UNLABELLED
from fusion_engine.data.store import write_store
from fusion_engine.pipeline.loading import load_pipeline
from fusion_engine.pipeline.sweep.design import Design
from fusion_engine.pipeline.sweep.splitting import overlap_of, repeated_splits
from fusion_engine.pipeline.sweep.unknown import hide_classes
from fusion_engine.settings.pipeline import ClassifyPipeline
from fusion_engine.settings.sweep import SweepSettings
from tests.generated import blobs
from tests.pipeline.sweep.test_design import outcome
from tests.pipeline.sweep.test_sweep_command import fits, lines, sweep  # noqa: F401

VIEWS, LABELS = blobs(120, spread=2.5)


def splits_of(data, **keys):
    return repeated_splits(ClassifyPipeline(), SweepSettings(**keys), data, Sharing.of(data))


@pytest.mark.parametrize("groups", [None, np.arange(120) // 15])
def test_folds_test_every_row_once_and_part_no_group(groups):
    data = replace(as_dataset(VIEWS, LABELS, groups=groups), split=np.repeat([0, TEST], 60))
    splits = splits_of(data, folds=4, splits=2)
    tested = np.array([split.split == TEST for split in splits])
    assert (tested.reshape(2, 4, 120).sum(1) == 1).all()
    assert {*map(bytes, tested[:4])} != {*map(bytes, tested[4:])}
    assert overlap_of(splits) == pytest.approx(1 / 3)
    assert "own split is set aside" in splits[0].info["notes"][0]
    assert groups is None or not any(set(groups[rows]) & set(groups[~rows]) for rows in tested)


def test_splits_are_scikit_learns_and_never_the_same_twice():
    for seed, split in enumerate(splits_of(as_dataset(VIEWS, LABELS), splits=3)):
        rows = train_test_split(np.arange(120), test_size=0.2, stratify=LABELS, random_state=seed)[1]
        assert set(np.flatnonzero(split.split == TEST)) == set(rows)
    three = as_dataset(VIEWS, LABELS, groups=np.arange(120) // 40)
    assert sorted(set(s.group[s.split == TEST]).pop() for s in splits_of(three, splits=3)) == [0, 1, 2]
    for keys, message in [({"splits": 4}, "only 3 different"), ({"folds": 5}, r"sweep\.folds=3")]:
        with pytest.raises(SettingsError, match=message):
            splits_of(three, **keys)


def test_each_split_tunes_by_itself_and_a_control_is_not_tuned():
    keys = {"splits": 3, "variants": {"none": {"w": 0}, "some": {}}, "tune": {"w": [1, 2]}, "tune_seeds": 1}
    design, done = Design(SweepSettings.parse(keys), [0, 10], 0.25), {}

    def run(trials):
        done.update({t.key: outcome(t.seed - abs(t.setting.changes["w"] - t.split)) for t in trials})
        return done

    none, some = (row.result for row in design.conduct(run))
    assert (none.tuned, some.tuned) == ({"w": "0"}, {"w": "1 ×2, 2 ×1"})
    assert some.by_repeat(("test", "accuracy")) == {0: -4, 1: -6, 2: -7}
    assert len(done) == design.trial_count == 15


def test_hidden_classes_are_in_no_training_row():
    (data, _) = splits_of(as_dataset(*blobs(200, classes=10)), splits=2)
    hidden, is_unknown = hide_classes(data, 0)
    trained = set(hidden.targets[hidden.split != TEST]) - {UNLABELLED}
    assert len(trained) == 8
    assert [target not in trained for target in data.targets[data.split == TEST]] == list(is_unknown)
    assert hide_classes(replace(data, targets=data.targets % 2), 0) is None


def test_a_study_for_a_paper(sweep, fits, tmp_path, capsys):  # noqa: F811
    write_store(tmp_path / "data.zarr", VIEWS, labels=LABELS, overwrite=True)
    block = """{folds: 2, variants: {mine: {}, same: {filter: null}}, focus: mine,
      rivals: [logistic_regression, svc, boosted_trees], scores: [auc, unknown_auroc, corruptions]}"""
    options = ["--json", "--set", "evaluate.corruptions=[missing_views]"]
    assert sweep(block, *options) == 0
    printed = json.loads(capsys.readouterr().out)
    assert "mine against same: nothing differs beyond chance." in printed["findings"]
    assert any("The very same scores as mine" in note for note in printed["notes"])
    assert [row["best"] for row in printed["settings"]] == [True, False, False, False, False]
    for row in printed["settings"]:
        assert 0 <= row["test.unknown_auroc.mean"] <= 1
        assert row["corruptions.missing_views (rate 0.5).accuracy.margin"] >= 0
    assert all(row["test.auc.mean"] > 0.7 for row in printed["settings"][2:])
    is_test, x = fits[0][1].split == TEST, np.hstack(list(VIEWS.values()))
    trees = HistGradientBoostingClassifier().fit(x[~is_test], LABELS[~is_test])
    line = next(line for line in lines(tmp_path / "out/results.csv") if line["variant"] == "boosted_trees")
    expected = [
        roc_auc_score(LABELS[is_test], trees.predict_proba(x[is_test]), multi_class="ovr"),
        balanced_accuracy_score(LABELS[is_test], trees.predict(x[is_test])),
    ]
    assert [float(line[f"test.{key}"]) for key in ("auc", "balanced_accuracy")] == pytest.approx(expected)
    table = (tmp_path / "out/table.tex").read_text("utf-8")
    assert r"Setting & AUC & AUROC for unknowns & Missing views \\" in table
    fits.clear()
    assert sweep(block, *options, "--resume") == 0
    assert (fits, (tmp_path / "out/table.tex").read_text("utf-8")) == ([], table)
    assert sweep(block, *options, "--resume", "--set", "sweep.folds=3") == 2


def test_a_search_tunes_each_views_divergence_and_keeps_all_views(sweep, fits, tmp_path):  # noqa: F811
    block = "{search: {views.*.divergence.alpha: {low: 1.1, high: 3}}, draws: 2, splits: 2}"
    assert sweep(block, "--set", "divergence.gamma=0.5") == 0
    drawn = [view.divergence for pipeline, _ in fits for view in pipeline.views.values()]
    assert (len({each.alpha for each in drawn}), {each.gamma for each in drawn}) == (4, {0.5})
    assert all(view.divergence in drawn for view in load_pipeline(tmp_path / "out/best.yaml").views.values())
    assert sweep("{grid: {views.=1+1.divergence: [kl]}}", "--overwrite") == 0
    assert [bool(view.divergence) for view in fits[-1][0].views.values()] == [True, False]


def test_an_option_need_take_effect_in_only_some_settings(sweep, fits):  # noqa: F811
    assert sweep("{grid: {pseudo_view: [true, false]}}", "--set", "pseudo_hidden=8") == 0
    assert [pipeline.pseudo_hidden for pipeline, _ in fits] == [8, 64]
