"""Finds the scans in a copy of ScanNet, their scene types, and the official split."""

import re
from dataclasses import dataclass
from pathlib import Path

from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine_plugins.readers import pictures

SCENE_TYPES = (
    "Apartment", "Bathroom", "Bedroom / Hotel", "Bookstore / Library", "Classroom", "Closet",
    "ComputerCluster", "Conference Room", "Copy/Mail Room", "Dining Room", "Game room", "Gym", "Hallway",
    "Kitchen", "Laundry Room", "Living room / Lounge", "Lobby", "Office", "Stairs",
    "Storage/Basement/Garage", "Misc.",
)  # fmt: skip
BENCHMARK_TYPES = tuple(SCENE_TYPES[number - 1] for number in (1, 2, 3, 4, 8, 9, 13, 14, 15, 16, 18, 20, 21))
# The official test list has no labels, so results are reported on val.
SPLIT_LISTS = {"scannetv2_train.txt": TRAIN, "scannetv2_val.txt": TEST}
_SCAN = re.compile(r"(scene\d+)_\d+")


@dataclass
class Scan:
    """One recording: a .sens file or a folder of exported frames, and the text file that describes it."""

    name: str
    sens: Path | None = None
    exported: Path | None = None
    description: Path | None = None

    def scene_type(self) -> str | None:
        """Return the type in its official spelling if it has one, else as written."""
        text = self.description.read_text("utf-8-sig", "replace") if self.description else ""
        if not (found := re.search(r"^\s*sceneType\s*=[ \t]*(\S.*)", text, re.M | re.I)):
            return None
        return next((name for name in SCENE_TYPES if _letters(name) == _letters(found[1])), found[1].strip())

    def frame_files(self) -> dict[int, dict[str, Path]]:
        """Return the files of each exported frame that has an image."""
        frames: dict[int, dict[str, Path]] = {}
        for view, folder in (("rgb", "color"), ("depth", "depth"), ("pose", "pose")):
            for file in self.exported.glob(f"{folder}/*") if self.exported else ():
                if file.stem.isdecimal() and file.suffix.lower() in (*pictures.SUFFIXES, ".txt"):
                    frames.setdefault(int(file.stem), {})[view] = file
        return {number: files for number, files in frames.items() if set(files) != {"pose"}}

    def exported_frames(self, every: int) -> dict[int, dict[str, Path]]:
        """Return the files of the first frame in each run of `every` frame numbers."""
        frames = self.frame_files()
        numbers = sorted(frames, reverse=True)
        return {number: frames[number] for number in sorted({n // every: n for n in numbers}.values())}


def _letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())


def space_of(scan_name: str) -> str:
    """Return the room that a scan shows: scene0012 for scene0012_01."""
    return found[1] if (found := _SCAN.fullmatch(scan_name)) else scan_name


def find_scans(path: Path, descriptions: Path | None = None) -> list[Scan]:
    """Return the scans at a .sens file, a scan's folder, or a folder up to two levels above those."""
    scans: dict[str, Scan] = {}
    if path.is_dir():
        folders = [path, *path.glob("scene*_*/"), *path.glob("*/scene*_*/")]
        files = [*path.glob("*.sens"), *path.glob("*/*.sens"), *path.glob("*/scene*_*/*.sens")]
    else:
        folders, files = [], [path]
    for file in sorted(file for file in files if not file.name.startswith(".")):
        scans.setdefault(file.stem, Scan(file.stem, sens=file))
    for folder in sorted(folders):
        if _SCAN.fullmatch(folder.name) and (folder / "color").is_dir():
            scans.setdefault(folder.name, Scan(folder.name, exported=folder))
    for name, scan in scans.items():
        home = scan.exported or Path(scan.sens or "").parent
        places = [home, path / "scans" / name, path.parent / "scans" / name]
        places = [descriptions, descriptions / name, *places] if descriptions else places
        scan.description = next(filter(Path.is_file, (place / f"{name}.txt" for place in places)), None)
    return [scans[name] for name in sorted(scans)]


def descriptions_alone(path: Path, found: list[Scan]) -> list[Path]:
    """Return the <scan>.txt files under `path` whose scan has neither a .sens file nor exported frames."""
    names = {scan.name for scan in found}
    files = [file for level in ("", "*/", "*/*/") for file in path.glob(f"{level}scene*_*.txt")]
    return sorted(file for file in files if _SCAN.fullmatch(file.stem) and file.stem not in names)


def listed_scans(lists: list[Path]) -> dict[str, int]:
    """Return the split of each scan that the official lists name."""
    return {
        name: SPLIT_LISTS[file.name]
        for file in lists
        for name in file.read_text("utf-8-sig", "replace").split()
    }


def find_split_lists(path: Path, folder: Path | None) -> list[Path]:
    """Return the official lists in `folder`, else those in or just beside the data."""
    above = [path, path.parent, path.parent.parent]
    places = (
        [folder]
        if folder
        else [place / inner for place in above for inner in ("", "Tasks/Benchmark", "splits")]
    )
    found = ([place / name for name in SPLIT_LISTS if (place / name).is_file()] for place in places)
    return next(filter(None, found), [])
