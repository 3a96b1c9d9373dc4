"""All that a plugin needs: the eight interfaces, what they take and give, the hook and the registry."""

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine.components.base import Component
from fusion_engine.components.encoder import Encoder, EncoderModule
from fusion_engine.components.evidence import Divergence, Head, Rule
from fusion_engine.components.examples import Examples, Fold, Sample
from fusion_engine.components.filter import Filter, FilterModule
from fusion_engine.components.learner import Learner, LearnerModule, Opinions
from fusion_engine.components.loss import Loss, TrainingStep
from fusion_engine.components.per_view import PerView
from fusion_engine.components.reader import Reader
from fusion_engine.components.registry import KINDS, create, hookimpl, register, registry
from fusion_engine.components.timeline import Timeline
from fusion_engine.data.account import SAMPLE, Tally
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.sources import files_under, signature
from fusion_engine.data.views import ViewSpec, Window

__all__ = [
    "KINDS",
    "SAMPLE",
    "AmbiguousError",
    "Component",
    "DataError",
    "Divergence",
    "Encoder",
    "EncoderModule",
    "Examples",
    "Filter",
    "FilterModule",
    "Fold",
    "Head",
    "Learner",
    "LearnerModule",
    "Loss",
    "Opinions",
    "Part",
    "PerView",
    "Plan",
    "Reader",
    "Rows",
    "Rule",
    "Sample",
    "Tally",
    "Timeline",
    "TrainingStep",
    "ViewSpec",
    "Window",
    "create",
    "files_under",
    "hookimpl",
    "register",
    "registry",
    "signature",
]
