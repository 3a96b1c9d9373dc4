"""The built-in encoders of vectors, series, sound and clouds, and the one that wraps a user's module."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.encoders.cloud import Cloud
from fusion_engine_plugins.encoders.conv1d import Conv1d
from fusion_engine_plugins.encoders.identity import Identity
from fusion_engine_plugins.encoders.log_mel import LogMel
from fusion_engine_plugins.encoders.mlp import Mlp
from fusion_engine_plugins.encoders.own_module import OwnModule
from fusion_engine_plugins.encoders.series.encoder import Signal


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Identity, Mlp, Signal, Conv1d, LogMel, Cloud, OwnModule]
