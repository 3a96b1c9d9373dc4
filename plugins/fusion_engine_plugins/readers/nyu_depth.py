"""NYU Depth V2's labelled frames, as the ten-class scene task."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.resizing import resized
from fusion_engine.data.account import SAMPLE, Tally
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.views import Window
from fusion_engine_plugins.readers import pictures
from fusion_engine_plugins.readers.matlab.structure import split_by_index
from fusion_engine_plugins.readers.matlab.variables import load_variables

FILE_NAME = "nyu_depth_v2_labeled.mat"
KEPT = (
    "bedroom",
    "kitchen",
    "living_room",
    "bathroom",
    "dining_room",
    "office",
    "home_office",
    "classroom",
    "bookstore",
)
_DEPTH_KEYS = {"filled": "depths", "raw": "rawDepths"}
_FRAMES_PER_PART = 32


class NyuDepth(pictures.PictureReader):
    """NYU Depth V2 (nyu_depth_v2_labeled.mat): nine scene types and "others", grouped by room."""

    name: ClassVar[str] = "nyu_depth"
    depth: Literal["filled", "raw"] = Field(
        "filled", description="Depth with its holes filled, or as measured."
    )
    splits: Path | None = Field(
        None, description="The official splits.mat; by default the one beside the data."
    )

    @classmethod
    def recognises(cls, path: Path) -> float:
        file = _labelled_file(path)
        if file.suffix.lower() != ".mat" or not file.is_file():
            return 0.0
        import h5py

        try:
            with h5py.File(file, "r") as root:
                return float({"images", "sceneTypes"} <= set(root))
        except OSError:
            return float(file.name == FILE_NAME)

    def inputs(self, path: Path) -> list[Path]:
        file = _labelled_file(path)
        return [file, self.splits or file.with_name("splits.mat")]

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        file, splits = self.inputs(path)
        names = load_variables(file, ["sceneTypes", "scenes", "images", _DEPTH_KEYS[self.depth]])
        if len(names) < 4:
            raise DataError(
                f"{file} lacks images, {_DEPTH_KEYS[self.depth]}, scenes or sceneTypes. Give {FILE_NAME}."
            )
        labels = [name if name in KEPT else "others" for name in names["sceneTypes"]]
        split = None
        if self.splits or splits.exists():
            split, _ = split_by_index(load_variables(splits), len(labels))
            if split is None:
                raise DataError(f"{splits} holds no trainNdxs and testNdxs. Give the official splits.mat.")
        columns = [
            {
                "labels": label,
                "group": room,
                "split": None if split is None else split[n],
                "ids": f"NYU{n + 1:04}",
            }
            for n, (label, room) in enumerate(zip(labels, names["scenes"], strict=True))
        ]
        runs = [range(len(labels))[n : n + _FRAMES_PER_PART] for n in range(0, len(labels), _FRAMES_PER_PART)]
        parts = [
            Part(
                f"{file}, frames {run.start + 1} to {run.stop}",
                len(run),
                partial(self._load, file, run, columns),
                files=(file,),
            )
            for run in runs
        ]
        notes = () if split is not None else (f"{splits} was not found, so rooms are split at random.",)
        return Plan(
            self.rgbd_specs(),
            parts,
            [name for name in (*KEPT, "others") if name in labels],
            notes,
            used_files={file: "frames"} | ({} if split is None else {splits: "split"}),
            tallies=self._tallies(file, len(labels)),
        )

    def _tallies(self, file: Path, labelled: int) -> tuple[Tally, ...]:
        import h5py

        roles = {
            "images": "view rgb",
            _DEPTH_KEYS[self.depth]: "view depth",
            "sceneTypes": "labels",
            "scenes": "group",
        }
        with h5py.File(file, "r") as root:
            names, frames = [name for name in root if name[0] != "#"], len(root["images"])
        if frames != labelled:
            raise DataError(f"{file} has {frames:,} images but {labelled:,} scene types. Download it again.")
        others = {"not needed for scenes": [name for name in names if name not in roles]}
        return (
            Tally("variable", str(file), len(names), {role: [name] for name, role in roles.items()}, others),
            Tally("row", str(file), frames, {SAMPLE: labelled}),
        )

    def _load(self, file: Path, frames: range, columns: list[dict[str, Any]]) -> Iterator[Rows]:
        import h5py

        shape = (self.size, self.size)
        with h5py.File(file, "r") as root:
            for frame in frames:
                depth_m = resized(root[_DEPTH_KEYS[self.depth]][frame].T, "depth", shape)
                colour = resized(root["images"][frame].T, "colour", shape)
                views = {"rgb": colour, "depth": pictures.to_millimetres(depth_m, 1000)}
                yield pictures.one_row(views, columns[frame])


def _labelled_file(path: Path) -> Path:
    return path / FILE_NAME if path.is_dir() else path
