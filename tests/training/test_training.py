import os
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

import fusion_engine as fe
from benchmarks.s3_server import BUCKET, pointed_at
from fusion_engine.basics.errors import SettingsError
from fusion_engine.components import Divergence
from fusion_engine.components.importing import import_data
from fusion_engine.model.embedding import Embedder
from fusion_engine.training.schedule import Schedule
from tests.generated import TINY_BACKBONE, blobs, pictures


def classifier(**train):
    return fe.FusionClassifier(folds=2, train={"epochs": 4, **train}, random_state=0)


@pytest.mark.parametrize("stage", ["Fold 2 of 2", "Training"])
def test_a_resumed_fit_loses_only_the_current_epoch(tmp_path, stage):
    steps = []

    def stop(task, done, total):
        if task == stage and done == total // 2 + 1:
            steps.append(done)
            raise KeyboardInterrupt

    views, labels = blobs()
    with pytest.raises(KeyboardInterrupt):
        classifier().fit(views, labels, checkpoint=tmp_path, progress=stop)
    seen = []
    resumed = classifier().fit(views, labels, checkpoint=tmp_path, progress=lambda *step: seen.append(step))
    assert min(done for task, done, _ in seen if task == stage) == steps[0]
    np.testing.assert_array_equal(
        resumed.predict_proba(views), classifier().fit(views, labels).predict_proba(views)
    )


def test_a_resumed_backbone_repeats_an_unbroken_one(tmp_path):
    def stop(task, done, total):
        if done > total // 2:
            raise KeyboardInterrupt

    model, (views, labels) = classifier(epochs=2).set_params(encoders={"colour": TINY_BACKBONE}), pictures(16)
    with pytest.raises(KeyboardInterrupt):
        model.fit([views["rgb"]], labels, checkpoint=tmp_path, progress=stop)
    resumed = model.fit([views["rgb"]], labels, checkpoint=tmp_path).model_.network.state_dict()
    torch.testing.assert_close(
        resumed, model.fit([views["rgb"]], labels).model_.network.state_dict(), atol=0, rtol=0
    )


@pytest.mark.parametrize(("lr", "expected"), [(None, [3e-3, 3e-4, 3e-3]), (1e-3, [1e-3] * 3)])
def test_by_default_a_backbone_learns_more_slowly_than_the_layers_beside_it(lr, expected):
    """Adam's first step moves a weight by the learning rate, whatever its gradient."""
    moves, (views, labels) = [], pictures(20)

    def weights(optimiser):
        return [x.detach().clone() for group in optimiser.param_groups for x in group["params"] if x.ndim > 1]

    def before(optimiser, *_):
        moves.append(weights(optimiser))

    def after(optimiser, *_):
        moves[-1] = [float((new - old).abs().max()) for new, old in zip(weights(optimiser), moves[-1])]  # noqa: B905

    train = {"epochs": 1, "lr": lr, "lr_decay": 1, "weight_decay": 0}
    model = fe.FusionClassifier(encoders={"colour": TINY_BACKBONE}, folds=1, train=train, random_state=0)
    with register_optimizer_step_pre_hook(before), register_optimizer_step_post_hook(after):
        model.fit({"table": blobs(20)[0]["a"], "rgb": views["rgb"]}, labels)
    table_layer, first_convolution, *_, last_head = moves[0]
    assert [table_layer, first_convolution, last_head] == pytest.approx(expected, rel=0.01)


def test_another_fits_checkpoint_is_refused(tmp_path):
    views, labels = blobs(60)
    classifier().fit(views, labels, checkpoint=tmp_path)
    others = [(classifier(), views, (labels + 1) % 3), (classifier(), blobs(60, seed=1)[0], labels)]
    others += [
        (classifier(lr=0.1), views, labels),
        (classifier().set_params(random_state=None), views, labels),
    ]
    for model, *data in others:
        with pytest.raises(SettingsError, match="other data, settings or seed"):
            model.fit(*data, checkpoint=tmp_path)


def test_training_stops_when_validation_stops_improving():
    views, _ = blobs(200, widths=(50,))
    noise = np.random.default_rng(0).integers(2, size=200)
    lengths = [
        len(classifier(epochs=20, patience=p).fit(views, noise).summary_["history"]) for p in (2, None)
    ]
    assert lengths[0] < 12 < lengths[1] == 20


def test_validation_rejects_epochs_that_went_wrong(monkeypatch):
    # Steps uphill, in the second half.
    monkeypatch.setattr(Schedule, "lr", lambda self, step: 0.01 if step < 4 * self.steps else -0.05)
    summary = classifier(epochs=8, weight_decay=0).set_params(folds=1).fit(*blobs()).summary_
    assert summary["history"][-1]["validation_accuracy"] < 0.8 < summary["validation"]["accuracy"]


