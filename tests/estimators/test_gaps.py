import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch import nn

import fusion_engine as fe
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.corruptions import BrokenSensor, GaussianNoise
from fusion_engine.data.views import ViewSpec
from fusion_engine.export.graphs import encoder_graph, step_graph
from fusion_engine.model.filling import SeriesFilling, VectorFilling
from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.graphs import open_graph
from tests.generated import blobs
from tests.runtime.arrivals import live_answers

QUICK = {"folds": 1, "train": {"epochs": 10}, "random_state": 0}
WIDTHS = (12, 10)


def emptied(views, share, seed=0, gap=np.nan):
    random = np.random.default_rng(seed)
    return {name: np.where(random.random(x.shape) < share, gap, x) for name, x in views.items()}


def correlated(rows, seed, factors=3):
    """Thirty columns that follow a few factors closely, so that a column's mean is a poor guess."""
    random, labels = np.random.default_rng(seed), np.arange(rows) % 2
    latent = random.normal(size=(rows, factors)) + 2 * labels[:, None]
    mixing = np.random.default_rng(99).normal(size=(factors, 30))
    return {"a": latent @ mixing + 0.05 * random.normal(size=(rows, 30))}, labels


def waves(rows, seed):
    labels, random = np.arange(rows) % 2, np.random.default_rng(seed)
    phase = random.uniform(0, 7, (rows, 1, 3)) + (1 + labels[:, None, None]) * np.arange(32)[:, None] / 2
    return {"imu": np.sin(phase) + np.array([0, 0, 9.8]) + 0.1 * random.normal(size=phase.shape)}, labels


@pytest.fixture(scope="module")
def model():
    return fe.FusionClassifier(**QUICK).fit(*blobs(600, widths=WIDTHS))


@pytest.fixture(scope="module")
def series_model():
    return fe.FusionClassifier(**QUICK).fit(*waves(300, 0))


def test_a_vector_gap_gets_the_gaussian_conditional_mean():
    rows = correlated(2000, 0)[0]["a"]
    filling = VectorFilling(ViewSpec(name="a", kind="vector", shape=(30,)))
    filling.fit(torch.tensor(rows).float(), None)
    mean, covariance, gaps = rows.mean(0), np.cov(rows.T), np.arange(30) % 3 == 0
    slopes = np.linalg.solve(covariance[~gaps][:, ~gaps], covariance[~gaps][:, gaps])
    wanted = mean[gaps] + (rows[:50, ~gaps] - mean[~gaps]) @ slopes
    filled = filling(torch.tensor(np.where(gaps, np.nan, rows[:50])).float())
    np.testing.assert_allclose(filled.rows[:, gaps], wanted, atol=0.15)
    np.testing.assert_array_equal(filled.rows[:, ~gaps], rows[:50, ~gaps].astype(np.float32))
    np.testing.assert_allclose(filled.left, 1 - (1 / 3) ** 2, rtol=1e-5)


def test_a_short_gap_in_a_ramp_is_bridged():
    ramps = torch.arange(20.0)[:, None] * torch.linspace(1, 2, 16).view(8, 1, 2)
    filling = SeriesFilling(ViewSpec(name="a", kind="series", shape=(20, 2)))
    filling.fit(ramps, None)
    holed = ramps.clone()
    holed[:, 9] = torch.inf
    torch.testing.assert_close(filling(holed).rows, ramps, atol=1e-3, rtol=0)


@pytest.mark.parametrize("in_training", [False, True])
def test_a_tenth_of_the_cells_costs_no_view(model, in_training):
    views, labels = blobs(600, widths=WIDTHS)
    own = fe.FusionClassifier(**QUICK).fit(emptied(views, 0.1), labels) if in_training else model
    views, labels = blobs(900, widths=WIDTHS, seed=1)
    result = own.assess(emptied(views, 0.1))
    assert np.mean(result.label == labels) > model.score(views, labels) - 0.02
    assert all(np.mean(status == "ok") > 0.95 for status in result.status.values())
    assert all(spec.origin["gaps"] for spec in own.model_.stored.values())


def test_every_form_of_gap_gives_the_same_answer(model, tmp_path):
    views = blobs(30, widths=WIDTHS, seed=1)[0]
    with pytest.warns(UserWarning, match="gaps"):
        store = fe.write_store(tmp_path / "d.zarr", emptied(views, 0.2))
    nullable = {name: pd.DataFrame(x).astype("Float64") for name, x in emptied(views, 0.2).items()}
    wanted = model.predict_proba(emptied(views, 0.2))
    for form in (emptied(views, 0.2, gap=np.inf), emptied(views, 0.2, gap=-np.inf), store, nullable):
        np.testing.assert_array_equal(model.predict_proba(form), wanted)
    model.save(tmp_path / "run")
    np.testing.assert_array_equal(fe.load(tmp_path / "run").predict_proba(store), wanted)


