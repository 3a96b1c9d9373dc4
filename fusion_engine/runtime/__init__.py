"""Runs an exported model on live sensors. Needs numpy and onnxruntime, and is copied into every export."""

from ..basics.assessment import Assessment, Estimate
from ..basics.errors import DataError, FusionError, FusionWarning
from .live import LiveFusion

__all__ = ["Assessment", "DataError", "Estimate", "FusionError", "FusionWarning", "LiveFusion"]
