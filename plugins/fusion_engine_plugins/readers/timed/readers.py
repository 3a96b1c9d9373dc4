"""The readers of tables, of ROS bags, and of both at once."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from fusion_engine.components import Reader
from fusion_engine.data.plan import Plan
from fusion_engine.data.views import ViewSpec, Window
from fusion_engine_plugins.readers.timed.cutting import view_maps
from fusion_engine_plugins.readers.timed.labels import is_label_table
from fusion_engine_plugins.readers.timed.options import BagOptions, RecordingOptions, TableOptions
from fusion_engine_plugins.readers.timed.samples import write_bags, write_tables
from fusion_engine_plugins.readers.timed.source import Source, tables_and_bags

_FILES_IN_A_QUICK_LOOK = 2000


class RecordingReader(Reader, RecordingOptions):
    def plan(self, path: Path, window: Window | None = None) -> Plan:
        return self.plan_all([path], window)

    def plan_all(self, paths: Sequence[Path], window: Window | None = None) -> Plan:
        return Source(paths, self).plan(window)

    def readings(
        self, paths: Sequence[Path], views: Sequence[ViewSpec]
    ) -> Iterator[tuple[str, Iterator[tuple[int, str, np.ndarray]]]]:
        return Source(paths, self.model_copy(update={"views": view_maps(views) or None})).readings(views)

    def write_sample(self, path: Path) -> None:
        write_tables(path)


class TableReader(RecordingReader, TableOptions):
    """CSV, TSV and Parquet files: samples in lines, or timed readings in one file or a file per sensor."""

    name: ClassVar[str] = "table"

    @classmethod
    def recognises(cls, path: Path) -> float:
        tables, bags, others = tables_and_bags([path], _FILES_IN_A_QUICK_LOOK)
        if not tables:
            return 0.0
        # Beside images or arrays, a table is more likely their index.
        return 0.1 if bags or others >= len(tables) else 0.8


class BagReader(RecordingReader, BagOptions):
    """ROS 1 bags and ROS 2 bags in sqlite3 or MCAP, read without ROS."""

    name: ClassVar[str] = "rosbag"

    @classmethod
    def recognises(cls, path: Path) -> float:
        return 0.9 if tables_and_bags([path], _FILES_IN_A_QUICK_LOOK)[1] else 0.0

    def write_sample(self, path: Path) -> None:
        write_bags(path)


class MixedReader(RecordingReader, TableOptions, BagOptions):
    """Tables and bags together, as one store whose views have common channels and rates."""

    name: ClassVar[str] = "recordings"

    @classmethod
    def recognises(cls, path: Path) -> float:
        tables, bags, _ = tables_and_bags([path], _FILES_IN_A_QUICK_LOOK)
        if bags and not all(map(is_label_table, tables)):
            return 0.95
        # Less than the reader of that format, but the only one that knows every path of a mixed list.
        return 0.6 * max(TableReader.recognises(path), BagReader.recognises(path))
