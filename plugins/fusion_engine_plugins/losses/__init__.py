"""The built-in losses."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.losses.evidential import Evidential


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Evidential]
