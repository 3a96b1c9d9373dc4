"""What the built-in filters share: a memory of the last readings that fades to "don't know"."""

from abc import abstractmethod

import torch
from pydantic import Field
from torch import Tensor

from fusion_engine.basics.errors import DataError
from fusion_engine.components import Filter, FilterModule, Timeline
from fusion_engine.components.usual import guarded, usually
from fusion_engine.opinion import Opinion
from fusion_engine_plugins.filters.trials import RECOVERY_ALLOWANCE, HeldOut, Trial, is_worse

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
        description="Over this time after a change of class, a fitted filter stays within a point of the "
        "unfiltered accuracy.",
    )


class FadingModule(FilterModule):
    """The state (B, M + 1) is the memory as the last reading left it, and the seconds since then.

    A step without a reading only ages the state, so forecasts never change what a later reading does.

    period_s: the usual time between readings, or 0 before `fit`.
    """

    decay_s: Tensor
    period_s: Tensor
    blank: Tensor

    def __init__(self, options: FadingFilter, classes: int, memory: list[float]) -> None:
        super().__init__()
        self.options = options
        self.classes = classes
        self.register_buffer("decay_s", torch.tensor(options.decay_s or options.recovery_s / 2))
        self.register_buffer("period_s", torch.tensor(0.0))
        self.register_buffer("blank", torch.tensor([*memory, FOREVER_S]), persistent=False)

    @abstractmethod
    def advance(self, memory: Tensor, reading: Tensor, present: Tensor, age_s: Tensor) -> Tensor:
        """Return the new memory, which starts with the filtered masses, given a reading's (..., K + 1)."""

    @abstractmethod
    def adjust(self, held_out: HeldOut) -> None:
        """Learn whatever is particular to this filter."""

    @torch.no_grad()
    def fit(self, opinions: Opinion, targets: Tensor, timeline: Timeline) -> None:
        """Learn from held-out sequences. A row whose target is negative is filtered but not scored."""
        held_out = HeldOut(self.read(opinions), targets, timeline, self.options.recovery_s)
        self.decay_s.fill_(self.options.decay_s or held_out.lasting_s)
        self.period_s.fill_(held_out.period_s)
        self.adjust(held_out)

    def start(self, sequences: int) -> Tensor:
        return self.blank.repeat(sequences, 1)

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
        memory, reading, present, age_s = self.unpack(state, reading, dt_s)
        updated = self.advance(memory, reading, present, age_s)
        state = torch.cat([torch.where(present, updated, memory), torch.where(present, 0.0, age_s)], -1)
        return state, updated[..., : self.classes + 1]

    def unpack(self, state: Tensor, reading: Tensor, dt_s: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the arguments of `advance`. Time never runs backwards."""
        gap_s = guarded(dt_s, INSTANT_S).view(-1, *[1] * (state.ndim - 1))
        age_s = (state[..., -1:] + gap_s).clamp_max(FOREVER_S)
        return state[..., :-1], reading, usually(reading[..., -1:], most=0.9999) < 1, age_s

    def decay(self, present: Tensor, age_s: Tensor) -> Tensor:
        """Return the share of the memory that outlives its age.

        A reading that comes on time finds it whole, since the tuning already covers the usual wait.
        """
        return torch.exp(-torch.where(present, (age_s - self.period_s).relu(), age_s) / self.decay_s)

    def probability(self, masses: Tensor) -> Tensor:
        return masses[..., :-1] + masses[..., -1:] / self.classes


class TunedModule(FadingModule):
    """A filter that takes the best tuning that is no worse than no filter, as recorded or after a splice.

    tuning: (P,). While C candidates are tried at once it is (C, P), and states gain that axis too.
    """

    tuning: Tensor

    def __init__(self, options: FadingFilter, classes: int, memory: list[float], tuning: list[float]) -> None:
        super().__init__(options, classes, memory)
        self.register_buffer("tuning", torch.tensor(tuning))

    @abstractmethod
    def learn(self, held_out: HeldOut) -> list[tuple[float, ...]]:
        """Learn what needs no trial, and return the tunings to try. The first passes readings through."""

    def adjust(self, held_out: HeldOut) -> None:
        candidates = self.tuning = self.tuning.new_tensor(self.learn(held_out))
        best = self._best(held_out.recorded, held_out.spliced) if len(candidates) > 1 else 0
        self.tuning, whole = candidates[best].clone(), held_out.whole
        # The trials saw only pieces of the sequences, and no smoothing.
        opinions = as_opinion(whole.readings)
        if best and is_worse(self.run(opinions, whole.timeline), opinions, whole.targets):
            self.tuning = candidates[0].clone()

    def _best(self, recorded: Trial, spliced: Trial) -> int:
        both = self._try(Trial.joined([recorded, spliced]))
        belief, after_splices = both.tensor_split([len(recorded.targets)])
        accuracy, recovery = recorded.accuracy(belief), spliced.accuracy(after_splices)
        # It may give up some accuracy after a change, but never more than it gains. The best of many
        # candidates does worse on new runs than here, so it gets only half of the allowance.
        allowance = (accuracy - accuracy[0]).clamp_max(RECOVERY_ALLOWANCE / 2)
        harmless = (allowance >= 0) & (recovery >= recovery[0] - allowance)
        return int(torch.where(harmless, recorded.merit(belief), -1).argmax())

    @torch.inference_mode()
    def _try(self, trial: Trial) -> Tensor:
        """Return every candidate's filtered belief, (N, C, K)."""
        state = self.blank.repeat(len(trial.timeline.lengths), len(self.tuning), 1)
        return trial.timeline.scan(self.carry, state, trial.readings.unsqueeze(1))[..., :-1]


def as_opinion(masses: Tensor) -> Opinion:
    return Opinion.from_belief(masses[..., :-1], masses[..., -1])
