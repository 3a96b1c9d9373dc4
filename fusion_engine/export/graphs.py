"""A model's graphs: one for each costly encoder, and one step for all the rest."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fusion_engine.export.blame import blame, refusal
from fusion_engine.export.probes import made_up_rows, step_probes
from fusion_engine.export.shortening import shortened
from fusion_engine.export.tracing import Traced, TracingError, largest_difference, trace
from fusion_engine.learning.model import FusionModel
from fusion_engine.opinion import Opinion


class Step(nn.Module):
    """One row, from the views' vectors to the answer, in the layout that `runtime.graphs` describes."""

    def __init__(self, model: FusionModel, widths: list[int]) -> None:
        super().__init__()
        self.model, self.sizes = model, [*widths, len(widths), 1, 1]
        self.start = torch.zeros(1, 1) if model.filter is None else model.filter.start(1)

    def forward(self, readings: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        *vectors, present, dt_s, counts = readings.split(self.sizes, -1)
        judged = self.model.judge(vectors, present.reshape(-1, 1))
        opinion = judged.fused
        if self.model.filter is None:
            state = state.clone()
        else:
            state, opinion = self.model.filter.step(state, Opinion(opinion.weight * counts), dt_s.reshape(1))
        answer = self.model.answer(opinion, judged.usable, self.model.filter is not None)
        marks = (answer.prediction_set, judged.status, answer.uncertainty, judged.conflict, answer.abstain)
        return torch.cat([part.reshape(1, -1).float() for part in (answer.probability, *marks)], 1), state


def encoder_graph(model: FusionModel, name: str) -> tuple[bytes, int, float]:
    """Return the graph from a stored row to its vector, the vector's width, and the difference from torch."""
    module = Traced(partial(model.describe, name), model)
    probes = [(row,) for row in made_up_rows(model.specs[name])]
    try:
        graph = trace(module, probes[0], ["row"], ["vector"])
        difference = largest_difference(graph, module, probes)
    except TracingError as error:
        raise refusal((model.settings.views or {})[name].encoder, error, name) from error
    with torch.no_grad():
        return graph, module(*probes[0]).shape[1], difference


def step_graph(model: FusionModel, widths: list[int]) -> tuple[bytes, Tensor, float]:
    """Return the step's graph, the filter's first state, and the difference from torch."""
    step = Step(model, widths).eval()
    probes, state = [], step.start
    with torch.no_grad():
        for readings in step_probes(model, widths):
            probes.append((readings, state))
            state = step(readings, state)[1]

    def smooth(outputs: list[np.ndarray]) -> np.ndarray:
        """Sets, statuses and abstention come from thresholds, which rounding may tip either way.

        Conflict and the state magnify rounding more than probabilities do, and get ten times the room.
        """
        (answer,), state = outputs
        return np.concatenate(
            [answer[: model.classes], answer[-3:-1] / [1, 10], np.arcsinh(state.ravel()) / 10]
        )

    try:
        graph = trace(step, probes[0], ["readings", "state"], ["answer", "next_state"])
        difference = largest_difference(graph, step, probes, smooth)
    except TracingError as error:
        raise blame(model, error) from error
    try:
        short = shortened(graph)
        return short, step.start, largest_difference(short, step, probes, smooth)
    except Exception:  # Shortening only saves time, so it is never a reason to refuse a plugin.
        return graph, step.start, difference
