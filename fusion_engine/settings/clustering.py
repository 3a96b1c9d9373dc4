"""The settings of a clusterer."""

from collections.abc import Mapping
from typing import ClassVar, Self

from pydantic import Field

from fusion_engine.data.views import ViewSpec
from fusion_engine.settings.choices import FilterChoice
from fusion_engine.settings.model import NETWORK, ClassifierSettings

# The views that a lone colour or grey image gets when the settings name none.
PLAIN_IMAGE_ENCODERS = {
    "resnet50": {"name": "timm", "model": "resnet50", "frozen": True},
    "dinov2": {"name": "timm", "model": "vit_small_patch14_dinov2", "frozen": True},
}


class ClustererSettings(ClassifierSettings):
    """A clusterer: a classifier whose targets come from a neighbour graph."""

    # A learner that can reproduce the graph's first assignments exactly would not refine them.
    default_learner: ClassVar[str] = NETWORK
    # These are no options here: a clusterer is neither updated nor watched for stuck sensors.
    check_stuck: ClassVar[bool] = False  # type: ignore[misc]
    memory_mb: ClassVar[float] = 0  # type: ignore[misc]

    clusters: int | None = Field(None, ge=2, description="How many clusters; by default the engine chooses.")
    max_clusters: int = Field(100, ge=2, description="The most clusters that the engine may choose.")
    neighbours: int | None = Field(
        None, ge=2, le=200, description="Links from each sample; by default 2 to 20, by the clusters' size."
    )
    restarts: int = Field(10, ge=1, description="Runs of each k-means; the tightest is kept.")
    graph_samples: int = Field(
        20_000, ge=10, description="The most samples in the graph. The network assigns the rest."
    )
    novelty: bool = Field(
        False, description="Score how new each sample is, and abstain on a clearly novel one."
    )
    filter: FilterChoice | None = Field(None, description="Carries opinions along each sequence; null: none.")

    def with_default_views(self, stored: Mapping[str, ViewSpec]) -> Self:
        (source, first), *others = stored.items()
        if (
            self.views
            or first.kind in (self.encoders or {})
            or others
            or first.kind not in ("colour", "grey")
        ):
            return self
        views = {name: {"source": source, "encoder": each} for name, each in PLAIN_IMAGE_ENCODERS.items()}
        return self.parse({**self.stated(), "views": views})
