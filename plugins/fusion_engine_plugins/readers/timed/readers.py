"""The readers of tables, of ROS bags, and of both at once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine.components import Reader
from fusion_engine.data.plan import Plan
from fusion_engine.data.sound_files import is_sound_file
from fusion_engine.data.views import ViewSpec, Window
from fusion_engine_plugins.readers.timed.cutting import view_maps
from fusion_engine_plugins.readers.timed.finding import holds_a_table, tables_and_bags
from fusion_engine_plugins.readers.timed.label_table import is_label_table
from fusion_engine_plugins.readers.timed.options import BagOptions, RecordingOptions, TableOptions
from fusion_engine_plugins.readers.timed.samples import write_bags, write_tables
from fusion_engine_plugins.readers.timed.source import Source
from fusion_engine_plugins.readers.timed.table_text import PLAIN, TABLES, WORKBOOKS, ending

_FILES_IN_A_QUICK_LOOK, _TEXTS_IN_A_QUICK_LOOK = 2000, 20
_WITHOUT_GAPS = {"gaps": False, "sentinels": False}


def _quick_look(path: Path) -> tuple[list[Path], list[Path], int]:
    """Return the tables, the bags and the number of other data files at `path`, without reading much."""
    files, bags, others = tables_and_bags([path], _FILES_IN_A_QUICK_LOOK)
    tables = [file for file in files if ending(file) not in (*PLAIN, *WORKBOOKS)]
    # Beside images or arrays, text files and workbooks are poses, boxes or notes.
    if not tables and 2 * others < len(files):
        for file in files[:: len(files) // _TEXTS_IN_A_QUICK_LOOK + 1]:
            with suppress(DataError):
                if holds_a_table(file):
                    return files, bags, others
    return tables, bags, others


class RecordingReader(Reader, RecordingOptions):
    @classmethod
    def attaches(cls, path: Path) -> bool:
        """A shell's * names a recording's sound beside it."""
        return is_sound_file(path) and any(
            path.with_suffix(end).exists() for end in (*TABLES, ".bag", ".mcap")
        )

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
    """Tables in text, workbooks or Parquet: samples in lines, or timed readings in one file or several."""

    name: ClassVar[str] = "table"
    format_1_options: ClassVar[dict[str, Any]] = _WITHOUT_GAPS

    @classmethod
    def recognises(cls, path: Path) -> float:
        tables, bags, others = _quick_look(path)
        if not tables:
            return 0.0
        # Beside images or arrays, a table is more likely their index.
        return 0.1 if bags or others >= len(tables) else 0.8


class BagReader(RecordingReader, BagOptions):
    """ROS 1 bags and ROS 2 bags in sqlite3 or MCAP, read without ROS."""

    name: ClassVar[str] = "rosbag"
    format_1_options: ClassVar[dict[str, Any]] = {**_WITHOUT_GAPS, "range_limits": False}

    @classmethod
    def recognises(cls, path: Path) -> float:
        return 0.9 if tables_and_bags([path], _FILES_IN_A_QUICK_LOOK)[1] else 0.0

    def write_sample(self, path: Path) -> None:
        write_bags(path)


class MixedReader(RecordingReader, TableOptions, BagOptions):
    """Tables and bags together, as one store whose views have common channels and rates."""

    name: ClassVar[str] = "recordings"
    format_1_options: ClassVar[dict[str, Any]] = {**_WITHOUT_GAPS, "range_limits": False}

    @classmethod
    def recognises(cls, path: Path) -> float:
        tables, bags, _ = _quick_look(path)
        if bags and not all(map(is_label_table, tables)):
            return 0.95
        # Less than the reader of that format, but the only one that knows every path of a mixed list.
        return 0.6 * max(TableReader.recognises(path), BagReader.recognises(path))
