"""The built-in filters."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.filters.kalman import Kalman


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Kalman]
