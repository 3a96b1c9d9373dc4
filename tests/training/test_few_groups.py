"""Fine-tuning where few groups make the held-out share large."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import fusion_engine as fe
from fusion_engine.model import unseen
from fusion_engine.model.unseen import turned
from fusion_engine.training import learner
from tests.generated import blobs


def tinted(count, seed):
    """Noise whose tint tells the class. Each of two groups has tints of its own."""
    labels, groups = np.arange(count) % 2, np.arange(count) // 2 % 2
    tints = np.array([[60, 0, 30], [0, 60, 30], [30, 30, 60], [30, 30, 0]])[2 * groups + labels]
    noise = np.random.default_rng(seed).integers(0, 190, (count, 8, 8, 3))
    return {"rgb": (noise + tints[:, None, None]).astype(np.uint8)}, labels, groups


@pytest.fixture
def trained_rows(monkeypatch):
    counts, train = [], learner.train

    def recording(network, examples, *arguments, **options):
        counts.append(len(examples))
        return train(network, examples, *arguments, **options)

    monkeypatch.setattr(learner, "train", recording)
    return counts


@pytest.mark.parametrize(
    ("groups", "folds", "expected"), [(2, 5, [40, 80]), (4, 5, [60, 80]), (20, 5, [68]), (2, 1, [40])]
)
def test_a_large_held_out_share_is_learned_from_afterwards(trained_rows, groups, folds, expected):
    views, labels, _ = tinted(80, 0)
    wide_model().set_params(folds=folds, train__epochs=1).fit(
        views, labels, groups=np.arange(80) // 2 % groups
    )
    assert trained_rows == expected


@pytest.mark.parametrize(("groups", "trainings"), [(30, 6), (3100, 2)])
def test_thousands_of_groups_need_no_more_folds_than_rows_do(trained_rows, groups, trainings):
    views, labels = blobs(6200, classes=4)
    labels = (labels == 3).astype(int)
    model = fe.FusionClassifier(train={"epochs": 1}, novelty=False, random_state=0)
    model.fit(views, labels, groups=np.arange(6200) * groups // 6200)
    assert len(trained_rows) == trainings
    assert model.model_.trust.weights.commonness.tolist() == pytest.approx([np.log(3), 0], abs=0.15)


def wide_model():
    """A layer wide enough to learn its training images by heart."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(192, 256), nn.ReLU(), nn.Linear(256, 32))
    train = {"epochs": 20, "lr": 3e-3, "crop": 1, "patience": None}
    return fe.FusionClassifier(views={"rgb": {"encoder": module}}, train=train, random_state=0)


def test_what_only_the_held_out_group_shows_is_learned():
    views, labels, groups = tinted(400, 0)
    model = wide_model().fit(views, labels, groups=groups)
    fresh, truth, _ = tinted(400, 1)
    assert model.score(fresh, truth) > 0.95
    assert model.set_params(folds=1).fit(views, labels, groups=groups).score(fresh, truth) < 0.85


def test_new_rows_are_familiar_to_a_network_that_knows_its_own_by_heart():
    def noise(seed):
        return {"rgb": np.random.default_rng(seed).integers(0, 256, (160, 8, 8, 3), np.uint8)}

    labels, groups = np.arange(160) % 4, np.arange(160) // 4 % 2
    model = wide_model().fit(noise(0), labels, groups=groups)
    result = model.assess(noise(1))
    assert (result.status["rgb"] == "ok").mean() > 0.95
    assert result.abstain.mean() < 0.05


