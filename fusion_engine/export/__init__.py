"""Turns a trained model into ONNX graphs for the live runtime, in a folder that is a ROS 2 package too."""

from fusion_engine.export.exporting import export_model

__all__ = ["export_model"]
