"""What a divergence promises."""

import torch
from torch import Tensor

from fusion_engine.components.contracts.requiring import (
    Check,
    require,
    require_close,
    require_finite,
    require_shape,
    require_untouched,
)
from fusion_engine.components.evidence import Divergence


def _concentrations(*shape: int, most: float = 30.0) -> Tensor:
    return most ** torch.rand(shape, dtype=torch.float64)


def shapes(divergence: Divergence) -> None:
    """Concentrations (..., K) that broadcast give one value for each pair, shape (...)."""
    for of_p, of_q in [((3,), (3,)), ((1, 2), (1, 2)), ((3, 3, 3), (3,)), ((4, 1, 5), (2, 5))]:
        value = divergence(_concentrations(*of_p), _concentrations(*of_q))
        require_shape(value, tuple(torch.broadcast_shapes(of_p, of_q)[:-1]), f"D({of_p} : {of_q})")


def dtypes(divergence: Divergence) -> None:
    """float32 concentrations give the same values as float64 ones, even for large evidence."""
    p = _concentrations(16, 3, most=1e6).float()
    q = p * (1 + 0.01 * torch.rand(16, 3))
    value = divergence(p, q)
    require(value.is_floating_point(), f"the result is {value.dtype}")
    require_close(value, divergence(p.double(), q.double()), "float32 (compute with p.double())", 1e-3)


def zero_on_equal_inputs(divergence: Divergence) -> None:
    """D(p : p) is zero."""
    p = torch.cat([_concentrations(8, 3), torch.tensor([[1, 1, 1], [1e6, 2e6, 3e6]])])
    require_close(divergence(p, p.clone()), torch.zeros(len(p)), "D(p : p)", 1e-6)


def never_negative(divergence: Divergence) -> None:
    """D(p : q) is never negative, and is positive where p and q clearly differ."""
    p, q = _concentrations(2, 64, 4)
    require_finite(apart := divergence(p, q), "the result", least=0)
    require((apart > 0).all(), "it is 0 for some p and q that differ")
    large = _concentrations(64, 3, most=1e7)
    nudged = large * (1 + 1e-9 * torch.rand(64, 3, dtype=torch.float64))
    require_finite(divergence(large, nudged), "the result for nearly equal inputs (clamp the rounding)", 0)


def finite_at_extremes(divergence: Divergence) -> None:
    """Values and gradients are finite for any evidence from 0 to 1e10."""
    p = torch.tensor([[1, 1, 1], [1e10, 1, 1], [1e10, 1e10, 1], [1 + 1e-9, 1e5, 1]], dtype=torch.float64)
    value = divergence(p.requires_grad_(), torch.ones(3, dtype=torch.float64))
    require_finite(value, "the result")
    require(value.requires_grad, "the result has no gradient")
    require_finite(torch.autograd.grad(value.sum(), p)[0], "the gradient")


def symmetric_in_classes(divergence: Divergence) -> None:
    """Neither the order of the classes nor the other rows change a value."""
    p, q = _concentrations(2, 5, 4)
    value = divergence(p, q)
    require_close(divergence(p.roll(1, -1), q.roll(1, -1)), value, "another order of classes")
    require_close(divergence(p[:1], q[:1]), value[:1], "a row alone")


def gradient_matches(divergence: Divergence) -> None:
    """Training's `with_gradient` gives the same value, and that value's true slope."""
    p, q, step = 1 + _concentrations(6, 4), _concentrations(4), 1e-5
    with torch.inference_mode():
        value, gradient = divergence.with_gradient(p.clone(), q.clone())
    require_close(value, divergence(p, q), "with_gradient", 1e-3)
    slopes = [
        (divergence(p + d, q) - divergence(p - d, q)) / (2 * step) for d in step * torch.eye(4).double()
    ]
    require_close(gradient, torch.stack(slopes, -1), "the gradient", 1e-3)


def leaves_inputs_alone(divergence: Divergence) -> None:
    """Its inputs stay as they were."""
    require_untouched(divergence, *_concentrations(2, 5, 4))


CHECKS: list[Check] = [
    shapes,
    dtypes,
    zero_on_equal_inputs,
    never_negative,
    finite_at_extremes,
    symmetric_in_classes,
    gradient_matches,
    leaves_inputs_alone,
]
