"""Tracing takes seconds, so each kind of model is trained and exported once."""

import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest
import torch

import fusion_engine as fe
from fusion_engine.cli import main
from fusion_engine.components import Encoder, EncoderModule
from fusion_engine.components.importing import open_data
from fusion_engine.export import export_model

ROOT = Path(__file__).parents[2]
QUICK = {"train": {"epochs": 8}, "folds": 1, "random_state": 0}


@dataclass
class Exported:
    model: Any
    folder: Path
    views: Any = None
    when: Any = None
    source: Path | None = None
    run: Path | None = None


@fe.register
class Patches(Encoder):
    """A plugin's small image encoder."""

    name: ClassVar[str] = "test_patches"

    def build(self, view):
        return PatchesModule(3 if view.kind == "colour" else 1)


class PatchesModule(EncoderModule):
    width, frozen = 8, True

    def __init__(self, channels):
        super().__init__()
        self.first, self.second = torch.nn.Conv2d(channels, 8, 3), torch.nn.Conv2d(8, 8, 3)

    def forward(self, rows):
        pixels = rows.float().permute(0, 3, 1, 2) / 255 if rows.ndim == 4 else rows.float()[:, None] / 3000
        return self.second(self.first(pixels).relu()).mean((2, 3))


@pytest.fixture(scope="session")
def features(tmp_path_factory):
    """The examples' robot: two feature views at 10 Hz, with a filter."""
    robot, random = runpy.run_path(str(ROOT / "examples/robots/simulation.py")), np.random.default_rng(0)
    sequence, tick = np.divmod(np.arange(12 * 60), 60)
    ground = np.array(robot["GROUNDS"])[(sequence + tick // 30) % 3]
    views = {name: np.array([robot["sense"](name, g, random) for g in ground]) for name in robot["WIDTHS"]}
    when = {"sequence": sequence, "stamp": tick / 10}
    model = fe.FusionClassifier(**QUICK, filter={"name": "kalman", "process_noise": 1.0})
    folder = tmp_path_factory.mktemp("features") / "export"
    export_model(model.fit(views, ground, **when), folder)
    return Exported(model, folder, views, when)


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Colour and depth without time, exported from a run folder in int8."""
    random, root = np.random.default_rng(0), tmp_path_factory.mktemp("images")
    labels = np.arange(120) % 3
    views = {
        "rgb": (random.integers(0, 150, (120, 16, 16, 3)) + 100 * np.eye(3)[labels, None, None]).astype("u1"),
        "depth": (random.integers(500, 900, (120, 16, 16)) + 700 * labels[:, None, None]).astype("u2"),
    }
    chosen = {"camera": {"source": "rgb", "encoder": "test_patches"}, "depth": {"encoder": "test_patches"}}
    model = fe.FusionClassifier(**QUICK, views=chosen).fit(views, labels)
    model.save(root / "run")
    fe.write_store(root / "data.zarr", views, labels=labels)
    assert (
        main(["export", str(root / "run"), str(root / "export"), "--int8", "--data", str(root / "data.zarr")])
        == 0
    )
    return Exported(model, root / "export", views, source=root / "data.zarr", run=root / "run")


@pytest.fixture(scope="session")
def bags(tmp_path_factory):
    """Generated bags of a 50 Hz IMU, which gives imu_acc and imu_gyro, in overlapping windows."""
    root = tmp_path_factory.mktemp("bags")
    source, run, folder = root / "bags", root / "run", root / "export"
    fe.create("reader", "rosbag").write_sample(source)
    settings = [
        "train.epochs=4",
        "folds=1",
        "evaluate.corruptions=[]",
        "data.window={length_s: 1.0, hop_s: 0.3}",
    ]
    settings.append("filter={name: kalman, process_noise: 0.5}")
    changes = [word for setting in settings for word in ("--set", setting)]
    assert (
        main(
            ["run", str(ROOT / "pipelines/classify.yaml"), "--data", str(source), "--out", str(run), *changes]
        )
        == 0
    )
    assert main(["export", str(run), str(folder)]) == 0
    return Exported(fe.load(run), folder, source=source, run=run)


@pytest.fixture(scope="session")
def turtlebot(real_data, tmp_path_factory):
    """A real bag's gyroscope and laser. It has no labels, so the classes are its two halves."""
    bag, folder = real_data / "bags/ros2_sqlite_turtlebot3", tmp_path_factory.mktemp("turtlebot")
    views = {"turn": {"sources": {"/imu": "angular_velocity"}}, "scan": "/scan"}
    data = open_data(bag, {"name": "rosbag", "views": views, "label": "none", "window": {"hop_s": 0.25}})
    halves = np.where(np.arange(len(data)) < len(data) / 2, "early", "late")
    model = fe.FusionClassifier(train={"epochs": 3}, folds=1, random_state=0).fit(data, halves)
    export_model(model, folder)
    return Exported(model, folder, data, source=bag)
