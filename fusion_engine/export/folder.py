"""The files of an export, beside its graphs."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from filelock import FileLock, Timeout

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.data.views import IMAGE_KINDS
from fusion_engine.export.ros_package import own_files
from fusion_engine.runtime.manifest import MANIFEST, STEP_GRAPH, Manifest

_OWN = (MANIFEST, STEP_GRAPH, "encoder_*.onnx", "fusion_engine", "requirements.txt", "ros2_node.py")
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
        scratch.mkdir(parents=True, exist_ok=True)
        with FileLock(scratch / "lock", timeout=0):
            try:
                for left in {*folder.glob(f"{_SCRATCH}*"), scratch / "new"} - {scratch}:
                    shutil.rmtree(left, ignore_errors=True)
                (scratch / "new").mkdir()
                yield scratch / "new"
                _move_in(scratch, folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except Timeout as error:
        raise SettingsError(f"Another export is writing {folder}. Wait for it, or choose another.") from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DataError(
            f"{folder} can't be written: the disk is full. Free some, or choose another."
        ) from error
    finally:
        if is_new:
            with suppress(OSError):  # It goes only if it is empty.
                folder.rmdir()


def _scratch(folder: Path) -> Path:
    return folder / f"{_SCRATCH}unfinished"


def _move_in(scratch: Path, folder: Path) -> None:
    """Only the export's own files go, so a user's program beside them is safe."""
    staged, aside = scratch / "new", scratch / "old"
    old = [*(path for pattern in _OWN for path in folder.glob(pattern)), *own_files(folder)]
    new = [path.relative_to(staged) for path in staged.rglob("*") if path.is_file()]
    for name in new:
        if (folder / name).exists() and not any((folder / name).is_relative_to(path) for path in old):
            raise SettingsError(f"{folder / name} was not written by an export. Move it, and export again.")
    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir()
    # The manifest goes first and comes last, so that no robot opens a mixture.
    for index, path in enumerate(old):
        path.rename(aside / str(index))
        if path.parent != folder and not any(path.parent.iterdir()):
            path.parent.rmdir()
    for name in sorted(new, key=lambda name: str(name) == MANIFEST):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).rename(folder / name)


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
