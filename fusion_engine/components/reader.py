"""The component that reads people's files."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components.base import Component
from fusion_engine.data.plan import Plan
from fusion_engine.data.views import Window


class Reader(Component):
    """Reads one family of files. The importer turns its plan into a store."""

    kind: ClassVar[str] = "reader"

    @classmethod
    @abstractmethod
    def recognises(cls, path: Path) -> float:
        """Return how surely `path` is in this format, from 0 to 1, after a quick look."""

    @abstractmethod
    def plan(self, path: Path, window: Window | None = None) -> Plan:
        """Return the views and parts at `path`. `window` cuts timed readings into rows."""

    def write_sample(self, path: Path) -> None:
        """Write a small generated data set at `path`, in this reader's format."""
        raise SettingsError(f'The reader "{self.name}" has no sample data. Give a path with --data.')
