"""Every learner and kind of view through a GPU, or through the stand-in where there is none."""

import numpy as np
import pandas as pd
import pytest

import fusion_engine as fe
from fusion_engine.basics.progress import silent
from fusion_engine.data.arrays import as_dataset
from fusion_engine.pipeline.scoring import score
from fusion_engine.settings.pipeline import EvaluateSettings
from tests.generated import TINY_BACKBONE, blobs, pictures

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("any_gpu"), pytest.mark.filterwarnings("ignore")]
ROWS, TREES, SHORT = 90, {"name": "trees", "count": 8, "partial_count": 4}, {"epochs": 4, "lr": 0.03}


def gappy_table(seed):
    views, labels = blobs(ROWS, spread=0.4, seed=seed)
    views["a"][::7, 1], views["b"][::11] = np.nan, np.nan
    views["c"] = (
        pd.DataFrame(views["c"]).add_prefix("x").assign(port=np.array(list("pqr"))[np.arange(ROWS) // 2 % 3])
    )
    return views, labels


def waves(seed, steps=32):
    labels, random = np.arange(ROWS) % 3, np.random.default_rng(seed)
    wave = np.sin(np.arange(steps) * (0.3 + 0.6 * labels[:, None]) + random.uniform(0, 6, (ROWS, 1)))
    imu = wave[..., None] * [1, 0.5, 2] + 0.2 * random.normal(size=(ROWS, steps, 3))
    imu[::9, 3:6] = np.nan
    return {"imu": imu, "wheel": wave[..., None] + 0.2 * random.normal(size=(ROWS, steps, 1))}, labels


def sounds_and_clouds(seed):
    (views, labels), random = waves(seed, 1600), np.random.default_rng(seed)
    clouds = [fe.PointCloud(random.normal([0, 0, -1], [5, 5, 0.02 * 4**k], (60, 3))) for k in labels]
    return {"mic": [fe.Sound(0.3 * x[:, 0], 8000) for x in views["wheel"]], "lidar": clouds}, labels


def images(seed):
    return pictures(ROWS, 3, 20, seed)


FROZEN = {kind: TINY_BACKBONE | {"frozen": True, "size": 16} for kind in ("colour", "depth")}
CASES = {
    "table": (gappy_table, {"learner": ["network", "kernel", TREES], "train": SHORT, "max_error": 0.2}),
    "signal": (waves, {"learner": ["kernel", TREES]}),
    "conv1d": (waves, {"encoders": {"series": "conv1d"}, "train": {"epochs": 8, "batch_size": 16}}),
    "sounds and clouds": (sounds_and_clouds, {"learner": "kernel"}),
    "frozen images": (images, {"learner": "kernel", "encoders": FROZEN}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_model_is_fitted_monitored_and_updated_on_a_gpu_and_answers_alike_on_a_cpu(case):
    make, settings = CASES[case]
    when = {"groups": np.arange(ROWS) // 45, "sequence": np.arange(ROWS) % 3 + np.arange(ROWS) // 45 * 3}
    model = fe.FusionClassifier(**settings, folds=2, device="cuda", random_state=0).fit(*make(0), **when)
    fresh, truth = make(1)
    assert model.monitor(fresh, groups=when["groups"]).changed.shape == (2,)
    scored = score(model, as_dataset(fresh, truth), np.arange(ROWS), EvaluateSettings(max_samples=8), silent)
    assert len(scored.metrics["corruptions"]) == 1 + 2 * len(fresh)
    for one in (model, model.update(*make(2))):
        on_gpu = one.set_params(device="cuda").assess(fresh, sequence=when["sequence"])
        on_cpu = one.set_params(device="cpu").assess(fresh, sequence=when["sequence"])
        assert (on_gpu.label == truth).mean() > 0.9
        np.testing.assert_allclose(
            on_gpu.probability, on_cpu.probability, atol=0.05 if "images" in case else 2e-3
        )


def test_clusters_are_found_on_a_gpu():
    views, labels = blobs(ROWS, spread=0.3)
    model = fe.FusionClusterer(3, device="cuda", train=SHORT, random_state=0)
    assert len(set(zip(model.fit_predict(views), labels, strict=True))) == 3
    assert len(model.embed(views)) == ROWS
