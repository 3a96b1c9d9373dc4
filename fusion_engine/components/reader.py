"""The component that reads people's files."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components.base import Component
from fusion_engine.data.importing.joining import join_plans, plan_each
from fusion_engine.data.plan import Plan
from fusion_engine.data.views import ViewSpec, Window


class Reader(Component):
    """Reads one family of files. The importer turns its plan into a store.

    format_1_options: the options under which it gives the values that a model of format 1 was trained on.
    benchmark_classes: those over which the data set's own benchmark scores whole sequences, if it has one.
    """

    kind: ClassVar[str] = "reader"
    format_1_options: ClassVar[dict[str, Any]] = {}
    benchmark_classes: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def recognises(cls, path: Path) -> float:
        """Return how surely `path` is in this format, from 0 to 1, after a quick look."""

    @classmethod
    def attaches(cls, path: Path) -> bool:
        """Return whether `plan_all` takes `path` beside sources that it recognises, as it may their index."""
        return False

    @abstractmethod
    def plan(self, path: Path, window: Window | None = None) -> Plan:
        """Return the views and parts at `path`. `window` cuts timed readings into rows."""

    def plan_all(self, paths: Sequence[Path], window: Window | None = None) -> Plan:
        """Return one plan for several sources. By default their views are matched by name."""
        return join_plans(plan_each({path: partial(self.plan, path, window) for path in paths}))

    def inputs(self, path: Path) -> list[Path]:
        """Return the files and folders that an import of `path` depends on, so that it's redone in time.

        By default these are `path`, options that are paths, and files that other options name.
        """
        named = [Path(text) for _, text in self if isinstance(text, str) and os.access(text, os.F_OK)]
        return [path, *(value for _, value in self if isinstance(value, Path)), *filter(Path.is_file, named)]

    def readings(
        self, paths: Sequence[Path], views: Sequence[ViewSpec]
    ) -> Iterator[tuple[str, Iterator[tuple[int, str, np.ndarray]]]]:
        """Give each recording's name, and its raw (stamp_ns, view name, reading) in time order."""
        raise SettingsError(f'The reader "{self.name}" has no timed readings. Give a table or a bag.')

    def write_sample(self, path: Path) -> None:
        """Write a small generated data set at `path`, in this reader's format."""
        raise SettingsError(f'The reader "{self.name}" has no sample data. Give a path with --data.')
