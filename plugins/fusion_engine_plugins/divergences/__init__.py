"""The built-in divergences."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.divergences.dirichlet import KullbackLeibler, ProperHolder, SymmetricHolder


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [KullbackLeibler, ProperHolder, SymmetricHolder]
