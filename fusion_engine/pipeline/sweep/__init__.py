"""Grids, searches and ablations over a pipeline's keys."""

from fusion_engine.pipeline.sweep.running import run_sweep

__all__ = ["run_sweep"]
