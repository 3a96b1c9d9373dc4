"""Fetches the parts of a view's shards on S3 that some rows need, all at once."""

import os
from bisect import bisect_right
from collections.abc import Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from fusion_engine.data.s3.address import Address
from fusion_engine.data.store.shards import Sharding, shard_name

_REQUESTS_AT_ONCE = 128
# Bytes between two chunks that cost less than a second request.
_GAP_BYTES = 64 << 10
_SMALL_VIEW_BYTES = 32 << 20
_READS_IN_ORDER, _SHARDS_AHEAD = 3, 2


@cache
def _requests(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_REQUESTS_AT_ONCE, "s3")


class _Fetched:
    """A shard that reads like a file, within the stretches that were asked for."""

    def __init__(self, file: Address, stretches: Mapping[int, Future[Any]]) -> None:
        self.file, self.name, self._stretches = file, str(file), dict(stretches)
        self._at, self._starts = 0, sorted(stretches)
        self.asked: list[Future[Any]] = []

    def ask(self, spans: list[tuple[int, int]]) -> None:
        """Start to fetch the bytes from each start to its end."""
        ends: dict[int, int] = {}
        first = last = -_GAP_BYTES - 1
        for start, end in sorted(spans):
            first = first if start <= last + _GAP_BYTES else start
            ends[first] = last = end
        self.asked = [_fetch(self.file, start, end) for start, end in ends.items()]
        self._stretches |= zip(ends, self.asked, strict=True)
        self._starts = sorted(self._stretches)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (self.file.size if whence == os.SEEK_END else 0)
        return self._at

    def read(self, count: int) -> memoryview:
        start = self._starts[bisect_right(self._starts, self._at) - 1]
        found = memoryview(self._stretches[start].result())[self._at - start :][:count]
        self._at += len(found)
        return found

    def readinto(self, into: np.ndarray) -> int:
        found = self.read(len(into))
        into[: len(found)] = found
        return len(found)


def _fetch(file: Address, start: int, end: int) -> Future[Any]:
    return _requests(os.getpid()).submit(file.read, start, end)


class StreamedShards:
    """A view's shards. It keeps their indexes, a small view whole, and the next shards of a pass in order."""

    def __init__(self, folder: Address, sharding: Sharding, shape: tuple[int, ...]) -> None:
        self._arguments, self._sharding = (folder, sharding, shape), sharding
        self._files = [folder / shard_name(n, len(shape)) for n in range(-(-shape[0] // sharding.shard_rows))]
        self._is_small = sum(file.size for file in self._files) <= _SMALL_VIEW_BYTES
        self._forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def _forget(self) -> None:
        self._pid, self._next_row, self._streak = os.getpid(), -1, 0
        self._indexes: dict[int, Future[Any]] = {}
        self._whole: dict[int, Future[Any]] = {}

    def opened(self, rows: np.ndarray, wanted: Mapping[int, Mapping[int, Any]]) -> Generator[_Fetched]:
        """Yield the shards of `wanted`, each with the chunks that it lists there."""
        if self._pid != os.getpid():
            self._forget()
        whole = self._kept_whole(rows, list(wanted))
        files = {n: _Fetched(self._files[n], {0: whole[n]} if n in whole else self._index(n)) for n in wanted}
        try:
            for shard in (shard for shard in wanted if shard not in whole):
                files[shard].ask(self._sharding.spans(files[shard], list(wanted[shard])))
            for shard in wanted:
                yield files[shard]
                del files[shard]
        finally:
            for future in (future for file in files.values() for future in file.asked):
                future.cancel()

    def _index(self, shard: int) -> dict[int, Future[Any]]:
        file = self._files[shard]
        start = max(file.size - self._sharding.index_bytes, 0)
        self._indexes[shard] = _unless_failed(self._indexes.get(shard)) or _fetch(file, start, file.size)
        return {start: self._indexes[shard]}

    def _kept_whole(self, rows: np.ndarray, shards: list[int]) -> dict[int, Future[Any]]:
        first, last = int(rows.min()), int(rows.max())
        goes_on = self._next_row <= first and last - self._next_row < 2 * len(rows)
        self._next_row, self._streak = last + 1, self._streak + 1 if goes_on else 1
        if self._is_small:
            shards = [*{*self._whole, *shards}]
        elif self._streak >= _READS_IN_ORDER:
            shards = [*range(shards[0], min(shards[-1] + 1 + _SHARDS_AHEAD, len(self._files)))]
        else:
            shards = []
        # Replaced and never changed, since several threads read.
        before, files = self._whole, self._files
        whole = {n: _unless_failed(before.get(n)) or _fetch(files[n], 0, files[n].size) for n in shards}
        self._whole = whole
        return whole


def _unless_failed(future: Future[Any] | None) -> Future[Any] | None:
    return None if future is None or (future.done() and future.exception()) else future
