"""A model's graphs: one for each costly encoder, and one step for all the rest."""

import warnings
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fusion_engine.basics.errors import FusionWarning
from fusion_engine.export.failing_component import blame, refusal
from fusion_engine.export.made_up_inputs import made_up_rows, readings_entry, step_probes
from fusion_engine.export.shortening import shortened
from fusion_engine.export.tracing import Traced, TracingError, largest_difference, trace
from fusion_engine.model.model import FusionModel
from fusion_engine.opinion import Opinion
from fusion_engine.runtime.layout import GraphEntry, TensorEntry, view_field
from fusion_engine.trust.stack import Fusion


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


def encoder_graph(model: FusionModel, name: str) -> tuple[bytes, int, float]:
    """Return the graph from a stored row to its vector, the vector's width, and the difference from torch."""
    module = Traced(partial(model.embed, name), model)
    any_length = model.embedding[name].takes_any_length
    probes = [(row,) for row in made_up_rows(model.specs[name], any_length)]
    try:
        graph = trace(module, probes[0], ["row"], ["vector"], any_length)
        difference = largest_difference(graph, module, probes)
    except TracingError as error:
        raise refusal(model.embedding[name].encoder, error, name) from error
    with torch.no_grad():
        return graph, module(*probes[0]).shape[1], difference


def step_graph(model: FusionModel, widths: list[int]) -> tuple[bytes, GraphEntry, Tensor, float]:
    """Return the step's graph, its description, the filter's first state, and the difference from torch."""
    step = Step(model, widths).eval()
    probes, state, entry = [], step.start, step.entry
    at = entry.outputs["answer"].slices()
    with torch.no_grad():
        for readings in step_probes(model, widths):
            probes.append((readings, state))
            state = step(readings, state)[1]

    def smooth(outputs: list[np.ndarray]) -> np.ndarray:
        """Sets, statuses and abstention come from thresholds, which rounding may tip either way.

        Conflict, strangeness and the state magnify rounding more, and get ten times the room.
        """
        (answer,), state = outputs
        plain = [answer[at["probability"]], answer[at["uncertainty"]]]
        rough = [answer[at["conflict"]], np.arcsinh(answer[at["strangeness"]]), np.arcsinh(state.ravel())]
        return np.concatenate([*plain, *(values / 10 for values in rough)])

    try:
        graph = trace(step, probes[0], list(entry.inputs), list(entry.outputs))
        difference = largest_difference(graph, step, probes, smooth)
    except TracingError as error:
        raise blame(model, error) from error
    try:
        short = shortened(graph)
        return short, entry, step.start, largest_difference(short, step, probes, smooth)
    except Exception as error:  # Shortening only saves time, so it is never a reason to refuse a plugin.
        message = (
            f"The step's graph could not be shortened ({error}). It gives the same answers, more slowly."
        )
        warnings.warn(message, FusionWarning, stacklevel=3)
        return graph, entry, step.start, difference
