"""One view's array in a store: written a shard at a time, read in any order, checked on every read."""

import hashlib
import json
import os
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.basics.errors import DataError
from fusion_engine.data.views import ViewSpec

CHUNK_BYTES = 32 << 10
SHARD_BYTES = 16 << 20
MAX_ROW_BYTES = 256 << 20
REBUILD = "Restore the store from a copy, or delete it and import the data again."

_forked = False


def _remember_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_remember_fork)


def row_bytes(spec: ViewSpec) -> int:
    return prod(spec.shape) * np.dtype(spec.dtype).itemsize


class StoredRows:
    """A view's array on disk, indexed by an array of row numbers. It pickles as its path."""

    def __init__(self, folder: Path, spec: ViewSpec, fingerprint: str) -> None:
        self.folder, self.spec, self.fingerprint = folder, spec, fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredRows, (self.folder, self.spec, self.fingerprint)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        try:
            if self.fingerprint.encode() not in (self.folder / "zarr.json").read_bytes():
                raise ValueError("it has changed since the store was opened")
            # tensorstore aborts the process when it is used after a fork.
            return self._read_with_zarr(rows) if _forked else self._tensorstore[rows].read().result()
        except (OSError, ValueError) as error:
            cause = str(error).partition(" [source locations")[0].partition(" [tensorstore_spec")[0]
            raise DataError(
                f'{self.folder.parents[1]}: view "{self.spec.name}" is lost or damaged ({cause}). {REBUILD}'
            ) from error

    @cached_property
    def _tensorstore(self) -> Any:
        import tensorstore

        spec = {
            "driver": "zarr3",
            "kvstore": {"driver": "file", "path": str(self.folder)},
            "fill_missing_data_reads": False,
        }
        return tensorstore.open(spec, read=True).result()

    def _read_with_zarr(self, rows: np.ndarray) -> np.ndarray:
        array = _open_with_zarr(self.folder, "r")
        values = np.empty((len(rows), *self.spec.shape), self.spec.dtype)
        chunks = rows // array.chunks[0]
        for chunk in np.unique(chunks):
            start = int(chunk) * array.chunks[0]
            require_chunk(self.folder, start // array.shards[0], array.ndim)
            values[chunks == chunk] = array[start : start + array.chunks[0]][rows[chunks == chunk] - start]
        return values


def require_chunk(folder: Path, index: int, axes: int) -> None:
    """Raise if a chunk's file is absent or empty, which zarr would read as zeros."""
    file = folder.joinpath("c", str(index), *"0" * (axes - 1))
    if not file.stat().st_size:
        raise ValueError(f"{file} is empty")


def _open_with_zarr(folder: Path, mode: Any) -> Any:
    import zarr

    return zarr.open_array(folder, mode=mode)


class RowWriter:
    """Appends a view's rows to its array, holding one shard in memory.

    digest: names the whole shards written so far. With `rows`, it is all that a resumed import needs.
    stray: how many rows were masked for NaN or infinite cells among real values.
    """

    def __init__(self, folder: Path, spec: ViewSpec, rows: int = 0, digest: str = "", stray: int = 0) -> None:
        size = row_bytes(spec)
        if not 0 < size <= MAX_ROW_BYTES:
            raise DataError(
                f'A row of view "{spec.name}" has shape {spec.shape}. '
                f"A row must hold at least one value and at most {MAX_ROW_BYTES >> 20} MB."
            )
        self.folder, self.spec, self.rows, self.digest, self.stray = folder, spec, rows, digest, stray
        self._chunk_rows = 1 if spec.is_image else max(1, CHUNK_BYTES // size)
        shard_rows = self._chunk_rows * max(1, SHARD_BYTES // (size * self._chunk_rows))
        self._shard = np.empty((shard_rows, *spec.shape), spec.dtype)
        self._filled = rows % shard_rows
        if self._filled:
            self._shard[: self._filled] = StoredRows(folder, spec, "")[np.arange(rows - self._filled, rows)]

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
                self._mask_non_finite(block.reshape(len(block), -1), mask)
            block[~mask] = 0
            start += len(block)
            self.rows += len(block)
            self._filled += len(block)
            if self._filled == len(self._shard):
                self.flush()
                self.digest, self._filled = self._hash(), 0
        return present

    def _mask_non_finite(self, block: np.ndarray, mask: np.ndarray) -> None:
        if block.dtype.kind == "f":
            unusable = mask & ~np.isfinite(block).all(1)
            self.stray += int((~np.isnan(block[unusable]).all(1)).sum())
            mask[unusable] = False

    def _hash(self) -> str:
        digest = hashlib.sha256(f"{self.digest} {self.spec.shape} {self.spec.dtype}".encode())
        digest.update(self._shard[: self._filled].data)
        return digest.hexdigest()

    def flush(self) -> None:
        """Put the open shard on disk."""
        if not self._filled:
            return
        start = self.rows - self._filled
        # The array ends with this shard's last row, so that no chunk past it is written.
        self._describe({})
        if _forked:
            array = _open_with_zarr(self.folder, "r+").with_config({"write_empty_chunks": True})
            array[start:] = self._shard[: self._filled]
            return
        import tensorstore

        spec = {
            "driver": "zarr3",
            "kvstore": {"driver": "file", "path": str(self.folder)},
            "store_data_equal_to_fill_value": True,
        }
        try:
            array = tensorstore.open(spec).result()
            with tensorstore.Transaction() as transaction:
                array.with_transaction(transaction)[start:].write(
                    self._shard[: self._filled], can_reference_source_data_indefinitely=True
                ).result()
        except ValueError as error:
            raise OSError(str(error).partition(" [source locations")[0]) from error

    def finish(self) -> str:
        """Write what is left, and return the fingerprint of the content."""
        self.flush()
        fingerprint = self._hash()
        self._describe({"fingerprint": fingerprint})
        return fingerprint

    def _describe(self, attributes: dict[str, Any]) -> None:
        plain, checksum = {"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}
        # Photographs hardly shrink, and unpacking them would set the pace of shuffled reads.
        packing = [] if self.spec.is_image else [{"name": "zstd", "configuration": _ZSTD}]
        sharding = {
            "chunk_shape": [self._chunk_rows, *self.spec.shape],
            "codecs": [plain, *packing, checksum],
            "index_codecs": [plain, checksum],
            "index_location": "end",
        }
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [self.rows, *self.spec.shape],
            "data_type": self.spec.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self._shard.shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": 0,
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "attributes": attributes,
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "zarr.json.new").write_text(json.dumps(metadata))
        (self.folder / "zarr.json.new").replace(self.folder / "zarr.json")


_ZSTD = {"level": 1, "checksum": False}
