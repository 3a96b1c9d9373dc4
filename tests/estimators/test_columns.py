import ast
import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

import fusion_engine as fe
from fusion_engine.basics.errors import DataError, FusionWarning, SettingsError
from fusion_engine.cli import main
from fusion_engine.components.importing import open_data
from fusion_engine.data.dataset import Dataset
from fusion_engine.model.columns import without_leaks
from fusion_engine.settings.model import ClassifierSettings

QUICK = {"folds": 1, "train": {"epochs": 20}, "random_state": 0}
ROWS = 400
LABELS = np.repeat([0, 1], ROWS // 2)
LEAKS = {
    "counter": np.delete(np.arange(ROWS + 1), 77),
    "clock": 1.7e9 + np.random.default_rng(0).integers(100, 900, ROWS).cumsum(),
    "label": 5 - 2 * LABELS,
}


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=(ROWS, 4))


def people():
    """Forty people, each with a label that nothing else tells, and their ids in the last column."""
    random = np.random.default_rng(0)
    who = random.permutation(np.arange(600) % 40)
    values = random.normal(size=(40, 12))[who] + 0.3 * random.normal(size=(600, 12))
    return {"voice": np.column_stack([values, who])}, (random.permutation(40) % 2)[who]


def advised(message):
    """Return each `columns` that a message advises, as Python and as a command's arguments."""
    found = re.findall(r"columns=(\{.*?\}) \(in a command, (--set .*?')\)", str(message))
    return [(ast.literal_eval(python), shlex.split(command)) for python, command in found]


@pytest.mark.parametrize("leak", LEAKS)
def test_a_leaking_column_is_not_used_until_it_is_restored(leak):
    train, test = (
        {"a": pd.DataFrame(noise(seed), columns=list("wxyz")).assign(extra=LEAKS[leak])} for seed in (0, 1)
    )
    with pytest.warns(FusionWarning, match='column "extra" is a .* not used') as notes:
        model = fe.FusionClassifier(**QUICK).fit(train, LABELS)
    assert model.score(test, LABELS) < 0.6
    np.testing.assert_array_equal(
        model.predict_proba({"a": test["a"].assign(extra=-7e5)}), model.predict_proba(test)
    )
    ((columns, _),) = advised(notes[0].message)
    for settings in ({"columns": columns}, {"check_columns": False}):
        assert fe.FusionClassifier(**QUICK, **settings).fit(train, LABELS).score(test, LABELS) > 0.9


def test_a_view_of_leaks_is_missing_unless_nothing_else_is_left():
    views = {"one_hot": np.eye(2)[LABELS], "a": noise()}
    with pytest.warns(FusionWarning, match="copy of the label"):
        model = fe.FusionClassifier(**QUICK).fit(views, LABELS)
    assert (model.assess(views).status["one_hot"] == "missing").all()
    alone = {"one_hot": views["one_hot"]}
    assert fe.FusionClassifier(**QUICK).fit(alone, LABELS).score(alone, LABELS) == 1


def test_a_perfect_sensor_and_another_models_votes_stay():
    views = {"a": noise() + 20 * LABELS[:, None], "votes": np.eye(2)[LABELS]}
    model = fe.FusionClassifier(views={"a": {}, "votes": {"kind": "probabilities"}}, **QUICK).fit(
        views, LABELS
    )
    assert not model.summary_["notes"]


def test_a_clusterer_ignores_a_counter():
    values = np.column_stack([noise() + 6 * (np.arange(ROWS) % 2)[:, None], np.arange(ROWS)])
    with pytest.warns(FusionWarning, match="column 4 is a clock or a counter"):
        clusterer = fe.FusionClusterer(2, **QUICK).fit([values])
    assert clusterer.model_.stored["view0"].origin["unused"] == [4]


def test_peoples_ids_are_asked_about_and_both_answers_work(tmp_path):
    views, labels = people()
    with pytest.raises(DataError, match='"voice", column 12 may name who') as error:
        fe.FusionClassifier(**QUICK).fit(views, labels)
    (as_group, group_arguments), (as_feature, feature_arguments) = advised(error.value)
    scores = [
        fe.FusionClassifier(**QUICK | {"folds": 5}, columns=columns).fit(views, labels).summary_["validation"]
        for columns in (as_group, as_feature)
    ]
    assert scores[0]["accuracy"] < 0.72 < 0.9 < scores[1]["accuracy"]
    assert fe.FusionClassifier(**QUICK).fit(views, labels, groups=views["voice"][:, -1]).classes_.size == 2

    fe.write_store(tmp_path / "d.zarr", views, labels)
    (tmp_path / "p.yaml").write_text("train: {epochs: 10}\nevaluate: {corruptions: []}")
    command = ["run", str(tmp_path / "p.yaml"), "--data", str(tmp_path / "d.zarr"), "--out"]
    assert main([*command, str(tmp_path / "asked")]) == 2
    for name, arguments in (("group", group_arguments), ("feature", feature_arguments)):
        assert main([*command, str(tmp_path / name), *arguments]) == 0
        unused = fe.load(tmp_path / name).model_.stored["voice"].origin.get("unused")
        assert unused == ([12] if name == "group" else None)
    assert json.loads((tmp_path / "group/metrics.json").read_bytes())["validation"]["accuracy"] < 0.75


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"b": {0: "unused"}}, 'Unknown view "b"'),
        ({"a": {4: "unused"}}, "Give 0 to 3"),
        ({"a": {0: "group", 1: "group"}}, "Choose one"),
        ({"a": dict.fromkeys(range(4), "unused")}, "no column to learn from"),
    ],
)
def test_bad_roles_are_named(columns, message):
    with pytest.raises(SettingsError, match=message):
        fe.FusionClassifier(columns=columns).fit({"a": noise()}, LABELS)


@pytest.mark.parametrize("file", ["mat/handwritten.mat", "mat/BBCSport.mat", "signals/gas_drift.npz"])
def test_real_features_raise_no_alarm(real_data, file):
    data = open_data([real_data / file], None, None)
    ungrouped = Dataset(data.views, data.classes, data.targets)
    assert without_leaks(ungrouped, list(data.views), False, ClassifierSettings())[1] == []
