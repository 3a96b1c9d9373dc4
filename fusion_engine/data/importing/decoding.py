"""Decodes a plan's parts side by side, and gives them in order."""

import pickle
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine.data.importing.limiting import spread
from fusion_engine.data.plan import Part, Rows
from fusion_engine.data.sources import naming_files

# A decoded part waits for its turn in memory up to this size, and on disk beyond it.
_SPOOL_BYTES = 16 << 20


class Job(NamedTuple):
    """A part, the most samples to keep of it (None for all), and the seed that chooses them."""

    part: Part
    quota: int | None
    seed: int


@dataclass(frozen=True)
class Decoded:
    """The samples that were kept of those that a part gave. They can be gone through once."""

    file: IO[bytes]
    given: int
    kept: int

    def __iter__(self) -> Iterator[Rows]:
        with self.file as file:
            end = file.tell()
            file.seek(0)
            while file.tell() < end:
                yield pickle.load(file)


def pieces_of(part: Part) -> Iterator[Rows]:
    with naming_files(part.name):
        yield from part.load()


def decode(job: Job, folder: Path, stop: threading.Event | None = None) -> Decoded | DataError:
    """Return the job's samples once all of its part was read, or else its error."""
    part, quota, seed = job
    expected = max(part.rows, quota or 0)
    found = _spool(part, None if quota is None else spread(quota, expected, seed), folder, stop)
    if quota is None or isinstance(found, DataError) or (stop and stop.is_set()):
        return found
    if found.kept == min(quota, found.given) and found.given <= 1.05 * expected:
        return found
    # The plan's count was only an estimate, so the samples weren't spread over all that the part holds.
    found.file.close()
    return _spool(part, spread(min(quota, found.given), found.given, seed), folder, stop)


def decode_in_order(jobs: Sequence[Job], workers: int, folder: Path) -> Generator[Decoded | DataError]:
    stop, upcoming = threading.Event(), iter(jobs)
    waiting: deque[Future[Decoded | DataError]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        try:
            for _ in jobs:
                for job in islice(upcoming, 2 * workers - len(waiting)):
                    waiting.append(pool.submit(decode, job, folder, stop))
                yield waiting.popleft().result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
            for future in waiting:
                if not (future.cancelled() or future.exception()) and isinstance(
                    left := future.result(), Decoded
                ):
                    left.file.close()


def _spool(
    part: Part, picks: np.ndarray | None, folder: Path, stop: threading.Event | None
) -> Decoded | DataError:
    file = SpooledTemporaryFile(_SPOOL_BYTES, dir=str(folder))  # noqa: SIM115 - closed after its replay
    given = kept = 0
    try:
        for rows in pieces_of(part):
            start, given = given, given + rows.count
            if picks is not None:
                rows = rows.take(picks[slice(*np.searchsorted(picks, (start, given)))] - start)
            kept += rows.count
            pickle.dump(rows, file, pickle.HIGHEST_PROTOCOL)
            if stop and stop.is_set():
                break
    except DataError as error:
        file.close()
        return error
    return Decoded(file, given, kept)
