"""The inputs on which a graph is compared with torch. Most are made up, since a model may hold no data."""

import torch
from torch import Tensor
from torch.nn import functional

from fusion_engine.data.views import ViewSpec
from fusion_engine.model.memory import Memory
from fusion_engine.model.model import FusionModel
from fusion_engine.runtime.layout import TensorEntry, view_field

_STEPS, _WHOLE_STEPS, _LONG_CLIP = 32, 8, 48_000


def readings_entry(model: FusionModel, widths: list[int]) -> TensorEntry:
    """Return the layout of the step's input, given the width of each view's vector."""
    views = dict(zip(map(view_field, model.sources), widths, strict=True))
    return TensorEntry.packed({**views, "present": len(views), "dt_s": 1, "observed": 1})


def made_up_rows(spec: ViewSpec, any_length: bool = False) -> list[Tensor]:
    """Return a few stored rows, each (1, *shape). Images are blotchy, depth has holes, and clips swell."""
    random = torch.Generator().manual_seed(0)
    if any_length:
        lengths = (max(spec.shape[0], _LONG_CLIP), _LONG_CLIP + 1234, 7)
        clips = [0.1 * torch.randn(1, length, 1, generator=random) for length in lengths]
        return [clip * torch.linspace(-1, 2, clip.shape[1]).sin().relu().unsqueeze(1) for clip in clips]
    if not spec.is_image:
        rows = torch.randn(4, 1, *spec.shape, generator=random)
        if not spec.origin.get("gaps"):
            return list(rows[:2])
        rows[2][torch.rand(rows[2].shape, generator=random) < 0.2] = torch.nan
        rows[3, ..., 0] = torch.nan
        return list(rows)
    blotches = functional.interpolate(
        torch.rand(2, 3, 8, 8, generator=random), spec.shape[:2], mode="bilinear"
    )
    images = 0.9 * blotches + 0.1 * torch.rand(blotches.shape, generator=random)
    if spec.kind == "depth":
        pixels = (3000 * images[:, 0] * (images[:, 1] > 0.2)).to(torch.uint16)
    else:
        pixels = (255 * (images.permute(0, 2, 3, 1) if spec.kind == "colour" else images[:, 0])).to(
            torch.uint8
        )
    return list(pixels.contiguous().split(1))


def step_probes(model: FusionModel, widths: list[int], memory: Memory | None = None) -> list[Tensor]:
    """Return the step's readings along a sequence: gaps, strange values and forecasts, then whole rows."""
    random = torch.Generator().manual_seed(0)
    vectors = [_familiar(model, name, width, random) for name, width in zip(model.specs, widths, strict=True)]
    whole = (memory and _remembered(model, memory)) or [vector[:_WHOLE_STEPS].clone() for vector in vectors]
    for index, (vector, embedder) in enumerate(zip(vectors, model.embedding, strict=True)):
        vector[(4 + 3 * index) % _STEPS] *= 1e4
        vector[(5 + 3 * index) % _STEPS, 0] = (torch.nan, torch.inf)[index % 2]
        if embedder.marked:
            whole[index][:, -1] = 1
        elif embedder.filling is not None:
            for step, share in ((1, 0.2), (_STEPS - 2, 0.5)):
                vector[step, torch.rand(vector.shape[1], generator=random) < share] = torch.nan
    present = torch.rand(_STEPS, len(widths), generator=random) < 0.8
    present[:3], present[3] = True, False
    dt_s = 10 ** (3 * torch.rand(_STEPS, 1, generator=random) - 2)
    observed = torch.arange(_STEPS).unsqueeze(1) % 8 != 7
    parts = dict(zip(map(view_field, model.sources), vectors, strict=True))
    parts |= {"present": present, "dt_s": dt_s, "observed": observed}
    usual = dict(zip(map(view_field, model.sources), whole, strict=True))
    usual |= {"present": torch.ones(_WHOLE_STEPS, len(widths)), "dt_s": dt_s[:_WHOLE_STEPS]}
    usual["observed"] = torch.ones(_WHOLE_STEPS, 1)
    fields = readings_entry(model, widths).fields
    return list(torch.cat([torch.cat([parts[name], usual[name]]) for name in fields], 1).split(1))


def _remembered(model: FusionModel, memory: Memory) -> list[Tensor] | None:
    """Return real vectors, if there are any whole rows. Made-up views may never agree as usual ones do."""
    views, present = memory.vectors(list(model.specs), torch.device("cpu"))
    rows = (present * torch.stack([view.left for view in views]) == 1).all(0).nonzero()[:, 0]
    if not len(rows):
        return None
    rows = rows[torch.arange(_WHOLE_STEPS) * len(rows) // _WHOLE_STEPS]
    return [
        functional.pad(view.rows[rows], (0, int(embedder.marked)))
        if embedder.spec.kind != "probabilities"
        else view.rows[rows].softmax(-1)
        for view, embedder in zip(views, model.embedding, strict=True)
    ]


def _familiar(model: FusionModel, name: str, width: int, random: torch.Generator) -> Tensor:
    """Return vectors that the gate lets through; all else would leave the learners unchecked."""
    noise = torch.randn(_STEPS, width, generator=random)
    match model.specs[name].kind:
        case "logits":
            return 2 * noise
        case "probabilities":
            return (2 * noise).softmax(-1)
    scale = model.trust.gates[name].whitener.standardiser
    return scale.mean + 0.3 * noise / scale.gain
