"""Runs an exported model on live sensors. Needs numpy and onnxruntime, and is copied into every export."""

from ..basics.assessment import Assessment
from ..basics.errors import DataError, FusionError, FusionWarning
from .live import LiveFusion

__all__ = ["Assessment", "DataError", "FusionError", "FusionWarning", "LiveFusion"]
