"""`report.html`: the outcome of a run or a sweep, as one page that needs no network."""

from fusion_engine.evaluation.report.run import write_report
from fusion_engine.evaluation.report.sweep import write_sweep_report

__all__ = ["write_report", "write_sweep_report"]
