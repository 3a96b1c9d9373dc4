from dataclasses import replace
from inspect import getdoc
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn

import fusion_engine as fe
from fusion_engine.basics.errors import DataError, PluginError, SettingsError
from fusion_engine.cli.templates.learner import ExampleLearnerModule
from fusion_engine.components import KINDS, Divergence, EncoderModule, FilterModule, Opinions, Rule, registry
from fusion_engine.components.contracts import COMMON, CONTRACTS, ContractError
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.views import ViewSpec

TINY = {
    "timm": {"model": "test_resnet", "size": 32, "frozen": True},
    "torchvision": {"model": "shufflenet_v2_x0_5", "size": 32},
    "unet": {"size": 16, "channels": 2, "levels": 1},
    "mamba": {"size": 16, "width": 8, "layers": 1},
    "module": {"factory": "torch.nn:PReLU"},
    "scannet": {"size": 16},
}
KL = fe.create("divergence", "kl")


@pytest.mark.parametrize(("kind", "name"), [(k, name) for k in KINDS for name in registry().entries[k]])
def test_every_installed_component_keeps_its_contract(kind, name):
    assert len(fe.check_component(fe.create(kind, name, **TINY.get(name, {})))) > len(COMMON)


def made(kind, **methods):
    namespace = {"__doc__": "Wrong.", "__annotations__": {"name": ClassVar[str]}, "name": "wrong", **methods}
    return type("Wrong", (KINDS[kind],), {"__module__": __name__, **namespace})()


def divergence(formula, **methods):
    return made("divergence", __call__=lambda _, p, q: formula(p, q), **methods)


def loss(change):
    return made("loss", __call__=lambda _, step: change(fe.create("loss", "evidential")(step), step))


def rule(formula):
    return made("rule", __call__=lambda _, opinions: fe.Opinion(formula(opinions.weight)))


def head(formula, layer=nn.Linear):
    def build(_, width, classes):
        module = layer(width, classes)
        scores = module.forward
        module.forward = lambda features: formula(scores, features)
        return module

    return made("head", build=build)


class Scaled(EncoderModule):
    def __init__(self, formula, adapt, frozen):
        super().__init__()
        self.width, self.formula, self.learn, self.frozen, self.scale = 6, formula, adapt, frozen, 1.0
        self.layer = nn.Linear(6, 6)

    def adapt(self, rows, targets):
        self.scale = self.learn(rows)

    def forward(self, rows):
        return self.formula(self, rows) / self.scale


def encoder(formula=lambda self, rows: self.layer(rows), adapt=lambda rows: 1.0, frozen=False, **methods):
    def build(_, view):
        if view.kind != "vector":
            raise SettingsError("Vectors only.")
        kind = type("Own", (Scaled,), methods) if methods else Scaled
        return kind(formula, adapt, frozen)

    return made("encoder", build=build)


class Summing(FilterModule):
    share = 1.0

    def start(self, sequences):
        return torch.zeros(sequences, 3)

    def step(self, state, opinion, dt_s):
        weight = self.share * self.formula(state, opinion.weight, dt_s[:, None])
        return weight, fe.Opinion(weight)


def a_filter(formula=lambda state, weight, dt_s: state + weight, **methods):
    module = type("Module", (Summing,), {"formula": staticmethod(formula), **methods})
    return made("filter", build=lambda *_: module())


def reader(
    score=lambda path: 0.5 * (path.name == "sample"),
    rows=lambda path: np.ones((3, 2)),
    error=DataError,
    **more,
):
    def plan(_, path, window=None):
        if error and path.name != "sample":
            raise error("Not mine.")
        view = ViewSpec(name="a", kind="vector", shape=(2,))
        return Plan([view], [Part("all", 3, lambda: [Rows({"a": rows(path)})])], **more)

    recognises = classmethod(lambda _, path: score(path))
    return made("reader", recognises=recognises, plan=plan, write_sample=lambda _, path: path.write_text("1"))


def torch_kl(p, q):
    return torch.distributions.kl_divergence(*map(torch.distributions.Dirichlet, (p, q)))


def branching(x):
    return x if x.sum() > 0 else 0 * x


def learner(formula=lambda self, weight, vectors: weight, fitted=lambda self, examples: examples, **methods):
    """The template's learner, with its opinions or its examples tampered with."""

    class Module(ExampleLearnerModule):
        def fit(self, examples):
            super().fit(fitted(self, examples))

        def forward(self, vectors):
            return Opinions(fe.Opinion(formula(self, super().forward(vectors).views.weight, vectors)))

    return made(
        "learner", build=lambda _, views, classes: type("Module", (Module,), methods)(views, classes, 0.01)
    )


def peeking(self, examples, folds):
    self.fit(examples)
    return [self]


