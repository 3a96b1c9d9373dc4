import json
import pickle
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sklearn.base import clone
from torch import nn

import fusion_engine as fe
from fusion_engine.basics.errors import DataError, FusionError, PluginError, SettingsError
from fusion_engine.cli import main
from fusion_engine.data.views import ViewSpec
from fusion_engine.runtime import LiveFusion

Y = np.arange(120) % 3
VIEWS = {name: np.random.default_rng(seed).normal(3 * np.eye(4)[Y]) for seed, name in enumerate("ab")}
VECTOR = ViewSpec(name="a", kind="vector", shape=(4,))
NETS = """
from pathlib import Path
from torch import nn

Path("imported").touch()

class Net(nn.Linear):
    def __init__(self, width=8):
        super().__init__(4, width)
    def forward(self, rows):
        return super().forward(rows).tanh()
"""
PIPELINE = """
data: {path: ../d.zarr}
views:
  a: {encoder: {name: module, file: own_nets.py, factory: Net, arguments: {width: 5}, weights: start.pt}}
  b:
train: {epochs: 5}
folds: 1
"""


class Bent(nn.Linear):
    def __init__(self, slope=0.1):
        super().__init__(4, 8)
        self.slope = slope

    def forward(self, rows):
        return nn.functional.leaky_relu(super().forward(rows), self.slope)


class Viewing(nn.Conv2d):
    def forward(self, images):
        return super().forward(images).view(images.shape[0], -1)


def layers():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU())


def classifier(encoder, **keys):
    views = {"a": {"encoder": encoder}, "b": {}}
    return fe.FusionClassifier(views=views, train={"epochs": 30, "lr": 0.02}, folds=1, random_state=0, **keys)


def assert_same(model, other, views=VIEWS):
    np.testing.assert_array_equal(model.predict_proba(views), other.predict_proba(views))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fe.write_store("d.zarr", VIEWS, labels=Y)
    Path("project").mkdir()
    Path("project/own_nets.py").write_text(NETS)
    Path("project/p.yaml").write_text(PIPELINE)
    torch.save(nn.Linear(4, 5).state_dict(), "project/start.pt")
    yield tmp_path / "project"
    sys.modules.pop("own_nets", None)


def test_a_copy_of_an_object_trains_pickles_and_loads(tmp_path):
    network = layers()
    before = network[0].weight.clone()
    model = classifier(network).fit(VIEWS, Y)
    assert model.score({"a": VIEWS["a"]}, Y) > 0.8
    assert torch.equal(network[0].weight, before)
    assert not torch.equal(model.model_.network.encoders["a"].network[0].weight, before)
    assert_same(clone(model).fit(VIEWS, Y), model)
    assert_same(pickle.loads(pickle.dumps(model)), model)
    model.save(tmp_path)
    assert_same(fe.load(tmp_path, modules={"a": layers()}), model)
    with pytest.raises(FusionError, match=r'modules=\{"a": module\}'):
        fe.load(tmp_path)
    with pytest.raises(SettingsError, match=r'"b"\. Choose from: a'):
        fe.load(tmp_path, modules={"b": layers()})
    with pytest.raises(DataError, match="does not fit the model"):
        fe.load(tmp_path, modules={"a": nn.Linear(4, 8)})


def test_an_objects_class_rebuilds_it_only_if_allowed_and_the_same(tmp_path):
    model = classifier(Bent()).fit(VIEWS, Y)
    model.save(tmp_path / "plain")
    with pytest.raises(PluginError, match=r"would run Python code: .*:Bent"):
        fe.load(tmp_path / "plain")
    assert_same(fe.load(tmp_path / "plain", allow_code=True), model)
    classifier(Bent(slope=0.5)).fit(VIEWS, Y).save(tmp_path / "steep")
    with pytest.raises(PluginError, match='view "a" no longer does what it did'):
        fe.load(tmp_path / "steep", allow_code=True)


def test_one_object_may_serve_every_view_of_a_kind(tmp_path):
    model = fe.FusionClassifier(encoders={"vector": Bent()}, train={"epochs": 2}, folds=1).fit(VIEWS, Y)
    model.save(tmp_path)
    assert_same(fe.load(tmp_path, modules={"a": Bent(), "b": Bent()}), model)


@pytest.mark.parametrize(("size", "side"), [(None, 12), (6, 6)])
def test_images_arrive_channels_first_and_contiguous(size, side, tmp_path):
    images = np.random.default_rng(0).integers(0, 60, (120, 12, 12, 3)) + 90 * Y[:, None, None, None]
    views = {"a": images.astype(np.uint8), "b": VIEWS["b"]}
    model = classifier({"name": "module", "module": Viewing(3, 2, 3), "size": size}).fit(views, Y)
    assert model.model_.network.encoders["a"].width == 2 * (side - 2) ** 2
    assert model.score({"a": views["a"]}, Y) > 0.9
    model.save(tmp_path)
    assert_same(fe.load(tmp_path, modules={"a": Viewing(3, 2, 3)}), model, views)


def test_a_clusterer_takes_one_too(tmp_path):
    model = fe.FusionClusterer(3, encoders={"vector": Bent()}, train={"epochs": 2}, folds=1).fit(VIEWS)
    model.save(tmp_path)
    assert_same(fe.load(tmp_path, allow_code=True), model)


def test_a_file_imports_its_neighbours_and_hides_no_library(project):
    (project / "colorsys.py").write_text("from own_nets import Net")
    encoder = fe.create("encoder", "module", file=project / "colorsys.py", factory="Net")
    assert encoder.build(VECTOR).width == 8
    assert hasattr(import_module("colorsys"), "rgb_to_hsv")


