"""The built-in filters."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.filters.kalman import Kalman
from fusion_engine_plugins.filters.markov import Markov
from fusion_engine_plugins.filters.smoother import KalmanSmoother


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Kalman, Markov, KalmanSmoother]
