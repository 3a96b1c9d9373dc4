"""What a loss promises."""

from dataclasses import replace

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
from fusion_engine.components.loss import Loss, TrainingStep
from fusion_engine.components.registry import create
from fusion_engine.opinion import Opinion

_WIDTH = 8


def _step(weight: Tensor, present: Tensor | None = None, features: Tensor | None = None) -> TrainingStep:
    """Return a step with a pseudo-view, for the views' weights (V, B, K)."""
    views, samples, classes = weight.shape
    present = torch.ones(views, samples) if present is None else present
    shown, divergence = weight * present.unsqueeze(-1), create("divergence", "kl")
    together = (present.sum(0) > 1).float()
    pseudo_view = shown.mean(0) * together.unsqueeze(-1)
    return TrainingStep(
        views=Opinion(weight),
        features=list(torch.randn(views, samples, _WIDTH) if features is None else features),
        present=present,
        fused=Opinion(shown.sum(0) + pseudo_view),
        fused_present=present.amax(0),
        pseudo_view=Opinion(pseudo_view),
        pseudo_present=together,
        targets=torch.arange(samples) % classes,
        balance=torch.ones(samples),
        progress=torch.tensor(0.5),
        strength=torch.tensor(0.1),
        prior=torch.ones(classes, dtype=torch.float64),
        divergence=divergence,
        view_divergences=[divergence] * views,
    )


def shapes(loss: Loss) -> None:
    """A step gives one finite value for each sample, shape (B,), with or without a pseudo-view."""
    for shape in [(1, 4, 2), (3, 3, 3), (2, 1, 5)]:
        step = _step(3 * torch.rand(shape))
        for each in (step, replace(step, pseudo_view=None, pseudo_present=None)):
            require_shape(value := loss(each), shape[1:2], f"the loss of opinions {shape}")
            require_finite(value, f"the loss of opinions {shape}")


def ignores_absent_views(loss: Loss) -> None:
    """The opinion and the features of a view that is not present change nothing."""
    present = torch.tensor([[1.0, 1, 0, 0, 1, 1], [1, 0, 1, 0, 1, 0], [1, 1, 1, 1, 0, 0]])
    weight, features, absent = 3 * torch.rand(3, 6, 4), torch.randn(3, 6, _WIDTH), 1 - present.unsqueeze(-1)
    values = []
    for change in (0, 1):
        torch.default_generator.manual_seed(1)  # for a loss that draws numbers itself
        other = weight + change * absent * torch.rand(3, 6, 4), features + change * absent
        values.append(loss(_step(other[0], present, other[1])))
    require_close(values[1], values[0], "changing the absent views (multiply by step.present)")


def prefers_the_truth(loss: Loss) -> None:
    """Evidence for the true class costs less than the same evidence for a wrong one."""
    right, features = 0.1 + 3 * torch.eye(4).repeat(2, 2, 1), torch.randn(2, 8, _WIDTH)
    good, bad = (loss(_step(weight, None, features)).mean() for weight in (right, right.roll(1, -1)))
    require(good < bad, f"the true class costs {good:.3g}, and a wrong one {bad:.3g}")


def finite_at_extremes(loss: Loss) -> None:
    """Values and gradients are finite under total conflict, total agreement and no evidence at all."""
    evidence = torch.tensor([[[1e8, 0], [1e10, 0], [0, 0], [3, 1]], [[0, 1e8], [1e10, 0], [0, 0], [0, 0]]])
    weight = Opinion.from_evidence(evidence).weight.requires_grad_()
    for progress in (0.0, 1.0):
        value = loss(replace(_step(weight), progress=torch.tensor(progress)))
        require_finite(value, "the result")
        require(value.requires_grad, "the result has no gradient")
        require_finite(torch.autograd.grad(value.sum(), weight)[0], "the gradient")


def leaves_inputs_alone(loss: Loss) -> None:
    """The step's tensors stay as they were."""
    inputs = 3 * torch.rand(3, 6, 4), torch.ones(3, 6), torch.randn(3, 6, _WIDTH)
    require_untouched(lambda *given: loss(_step(*given)), *inputs)


CHECKS: list[Check] = [
    shapes,
    ignores_absent_views,
    prefers_the_truth,
    finite_at_extremes,
    leaves_inputs_alone,
]
