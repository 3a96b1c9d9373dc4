"""Runs a reader's plan: parts are decoded side by side, and written in order."""

import os
import pickle
import shutil
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.account import add_up
from fusion_engine.data.building import StoreBuilder, workshop
from fusion_engine.data.chunks import row_bytes
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.layout import digest
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.store import open_store

CHECKPOINT_S = 1.0
MAX_WORKERS = 16
# A decoded part waits for its turn in memory up to this size, and on disk beyond it.
_SPOOL_BYTES = 16 << 20


def import_plan(
    plan: Plan,
    store_path: str | Path,
    *,
    limit: int | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    workers: int | None = None,
    info: dict[str, Any] | None = None,
    source_key: str | None = None,
) -> Dataset:
    """Build the store that `plan` describes, and return it opened.

    limit: keep only the first so many samples. skip_bad: leave out, and record, parts that can't be read.
    workers: parts decoded at once; by default one for each core. info: facts to keep in the store.
    source_key: names the state of the source. An interrupted import resumes after the last part that,
        like all before it, has the same `signature` or, lacking one, the same `source_key` as then.
    """
    if limit is not None and limit < 1:
        raise SettingsError(f"limit is {limit} but must be at least 1.", ("limit",))
    path, info = Path(store_path).expanduser(), info or {}
    total = min(sum(part.rows for part in plan.parts), limit or 1 << 62)
    start = digest([[spec.model_dump(mode="json") for spec in plan.views], limit, info])
    keys = list(accumulate(plan.parts, partial(_next_key, source_key or os.urandom(16).hex()), initial=start))
    with workshop(path, overwrite) as folder:
        # Work done while skipping a part is marked, so that only an import that skips goes on from it.
        resumable = {*keys, *(f"{key} skipping" for key in keys if skip_bad)}
        builder = StoreBuilder(folder, plan.views, resumable)
        done = keys.index(builder.key.split()[0]) if builder.key else 0
        size = _require_space(path, folder, plan, total - builder.rows)
        task = f"Importing about {_in_words(size)}" if size >= 1e8 else "Importing"
        progress(task, builder.rows, total)
        saved_at = time.monotonic()
        with closing(_loaded(plan.parts[done:], workers or usable_cores(), folder, limit)) as loaded:
            for part, pieces, key in zip(plan.parts[done:], loaded, keys[done + 1 :], strict=False):
                if builder.rows == limit:
                    break
                if not isinstance(pieces, DataError):
                    for rows in pieces:
                        builder.append(rows, limit)
                        progress(task, min(builder.rows, total), total)
                elif skip_bad:
                    builder.skipped.append(_naming(part, pieces))
                else:
                    raise DataError(f"{_naming(part, pieces)} To leave it out, use --skip-bad.") from pieces
                if time.monotonic() - saved_at >= CHECKPOINT_S:
                    builder.checkpoint(f"{key} skipping" if builder.skipped else key)
                    saved_at = time.monotonic()
        if not builder.rows:
            causes = [*builder.skipped, *plan.notes, *builder.notes][:3]
            raise DataError(" ".join(["The source gave no samples.", *causes]))
        if builder.rows == limit:
            builder.notes.append(f"The import was limited to the first {limit} samples.")
        add_up(builder.account, plan.tallies)
        facts = {"generated": plan.generated, "notes": plan.notes, "skipped": plan.skipped}
        builder.finish(plan.classes, {**info, **facts, "source_key": source_key})
    progress(task, total, total)
    return open_store(path)


def _next_key(source_key: str, previous: str, part: Part) -> str:
    return digest([previous, part.name, part.signature or source_key])


def _naming(part: Part, error: DataError) -> str:
    return str(error) if Path(part.name).name in str(error) else f"{part.name}: {error}"


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_WORKERS)


def _require_space(path: Path, folder: Path, plan: Plan, rows: int) -> int:
    """Return the bytes that `rows` more rows take at most, if the disk has room for them."""
    size, free = max(rows, 0) * sum(map(row_bytes, plan.views)), shutil.disk_usage(folder).free
    if size > free:
        raise DataError(
            f"{path} needs about {_in_words(size)}, but its disk has {_in_words(free)} free. "
            "Choose another place (--cache for automatic imports), or import less with --limit."
        )
    return size


def _in_words(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _loaded(
    parts: list[Part], workers: int, folder: Path, limit: int | None
) -> Generator[Iterable[Rows] | DataError]:
    """Give each part's rows, or its error, in order. A part is given only once all of it was read."""
    stop = threading.Event()
    if len(parts) == 1:
        # With nothing to run beside it or to go on to, the part needn't wait on disk.
        yield _pieces(parts[0], limit, stop)
        return
    upcoming = iter(parts)
    waiting: deque[Future[IO[bytes] | DataError]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        try:
            for _ in parts:
                for part in islice(upcoming, 2 * workers - len(waiting)):
                    waiting.append(pool.submit(_spool, _pieces(part, limit, stop), folder))
                result = waiting.popleft().result()
                if isinstance(result, DataError):
                    yield result
                else:
                    with result:
                        yield _replay(result)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
            for future in waiting:
                if not (
                    future.cancelled() or future.exception() or isinstance(left := future.result(), DataError)
                ):
                    left.close()


def _pieces(part: Part, limit: int | None, stop: threading.Event) -> Iterator[Rows]:
    count = 0
    try:
        for rows in part.load():
            yield rows
            count += max((values.shape[0] for values in rows.views.values()), default=0)
            if stop.is_set() or (limit and count >= limit):
                return
    except OSError as error:
        raise DataError(f"{error.filename or part.name} can't be read: {error.strerror or error}.") from error


def _spool(pieces: Iterable[Rows], folder: Path) -> IO[bytes] | DataError:
    file = SpooledTemporaryFile(_SPOOL_BYTES, dir=str(folder))  # noqa: SIM115 - closed after its replay
    try:
        for rows in pieces:
            pickle.dump(rows, file, pickle.HIGHEST_PROTOCOL)
    except DataError as error:
        file.close()
        return error
    return file


def _replay(file: IO[bytes]) -> Iterator[Rows]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)
