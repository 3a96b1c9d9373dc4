import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.testing import assert_close

from benchmarks.pairwise import pairwise_dempster
from fusion_engine.components import create
from fusion_engine.opinion import Opinion

each_rule = pytest.mark.parametrize("rule", ["simplified_dst", "ds_combine", "cumulative", "average"])
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
stacks = arrays(
    np.float64,
    st.tuples(st.integers(1, 5), st.integers(1, 3), st.integers(2, 6)),
    elements=st.just(0.0) | st.floats(1e-3, 1e3),
).map(torch.from_numpy)


def fuse(rule, evidence):
    return create("rule", rule)(Opinion.from_evidence(evidence))


@each_dtype
@pytest.mark.parametrize(
    ("rule", "masses"),
    [
        ("simplified_dst", (0.516854, 0.213483, 0.168539, 0.101124)),
        ("ds_combine", (0.546056, 0.223355, 0.147661, 0.082928)),
        ("cumulative", (10 / 22, 5 / 22, 4 / 22, 3 / 22)),
        ("average", (0.4, 0.2, 0.16, 0.24)),
    ],
)
def test_reference_values(rule, masses, dtype):
    fused = fuse(rule, torch.tensor([[8, 1, 3], [2, 4, 1]], dtype=dtype))
    assert_close(fused.masses, torch.tensor(masses, dtype=dtype), atol=1e-6, rtol=0)


@each_dtype
def test_reference_evidence_and_the_conflict_that_it_implies(dtype):
    views = Opinion.from_evidence(torch.tensor([[8, 1, 3], [2, 4, 1]], dtype=dtype))
    fused = create("rule", "simplified_dst")(views)
    assert_close(fused.evidence, torch.tensor([46 / 3, 19 / 3, 5], dtype=dtype))
    assert 1 - views.uncertainty.prod() / fused.uncertainty == pytest.approx(0.406667, abs=1e-6)


@given(stacks)
def test_simplified_dst_equals_pairwise_dempster(evidence):
    expected = pairwise_dempster(list(evidence + 1))
    assert_close(fuse("simplified_dst", evidence).evidence + 1, expected, rtol=1e-6, atol=0)


@given(stacks)
def test_pooling_rules_equal_plain_arithmetic(evidence):
    present = evidence.any(-1, keepdim=True).sum(0).clamp_min(1)
    assert_close(fuse("cumulative", evidence).evidence, evidence.sum(0))
    assert_close(fuse("average", evidence).evidence, evidence.sum(0) / present)


@each_rule
@given(stacks, st.randoms(use_true_random=False))
def test_order_of_views_and_classes_is_free_and_a_vacuous_view_neutral(rule, evidence, random):
    views, classes = (random.sample(range(size), size) for size in evidence.shape[::2])
    expected = fuse(rule, evidence).weight
    assert_close(fuse(rule, evidence[views]).weight, expected)
    assert_close(fuse(rule, evidence[..., classes]).weight, expected[..., classes])
    assert_close(fuse(rule, torch.cat([evidence, 0 * evidence[:1]])).weight, expected)


@each_rule
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e8, 1e30])
def test_one_view_comes_back_unchanged(rule, scale):
    evidence = scale * torch.tensor([[8.0, 0.001, 3.0, 0.0]])
    assert_close(fuse(rule, evidence).evidence, evidence[0], rtol=1e-4, atol=0)


@each_rule
def test_all_vacuous_is_vacuous_with_finite_gradients(rule):
    evidence = torch.zeros(3, 2, 4, 5, requires_grad=True)
    fused = fuse(rule, evidence)
    fused.log_concentration[..., 0].sum().backward()
    assert fused.weight.equal(torch.zeros(2, 4, 5))
    assert evidence.grad.isfinite().all()


@each_rule
@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.float32, 1e8), (torch.float16, 1e4), (torch.bfloat16, 1e3)]
)
def test_total_conflict_is_a_tie_where_the_pairwise_form_fails(rule, dtype, size):
    evidence = size * torch.eye(2, dtype=dtype).unsqueeze(1)
    assert not pairwise_dempster(list(evidence + 1)).isfinite().all()
    assert_close(fuse(rule, evidence).probability, torch.tensor([[0.5, 0.5]]))


@each_rule
@pytest.mark.parametrize(("views", "size"), [(7, 1e4), (24, 1e8), (48, 1e30)])
def test_many_sure_views_follow_the_majority_with_finite_gradients(rule, views, size):
    votes = (torch.arange(views) % 4).clamp_min(1) - 1
    evidence = (size * torch.eye(4)[votes] + 0.5).requires_grad_()
    fused = fuse(rule, evidence)
    fused.log_concentration.log_softmax(-1)[1].backward()
    assert fused.probability.argmax() == 0
    assert_close(fused.masses.sum(), torch.tensor(1.0))
    assert evidence.grad.isfinite().all()


@each_rule
def test_opinions_with_weights_of_hundreds_can_be_fused_again(rule):
    weight = torch.tensor([[300.0, 2, 0], [310, 250, 0]], requires_grad=True)
    fused = create("rule", rule)(Opinion(weight))
    fused.weight.sum().backward()
    assert fused.weight.argmax() == 0
    assert 300 < fused.weight.max() <= 610
    assert weight.grad.isfinite().all()


@each_rule
def test_gradients_match_finite_differences(rule):
    evidence = torch.tensor([[[8, 1, 3], [90, 1, 2]], [[2, 4, 1], [0.1, 5, 7]]], dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda e: fuse(rule, e).weight, evidence.requires_grad_())