@pytest.mark.parametrize("factors", [1, 8])
@pytest.mark.parametrize("trained_with", [0, 0.5])
def test_gaps_make_no_reading_unfamiliar_nor_hide_a_fault(factors, trained_with):
    views, labels = correlated(600, 0, factors)
    model = fe.FusionClassifier(**QUICK).fit(emptied(views, trained_with), labels)
    views, _ = correlated(500, 1, factors)
    for share in (0, 0.03, 0.3, 0.6, 0.9):
        assert np.mean(model.assess(emptied(views, share)).status["a"] == "unfamiliar") < 0.02, share
    assert (model.assess(emptied({"a": 100 * views["a"]}, 0.3)).status["a"] == "unfamiliar").all()


def test_confidence_follows_what_is_left(model):
    views, labels = blobs(1500, widths=WIDTHS, seed=1)
    doubts = []
    for share in (0, 0.5, 0.8, 0.95):
        result = model.assess(emptied(views, share))
        assert result.probability.max(1).mean() < np.mean(result.label == labels) + 0.02
        assert result.prediction_set[np.arange(1500), labels].mean() > 0.88
        doubts.append(result.uncertainty.mean())
    assert doubts == sorted(doubts)


def test_with_gaps_fewer_answers_keep_the_error_near_max_error_in_batch_and_live(model, tmp_path):
    """Clean rows are so easy that the held-out ones ask for next to no threshold."""
    bounded = fe.FusionClassifier(**QUICK, max_error=0.05).fit(*blobs(1500, widths=WIDTHS))
    views, labels = blobs(3000, widths=WIDTHS, seed=1)
    for share, least_answered in {0: 0.95, 0.5: 0.7, 0.7: 0.3, 0.8: 0.1}.items():
        result = bounded.assess(emptied(views, share))
        assert np.mean(~result.abstain) > least_answered, share
        assert np.mean((result.label != labels)[~result.abstain]) < 0.07, share
    assert model.assess(emptied(views, 0.7)).abstain.mean() < 0.05
    fe.export_model(bounded, tmp_path / "export")
    live, views = LiveFusion(tmp_path / "export"), emptied(views, 0.7)
    found = [answer.abstain for answer in live_answers(live, views, np.arange(100), np.zeros(100))]
    assert found == bounded.assess(views).abstain[:100].tolist()


def test_losing_the_one_telling_column_leaves_doubt():
    labels, values = np.arange(900) % 3, np.random.default_rng(0).normal(size=(900, 10))
    values[:, 0] += 6 * labels
    model = fe.FusionClassifier(**QUICK).fit([values], labels)
    assert model.predict_proba([np.where(np.arange(10) == 0, np.nan, values)]).max(1).mean() < 0.5
    assert model.predict_proba([np.where(np.arange(10) == 5, np.nan, values)]).max(1).mean() > 0.9


def test_a_column_that_was_always_empty_is_ignored():
    views, labels = blobs()
    blind = {"a": np.where(np.arange(6) < 2, np.inf, views["a"])}
    model = fe.FusionClassifier(**QUICK).fit(blind, labels)
    seeing = fe.FusionClassifier(**QUICK).fit({"a": views["a"][:, 2:]}, labels)
    assert model.score(blind, labels) > seeing.score({"a": views["a"][:, 2:]}, labels) - 0.03
    np.testing.assert_array_equal(model.predict_proba({"a": views["a"]}), model.predict_proba(blind))
    assert model.assess({"a": np.where(np.arange(6) < 2, 1, np.nan)[None]}).status["a"][0] == "missing"


@pytest.mark.parametrize("seen", [1, 5, 15, 100])
def test_a_column_that_was_nearly_always_empty_may_come_back(seen):
    views, labels = blobs(2000, widths=(6,))
    views["a"][seen:, 0] = np.nan
    model = fe.FusionClassifier(**QUICK).fit(views, labels)
    assert np.mean(model.assess(blobs(widths=(6,), seed=1)[0]).status["a"] == "ok") > 0.98


@pytest.mark.parametrize("channel", [0, 2])
def test_a_dead_channel_costs_no_view(series_model, channel):
    views, labels = waves(300, 1)
    views["imu"][:, :, channel] = np.nan
    result = series_model.assess(emptied(views, 0.1))
    assert np.mean(result.label == labels) > 0.95
    assert np.mean(result.status["imu"] == "ok") > 0.98
    assert result.uncertainty.mean() > series_model.assess(waves(300, 1)[0]).uncertainty.mean()
    assert (series_model.assess({"imu": 100 * views["imu"]}).status["imu"] == "unfamiliar").all()
    assert fe.FusionClassifier(**QUICK).fit(views, labels).score(*waves(300, 2)) > 0.95


