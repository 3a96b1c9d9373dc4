"""Writing where the disk may fill: one message, whichever library met it, and no half-written result."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fusion_engine.basics.errors import FusionError

# SQLite has its own words. The other libraries quote the system's, in exceptions of their own.
_WORDS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")
_NEARLY_NOTHING_BYTES = 64 << 10


class DiskFullError(FusionError):
    """There was no room to write."""


@contextmanager
def room_for(path: Path) -> Iterator[None]:
    """Raise `DiskFullError` if the work, which writes `path`, fails for lack of room."""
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
def staged(folder: Path) -> Iterator[Path]:
    """Give a hidden folder whose files move into `folder` once all of them are written."""
    with room_for(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".") as scratch:
            yield Path(scratch)
            for file in Path(scratch).iterdir():
                file.replace(folder / file.name)


def _says_full(error: BaseException | None) -> bool:
    if error is None:
        return False
    return any(words in str(error) for words in _WORDS) or _says_full(error.__cause__ or error.__context__)


def _is_full(path: Path) -> bool:
    """torch reports only that a write fell short."""
    folder = next(place for place in (path, *path.absolute().parents) if place.exists())
    return shutil.disk_usage(folder).free < _NEARLY_NOTHING_BYTES
