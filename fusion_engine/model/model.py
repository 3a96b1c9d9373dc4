"""A whole model, from a sample's readings to the answer. Every stage traces to ONNX."""

from collections.abc import Mapping

from torch import Tensor, nn

from fusion_engine.basics.baseline import Baseline
from fusion_engine.components import FilterModule, LearnerModule, Opinions
from fusion_engine.model.adapter import Adapter, Lineage
from fusion_engine.model.embedding import Embedding
from fusion_engine.settings.model import NETWORK, ClassifierSettings, ViewSettings
from fusion_engine.training.network import EvidenceNetwork
from fusion_engine.trust.stack import Fusion, Trust

# What stands for the adapter among the learners of a summary.
ADAPTER = "update"


class FusionModel(nn.Module):
    """rows ─embed→ vectors ─fuse→ a Fusion ─filter→ ─trust.answer→ the answer.

    It takes its embedding and learners as they are, and starts with its trust and any filter unfitted.
    specs: the model's views by name. sources: the stored view that each reads. stored: those views.
    adapter: what updates taught it. dropped: the views that they took from it, and its learners still have.
    baseline: what the monitor holds recordings against.
    """

    def __init__(
        self,
        settings: ClassifierSettings,
        embedding: Embedding,
        learners: Mapping[str, LearnerModule],
        classes: int,
        filtered: bool,
        adapter: Adapter | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.classes, self.stored = settings, classes, embedding.stored
        self.specs = {embedder.spec.name: embedder.spec for embedder in embedding}
        self.sources = {embedder.spec.name: embedder.stored.name for embedder in embedding}
        self.embedding, self.learner_names = embedding, list(learners)
        self.learners = nn.ModuleList(learners.values())
        self.adapter, self.baseline = adapter, Baseline.plain(len(self.specs))
        self.dropped: dict[str, ViewSettings] = {}
        speakers: list[LearnerModule | Adapter] = [
            *learners.values(),
            *([] if adapter is None else [adapter]),
        ]
        self.rows_at_once = min(speaker.rows_at_once for speaker in speakers)
        chosen = settings.filter if filtered else None
        views = {embedder.spec.name: (embedder.width, embedder.marked) for embedder in embedding}
        families = {embedder.spec.name: embedder.learnable.origin.get("families") for embedder in embedding}
        self.trust = Trust(settings, views, len(speakers), classes, chosen is not None, families)
        self.filter: FilterModule | None = chosen.build(classes) if chosen else None
        self.eval()

    @property
    def network(self) -> EvidenceNetwork | None:
        found = self.learners[self.learner_names.index(NETWORK)] if NETWORK in self.learner_names else None
        return found if isinstance(found, EvidenceNetwork) else None

    @property
    def lineage(self) -> Lineage:
        """The views and classes that the learners were trained on."""
        if self.adapter is not None:
            return self.adapter.lineage
        return Lineage(
            views={e.spec.name: e.width for e in self.embedding}, classes=list(range(self.classes))
        )

    def embed(self, name: str, rows: Tensor) -> Tensor:
        """Return the vectors (B, D) that stand for a view's stored rows in `fuse`."""
        embedder = self.embedding[name]
        return embedder(
            rows, self.network.encoders[name] if self.network and embedder.needs_network else None
        )

    def fuse(self, vectors: list[Tensor], present: Tensor) -> Fusion:
        """Fuse each view's vectors (B, D), where `present` (V, B) is true or 1."""
        readings = self.trust.admit(self.embedding.fill(vectors), present.to(vectors[0].dtype))
        return self.trust.fuse(self.opinions(readings.vectors), readings)

    def opinions(self, vectors: list[Tensor]) -> list[Opinions]:
        """Return what each learner makes of the vectors that the gates let through, and then any adapter."""
        opinions = [learner(self.for_learners(vectors)) for learner in self.learners]
        return opinions if self.adapter is None else self.adapter(opinions, vectors)

    def for_learners(self, vectors: list[Tensor]) -> list[Tensor]:
        return vectors if self.adapter is None else self.adapter.for_learners(vectors)

    def features(self, vectors: list[Tensor]) -> list[Tensor]:
        """Return what the network's heads make of filled vectors or, without a network, those themselves."""
        if self.network is None:
            return vectors
        made = dict(
            zip(self.network.encoders.names, self.network.features(self.for_learners(vectors)), strict=True)
        )
        return [made.get(name, own) for name, own in zip(self.specs, vectors, strict=True)]