def test_a_factory_trains_and_exports_and_runs_only_when_allowed(project, capsys):
    assert main(["validate", "project/p.yaml"]) == 0
    assert not Path("imported").exists()
    assert main(["run", "project/p.yaml", "--out", "run"]) == 0
    Path("imported").unlink()
    # An edit makes the file run again in this process. The run has its own weights.
    (project / "own_nets.py").write_text(NETS + "# edited\n")
    (project / "start.pt").unlink()
    commands = [["predict", "run", "d.zarr"], ["evaluate", "run", "d.zarr"], ["export", "run", "export"]]
    for command in commands:
        capsys.readouterr()
        assert main(command) == 2
        assert "own_nets.py. If you trust that, add --allow-code" in capsys.readouterr().err
    assert main(["inspect", "run"]) == 0
    assert not Path("imported").exists()
    assert [main([*command, "--allow-code"]) for command in commands] == [0, 0, 0]
    assert Path("imported").exists()
    model, live = fe.load("run", allow_code=True), LiveFusion("export")
    for name, rows in VIEWS.items():
        live.push(name, rows[0], 1.0)
    np.testing.assert_allclose(live.estimate(1.0).probability, model.predict_proba(VIEWS)[0], atol=1e-4)
    assert_same(pickle.loads(pickle.dumps(model)), model)


def test_editing_a_frozen_module_renews_its_cached_features(project):
    frozen = {"name": "module", "file": project / "own_nets.py", "factory": "Net", "frozen": True}
    store = fe.open_store("d.zarr")
    first = classifier(frozen).fit(store)
    first.save("run")
    assert not any(p.requires_grad for p in first.model_.embedding["a"].backbone.parameters())
    (project / "own_nets.py").write_text(NETS.replace("tanh", "relu"))
    edited = classifier(frozen).fit(store)
    assert_same(edited, classifier(frozen, cache="empty").fit(store))
    assert not np.array_equal(edited.predict_proba(VIEWS), first.predict_proba(VIEWS))
    with pytest.raises(PluginError, match="no longer does what it did"):
        fe.load("run", allow_code=True)


@pytest.mark.parametrize(("name", "save"), [("w.pt", torch.save), ("w.safetensors", save_file)])
def test_weights_are_read_from_a_file(tmp_path, name, save):
    wanted, sizes = nn.Linear(4, 2), {"in_features": 4, "out_features": 2}
    save(wanted.state_dict(), tmp_path / name)
    encoder = fe.create(
        "encoder", "module", factory="torch.nn:Linear", arguments=sizes, weights=tmp_path / name
    )
    module = encoder.build(VECTOR)
    module.load_pretrained()
    assert torch.equal(module(torch.eye(4)), wanted(torch.eye(4)))


class Touches:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    "options",
    [
        {"name": "module", "factory": "torch.nn:PReLU"},
        {"name": "timm", "model": "test_resnet"},
        {"name": "torchvision", "model": "shufflenet_v2_x0_5"},
    ],
    ids=lambda options: options["name"],
)
def test_no_weights_file_is_unpickled(tmp_path, options):
    torch.save({"weight": Touches(tmp_path / "ran")}, tmp_path / "w.pt")
    encoder = fe.create("encoder", options.pop("name"), **options, size=32, weights=tmp_path / "w.pt")
    module = encoder.build(ViewSpec(name="a", kind="grey", shape=(32, 32), dtype="uint8"))
    with pytest.raises(PluginError, match=r"w\.pt"):
        module.load_pretrained()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("model", ["local-dir:.", "test_resnet.x:y", "os:getcwd"])
@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_model_name_can_only_pick_from_its_library(library, model):
    with pytest.raises(SettingsError, match="Unknown"):
        fe.create("encoder", library, model=model).build(ViewSpec(name="a", kind="grey", shape=(8, 8)))


def test_no_other_place_in_a_run_folder_gets_code_past_the_refusal(project):
    classifier("identity").fit(VIEWS, Y).save("run")
    sound = Path("run/model.json").read_text()
    code = {"name": "module", "file": "project/own_nets.py", "factory": "Net"}
    for part, key, value in [
        ("settings", "encoders", {"vector": code}),
        ("settings", "views", {"a": {"neck": code}}),
        ("settings", "views", {"a": {"encoder": {**code, "module": "anything"}}}),
        ("parameters", "views", {"a": {"encoder": code}}),
    ]:
        description = json.loads(sound)
        description[part][key] = value
        Path("run/model.json").write_text(json.dumps(description))
        with pytest.raises(FusionError):
            fe.load("run")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name a factory"),
        ({"factory": "absent_package:Net"}, "No module named 'absent_package'"),
        ({"factory": "Net", "file": "absent.py"}, "absent.py"),
        ({"factory": "Net", "file": "project/p.yaml"}, "must end in .py"),
        ({"factory": "Nett", "file": "project/own_nets.py"}, "has no attribute 'Nett'"),
        ({"factory": "torch.nn:Linear"}, "in_features"),
        ({"factory": "builtins:dict"}, "returned a dict"),
        ({"module": nn.Linear(5, 2)}, r"must take float32 \(2, 4\)"),
        ({"module": nn.Flatten(0)}, r"returned \(8,\)"),
    ],
)
def test_mistakes_are_explained(project, options, message):
    with pytest.raises(FusionError, match=message):
        fe.create("encoder", "module", **options).build(VECTOR)
