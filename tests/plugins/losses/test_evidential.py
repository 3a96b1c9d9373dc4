from typing import ClassVar

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.testing import assert_close

from benchmarks.literal import literal_loss
from fusion_engine.components import Divergence, create
from fusion_engine.opinion import Opinion
from fusion_engine_plugins.losses.evidential import evidential_loss


class Squared(Divergence):
    """A stranger's divergence, which offers no gradient of its own."""

    name: ClassVar[str] = "squared"

    def __call__(self, p, q):
        return (p.log() * q - q.log() * q).square().sum(-1)


KL = create("divergence", "kl")
DIVERGENCES = [
    KL,
    create("divergence", "phd"),
    create("divergence", "phd", alpha=1.3, gamma=0.5),
    create("divergence", "symmetric_phd", alpha=4, gamma=2),
    Squared(),
]
each_divergence = pytest.mark.parametrize("divergence", DIVERGENCES, ids=repr)


def written_out(opinions, targets, divergence, strength, prior):
    """Eq. 6 to 9 in float64, for autograd to differentiate."""
    concentration = opinions.classes * opinions.weight.double().expm1() + 1
    true = torch.nn.functional.one_hot(targets, opinions.classes).bool()
    cross_entropy = concentration.sum(-1).digamma() - (concentration * true).sum(-1).digamma()
    return cross_entropy + strength * divergence(torch.where(true, prior, concentration), prior)


def with_gradient(loss, weight, *arguments):
    weight = weight.detach().requires_grad_()
    value = loss(Opinion(weight), *arguments)
    say = torch.linspace(0.5, 1, value.numel()).view_as(value)
    return value.detach(), torch.autograd.grad((value * say).sum(), weight)[0]


def assert_as_written(weight, *arguments, atol=3e-4):
    found, expected = (with_gradient(loss, weight, *arguments) for loss in (evidential_loss, written_out))
    assert_close(found, expected, rtol=3e-4, atol=atol)


def test_with_kl_it_is_the_fields_loss():
    evidence, targets = torch.tensor([[8.0, 1, 3], [2, 4, 1], [0, 0, 0]]), torch.tensor([0, 2, 1])
    found = evidential_loss(Opinion.from_evidence(evidence), targets, KL, 0.7, torch.ones(3))
    assert found.mean().item() == pytest.approx(literal_loss(evidence + 1, targets, 0.7).item(), abs=1e-4)


@each_divergence
@given(
    arrays(np.float64, (2, 3, 4), elements=st.floats(0, 18)),
    arrays(np.int64, 3, elements=st.integers(0, 3)),
    st.sampled_from([torch.float32, torch.float64]),
    st.sampled_from([[1, 1, 1, 1], [1, 2.5, 1, 7]]),
)
def test_value_and_gradient_equal_the_formula(divergence, weight, targets, dtype, prior):
    arguments = torch.tensor(targets), divergence, torch.tensor(0.5), torch.tensor(prior).double()
    assert_as_written(torch.tensor(weight, dtype=dtype), *arguments)


@pytest.mark.parametrize("divergence", DIVERGENCES[:4], ids=repr)
def test_a_thousand_classes_taken_in_pieces(divergence):
    torch.manual_seed(0)
    weight = Opinion.from_evidence((3 * torch.randn(2, 70, 1000)).exp()).weight
    assert_as_written(
        weight, torch.randint(1000, (70,)), divergence, 0.1, torch.ones(1000).double(), atol=5e-3
    )


@pytest.mark.parametrize(
    ("s", "kl", "phd"),
    [(10, 1.544874948, 0.9057454712), (1e5, 14.84865648, 7.596497147), (1e10, 32.11798634, 16.23116703)],
)
def test_the_training_form_gives_the_reference_divergences_in_float32(s, kl, phd):
    p = torch.tensor([[1 + s, 1 + s / 3, 2]])
    for divergence, expected in [(KL, kl), (create("divergence", "phd", gamma=2), phd)]:
        assert divergence.with_gradient(p, torch.ones(3))[0].item() == pytest.approx(expected, rel=1e-4)


@each_divergence
def test_right_evidence_is_never_punished(divergence):
    arguments = Opinion.from_evidence([[0, 50.0, 0], [0, 0, 0]]), torch.tensor([1, 1]), divergence
    prior = torch.ones(3)
    assert evidential_loss(*arguments, 100.0, prior).equal(evidential_loss(*arguments, 0.0, prior))


@pytest.mark.parametrize("weights", [(900, 898.5, 2), (30, 700, 0), (0, 45, 39), (25, 0, 0)])
def test_cross_entropy_of_overflowing_evidence_matches_mpmath(weights):
    def exact(*w):
        concentration = [3 * mpmath.expm1(x) + 1 for x in w]
        return mpmath.digamma(sum(concentration)) - mpmath.digamma(concentration[0])

    weight = torch.tensor([weights]).float()
    value, gradient = with_gradient(evidential_loss, weight, torch.tensor([0]), KL, 0.0, torch.ones(3))
    slopes = [float(mpmath.diff(exact, weights, order)) for order in np.eye(3, dtype=int).tolist()]
    assert value.item() == pytest.approx(float(exact(*weights)), abs=1e-6)
    assert (2 * gradient[0]).tolist() == pytest.approx(slopes, abs=1e-6)


@each_divergence
def test_the_divergence_sees_capped_evidence_but_still_pushes_it_down(divergence):
    arguments = torch.tensor([[1.0, 800, 0]]), torch.tensor([0]), divergence
    prior = torch.ones(3)
    plain, full = (with_gradient(evidential_loss, *arguments, strength, prior) for strength in (0.0, 1.0))
    at_cap = divergence(torch.tensor([1, 1e10, 1]), prior).item()
    assert (full[0] - plain[0]).item() == pytest.approx(at_cap, rel=1e-4)
    assert plain[1][0, 1] < full[1][0, 1] < 100


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
@pytest.mark.parametrize("divergence", [KL, Squared()], ids=repr)
def test_it_is_the_same_in_any_mode(mode, divergence):
    arguments = Opinion(torch.tensor([[1.0, 2, 0]])), torch.tensor([0]), divergence, 1.0, torch.ones(3)
    with mode():
        found = evidential_loss(*arguments)
    assert found.equal(evidential_loss(*arguments))
