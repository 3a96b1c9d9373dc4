"""One view's array in a store: written a shard at a time, read in any order, checked on every read."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.basics.errors import DataError
from fusion_engine.data.s3.address import Address, Place
from fusion_engine.data.s3.client import S3Error
from fusion_engine.data.store.shards import OmittedChunkError, Opener, Sharding, opened_on_disk, shard_name
from fusion_engine.data.store.streaming import StreamedShards
from fusion_engine.data.views import ViewSpec

CHUNK_BYTES = 16 << 10
SHARD_BYTES = 16 << 20
MAX_ROW_BYTES = 256 << 20
REBUILD = "Restore the store from a copy, or delete it and import the data again."


def row_bytes(spec: ViewSpec) -> int:
    return prod(spec.shape) * np.dtype(spec.dtype).itemsize


def sharding_of(spec: ViewSpec) -> Sharding:
    chunk_rows = 1 if spec.is_image else max(1, CHUNK_BYTES // row_bytes(spec))
    shard_rows = chunk_rows * max(1, SHARD_BYTES // (row_bytes(spec) * chunk_rows))
    # Photographs hardly shrink, and unpacking them would set the pace of shuffled reads.
    return Sharding(shard_rows, chunk_rows, packed=not spec.is_image)


@dataclass(frozen=True)
class StoredRows:
    """A view's array on disk or S3, indexed by an array of row numbers. It holds no open file, so it pickles.

    An array that zarr has copied or rewritten may have any layout, and may omit chunks of zeros. zarr
    reads that, once the whole has matched the fingerprint, which was taken `shard_rows` at a time.
    """

    folder: Place
    spec: ViewSpec
    fingerprint: str | None
    rows: int
    shard_rows: int

    @property
    def is_remote(self) -> bool:
        return isinstance(self.folder, Address)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows, np.int64)
        if len(rows) and not -self.rows <= rows.min() <= rows.max() < self.rows:
            raise IndexError(f'View "{self.spec.name}" has only {self.rows} rows.')
        with self._naming_damage():
            return self._read(rows % self.rows)

    def require_every_shard(self) -> None:
        """Fail if a file is missing. On disk, also if one is cut, which no upload to S3 leaves."""
        with self._naming_damage():
            own = self._own_shards()
        for row in range(0, self.rows, self.shard_rows) if not (self.is_remote and own) else ():
            self[np.array([row])]

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except S3Error:
            raise
        except (ArithmeticError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
            view = f'{self.folder.parent.parent}: view "{self.spec.name}"'
            raise DataError(f"{view} is lost or damaged ({error}). {REBUILD}") from error

    def _read(self, rows: np.ndarray) -> np.ndarray:
        values = np.zeros((len(rows), *self.spec.shape), self.spec.dtype)
        if not len(rows):
            return values
        if own := self._own_shards():
            sharding, opened = own
            with suppress(OmittedChunkError):
                sharding.read(opened, rows, values)
                return values
        wanted, places = np.unique(rows, return_inverse=True)
        return np.take(self._checked_array.oindex[wanted].astype(values.dtype), places, 0)

    def _own_shards(self) -> tuple[Sharding, Opener] | None:
        """Return how to read the array, unless zarr must. On S3 every request checks for a change."""
        if isinstance(self.folder, Address):
            return self._streamed
        if sharding := self._sharding():
            return sharding, partial(opened_on_disk, self.folder, 1 + len(self.spec.shape))
        return None

    @cached_property
    def _streamed(self) -> tuple[Sharding, Opener] | None:
        if isinstance(self.folder, Address) and (sharding := self._sharding()):
            return sharding, StreamedShards(self.folder, sharding, (self.rows, *self.spec.shape)).opened
        return None

    def _sharding(self) -> Sharding | None:
        file = self.folder / "zarr.json"
        metadata = json.loads(file.read_bytes()) if file.exists() else {}
        if self.fingerprint not in (
            None,
            metadata.get("attributes", {}).get("fingerprint", self.fingerprint),
        ):
            raise ValueError("it has changed since the store was opened")
        return Sharding.if_own(metadata)

    @cached_property
    def _checked_array(self) -> Any:
        array = zarr_array(self.folder)
        if array.shape != (self.rows, *self.spec.shape):
            raise ValueError(f"shape {array.shape} in place of {(self.rows, *self.spec.shape)}")
        found = ""
        for start in range(0, self.rows + 1, self.shard_rows):
            shard = np.ascontiguousarray(array[start : start + self.shard_rows], self.spec.dtype)
            found = _chained(found, self.spec, shard)
        if found != self.fingerprint:
            raise ValueError("it does not match its fingerprint")
        return array


def zarr_array(folder: Place) -> Any:
    import zarr

    from fusion_engine.data.s3.for_zarr import ListedStore

    return zarr.open_array(ListedStore(folder) if isinstance(folder, Address) else folder, mode="r")


def _chained(earlier: str, spec: ViewSpec, shard: np.ndarray) -> str:
    digest = hashlib.sha256(f"{earlier} {spec.shape} {spec.dtype}".encode())
    digest.update(shard.data)
    return digest.hexdigest()


class RowWriter:
    """Appends a view's rows to its array, holding one shard in memory.

    digest: names the whole shards written so far. With `rows`, it is all that a resumed import needs.
    stray: how many rows have gaps: NaN or infinite cells among real values. Gaps are stored as NaN.
    """

    def __init__(self, folder: Path, spec: ViewSpec, rows: int = 0, digest: str = "", stray: int = 0) -> None:
        if not 0 < row_bytes(spec) <= MAX_ROW_BYTES:
            raise DataError(
                f'A row of view "{spec.name}" has shape {spec.shape}. '
                f"A row must hold at least one value and at most {MAX_ROW_BYTES >> 20} MB."
            )
        self.folder, self.spec, self.rows, self.digest, self.stray = folder, spec, rows, digest, stray
        self._sharding = sharding_of(spec)
        shard_rows = self.shard_rows = self._sharding.shard_rows
        self._shard = np.empty((shard_rows, *spec.shape), spec.dtype)
        self._filled = rows % shard_rows
        if self._filled:
            written = StoredRows(folder, spec, None, rows, shard_rows)
            self._shard[: self._filled] = written[np.arange(rows - self._filled, rows)]

    def append(self, values: Any, present: np.ndarray) -> np.ndarray:
        """Add rows from anything that slices, or None for missing ones. Return which are usable."""
        present = np.array(present, dtype=bool)
        start = 0
        while start < len(present):
            block = self._shard[self._filled : self._filled + len(present) - start]
            mask = present[start : start + len(block)]
            if mask.any():
                piece = values[start : start + len(block)]
                with np.errstate(over="ignore"):
                    np.copyto(block, piece.toarray() if sparse.issparse(piece) else piece)
                self._mark_gaps(block.reshape(len(block), -1), mask)
            block[~mask] = 0
            start += len(block)
            self.rows += len(block)
            self._filled += len(block)
            if self._filled == len(self._shard):
                self.flush()
                self.digest, self._filled = self._hash(), 0
        return present

    def _mark_gaps(self, block: np.ndarray, mask: np.ndarray) -> None:
        if block.dtype.kind == "f" and (gaps := ~np.isfinite(block)).any():
            block[gaps] = np.nan
            mask &= ~gaps.all(1)
            self.stray += int((mask & gaps.any(1)).sum())

    def _hash(self) -> str:
        return _chained(self.digest, self.spec, self._shard[: self._filled])

    def flush(self) -> None:
        """Put the open shard on disk."""
        if self._filled:
            name = shard_name((self.rows - 1) // len(self._shard), self._shard.ndim)
            self._sharding.write(self.folder / name, self._shard[: self._filled])
            self._describe({})

    def finish(self) -> str:
        """Write what is left, and return the fingerprint of the content."""
        self.flush()
        # An earlier try, since resumed from further back, may have written more shards.
        for shard in (self.folder / "c").iterdir():
            if int(shard.name) * len(self._shard) >= self.rows:
                shutil.rmtree(shard)
        fingerprint = self._hash()
        self._describe({"fingerprint": fingerprint})
        return fingerprint

    def _describe(self, attributes: dict[str, Any]) -> None:
        metadata = self._sharding.metadata((self.rows, *self.spec.shape), self.spec.dtype, attributes)
        (self.folder / "zarr.json.new").write_text(json.dumps(metadata))
        (self.folder / "zarr.json.new").replace(self.folder / "zarr.json")
