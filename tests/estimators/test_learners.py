"""Choosing a learner, and what holds for every one of them."""

import json
from itertools import product

import numpy as np
import pytest
from ruamel.yaml import YAML
from sklearn.base import clone

import fusion_engine as fe
from fusion_engine.basics.errors import SettingsError
from fusion_engine.settings.model import ClassifierSettings
from tests.generated import TINY_BACKBONE, blobs, pictures

QUICK_TREES = {"name": "trees", "count": 16, "partial_count": 8}
LEARNERS = {
    "kernel": "kernel",
    "trees": QUICK_TREES,
    "list": ["network", "kernel", QUICK_TREES],
    "auto": "auto",
}
NETWORK_SETTINGS = [
    {"divergence": "phd"},
    {"head": "exp"},
    {"prior": "uniform"},
    {"pseudo_hidden": 8},
    {"train": {"epochs": 2}},
    {"encoders": {"vector": "identity"}},
    {"views": {"a": {"encoder": "mlp"}}},
    {"views": {"a": {"head": "relu"}}},
]


def fitted(rows=60, **settings):
    return fe.FusionClassifier(random_state=0, folds=2, **settings).fit(*blobs(rows))


@pytest.fixture(scope="module", params=LEARNERS)
def model(request):
    views, labels = blobs(400, spread=1.5)
    views["b"][::5] = np.nan
    views["c"][::7, 1] = np.nan
    return fe.FusionClassifier(learner=LEARNERS[request.param], random_state=0).fit(views, labels)


def test_sets_cover_under_every_pattern_of_missing_views(model):
    views, labels = blobs(900, spread=1.5, seed=1)
    for shown in list(product([False, True], repeat=3))[1:]:
        result = model.assess({name: x for (name, x), show in zip(views.items(), shown, strict=True) if show})
        assert result.prediction_set[np.arange(900), labels].mean() > 0.85
        assert np.mean(result.label == labels) == pytest.approx(result.probability.max(1).mean(), abs=0.08)


def test_a_broken_view_counts_as_a_missing_one(model):
    views, _ = blobs(50, spread=1.5, seed=1)
    broken = model.assess({**views, "a": 1e30 * views["a"]})
    assert set(broken.status["a"]) == {"unfamiliar"}
    np.testing.assert_allclose(broken.probability, model.predict_proba({**views, "a": None}), atol=1e-5)


def test_it_is_saved_without_pickles_and_fits_again_from_its_files(model, tmp_path):
    model.save(tmp_path)
    assert {file.suffix for file in tmp_path.iterdir()} == {".json", ".safetensors", ".yaml"}
    loaded, views = fe.load(tmp_path), blobs(50, seed=1)[0]
    np.testing.assert_array_equal(loaded.predict_proba(views), model.predict_proba(views))
    assert clone(loaded).set_params(folds=1).fit(*blobs(60)).settings_.learner == model.settings_.learner


def test_the_summary_says_what_each_learner_scored_and_counts_for(model):
    record = model.summary_["learners"]
    kept = {name: of for name, of in record.items() if not of["left_out"]}
    assert list(kept) == model.model_.learner_names
    assert sum(of["share"] for of in kept.values()) == pytest.approx(1)
    assert all(abs(of["accuracy"] - model.summary_["validation"]["accuracy"]) < 0.08 for of in kept.values())


@pytest.mark.parametrize("named", NETWORK_SETTINGS, ids=str)
def test_a_setting_of_the_network_asks_for_it_and_is_refused_without_it(named):
    assert fitted(**named).settings_.learner.name == "network"
    with pytest.raises(SettingsError, match="sets the network, and the learner is kernel"):
        fitted(learner="kernel", **named)


def test_other_settings_leave_the_choice_to_auto(tmp_path):
    assert fitted(rule="average").settings_.learner == "auto"
    assert not fe.FusionClassifier().set_params(train__crop=1)._settings().network_keys
    frozen = {"colour": {**TINY_BACKBONE, "frozen": True}}
    views, labels = pictures(12)
    model = fe.FusionClassifier(learner="kernel", encoders=frozen, train={"crop": 1}).fit(
        [views["rgb"]], labels
    )
    model.save(tmp_path)
    for saved in (
        YAML().load(tmp_path / "pipeline.yaml"),
        json.loads((tmp_path / "model.json").read_text())["settings"],
    ):
        assert saved["learner"]["name"] == "kernel"
        assert saved["train"] == {"crop": 1}
        assert not {"head", "divergence", "prior", "pseudo_hidden"} & saved.keys()


