"""NumPy archives with one array per view."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
from numpy.lib import format as npy

from fusion_engine.components import DataError
from fusion_engine_plugins.readers.named_arrays import Arrays, Header, NamedArrayReader


class Npz(NamedArrayReader):
    """An .npz file: `view_<name>` arrays, with optional y, class_names, sequence, stamp, group and split."""

    name: ClassVar[str] = "npz"

    @classmethod
    def recognises(cls, path: Path) -> float:
        return float(path.suffix.lower() == ".npz" and path.is_file())

    @contextmanager
    def opened(self, path: Path) -> Iterator[Arrays]:
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                yield _Archive(archive)
        except DataError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            raise DataError(
                f"{path} is damaged, or is no NumPy archive ({error}). Save it again with numpy.savez."
            ) from error


class _Archive:
    def __init__(self, archive: Any) -> None:
        self._archive = archive
        self.headers: Mapping[str, Header] = {
            name.removesuffix(".npy"): self._header(name) for name in archive.zip.namelist()
        }

    def _header(self, name: str) -> Header:
        if not name.endswith(".npy"):
            return Header((), np.dtype(object))
        with self._archive.zip.open(name) as member:
            return Header(*_read_header(member)[::2])

    def whole(self, key: str) -> np.ndarray:
        return self._archive[key]

    def pieces(self, key: str, rows: int) -> Iterator[np.ndarray]:
        with self._archive.zip.open(f"{key}.npy") as member:
            shape, by_columns, dtype = _read_header(member)
            whole = self.whole(key) if by_columns else None
            for start in range(0, shape[0], rows):
                piece = (min(rows, shape[0] - start), *shape[1:])
                if whole is not None:
                    yield whole[start : start + rows]
                else:
                    yield np.frombuffer(member.read(prod(piece) * dtype.itemsize), dtype).reshape(piece)


def _read_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return an array's shape, whether it's stored column by column, and its type."""
    read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    return read(member)
