"""The built-in image backbones."""

from fusion_engine.components import Component, hookimpl


@hookimpl
def fusion_components() -> list[type[Component]]:
    return []
