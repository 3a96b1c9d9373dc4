"""Tables that name image or sound files. Each row is a sample, and each column of files a view."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import ClassVar

import numpy as np
from PIL import Image
from pydantic import Field, field_validator

from fusion_engine.basics.errors import listed, unknown
from fusion_engine.components import (
    AmbiguousError,
    DataError,
    Part,
    Plan,
    Rows,
    ViewSpec,
    Window,
    files_under,
)
from fusion_engine.data.importing.keys import KeyIndex, as_key
from fusion_engine.data.sound_files import (
    SOUND_SUFFIXES,
    Extent,
    SampleRate,
    sound_extent,
    sound_row,
    sound_spec,
)
from fusion_engine.data.sources import signature
from fusion_engine_plugins.readers import pictures
from fusion_engine_plugins.readers.image_options import ImageOptions
from fusion_engine_plugins.readers.image_tables import is_table
from fusion_engine_plugins.readers.timed.cells import open_cells
from fusion_engine_plugins.readers.timed.columns import tidied
from fusion_engine_plugins.readers.timed.options import TableOptions
from fusion_engine_plugins.readers.timed.readers import TableReader
from fusion_engine_plugins.readers.timed.samples import GENERATED_MARK
from fusion_engine_plugins.readers.timed.streams import key
from fusion_engine_plugins.readers.timed.table_text import first_text, on_disk, sheets_of

_SUFFIXES = pictures.SUFFIXES | SOUND_SUFFIXES
_NAMES_A_FILE = re.compile(rf"\w({'|'.join(map(re.escape, _SUFFIXES))})\b", re.IGNORECASE)
_CELLS_IN_A_LOOK, _FILES_IN_A_LOOK, _TABLES_IN_A_LOOK = 8, 500, 8
# For each table, its columns of file names.
Columns = dict[Path, dict[str, np.ndarray]]


class FileTable(TableReader, ImageOptions):
    """A table whose rows name images or sounds, by paths from its folder, beside any other columns."""

    name: ClassVar[str] = "file_table"
    file_columns: dict[str, str] | None = Field(
        None, description="Each column of file names, to the name of its view; by default found."
    )
    file_root: str | None = Field(None, description="A further folder in which the files may lie.")
    sample_rates_hz: dict[str, SampleRate] = Field(
        {}, description="The rate of each view of sound; by default its files' lowest."
    )
    recorded: bool = Field(False, description="Set by an import: new tables may lack what the options name.")

    @field_validator("file_columns")
    @classmethod
    def _one_column_for_a_view(cls, columns: dict[str, str] | None) -> dict[str, str] | None:
        if columns and len(set(columns.values())) < len(columns):
            raise ValueError(f"Give each of {listed(columns)} a view of its own.")
        return columns

    @classmethod
    def recognises(cls, path: Path) -> float:
        """Where a folder's table names one file in a row, the reader of those files pairs them."""
        # Without its files it is a plain table, unless this reader was asked for, as a run's pipeline does.
        plain = 0.05 if TableReader.recognises(path) > 0.5 else 0
        if path.is_dir():
            tables = filter(is_table, chain(path.iterdir(), islice(files_under(path), _FILES_IN_A_LOOK)))
            found = (_held_columns(table, path) for table in islice(tables, _TABLES_IN_A_LOOK))
            return 0.82 if any(count > 1 for count in found) else plain
        return 0.85 if is_table(path) and _held_columns(path, path.parent) else plain

    @property
    def file_views(self) -> Mapping[str, str]:
        return {key(column): view for column, view in (self.file_columns or {}).items()}

    @property
    def is_pinned(self) -> bool:
        return self.recorded

    def inputs(self, path: Path) -> list[Path]:
        finder, files = self._finder([path]), []
        with suppress(DataError):
            for table, columns in self._columns([path]).items():
                files += [
                    finder.find(table, cell) for cells in columns.values() for cell in set(cells) if cell
                ]
        return [*super().inputs(path), *sorted(set(filter(Path.is_file, files)))]

    def plan_all(self, paths: Sequence[Path], window: Window | None = None) -> Plan:
        if window or isinstance(self.window, Window):
            raise DataError("Each row of a table that names files is a sample. Leave the window out.")
        if not (tables := self._columns(paths)) and self.recorded and self.views:
            return TableReader.plan_all(self.model_copy(update={"file_columns": None}), paths)
        if not tables:
            raise DataError(f"{paths[0]} has no column of image or sound files. Check it, or file_columns.")
        finder, files = self._finder(paths), dict[str, list[Path]]()
        for table, columns in tables.items():
            for column, cells in columns.items():
                files.setdefault(column, []).extend(finder.find(table, cell) for cell in cells if cell)
        finder.refuse_outside(chain(*files.values()))
        for column in () if self.recorded else self.file_views.keys() - files.keys():
            with open_cells(next(iter(tables)), self) as table_cells:
                raise DataError(f"file_columns: {unknown('column', column, table_cells.names)}")
        names = self.file_views or _view_names(files)
        by_view = {names[column]: list(dict.fromkeys(found)) for column, found in files.items()}
        images = {view: found for view, found in by_view.items() if not _are_sounds(found)}
        if not self.recorded:
            self.refuse_unknown_views(by_view.keys() - images.keys(), "sample_rates_hz")
        reader, notes = self.settled(images, finder.roots[0], self.recorded)
        sources = [*(path for path in paths if path.is_file()), *map(on_disk, tables)]
        options = self.model_copy(update={"file_columns": names})
        plan = TableReader.plan_all(options, list(dict.fromkeys(sources)))
        specs = [
            reader.image_spec(view, reader.kinds[view])
            if view in images
            else sound_spec(view, _extents(found), self.sample_rates_hz.get(view))
            for view, found in by_view.items()
        ]
        for view in by_view.keys() & {spec.name for spec in plan.views}:
            cause = f'Both a column of files and some of numbers would be the view "{view}".'
            renamed = {column: f"{own}_file" if own == view else own for column, own in names.items()}
            raise AmbiguousError(cause, {"to rename the former": {"file_columns": renamed}})
        rates = {spec.name: spec.origin["sample_rate_hz"] for spec in specs if spec.kind == "audio"}
        used = {file: f"view {view}" for view, found in by_view.items() for file in found}
        plan = replace(
            plan,
            notes=(*plan.notes, *notes),
            settings={
                **plan.settings,
                **reader.found_options(),
                "file_columns": names,
                "sample_rates_hz": rates,
                "recorded": True,
            },
            used_files={**(plan.used_files or {}), **used},
        )
        return reader._with_a_part_for_each_row(plan, specs, finder)

    def write_sample(self, path: Path) -> None:
        path.mkdir(parents=True)
        random, lines = np.random.default_rng(0), ["front,back,label"]
        for row in range(20):
            for side in ("front", "back"):
                pixels = random.integers(128, size=(16, 16, 3), dtype=np.uint8) + 127 * (row % 2)
                Image.fromarray(pixels).save(path / f"{side}{row}.png")
            lines.append(f"front{row}.png,back{row}.png,{('dark', 'light')[row % 2]}")
        (path / "samples.csv").write_text("\n".join(lines))
        (path / GENERATED_MARK).write_text("These images are made up, and say nothing of real accuracy.\n")

    def _finder(self, paths: Sequence[Path]) -> "_Finder":
        roots = [path if path.is_dir() else path.parent for path in paths]
        return _Finder([*roots, *([Path(self.file_root).expanduser()] if self.file_root else [])])

    def _columns(self, paths: Sequence[Path]) -> Columns:
        tables = (file for path in paths for file in files_under(path) if is_table(file))
        sheets = (
            sheet for file in tables if file in paths or _may_name_files(file) for sheet in sheets_of(file)
        )
        return {sheet: found for sheet in sheets if (found := _file_columns(sheet, self))}

    def _with_a_part_for_each_row(self, plan: Plan, specs: list[ViewSpec], finder: "_Finder") -> Plan:
        """So files are decoded side by side, and a bad one costs only its row."""
        parts, notes, tallies = [], list(plan.notes), list(plan.tallies)
        for part in plan.parts:
            for rows in part.load():
                notes, tallies = notes + list(rows.notes), tallies + list(rows.tallies)
                for place in range(rows.count):
                    row = replace(rows.take(np.array([place])), notes=(), tallies=())
                    cells = {spec.name: row.views.pop(spec.name, [""])[0] for spec in specs}
                    files = {view: finder.find(part.files[0], cell) for view, cell in cells.items() if cell}
                    state = signature(filter(Path.is_file, files.values()), part.signature, place)
                    load = partial(self._decoded, row, specs, files)
                    parts.append(Part(str(row.columns["ids"][0]), 1, load, state, tuple(files.values())))
        return replace(
            plan, views=[*specs, *plan.views], parts=parts, notes=tuple(notes), tallies=tuple(tallies)
        )

    def _decoded(self, row: Rows, specs: list[ViewSpec], files: Mapping[str, Path]) -> list[Rows]:
        views = dict(row.views)
        for spec in (spec for spec in specs if spec.name in files):
            if not (file := files[spec.name]).is_file():
                raise DataError(
                    f"{file} is named in the table, but does not exist. Add it, or empty its cell."
                )
            if spec.is_image:
                views[spec.name] = pictures.decode(file, spec, tones=self.tones(spec.name))[None]
            else:
                views[spec.name] = sound_row(file, spec)[None]
        return [replace(row, views=views)]


