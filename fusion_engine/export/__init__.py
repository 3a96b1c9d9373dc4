"""Turns a trained model into ONNX graphs for the live runtime, and plays recordings through the result."""

from fusion_engine.export.exporting import export_model

__all__ = ["export_model"]
