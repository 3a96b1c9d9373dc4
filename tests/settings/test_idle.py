"""An option that can't take effect is refused, unless a stored run holds it."""

import json
import shutil
from pathlib import Path

import pytest
from sklearn.base import clone

import fusion_engine as fe
from fusion_engine.basics.errors import FusionWarning, SettingsError
from fusion_engine.cli import main
from fusion_engine.data.arrays import as_dataset
from fusion_engine.pipeline.loading import load_pipeline
from fusion_engine.settings.idle import idle_on, without_options
from fusion_engine.settings.pipeline import ClassifyPipeline, ClusterPipeline
from tests.generated import blobs

VIEWS, LABELS = blobs(30)
ONE, TWO = {"views": {"a": {}}}, {"views": {"a": {}, "b": {}}}
LOGITS = {"kind": "logits"}


@pytest.mark.parametrize(
    ("given", "key"),
    [
        (TWO | {"train": {"swap_views": 0.1}}, "train.swap_views"),
        (ONE | {"train": {"drop_views": 0.5}}, "train.drop_views"),
        (ONE | {"rule": "average"}, "rule"),
        (ONE | {"pseudo_hidden": 8}, "pseudo_hidden"),
        ({"pseudo_view": False, "pseudo_hidden": 8}, "pseudo_hidden"),
        ({"head": "relu", "views": {"a": {"head": "softplus"}}}, "head"),
        ({"train": {"crop": 1}}, "train.crop"),
        ({"filter": "markov"}, "filter"),
        ({"filter": {"name": "kalman", "learn_order": False}}, "filter"),
        ({"views": {"a": {"neck": "mlp"}}}, "views.a.neck"),
        ({"views": {"a": LOGITS | {"encoder": "mlp"}}}, "views.a.encoder"),
        ({"views": {"a": LOGITS | {"head": "relu"}}}, "views.a.head"),
        ({"evaluate": {"corruptions": [], "max_samples": 5}}, "evaluate.max_samples"),
        ({"task": "cluster", "clusters": 3, "max_clusters": 5}, "max_clusters"),
        ({"task": "cluster", "data": {"split": {"test": 0.5}}}, "data.split.test"),
        ({"train": {"swap_views": 0.1}, "rule": "average", "pseudo_hidden": 8, "head": "relu"}, None),
        (ONE | {"train": {"drop_views": 0}, "pseudo_hidden": 0, "filter": None, "pseudo_view": False}, None),
        (ONE | {"rule": "simplified_dst", "filter": "kalman", "head": "relu"}, None),
    ],
    ids=str,
)
def test_idle_options_are_found_and_can_be_left_out(given, key):
    settings, data = (
        (ClusterPipeline if "task" in given else ClassifyPipeline).parse(given),
        as_dataset(VIEWS),
    )
    idle = idle_on(settings, data)
    assert [".".join(found) for found in idle] == ([key] if key else [])
    assert not idle_on(without_options(settings, idle), data)


@pytest.mark.parametrize("estimator", [fe.FusionClassifier, fe.FusionClusterer])
def test_a_fit_refuses_one(estimator):
    with pytest.raises(SettingsError, match=r"train\.swap_views can't take effect: it takes three views"):
        estimator(train={"swap_views": 0.1}, **TWO).fit(VIEWS, LABELS)


def test_a_stored_run_loads_and_reruns_with_one(tmp_path, capsys):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format_1", tmp_path, dirs_exist_ok=True)
    for file in (tmp_path / "run/pipeline.yaml", tmp_path / "run/model.json"):
        text = file.read_text().replace("swap_views: 0.0", "swap_views: 0.1")
        file.write_text(text.replace('"swap_views": 0.0', '"swap_views": 0.1'))
    model = fe.load(tmp_path / "run")
    assert model.settings_.train.swap_views == 0.1
    clone(model).set_params(train__epochs=1, folds=1).fit(fe.open_store(tmp_path / "store.zarr"))
    with pytest.warns(FusionWarning, match="swap_views had no effect"):
        assert load_pipeline(tmp_path / "run/pipeline.yaml").train.swap_views == 0
    rerun = ["run", str(tmp_path / "run/pipeline.yaml"), "--out", str(tmp_path / "again"), "--set", "folds=1"]
    assert main([*rerun, "--set", "train.swap_views=0.2"]) == 2
    assert "can't take effect" in capsys.readouterr().err
    assert main([*rerun, "--set", "train.epochs=1", "--set", "evaluate.corruptions=[]"]) == 0
    assert json.loads((tmp_path / "again/model.json").read_text())["settings"]["train"]["swap_views"] == 0


def test_extends_can_be_set(tmp_path):
    for name, text in {
        "a": "rule: average",
        "b": "head: relu\nsweep: {seeds: [4]}",
        "p": "extends: a.yaml\nsweep: {}",
    }.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    pipeline = load_pipeline(tmp_path / "p.yaml", {"extends": tmp_path / "b.yaml"})
    assert (pipeline.rule.name, pipeline.head.name, pipeline.sweep.seeds) == ("simplified_dst", "relu", None)
