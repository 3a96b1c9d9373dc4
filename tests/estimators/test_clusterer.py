import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs

import fusion_engine as fe
from fusion_engine.basics.errors import DataError, FusionWarning, SettingsError
from fusion_engine.components.importing import open_data
from fusion_engine.data.arrays import as_dataset
from fusion_engine.evaluation.metrics import auroc, clustering_accuracy, matched_clusters
from fusion_engine.settings.clustering import ClustererSettings
from fusion_engine_plugins.encoders.images.backbone import Backbone

VALUES, TRUTH = make_blobs(200, 12, centers=3, cluster_std=2, random_state=0)
VIEWS = {"left": VALUES[:, :6], "right": VALUES[:, 6:]}
TINY = {"name": "mlp", "hidden": [16]}


def quick(clusters=3, **options):
    return fe.FusionClusterer(clusters, **{"folds": 1, "train": {"epochs": 6}, "random_state": 0} | options)


def striped(rows=40):
    rng, truth = np.random.default_rng(0), np.arange(rows) % 2
    wave = np.sin(np.arange(16) * 1.2 + rng.uniform(0, 6, (rows, 1, 1)))
    images = 128 + 70 * np.where(truth[:, None, None], wave, wave.swapaxes(1, 2))
    return (images + rng.normal(0, 8, images.shape)).astype(np.uint8), truth


@pytest.fixture(scope="module")
def fitted():
    return quick().fit({name: view[:150] for name, view in VIEWS.items()})


def test_clusters_and_assigns_new_samples(fitted):
    labels = fitted.predict(VIEWS)
    assert clustering_accuracy(TRUTH, labels) == 1
    np.testing.assert_array_equal(fitted.labels_, labels[:150])
    assert clustering_accuracy(TRUTH, fitted.predict({"left": VIEWS["left"]})) > 0.95


def test_saved_and_pickled_models_answer_alike(fitted, tmp_path):
    fitted.save(tmp_path / "run")
    for copy in (fe.load(tmp_path / "run"), pickle.loads(pickle.dumps(fitted))):
        assert isinstance(copy, fe.FusionClusterer)
        assert copy.n_clusters == copy.n_clusters_ == 3
        np.testing.assert_array_equal(copy.predict_proba(VIEWS), fitted.predict_proba(VIEWS))


def test_parameters_are_the_pipelines_keys():
    beside = {"n_clusters", "random_state", "cache", "channels_first"}
    parameters = set(clone(quick()).get_params(deep=False)) - beside
    assert parameters | {"clusters"} == set(ClustererSettings.model_fields)


def test_embedding_keeps_clusters_apart(fitted):
    from sklearn.metrics import silhouette_score

    assert silhouette_score(fitted.embed(VIEWS), TRUTH) > 0.3
    assert not np.split(fitted.embed({"left": VIEWS["left"]}), 2, 1)[1].any()


def test_labels_reach_nothing():
    noisy = {name: view + np.random.default_rng(0).normal(0, 8, view.shape) for name, view in VIEWS.items()}
    telling = replace(as_dataset(noisy, TRUTH, groups=TRUTH, sequence=TRUTH), split=TRUTH, ids=TRUTH)
    blind = quick().fit(noisy).predict_proba(noisy)
    np.testing.assert_array_equal(quick().fit(telling, TRUTH).predict_proba(noisy), blind)


def test_the_chosen_number_is_explained():
    with pytest.warns(FusionWarning, match="Chose 3 clusters"):
        model = quick(None).fit(VIEWS)
    assert model.summary_["clusters"]["chosen"]
    assert model.n_clusters_ == 3


def test_a_sample_without_views_is_wholly_uncertain():
    views = {name: np.vstack([view, np.full(6, np.nan)]) for name, view in VIEWS.items()}
    with pytest.warns(FusionWarning, match="1 samples have no view"):
        model = quick().fit(views)
    result = model.assess(views)
    assert (result.uncertainty[-1], result.abstain[-1]) == (1, True)
    assert clustering_accuracy(TRUTH, model.labels_[:-1]) == 1


