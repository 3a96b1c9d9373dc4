"""A whole model, from a sample's readings to the answer. Every stage traces to ONNX."""

from collections.abc import Mapping

from torch import Tensor, nn

from fusion_engine.components import EncoderModule, FilterModule, LearnerModule
from fusion_engine.model.embedding import Embedding
from fusion_engine.settings.model import NETWORK, ClassifierSettings
from fusion_engine.training.network import EvidenceNetwork
from fusion_engine.trust.stack import Fusion, Trust


class FusionModel(nn.Module):
    """rows ─embed→ vectors ─fuse→ a Fusion ─filter→ ─trust.answer→ the answer.

    It takes its embedding and learners as they are, and starts with its trust and any filter unfitted.
    specs: the model's views by name. sources: the stored view that each reads. stored: those views.
    """

    def __init__(
        self,
        settings: ClassifierSettings,
        embedding: Embedding,
        learners: Mapping[str, LearnerModule],
        classes: int,
        filtered: bool,
    ) -> None:
        super().__init__()
        self.settings, self.classes, self.stored = settings, classes, embedding.stored
        self.specs = {embedder.spec.name: embedder.spec for embedder in embedding}
        self.sources = {embedder.spec.name: embedder.stored.name for embedder in embedding}
        self.embedding, self.learner_names = embedding, list(learners)
        self.learners = nn.ModuleList(learners.values())
        self.rows_at_once = min(learner.rows_at_once for learner in learners.values())
        chosen = settings.filter if filtered else None
        views = {embedder.spec.name: (embedder.width, embedder.marked) for embedder in embedding}
        self.trust = Trust(settings, views, len(learners), classes, filtered=chosen is not None)
        self.filter: FilterModule | None = chosen.build(classes) if chosen else None
        self.eval()

    @property
    def network(self) -> EvidenceNetwork | None:
        found = self.learners[self.learner_names.index(NETWORK)] if NETWORK in self.learner_names else None
        return found if isinstance(found, EvidenceNetwork) else None

    def embed(self, name: str, rows: Tensor) -> Tensor:
        """Return the vectors (B, D) that stand for a view's stored rows in `fuse`."""
        trained: EncoderModule | None = None if self.network is None else self.network.encoders[name]
        return self.embedding[name](rows, trained)

    def fuse(self, vectors: list[Tensor], present: Tensor) -> Fusion:
        """Fuse each view's vectors (B, D), where `present` (V, B) is true or 1."""
        readings = self.trust.admit(self.embedding.fill(vectors), present.to(vectors[0].dtype))
        return self.trust.fuse([learner(readings.vectors) for learner in self.learners], readings)

    def features(self, vectors: list[Tensor]) -> list[Tensor]:
        """Return what the network's heads make of filled vectors or, without a network, those themselves."""
        return vectors if self.network is None else self.network.features(vectors)
