"""The built-in readers of timed readings."""

from fusion_engine.components import Component, hookimpl


@hookimpl
def fusion_components() -> list[type[Component]]:
    return []