@pytest.mark.parametrize(
    "given", [{}, {"learner": "auto"}, {"learner": ["trees", "kernel"]}, *NETWORK_SETTINGS], ids=str
)
def test_written_settings_ask_for_the_same_learner(given):
    settings = ClassifierSettings.parse(given)
    again = ClassifierSettings.parse(settings.model_dump(mode="json"))
    assert (again.learner, bool(again.network_keys)) == (settings.learner, bool(settings.network_keys))


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ("kernal", 'Did you mean "kernel"'),
        ([], "one or more"),
        (["trees", "trees"], "once"),
        (["auto"], "alone"),
    ],
)
def test_a_wrong_learner_is_explained(learner, message):
    with pytest.raises(SettingsError, match=message):
        fitted(learner=learner)


def test_only_the_network_takes_a_view_whose_encoder_trains():
    series, labels = np.random.default_rng(0).normal(size=(40, 12, 2)), np.arange(40) % 2
    trained = {"encoders": {"series": "conv1d"}, "folds": 1}
    assert list(fe.FusionClassifier(**trained).fit([series], labels).summary_["learners"]) == ["network"]
    with pytest.raises(SettingsError, match='"trees" takes vectors, and view "view0" holds series'):
        fe.FusionClassifier(learner=["network", "trees"], **trained).fit([series], labels)


def test_auto_takes_trees_where_a_few_columns_matter_among_many():
    values = np.random.default_rng(0).normal(size=(2, 1100, 8))
    labels = (2 * values[0, :, 0]).astype(int) % 2
    model = fe.FusionClassifier(random_state=0, folds=1).fit(list(values[:, :800]), labels[:800])
    assert model.summary_["learners"]["trees"]["share"] > 0.5
    assert model.score(list(values[:, 800:]), labels[800:]) > 0.85


def test_auto_keeps_one_learner_where_one_is_enough():
    model = fe.FusionClassifier(random_state=0).fit(*blobs(150, spread=0.1))
    assert len(model.model_.learners) == 1


def test_without_a_pseudo_view_no_learner_gives_a_joint_opinion():
    a, b = np.random.default_rng(0).normal(size=(2, 300, 1))
    labels = (a * b > 0).ravel()
    models = (
        fe.FusionClassifier(learner="kernel", pseudo_view=joint, random_state=0) for joint in (True, False)
    )
    together, apart = (model.fit([a, b], labels).score([b, a], labels) for model in models)
    assert apart < 0.7 < 0.85 < together


def test_a_clusterer_takes_another_learner():
    views, labels = blobs(150, spread=0.3)
    model = fe.FusionClusterer(3, learner="kernel", random_state=0).fit(views)
    assert len(set(zip(model.labels_, labels, strict=True))) == 3
    assert model.embed(views).shape == (150, 15)


@pytest.mark.gpu
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_gpu_gives_what_a_cpu_gives(learner):
    (views, labels), groups = blobs(300), np.arange(300) // 30
    model = fe.FusionClassifier(learner=LEARNERS[learner], device="cuda").fit(views, labels, groups=groups)
    on_gpu = model.predict_proba(views)
    np.testing.assert_allclose(model.set_params(device="cpu").predict_proba(views), on_gpu, atol=1e-3)


@pytest.mark.filterwarnings("ignore:There are too few recordings")
@pytest.mark.parametrize(("stretch", "held_out"), [(4, 600), (20, 2400), (500, 3000)])
def test_one_long_recording_holds_out_only_enough_of_its_stretches(stretch, held_out):
    labels = np.arange(3000) // stretch % 2
    views = {"a": np.random.default_rng(0).normal(size=(3000, 2)) + labels[:, None]}
    model = fe.FusionClassifier(learner={"name": "trees", "count": 2}, filter=None, novelty=False)
    model.fit(views, labels, sequence=np.zeros(3000))
    assert model.summary_["validation"]["samples"] == pytest.approx(held_out, abs=5)
