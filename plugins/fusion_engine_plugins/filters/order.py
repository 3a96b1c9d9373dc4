"""Weighs each reading by the classes that came before it, where classes follow an order."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fusion_engine.components import FilterModule, Timeline
from fusion_engine.opinion import Opinion
from fusion_engine_plugins.filters.fading import FadingFilter, FadingModule
from fusion_engine_plugins.filters.trials import RECOVERY_ALLOWANCE, HeldOut, Trial, is_worse

# The share of each running mean that outlasts a reading.
_RETENTIONS = (0.0, 0.6, 0.9)
_FEWEST_CHANGES_PER_CLASS = 5
# The say of the recorded, restarted, spliced and prolonged trials. With the first alone, order is law.
_SAY = (1.0, 0.5, 0.1, 0.05)
_RIDGE = 0.05


class OrderModule(FadingModule):
    """Its memory is the reweighed masses, and a short, a middle and a long running mean of the readings.

    factors: (7 K + 1, K) maps the reading's log-probability, those means, their roots and a constant to the
    logarithm of a factor for each belief. At zero it changes nothing. The uncertainty is never changed.
    """

    retention: Tensor
    factors: Tensor

    def __init__(self, options: FadingFilter, classes: int) -> None:
        retention = torch.tensor(_RETENTIONS).repeat_interleave(classes)
        super().__init__(options, classes, [0.0] * (classes + 1 + len(retention)))
        self.register_buffer("retention", retention, persistent=False)
        self.register_buffer("factors", torch.zeros(classes + 2 * len(retention) + 1, classes))

    def advance(self, memory: Tensor, reading: Tensor, present: Tensor, age_s: Tensor) -> Tensor:
        clues, means = self._clues(memory, reading, present, age_s)
        belief = reading[:, :-1]
        weighed = belief * (clues @ self.factors.to(clues.dtype)).clamp(-30, 30).exp()
        weighed = weighed * (belief.sum(-1, keepdim=True) / weighed.sum(-1, keepdim=True).clamp_min(1e-30))
        return torch.cat([weighed, reading[:, -1:], means], -1)

    def adjust(self, held_out: HeldOut) -> None:
        """Fit the factors, if they clearly help unseen sequences, and do no harm where the order breaks."""
        self.factors.zero_()
        if held_out.changes < _FEWEST_CHANGES_PER_CLASS * self.classes:
            return
        trials = held_out.recorded, held_out.restarted, held_out.spliced, held_out.prolonged
        clues, truth, odd = self._examples(Trial.joined(trials))
        sizes = [int((trial.targets >= 0).sum()) for trial in trials]
        say = torch.cat(
            [clues.new_full((n,), s * sizes[0] / max(n, 1)) for n, s in zip(sizes, _SAY, strict=True)]
        )
        gained = torch.empty_like(say)
        for taught in (odd, ~odd):
            factors = _regression(clues[taught], truth[taught], say[taught], self.classes)
            gained[~taught] = _gained(clues[~taught], truth[~taught], factors)
        recorded, *broken = gained.split(sizes)
        clearly_helps = recorded.sum() > 2 * recorded.abs().sum().sqrt()  # McNemar's test
        if clearly_helps and all(rows.mean() >= -RECOVERY_ALLOWANCE for rows in broken):
            self.factors.copy_(_regression(clues, truth, say, self.classes))

    def _clues(
        self, memory: Tensor, reading: Tensor, present: Tensor, age_s: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return what the factors act on, (B, 7 K + 1), and the running means after this reading."""
        probability = self.probability(reading)
        past = memory[:, self.classes + 1 :] * self.decay(present, age_s)
        clues = torch.cat([probability.clamp_min(1e-6).log(), past, past.sqrt(), torch.ones_like(age_s)], -1)
        return clues, self.retention * past + (1 - self.retention) * probability.repeat(1, len(_RETENTIONS))

    def _examples(self, trial: Trial) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scored rows' clues and targets, and which half each is in."""

        def record(state: Tensor, reading: Tensor, dt_s: Tensor) -> tuple[Tensor, Tensor]:
            return self.carry(state, reading, dt_s)[0], self._clues(*self.unpack(state, reading, dt_s))[0]

        timeline, scored = trial.timeline, trial.targets >= 0
        clues = timeline.scan(record, self.start(len(timeline.lengths)), trial.readings)
        return clues[scored].to(self.factors), trial.targets[scored], trial.odd[scored]


def _scores(clues: Tensor, factors: Tensor) -> Tensor:
    return clues[:, : factors.shape[1]] + clues @ factors


def _gained(clues: Tensor, truth: Tensor, factors: Tensor) -> Tensor:
    """Return 1 for each row that the factors put right, -1 for each that they spoil, else 0."""
    after, before = ((_scores(clues, f).argmax(-1) == truth).float() for f in (factors, 0 * factors))
    return after - before


def _regression(clues: Tensor, truth: Tensor, say: Tensor, classes: int) -> Tensor:
    """Return the factors of greatest penalised likelihood."""
    # The clues are strongly correlated, and L-BFGS needs few steps once they aren't.
    spread = (clues.double().T * say) @ clues.double() / 20  # a twentieth is a typical p (1 - p)
    spread.diagonal().add_(_RIDGE)
    basis = torch.linalg.cholesky(spread).inverse().T.to(clues)
    free = clues.new_zeros(len(basis), classes, requires_grad=True)
    optimiser = torch.optim.LBFGS([free], max_iter=25, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        factors = basis @ free
        surprise = cross_entropy(_scores(clues, factors).T[None], truth[None], reduction="none")
        loss = (say * surprise).sum() + _RIDGE / 2 * factors.square().sum()
        loss.backward()
        return loss

    optimiser.step(closure)
    return basis @ free.detach()


class Ordered(FilterModule):
    """A filter whose readings first pass an `OrderModule`, which costs nothing where it found no order."""

    def __init__(self, order: OrderModule, main: FadingModule) -> None:
        super().__init__()
        self.order, self.main, self.causal = order, main, main.causal
        self.has_order = False  # a plain flag, since an exported step can't branch on a tensor
        self.register_load_state_dict_post_hook(Ordered._note_order)

    def fit(self, opinions: Opinion, targets: Tensor, timeline: Timeline) -> None:
        self.order.fit(opinions, targets, timeline)
        self._note_order()
        weighed = self._weighed(opinions, timeline)
        if is_worse(weighed, opinions, targets):
            self.order.factors.zero_()
            self.has_order, weighed = False, opinions
        self.main.fit(weighed, targets, timeline)

    def start(self, sequences: int) -> Tensor:
        state = self.main.start(sequences)
        return torch.cat([state, self.order.start(sequences)], -1) if self.has_order else state

    def step(self, state: Tensor, opinion: Opinion, dt_s: Tensor) -> tuple[Tensor, Opinion]:
        if not self.has_order:
            return self.main.step(state, opinion, dt_s)
        width = len(self.main.blank)
        order_state, opinion = self.order.step(state[:, width:], opinion, dt_s)
        state, opinion = self.main.step(state[:, :width], opinion, dt_s)
        return torch.cat([state, order_state], -1), opinion

    def run(self, opinions: Opinion, timeline: Timeline) -> Opinion:
        return self.main.run(self._weighed(opinions, timeline), timeline)

    def _weighed(self, opinions: Opinion, timeline: Timeline) -> Opinion:
        return self.order.run(opinions, timeline) if self.has_order else opinions

    def _note_order(self, *_: Any) -> None:
        self.has_order = bool(self.order.factors.any())
