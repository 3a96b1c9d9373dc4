"""What a head promises."""

import torch

from fusion_engine.components.contracts.requiring import (
    Check,
    require,
    require_close,
    require_finite,
    require_saved,
    require_shape,
    require_trace,
    require_untouched,
)
from fusion_engine.components.evidence import Head


def shapes(head: Head) -> None:
    """Features (B, width) give evidence (B, classes), and each row depends on its own features only."""
    for rows, width, classes in [(1, 1, 2), (3, 3, 3), (4, 7, 5)]:
        module, features = head.build(width, classes).eval(), torch.randn(rows, width)
        require_shape(evidence := module(features), (rows, classes), "the evidence")
        require_close(module(features[:1]), evidence[:1], "a row alone")


def finite_at_extremes(head: Head) -> None:
    """Evidence is finite and never negative, and gradients are finite, for features from 0 to 1e4."""
    features = (torch.randn(8, 4, 6) * torch.tensor([0, 1, 100, 1e4])[:, None]).flatten(0, 1).requires_grad_()
    require_finite(evidence := head.build(6, 5)(features), "the evidence", least=0)
    require_finite(torch.autograd.grad(evidence.log1p().sum(), features)[0], "the gradient")


def learns(head: Head) -> None:
    """Each `build` gives new parameters, and gradients reach them."""
    module, other = head.build(6, 5), head.build(6, 5)
    require(set(module.parameters()), "it has no parameters")
    require(not set(module.parameters()) & set(other.parameters()), "two modules share parameters")
    module(torch.randn(16, 6)).sum().backward()
    require(any(p.grad is not None and p.grad.any() for p in module.parameters()), "none got a gradient")


def saves(head: Head) -> None:
    """Its state_dict holds all that it needs, and it pickles."""
    features = torch.randn(8, 6)
    require_saved(head.build(6, 5), head.build(6, 5), lambda module: module(features))


def leaves_inputs_alone(head: Head) -> None:
    """Its input, which the pseudo-view reads too, stays as it was."""
    require_untouched(head.build(6, 5), torch.randn(8, 6))


def exports(head: Head) -> None:
    """It never branches on a tensor's value, so that it can be exported."""
    module = head.build(6, 5)
    require_trace(module, module, torch.randn(1, 6))


CHECKS: list[Check] = [shapes, finite_at_extremes, learns, saves, leaves_inputs_alone, exports]