@pytest.mark.parametrize(("encoder", "groups"), [("image", 2), ("image", None), ("conv1d", 2)])
def test_ordinary_rows_rank_evenly_in_novelty_under_a_trained_encoder(monkeypatch, encoder, groups):
    pixels, labels = load_digits(return_X_y=True)
    # With this seed, a feature of conv1d is dead in the first fold's network and the last, only.
    order = np.random.default_rng(5).permutation(len(labels))
    rows, labels = 15 * pixels[order].reshape(-1, 8, 8), labels[order]
    train = {"epochs": 12, "lr": 5e-3}
    if encoder == "image":
        monkeypatch.setattr("fusion_engine.data.batches._SAMPLE_BYTES", 0)  # As if the images were large.
        torch.manual_seed(0)
        rows = rows.astype(np.uint8)[..., None].repeat(3, 3)
        encoder = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU())
        train["crop"] = 1
    model = fe.FusionClassifier(views={"a": {"encoder": encoder}}, train=train, random_state=5)
    model.fit({"a": rows[:1000]}, labels[:1000], groups=groups and np.arange(1000) % groups)
    result = model.assess({"a": rows[1000:]})
    assert 0.4 < result.novelty.mean() < 0.6
    assert result.abstain.mean() < 0.015
    assert model.summary_["validation"]["answered"] > 0.98


def test_each_network_encodes_a_row_once(monkeypatch):
    counts, read = [], unseen.read_vectors
    monkeypatch.setattr(unseen, "read_vectors", lambda *given: counts.append(len(given[-1])) or read(*given))
    views, labels, groups = tinted(80, 0)
    wide_model().set_params(train__epochs=1).fit(views, labels, groups=groups)
    assert counts == [80, 80]


class Waking(nn.Conv2d):
    """Its last features tell the brightness, once it has trained on both bright and dim images."""

    def __init__(self):
        super().__init__(3, 8, 8)
        self.register_buffer("awake", torch.tensor(0.0))

    def forward(self, rows):
        light = rows.mean((1, 2, 3)).unsqueeze(1)
        if self.training and light.max() - light.min() > 1:
            self.awake.fill_(1)
        noise = rows.flatten(1)[:, :4] - light
        return torch.cat(
            [super().forward(rows - light[..., None, None]).flatten(1), noise / 1000 + self.awake * light], 1
        )


def test_a_held_out_group_is_familiar_on_features_that_only_the_last_network_has():
    def dim_and_bright(seed):
        views, labels, groups = tinted(160, seed)
        return {"rgb": views["rgb"] // 2 + 120 * groups[:, None, None, None].astype(np.uint8)}, labels, groups

    model = wide_model().set_params(views={"rgb": {"encoder": Waking()}}, train__epochs=3)
    views, labels, groups = dim_and_bright(0)
    model.fit(views, labels, groups=groups)
    assert (model.assess(dim_and_bright(1)[0]).status["rgb"] == "ok").mean() > 0.95


def test_many_vectors_in_two_groups_are_all_learned_from(trained_rows, monkeypatch):
    monkeypatch.setattr("fusion_engine.model.folds._CROSS_FIT_ROWS", 100)
    fe.FusionClassifier(train={"epochs": 1}, random_state=0).fit(*blobs(), groups=np.arange(300) // 150)
    assert trained_rows == [150, 300]


@pytest.mark.parametrize("seed", range(3))
def test_turning_recovers_a_rotation_and_keeps_distances_off_the_known_rows(seed):
    torch.manual_seed(seed)
    rotation, rows = torch.linalg.qr(torch.randn(6, 6))[0], torch.randn(4000, 6)
    new = 3 * torch.randn(50, 6)
    torch.testing.assert_close(
        turned(new, rows, 2 * rows @ rotation + 5), 2 * new @ rotation + 5, atol=1, rtol=0
    )
    # Five rows span few of 40 axes, and a regression would lose the rest.
    before, after, far = torch.randn(5, 40), torch.randn(5, 40), torch.randn(50, 40)
    lengths = [
        ((x - known.mean(0)) / known.std(0)).norm(dim=1)
        for x, known in ((far, before), (turned(far, before, after), after))
    ]
    torch.testing.assert_close(*lengths, rtol=1e-3, atol=0)
