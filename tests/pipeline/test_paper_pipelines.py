"""Every file of pipelines/paper/, run on a generated miniature with tiny backbones of random weights."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from fusion_engine import create
from fusion_engine.cli import main
from fusion_engine.pipeline.loading import load_pipeline
from fusion_engine.pipeline.sweep.design import Design
from fusion_engine.pipeline.sweep.trial_runner import TrialRunner
from tests.plugins.readers.conftest import save_v73  # noqa: F401

ROOT = Path(__file__).parents[2]
PAPER = ROOT / "pipelines" / "paper"
TINY = {"name": "timm", "model": "test_resnet", "pretrained": False, "size": 16}
FROZEN = TINY | {"frozen": True}
SCENES = ["kitchen", "bedroom"] * 8
RGBD = {"encoders.colour": TINY, "encoders.depth": TINY, "data.reader.size": 16, "evaluate.corruptions": []}
PICTURES = {"views": {"image": {"encoder": FROZEN}}, "data.reader.size": 16, "restarts": 1, "folds": 1}
RANDOM = np.random.default_rng(0)


def colour(*more):
    return RANDOM.integers(0, 255, (16, 16, 3, *more), np.uint8)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else Image.fromarray(content).save(path)


@pytest.fixture(scope="module")
def data(tmp_path_factory, save_v73):  # noqa: F811
    root = tmp_path_factory.mktemp("miniatures")
    labels = np.arange(60) % 3
    views = {f"view_{name}": RANDOM.normal(size=(60, 3)) + 3 * np.eye(3)[labels] for name in "ab"}
    np.savez(root / "features.npz", y=labels, **views)
    (root / "nyu").mkdir()
    frames = {"images": colour(16), "depths": RANDOM.uniform(1, 3, (16, 16, 16)), "sceneTypes": SCENES}
    save_v73(root / "nyu/nyu_depth_v2_labeled.mat", frames | {"scenes": [f"room{n}" for n in range(16)]})
    for n, scene in enumerate(SCENES):
        put(root / f"sun/kv1/NYUdata/{n}/scene.txt", scene)
        put(root / f"sun/kv1/NYUdata/{n}/image/a.jpg", colour())
        put(root / f"sun/kv1/NYUdata/{n}/depth_bfx/a.png", RANDOM.integers(1, 9999, (16, 16), np.uint16))
    stems = [f"ADE_{'train' if n < 12 else 'val'}_{n:08}" for n in range(16)]
    for stem in stems:
        put(root / f"ade/images/{'training' if 'train' in stem else 'validation'}/{stem}.jpg", colour())
    put(root / "ade/sceneCategories.txt", "\n".join(map(" ".join, zip(stems, SCENES, strict=True))))
    savemat(root / "nyu/splits.mat", {"trainNdxs": np.arange(1, 13), "testNdxs": np.arange(13, 17)})
    for n in range(120):
        put(root / "pictures" / ("Faces", "snoopy", "yin_yang", "Faces_easy")[n % 4] / f"{n}.png", colour())
    for n in range(12):
        stem = root / f"washington/{SCENES[n]}/thing_1_{1 + n // 4}_{n}"
        put(Path(f"{stem}_crop.png"), colour())
        put(Path(f"{stem}_depthcrop.png"), RANDOM.integers(1, 9999, (16, 16), np.uint16))
    create("reader", "scannet").write_sample(root / "scannet")
    return root


def command(name, file, source, out, changes):
    sets = [f"--set={key}={json.dumps(value)}" for key, value in ({"train.epochs": 1} | changes).items()]
    assert main([name, str(PAPER / f"{file}.yaml"), "--data", str(source), "--out", str(out), *sets]) == 0


RUNS = {
    "method": ("features.npz", {}, 12, ["a", "b"]),
    "linear": ("features.npz", {}, 12, ["a", "b"]),
    "washington": (
        "washington",
        RGBD | {"encoders.colour": FROZEN, "encoders.depth": FROZEN},
        4,
        ["rgb", "depth"],
    ),
    "etmc": ("features.npz", {}, 12, ["a", "b"]),
    "tmc": ("features.npz", {}, 12, ["a", "b"]),
    "nyu_depth": ("nyu", RGBD, 4, ["rgb", "depth"]),
    "sun_rgbd": ("sun", RGBD, 4, ["rgb", "depth"]),
    "ade20k": ("ade", RGBD | {"views.second.encoder": TINY}, 4, ["rgb", "second"]),
    "scannet": ("scannet", RGBD, None, ["rgb", "depth"]),
    "msrc_v1": ("pictures", PICTURES, 120, ["image"]),
    "orl": ("pictures", PICTURES, 120, ["image"]),
    "caltech101_20": ("pictures", PICTURES, 90, ["image"]),
    "caltech101_7": ("pictures", PICTURES, 60, ["image"]),
    "mnist": ("pictures", {"data.reader.size": 16, "folds": 1}, 120, ["fine", "coarse"]),
}
CORNER = {"sweep.grid": {"divergence.alpha": [1.1, 2], "divergence.gamma": [2]}}
UNTUNED = {"sweep.tune": {"train.divergence_weight": [1]}}
SWEEPS = {
    "ablation": ("features.npz", UNTUNED, 11),
    "grid": ("features.npz", {}, 36),
    "noise": ("features.npz", UNTUNED, 10),
    "missing": ("features.npz", UNTUNED, 5),
    "per_view": ("features.npz", {"sweep.draws": 2}, 2),
    "cluster_grid": ("pictures", PICTURES | CORNER, 2),
}


@pytest.mark.parametrize("file", RUNS)
def test_each_run(file, data, tmp_path):
    source, changes, samples, views = RUNS[file]
    command("run", file, data / source, tmp_path, changes)
    test = json.loads((tmp_path / "metrics.json").read_bytes())["test"]
    assert list(test["views"]) == views
    assert test["samples"] == samples or samples is None
    assert 0 <= test.get("accuracy", test.get("ca")) <= 1


@pytest.mark.parametrize("file", [*SWEEPS, "backbones"])
def test_each_sweep(file, data, tmp_path):
    if file == "backbones":
        pytest.importorskip("mambapy")
        variants = load_pipeline(PAPER / "backbones.yaml").sweep.variants
        tiny = {f"views.{view}.encoder": FROZEN for view in ("large", "small")}
        small = {name: tiny if "model" in str(changes) else changes for name, changes in variants.items()}
        sizes = {"views.large.encoder.size": 16, "views.small.encoder.size": 8, "sweep.variants": small}
        source, changes, rows = "pictures", {k: v for k, v in PICTURES.items() if k != "views"} | sizes, 5
    else:
        source, changes, rows = SWEEPS[file]
    command("sweep", file, data / source, tmp_path, changes | {"seed": 0})
    with (tmp_path / "results.csv").open(encoding="utf-8") as results:
        lines = list(csv.DictReader(results))
    assert [line["state"] for line in lines] == ["done"] * rows
    if file == "backbones":
        assert "large & small & Fused clustering accuracy" in (tmp_path / "table.tex").read_text("utf-8")


@pytest.mark.parametrize("path", sorted(PAPER.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_file_is_run_here_documented_and_valid_in_all_its_settings(path, data):
    assert path.stem in {*RUNS, *SWEEPS, "backbones"}
    assert re.search(rf"\b{path.stem}\.yaml", (ROOT / "docs/results.md").read_text("utf-8"))
    trial_runner = TrialRunner(path, {"data.path": str(data / "features.npz")}, None, print)
    for setting in Design(trial_runner.sweep, [0]).declared():
        assert trial_runner.pipeline(setting, 0).sweep is None


def test_the_papers_method_has_every_remedy_off():
    method = load_pipeline(PAPER / "method.yaml")
    assert [key for key, value in method if value is True] == ["pseudo_view"]
    assert not method.train.balance
    assert (method.train.drop_views, method.train.swap_views, method.pseudo_hidden, method.folds) == (
        0,
        0,
        0,
        1,
    )
