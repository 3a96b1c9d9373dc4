"""What a rule promises."""

import torch
from torch import Tensor

from fusion_engine.components.contracts.requiring import (
    Check,
    require,
    require_close,
    require_finite,
    require_opinion,
    require_trace,
    require_untouched,
)
from fusion_engine.components.evidence import Rule
from fusion_engine.opinion import Opinion


def _fused(rule: Rule, weight: Tensor) -> Tensor:
    return rule(Opinion(weight)).weight


def shapes(rule: Rule) -> None:
    """Opinions stacked as (V, ..., K) give one valid opinion (..., K) of their dtype."""
    for shape in [(1, 2), (3, 3, 3), (2, 1, 4), (4, 2, 5, 3)]:
        for dtype in (torch.float32, torch.float64):
            fused = rule(Opinion(3 * torch.rand(shape, dtype=dtype)))
            require_opinion(fused, shape[1:], f"the fusion of {shape}")
            require(fused.weight.dtype == dtype, f"{dtype} became {fused.weight.dtype}")


def ignores_absent_views(rule: Rule) -> None:
    """A vacuous opinion, which is an absent view, changes nothing."""
    weight, absent = 3 * torch.rand(2, 6, 4), torch.zeros(1, 6, 4)
    require_close(_fused(rule, torch.cat([weight, absent])), _fused(rule, weight), "adding an absent view")
    require_close(_fused(rule, absent.repeat(2, 1, 1)), absent[0], "fusing only absent views")


def free_of_order(rule: Rule) -> None:
    """The order of the views, the order of the classes and the other rows don't matter."""
    weight = 3 * torch.rand(3, 6, 4)
    fused = _fused(rule, weight)
    require_close(_fused(rule, weight.roll(1, 0)), fused, "another order of views")
    require_close(_fused(rule, weight.roll(1, -1)), fused.roll(1, -1), "another order of classes")
    require_close(_fused(rule, weight[:, :1]), fused[:1], "a row alone")


def finite_at_extremes(rule: Rule) -> None:
    """Results and gradients are finite under total conflict, total agreement and no evidence at all."""
    evidence = torch.tensor([[[1e8, 0], [1e20, 0], [0, 0], [3, 1]], [[0, 1e8], [1e20, 0], [0, 0], [0, 0]]])
    weight = Opinion.from_evidence(evidence).weight.requires_grad_()
    require_opinion(fused := rule(Opinion(weight)), (4, 2), "the result")
    require(fused.weight.requires_grad, "the result has no gradient")
    require_finite(torch.autograd.grad(fused.weight.sum(), weight)[0], "the gradient")


def leaves_inputs_alone(rule: Rule) -> None:
    """Its input stays as it was."""
    require_untouched(lambda weight: _fused(rule, weight), 3 * torch.rand(3, 6, 4))


def exports(rule: Rule) -> None:
    """It never branches on a tensor's value, so that it can be exported."""
    require_trace(lambda weight: _fused(rule, weight), None, torch.rand(3, 1, 4))


CHECKS: list[Check] = [
    shapes,
    ignores_absent_views,
    free_of_order,
    finite_at_extremes,
    leaves_inputs_alone,
    exports,
]
