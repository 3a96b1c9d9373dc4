"""SUN RGB-D, as the 19-class scene task."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from fusion_engine.basics.errors import DataError
from fusion_engine.data.account import SAMPLE, Tally
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine.data.plan import Plan
from fusion_engine.data.views import ViewSpec, Window
from fusion_engine_plugins.readers import pictures
from fusion_engine_plugins.readers.matlab.variables import load_variables

CLASSES = (
    "bathroom", "bedroom", "classroom", "computer_room", "conference_room", "corridor", "dining_area",
    "dining_room", "discussion_area", "furniture_store", "home_office", "kitchen", "lab", "lecture_theatre",
    "library", "living_room", "office", "rest_space", "study_space",
)  # fmt: skip
_SENSORS = ("kv1", "kv2", "realsense", "xtion")
_DEPTH_FOLDERS = {"filled": "depth_bfx", "raw": "depth"}
_SPLIT_PLACES = (
    "allsplit.mat",
    "traintestSUNRGBD/allsplit.mat",
    "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat",
)


class SunRgbd(pictures.PictureReader):
    """SUN RGB-D: the 19 usual scene types, with the split of the toolbox's allsplit.mat."""

    name: ClassVar[str] = "sun_rgbd"
    depth: Literal["filled", "raw"] = Field("filled", description="The refined depth, or depth as measured.")
    splits: Path | None = Field(
        None, description="The toolbox's allsplit.mat; by default found beside the data."
    )

    @classmethod
    def recognises(cls, path: Path) -> float:
        return float(any(_sample_folders(_root(path))))

    def inputs(self, path: Path) -> list[Path]:
        return [path, *filter(None, [self._split_file(_root(path))])]

    def _split_file(self, root: Path) -> Path | None:
        places = (folder / place for folder in (root, root.parent) for place in _SPLIT_PLACES)
        return self.splits or next(filter(Path.is_file, places), None)

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        root, specs = _root(path), self.rgbd_specs()
        split_of = _official_split(file) if (file := self._split_file(root)) else {}
        read = partial(_read, {spec.name: spec for spec in specs})
        parts, skipped = [], []
        folders, used, unused = list(_sample_folders(root)), {file: "split"} if file else {}, {}
        for folder in folders:
            name = folder.relative_to(root).as_posix()
            label = (folder / "scene.txt").read_text("utf-8-sig", "replace").strip().lower()
            patterns = {"rgb": "image/[!.]*.jpg", "depth": f"{_DEPTH_FOLDERS[self.depth]}/[!.]*.png"}
            files = {
                view: min(found) for view, glob in patterns.items() if (found := list(folder.glob(glob)))
            }
            if label not in CLASSES:
                skipped.append(f'{name}: "{label}" is not among the {len(CLASSES)} scene types.')
                unused[folder] = f"not among the {len(CLASSES)} scene types"
            elif not files or (split_of and name not in split_of):
                skipped.append(f"{name}: {'it is in neither split' if files else 'it has no images'}.")
                unused[folder] = "in neither split" if files else "a sample without images"
            else:
                used |= {folder / "scene.txt": "labels"} | {
                    file: f"view {view}" for view, file in files.items()
                }
                # Samples below sun3ddata/<building>/<video> are frames of one video.
                group = name.rpartition("/")[0] if "/sun3ddata/" in name else name
                parts.append(
                    pictures.sample_part(
                        files, read, ids=name, labels=label, group=group, split=split_of.get(name)
                    )
                )
        if not (parts or skipped):
            raise DataError(f"{path} holds no samples. Give the folder that has {', '.join(_SENSORS)}.")
        notes = () if split_of else ("allsplit.mat was not found (see `splits`), so the split is random.",)
        reasons: dict[str, Any] = dict(Counter(unused.values()))
        if absent := sorted(split_of.keys() - {folder.relative_to(root).as_posix() for folder in folders}):
            reasons["in the official split, but not here"] = absent
        rows = Tally("row", str(root), len(folders) + len(absent), {SAMPLE: len(parts)}, reasons)
        return Plan(
            specs,
            parts,
            notes=notes,
            skipped=tuple(skipped),
            used_files=used,
            unused_files=unused,
            tallies=(rows,),
        )


def _root(path: Path) -> Path:
    return path / "SUNRGBD" if (path / "SUNRGBD").is_dir() else path


def _sample_folders(root: Path) -> Iterator[Path]:
    for sensor in _SENSORS:
        for folder, below, names in os.walk(root / sensor):
            below.sort()
            if "scene.txt" in names:
                below.clear()
                yield Path(folder)


def _official_split(file: Path) -> dict[str, int]:
    lists = load_variables(file, ["alltrain", "alltest"])
    if len(lists) < 2:
        raise DataError(f"{file} holds no alltrain and alltest. Give the toolbox's allsplit.mat.")
    return {
        entry.rpartition("SUNRGBD/")[2].strip("/"): split
        for key, split in (("alltrain", TRAIN), ("alltest", TEST))
        for entry in lists[key]
    }


def _read(specs: dict[str, ViewSpec], view: str, file: Path) -> dict[str, np.ndarray]:
    pixels = pictures.decode(file, specs[view])
    # The files hold millimetres rotated left by three bits.
    return {view: pixels >> 3 | pixels << 13 if view == "depth" else pixels}
