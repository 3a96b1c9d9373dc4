"""What lies where in a store, apart from the views' values: its manifest and its columns."""

import hashlib
import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine.data.digest import digest
from fusion_engine.data.s3.address import Address, Place
from fusion_engine.data.s3.client import S3Error
from fusion_engine.data.store.chunks import REBUILD, zarr_array
from fusion_engine.data.store.shards import shard_name

FORMAT_VERSION = 2
# zarr may have copied a store into its version 2.
MANIFESTS = ("zarr.json", ".zattrs")
# Marks an address to which a store is being uploaded.
UNFINISHED = "unfinished-upload"
_KEY = "fusion_engine"
_COLUMN_CHUNK_ROWS = 1 << 18


def array_names(view_names: list[str]) -> list[str]:
    """Return each view's folder name: its own, made safe for zarr and for disks that ignore case."""
    names: list[str] = []
    for view_name in view_names:
        name = quote(view_name, safe="")[:120]
        if name.startswith((".", "__")) or name in ("", "zarr.json"):
            name = f"view_{name}"
        while name.lower() in map(str.lower, names):
            name += "_"
        names.append(name)
    return names


def is_store(path: Place) -> bool:
    try:
        return f'"{_KEY}"'.encode() in _manifest_file(path).read_bytes()
    except OSError:
        return False


def _manifest_file(path: Place) -> Place:
    return path / MANIFESTS[not (path / MANIFESTS[0]).exists()]


def write_group(folder: Path, attributes: dict[str, Any] | None = None) -> None:
    folder.mkdir(exist_ok=True)
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    (folder / "zarr.json").write_text(json.dumps(metadata, indent=1))


def write_manifest(path: Path, manifest: dict[str, Any]) -> None:
    manifest = json.loads(json.dumps({"format_version": FORMAT_VERSION, **manifest}, default=str))
    write_group(path, {_KEY: {**manifest, "checksum": digest(manifest)}})


def read_manifest(path: Place) -> dict[str, Any]:
    if isinstance(path, Address) and not _manifest_file(path).exists():
        if (path / UNFINISHED).exists():
            raise DataError(f"The upload to {path} is not finished. Wait for it, or give its command again.")
        raise DataError(
            f"{path} holds no store, and nothing else is read from S3. Check the address, or put one there "
            f"with: fusion-engine import SOURCE {path}"
        )
    if not path.exists():
        raise DataError(f"{path} does not exist. Check the path.")
    if not is_store(path):
        raise DataError(f"{path} is not a finished store. Make one with: fusion-engine import SOURCE STORE")
    try:
        metadata = json.loads(_manifest_file(path).read_bytes())
        manifest = metadata.get("attributes", metadata)[_KEY]
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path}: zarr.json is damaged ({error}). {REBUILD}") from error
    if is_newer:
        raise DataError(
            f"{path} has store format {manifest['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade the engine, or import the data again."
        )
    if manifest.pop("checksum", None) != digest(manifest):
        raise DataError(f"{path}: zarr.json does not match its checksum. {REBUILD}")
    return manifest


def write_column(folder: Path, values: np.ndarray) -> None:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    is_text = values.dtype.kind == "U"
    array = zarr.create_array(
        folder,
        shape=values.shape,
        dtype=str if is_text else values.dtype,
        chunks=(min(len(values), _COLUMN_CHUNK_ROWS),),
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        config={"write_empty_chunks": True},
        overwrite=True,
    )
    for rows in _chunks(len(values)):
        array[rows] = values[rows]


def _chunks(rows: int) -> list[slice]:
    """Text becomes Python's objects on its way, which are large."""
    return [slice(start, start + _COLUMN_CHUNK_ROWS) for start in range(0, max(rows, 1), _COLUMN_CHUNK_ROWS)]


def column_checksum(values: np.ndarray) -> str:
    """Return a name for the values, whatever width their text is padded to."""
    if values.dtype.kind == "U":
        values = values.astype(f"<U{np.strings.str_len(values).max(initial=1)}", copy=False)
    return _sha256(values)


def _sha256(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).view(np.uint8).data).hexdigest()


def content_fingerprint(views: list[Any], columns: dict[str, np.ndarray]) -> str:
    return digest([views, {name: _sha256(column) for name, column in columns.items()}])


def read_columns(path: Place, manifest: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return the columns and masks by path. They are checked, as zarr reads a lost chunk as zeros."""
    titles = {name: f'the column "{name}"' for name in manifest["columns"]}
    titles |= {f"present/{v['array']}": f'the mask of view "{v["spec"]["name"]}"' for v in manifest["views"]}
    columns, unproven = {}, []
    for name, title in titles.items():
        try:
            columns[name], is_whole = _read_column(
                path / name, manifest["columns"].get(name, manifest["rows"])
            )
            if "checksums" not in manifest:
                unproven += [title] * (not is_whole)
            elif column_checksum(columns[name]) != manifest["checksums"][name]:
                raise ValueError("it does not match its checksum")
        except S3Error:
            raise
        except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise DataError(f"{path / name}: {title} is lost or damaged ({error}). {REBUILD}") from error
    # Format 1 has one fingerprint for all its columns.
    if unproven and content_fingerprint(manifest["views"], columns) != manifest["info"]["fingerprint"]:
        raise DataError(f"{path}: {' or '.join(unproven)} is lost or damaged. {REBUILD}")
    return columns


def _read_column(folder: Place, rows: int) -> tuple[np.ndarray, bool]:
    """Return the values, and whether every chunk is there and has a CRC."""
    from zarr.codecs import Crc32cCodec

    array = zarr_array(folder)
    if array.shape != (rows,):
        raise ValueError(f"shape {array.shape} in place of {(rows,)}")
    files = [folder / shard_name(chunk, 1) for chunk in range(array.nchunks)]
    is_whole = Crc32cCodec() in array.compressors and all(
        file.exists() and (file.size if isinstance(file, Address) else file.stat().st_size) for file in files
    )
    return _values(array, rows), is_whole


def _values(array: Any, rows: int) -> np.ndarray:
    values = None
    # From the end, since numbered ids are longest there, and the room for them needn't grow.
    for some in reversed(_chunks(rows)):
        piece = np.asarray(array[some])
        if piece.dtype.kind in "TO":
            piece = piece.astype(np.dtypes.StringDType(), copy=False)
            piece = piece.astype(f"U{np.strings.str_len(piece).max(initial=1)}")
        values = np.zeros(rows, piece.dtype.newbyteorder("=")) if values is None else values
        values = values.astype(np.result_type(values, piece), copy=False)
        values[some] = piece
    assert values is not None
    return values
