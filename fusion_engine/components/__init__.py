"""Everything that a plugin needs: the six interfaces, the hook, and the registry."""

from fusion_engine.components.base import Component
from fusion_engine.components.encoder import Encoder, EncoderModule
from fusion_engine.components.evidence import Divergence, Head, Rule
from fusion_engine.components.filter import Filter, FilterModule
from fusion_engine.components.reader import Reader
from fusion_engine.components.registry import KINDS, create, hookimpl, register, registry
from fusion_engine.components.timeline import Timeline

__all__ = [
    "KINDS",
    "Component",
    "Divergence",
    "Encoder",
    "EncoderModule",
    "Filter",
    "FilterModule",
    "Head",
    "Reader",
    "Rule",
    "Timeline",
    "create",
    "hookimpl",
    "register",
    "registry",
]
