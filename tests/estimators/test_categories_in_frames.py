import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fusion_engine as fe
from fusion_engine.basics.errors import DataError, FusionWarning
from fusion_engine.cli import main
from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.ros import Bridge
from fusion_engine.runtime.ros_settings import chosen_inputs

QUICK = {"learner": {"name": "kernel", "steps": 0}, "folds": 2, "random_state": 0}
COLOURS = np.array(["red", "green", "light blue", "grey"], object)


def parts(rows=240, seed=0):
    """Generated. The label is whether a part is red or grey, turned over where it is wet."""
    random = np.random.default_rng(seed)
    colour, wet = random.integers(4, size=rows), random.random(rows) < 0.4
    frame = pd.DataFrame(
        {
            "hertz": 2.4e9 + random.normal(size=rows),
            "colour": COLOURS[colour],
            "wet": wet,
            "line": pd.Categorical(random.choice([7, 100000001, 100000002], rows)),
        }
    )
    return frame, (np.isin(colour, (0, 3)) ^ wet).astype(int)


@pytest.fixture(scope="module")
def model():
    frame, labels = parts()
    return fe.FusionClassifier(**QUICK).fit({"part": frame}, labels)


@pytest.fixture(scope="module")
def export(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("categories") / "export"
    fe.export_model(model, folder)
    return folder


@pytest.fixture(scope="module")
def new():
    frame, _ = parts(12, seed=2)
    return frame.assign(colour=["mauve", None, " RED ", *frame.colour[3:]])


def test_text_truths_and_pandas_categories_are_features(model):
    frame, labels = parts(seed=1)
    assert model.score({"part": frame}, labels) > 0.95
    assert len(model.model_.stored["part"].channels) == 1 + 4 + 1 + 3


def test_answers_depend_on_neither_spelling_nor_order_nor_company(model, tmp_path):
    frame, _ = parts(20, seed=1)
    expected = model.predict_proba({"part": frame})
    model.save(tmp_path / "model")
    shouted = frame.assign(colour=" " + frame.colour.str.upper(), line=frame.line.astype(int))
    forms = [
        shouted[frame.columns[::-1]],
        frame.astype({"colour": pd.CategoricalDtype(["mauve", *COLOURS[::-1]]), "wet": "boolean"}),
        frame.to_numpy(),
        fe.write_store(tmp_path / "parts.zarr", {"part": frame}).views["part"],
    ]
    for form in forms:
        np.testing.assert_allclose(
            fe.load(tmp_path / "model").predict_proba({"part": form}), expected, atol=1e-5
        )
    np.testing.assert_allclose(model.predict_proba({"part": frame[3:4]}), expected[3:4], atol=1e-5)


def test_a_new_category_is_a_gap(model):
    frame, _ = parts(20, seed=1)
    unseen, blank, known = (model.assess({"part": frame.assign(colour=c)}) for c in ("mauve", None, "red"))
    np.testing.assert_array_equal(unseen.probability, blank.probability)
    assert unseen.uncertainty.mean() > 1.5 * known.uncertainty.mean()


def test_a_rare_category_is_familiar():
    states = pd.DataFrame({"state": ["fault"] * 4 + ["ok"] * 596})
    model = fe.FusionClassifier(**QUICK).fit(
        {"a": states}, states.state.eq("fault") | (states.index % 99 == 9)
    )
    result = model.assess({"a": pd.DataFrame({"state": ["fault", "ok", "new"]})})
    assert result.status["a"].tolist() == ["ok", "ok", "missing"]
    assert result.probability[0, 1] > 5 * result.probability[1, 1]


def test_text_among_numbers_is_refused(model):
    frame, labels = parts()
    with pytest.raises(DataError, match=r'text in column "hertz", such as "high"'):
        model.predict({"part": frame.assign(hertz="high")})
    with pytest.raises(DataError, match=r"column 'hertz'.*'oops'"):
        fe.FusionClassifier(**QUICK).fit(frame.assign(hertz=["oops", *frame.hertz[1:]]), labels)


def test_ids_names_and_copies_are_neither_used_nor_saved(tmp_path):
    frame, labels = parts()
    leaks = {
        "ticket": [f"secret-{row}" for row in frame.index],
        "Name": np.where(labels, ["secret a", "secret b"] * 120, "secret c"),
        "verdict": np.where(labels, "secret good", "secret bad"),
        "made": pd.Timestamp("2024-01-01") + pd.to_timedelta(labels * 3 + frame.index % 2, "D"),
        "batch": [f"secret {row % 6}" for row in frame.index],
    }
    with pytest.warns(FusionWarning, match="is not used") as caught:
        model = fe.FusionClassifier(**QUICK).fit(frame.assign(**leaks), labels, groups=frame.index % 6)
    assert [str(warning.message).split('"')[3] for warning in caught] == list(leaks)
    blind = frame.assign(**dict.fromkeys(leaks, "x"))
    np.testing.assert_array_equal(model.predict_proba(blind), model.predict_proba(frame.assign(**leaks)))
    model.save(tmp_path)
    assert "secret" not in (tmp_path / "model.json").read_text()


def test_many_names_that_each_settle_the_label_are_asked_about():
    frame, _ = parts(400)
    who = np.random.default_rng(0).integers(40, size=400)
    frame, labels = (
        frame.assign(who=[f"p{n}" for n in who]),
        np.random.default_rng(1).integers(2, size=40)[who],
    )
    with pytest.raises(DataError, match=r'"who" may name who'):
        fe.FusionClassifier(**QUICK).fit({"a": frame}, labels)
    grouped, used = (
        fe.FusionClassifier(**QUICK, columns={"a": {"who": role}}).fit({"a": frame}, labels).summary_
        for role in ("group", "feature")
    )
    assert grouped["validation"]["accuracy"] < 0.7 < 0.9 < used["validation"]["accuracy"]


def test_thousands_of_categories_give_a_bounded_model_from_training_rows_alone(tmp_path):
    from fusion_engine.data.arrays import as_dataset
    from fusion_engine.model.screening import screened
    from fusion_engine.settings.model import ClassifierSettings

    shops = np.random.default_rng(0).integers(3000, size=30_000)
    cells = [*(f"shop {shop}" for shop in shops), *["later"] * 500]
    data = as_dataset(pd.DataFrame({"shop": cells})).take(np.arange(len(shops)))
    view = screened(data, ClassifierSettings())[0].views["view0"]
    assert view.shape == (30_000, 1025)
    assert "shop=later" not in view.spec.channels
    assert (view[:100].sum(1) == 1).all()


def test_live_equals_batch(model, export, new):
    batch, live = model.assess({"part": new}), LiveFusion(export)
    sensor = json.loads((export / "manifest.json").read_text())["sensors"][0]
    assert sensor["channels"] == list(new.columns)
    assert sensor["origin"]["levels"][:2] == [None, sorted(COLOURS)]
    for row, cells in enumerate(new.to_numpy().tolist()):
        live.reset()
        live.push("part", cells, 0.0)
        np.testing.assert_allclose(live.estimate(0.0).probability, batch.probability[row], atol=1e-3)
    with pytest.raises(DataError, match="not an array of numbers"):
        live.push("part", ["high", "red", True, 7], 1.0)
    with pytest.raises(DataError, match="shape"):
        live.push("part", ["red"], 1.0)


def test_a_ros_message_may_hold_text(model, export, new):
    live = LiveFusion(export)
    inputs = chosen_inputs(live.manifest, {"sensors.part.fields": list(new.columns)})
    reading = Bridge(live, inputs)._reading(inputs[0], SimpleNamespace(**new.iloc[2]))
    live.push("part", reading, 0.0)
    np.testing.assert_allclose(
        live.estimate(0.0).probability, model.predict_proba({"part": new})[2], atol=1e-3
    )


def test_a_store_of_categories_replays(model, export, new, tmp_path):
    with pytest.warns(FusionWarning, match="gaps"):
        fe.write_store(tmp_path / "rows.zarr", {"part": new[new.columns[::-1]]})
    assert (
        main(["replay", str(export), str(tmp_path / "rows.zarr"), "--out", str(tmp_path / "live.csv")]) == 0
    )
    replayed = pd.read_csv(tmp_path / "live.csv").filter(like="probability_")
    np.testing.assert_allclose(replayed, model.predict_proba({"part": new}), atol=1e-3)


def test_the_model_and_not_a_few_new_rows_says_which_columns_are_text():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"mm": random.normal(size=80), "doors": random.choice(["2", "4", "5+"], 80)})
    model = fe.FusionClassifier(**QUICK).fit({"car": frame}, frame.doors == "5+")
    few = pd.DataFrame({"mm": 0.0, "doors": ["2", "5+", "4", "4"]})
    assert model.predict({"car": few}).tolist() == [False, True, False, False]
    long = pd.DataFrame({"mm": [*random.normal(size=3000), "wide"], "doors": "2"})
    with pytest.raises(DataError, match=r'text in column "mm", such as "wide"'):
        model.predict({"car": long})


def test_digits_joined_by_an_underscore_are_no_number():
    frame = pd.DataFrame({"bay": np.tile(["1_12", "11_2", "2_1"], 20)})
    model = fe.FusionClassifier(**QUICK).fit({"rack": frame}, frame.bay == "11_2")
    assert model.predict({"rack": frame[:3]}).tolist() == [False, True, False]
