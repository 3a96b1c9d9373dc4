import math

import pytest
import torch
from torch.testing import assert_close

from fusion_engine.components import create

FORMULAS = {
    "softplus": lambda x: math.log1p(math.exp(x)),
    "exp": math.exp,
    "relu": lambda x: max(float(x), 0.0),
}


def passing_scores_through(name, classes):
    head = create("head", name).build(classes, classes)
    head.load_state_dict({"weight": torch.eye(classes), "bias": torch.zeros(classes)})
    return head


@pytest.mark.parametrize("name", FORMULAS)
def test_evidence_is_the_activation_of_a_linear_layer(name):
    scores = [-9.0, -0.5, 0.0, 2.0, 19.0]
    evidence = passing_scores_through(name, 5)(torch.tensor([scores]))
    assert_close(evidence, torch.tensor([[FORMULAS[name](x) for x in scores]]))


def test_exp_stays_finite_ordered_and_trainable_at_large_scores():
    scores = torch.tensor([[19.999, 20.0, 20.001, 100, 1e4, 1e12, 3e38]], requires_grad=True)
    evidence = passing_scores_through("exp", 7)(scores)
    evidence.log().sum().backward()
    assert evidence.isfinite().all()
    assert (evidence.diff() > 0).all()
    assert (scores.grad[0, :-1] > 0).all()
    assert_close(scores.grad[0, :3], torch.ones(3), atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mixed_precision_gives_finite_float32_evidence(name, dtype):
    with torch.autocast("cpu", dtype=dtype):
        evidence = passing_scores_through(name, 2)(torch.tensor([[15.0, -1.0]]))
    assert_close(evidence, torch.tensor([[FORMULAS[name](15), FORMULAS[name](-1)]]))
