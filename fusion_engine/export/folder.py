"""The files of an export, beside its graphs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from fusion_engine.basics.errors import SettingsError
from fusion_engine.basics.kinds import IMAGE_KINDS
from fusion_engine.data.staging import held, move_in
from fusion_engine.export.ros_package import own_files
from fusion_engine.runtime.layout import usual_file
from fusion_engine.runtime.manifest import BASELINE, MANIFEST, STEP_GRAPH, Manifest

_GRAPHS = (STEP_GRAPH, usual_file(STEP_GRAPH), "encoder_*.onnx")
_OWN = (MANIFEST, BASELINE, *_GRAPHS, "fusion_engine", "requirements.txt", "ros2_node.py")
_SCRATCH = ".export-"


def refuse_if_taken(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    if folder.is_dir():
        # A killed export may have got as far as setting the old files aside.
        if (_scratch(folder) / "old").is_dir() and overwrite:
            return
        if all(path.name.startswith(_SCRATCH) for path in folder.iterdir()):
            return
    if not ((folder / MANIFEST).is_file() and (folder / STEP_GRAPH).is_file()):
        raise SettingsError(f"{folder} exists and is not an export, so it is never replaced. Choose another.")
    if not overwrite:
        raise SettingsError(f"{folder} exists. Choose another folder, or replace it with --overwrite.")


@contextmanager
def building(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Give a folder to fill, whose files go into `folder` only if the block succeeds.

    It lies inside `folder`, since that may be a volume of its own, and so that the next export finds it.
    """
    refuse_if_taken(folder, overwrite)
    is_new, scratch = not folder.exists(), _scratch(folder)
    try:
        with held(scratch, folder):
            try:
                for left in {*folder.glob(f"{_SCRATCH}*"), scratch / "new"} - {scratch}:
                    shutil.rmtree(left, ignore_errors=True)
                (scratch / "new").mkdir()
                yield scratch / "new"
                _move_in(scratch, folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    finally:
        if is_new:
            with suppress(OSError):  # It goes only if it is empty.
                folder.rmdir()


def _scratch(folder: Path) -> Path:
    return folder / f"{_SCRATCH}unfinished"


def _move_in(scratch: Path, folder: Path) -> None:
    """Only the export's own files go, so a user's program beside them is safe."""
    new = scratch / "new"
    old = [*(path for pattern in _OWN for path in folder.glob(pattern)), *own_files(folder)]
    for target in (folder / path.relative_to(new) for path in new.rglob("*") if path.is_file()):
        if target.exists() and not any(map(target.is_relative_to, old)):
            raise SettingsError(f"{target} was not written by an export. Move it, and export again.")
    # The manifest goes first and comes last, so that no robot opens a mixture.
    move_in(new, folder, old, last=MANIFEST)


def add_runtime(folder: Path, manifest: Manifest) -> None:
    """Copy in all that a robot needs from the engine.

    `fusion_engine` gets no `__init__.py`. That makes it a namespace package, which Python uses only if no
    engine is installed, wherever the folder stands on the path.
    """
    engine = Path(str(files("fusion_engine")))
    for package in ("basics", "runtime"):
        copy = folder / "fusion_engine" / package
        copy.mkdir(parents=True)
        for source in (engine / package).glob("*.py"):
            shutil.copyfile(source, copy / source.name)
    needs = ["numpy>=1.21", "onnxruntime>=1.16"]
    if any(sensor.kind in IMAGE_KINDS for sensor in manifest.sensors):
        needs.append("pillow>=9.0")
    (folder / "requirements.txt").write_text("\n".join(needs) + "\n", encoding="utf-8")
