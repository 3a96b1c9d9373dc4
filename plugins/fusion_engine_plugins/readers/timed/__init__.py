"""The built-in readers of timed readings."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.readers.timed.readers import BagReader, MixedReader, TableReader


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [TableReader, BagReader, MixedReader]
