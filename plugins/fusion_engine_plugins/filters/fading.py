"""What the built-in filters share: a memory of the last readings that fades to "don't know"."""

from abc import abstractmethod

import torch
from pydantic import Field
from torch import Tensor

from fusion_engine.basics.errors import DataError
from fusion_engine.components import Filter, FilterModule, Timeline
from fusion_engine.opinion import Opinion
from fusion_engine_plugins.filters.trials import HeldOut

INSTANT_S = 1e-9  # rows that share a stamp still differ, to a filter that passes readings through
FOREVER_S = 1e12


class FadingFilter(Filter):
    """The options that every built-in filter has."""

    decay_s: float | None = Field(
        None,
        gt=0,
        le=1e9,
        description="Without readings, belief falls by a factor of e in this time; by default the time "
        "that a class lasts in the held-out sequences, up to half of recovery_s.",
    )
    recovery_s: float = Field(
        30.0,
        gt=0,
        le=1e9,
        description="Over this time after a change of class, a fitted filter must be right as often as the "
        "unfiltered model.",
    )


class FadingModule(FilterModule):
    """The state (B, M + 1) is the memory as the last reading left it, and the seconds since then.

    A step without a reading only ages the state, so forecasts never change what a later reading does.

    tuning: (P,) the numbers that `fit` chooses. While it tries C candidates at once it is (C, P), and
    states gain that axis too. period_s: the usual time between readings, or 0 before `fit`.
    """

    tuning: Tensor
    decay_s: Tensor
    period_s: Tensor
    blank: Tensor

    def __init__(self, options: FadingFilter, classes: int, memory: list[float], tuning: list[float]) -> None:
        super().__init__()
        self.options = options
        self.classes = classes
        self.register_buffer("tuning", torch.tensor(tuning))
        self.register_buffer("decay_s", torch.tensor(options.decay_s or options.recovery_s / 2))
        self.register_buffer("period_s", torch.tensor(0.0))
        self.register_buffer("blank", torch.tensor([*memory, FOREVER_S]), persistent=False)

    @abstractmethod
    def advance(self, memory: Tensor, reading: Tensor, present: Tensor, age_s: Tensor) -> Tensor:
        """Return the new memory, which starts with the filtered masses, given a reading's (..., K + 1)."""

    @abstractmethod
    def learn(self, held_out: HeldOut) -> list[tuple[float, ...]]:
        """Learn what needs no trial, and return the tunings to try. The first passes readings through."""

    def start(self, sequences: int) -> Tensor:
        return self.blank.repeat(sequences, *self.tuning.shape[:-1], 1)

    def step(self, state: Tensor, opinion: Opinion, dt_s: Tensor) -> tuple[Tensor, Opinion]:
        expected = [(state.shape[0], self.classes), (state.shape[0],)]
        if (found := [tuple(opinion.weight.shape), tuple(dt_s.shape)]) != expected:
            raise DataError(f"For this state, the opinion and dt_s need the shapes {expected}, not {found}.")
        state, masses = self.carry(state, opinion.masses, dt_s)
        return state, as_opinion(masses)

    def run(self, opinions: Opinion, timeline: Timeline) -> Opinion:
        return as_opinion(timeline.scan(self.carry, self.start(len(timeline.lengths)), self.read(opinions)))

    def read(self, opinions: Opinion) -> Tensor:
        """Return the masses (N, K + 1) of opinions that must be (N, K)."""
        if opinions.weight.shape[1:] != (self.classes,):
            shape = tuple(opinions.weight.shape)
            raise DataError(f"This filter needs opinions of shape (rows, {self.classes}), not {shape}.")
        return opinions.masses

    def carry(self, state: Tensor, reading: Tensor, dt_s: Tensor) -> tuple[Tensor, Tensor]:
        """Return the new state and the filtered masses: `step`, without the conversions to opinions."""
        memory, age_s = state[..., :-1], self.aged(state, dt_s)
        present = reading[..., -1:] < 1
        updated = self.advance(memory, reading, present, age_s)
        state = torch.cat([torch.where(present, updated, memory), torch.where(present, 0.0, age_s)], -1)
        return state, updated[..., : self.classes + 1]

    def aged(self, state: Tensor, dt_s: Tensor) -> Tensor:
        """Return the seconds since the last reading, (B, ..., 1). Time never runs backwards."""
        gap_s = dt_s.clamp_min(INSTANT_S).view(-1, *[1] * self.tuning.ndim)
        return (state[..., -1:] + gap_s).clamp_max(FOREVER_S)

    def decay(self, present: Tensor, age_s: Tensor) -> Tensor:
        """Return the share of the memory that outlives its age.

        A reading that comes on time finds it whole, since the tuning already covers the usual wait.
        """
        return torch.exp(-torch.where(present, (age_s - self.period_s).relu(), age_s) / self.decay_s)

    @torch.no_grad()
    def fit(self, opinions: Opinion, targets: Tensor, timeline: Timeline) -> None:
        """Take the best tuning that is no worse than no filter, on these sequences or after a splice.

        A row whose target is negative is filtered but not scored.
        """
        held_out = HeldOut(self.read(opinions), targets, timeline, self.options.recovery_s)
        self.decay_s.fill_(self.options.decay_s or held_out.persistence_s())
        self.period_s.fill_(held_out.period_s)
        candidates = self.tuning.new_tensor(self.learn(held_out))
        if len(candidates) > 1:
            self.tuning = candidates
            self.tuning = candidates[held_out.best(self._try)].clone()
            # The trials saw only pieces of the sequences, and no smoothing.
            if not held_out.is_harmed_by(self.run(opinions, timeline)):
                return
        self.tuning = candidates[0].clone()

    def _try(self, readings: Tensor, timeline: Timeline) -> Tensor:
        """Return every candidate's filtered masses, (N, C, K + 1)."""
        return timeline.scan(self.carry, self.start(len(timeline.lengths)), readings.unsqueeze(1))


def as_opinion(masses: Tensor) -> Opinion:
    return Opinion.from_belief(masses[..., :-1], masses[..., -1])
