"""The built-in learners that need no gradient loop."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.learners.kernel.learner import Kernel
from fusion_engine_plugins.learners.trees import Trees


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Kernel, Trees]
