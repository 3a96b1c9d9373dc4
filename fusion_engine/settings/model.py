"""The settings of a model: the keys that pipelines and estimators share."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    SerializationInfo,
    TypeAdapter,
    field_serializer,
    model_serializer,
    model_validator,
)

from fusion_engine.basics.errors import SettingsError, unknown
from fusion_engine.basics.kinds import VIEW_KINDS, Kind
from fusion_engine.components import Divergence, Encoder, Learner
from fusion_engine.data.options import Options
from fusion_engine.data.views import ViewSpec
from fusion_engine.settings.choices import (
    DivergenceChoice,
    EncoderChoice,
    FilterChoice,
    HeadChoice,
    LearnerChoice,
    LossChoice,
    RuleChoice,
    chosen_learners,
)

NETWORK = "network"
# What `learner: auto` tries, in this order.
AUTO_LEARNERS = (NETWORK, "kernel", "trees")
# The context in which `model_dump` also writes the keys that it would leave out as idle.
EVERY_KEY = "every key"
VALIDATION_SHARE = 0.15
ColumnRole = Literal["feature", "group", "unused"]


def _named(default: Any, description: str) -> Any:
    """Return a field whose default is a component's name, which validation looks up."""
    return Field(default, description=description)


class ViewSettings(Options):
    """How one view becomes evidence."""

    source: str | None = Field(None, description="The stored view to read; by default the one of this name.")
    kind: Literal["logits", "probabilities"] | None = Field(
        None, description="Marks a vector view as another classifier's output, a column per class."
    )
    encoder: EncoderChoice | None = Field(None, description="By default one that suits the view's kind.")
    neck: EncoderChoice | None = Field(
        None, description="What trains on a frozen encoder's features; by default the encoder of vectors."
    )
    head: HeadChoice | None = Field(None, description="By default the model's head.")
    divergence: DivergenceChoice | None = Field(
        None, description="For this view's own loss; by default the model's. Options alone change that one."
    )

    @model_serializer(mode="wrap")
    def _without_unset_divergence(self, serialise: Any) -> Any:
        """Runs from before there was this key must keep their fingerprints."""
        return {key: value for key, value in serialise(self).items() if value or key != "divergence"}


class TrainSettings(Options):
    """The training loop."""

    epochs: int | None = Field(None, ge=1, description="Passes over the data; by default set by its size.")
    batch_size: int | None = Field(None, ge=1, description="Samples a step; by default set by the data.")
    lr: float | None = Field(
        None,
        gt=0,
        description="Adam's peak learning rate; by default 6e-3, or where images are fine-tuned, 3e-4 for "
        "their encoders and 3e-3 for the rest.",
    )
    lr_decay: float = Field(0.01, gt=0, le=1, description="The share of the learning rate left at the end.")
    weight_decay: float = Field(0.5, ge=0, description="Decoupled weight decay.")
    divergence_weight: float = Field(0.001, ge=0, description="The divergence's final weight in the loss.")
    ramp: float = Field(0.5, ge=0, le=1, description="The share of training over which that weight rises.")
    drop_views: float = Field(0.2, ge=0, lt=1, description="Chance that a view is hidden in a step.")
    swap_views: float = Field(0.0, ge=0, lt=1, description="Chance that a sample gets another's view.")
    balance: bool = Field(True, description="Weigh classes equally in the loss of each view.")
    patience: int | None = Field(
        10, ge=1, description="Stop after this many epochs without a better validation score; null: never."
    )
    crop: float = Field(0.875, gt=0, le=1, description="The side of an image's crop, as a share (224/256).")
    compile: bool | None = Field(
        None, description="Compile the encoders; by default where a GPU fine-tunes long enough to repay it."
    )
    cuda_graph: bool | None = Field(
        None, description="On a GPU, replay each step as a CUDA graph; by default if all is built in."
    )

    @field_serializer("compile")
    def _as_in_format_1(self, compile: bool | None, info: SerializationInfo) -> bool | None:
        """Runs from when the default was false must keep their fingerprints."""
        return bool(compile) if info.context == EVERY_KEY else compile


