"""Folders of image files."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, field_validator

from fusion_engine.basics.errors import unknown
from fusion_engine.basics.resizing import resized
from fusion_engine.components import SAMPLE, DataError, Plan, Tally, Window, files_under
from fusion_engine.data.importing.joining import failing_plan, join_plans, with_failures
from fusion_engine.data.importing.keys import as_key
from fusion_engine_plugins.readers import image_kinds, pictures
from fusion_engine_plugins.readers.image_options import ImageOptions
from fusion_engine_plugins.readers.image_paths import FIELDS, Sample, columns_of, guess_pairs, samples_of
from fusion_engine_plugins.readers.image_tables import ImageTables, is_table
from fusion_engine_plugins.readers.pictures import ImageKind
from fusion_engine_plugins.readers.tones import Tones

_UNMATCHED = "not matched by the pattern and its views"
# Beside images, these are samples too, and passing over them would thin their classes.
_UNDECODED = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".exr", ".dcm", ".tga")


@dataclass(frozen=True)
class _Folder:
    """One source's images as samples, with the files that are in none, and why."""

    path: Path
    pattern: str | None
    views: dict[str, str]
    samples: list[Sample]
    images: int
    unmatched: list[str]
    unused: dict[Path, str]


class ImageFolder(ImageOptions):
    """Images in a folder per class, perhaps under train and test, or unlabelled in one folder."""

    name: ClassVar[str] = "image_folder"
    format_1_options: ClassVar[dict[str, Any]] = {"background": "none", "depth_unit": "m", "table": "none"}
    pattern: str | None = Field(
        None,
        description="A regular expression searched in each file's path below the folder. Its named groups "
        "may be view, label, group, sequence, frame and split. A sample's files differ only in `view`.",
    )
    views: dict[str, str] = Field(
        {}, description="A view's name for each text that `view` matches; others are left out."
    )
    side_by_side: bool | None = Field(
        None, description="Each file has RGB on the left and HHA on the right. By default the seam tells."
    )
    rate_hz: float = Field(30.0, gt=0, description="Frames a second, to turn `frame` into a stamp.")
    table: dict[str, Any] | Literal["none"] = Field(
        {},
        description='Options of the reader "table", for tables that name the images, or "none".',
    )

    @field_validator("pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            groups = re.compile(pattern or "").groupindex
        except re.error as error:
            raise ValueError(f"This is no regular expression: {error}.") from error
        for group in set(groups) - set(FIELDS):
            raise ValueError(unknown("group", group, FIELDS))
        return pattern

    @classmethod
    def recognises(cls, path: Path) -> float:
        files = files_under(path)
        images = sum(map(_is_image, first := list(islice(files, 500))))
        if images and 2 * images >= len(first):
            return 0.5
        return 0.2 * bool(images or any(map(_is_image, files)))

    @classmethod
    def attaches(cls, path: Path) -> bool:
        return is_table(path)

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        return self.plan_all([path])

    def plan_all(self, paths: Sequence[Path], window: Window | None = None) -> Plan:
        folders = list(map(self._look, [path for path in paths if not is_table(path)] or paths))
        files: dict[str, list[Path]] = defaultdict(list, {view: [] for view in folders[0].views.values()})
        for sample in (sample for folder in folders for sample in folder.samples):
            for view, file in sample.files.items():
                files[view].append(file)
        # All sources are read alike, or a training folder and a test folder would differ by their ranges.
        settled, notes = self._settled({view: found for view, found in files.items() if found}, folders[0])
        plan = join_plans({folder.path: settled._plan_folder(folder) for folder in folders})
        found = {**settled.found_options(), "side_by_side": settled.side_by_side}
        settings = {"pattern": folders[0].pattern, "views": folders[0].views, **found}
        plan = replace(plan, notes=(*plan.notes, *notes), settings=settings)
        return plan if self.table == "none" else self._with_tables(plan, folders, paths, self.table)

    def _with_tables(
        self, plan: Plan, folders: list[_Folder], paths: Sequence[Path], options: dict[str, Any]
    ) -> Plan:
        named, found = ([file for file in files if is_table(file)] for files in (paths, plan.unused_files))
        is_joined = len(folders) > 1
        root = Path(os.path.commonpath([f.path.parent for f in folders])) if is_joined else folders[0].path
        # Joined sources have ids like train:cat/1.png.
        tables = ImageTables(
            plan,
            root,
            lambda name: as_key(name).replace(":", "/", is_joined),
            options,
            self.side_by_side is not None,
        )
        plan = tables.paired(named, found)
        return replace(plan, settings={**plan.settings, "table": tables.options})

    def _look(self, path: Path) -> _Folder:
        root = path if path.is_dir() else path.parent
        listed = {file.relative_to(root).as_posix(): file for file in files_under(path)}
        images = {name: file for name, file in listed.items() if _is_image(file)}
        if not images:
            raise DataError(
                f"{path} holds no images. Their names must end in {', '.join(sorted(pictures.SUFFIXES))}."
            )
        pattern, views = (self.pattern, self.views) if self.pattern is not None else guess_pairs(images)
        samples, unmatched = samples_of(images, pattern, views)
        if not samples:
            raise DataError(
                f"The pattern {pattern} and its views match no image in {path}, such as {unmatched[0]}."
            )
        unused = {file: "no image" for name, file in listed.items() if name not in images}
        unused |= {images[name]: _UNMATCHED for name in unmatched}
        return _Folder(path, pattern, views, samples, len(images), unmatched, unused)

    def _settled(self, files: dict[str, list[Path]], first: _Folder) -> tuple["ImageFolder", list[str]]:
        """Return this reader with every option that the images decide, and notes on those."""
        reader, notes = self.settled(files, first.path, self.side_by_side is not None)
        halves = self.side_by_side
        if halves is None:
            seams = map(image_kinds.has_seam, image_kinds.probes(files.get("image", [])))
            halves = reader.kinds == {"image": "colour"} and fmean(seams) > 0.7
        if halves and len(files) > 1:
            raise DataError("side_by_side takes one file per sample. Remove `view` from the pattern.")
        if halves:
            notes.append("Each file was cut into rgb and hha. To keep it whole, set side_by_side to false.")
        return reader.model_copy(update={"side_by_side": halves}), notes

    def _plan_folder(self, folder: _Folder) -> Plan:
        met = dict.fromkeys(view for sample in folder.samples for view in sample.files)
        kinds = {view: self.kinds[view] for view in (*folder.views.values(), *met) if view in met}
        tones = {view: self.tones(view) for view in kinds}
        stored: dict[str, ImageKind] = {"rgb": "colour", "hha": "colour"} if self.side_by_side else kinds
        specs = [self.image_spec(view, kind) for view, kind in stored.items()]
        read = (
            partial(_read_halves, self.size, tones) if self.side_by_side else pictures.decoder(specs, tones)
        )
        facts = repr(tones)
        parts = [
            pictures.sample_part(sample.files, read, facts, **columns)
            for sample, columns in zip(folder.samples, columns_of(folder.samples, self.rate_hz), strict=True)
        ]
        used = {
            file: "views rgb and hha" if self.side_by_side else f"view {view}"
            for sample in folder.samples
            for view, file in sample.files.items()
        }
        # Counted from the listing: each sample has one first file.
        firsts = folder.images - len(folder.unmatched) - (len(used) - len(folder.samples))
        guessed = [f"The files of a sample were paired by the pattern {folder.pattern}"]
        plan = Plan(
            specs,
            parts,
            notes=tuple(guessed * (folder.pattern != self.pattern)),
            skipped=tuple(f"{name}: {_UNMATCHED}." for name in folder.unmatched),
            used_files=used,
            unused_files=folder.unused,
            tallies=(Tally("row", str(folder.path), firsts, {SAMPLE: len(parts)}),),
        )
        cause = "is in an image format that can't be decoded. Convert it to PNG or JPEG."
        foreign = [file for file in folder.unused if file.suffix.lower() in _UNDECODED]
        converted = {file.with_suffix("") for file in used} if foreign else set()
        foreign = [file for file in foreign if file.with_suffix("") not in converted]
        return with_failures(plan, [failing_plan(file, DataError(f"{file} {cause}")) for file in foreign])


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in pictures.SUFFIXES


def _read_halves(size: int, tones: dict[str, Tones], view: str, file: Path) -> dict[str, np.ndarray]:
    with pictures.opened(file) as image:
        whole, middle = pictures.in_8_bits(image, tones[view]), image.width // 2
        boxes = {"rgb": (0, 0, middle, image.height), "hha": (middle, 0, image.width, image.height)}
        return {name: resized(whole.crop(box), "colour", (size, size)) for name, box in boxes.items()}
