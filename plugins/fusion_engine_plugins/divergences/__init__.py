"""The built-in divergences, and the loss that uses them."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.divergences.dirichlet import KullbackLeibler, ProperHolder, SymmetricHolder
from fusion_engine_plugins.losses.evidential import Evidential


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [KullbackLeibler, ProperHolder, SymmetricHolder, Evidential]
