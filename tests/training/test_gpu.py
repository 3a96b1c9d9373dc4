import pickle

import numpy as np
import pytest
import torch
from torch.distributions import Dirichlet, kl_divergence

import fusion_engine as fe
from fusion_engine.components import Divergence
from tests.generated import TINY_BACKBONE, blobs, pictures

pytestmark = pytest.mark.gpu


def image_model(frozen=False, **train):
    encoder = {**TINY_BACKBONE, "frozen": frozen}
    train = {"epochs": 12, "batch_size": 16, "lr": 1e-3, "patience": None, **train}
    return fe.FusionClassifier(encoders={"colour": encoder, "depth": encoder}, train=train, random_state=0)


def test_cpu_and_gpu_give_the_same_assessment():
    views, labels = blobs()
    model = fe.FusionClassifier(device="cuda", random_state=0).fit(
        views, labels, sequence=np.arange(300) // 10
    )
    fresh, truth = blobs(seed=1)
    fresh["a"][::5] = np.nan
    fresh["b"][::7] *= 1000
    on_gpu = model.assess(fresh)
    on_cpu = pickle.loads(pickle.dumps(model)).set_params(device="cpu").assess(fresh)
    assert (on_gpu.label == truth).mean() > 0.9
    np.testing.assert_allclose(on_gpu.probability, on_cpu.probability, atol=1e-4)
    assert (on_gpu.status["b"] == on_cpu.status["b"]).all()


@pytest.mark.parametrize("divergence", ["kl", "phd", "symmetric_phd"])
@pytest.mark.parametrize("rule", ["simplified_dst", "ds_combine", "cumulative", "average", "discounted"])
def test_training_without_chance_follows_the_cpu(rule, divergence):
    views, labels = blobs()
    train = {"epochs": 3, "drop_views": 0, "swap_views": 0, "divergence_weight": 0.5}
    losses = []
    for device, cuda_graph in (("cpu", False), ("cuda", False), ("cuda", True)):
        model = fe.FusionClassifier(
            encoders={"vector": "identity"}, rule=rule, divergence=divergence, train=train, folds=1
        )
        model.set_params(device=device, train__cuda_graph=cuda_graph, random_state=0).fit(views, labels)
        losses.append([record["loss"] for record in model.summary_["history"]])
    np.testing.assert_allclose(losses[1:], losses[:1] * 2, rtol=1e-4)


@pytest.mark.parametrize("frozen", [False, True])
def test_images_learn_in_bfloat16_and_agree_with_the_cpu(frozen):
    model = image_model(frozen).fit(*pictures(96))
    fresh, truth = pictures(seed=1)
    on_gpu = model.predict_proba(fresh)
    assert (on_gpu.argmax(1) == truth).mean() > 0.95
    np.testing.assert_allclose(on_gpu, model.set_params(device="cpu").predict_proba(fresh), atol=0.03)


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_a_seed_repeats_a_streamed_run(monkeypatch, cuda_graph):
    monkeypatch.setattr("fusion_engine.data.batches.RESIDENT_BYTES", 0)
    monkeypatch.setattr("fusion_engine.data.batches._BUFFER_BYTES", 0)
    first, second = (
        image_model(epochs=3, cuda_graph=cuda_graph).fit(*pictures(96)).summary_["history"] for _ in range(2)
    )
    assert first == second


@pytest.mark.parametrize("images", [False, True])
def test_a_resumed_run_repeats_an_unbroken_one(tmp_path, images):
    def stop(task, done, total):
        if done > total // 2:
            raise KeyboardInterrupt

    model = image_model(epochs=4) if images else fe.FusionClassifier(folds=1, random_state=0)
    views, labels = pictures() if images else blobs()
    with pytest.raises(KeyboardInterrupt):
        model.fit(views, labels, checkpoint=tmp_path, progress=stop)
    resumed = model.fit(views, labels, checkpoint=tmp_path).predict_proba(views)
    np.testing.assert_allclose(resumed, model.fit(views, labels).predict_proba(views), atol=1e-4)


def test_a_step_never_waits_for_the_gpu():
    watched = []

    def watch(task, done, total):
        # Steps 3 and 4 of the first epoch, which has 6.
        watched.append(done)
        torch.cuda.set_sync_debug_mode("error" if done in (2, 3) else "default")

    image_model(epochs=1, cuda_graph=False).fit(*pictures(96), progress=watch)
    assert 4 in watched


@pytest.mark.parametrize(
    "encoder",
    [
        {"name": "timm", "model": "resnet18", "pretrained": False},
        {"name": "timm", "model": "vit_tiny_patch16_224", "pretrained": False},
        {"name": "timm", "model": "densenet121", "pretrained": False},
        {"name": "unet"},
        {"name": "mamba"},
    ],
    ids=lambda encoder: encoder.get("model", encoder["name"]),
)
def test_each_backbone_learns_in_a_cuda_graph(encoder):
    encoders = {kind: {**encoder, "size": 32} for kind in ("colour", "depth")}
    history = image_model(epochs=5).set_params(encoders=encoders).fit(*pictures(96)).summary_["history"]
    assert history[-1]["loss"] < 0.8 * history[0]["loss"]


@pytest.mark.parametrize("compiled", [False, True])
def test_backbones_side_by_side_in_a_graph_train_as_they_do_in_turn(compiled):
    fast, plain = (
        [epoch["loss"] for epoch in image_model(epochs=3, **train).fit(*pictures(96)).summary_["history"]]
        for train in ({"compile": compiled}, {"cuda_graph": False})
    )
    np.testing.assert_allclose(fast, plain, rtol=0.1 if compiled else 0.02)


def test_a_plugin_that_reads_values_trains_by_default():
    class Checked(Divergence):
        name = "checked"

        def __call__(self, p, q):
            return kl_divergence(Dirichlet(p), Dirichlet(q))

    model = fe.FusionClassifier(divergence=Checked(), folds=1, train={"epochs": 5}, random_state=0)
    assert model.fit(*blobs()).score(*blobs(seed=1)) > 0.9


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_fit_on_one_gpu_after_another_replays_its_own_steps():
    model = fe.FusionClassifier(folds=1, train={"epochs": 5, "cuda_graph": True}, random_state=0)
    first, second = (model.set_params(device=f"cuda:{n}").fit(*blobs()).summary_["history"] for n in (0, 1))
    np.testing.assert_allclose([e["loss"] for e in first], [e["loss"] for e in second], rtol=1e-4)


def test_running_out_of_memory_gives_advice():
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-5)
    try:
        with pytest.raises(fe.FusionError, match=r"out of memory.*batch_size"):
            image_model().fit(*pictures())
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_series_and_clusters_train_on_the_gpu():
    views, labels = blobs(spread=0.3)
    series = {name: np.repeat(values[:, None], 12, 1) for name, values in views.items()}
    assert fe.FusionClassifier(random_state=0).fit(series, labels).score(series, labels) > 0.95
    found = fe.FusionClusterer(3, random_state=0).fit_predict(views)
    assert len(set(zip(found, labels, strict=True))) == 3