def test_the_network_assigns_rows_beyond_the_graph(fitted):
    model = quick(graph_samples=60, train={"epochs": 15}).fit(VIEWS)
    assert clustering_accuracy(TRUTH, model.labels_) > 0.98
    assert model.summary_["validation"]["samples"] < 15 < fitted.summary_["validation"]["samples"]


def test_wide_sparse_counts():
    rng = np.random.default_rng(0)
    words = (rng.integers(60, size=(200, 20)) + 50 * TRUTH[:, None]).ravel()
    counts = sparse.csr_array((np.ones(4000), (np.repeat(np.arange(200), 20), words)), shape=(200, 4200))
    model = quick(views={"text": {"encoder": TINY | {"whiten": False}}}, gate=False)
    assert clustering_accuracy(TRUTH, model.fit_predict({"text": counts})) > 0.97


def test_series_are_compared_whatever_their_phase():
    rng, truth = np.random.default_rng(0), np.arange(80) % 2
    series = np.sin(np.arange(24) * (0.4 + truth[:, None]) + rng.uniform(0, 6, (80, 1)))[..., None]
    assert clustering_accuracy(truth, quick(2).fit_predict([series + rng.normal(0, 0.1, series.shape)])) == 1


def test_plain_images_get_two_backbones_that_see_each_image_once(monkeypatch):
    (images, truth), seen, forward = striped(), [], Backbone.forward
    encoders = {"fine": {"name": "hog", "cell": 8}, "coarse": {"name": "hog", "cell": 16}}
    monkeypatch.setattr("fusion_engine.settings.clustering.PLAIN_IMAGE_ENCODERS", encoders)
    monkeypatch.setattr(Backbone, "forward", lambda self, rows: seen.append(len(rows)) or forward(self, rows))
    model = quick(2).fit(images)
    assert list(model.settings_.views) == ["fine", "coarse"]
    assert clustering_accuracy(truth, model.labels_) == 1
    assert sum(seen) == 2 * len(images)
    assert list(quick(2, encoders={"grey": "hog"}).fit({"eye": images}).settings_.views) == ["eye"]


def test_a_backbone_trains_on_the_first_assignments():
    images, truth = striped()
    views = {"eye": {"encoder": {"name": "unet", "size": 16, "channels": 4, "levels": 1}}}
    model = quick(2, views=views, train={"epochs": 15, "lr": 0.01, "batch_size": 8}).fit({"eye": images})
    assert clustering_accuracy(truth, model.labels_) == 1


def test_a_filter_runs_along_sequences_when_asked_for():
    order = np.argsort(TRUTH, kind="stable")
    views, sequence = {name: view[order] for name, view in VIEWS.items()}, np.arange(200) // 10
    assert quick(filter="kalman").fit(views, sequence=sequence).examine(views, sequence=sequence).filtered


def test_another_classifiers_outputs_are_plain_vectors(tmp_path):
    store = fe.write_store(tmp_path / "store", VIEWS, kinds={"left": "logits"})
    assert clustering_accuracy(TRUTH, quick().fit(store).predict(store)) == 1


def test_as_many_clusters_as_samples():
    with pytest.warns(FusionWarning):
        assert sorted(quick(4, train={}).fit_predict([VALUES[:4]])) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "views", "error", "message"),
    [
        ({"clusters": 201}, VIEWS, DataError, "201 clusters need .* only 200"),
        ({"clusters": 1}, VIEWS, SettingsError, "clusters is 1"),
        ({"clusters": 20, "graph_samples": 10}, VIEWS, SettingsError, "graph_samples"),
        ({}, [np.ones((50, 3))], DataError, "only 1"),
        ({}, VIEWS | {"dead": np.full((200, 2), np.nan)}, DataError, '"dead" is missing in every row'),
        ({"views": {"left": {"kind": "logits"}}}, VIEWS, SettingsError, "views.left.kind"),
    ],
)
def test_bad_input_is_named(options, views, error, message):
    with pytest.raises(error, match=message):
        quick(**options).fit(views)


def test_handwritten_digits(real_data):
    data = open_data(real_data / "mat" / "handwritten.mat")
    result = fe.FusionClusterer(10, folds=1, random_state=0).fit(data).assess(data)
    assert clustering_accuracy(data.targets, result.label) > 0.97
    assert auroc(result.uncertainty, ~matched_clusters(data.targets, result.label)) > 0.8
