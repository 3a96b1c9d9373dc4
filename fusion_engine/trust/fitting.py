"""What networks make of rows that they never saw, and the stages that are fitted on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.components import Timeline
from fusion_engine.data.batches import Batches
from fusion_engine.data.dataset import Dataset
from fusion_engine.training import ranks
from fusion_engine.trust.calibration import Calibration, patterns_of
from fusion_engine.model.filling import Filled
from fusion_engine.model.model import FusionModel
from fusion_engine.training.network import EvidenceNetwork
from fusion_engine.components.outputs import OUTPUT_KINDS
from fusion_engine.training.loop import Examples, Job, batch_size_for, sample_rows
from fusion_engine.opinion import Opinion
from fusion_engine.settings.model import ClassifierSettings

_WEIGHING_CELLS = 400_000


@torch.no_grad()
def read_vectors(model: FusionModel, network: EvidenceNetwork, examples: Examples, job: Job) -> list[Filled]:
    """Return each view's filled vectors (N, D) on the job's device."""
    batches = Batches(examples.views, job.device)
    own = batches.in_order(batch_size_for(examples.views), ranks.own_rows(len(batches)))
    pieces = [[model.vectors(v, x, network).cpu() for v, x in enumerate(batch.inputs)] for batch in own]
    return [model.filled(v, x.to(job.device)) for v, x in enumerate(ranks.concatenated(pieces))]


def fit_familiarity(
    model: FusionModel, examples: Examples, training: np.ndarray, held_out: np.ndarray, job: Job
) -> None:
    """Fit the gates and the views' coherence on the rows `training`, with thresholds from `held_out`."""
    parts = []
    for rows in (training, held_out):
        # Images shrink to vectors as they are read, so it is time that limits them.
        costly = any(view.spec.is_image for view in examples.views)
        rows = rows[:: -(-len(rows) // 2048)] if costly else sample_rows(examples.views, rows, job.seed)
        sample = examples.take(rows)
        vectors = read_vectors(model, model.network, sample, job)
        parts.append((vectors, _presence(sample, job) * (_left(vectors) > 0)))
    for v, gate in enumerate(model.gates if model.settings.gate else ()):
        gate.fit(*(model.gated(v, vectors[v].take(present[v] > 0)) for vectors, present in parts))  # type: ignore[operator]
    if model.settings.cross_check:
        # Other classifiers' outputs hold nothing but the class, which dissent weighs already.
        rich = torch.tensor([[spec.kind not in OUTPUT_KINDS] for spec in model.network.specs]).to(job.device)
        model.coherence.fit(*((_rows(vectors), present * rich) for vectors, present in parts))


def _rows(vectors: list[Filled]) -> list[Tensor]:
    return [view.rows for view in vectors]


def _left(vectors: list[Filled]) -> Tensor:
    return torch.stack([view.left for view in vectors])


def _presence(examples: Examples, job: Job) -> Tensor:
    return torch.from_numpy(np.stack([view.present for view in examples.views])).float().to(job.device)


@dataclass(frozen=True)
class HeldOut:
    """The N held-out rows of all folds, fold after fold. views: (V, N, K). present, left: (V, N)."""

    model: FusionModel
    networks: list[EvidenceNetwork]
    features: list[list[Tensor]]
    views: Opinion
    coherence: Tensor
    present: Tensor
    left: Tensor
    targets: Tensor
    rows: np.ndarray

    @classmethod
    @torch.no_grad()
    def of(
        cls, model: FusionModel, folds: list[tuple[EvidenceNetwork, np.ndarray]], examples: Examples, job: Job
    ) -> "HeldOut":
        networks = [network for network, _ in folds]
        vectors = [read_vectors(model, network, examples.take(rows), job) for network, rows in folds]
        features = [model.features(_rows(fold), n) for fold, n in zip(vectors, networks, strict=True)]
        left = torch.cat([_left(fold) for fold in vectors], 1)
        if any(len(spec.shape) > 1 for spec in model.network.specs) and networks != [model.network]:
            # Coherence knows only the final network's features.
            vectors = [read_vectors(model, model.network, examples.take(rows), job) for _, rows in folds]
        coherence = torch.cat([model.coherence(_rows(fold)) for fold in vectors], 1)
        views = torch.cat([n.view_opinions(f).weight for n, f in zip(networks, features, strict=True)], 1)
        rows = np.concatenate([rows for _, rows in folds])
        present = _presence(examples.take(rows), job) * (left > 0)
        targets = torch.from_numpy(examples.targets[rows]).to(job.device)
        return cls(model, networks, features, Opinion(views), coherence, present, left, targets, rows)

    def voices(self, trust: Tensor) -> Opinion:
        """Return the voices when each view of each row has this trust (V, N), were it whole."""
        trust = trust * self.left
        trust = self.model.say(trust, self.model.weighing.dissent(self.views, trust, self.coherence))
        sizes = [len(features[0]) for features in self.features]
        folds = zip(
            self.networks,
            self.features,
            self.views.weight.split(sizes, 1),
            trust.split(sizes, 1),
            strict=True,
        )
        return Opinion(torch.cat([n.voices(f, Opinion(w), t).weight for n, f, w, t in folds], 1))


@torch.no_grad()
def fit_weighing(model: FusionModel, held: HeldOut) -> None:
    """Fit the views' weights on whole samples and on samples with views hidden, alike."""
    some = torch.randperm(len(held.targets))[: max(256, _WEIGHING_CELLS // held.views.weight[:, 0].numel())]
    model.weighing.fit_alone(held.views[:, some], held.present[:, some], held.targets[some])
    thinned = held.present * (torch.rand_like(held.present) < 0.6)
    voices = torch.cat([held.voices(trust).weight[:, some] for trust in (held.present, thinned)], 1)
    model.weighing.fit_together(Opinion(voices), model.network.rule, held.targets[some].repeat(2))


@torch.no_grad()
def fit_answers(
    model: FusionModel, held: HeldOut, data: Dataset, settings: ClassifierSettings, independent: int
) -> dict[str, Any]:
    """Fit the filter, then calibrate with and without it. Return how the model does on these rows.

    independent: at most how many independent samples the rows stand for.
    """
    worth = min(1, independent / len(held.rows))
    right = (held.views.weight.argmax(-1) == held.targets) * held.present
    patterns = patterns_of((right.sum(1) / held.present.sum(1).clamp_min(1)).argsort().cpu())
    present, targets = held.present.cpu(), held.targets.cpu()

    def fuse(trust: Tensor) -> Opinion:
        return Opinion(model.network.rule(model.weighing(held.voices(trust.to(held.present)))).weight.cpu())

    fused = fuse(present)
    stages = [torch.stack([fuse(present * pattern.unsqueeze(1)).weight for pattern in patterns])]
    if model.filter is not None and data.sequence is not None:
        sequence = np.unique(data.sequence[held.rows], return_inverse=True)[1]
        # Without stamps, the rows of a sequence are a second apart.
        in_turn = data.sequence.argsort(kind="stable").argsort() * NS_PER_S
        stamp_ns = (in_turn if data.stamp_ns is None else data.stamp_ns)[held.rows]
        timeline = Timeline.of(sequence, stamp_ns)
        with torch.enable_grad():
            model.filter.fit(fused, targets, timeline)
        fused = model.filter.run(fused, timeline)
        # Each pattern gets sequences of its own, so that the filter steps all of them together.
        copies = (sequence + len(sequence) * np.arange(len(patterns))[:, None]).ravel()
        tiled = Timeline.of(copies, np.tile(stamp_ns, len(patterns)))
        stages.append(model.filter.run(Opinion(stages[0].flatten(0, 1)), tiled).weight.view_as(stages[0]))
    for calibration, weights in zip(model.calibrations, stages, strict=True):
        assert isinstance(calibration, Calibration)
        calibration.patterns.copy_(patterns)
        for row, pattern in enumerate(patterns[1:], 1):
            rows = _showing(pattern, present)
            calibration.fit(row, Opinion(weights[row, rows]), targets[rows], worth, settings)
    probability = model.answer(fused, present, len(stages) > 1).probability
    return {
        "samples": len(targets),
        "accuracy": float((probability.argmax(-1) == targets).float().mean()),
        "nll": float(-probability.gather(1, targets.unsqueeze(1)).clamp_min(1e-12).log().mean()),
    }


def _showing(pattern: Tensor, present: Tensor) -> Tensor:
    """Return the rows that have all of the pattern's views; if they are few, those with any of them."""
    shown = pattern @ present
    whole = shown == pattern.sum()
    return whole if whole.sum() >= min(100, len(whole)) else shown > 0
