"""Which learners a model may have, and their modules."""

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components import Learner, LearnerModule
from fusion_engine.components.outputs import OUTPUT_KINDS
from fusion_engine.model.embedding import Embedder, Embedding
from fusion_engine.settings.choices import chosen_learners
from fusion_engine.settings.model import NETWORK, ClassifierSettings, ViewSettings
from fusion_engine.training.learner import NetworkModule
from fusion_engine.training.network import Branch


def with_learner(settings: ClassifierSettings, embedding: Embedding) -> ClassifierSettings:
    """Return the settings with `learner` set, or refuse one that can't do what they and the data ask."""
    views = settings.views_of(embedding.stored)
    named = {e.spec.name: key for e in embedding if (key := _trainable(e, views[e.spec.name], settings))}
    if settings.learner is None:
        chosen = NETWORK if named or settings.network_keys else settings.default_learner
        return settings.model_copy(update={"learner": chosen_learners(chosen)})
    for embedder in () if settings.may_have_network else embedding:
        if key := named.get(embedder.spec.name):
            raise settings.without_network(key)
    others = [] if settings.learner == "auto" else [x.name for x in settings.learners if x.name != NETWORK]
    for embedder in embedding:
        if embedder.needs_network and others:
            raise SettingsError(
                f'The learner "{others[0]}" takes vectors, and view "{embedder.spec.name}" holds '
                f"{embedder.spec.kind} whose encoder has to be trained. Give that view a frozen encoder, or "
                "use learner: network.",
                ("learner",),
            )
    return settings


def candidates(settings: ClassifierSettings, embedding: Embedding) -> list[Learner]:
    """Return the learners to try. Of other classifiers' outputs, `auto` learns only how far to trust them."""
    only_network = any(e.needs_network or e.spec.kind in OUTPUT_KINDS for e in embedding)
    return [
        x for x in settings.learners if x.name == NETWORK or not (only_network and settings.learner == "auto")
    ]


def build_learner(
    learner: Learner, settings: ClassifierSettings, embedding: Embedding, classes: int
) -> LearnerModule:
    if learner.name != NETWORK:
        return learner.build([embedder.learnable for embedder in embedding], classes)
    views = settings.views_of(embedding.stored).values()
    branches = [
        Branch(
            embedder.learnable,
            embedder.encoder if embedder.backbone is None else view.neck or settings.encoder_for("vector"),
            view.head or settings.head,
            view.divergence,
        )
        for embedder, view in zip(embedding, views, strict=True)
    ]
    return NetworkModule(branches, classes, settings)


def resolved(settings: ClassifierSettings, embedding: Embedding, has_network: bool) -> ClassifierSettings:
    """Return the settings with every choice that was left to the data made, as far as the model uses it."""
    views = {}
    for embedder, (name, view) in zip(embedding, settings.views_of(embedding.stored).items(), strict=True):
        chosen = {"encoder": embedder.encoder} if has_network or embedder.backbone is not None else {}
        views[name] = view.model_copy(
            update=chosen | ({"head": view.head or settings.head} if has_network else {})
        )
    # What the network used is saved in full, so that no later default changes it.
    stated = {key: getattr(settings, key) for key in settings.NETWORK_KEYS if has_network}
    return settings.model_copy(update={"views": views, **stated})


def _trainable(
    embedder: Embedder, view: ViewSettings, settings: ClassifierSettings
) -> tuple[str, ...] | None:
    """Return where the settings name an encoder that would train on this view, if they do."""
    trains = embedder.encoder is not None and embedder.backbone is None
    if trains and view.encoder:
        return "views", embedder.spec.name, "encoder"
    kind = embedder.learnable.kind
    return ("encoders", kind) if embedder.encoder is not None and kind in (settings.encoders or {}) else None
