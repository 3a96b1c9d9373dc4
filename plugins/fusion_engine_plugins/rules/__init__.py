"""The built-in rules."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.rules.binary import Bpa, DsCombine, ds_bpa, ds_combine
from fusion_engine_plugins.rules.dempster import SimplifiedDst
from fusion_engine_plugins.rules.discounted import Discounted
from fusion_engine_plugins.rules.pooling import Average, Cumulative

__all__ = ["Bpa", "ds_bpa", "ds_combine"]


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [SimplifiedDst, DsCombine, Cumulative, Average, Discounted]