class _Finder:
    """Finds the file that a cell names, from its table's folder or in one of `roots`."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.roots = [Path(os.path.normpath(root.absolute())) for root in dict.fromkeys(roots)]
        self._standing_for: dict[Path, str] = {}

    def find(self, table: Path, cell: str) -> Path:
        """Return the file or, if there is none, where it should have been."""
        name, folders = as_key(cell), [on_disk(table).absolute().parent, *self.roots]
        tried = [Path(os.path.normpath(folder / name)) for folder in folders]
        if existing := list(filter(os.path.isfile, tried)):
            return existing[0]
        # A table may name files by their last part, or by where they lay on another machine.
        if "/" in name and any(os.path.isdir(file.parent) for file in tried):  # noqa: PTH112
            return tried[0]
        files, index = self._listing
        found = [files[place] for place in index.find(name) if files[place].name == tried[0].name]
        if len(found) > 1:
            raise DataError(f'{table}: "{cell}" may be {found[0]} or {found[1]}. Write its folder too.')
        if found and "/" in name and (rival := self._standing_for.setdefault(found[0], name)) != name:
            raise DataError(
                f'{table}: both "{rival}" and "{name}" would be {found[0]}. Restore their folders.'
            )
        return (found or tried)[0]

    def refuse_outside(self, files: Iterable[Path]) -> None:
        """A table may have come from anyone, so it must not bring in files from wherever it likes."""
        strays = (file for file in files if not any(map(file.is_relative_to, self.roots)))
        if outside := list(filter(os.path.isfile, strays)):
            folder = os.path.commonpath([file.parent for file in outside])
            raise AmbiguousError(
                f"The table names files outside the folder that was given, such as {outside[0]}.",
                {"to read them": {"file_root": folder}},
            )

    @cached_property
    def _listing(self) -> tuple[list[Path], KeyIndex]:
        names = {
            file: file.relative_to(root).as_posix()
            for root in self.roots
            for file in files_under(root)
            if file.suffix.lower() in _SUFFIXES
        }
        return list(names), KeyIndex(names.values())


def _may_name_files(table: Path) -> bool:
    with suppress(DataError):
        return bool(_NAMES_A_FILE.search(first_text(table)))
    return False


def _file_columns(table: Path, options: TableOptions) -> dict[str, np.ndarray]:
    """Return the columns that the options name, or else those in which most cells end as such files do."""
    with open_cells(table, options) as cells:
        if options.file_views:
            return {name: tidied(cells.texts(name)) for name in cells.names if name in options.file_views}
        columns = {name: tidied(texts) for name, texts in cells.read(cells.names)[1].items()}
    return {
        name: texts
        for name, texts in columns.items()
        if 2 * sum(PurePosixPath(cell).suffix.lower() in _SUFFIXES for cell in texts[texts != ""][:99])
        > len(texts[texts != ""][:99])
        and not any("://" in cell for cell in texts[:_CELLS_IN_A_LOOK])
    }


def _held_columns(table: Path, folder: Path) -> int:
    """Return how many of a table's columns name files that are at hand."""

    def exists(cell: str) -> bool:
        name = as_key(cell)
        places = chain(
            [table.parent, folder], filter(Path.is_dir, islice(folder.iterdir(), _FILES_IN_A_LOOK))
        )
        return any(os.path.isfile(place / name) for place in places)  # noqa: PTH113

    with suppress(DataError):
        if _may_name_files(table) and (columns := _file_columns(sheets_of(table)[0], TableOptions())):
            return sum(any(map(exists, cells[cells != ""][:_CELLS_IN_A_LOOK])) for cells in columns.values())
    return 0


def _are_sounds(files: Sequence[Path]) -> bool:
    return 2 * sum(file.suffix.lower() in SOUND_SUFFIXES for file in files) > len(files)


def _view_names(files: Mapping[str, list[Path]]) -> dict[str, str]:
    """The only images or sounds are named as in a folder of them, so that one model reads both."""
    usual = {column: "audio" if _are_sounds(found) else "image" for column, found in files.items()}
    return {column: name if [*usual.values()].count(name) == 1 else column for column, name in usual.items()}


def _extents(files: Sequence[Path]) -> Iterator[Extent]:
    """A bad file raises its error again when it is imported, where it can be skipped."""
    for file in files:
        with suppress(DataError):
            yield sound_extent(file)