WRONG = [
    (learner(lambda _, weight, x: weight[0]), "shapes", "has shape (90, 3)"),
    (learner(lambda _, weight, x: 0 * weight), "learns", "it got 33%"),
    (learner(fitted=lambda _, examples: replace(examples, weights=None)), "heeds_weights", "weight 0"),
    (learner(lambda _, weight, x: weight + weight[0]), "keeps_views_apart", "untrusted view"),
    (learner(lambda _, weight, x: weight * x[1].exp()), "finite_at_extremes", "times 10000"),
    (learner(cross_fit=peeking), "holds_out", "should not have seen"),
    (
        learner(
            lambda self, weight, x: weight * getattr(self, "gain", 1),
            lambda self, e: setattr(self, "gain", 2) or e,
        ),
        "saves",
        "same state_dict",
    ),
    (learner(lambda _, weight, x: weight + 0 * x[0].zero_().sum()), "leaves_inputs_alone", "in place"),
    (learner(lambda _, weight, x: branching(weight)), "exports", "tracing failed"),
    (divergence(lambda p, q: KL(p, q).mean()), "shapes", "has shape (), not (1,)"),
    (divergence(torch_kl), "dtypes", "compute with p.double()"),
    (divergence(lambda p, q: KL(p, q) + 0.1), "zero_on_equal_inputs", "0.1 in place of 0"),
    (divergence(lambda p, q: -KL(p, q)), "never_negative", "holds -"),
    (divergence(lambda p, q: 0 * KL(p, q)), "never_negative", "is 0 for some"),
    (divergence(lambda p, q: (p - q).square().sum(-1).expm1()), "finite_at_extremes", "holds inf"),
    (divergence(lambda p, q: KL(p, q).detach()), "finite_at_extremes", "no gradient"),
    (divergence(lambda p, q: (p - q).square().sum(-1).sqrt()), "finite_at_extremes", "gradient holds nan"),
    (divergence(lambda p, q: (p - q)[..., 0].square()), "symmetric_in_classes", "another order of classes"),
    (
        divergence(KL, with_gradient=lambda _, p, q: (KL(p, q), p - q)),
        "gradient_matches",
        "the gradient gives",
    ),
    (divergence(lambda p, q: KL(p.add_(1), q + 1)), "leaves_inputs_alone", "in place"),
    (divergence(lambda p, q: p.no_such_method()), "shapes", "raised AttributeError"),
    (divergence(KL, __doc__=None), "described", "no docstring"),
    (loss(lambda value, step: value.mean()), "shapes", "has shape"),
    (loss(lambda value, step: value + step.views.uncertainty.sum(0)), "ignores_absent_views", "step.present"),
    (loss(lambda value, step: value + sum(step.features).mean(1)), "ignores_absent_views", "step.present"),
    (loss(lambda value, step: -value), "prefers_the_truth", "the true class costs"),
    (loss(lambda value, step: value + step.fused.evidence.sum(-1).log()), "finite_at_extremes", "holds"),
    (loss(lambda value, step: value + step.features[0].mul_(2).sum()), "leaves_inputs_alone", "in place"),
    (rule(lambda w: w.sum(-2)), "shapes", "has shape"),
    (rule(lambda w: w.sum(0) - 3), "shapes", "holds -"),
    (rule(lambda w: w.sum(0).double()), "shapes", "became torch.float64"),
    (made("rule", __call__=lambda _, opinions: opinions.weight.sum(0)), "shapes", "not an Opinion"),
    (rule(lambda w: w.mean(0)), "ignores_absent_views", "adding an absent view"),
    (rule(lambda w: w.sum(0) + w[0]), "free_of_order", "another order of views"),
    (rule(lambda w: w.sum(0).exp().log()), "finite_at_extremes", "holds inf"),
    (rule(lambda w: w.mul_(2).sum(0)), "leaves_inputs_alone", "in place"),
    (rule(lambda w: branching(w.sum(0))), "exports", "torch.where"),
    (head(lambda scores, x: scores(x).softmax(0)), "shapes", "a row alone"),
    (head(lambda scores, x: scores(x)), "finite_at_extremes", "holds -"),
    (head(lambda scores, x: scores(x).exp()), "finite_at_extremes", "holds inf"),
    (head(lambda scores, x: 0 * scores(x)), "learns", "none got a gradient"),
    (head(lambda scores, x: scores(x).abs() + torch.rand(5)), "saves", "same state_dict"),
    (head(lambda scores, x: scores(x.relu_()).abs()), "leaves_inputs_alone", "in place"),
    (head(lambda scores, x: branching(scores(x).abs())), "exports", "tracing failed"),
    (encoder(lambda self, rows: rows[:, :2]), "shapes", "(6, 2), not (6, 6)"),
    (encoder(lambda self, rows: rows - rows.mean(0)), "shapes", "row alone"),
    (made("encoder", build=lambda *_: nn.Linear(6, 2)), "shapes", "no EncoderModule"),
    (fe.create("encoder", "module"), "shapes", "refused every view"),
    (
        encoder(features_of=lambda self, rows: self(rows) + (len(rows) > 999)),
        "folds_faithfully",
        "2048 vector",
    ),
    (encoder(features_of=lambda self, rows: self(rows.add_(1) - 1)), "folds_faithfully", "in place"),
    (encoder(features_of=lambda self, rows: branching(self(rows))), "exports", "tracing failed"),
    (encoder(adapt=lambda rows: rows.std(0)), "finite_at_extremes", "after constant vector rows"),
    (encoder(lambda self, rows: rows * self.layer.bias), "learns", "layer.weight is absent"),
    (encoder(lambda self, rows: rows + self.training, frozen=True), "learns", "frozen module in training"),
    (encoder(adapt=lambda rows: rows.std()), "saves", "same state_dict"),
    (encoder(lambda self, rows: rows.relu_()), "leaves_inputs_alone", "in place"),
    (encoder(lambda self, rows: branching(rows)), "exports", "tracing failed"),
    (a_filter(lambda state, weight, dt_s: state + weight.mean(0)), "shapes", "a sequence alone"),
    (a_filter(run=lambda _, opinions, timeline: opinions), "steps_as_it_runs", "step 2"),
    (a_filter(lambda state, weight, dt_s: state.add_(weight)), "pure", "in place"),
    (a_filter(lambda state, weight, dt_s: state + weight / dt_s), "finite_at_extremes", "holds nan"),
    (a_filter(fit=lambda self, *_: setattr(self, "share", 0.5)), "saves", "same state_dict"),
    (a_filter(lambda state, weight, dt_s: branching(weight)), "exports", "tracing failed"),
    (reader(score=lambda path: 1.0), "ignores_other_formats", 'gave 1.0 for "empty"'),
    (reader(error=KeyError), "explains_bad_input", "raised KeyError"),
    (reader(error=None), "explains_bad_input", 'imported "empty"'),
    (reader(score=lambda path: 0.0), "reads_its_sample", "`recognises` gave 0.0"),
    (reader(rows=lambda path: np.ones((3, 5))), "reads_its_sample", "raised DataError"),
    (reader(rows=lambda path: np.random.default_rng().random((3, 2))), "reads_its_sample", "imports differ"),
    (reader(used_files={Path("absent.csv"): "samples"}), "accounts_for_its_files", "does not exist"),
]


