"""zarr v3's shard files: chunks of whole rows, each with a CRC32C, and then an index of them.

zarr and tensorstore read these files too. The engine reads them itself because that is several times
faster for shuffled rows, and because it starts no threads, which a forked process would lose.
"""

import os
import sys
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from fusion_engine.basics.sound import sounding_length

_CRC_BYTES, _ENTRY_BYTES = 4, 16
_ZSTD_LEVEL = 1
_NO_CHUNK = np.iinfo(np.uint64).max
# Given the rows and, by shard, the chunks that hold them, it yields each of those shards as an open file.
Opener = Callable[[np.ndarray, Mapping[int, Mapping[int, Any]]], Generator[Any]]


class OmittedChunkError(Exception):
    """A shard's index is sound but names no such chunk, as zarr writes it for a chunk of zeros."""


@dataclass(frozen=True)
class Sharding:
    """How an array's rows are cut into files and chunks, and whether the chunks are compressed."""

    shard_rows: int
    chunk_rows: int
    packed: bool

    @classmethod
    def if_own(cls, metadata: dict[str, Any]) -> "Sharding | None":
        """Return how an array is sharded, if its zarr.json is just as this class writes it."""
        try:
            inner = metadata["codecs"][0]["configuration"]
            shard_rows = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
            found = cls(
                shard_rows, inner["chunk_shape"][0], any(c["name"] == "zstd" for c in inner["codecs"])
            )
            own = found.metadata(metadata["shape"], metadata["data_type"], metadata["attributes"])
        except KeyError:
            return None
        return found if own == metadata else None

    @property
    def index_bytes(self) -> int:
        return self.shard_rows // self.chunk_rows * _ENTRY_BYTES + _CRC_BYTES

    def metadata(self, shape: tuple[int, ...], dtype: str, attributes: dict[str, Any]) -> dict[str, Any]:
        """Return the zarr.json of an array of this shape."""
        zstd = {"name": "zstd", "configuration": {"level": _ZSTD_LEVEL, "checksum": False}}
        plain, checksum = {"name": "bytes", "configuration": {"endian": sys.byteorder}}, {"name": "crc32c"}
        inner = {
            "chunk_shape": [self.chunk_rows, *shape[1:]],
            "codecs": [plain, zstd, checksum] if self.packed else [plain, checksum],
            "index_codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, checksum],
            "index_location": "end",
        }
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": shape,
            "data_type": dtype,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [self.shard_rows, *shape[1:]]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": 0,
            "codecs": [{"name": "sharding_indexed", "configuration": inner}],
            "attributes": attributes,
        }

    def write(self, file: Path, rows: np.ndarray) -> None:
        """Put one shard's rows in `file`, which is replaced whole or not at all."""
        from numcodecs import zstd

        index = np.full((self.shard_rows // self.chunk_rows, 2), _NO_CHUNK, "<u8")
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.with_suffix(".new").open("wb") as shard:
            for place, start in enumerate(range(0, len(rows), self.chunk_rows)):
                chunk = rows[start : start + self.chunk_rows]
                if lacking := self.chunk_rows - len(chunk):
                    chunk = np.concatenate([chunk, np.zeros((lacking, *chunk.shape[1:]), chunk.dtype)])
                coded = _bytes_of(
                    np.frombuffer(zstd.compress(chunk, _ZSTD_LEVEL), np.uint8) if self.packed else chunk
                )
                index[place] = shard.tell(), len(coded) + _CRC_BYTES
                shard.writelines([coded.data, _checksum(coded)])
            shard.writelines([index.tobytes(), _checksum(_bytes_of(index))])
            shard.flush()
            os.fsync(shard.fileno())
        file.with_suffix(".new").replace(file)

    def read(self, opened: Opener, rows: np.ndarray, values: np.ndarray) -> None:
        """Put these rows of an array in `values`, which are zeros. Damage raises ValueError or OSError."""
        wanted: dict[int, dict[int, np.ndarray]] = {}
        order = np.argsort(rows)
        chunks, starts = np.unique(rows[order] // self.chunk_rows, return_index=True)
        for chunk, start, end in zip(chunks.tolist(), starts, [*starts[1:], len(rows)], strict=False):
            shard, place = divmod(chunk, self.shard_rows // self.chunk_rows)
            wanted.setdefault(shard, {})[place] = order[start:end]
        with closing(opened(rows, wanted)) as files:
            for file, places in zip(files, wanted.values(), strict=True):
                spans = self.spans(file, list(places))
                for (start, end), targets in zip(spans, places.values(), strict=True):
                    if self.packed or self.chunk_rows > 1:
                        chunk_values = self._unpack(file, start, end - start - _CRC_BYTES, values)
                        # A clip's padding takes no memory while it is never written.
                        steps = (
                            sounding_length(chunk_values[0].view(f"u{values.itemsize}"))
                            if self.chunk_rows == 1
                            else None
                        )
                        values[targets, :steps] = chunk_values[rows[targets] % self.chunk_rows, :steps]
                    else:
                        for target in targets:
                            _read_checked(file, start, values[target])

    def spans(self, file: Any, places: list[int]) -> list[tuple[int, int]]:
        """Return where in a shard each of these chunks starts and ends."""
        index = np.empty((self.shard_rows // self.chunk_rows, 2), "<u8")
        index_at = file.seek(0, os.SEEK_END) - self.index_bytes
        _read_checked(file, max(index_at, 0), index)
        found = index[places].tolist()
        for place, (offset, length) in zip(places, found, strict=True):
            if offset == _NO_CHUNK:
                raise OmittedChunkError
            if offset + length > index_at:
                raise ValueError(f"{file.name} lacks chunk {place}")
        return [(offset, offset + length) for offset, length in found]

    def _unpack(self, file: Any, offset: int, length: int, like: np.ndarray) -> np.ndarray:
        from numcodecs import zstd

        coded = np.empty(length, np.uint8)
        _read_checked(file, offset, coded)
        plain = np.frombuffer(zstd.decompress(coded) if self.packed else coded, like.dtype)
        return plain.reshape(self.chunk_rows, *like.shape[1:])


def shard_name(index: int, axes: int) -> str:
    """Return the file of a shard or plain chunk, for an array that is cut along its first axis only."""
    return f"c/{index}" + "/0" * (axes - 1)


def opened_on_disk(folder: Path, axes: int, rows: np.ndarray, wanted: Mapping[int, Any]) -> Generator[Any]:
    for shard in wanted:
        with open(f"{folder}/{shard_name(shard, axes)}", "rb", buffering=0) as file:  # noqa: PTH123
            yield file


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _checksum(coded: np.ndarray) -> bytes:
    return google_crc32c.value(coded).to_bytes(_CRC_BYTES, "little")


def _read_checked(file: Any, offset: int, into: np.ndarray) -> None:
    coded = _bytes_of(into)
    file.seek(offset)
    if file.readinto(coded) != len(coded) or file.read(_CRC_BYTES) != _checksum(coded):
        raise ValueError(f"{file.name} does not match its checksum")
