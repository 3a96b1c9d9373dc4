"""ScanNet scans as sequences of colour and depth frames, labelled with their scene type."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from fusion_engine.basics.errors import DataError, listed
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.account import SAMPLE, Tally
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine.data.importing.importer import usable_cores
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.sources import signature
from fusion_engine.data.views import ViewSpec, Window
from fusion_engine_plugins.readers import pictures
from fusion_engine_plugins.readers.scannet import scans, sens
from fusion_engine_plugins.readers.scannet.rooms import SENSOR, write_rooms
from fusion_engine_plugins.readers.scannet.scans import Scan

_RATE_HZ = 30
_LONGEST_STEP_US = 10_000_000
_FRAMES_AHEAD = 16
_BETWEEN = "between the frames that `every` keeps"
# A frame's number, its stamp, and what decodes its views.
_Job = tuple[int, int, Callable[[], dict[str, np.ndarray]]]


class ScanNet(pictures.PictureReader):
    """ScanNet v2: .sens files, exported frames or the 25k set. A scan is a sequence, its space a group."""

    name: ClassVar[str] = "scannet"
    benchmark_classes: ClassVar[tuple[str, ...]] = scans.BENCHMARK_TYPES
    every: int = Field(100, ge=1, description="Keep one frame in so many; the others are not decoded.")
    scene_types: Literal[21, 13] = Field(21, description="All 21 scene types, or the benchmark's 13.")
    splits: Path | None = Field(None, description="The folder of scannetv2_train.txt and scannetv2_val.txt.")
    descriptions: Path | None = Field(
        None, description="The folder of the <scan>.txt files, if they lie apart."
    )
    pose: bool = Field(False, description="Also store the camera's pose, which tells where and not what.")

    @classmethod
    def recognises(cls, path: Path) -> float:
        return float(bool(scans.find_scans(path)) if path.is_dir() else path.suffix.lower() == ".sens")

    def inputs(self, path: Path) -> list[Path]:
        files = [
            file
            for scan in scans.find_scans(path, self.descriptions)
            for file in self._files(scan, self.every)
        ]
        return [*files, *scans.find_split_lists(path, self.splits)]

    def write_sample(self, path: Path) -> None:
        write_rooms(path)

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        return self.plan_all([path])

    def plan_all(self, paths: Sequence[Path], window: Window | None = None) -> Plan:
        by_name: dict[str, Scan] = {}
        for path in paths:
            if not (found := scans.find_scans(path, self.descriptions)):
                raise DataError(f"{path} holds no scans. Give the folder that has scans/scene0000_00/.")
            for scan in found:
                if by_name.setdefault(scan.name, scan) is not scan:
                    raise DataError(f"{scan.name} is in {path} and in another source. Give each scan once.")
        found = list(by_name.values())
        classes = scans.SCENE_TYPES if self.scene_types == 21 else scans.BENCHMARK_TYPES
        labels = {scan.name: scan.scene_type() for scan in found}
        lists = scans.find_split_lists(paths[0], self.splits)
        if self.splits and not lists:
            raise DataError(f"{self.splits} holds neither {' nor '.join(scans.SPLIT_LISTS)}. Check `splits`.")
        official, notes = scans.listed_scans(lists), []
        alone = [file for path in paths for file in scans.descriptions_alone(path, found)]
        unused = dict.fromkeys(alone, "describes a scan that has no frames here")
        skipped = [f"{file.stem}: it has a description, but no .sens file or frames." for file in alone]
        if any(labels.values()):
            for name, label in labels.items():
                if label not in classes:
                    cause = (
                        f'"{label}" is not among the {len(classes)} scene types'
                        if label
                        else "it has no scene type"
                    )
                    skipped.append(f"{name}: {cause}.")
                    unused |= dict.fromkeys(
                        self._files(by_name[name], 1), "of a scan without a known scene type"
                    )
            found = [scan for scan in found if labels[scan.name] in classes]
        else:
            notes.append(
                "No scan has a scene type. For labels, add the <scan>.txt files, or set `descriptions`."
            )
        split_of = _official_split(official, found)
        if not split_of and any(labels.values()):
            notes.append(
                "No official lists divide these scans (see `splits`), so spaces are split at random."
            )
        if absent := sorted(official.keys() - by_name.keys()):
            notes.append(
                f"Only {len(official) - len(absent):,} of the {len(official):,} scans in the official lists "
                f"are here, so scores can't be compared with published ones. Absent: {listed(absent, 5)}."
            )
        used, tallies = dict.fromkeys(lists, "split"), []
        specs = self.rgbd_specs() + [ViewSpec(name="pose", kind="vector", shape=(16,))] * self.pose
        parts, generated = [], False
        for scan in found:
            space = scans.space_of(scan.name)
            columns = {
                "labels": labels[scan.name],
                "sequence": scan.name,
                "group": space,
                "split": split_of.get(space),
            }
            every_frame, kept = scan.frame_files(), scan.exported_frames(self.every)
            frames, count = len(every_frame), len(kept)
            for number, files in every_frame.items():
                for view, file in files.items():
                    if number in kept and (self.pose or view != "pose"):
                        used[file] = f"view {view}"
                    else:
                        unused[file] = "a pose, which `pose` stores" if number in kept else _BETWEEN
            used |= {
                file: role for file, role in ((scan.sens, "frames"), (scan.description, "labels")) if file
            }
            if scan.sens:
                # A damaged header is reported when the scan is loaded, where it can be skipped.
                with suppress(DataError, OSError), scan.sens.open("rb") as opened:
                    header = sens.read_header(opened)
                    frames, count = header.frames, -(-header.frames // self.every)
                    generated = generated or header.sensor == SENSOR
            place = scan.sens or next(iter(self._files(scan, self.every)), scan.name)
            tallies.append(Tally("row", str(place), frames, {SAMPLE: count}, {_BETWEEN: frames - count}))
            load = partial(self._load, scan, specs, columns, max(1, usable_cores() // len(found)))
            read = tuple(self._files(scan, self.every))
            parts.append(Part(scan.name, count, load, signature(read, columns), read))
        met = [name for name in classes if name in labels.values()]
        return Plan(
            specs,
            parts,
            met or None,
            tuple(notes),
            generated,
            tuple(skipped),
            used_files=used,
            unused_files=unused,
            tallies=tuple(tallies),
        )

    def _files(self, scan: Scan, every: int) -> list[Path]:
        frames = scan.exported_frames(every).values()
        return [
            *filter(None, (scan.sens, scan.description)),
            *(file for files in frames for file in files.values()),
        ]

    def _load(
        self, scan: Scan, specs: list[ViewSpec], columns: dict[str, Any], threads: int
    ) -> Iterator[Rows]:
        jobs = self._sens_jobs(scan.sens, specs) if scan.sens else self._exported_jobs(scan, specs)
        if not jobs:
            raise DataError(f"{scan.sens or scan.exported} holds no frames. Download the scan again.")

        def row(job: _Job) -> Rows:
            number, stamp_ns, decode = job
            views = {name: values for name, values in decode().items() if self.pose or name != "pose"}
            return pictures.one_row(views, {**columns, "stamp_ns": stamp_ns, "ids": f"{scan.name}/{number}"})

        # With fewer scans than cores, the frames of one scan are decoded side by side.
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(jobs), _FRAMES_AHEAD * threads):
                yield from (pool.map if threads > 1 else map)(
                    row, jobs[start : start + _FRAMES_AHEAD * threads]
                )

    def _sens_jobs(self, path: Path, specs: list[ViewSpec]) -> list[_Job]:
        with path.open("rb", buffering=0) as file:
            header = sens.read_header(file)
            frames = sens.read_frames(file, header)
        stamps = _stamps([frame.time_us for frame in frames])
        kept = range(0, len(frames), self.every)
        return [(n, stamps[n], partial(sens.decode_frame, path, header, frames[n], specs[0])) for n in kept]

    def _exported_jobs(self, scan: Scan, specs: list[ViewSpec]) -> list[_Job]:
        frames = scan.exported_frames(self.every)
        return [
            (n, n * NS_PER_S // _RATE_HZ, partial(_read_exported, files, specs))
            for n, files in frames.items()
        ]


def _official_split(official: dict[str, int], found: list[Scan]) -> dict[str, int]:
    """Return the split of each space, if the lists put some scans on each side."""
    spaces = {scans.space_of(name): split for name, split in official.items()}
    unlisted = TRAIN if TEST in spaces.values() else TEST
    split_of = {space: spaces.get(space, unlisted) for space in (scans.space_of(scan.name) for scan in found)}
    return split_of if len(set(split_of.values())) == 2 else {}


def _stamps(times_us: list[int]) -> list[int]:
    """Return the frames' own times, unless they are zeros or stray values, as they often are."""
    steps = np.diff(np.array(times_us, dtype=object))
    if all(0 < step < _LONGEST_STEP_US for step in steps) and max(times_us, default=0) * 1000 < 1 << 63:
        return [time_us * 1000 for time_us in times_us]
    return [number * NS_PER_S // _RATE_HZ for number in range(len(times_us))]


def _read_exported(files: dict[str, Path], specs: list[ViewSpec]) -> dict[str, np.ndarray]:
    decode = partial(pictures.decode, least=sens.LEAST_DECODED)
    return {
        spec.name: decode(files[spec.name], spec) if spec.is_image else _read_pose(files[spec.name])
        for spec in specs
        if spec.name in files
    }


def _read_pose(file: Path) -> np.ndarray:
    try:
        return np.loadtxt(file, np.float32).reshape(16)
    except ValueError as error:
        raise DataError(f"{file} is no pose of 4 x 4 numbers: {error}.") from error
