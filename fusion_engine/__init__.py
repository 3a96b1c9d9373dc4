"""Fuse several sensors or views into one answer, with an uncertainty that can be trusted."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `--help` and the live runtime never pay for torch.
_HOMES = {
    "Assessment": "basics.assessment",
    "FusionClassifier": "estimators.classifier",
    "FusionClusterer": "estimators.clusterer",
    "FusionError": "basics.errors",
    "Health": "basics.health",
    "Opinion": "opinion",
    "PointCloud": "basics.clouds",
    "Sound": "basics.sound",
    "check_component": "components.contracts",
    "create": "components",
    "export_model": "export",
    "load": "estimators.loading",
    "open_store": "data.store",
    "register": "components",
    "write_store": "data.store",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
