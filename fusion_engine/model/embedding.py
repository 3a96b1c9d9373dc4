"""From a view's stored rows to its vectors: all that no gradient trains."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fusion_engine.components import EncoderModule, PerView
from fusion_engine.components.encoder import encode_images
from fusion_engine.components.job import Job, seeded
from fusion_engine.components.outputs import OUTPUT_KINDS, log_probabilities
from fusion_engine.data.batches import sample_rows
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.sensor_timing import with_sensor_timing
from fusion_engine.data.views import ViewSpec
from fusion_engine.model.filling import VectorFilling, fill_together, filling_for
from fusion_engine.model.matching import matched
from fusion_engine.settings.model import ModelSettings, ViewSettings
from fusion_engine.trust.gate import Filled


class Embedder(nn.Module):
    """Turns one view's rows into vectors.

    stored: the view that it reads. spec: the same under the model's name and kind for it.
    encoder: the view's encoder, and `backbone` its module if that is frozen.
    learnable: what a learner takes. That is vectors, unless the network has to train their encoder.
    marked: the vectors are features, followed by the share of the reading that was left after its gaps.
    """

    def __init__(self, name: str, view: ViewSettings, stored: ViewSpec, settings: ModelSettings) -> None:
        super().__init__()
        self.stored, self.crop = stored, settings.train.crop
        self.spec = spec = stored.model_copy(update={"name": name, "kind": view.kind or stored.kind})
        # Images have no gaps, nor has a model of format 1.
        self.filling = filling_for(spec) if spec.origin.get("gaps") else None
        self.encoder = None if spec.kind in OUTPUT_KINDS else view.encoder or settings.encoder_for(spec.kind)
        module = self.encoder.build(spec) if self.encoder else None
        self.backbone = module if module is not None and module.frozen else None
        self.is_costly = self.backbone is not None or len(spec.shape) > 1
        self.marked = self.is_costly and self.filling is not None
        self.width = module.width if module is not None and self.is_costly else spec.shape[0]
        features = ViewSpec(name=name, kind="vector", shape=(self.width,))
        if self.backbone is not None and self.backbone.families:
            features = features.with_origin(families=self.backbone.families)
        self.learnable = spec if self.backbone is None else features

    @property
    def takes_any_length(self) -> bool:
        return self.backbone is not None and self.backbone.any_length

    @property
    def needs_network(self) -> bool:
        return len(self.learnable.shape) > 1

    def forward(self, rows: Tensor, trained: EncoderModule | None = None) -> Tensor:
        """Return the vectors (B, width + marked). trained: the network's encoder, where it is needed."""
        encoder = trained if self.needs_network else self.backbone
        if encoder is None:
            return rows
        if self.spec.is_image:
            return encode_images(encoder, rows, self.crop)
        if self.filling is None:
            return encoder.features_of(rows)
        rows, left, _ = self.filling(rows)
        return torch.cat([encoder.features_of(rows), left.unsqueeze(1)], 1)

    def adapt(self, data: Dataset) -> None:
        """Fit the filling and any frozen encoder to a sample of these training rows."""
        if self.backbone is not None:
            self.backbone.load_pretrained()
        view = matched(data, self.stored)
        chosen = sample_rows([view], np.flatnonzero(view.present), 0)
        if self.spec.is_image or not len(chosen):
            return
        rows = torch.from_numpy(view.read(chosen)).float()
        if self.filling is not None:
            self.filling.fit(rows, None if data.targets is None else torch.from_numpy(data.targets[chosen]))
        if self.backbone is not None:
            rows = rows if self.filling is None else self.filling(rows).rows
            self.backbone.adapt(rows, torch.zeros(len(rows), dtype=torch.int64))

    def fill(self, inputs: Tensor) -> Filled:
        """Return vectors, or rows that wait for the network, without their gaps or mark."""
        if inputs.ndim == 2 and self.marked:
            return Filled(inputs[:, :-1], inputs[:, -1].clamp(0, 1))
        if self.filling is None:
            filled = Filled(inputs, torch.ones(len(inputs), device=inputs.device))
        else:
            filled = self.filling(inputs)
        if self.spec.kind in OUTPUT_KINDS:
            return filled._replace(rows=log_probabilities(self.spec.kind, filled.rows))
        return filled


class Embedding(PerView[Embedder]):
    """An embedder for each of the model's views. stored: every view of the data that it was made for."""

    def __init__(self, settings: ModelSettings, stored: Mapping[str, ViewSpec]) -> None:
        views = settings.views_of(stored).items()
        super().__init__({n: Embedder(n, view, stored[view.source or n], settings) for n, view in views})
        self.stored = dict(stored)

    @classmethod
    @torch.no_grad()
    def fitted(cls, settings: ModelSettings, data: Dataset, job: Job) -> "Embedding":
        """Return the embedding for these training rows, with any pretrained weights in place."""
        specs = {name: view.spec for name, view in with_sensor_timing(data).views.items()}
        stored = {
            name: spec.with_origin(gaps=True) if spec.traits.has_gaps else spec
            for name, spec in specs.items()
        }
        # A frozen encoder with random weights is the same under every seed, so its features can be cached.
        with seeded(0, job.device):
            embedding = cls(settings, stored)
            for embedder in embedding:
                embedder.adapt(data)
        return embedding.eval()

    def fill(self, vectors: list[Tensor]) -> list[Filled]:
        """Return every view's vectors without their gaps. A graph fills the plain ones side by side."""
        plain = {
            v: embedder.filling
            for v, embedder in enumerate(self if torch.compiler.is_compiling() else ())
            if isinstance(embedder.filling, VectorFilling) and not embedder.marked
        }
        together = fill_together(list(plain.values()), [vectors[v] for v in plain]) if plain else []
        done = dict(zip(plain, together, strict=True))
        return [done.get(v) or embedder.fill(vectors[v]) for v, embedder in enumerate(self)]
