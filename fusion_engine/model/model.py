"""A whole model, from a sample's readings to the answer. Every stage traces to ONNX."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fusion_engine.basics.assessment import STATUSES
from fusion_engine.basics.errors import FusionError, SettingsError, unknown
from fusion_engine.components import EncoderModule, FilterModule
from fusion_engine.data.views import ViewSpec
from fusion_engine.trust.calibration import Answer, Calibration
from fusion_engine.trust.coherence import Coherence
from fusion_engine.model.filling import Filled, Filling, VectorFilling, fill_together, filling_for
from fusion_engine.trust.gate import Gate
from fusion_engine.training.network import Branch, EvidenceNetwork, encode_images
from fusion_engine.components.outputs import OUTPUT_KINDS, log_probabilities
from fusion_engine.trust.weights import Weighing
from fusion_engine.opinion import Opinion
from fusion_engine.settings.model import ModelSettings, ViewSettings

_OK, _MISSING, _UNFAMILIAR, _OUTVOTED = map(STATUSES.index, ("ok", "missing", "unfamiliar", "outvoted"))


@dataclass(frozen=True)
class Judgement:
    """fused: (B, K). views: (V, B, K), after trust. status: (V, B). conflict: (B,).

    usable: (V, B) how much of each reading is left after its gaps; 0 for one that has no trust.
    """

    fused: Opinion
    views: Opinion
    usable: Tensor
    status: Tensor
    conflict: Tensor


def with_views(settings: ModelSettings, stored: Mapping[str, ViewSpec]) -> dict[str, ViewSettings]:
    """Return the settings of each view, with every choice that was left to the data made."""
    views = {}
    for name, view in (settings.views or dict.fromkeys(stored, ViewSettings())).items():
        source = view.source or name
        if source not in stored:
            raise SettingsError(unknown("view", source, stored), ("views", name))
        kind = view.kind or stored[source].kind
        chosen = {"source": source, "head": view.head or settings.head}
        if kind not in OUTPUT_KINDS:
            chosen["encoder"] = view.encoder or settings.encoder_for(kind)
        views[name] = ViewSettings.parse({**dict(view), **chosen})
    return views


class FusionModel(nn.Module):
    """Built unfitted from settings and the stored views' specs; `filtered` gives it the settings' filter.

    specs: the model's views by name. sources: the stored view that each reads.
    """

    def __init__(
        self, settings: ModelSettings, stored: Mapping[str, ViewSpec], classes: int, filtered: bool = False
    ) -> None:
        super().__init__()
        views = with_views(settings, stored)
        self.settings = settings.model_copy(update={"views": views})
        self.stored, self.classes = dict(stored), classes
        self.sources = {name: view.source or name for name, view in views.items()}
        self.specs: dict[str, ViewSpec] = {}
        self.backbones = nn.ModuleDict()
        self.fillings = nn.ModuleDict()
        self.branches = [self._branch(name, view) for name, view in views.items()]
        self.network = self.new_network()
        widths = [self._vector_width(index) for index in range(len(views))]
        self.gates = nn.ModuleList(Gate(width, self.is_marked(v)) for v, width in enumerate(widths))
        self.coherence = Coherence(widths)
        self.weighing = Weighing(len(views), len(views) + bool(self.network.joined))
        chosen = getattr(settings, "filter", None) if filtered else None
        self.filter: FilterModule | None = chosen.build(classes) if chosen else None
        calibrate, coverage = getattr(settings, "calibrate", True), getattr(settings, "coverage", 0.9)
        self.calibrations = nn.ModuleList(
            Calibration(len(views), calibrate, coverage) for _ in range(1 + bool(chosen))
        )
        self.eval()

    def new_network(self) -> EvidenceNetwork:
        return EvidenceNetwork(self.branches, self.classes, self.settings)

    def backbone(self, name: str) -> EncoderModule | None:
        """Return the view's frozen encoder, if it has one."""
        return getattr(self.backbones, str(list(self.specs).index(name)), None)

    def filling(self, index: int) -> Filling | None:
        """Return what fills the view's gaps. Images have none, nor has a model of format 1."""
        return getattr(self.fillings, str(index), None)

    def is_marked(self, index: int) -> bool:
        """Tell whether the view's vectors are features that end in the share of the reading that was left."""
        return self.filling(index) is not None and self.is_costly(list(self.specs)[index])

    def is_costly(self, name: str) -> bool:
        """Tell whether `describe` runs a network for this view."""
        return self.backbone(name) is not None or len(self.specs[name].shape) > 1

    def describe(self, name: str, rows: Tensor) -> Tensor:
        """Return the vectors (B, D) that stand for a view's stored rows in `judge`."""
        backbone, index = self.backbone(name), list(self.specs).index(name)
        if backbone is None:
            return self.vectors(index, rows)
        if self.specs[name].is_image:
            return encode_images(backbone, rows, self.settings.train.crop)
        return self._encoded(index, backbone, rows)

    def vectors(self, index: int, inputs: Tensor, network: EvidenceNetwork | None = None) -> Tensor:
        """Return the same for the network's inputs, which any frozen encoder has already seen."""
        network = network or self.network
        spec = network.specs[index]
        if len(spec.shape) == 1:
            return inputs
        if spec.is_image:
            return network.encode_view(index, inputs)
        return self._encoded(index, network.encoders[index], inputs)

    def filled(self, index: int, inputs: Tensor) -> Filled:
        """Return a view's vectors, or the network's inputs, without their gaps or mark."""
        if inputs.ndim == 2 and self.is_marked(index):
            return Filled(inputs[:, :-1], inputs[:, -1].clamp(0, 1))
        filling = self.filling(index)
        return (
            Filled(inputs, torch.ones(len(inputs), device=inputs.device))
            if filling is None
            else filling(inputs)
        )

    def features(self, vectors: list[Tensor], network: EvidenceNetwork | None = None) -> list[Tensor]:
        """Return what the heads take: filled vectors after whichever encoders `describe` left to run."""
        network = network or self.network
        parts = zip(network.specs, network.encoders, vectors, strict=True)
        return [encoder(encoder.prepare(x)) if len(spec.shape) == 1 else x for spec, encoder, x in parts]

    def gated(self, index: int, vectors: Filled) -> Filled:
        """Return what the gate looks at."""
        kind = self.network.specs[index].kind
        return (
            vectors._replace(rows=log_probabilities(kind, vectors.rows)) if kind in OUTPUT_KINDS else vectors
        )

    def judge(self, vectors: list[Tensor], present: Tensor) -> Judgement:
        """Fuse each view's vectors (B, D), where `present` (V, B) is true or 1."""
        filled = self._all_filled(vectors)
        present = present.to(vectors[0].dtype) * torch.stack([x.left for x in filled])
        trust = present * torch.stack([gate(self.gated(v, filled[v])) for v, gate in enumerate(self.gates)])
        # What has no trust must not reach the network at all: NaN times zero is NaN.
        vectors = [torch.where(trust[v, :, None] > 0, x.rows, 0) for v, x in enumerate(filled)]
        features = self.features(vectors)
        views = self.network.view_opinions(features)
        dissent = self.weighing.dissent(views, trust, self.coherence(vectors))
        voices = self.network.voices(features, views, self.say(trust, dissent))
        usable = torch.where(trust > 0, present, 0)
        status = torch.where(trust > 0, torch.where(dissent > 0.6, _OUTVOTED, _OK), _UNFAMILIAR)
        status = torch.where(present > 0, status, _MISSING)
        fused = self.network.rule(self.weighing(voices))
        return Judgement(
            fused, Opinion(views.weight * trust.unsqueeze(-1)), usable, status, dissent.sum(0).clamp_max(1)
        )

    def say(self, trust: Tensor, dissent: Tensor) -> Tensor:
        """Return each view's say (V, B) in the fusion."""
        return trust * (1 - dissent) if self.settings.cross_check else trust

    def answer(self, opinion: Opinion, usable: Tensor, filtered: bool = False) -> Answer:
        """Return the calibrated answer for a fused opinion (B, K), which the filter has seen or not."""
        return self.calibrations[-1 if filtered else 0](opinion, usable)

    @contextmanager
    def placed(self, device: torch.device) -> Iterator[None]:
        """Run all up to `judge` on `device` in the block. At rest a model is on the CPU, to load anywhere."""
        if device.type == "cpu":
            yield
            return
        try:
            with torch.cuda.device(device), torch.backends.cudnn.flags(enabled=True, deterministic=True):
                stages = (
                    self.fillings,
                    self.backbones,
                    self.network,
                    self.gates,
                    self.coherence,
                    self.weighing,
                )
                for stage in stages:
                    stage.to(device)
                yield
        except torch.OutOfMemoryError as error:
            raise FusionError(
                f"{device} ran out of memory. Lower train.batch_size or the encoders' size, freeze them, "
                "or share the batch between GPUs with torchrun."
            ) from error
        finally:
            self.cpu()

    def _all_filled(self, vectors: list[Tensor]) -> list[Filled]:
        plain = {
            v: filling
            for v in range(len(vectors) if torch.compiler.is_compiling() else 0)
            if isinstance(filling := self.filling(v), VectorFilling) and not self.is_marked(v)
        }
        together = fill_together(list(plain.values()), [vectors[v] for v in plain]) if plain else []
        done = dict(zip(plain, together, strict=True))
        return [done.get(v) or self.filled(v, x) for v, x in enumerate(vectors)]

    def _encoded(self, index: int, encoder: EncoderModule, rows: Tensor) -> Tensor:
        if (filling := self.filling(index)) is None:
            return encoder(encoder.prepare(rows))
        rows, left, _ = filling(rows)
        return torch.cat([encoder(encoder.prepare(rows)), left.unsqueeze(1)], 1)

    def _branch(self, name: str, view: ViewSettings) -> Branch:
        stored = self.stored[self.sources[name]]
        self.specs[name] = spec = stored.model_copy(update={"name": name, "kind": view.kind or stored.kind})
        if spec.origin.get("gaps"):
            self.fillings[str(len(self.specs) - 1)] = filling_for(spec)
        head = view.head or self.settings.head
        if spec.kind in OUTPUT_KINDS or view.encoder is None:
            return spec, None, head
        module = view.encoder.build(spec)
        if not module.frozen:
            return spec, view.encoder, head
        self.backbones[str(len(self.specs) - 1)] = module
        neck = view.neck or self.settings.encoder_for("vector")
        return ViewSpec(name=name, kind="vector", shape=(module.width,)), neck, head

    def _vector_width(self, index: int) -> int:
        shape = self.network.specs[index].shape
        return shape[0] if len(shape) == 1 else self.network.encoders[index].width
