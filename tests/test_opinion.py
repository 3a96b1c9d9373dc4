import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from torch.testing import assert_close

from fusion_engine.opinion import Opinion


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [1e-20, 1e-7, 1e-3, 1.0, 1e4, 1e12, 1e30])
def test_every_quantity_keeps_its_relative_precision(scale, dtype):
    evidence = scale * torch.tensor([8, 1e-3, 3, 0], dtype=torch.float64)
    opinion = Opinion.from_evidence(evidence.to(dtype))
    strength = (evidence + 1).sum()
    # A large weight is itself rounded, by about its size in units of the last place.
    exact = {"rtol": 100 * torch.finfo(dtype).eps, "atol": 0, "check_dtype": False}
    assert opinion.weight.dtype == dtype
    assert_close(opinion.weight, torch.log1p(evidence / 4), **exact)
    assert_close(opinion.evidence, evidence, **exact)
    assert_close(opinion.belief, evidence / strength, **exact)
    assert_close(opinion.uncertainty, 4 / strength, **exact)
    assert_close(opinion.probability, (evidence + 1) / strength, **exact)
    assert_close(opinion.log_concentration.exp(), evidence + 1, **exact)


def test_weights_whose_evidence_overflows_match_mpmath():
    weight = torch.tensor([600.0, 598.5, 3.0], requires_grad=True)
    concentration = [3 * mpmath.expm1(w) + 1 for w in weight.tolist()]
    opinion = Opinion(weight)
    assert opinion.probability.tolist() == pytest.approx(
        [float(a / sum(concentration)) for a in concentration]
    )
    assert opinion.log_concentration.tolist() == pytest.approx([float(mpmath.log(a)) for a in concentration])
    assert opinion.uncertainty == 0
    (opinion.belief[0] + opinion.uncertainty + opinion.log_concentration.sum()).backward()
    assert weight.grad.isfinite().all()


def test_zero_evidence_is_exactly_vacuous():
    opinion = Opinion.from_evidence(torch.zeros(2, 5))
    assert opinion.weight.eq(0).all()
    assert opinion.belief.eq(0).all()
    assert opinion.log_concentration.eq(0).all()
    assert opinion.uncertainty.tolist() == [1, 1]


@pytest.mark.parametrize("given_as", [list, np.array, torch.tensor, lambda e: torch.tensor(e).half()])
def test_integers_and_half_precision_are_widened(given_as):
    opinion = Opinion.from_evidence(given_as([6, 0]))
    assert_close(opinion.masses, torch.tensor([0.75, 0, 0.25]))


@pytest.mark.parametrize("quantity", ["belief", "uncertainty", "probability", "log_concentration", "masses"])
def test_gradients_match_finite_differences_down_to_zero_evidence(quantity):
    evidence = torch.tensor([[0, 0, 0], [8, 0, 3], [2, 2, 2]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda e: getattr(Opinion.from_evidence(e), quantity), evidence)


@given(arrays(np.float32, array_shapes(max_dims=3), elements=st.floats(0, 2.0**60, width=32)))
def test_masses_sum_to_one_and_give_the_opinion_back(evidence):
    opinion = Opinion.from_evidence(evidence)
    assert opinion.masses.min() >= 0
    assert_close(opinion.masses.sum(-1), torch.ones(evidence.shape[:-1]))
    assert_close(Opinion.from_belief(opinion.belief, opinion.uncertainty).weight, opinion.weight)
