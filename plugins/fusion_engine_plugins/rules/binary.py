"""Dempster's rule on the frame {true, false}, and the rule that gives each class such a frame."""

from functools import reduce
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from fusion_engine.basics.errors import DataError
from fusion_engine.components import Rule
from fusion_engine.opinion import Opinion

_ROUNDING = 1e-4


class Bpa(NamedTuple):
    """A basic probability assignment on {true, false}: three masses of one shape that sum to 1."""

    true: Tensor
    false: Tensor
    uncertain: Tensor


def ds_bpa(sensor_data: Any, belief: Any) -> Bpa:
    """Return the masses of a reading in [0, 1] from a sensor that is believed to a degree in [0, 1].

    Numbers, arrays and tensors broadcast (KPHD-Net, III-B).

    >>> [round(float(mass), 2) for mass in ds_bpa(0.9, 0.8)]
    [0.72, 0.08, 0.2]
    """
    reading, belief = _shares("ds_bpa", sensor_data, belief)
    return Bpa(belief * reading, belief * (1 - reading), 1 - belief)


def ds_combine(*bpas: Any) -> Bpa:
    """Return Dempster's combination of (true, false, uncertain) triples, the same in any order.

    Where certain sources contradict each other, or there is no source, the result is wholly uncertain.

    >>> [round(float(mass), 4) for mass in ds_combine(ds_bpa(0.9, 0.8), ds_bpa(0.3, 0.5))]
    [0.6766, 0.1875, 0.1359]
    """
    if not all(hasattr(bpa, "__len__") and len(bpa) == 3 for bpa in bpas):
        raise DataError("ds_combine: give each source as its own (true, false, uncertain), as from ds_bpa.")
    masses = _shares("ds_combine", *(mass for bpa in bpas or [(0, 0, 1)] for mass in bpa))
    dtype = reduce(torch.promote_types, (mass.dtype for mass in masses))
    sources = Bpa(*(torch.stack(masses[kind::3]).double() for kind in range(3)))
    if (
        (sources.true + sources.false + sources.uncertain - 1).abs() > max(_ROUNDING, torch.finfo(dtype).eps)
    ).any():
        raise DataError("ds_combine: a source's masses don't sum to 1. Make them with ds_bpa.")
    return Bpa(*(mass.to(dtype) for mass in _combined(sources)))


def _shares(caller: str, *given: Any) -> list[Tensor]:
    """Return floating tensors of one shape, checked to lie in [0, 1]. Plain numbers follow the tensors."""
    like = next(
        (x for x in given if isinstance(x, Tensor) and x.is_floating_point()), torch.zeros(0).double()
    )
    shares = [torch.as_tensor(x, dtype=like.dtype, device=like.device) for x in given]
    for share in shares:
        if len(outside := share[~((share >= 0) & (share <= 1))]):
            raise DataError(f"{caller}: got {outside[0].item():g}, but every value must lie in [0, 1].")
    try:
        return list(torch.broadcast_tensors(*shares))
    except RuntimeError as error:
        shapes = sorted({tuple(share.shape) for share in shares})
        raise DataError(f"{caller}: the shapes {shapes} don't broadcast. Give one shape.") from error


def _nonzero(divisor: Tensor) -> Tensor:
    """Return 1 in place of 0, where the result is unused but its gradient must stay finite."""
    return divisor + (divisor == 0)


def _combined(sources: Bpa) -> Bpa:
    """Return the combination of float64 sources stacked on the first axis."""
    factors = torch.stack(
        [sources.true + sources.uncertain, sources.false + sources.uncertain, sources.uncertain]
    )
    # The three products matter only up to a common factor; logarithms keep them from underflowing.
    possible = (factors.amin(1) > 0).double()
    log_products = _nonzero(factors).log().sum(1) - (1 - possible) * 1e30
    maybe_true, maybe_false, either = torch.exp(log_products - log_products.detach().amax(0)) * possible
    total = maybe_true + maybe_false - either
    divisor = _nonzero(total)
    return Bpa(
        (maybe_true - either) / divisor, (maybe_false - either) / divisor, either / divisor + (total == 0)
    )


class DsCombine(Rule):
    """Dempster's rule on one {true, false} frame per class (KPHD-Net, III-B).

    A view's true mass for a class is its belief in it, and the false mass its belief in the others. The
    fused uncertainty is the mean uncertain mass, and the true masses share the rest.
    """

    name: ClassVar[str] = "ds_combine"

    def __call__(self, opinions: Opinion) -> Opinion:
        exact = Opinion(opinions.weight.double())
        belief, doubt = exact.belief, exact.uncertainty.unsqueeze(-1)
        fused = _combined(Bpa(belief, _sum_of_others(belief), doubt.expand_as(belief)))
        doubt = fused.uncertain.mean(-1, keepdim=True)
        belief = (1 - doubt) * fused.true / _nonzero(fused.true.sum(-1, keepdim=True))
        floor = torch.exp(torch.full_like(doubt, -600))  # ONNX export would round a written 1e-260 to zero
        weight = torch.log(belief + doubt + floor) - torch.log(doubt + floor)
        return Opinion(weight.clamp_min(0).to(opinions.weight.dtype))


def _sum_of_others(belief: Tensor) -> Tensor:
    """Return each class's belief in all other classes. The total less its own would cancel near 1."""
    dominant = (belief > 0.75).to(belief.dtype)
    lead = belief * dominant
    rest = belief - lead
    return (rest.sum(-1, keepdim=True) - rest) + (lead.sum(-1, keepdim=True) - lead)
