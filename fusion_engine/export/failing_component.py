"""Finds which component keeps a model from being exported."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fusion_engine.basics.errors import PluginError
from fusion_engine.components import Component, Encoder, FilterModule, Head, Rule
from fusion_engine.data.views import ViewSpec
from fusion_engine.export.tracing import Traced, TracingError, largest_difference, trace
from fusion_engine.model.model import FusionModel
from fusion_engine.opinion import Opinion

# A module with the shape of its input.
Trial = tuple[nn.Module, tuple[int, ...]]


def refusal(component: Any, cause: object, view: str | None = None) -> PluginError:
    where = f' of view "{view}"' if view else ""
    return PluginError(
        f'The {component.kind} "{component.name}"{where} can\'t be exported: {cause}. Train with another '
        f"{component.kind}, or make this one use only ONNX's operators, and never branch on a value."
    )


def blame(model: FusionModel, error: TracingError) -> PluginError:
    """Return the error for a step that failed, naming the first component that also fails alone."""
    trials = list(_trials(model))
    # Each trial takes a second or more, and the built-ins are known to export.
    trials.sort(key=lambda trial: type(trial[0]).__module__.startswith("fusion_engine_plugins."))
    for component, build in trials:
        with torch.random.fork_rng([]):
            module, shape = build()
            probes = [(3 * torch.rand(shape),) for _ in range(4)]
        try:
            largest_difference(trace(module, probes[0], ["input"], ["output"]), module, probes)
        except TracingError as cause:
            return refusal(component, cause)
    suspects = ", ".join(dict.fromkeys(f'{component.kind} "{component.name}"' for component, _ in trials))
    return PluginError(f"The model can't be exported: {error}. The cause is one of: {suspects}.")


def _trials(model: FusionModel) -> Iterator[tuple[Component, Callable[[], Trial]]]:
    settings, classes = model.settings, model.classes
    yield settings.rule, partial(_rule, settings.rule, classes)
    if model.filter is not None and settings.filter is not None:
        yield settings.filter, partial(_filter, model.filter, classes)
    named = {learner.name: learner for learner in settings.learners}
    for name, module in zip(model.learner_names, model.learners, strict=True):
        if module is not model.network:
            yield named[name], partial(_learner, module, list(model.lineage.views.values()))
    if model.network is not None:
        yield settings.head, partial(_head, settings.head, classes)
        for spec, encoder, head, _ in model.network.branches:
            if head != settings.head:
                yield head, partial(_head, head, classes)
            if encoder is not None and len(spec.shape) == 1:
                yield encoder, partial(_encoder, encoder, spec)


def _learner(module: nn.Module, widths: list[int]) -> Trial:
    def voices(rows: Tensor) -> Tensor:
        return module(list(rows.split(widths, 1))).voices(torch.ones(len(widths), 1)).weight

    return Traced(voices, module), (1, sum(widths))


def _rule(rule: Rule, classes: int) -> Trial:
    return Traced(lambda weight: rule(Opinion(weight)).weight), (3, 1, classes)


def _filter(module: FilterModule, classes: int) -> Trial:
    def step(weight: Tensor) -> Tensor:
        return module.step(module.start(1), Opinion(weight), weight[:, 0])[1].weight

    return Traced(step, module), (1, classes)


def _head(head: Head, classes: int) -> Trial:
    return head.build(8, classes), (1, 8)


def _encoder(encoder: Encoder, spec: ViewSpec) -> Trial:
    module = encoder.build(spec)
    return Traced(module.features_of, module), (1, *spec.shape)
