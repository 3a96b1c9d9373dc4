"""Runs a reader's plan: parts are decoded side by side, and written in order."""

import os
import shutil
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from fusion_engine.basics.errors import AmbiguousError, DataError, SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.digest import digest
from fusion_engine.data.importing.decoding import Decoded, Job, decode, decode_in_order, pieces_of
from fusion_engine.data.importing.limiting import running_quotas
from fusion_engine.data.importing.tallying import NOT_DECODED, SKIPPED, close_account
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.sources import reworded
from fusion_engine.data.store import open_store
from fusion_engine.data.store.building import StoreBuilder, workshop
from fusion_engine.data.store.chunks import row_bytes

CHECKPOINT_S = 1.0
MAX_WORKERS = 16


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
    root: Path = Path(),
    reword: Callable[[str], str] = str,
) -> Dataset:
    """Build the store that `plan` describes, and return it opened.

    limit: keep so many samples, from all over. skip_bad: leave out, and record, parts that can't be read.
    workers: parts decoded at once; by default one for each core. info: facts to keep in the store.
    source_key: names the state of the source. An interrupted import resumes after the last part that,
        like all before it, has the same `signature` or, lacking one, the same `source_key` as then.
    root: the folder that the account names files from. reword: is applied to each note and skip.
    """
    if limit is not None and limit < 1:
        raise SettingsError(f"limit is {limit} but must be at least 1.", ("limit",))
    path, info = Path(store_path).expanduser(), info or {}
    total = min(sum(part.rows for part in plan.parts), limit or 1 << 62)
    start = digest([[spec.model_dump(mode="json") for spec in plan.views], limit, info])
    quotas: list[Any] = running_quotas(plan.parts, limit) if limit else [None] * len(plan.parts)
    next_key = partial(_next_key, source_key or os.urandom(16).hex())
    keys = list(accumulate(zip(plan.parts, quotas, strict=True), next_key, initial=start))
    with workshop(path, overwrite) as folder:
        # Work done while skipping a part is marked, so that only an import that skips goes on from it.
        resumable = {*keys, *(f"{key} skipping" for key in keys if skip_bad)}
        builder = StoreBuilder(folder, plan.views, resumable)
        done = keys.index(builder.key.split()[0]) if builder.key else 0
        size = _require_space(path, folder, plan, total - builder.rows)
        task = f"Importing about {_in_words(size)}" if size >= 1e8 else "Importing"
        progress(task, builder.rows, total)
        saved_at = time.monotonic()
        with closing(_results(plan, quotas, done, builder, workers or usable_cores(), folder)) as results:
            for part, result, key in zip(plan.parts[done:], results, keys[done + 1 :], strict=True):
                if isinstance(result, DataError):
                    _skip(part, result, skip_bad, builder)
                elif result is None:
                    builder.end_part(NOT_DECODED)
                else:
                    before = builder.rows
                    for rows in result:
                        builder.append(rows)
                        progress(task, min(builder.rows, total), total)
                    builder.end_part(result.given if isinstance(result, Decoded) else builder.rows - before)
                if time.monotonic() - saved_at >= CHECKPOINT_S:
                    builder.checkpoint(f"{key} skipping" if builder.skipped else key)
                    saved_at = time.monotonic()
        if not builder.rows:
            causes = [*builder.skipped, *plan.notes, *builder.notes, *plan.skipped][:3]
            raise DataError(" ".join(["The source gave no samples.", *causes]))
        close_account(builder.account, plan, builder.outcomes(), builder.rows, root)
        builder.notes = list(map(reword, [*plan.notes, *builder.notes]))
        builder.skipped = list(map(reword, [*plan.skipped, *builder.skipped]))
        builder.finish(plan.classes, {**info, "generated": plan.generated, "source_key": source_key})
    progress(task, total, total)
    return open_store(path)


def _results(
    plan: Plan, quotas: list[Any], done: int, builder: StoreBuilder, workers: int, folder: Path
) -> Generator[Iterable[Rows] | DataError | None]:
    """Give for each part after those `done` its rows, its error, or None if a limit needs none of it."""
    if len(plan.parts) == 1 and quotas[0] is None:
        # With nothing to run beside it or to go on to, the part needn't wait on disk.
        yield from map(pieces_of, plan.parts[done:])
        return
    shares = [quota and quota - earlier for earlier, quota in zip([0, *quotas], quotas, strict=False)]
    jobs = [Job(plan.parts[index], shares[index], index) for index in range(done, len(plan.parts))]
    with closing(decode_in_order([job for job in jobs if job.quota != 0], workers, folder)) as decoded:
        for job, quota in zip(jobs, quotas[done:], strict=True):
            result = None if job.quota == 0 else next(decoded)
            has_more = result is None or (isinstance(result, Decoded) and result.kept < result.given)
            if quota and has_more and (wanted := quota - builder.rows) != job.quota:
                # Earlier parts were skipped, or held less than planned, and this one makes up for them.
                if isinstance(result, Decoded):
                    result.file.close()
                result = decode(job._replace(quota=wanted), folder)
            if isinstance(result, DataError) and len(plan.parts) == 1:
                raise result
            yield result


def _skip(part: Part, error: DataError, skip_bad: bool, builder: StoreBuilder) -> None:
    named = reworded(error, lambda text: text if Path(part.name).name in text else f"{part.name}: {text}")
    # Nothing is wrong with a file that raises a question, so leaving it out would only lose data.
    if isinstance(named, AmbiguousError):
        raise named from error
    if not skip_bad:
        raise DataError(f"{named} To leave it out, use --skip-bad.") from error
    builder.skipped.append(str(named))
    builder.end_part(SKIPPED)


def _next_key(source_key: str, previous: str, step: tuple[Part, int | None]) -> str:
    part, quota = step
    return digest([previous, part.name, part.signature or source_key, quota])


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
