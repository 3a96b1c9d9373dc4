import json
import pickle
from typing import ClassVar

import numpy as np
import pytest
from pydantic import Field
from sklearn.base import clone

import fusion_engine as fe
from fusion_engine.basics.errors import FusionWarning, PluginError, SettingsError
from fusion_engine.cli import main
from fusion_engine.components import Rule, registry
from fusion_engine_plugins.divergences.dirichlet import ProperHolder
from tests.plugin_sites import installed, write_plugin

HEALTHY = """
from typing import ClassVar
from fusion_engine.components import Rule, hookimpl
from fusion_engine.opinion import Opinion

class Mine(Rule):
    name: ClassVar[str] = "{name}"
    def __call__(self, opinions):
        return Opinion(opinions.weight.amax(0))

@hookimpl
def fusion_components():
    return [Mine]
"""
MINE = HEALTHY.format(name="mine")
BROKEN = {
    "raises": ("import a_library_that_is_absent", "No module named 'a_library_that_is_absent'"),
    "exits": ("raise SystemExit('usage: script FILE')", "usage: script FILE"),
    "raises partway": (MINE.replace("return [Mine]", "yield Mine; 1 / 0"), "ZeroDivisionError"),
    "offers a stranger": (MINE.replace("[Mine]", "[Mine, dict]"), "no subclass of a component"),
    "offers an object": (MINE.replace("[Mine]", "[Mine()]"), "no subclass of a component"),
    "misspelt hook": (MINE.replace("def fusion_components", "def fusion_component"), "'fusion_component'"),
    "unmarked hook": (MINE.replace("@hookimpl", ""), "marked with @hookimpl"),
    "hook with an argument": (MINE.replace("components():", "components(engine):"), "engine"),
    "unfinished": (MINE.replace("__call__", "fuse"), "must define __call__"),
    "nameless": (MINE.replace('name: ClassVar[str] = "mine"', ""), "must define its name"),
    "takes a built-in's name": (HEALTHY.format(name="average"), "evidential-fusion-engine has a rule"),
    "takes a plugin's name": (HEALTHY.format(name="strongest"), 'healthy has a rule "strongest"'),
    "has capitals": (HEALTHY.format(name="Average"), "in lower case"),
    "uses a name twice": (MINE.replace("[Mine]", "[Mine, type('Twin', (Mine,), {})]"), "two of the rule"),
}


class Halved(Rule):
    name: ClassVar[str] = "halved"
    share: float = Field(0.5, gt=0)

    def __call__(self, opinions):
        return fe.Opinion(self.share * opinions.weight.sum(0))


@pytest.fixture
def site(tmp_path):
    with installed(tmp_path / "site"):
        write_plugin(tmp_path / "site", "healthy", HEALTHY.format(name="strongest"))
        yield tmp_path / "site"


@pytest.fixture
def samples():
    random = np.random.default_rng(0)
    y = np.arange(90) % 3
    return {name: random.normal(2 * np.eye(3)[y]) for name in "ab"}, y


def classifier(**keys):
    return fe.FusionClassifier(train={"epochs": 3}, folds=1, random_state=0, **keys)


