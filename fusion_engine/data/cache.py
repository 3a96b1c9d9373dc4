"""Where automatic imports, unpacked zips and frozen features are kept. Deleting it only costs time.

Each use of an entry is recorded, and each process holds a lock that is named for when it came. A process
prunes as it ends: only what has a record, and was last used before every running process came.
"""

import atexit
import json
import os
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_path

from fusion_engine.data.s3.address import require_on_disk

KEPT_DAYS = 14
_RECORDS = ".fusion-engine-uses"
_running: dict[tuple[Path, int], BaseFileLock] = {}


def cache_folder(chosen: str | Path | None = None) -> Path:
    """Return `chosen`, else the folder that FUSION_ENGINE_CACHE names, else the user's cache."""
    folder = chosen or os.environ.get("FUSION_ENGINE_CACHE") or user_cache_path("fusion-engine")
    require_on_disk(folder)
    return Path(folder).expanduser().absolute()


def in_use(entry: Path, sources: Sequence[Path] = ()) -> Path:
    """Return `entry`, which is CACHE/SECTION/NAME, and keep it at least while this process runs.

    sources: files without which it is of no use.
    """
    cache, record = entry.parents[1], _record_of(entry)
    # A cache that can't be written says so when the entry is.
    with suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / _RECORDS / "lock"):
            _join(cache)
            record.write_text(json.dumps({"used_ns": time.time_ns(), "sources": list(map(str, sources))}))
    return entry


def keep_if_cached(path: Path) -> None:
    """Count it as a use if a user names an entry by its path."""
    if len(path.parents) > 1 and os.path.exists(_record_of(path)):  # noqa: PTH110, as this never raises
        in_use(path)


def prune(cache: Path) -> None:
    """Remove what came from a source that is gone, or has long been unused. Failing to only costs room."""
    with suppress(OSError):
        if not (records := cache / _RECORDS).is_dir():
            return
        with FileLock(records / "lock", timeout=0):
            came_ns = min(map(_running_since_ns, records.glob("*.running")), default=time.time_ns())
            for record in records.glob("*/*.json"):
                with suppress(OSError, ValueError, KeyError, TypeError):
                    if _is_stale(came_ns, **json.loads(record.read_text())):
                        _remove(cache / record.parent.name / record.stem)
                        record.unlink()


def _record_of(entry: Path) -> Path:
    return entry.parents[1] / _RECORDS / entry.parent.name / f"{entry.name}.json"


def _join(cache: Path) -> None:
    lock = _running.get(key := (cache, os.getpid()))
    if lock is None:
        # Not now, since this very process may yet want the old entries.
        atexit.register(prune, cache)
    if lock is None or not Path(lock.lock_file).exists():
        name = f"{time.time_ns()}-{os.getpid()}.running"
        _running[key] = FileLock(cache / _RECORDS / name, thread_local=False)
        _running[key].acquire()


def _running_since_ns(file: Path) -> int:
    """Return when the process of this lock came, or if it has ended, now."""
    try:
        FileLock(file, timeout=0).acquire().lock.release()
    except Timeout:
        return int(file.name.partition("-")[0])
    file.unlink(missing_ok=True)
    return time.time_ns()


def _is_stale(came_ns: int, used_ns: int, sources: list[str]) -> bool:
    is_old = time.time_ns() - used_ns > KEPT_DAYS * 86_400e9
    return used_ns < came_ns and (is_old or not all(Path(source).exists() for source in sources))


def _remove(entry: Path) -> None:
    """Remove an entry, its lock and any unfinished version. A half-removed one must not pass for whole."""
    stem, aside = re.sub(r"\.(zarr|npy|npz)$", "", entry.name), entry.with_name(f".{entry.name}.pruned")
    _delete(aside)
    with suppress(FileNotFoundError):
        entry.rename(aside)
    for name in (aside.name, f"{stem}.lock", f"{stem}.partial", f".{entry.name}.partial"):
        _delete(entry.with_name(name))


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
