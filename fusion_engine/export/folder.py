"""The files of an export, beside its graphs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from fusion_engine.basics.errors import SettingsError
from fusion_engine.data.views import IMAGE_KINDS
from fusion_engine.runtime.manifest import MANIFEST, STEP_GRAPH, Manifest

_NODE = "ros2_node.py"
_OWN = (MANIFEST, STEP_GRAPH, "encoder_*.onnx", "fusion_engine", "requirements.txt", _NODE)


def refuse_if_taken(folder: Path, overwrite: bool) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not ((folder / MANIFEST).is_file() and (folder / STEP_GRAPH).is_file()):
        raise SettingsError(f"{folder} exists and is not an export, so it is never replaced. Choose another.")
    if not overwrite:
        raise SettingsError(f"{folder} exists. Choose another folder, or replace it with --overwrite.")


@contextmanager
def building(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Give a folder to fill, which becomes `folder` only if the block succeeds."""
    refuse_if_taken(folder, overwrite)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Inside a folder that exists, since that may be a volume of its own.
    with TemporaryDirectory(dir=folder if folder.exists() else folder.parent, prefix=".export-") as scratch:
        staged = Path(scratch, "new")
        staged.mkdir()
        yield staged
        if not folder.exists():
            staged.rename(folder)
            return
        # Only the export's own files go, so a user's program beside them is safe. The manifest goes first
        # and comes last, so that no robot opens a mixture.
        for old in [path for pattern in _OWN for path in folder.glob(pattern)]:
            old.rename(Path(scratch, old.name))
        for new in sorted(staged.iterdir(), key=lambda path: path.name == MANIFEST):
            new.rename(folder / new.name)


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
    needs = ["numpy", "onnxruntime>=1.16"]
    if any(sensor.kind in IMAGE_KINDS for sensor in manifest.sensors):
        needs.append("pillow")
    (folder / "requirements.txt").write_text("\n".join(needs) + "\n", encoding="utf-8")
    if any("topic" in sensor.origin for sensor in manifest.sensors):
        shutil.copyfile(engine / "export" / _NODE, folder / _NODE)