def test_a_loss_that_is_not_finite_stops_training():
    class Broken(Divergence):
        name = "broken"

        def __call__(self, p, q):
            return p.sum(-1) * torch.nan

    with pytest.raises(SettingsError, match="loss became nan"):
        fe.FusionClassifier(divergence=Broken()).fit(*blobs())


def test_compiling_is_asked_of_torch(monkeypatch):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda function, **_: compiled.append(function) or function)
    classifier(epochs=1).fit(*blobs())
    assert not compiled
    classifier(epochs=1, compile=True).fit(*blobs())
    assert compiled


def test_a_streamed_store_sorted_by_class_learns(tmp_path, monkeypatch):
    for name, size in (
        ("batches.RESIDENT_BYTES", 0),
        ("batches._BUFFER_BYTES", 30_000),
        ("batches._RUN_BYTES", 600),
    ):
        monkeypatch.setattr(f"fusion_engine.data.{name}", size)
    monkeypatch.setattr("fusion_engine.model.folds._MOST_ROWS", 0)
    views, labels = blobs(15_000)
    order = np.argsort(labels)
    fe.write_store(tmp_path / "d.zarr", {n: x[order] for n, x in views.items()}, labels=labels[order])
    model = classifier(epochs=1).fit(fe.open_store(tmp_path / "d.zarr"))
    assert model.score(*blobs(seed=1)) > 0.95
    assert model.summary_["validation"]["samples"] == 2000


def test_frozen_features_are_computed_once(tmp_path, monkeypatch):
    encoded, describe = [], Embedder.forward
    monkeypatch.setattr(Embedder, "forward", lambda *call: encoded.append(len(call[1])) or describe(*call))
    views, labels = pictures(24)
    fe.write_store(tmp_path / "d.zarr", {"rgb": views["rgb"]}, labels=labels)
    store = fe.open_store(tmp_path / "d.zarr")
    model = classifier().set_params(
        encoders={"colour": {**TINY_BACKBONE, "frozen": True}}, cache=tmp_path / "c"
    )
    cached = model.fit(store.take(np.arange(16))).predict_proba(store)
    assert sum(encoded) == 24
    np.testing.assert_allclose(cached, model.predict_proba({"rgb": views["rgb"]}), atol=1e-3)
    encoded.clear()
    linear = model.set_params(random_state=1, views={"rgb": {"neck": "identity"}}).fit(store)
    assert not encoded
    assert linear.model_.network.encoders["rgb"].width == 512
    model.set_params(train__crop=1).fit(store)
    assert sum(encoded) == 24


def torchrun(folder, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--no-python", *arguments]
    paths = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240)


# The command line, with the second rank killed in the third epoch if a file named "kill" exists.
RANK = f"""
import os, pathlib
from fusion_engine.cli import main
from fusion_engine.training.checkpoints import TrainingState
save = TrainingState.save
def save_or_die(state, *arguments):
    if os.environ["RANK"] == "1" and len(state.history) == 3 and pathlib.Path("kill").exists():
        os.kill(os.getpid(), {signal.SIGKILL.value})
    save(state, *arguments)
TrainingState.save = save_or_die
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_ranks_survive_a_kill_and_count_every_sample_once(tmp_path, s3_port):
    views, labels = blobs(505)
    views["b"][::3] = np.nan
    views["c"][:250] = np.nan
    fe.write_store(tmp_path / "d.zarr", views, labels=labels)
    (tmp_path / "p.yaml").write_text("version: 1\ntask: classify\nfolds: 1\ntrain: {epochs: 6}\n")
    run = [sys.executable, "-c", RANK, "run", "p.yaml", "--data", "d.zarr", "--out", "run"]
    (tmp_path / "kill").touch()
    assert torchrun(tmp_path, *run).returncode != 0
    assert not (tmp_path / "run" / "model.json").exists()
    (tmp_path / "kill").unlink()
    # Where there is a server, the data has moved to S3 meanwhile.
    with pointed_at(s3_port) if s3_port else nullcontext():
        if s3_port:
            run[run.index("d.zarr")] = import_data(tmp_path / "d.zarr", f"s3://{BUCKET}/ranks").info["path"]
        resumed = torchrun(tmp_path, *run, "--resume")
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.count("fused") == 1
    table = pd.read_csv(tmp_path / "run" / "predictions.csv")
    rows = table["row"].to_numpy()
    assert len(set(rows)) == len(rows) == 101
    alone = fe.load(tmp_path / "run").assess({name: values[rows] for name, values in views.items()})
    np.testing.assert_allclose(table["uncertainty"], alone.uncertainty, atol=1e-4)
    assert (table["label"] == labels[rows]).mean() > 0.9
