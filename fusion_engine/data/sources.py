"""The files of a source: listing them, telling when they change, and what their names say."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine.data.dataset import TEST, TRAIN, VALIDATION
from fusion_engine.data.digest import digest

# A folder with one of these is a zarr group or array, of version 3 or 2.
ZARR_MARKS = frozenset(("zarr.json", ".zgroup", ".zarray"))
SPLIT_WORDS = {
    **dict.fromkeys(("training", "train"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val"), VALIDATION),
    **dict.fromkeys(("testing", "test"), TEST),
}


class NoSamplesError(DataError):
    """A sound file holds only settings or remarks. Beside other sources, it is listed and passed over."""


def scored_split(split: int, all_splits: Collection[int | None]) -> int:
    """Return the split to store. Where there is no test set, results are reported on the validation set."""
    return TEST if split == VALIDATION and TEST not in all_splits else split


def splits_in(name: object) -> set[int]:
    """Return the splits that the words of a name stand for."""
    return {SPLIT_WORDS[word] for word in re.findall("[a-z]+", str(name).lower()) if word in SPLIT_WORDS}


def natural_order(name: object) -> tuple[Any, ...]:
    """Return a sorting key that puts "s2" before "s10"."""
    return tuple(int(run) if at % 2 else run for at, run in enumerate(re.split(r"([0-9]+)", str(name))))


def files_under(path: Path) -> Iterator[Path]:
    """Give a file itself, or the files below a folder, through links, but no stores or hidden files."""
    return _walk(path, with_zarr=False)


def entries_under(path: Path) -> Iterator[Path]:
    """Give what `files_under` does, and each store or other zarr folder as if it were one file."""
    return _walk(path, with_zarr=True)


def _walk(path: Path, with_zarr: bool) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for folder, subfolders, names in os.walk(path, onerror=_refuse, followlinks=True):
        here = Path(folder)
        if not ZARR_MARKS.isdisjoint(names):
            subfolders.clear()
            yield from [here] * with_zarr
            continue
        subfolders[:] = sorted(
            (name for name in subfolders if is_shown(name) and not _leads_back(here / name)),
            key=natural_order,
        )
        yield from (here / name for name in sorted(filter(is_shown, names), key=natural_order))


def is_shown(name: str) -> bool:
    """Tell a user's file from what an operating system, or a spreadsheet that is open, leaves beside it."""
    return not name.startswith((".", "~$")) and name.lower() not in ("__macosx", "thumbs.db", "desktop.ini")


def is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


@contextmanager
def naming_files(place: object) -> Iterator[None]:
    """Turn the system's refusal to read into a `DataError` that names the file, or else `place`."""
    try:
        yield
    except OSError as error:
        raise DataError(f"{error.filename or place} can't be read: {error.strerror or error}.") from error


def reworded(error: DataError, reword: Callable[[str], str]) -> DataError:
    """Return the error with its cause in other words. A question stays one, with its choices."""
    if isinstance(error, AmbiguousError):
        return AmbiguousError(reword(error.cause), error.choices)
    return (NoSamplesError if isinstance(error, NoSamplesError) else DataError)(reword(str(error)))


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))


def _refuse(error: OSError) -> None:
    raise DataError(f"{error.filename} can't be listed: {error.strerror}.") from error


def signature(files: Iterable[Path], *facts: Any) -> str:
    """Return a name that changes when one of these files or facts does, without reading the files."""
    return digest([facts, *((str(file), _state(file)) for file in files)])


def _state(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
