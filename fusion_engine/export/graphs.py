"""A model's graphs: one for each costly encoder, and one step for all the rest."""

import warnings
from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fusion_engine.basics.errors import FusionWarning
from fusion_engine.components.usual import usually
from fusion_engine.export.failing_component import blame, refusal
from fusion_engine.export.shortening import for_usual_rows, shortened
from fusion_engine.export.tracing import Probes, Traced, TracingError, largest_difference, results_of, trace
from fusion_engine.export.trial_inputs import made_up_rows, readings_entry, step_probes
from fusion_engine.model.memory import Memory
from fusion_engine.model.model import FusionModel
from fusion_engine.opinion import Opinion
from fusion_engine.runtime.layout import GraphEntry, TensorEntry, view_field
from fusion_engine.trust.stack import Fusion

# A larger graph's time goes with its weights, so a second one would cost memory and gain little.
_MOST_BYTES_TWICE = 16 << 20


class Step(nn.Module):
    """One row, from the views' vectors to the answer. `entry` describes its inputs and outputs."""

    def __init__(self, model: FusionModel, widths: list[int]) -> None:
        super().__init__()
        self.model = model
        self.start = self.filter_start = torch.zeros(1, 1) if model.filter is None else model.filter.start(1)
        if model.filter is not None and model.trust.novelty is not None:
            self.start = torch.cat([self.filter_start.reshape(1, -1), torch.zeros(1, 1)], 1)
        self.readings = readings_entry(model, widths)

    @property
    def entry(self) -> GraphEntry:
        with torch.no_grad():
            parts, state = self._parts(torch.zeros(self.readings.shape), self.start)
        answer = TensorEntry.packed({name: part.numel() for name, part in parts.items()})
        return GraphEntry.of_step(
            self.readings, answer, TensorEntry(state.numpy().dtype.name, [*state.shape])
        )

    def forward(self, readings: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        parts, state = self._parts(readings, state)
        return torch.cat([part.reshape(1, -1).float() for part in parts.values()], 1), state

    def _parts(self, readings: Tensor, state: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        fields = self.readings.fields
        flags = [name in ("present", "observed") for name, at in fields.items() for _ in range(at["size"])]
        usually(readings, [1 if flag else -inf for flag in flags], [1 if flag else inf for flag in flags])
        given = dict(zip(fields, readings.split([at["size"] for at in fields.values()], -1), strict=True))
        vectors = [given[view_field(name)] for name in self.model.sources]
        fusion = self.model.fuse(vectors, given["present"].reshape(-1, 1))
        opinion, strangeness = fusion.fused, self.model.trust.strangeness(fusion, by_view=True)
        whole = strangeness[0]
        if self.model.filter is None:
            state = state.clone()
        else:
            state, opinion, whole = self._carried(state, fusion, whole, given["observed"], given["dt_s"])
        answer = self.model.trust.answer(opinion, fusion.usable, self.model.filter is not None, whole)
        parts = {
            "probability": answer["probability"],
            "prediction_set": answer["prediction_set"],
            "status": fusion.status,
            "uncertainty": answer["uncertainty"],
            "conflict": fusion.conflict,
            "abstain": answer["abstain"],
            "novelty": answer["novelty"],
            "strangeness": strangeness,
        }
        return parts, state

    def _carried(
        self, state: Tensor, fusion: Fusion, strangeness: Tensor, observed: Tensor, dt_s: Tensor
    ) -> tuple[Tensor, Opinion, Tensor]:
        """Step along the sequence. With a novelty, the state is the filter's and then a running mean."""
        filtering, novelty = self.model.filter, self.model.trust.novelty
        assert filtering is not None
        opinion = Opinion(fusion.fused.weight * observed)
        if novelty is None:
            return *filtering.step(state, opinion, dt_s.reshape(1)), strangeness
        own = state[:, :-1].reshape(self.filter_start.shape).to(self.filter_start.dtype)
        own, opinion = filtering.step(own, opinion, dt_s.reshape(1))
        heard = observed.reshape(1) * fusion.usable.amax(0).sign()
        mean, strangeness = novelty.step(state[:, -1].float(), strangeness, heard)
        return torch.cat([own.reshape(1, -1), mean.reshape(1, 1)], 1), opinion, strangeness


class Made(NamedTuple):
    """A graph, any shorter one for usual rows, and their largest difference from torch."""

    graph: bytes
    usual: bytes | None
    difference: float


def encoder_graph(model: FusionModel, name: str) -> tuple[Made, int]:
    """Return the graph from a stored row to its vector, and the vector's width."""
    module, embedder = Traced(partial(model.embed, name), model), model.embedding[name]
    probes = [(row,) for row in made_up_rows(model.specs[name], embedder.takes_any_length)]
    try:
        graph = trace(module, probes[0], ["row"], ["vector"], embedder.takes_any_length)
        made = Made(graph, None, largest_difference(graph, module, probes))
    except TracingError as error:
        raise refusal(embedder.encoder, error, name) from error
    if embedder.filling is not None:
        made = _with_shorter(made, f'The graph of "{name}"', module, probes)
    with torch.no_grad():
        return made, module(*probes[0]).shape[1]


def step_graph(
    model: FusionModel, widths: list[int], memory: Memory | None = None
) -> tuple[Made, GraphEntry, Tensor]:
    """Return the step's graph, its description, and the filter's first state."""
    step = Step(model, widths).eval()
    probes, state, entry = [], step.start, step.entry
    at = entry.outputs["answer"].slices()
    with torch.no_grad():
        for readings in step_probes(model, widths, memory):
            probes.append((readings, state))
            state = step(readings, state)[1]

    def smooth(outputs: list[np.ndarray]) -> np.ndarray:
        """Sets, statuses and abstention come from thresholds, which rounding may tip either way.

        Conflict, strangeness and the state magnify rounding more, and get ten times the room.
        """
        (answer,), state = outputs[:2]
        plain = [answer[at["probability"]], answer[at["uncertainty"]]]
        rough = [answer[at["conflict"]], np.arcsinh(answer[at["strangeness"]]), np.arcsinh(state.ravel())]
        return np.concatenate([*plain, *(values / 10 for values in rough)])

    try:
        graph = trace(step, probes[0], list(entry.inputs), list(entry.outputs))
        made = Made(graph, None, largest_difference(graph, step, probes, smooth))
    except TracingError as error:
        raise blame(model, error) from error
    return _with_shorter(made, "The step's graph", step, probes, smooth), entry, step.start


def _with_shorter(made: Made, what: str, module: nn.Module, probes: Probes, *compared: Any) -> Made:
    """Return the graph shortened, with one for usual rows if any of the probes is usual."""
    try:
        short = shortened(made.graph)
        usual = for_usual_rows(made.graph) if len(made.graph) <= _MOST_BYTES_TWICE else None
        differences = [largest_difference(short, module, probes, *compared)]
        if usual and (taken := _usual_among(usual, probes)):
            return Made(short, usual, max(*differences, largest_difference(usual, module, taken, *compared)))
        return Made(short, None, *differences)
    except Exception as error:  # Shortening only saves time, so it is never a reason to refuse a plugin.
        message = f"{what} could not be shortened ({error}). It gives the same answers, more slowly."
        warnings.warn(message, FusionWarning, stacklevel=4)
        return made


def _usual_among(graph: bytes, probes: Probes) -> Probes:
    results = results_of(graph, probes)
    return [probe for probe, (*_, unusual) in zip(probes, results, strict=True) if unusual.item() == 0]