class ModelSettings(Options):
    """What classifiers and clusterers share."""

    NETWORK_KEYS: ClassVar[tuple[str, ...]] = (
        "head",
        "pseudo_hidden",
        "loss",
        "divergence",
        "prior",
        "train",
    )

    learner: LearnerChoice | None = Field(
        None,
        description="auto, network, kernel, trees or a list. Unset, it is network for a clusterer, or if "
        "any of the network's settings or a trainable encoder is named; otherwise auto.",
    )
    views: dict[str, ViewSettings] | None = Field(None, description="By default every view in the data.")
    encoders: dict[Kind, EncoderChoice] | None = Field(
        None, description="The encoder for each kind of view that names none, in place of the default."
    )
    head: HeadChoice = _named("exp", "Turns features into evidence.")
    pseudo_view: bool = Field(True, description="Add an opinion from all views' features together.")
    pseudo_hidden: int = Field(
        64, ge=0, description="Width of a layer before the pseudo-view's head, where views interact; 0: none."
    )
    loss: LossChoice = _named("evidential", "What the network's training minimises.")
    divergence: DivergenceChoice = _named("phd", "Penalises evidence for wrong classes.")
    prior: Literal["uniform", "class_frequency"] = Field("uniform", description="The divergence's target.")
    rule: RuleChoice = _named("simplified_dst", "Fuses the views' opinions.")
    gate: bool = Field(True, description="Discount a reading that is far from the training data.")
    cross_check: bool = Field(True, description="Discount a view that is at odds with the others.")
    sentinels: bool = Field(
        True, description="Take a logger's stand-in, such as -9999, for a gap, and train on no wild value."
    )
    check_columns: bool = Field(
        True, description="Leave out clocks, counters and copies of the label, and ask about people's ids."
    )
    columns: dict[str, dict[int | str, ColumnRole]] | None = Field(
        None, description="Settles a column's role, as {view: {name or position: feature, group or unused}}."
    )
    train: TrainSettings = Field(TrainSettings(), description="The training loop.")
    device: str = Field("auto", description="cpu, cuda, cuda:1, ...; auto takes a GPU when there is one.")

    @model_validator(mode="before")
    @classmethod
    def _name_view_divergences(cls, given: Any) -> Any:
        """Lay a view's options that name no divergence over those of the model's."""
        if not (isinstance(given, dict) and isinstance(given.get("views"), dict)):
            return given
        views, shared = dict(given["views"]), given.get("divergence", cls.model_fields["divergence"].default)
        for name, view in views.items():
            own = view.get("divergence") if isinstance(view, dict) else None
            if isinstance(own, dict) and "name" not in own:
                if isinstance(shared, Divergence):
                    own = type(shared).parse(shared.stated() | own)
                else:
                    own = (shared if isinstance(shared, dict) else {"name": shared}) | own
                views[name] = view | {"divergence": own}
        return given | {"views": views}

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        for key in () if self.may_have_network else self.network_keys:
            raise self.without_network(key)
        return self

    @model_serializer(mode="wrap")
    def _without_idle_keys(self, serialise: Any, info: SerializationInfo) -> Any:
        """Read back, a key that only the network uses would ask for one. So it is written only if named."""
        values = serialise(self)
        if (
            info.context == EVERY_KEY
            or self.network_keys
            or (self.learner not in (None, "auto") and self.may_have_network)
        ):
            return values
        crop = (
            {"train": {"crop": self.train.crop}} if "train" in values and self.train.model_fields_set else {}
        )
        return {key: value for key, value in values.items() if key not in self.NETWORK_KEYS} | crop

    @property
    def learners(self) -> list[Learner]:
        """The learners that are named, or that `auto` chooses from."""
        named = AUTO_LEARNERS if self.learner in (None, "auto") else self.learner
        return chosen_learners([named] if isinstance(named, Learner) else named)

    @property
    def may_have_network(self) -> bool:
        return self.learner in (None, "auto") or any(learner.name == NETWORK for learner in self.learners)

    @property
    def network_keys(self) -> list[tuple[str, ...]]:
        """Where these settings name something that only the network uses, encoders aside."""
        keys: list[tuple[str, ...]] = [
            ("train", key) for key in sorted(self.train.model_fields_set - {"crop"})
        ]
        keys += [(key,) for key in self.NETWORK_KEYS if key in self.model_fields_set - {"train"}]
        views = (self.views or {}).items()
        own = ("head", "neck", "divergence")
        return keys + [("views", name, key) for name, view in views for key in own if getattr(view, key)]

    def without_network(self, key: tuple[str, ...]) -> SettingsError:
        """Return the error for a setting that would have no effect."""
        names = ", ".join(learner.name for learner in self.learners)
        return SettingsError(
            f"{'.'.join(key)} sets the network, and the learner is {names}. Leave it out, or use "
            f"learner: [{names}, network].",
            key,
        )

    def with_default_views(self, stored: Mapping[str, ViewSpec]) -> Self:
        """Return the settings with any views that the task makes of the stored ones, where none are named."""
        return self

    def views_of(self, stored: Mapping[str, ViewSpec]) -> dict[str, ViewSettings]:
        """Return the settings of each of the model's views, with the stored view that it reads named."""
        views = {}
        for name, view in (self.views or dict.fromkeys(stored, ViewSettings())).items():
            if (source := view.source or name) not in stored:
                raise SettingsError(unknown("view", source, stored), ("views", name))
            views[name] = view.model_copy(update={"source": source})
        return views

    def encoder_for(self, kind: Kind) -> Encoder:
        """Return the encoder for a view of this kind that names none."""
        chosen = (self.encoders or {}).get(kind, VIEW_KINDS[kind].encoder)
        return TypeAdapter(EncoderChoice).validate_python(chosen)


class ClassifierSettings(ModelSettings):
    """A classifier."""

    default_learner: ClassVar[str] = "auto"

    filter: FilterChoice | None = _named("kalman", "Carries opinions along each sequence; null: none.")
    weigh_views: bool = Field(True, description="Learn on held-out rows how far to trust each view.")
    calibrate: bool = Field(True, description="Calibrate probabilities on held-out rows.")
    novelty: bool = Field(
        True, description="Score how new each sample is, and abstain on a clearly novel one."
    )
    folds: int = Field(
        5, ge=1, description="Cross-fit small data in this many folds; 1: never train on validation rows."
    )
    check_stuck: bool = Field(
        True,
        description="Take a channel that is stiller, for longer, than in training for stuck, and for a gap.",
    )
    coverage: float = Field(0.9, gt=0, lt=1, description="How often a prediction set holds the true class.")
    max_error: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Abstain enough to keep the error among answers under this rate: with 90% confidence on "
        "independent rows, and as an estimate on groups.",
    )
    memory_mb: float = Field(
        32,
        ge=0,
        description="Room for the feature vectors that `update` needs of training rows; 0 keeps none.",
    )