@pytest.mark.parametrize("frozen", [False, True])
def test_a_users_module_never_sees_a_gap(frozen, tmp_path):
    class Picky(nn.Linear):
        def forward(self, rows):
            assert rows.isfinite().all()
            return super().forward(rows)

    torch.manual_seed(0)
    encoders = {"vector": {"name": "module", "module": Picky(12, 24), "frozen": frozen}}
    views, labels = blobs(widths=(12,))
    with pytest.warns(UserWarning, match="gaps"):
        store = fe.write_store(tmp_path / "d.zarr", emptied(views, 0.1), labels)
    settings = {"views": {"a": {"encoder": encoders["vector"]}}, "cache": tmp_path, **QUICK}
    fe.FusionClassifier(**settings).fit(store.take(np.arange(0, 300, 5)))
    model = fe.FusionClassifier(**settings).fit(store)
    assert model.score(store, labels) > 0.8
    # The first model filled the same rows differently, and its cached features must not be taken.
    np.testing.assert_allclose(
        model.predict_proba(store), model.predict_proba(emptied(views, 0.1)), atol=1e-4
    )


def test_a_logit_of_minus_infinity_is_no_vote():
    labels = np.arange(300) % 3
    logits = {"net": np.where(np.eye(3)[labels] > 0, 0.0, -np.inf)}
    model = fe.FusionClassifier(views={"net": {"kind": "logits"}}, **QUICK).fit(logits, labels)
    assert model.predict_proba(logits)[np.arange(300), labels].min() > 0.9


@pytest.mark.parametrize("width", range(3, 40, 4))
@pytest.mark.parametrize("kind", ["vector", "series"])
def test_beside_gaps_a_whole_row_keeps_exactly_all_its_worth_and_an_empty_one_none(kind, width):
    shape, filling = {"vector": ((width,), VectorFilling), "series": ((7, width), SeriesFilling)}[kind]
    filling = filling(ViewSpec(name="a", kind=kind, shape=shape))
    rows = torch.randn(60, *shape, generator=torch.Generator().manual_seed(width))
    filling.fit(rows, torch.arange(60) % 3)
    rows[0] = torch.nan
    assert filling(rows).left.tolist() == [0] + [1] * 59


def test_the_graphs_fill_gaps_as_torch_does():
    (views, labels), fresh = waves(200, 0), waves(8, 1)[0]
    views |= correlated(200, 0)[0] | {"b": blobs(200, 2)[0]["b"]}
    fresh |= correlated(8, 1)[0] | {"b": blobs(8, 2, seed=1)[0]["b"]}
    model = fe.FusionClassifier(**QUICK).fit(views, labels)
    fresh = {name: x.astype(np.float32) for name, x in emptied(emptied(fresh, 0.2), 0.1, 1, np.inf).items()}
    fresh["imu"][::2, :, 1] = np.nan
    encoder, width = encoder_graph(model.model_, "imu")
    step, _, start = step_graph(model.model_, [width, 30, 5])
    encoder, step = open_graph(encoder.graph, 1), open_graph(step.graph, 1)
    for row, wanted in enumerate(model.predict_proba(fresh)):
        vector = encoder.run(None, {"row": fresh["imu"][[row]]})[0]
        readings = np.hstack([vector, fresh["a"][[row]], fresh["b"][[row]], np.ones((1, 5), np.float32)])
        answer = step.run(None, {"readings": readings, "state": start.numpy()})[0]
        np.testing.assert_allclose(answer[0, :2], wanted, atol=1e-4)


def test_clusters_survive_gaps():
    views, labels = blobs(widths=WIDTHS, spread=0.6)
    views = emptied(views, 0.1)
    clusterer = fe.FusionClusterer(3, **QUICK).fit(views)
    assert adjusted_rand_score(labels, clusterer.labels_) > 0.95
    assert np.abs(clusterer.embed(views)).sum(1).min() > 0
    assert clusterer.training_rows_ is None


@pytest.mark.parametrize(
    "corruption", [GaussianNoise(relative=True), BrokenSensor(), BrokenSensor(fault="static")]
)
@pytest.mark.parametrize("gap", [np.nan, -9999])
def test_corruptions_scale_by_the_cells_that_are_there(corruption, gap):
    whole = {"a": np.random.default_rng(0).uniform(size=(2000, 3)) * [1, 100, 50] + [0, 0, 2.4e9]}
    holed = emptied(whole, 0.1, 1, gap)
    wanted, found = (corruption(as_dataset(views)).views["a"][:] for views in (whole, holed))
    assert np.isfinite(found[holed["a"] == whole["a"]]).all()
    np.testing.assert_allclose(np.nanstd(found, 0), wanted.std(0), rtol=0.1)
    np.testing.assert_allclose(wanted[:, 2].std() * 2, wanted[:, 1].std(), rtol=0.1)
