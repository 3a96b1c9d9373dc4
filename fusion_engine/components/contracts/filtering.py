"""What a filter promises."""

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components.contracts.requiring import (
    Check,
    Inapplicable,
    require_close,
    require_finite,
    require_opinion,
    require_saved,
    require_shape,
    require_trace,
    require_untouched,
)
from fusion_engine.components.filter import Filter, FilterModule
from fusion_engine.components.timeline import Timeline
from fusion_engine.opinion import Opinion

_CLASSES, _SEQUENCES, _STEPS = 3, 4, 12
_TIMELINE = Timeline.of(np.repeat(np.arange(_SEQUENCES), _STEPS))


def _fitted(component: Filter) -> tuple[FilterModule, Opinion]:
    """Return a filter fitted on noisy opinions, of a class that changes every eight rows."""
    targets = torch.arange(_SEQUENCES * _STEPS) // 8 % _CLASSES
    opinions = Opinion(torch.eye(_CLASSES)[targets] + 2 * torch.rand(len(targets), _CLASSES))
    module = component.build(_CLASSES).eval()
    module.fit(opinions, targets, _TIMELINE)
    return module, opinions


def _stepping(component: Filter) -> tuple[FilterModule, Opinion]:
    module, opinions = _fitted(component)
    if not module.causal:
        raise Inapplicable
    return module, opinions


def shapes(component: Filter) -> None:
    """`run` gives a valid opinion for each row, and each sequence is filtered by itself."""
    module, opinions = _fitted(component)
    require_opinion(filtered := module.run(opinions, _TIMELINE), tuple(opinions.weight.shape), "the result")
    alone = module.run(opinions[-_STEPS:], Timeline.of(np.zeros(_STEPS, int)))
    require_close(alone.masses, filtered[-_STEPS:].masses, "a sequence alone")


def steps_as_it_runs(component: Filter) -> None:
    """Stepping row by row, as a robot does, keeps the state's shape and gives what `run` gives."""
    module, opinions = _stepping(component)
    wanted, state = module.run(opinions, _TIMELINE), module.start(1)
    shape = (1, *state.shape[1:])
    for row in range(_STEPS):
        state, filtered = module.step(state, opinions[row : row + 1], torch.tensor([min(row, 1.0)]))
        require_shape(state, shape, "the state")
        require_close(filtered.masses, wanted[row : row + 1].masses, f"step {row + 1}")


def pure(component: Filter) -> None:
    """`step` changes neither its inputs nor the module, since a forecast steps on a copy."""
    module, opinions = _stepping(component)

    def step(state: Tensor, weight: Tensor, dt_s: Tensor) -> Tensor:
        return module.step(state, Opinion(weight), dt_s)[1].masses

    inputs = (
        module.step(module.start(2), opinions[:2], torch.ones(2))[0],
        opinions.weight[8:10],
        torch.ones(2),
    )
    require_untouched(step, *inputs)
    require_close(step(*inputs), step(*inputs), "the same step again", 0)


def finite_at_extremes(component: Filter) -> None:
    """State and opinion stay valid through absent and very sure readings, and gaps from 0 to 1e6 s."""
    module, _ = _stepping(component)
    state = module.start(3)
    for evidence in ([0.0, 0, 0], [1e20, 0, 0], [0, 1e20, 0], [0.0, 0, 0], [1.0, 1, 1]):
        opinion = Opinion.from_evidence(torch.tensor([evidence] * 3))
        state, filtered = module.step(state, opinion, torch.tensor([0, 0.1, 1e6]))
        require_opinion(filtered, (3, _CLASSES), f"the opinion after evidence {evidence}")
        require_finite(state, f"the state after evidence {evidence}")


def saves(component: Filter) -> None:
    """Its state_dict holds all that `fit` learned (use buffers), and it pickles."""
    module, opinions = _fitted(component)
    require_saved(module, component.build(_CLASSES), lambda copy: copy.run(opinions, _TIMELINE).masses)


def exports(component: Filter) -> None:
    """`step` never branches on a tensor's value, so that it can be exported."""
    module, opinions = _stepping(component)
    inputs = module.start(1), opinions.weight[:1], torch.ones(1)
    require_trace(lambda state, w, dt_s: module.step(state, Opinion(w), dt_s)[1].weight, module, *inputs)


CHECKS: list[Check] = [shapes, steps_as_it_runs, pure, finite_at_extremes, saves, exports]
