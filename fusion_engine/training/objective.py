"""What a training step minimises."""

from functools import partial

import torch
from torch import Tensor, nn

from fusion_engine.basics.errors import PluginError
from fusion_engine.components import Examples, Opinions, TrainingStep
from fusion_engine.data.batches import Batch
from fusion_engine.opinion import Opinion
from fusion_engine.training.encoding import Encoding
from fusion_engine.training.network import EvidenceNetwork


class Objective(nn.Module):
    """The mean loss of a batch: it runs the network, and hands the loss component what came of it."""

    def __init__(self, network: EvidenceNetwork, examples: Examples, encode: Encoding) -> None:
        super().__init__()
        settings, device = network.settings, examples.job.device
        targets = torch.from_numpy(examples.targets).to(device)
        self.network, self.encode, self.targets, self.settings = network, encode, targets, settings
        self.row_weights = None if examples.weights is None else torch.from_numpy(examples.weights).to(device)
        self.view_divergences = [branch.divergence or settings.divergence for branch in network.branches]
        counts = targets.bincount(minlength=network.classes).clamp_min(1).double()
        self.prior = counts / counts.min() if settings.prior == "class_frequency" else torch.ones_like(counts)
        # Were each view to learn how common a class is, fusing them would count that once for each.
        rarity = 1 / counts if settings.train.balance else torch.ones_like(counts)
        self.class_weights = (rarity / rarity[targets].mean()).float()

    def forward(self, batch: Batch, strength: Tensor, progress: Tensor) -> Tensor:
        network, train = self.network, self.settings.train
        features = self.encode(batch.inputs)
        opinions = network.opinions(features)
        # Each view learns from all its readings; only what is fused sees them hidden or swapped.
        views, trust = opinions.views, batch.present
        if train.swap_views and len(features) > 2:
            mixed, shown, trust = _swapped(features, views, trust, train.swap_views)
            opinions = Opinions(shown, partial(network.pseudo_view, mixed) if network.joined else None)
        if train.drop_views and len(features) > 1:
            trust = trust * (torch.rand_like(trust) >= train.drop_views)
        voices, targets = opinions.voices(trust), self.targets[batch.rows]
        step = TrainingStep(
            views=views,
            features=features,
            present=batch.present,
            pseudo_view=voices[-1] if network.joined else None,
            pseudo_present=network.pseudo_trust(trust) if network.joined else None,
            fused=self.settings.rule(voices),
            fused_present=trust.amax(0),
            targets=targets,
            balance=self.class_weights[targets],
            progress=progress,
            strength=strength,
            prior=self.prior,
            divergence=self.settings.divergence,
            view_divergences=self.view_divergences,
        )
        losses = self.settings.loss(step)
        if losses.shape != targets.shape:
            raise PluginError(
                f'The loss "{self.settings.loss.name}" gave shape {tuple(losses.shape)}. It must give one '
                f"value for each sample, shape {tuple(targets.shape)}."
            )
        return (losses if self.row_weights is None else losses * self.row_weights[batch.rows]).mean()


def _swapped(
    features: list[Tensor], views: Opinion, present: Tensor, chance: float
) -> tuple[list[Tensor], Opinion, Tensor]:
    """Give some samples one view of their neighbour in the batch."""
    count, size = present.shape
    numbers = torch.arange(count, device=present.device).unsqueeze(1)
    swapped = (torch.rand(size, device=present.device) * (count / chance)).long() == numbers
    rows = (torch.arange(size, device=present.device) + swapped) % size
    mixed = [values.index_select(0, taken) for values, taken in zip(features, rows, strict=True)]
    weight = views.weight.gather(1, rows.unsqueeze(-1).expand_as(views.weight))
    return mixed, Opinion(weight), present.gather(1, rows)
