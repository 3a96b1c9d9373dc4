"""The built-in heads."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.heads.linear import Exp, Relu, Softplus


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Softplus, Exp, Relu]
