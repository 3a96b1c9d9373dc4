import pytest
import torch
from torch.distributions import Dirichlet, kl_divergence

import fusion_engine as fe
from benchmarks.pairwise import pairwise_dempster
from fusion_engine.components import Rule
from fusion_engine.components.dissent import dissent
from fusion_engine.data.batches import Batch
from fusion_engine.data.views import ViewSpec
from fusion_engine.settings.model import ClassifierSettings
from fusion_engine.training.encoding import Encoding
from fusion_engine.training.network import Branch, EvidenceNetwork
from fusion_engine.training.objective import Objective
from fusion_engine.training.stepping import replays_safely
from tests.generated import examples_of

SPECS = {name: ViewSpec(name=name, kind="vector", shape=(4,)) for name in "abc"}


def network_for(settings):
    branches = [Branch(spec, settings.encoder_for("vector"), settings.head) for spec in SPECS.values()]
    return EvidenceNetwork(branches, 3, settings)


def objective_for(network, targets):
    return Objective(network, examples_of([torch.zeros(len(targets), 4)], targets), Encoding(network))


def test_the_objective_is_the_papers_three_part_loss():
    torch.manual_seed(0)
    paper = {"head": "softplus", "divergence": "kl", "encoders": {"vector": "identity"}}
    settings = ClassifierSettings.parse(
        {**paper, "train": {"drop_views": 0, "swap_views": 0, "balance": False}}
    )
    network = network_for(settings)
    inputs, targets = list(torch.randn(3, 4, 4)), torch.tensor([0, 1, 2, 0])
    present = torch.tensor([[1.0, 1, 1, 0], [1, 0, 0, 1], [1, 1, 0, 1]])
    expected = 0
    for row, target in enumerate(targets):
        opinions = [network.heads["abc"[v]](inputs[v][[row]]) + 1 for v in range(3) if present[v, row]]
        if len(opinions) > 1:
            together = torch.cat([inputs[v][[row]] * present[v, row] for v in range(3)], 1)
            opinions.append(network.pseudo_head(together) + 1)
        for (concentration,) in (*opinions, pairwise_dempster(opinions)):
            wrong = Dirichlet(concentration.index_fill(0, target, 1))
            penalty = 0.3 * kl_divergence(wrong, Dirichlet(torch.ones(3)))
            expected += concentration.sum().digamma() - concentration[target].digamma() + penalty
    batch = Batch(inputs, present, torch.arange(4))
    loss = objective_for(network, targets)(batch, torch.tensor(0.3), torch.tensor(1.0))
    assert loss.item() == pytest.approx(expected.item() / 4, rel=1e-4)


def test_only_known_code_is_replayed_as_a_cuda_graph():
    class Strangers(Rule):
        name = "strangers"

        def __call__(self, opinions):
            return opinions[0]

    for rule, safe in (("average", True), (Strangers(), False)):
        assert replays_safely(network_for(ClassifierSettings(rule=rule))) == safe


def test_an_untrusted_view_cannot_speak_through_the_pseudo_view():
    network = network_for(ClassifierSettings())
    features, trust = list(torch.rand(3, 2, 256)), torch.tensor([[1.0, 1], [1, 0], [0, 0]])
    calm, loud = (network.opinions(f).voices(trust) for f in (features, [*features[:2], features[2] * 99]))
    assert torch.equal(calm.weight, loud.weight)
    assert calm.uncertainty[-1, 0] < 1
    assert calm.uncertainty[-1, 1] == 1


def test_the_pseudo_view_predicts_as_one_network_on_the_joined_features():
    network = network_for(ClassifierSettings()).eval()
    features, trust = torch.rand(3, 5, 256), 0.5 + torch.rand(3, 5) / 2
    evidence = network.pseudo_head(torch.cat(list(features * trust.unsqueeze(-1)), 1))
    torch.testing.assert_close(network.pseudo_view(list(features), trust).evidence, evidence)


def test_total_conflict_is_reported_and_agreement_is_not():
    opposed = fe.Opinion.from_evidence([[1e8, 0], [0, 1e8]])
    assert dissent(opposed, 0.2).tolist() == pytest.approx([0.5, 0.5], abs=1e-3)
    assert fe.create("rule", "discounted")(opposed).probability.tolist() == pytest.approx([0.5, 0.5])
    assert dissent(fe.Opinion.from_evidence([[30.0, 2, 1]] * 12), 0.2).sum() < 0.05


def test_dissent_is_the_posterior_of_one_view_seeing_another_class():
    weight = torch.rand(3, 4, generator=torch.Generator().manual_seed(0)).double() * 3
    a, b, c = weight.exp()
    joint, other = a[:, None, None] * b[:, None] * c, range(4)
    same = sum(joint[k, k, k] for k in other)
    odd = [sum(joint.movedim(v, 0)[j, k, k] for k in other for j in other if j != k) / 3 for v in range(3)]
    odds = torch.stack(odd) / same * 0.2 / 3
    torch.testing.assert_close(dissent(fe.Opinion(weight), 0.2), odds / (1 + odds.sum()))


def test_the_discounted_rule_weakens_the_odd_one_out():
    opinions = fe.Opinion.from_evidence([[90.0, 0, 0], [90, 0, 0], [0, 9000, 0]])
    plain = fe.create("rule", "simplified_dst")(opinions)
    assert plain.probability.argmax() == 1
    assert fe.create("rule", "discounted")(opinions).probability.argmax() == 0
    torch.testing.assert_close(fe.create("rule", "discounted", suspicion=0)(opinions).weight, plain.weight)