@pytest.mark.parametrize(
    ("wrong", "check", "finding"), WRONG, ids=[f"{c.kind}-{name}" for c, name, _ in WRONG]
)
def test_a_wrong_component_fails_with_the_promise_and_the_finding(wrong, check, finding):
    checks = {known.__name__: known for known in [*COMMON, *CONTRACTS[wrong.kind]]}
    with pytest.raises(ContractError) as failed:
        fe.check_component(wrong, skip=checks.keys() - {check})
    assert list(failed.value.failures) == [check]
    assert getdoc(checks[check]) in str(failed.value)
    assert finding in str(failed.value)


def test_every_check_has_a_wrong_component():
    wanted = {(kind, check.__name__) for kind, checks in CONTRACTS.items() for check in checks}
    assert wanted <= {(wrong.kind, check) for wrong, check, _ in WRONG}


def test_all_failures_are_reported_together():
    class Careless(Divergence):
        """Has an option that nobody can read, in a form that a file can't keep."""

        name: ClassVar[str] = "careless"
        scale: float = 1.0

        def as_settings(self):
            return {"name": self.name, "scale": 2 * self.scale}

        def __call__(self, p, q):
            return KL(p, q) + 1

    with pytest.raises(ContractError) as failed:
        fe.check_component(Careless)
    assert list(failed.value.failures) == ["described", "settings_round_trip", "zero_on_equal_inputs"]


def test_a_view_or_a_sample_may_be_given(tmp_path):
    linear = fe.create("encoder", "module", module=nn.Linear(11, 4))
    assert "shapes" in fe.check_component(linear, view=ViewSpec(name="a", kind="vector", shape=(11,)))
    np.savez(tmp_path / "d.npz", a=np.eye(4), labels=np.arange(4) % 2)
    assert "reads_its_sample" not in fe.check_component(fe.create("reader", "npz"))
    assert "reads_its_sample" in fe.check_component(fe.create("reader", "npz"), sample=tmp_path / "d.npz")


def test_misuse_is_explained():
    with pytest.raises(SettingsError, match='Did you mean "shapes"'):
        fe.check_component(KL, skip=["shape"])
    with pytest.raises(PluginError, match="is no component"):
        fe.check_component(nn.ReLU())
    with pytest.raises(PluginError, match="must define __call__"):
        fe.check_component(Rule)
