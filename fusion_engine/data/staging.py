"""The one way to write a folder: out of sight, then moved in. A full disk gets one message."""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from fusion_engine.basics.errors import DataError, FusionError
from fusion_engine.data.s3.address import require_on_disk

# SQLite has its own words. The other libraries quote the system's, in exceptions of their own.
_WORDS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")
_NEARLY_NOTHING_BYTES = 64 << 10


class DiskFullError(DataError):
    """There was no room to write."""


@contextmanager
def room_for(path: Path) -> Iterator[None]:
    """Raise `DiskFullError` if the work, which writes `path`, fails for lack of room."""
    require_on_disk(path)
    try:
        yield
    except FusionError:
        raise
    except Exception as error:
        if not (_says_full(error) or _is_full(path)):
            raise
        raise DiskFullError(
            f"The disk is full, so nothing more can be written to {path}. Earlier results are unharmed. "
            "Free some space there and for the cache and temporary files, or choose another --out or --cache."
        ) from error


@contextmanager
def held(scratch: Path, target: Path) -> Iterator[None]:
    """Make the hidden folder in which `target` is prepared, and keep other processes out of it."""
    with room_for(target):
        scratch.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(scratch / "lock").acquire(timeout=0)
        except Timeout:
            raise DataError(
                f"Another process is writing {target}. Wait for it, or choose another path."
            ) from None
        with lock:
            yield


def move_in(new: Path, folder: Path, outdated: Sequence[Path] = (), last: str = "") -> None:
    """Move the files below `new` into `folder`. Whatever else a user keeps there is safe.

    outdated: what goes first, in this order, to `old` beside `new`.
    last: the file that marks a folder as whole.
    """
    aside = new.with_name("old")
    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir()
    for index, path in enumerate(filter(Path.exists, outdated)):
        path.rename(aside / str(index))
        if path.parent != folder and not any(path.parent.iterdir()):
            path.parent.rmdir()
    names = [path.relative_to(new) for path in new.rglob("*") if path.is_file()]
    for name in sorted(names, key=lambda name: str(name) == last):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).replace(folder / name)


@contextmanager
def staged(folder: Path, outdated: Sequence[Path] = (), last: str = "") -> Iterator[Path]:
    """Give a hidden folder whose files `move_in` once all of them are written."""
    with room_for(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".") as scratch:
            (new := Path(scratch, "new")).mkdir()
            yield new
            move_in(new, folder, outdated, last)


def _says_full(error: BaseException | None) -> bool:
    if error is None:
        return False
    return any(words in str(error) for words in _WORDS) or _says_full(error.__cause__ or error.__context__)


def _is_full(path: Path) -> bool:
    """torch reports only that a write fell short."""
    folder = next(place for place in (path, *path.absolute().parents) if place.exists())
    return shutil.disk_usage(folder).free < _NEARLY_NOTHING_BYTES