@pytest.mark.parametrize(("code", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_named_leaves_nothing_and_stops_no_other(site, code, cause):
    write_plugin(site, "wrong", code)
    with pytest.warns(FusionWarning, match='"wrong" failed to load') as warned:
        rules = registry().entries["rule"]
    assert cause in str(warned[0].message)
    assert "mine" not in rules
    assert (rules["strongest"].package, rules["strongest"].version) == ("healthy", "1.2")
    assert rules["average"].package == "evidential-fusion-engine"
    with pytest.raises(SettingsError) as refusal:
        fe.create("rule", "mine")
    assert cause in str(refusal.value)


def test_commands_work_beside_a_broken_plugin(site, samples, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_plugin(site, "wrong", "raise RuntimeError('no licence')")
    fe.write_store("d.zarr", samples[0], labels=samples[1])
    (tmp_path / "p.yaml").write_text("rule: strongest\ntrain: {epochs: 2}\nfolds: 1\ndata: {path: d.zarr}")
    assert main(["--help"]) == 0
    assert main(["run", "p.yaml", "--out", "run"]) == 0
    assert '"wrong" failed to load. RuntimeError: no licence' in capsys.readouterr().err
    assert main(["plugins", "strongest", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert (listed["components"][0]["package"], list(listed["broken"])) == ("healthy", ["wrong"])
    assert main(["run", "p.yaml", "--set", "rule=licensed"]) == 2
    assert "no licence" in capsys.readouterr().err


def test_a_model_names_the_package_that_it_lacks(tmp_path, samples):
    for package in ("healthy", "namesake"):
        write_plugin(tmp_path / package, package, MINE)
    with installed(tmp_path / "healthy"):
        classifier(rule="mine").fit(*samples).save(tmp_path / "run")
        assert fe.load(tmp_path / "run").settings_.rule.name == "mine"
    with pytest.raises(
        PluginError, match=r'rule "mine". Install the package healthy \(it was trained with 1.2'
    ):
        fe.load(tmp_path / "run")
    with installed(tmp_path / "namesake"), pytest.raises(PluginError, match="namesake only shares its name"):
        fe.load(tmp_path / "run")


def test_an_object_trains_pickles_and_loads_once_its_class_is_registered(site, samples, tmp_path):
    model = clone(classifier(rule=Halved(share=0.25))).fit(*samples)
    wanted = model.predict_proba(samples[0])
    assert not np.array_equal(classifier().fit(*samples).predict_proba(samples[0]), wanted)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(samples[0]), wanted)
    model.save(tmp_path / "run")
    with pytest.raises(PluginError, match=r"fusion_engine\.register"):
        fe.load(tmp_path / "run")
    assert fe.register(Halved) is Halved
    np.testing.assert_array_equal(fe.load(tmp_path / "run").predict_proba(samples[0]), wanted)
    by_name = classifier(rule={"name": "halved", "share": 0.25}).fit(*samples)
    np.testing.assert_array_equal(by_name.predict_proba(samples[0]), wanted)


def test_a_grid_search_can_set_an_objects_option(samples):
    model = classifier(rule=Halved()).set_params(rule__share=0.1).fit(*samples)
    assert model.settings_.rule == Halved(share=0.1)


def test_a_notebook_may_register_again_but_not_over_a_package(site):
    fe.register(Halved)
    edited = fe.register(type("Edited", (Halved,), {}))
    assert type(fe.create("rule", "halved")) is edited
    fe.register(ProperHolder)
    assert registry().find("divergence", "phd").package == "evidential-fusion-engine"
    with pytest.raises(PluginError, match="Give Tweaked another name"):
        fe.register(type("Tweaked", (ProperHolder,), {}))


def test_a_subclass_that_would_load_back_as_its_parent_is_refused_before_training(samples):
    with pytest.raises(PluginError, match="Give Tweaked another name"):
        classifier(divergence=type("Tweaked", (ProperHolder,), {})()).fit(*samples)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"divergence": Halved()}, '"halved" is a rule, but this key takes a divergence'),
        ({"rule": 3}, "Name the rule"),
        ({"rule": "simplifed_dst"}, 'Did you mean "simplified_dst"'),
    ],
)
def test_a_wrong_choice_is_explained(samples, keys, message):
    with pytest.raises(SettingsError, match=message):
        classifier(**keys).fit(*samples)


def test_a_name_may_be_typed_in_any_case():
    assert fe.create("divergence", "PHD", alpha=3.0) == ProperHolder(alpha=3.0)


def test_an_unknown_kind_is_explained():
    with pytest.raises(SettingsError, match='Did you mean "rule"'):
        fe.create("rules", "average")
