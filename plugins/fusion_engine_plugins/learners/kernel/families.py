"""How much each family of an encoder's features counts. Spectra tell terrains apart, and patterns gaits."""

import torch
from torch import Tensor

from fusion_engine.components import Sample
from fusion_engine.components.ridge import likeness
from fusion_engine_plugins.learners.kernel.kernels import LEAST_RIDGE, Points, held_out_loss

# Each sample of rows serves several steps, since its distances cost more than a step does.
_ROWS, _STEPS_A_SAMPLE = 400, 3
# A family's weight in one view strays from its weight in all of them only so fast.
_OWN_PACE = 0.4


@torch.enable_grad()
def family_weights(
    points: Points,
    families: list[dict[str, int]],
    sample: Sample,
    targets: Tensor,
    shares: Tensor,
    steps: int,
) -> list[Tensor]:
    """Return for each view the weights (F,) of its families' squared distances in one kernel over all views.

    families: for each view, the widths of its families, each of which has the usual mean square.
    """
    names = list(dict.fromkeys(name for own in families for name in own))
    view_of = torch.tensor([view for view, own in enumerate(families) for _ in own])
    name_of = torch.tensor([names.index(name) for own in families for name in own])
    logs = [
        targets.new_zeros(size, requires_grad=True) for size in (len(families), len(names), len(view_of), 3)
    ]
    by_view, by_name, by_both, common = logs

    def weights() -> Tensor:
        summed = by_view[view_of] + by_name[name_of] + _OWN_PACE * by_both
        return (summed + common[0] - 1).exp() / len(view_of)

    def distances_among(rows: Tensor) -> Tensor:
        pairs = zip(points.views, families, strict=True)
        pieces = [piece for view, own in pairs for piece in view[rows].split([*own.values()], 1)]
        parts = Points.of(pieces, points.present[:, rows][view_of])[:]
        return torch.stack([parts.distances(part, parts) for part in range(len(pieces))])

    optimiser = torch.optim.Adam(logs, lr=0.3, betas=(0.7, 0.9), eps=1e-4)
    for step in range(steps):
        if step % _STEPS_A_SAMPLE == 0:
            rows = torch.randperm(len(targets))[:_ROWS].to(targets.device)
            distances = distances_among(rows)
        gram = likeness(torch.tensordot(weights(), distances, 1), common.new_ones(()))
        ridge, sharpness = LEAST_RIDGE + 0.03 * common[1:2].exp(), 8 * common[2:].exp()
        held_out_loss(gram[None], ridge, sharpness, sample, rows, targets, shares).backward()
        optimiser.step()
        optimiser.zero_grad()
    return list(weights().detach().split([len(own) for own in families]))
