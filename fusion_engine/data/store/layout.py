"""What lies where in a store, apart from the views' values: its manifest and its columns."""

import json
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from urllib.parse import quote

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine.data.digest import digest
from fusion_engine.data.s3.address import Address, Place
from fusion_engine.data.s3.client import S3Error
from fusion_engine.data.staging import DiskFullError, room_for
from fusion_engine.data.store.chunks import REBUILD, zarr_array
from fusion_engine.data.store.long_column import CHUNK_ROWS, LongColumn
from fusion_engine.data.store.shards import shard_name

FORMAT_VERSION = 2
# zarr may have copied a store into its version 2.
MANIFESTS = ("zarr.json", ".zattrs")
# Marks an address to which a store is being uploaded.
UNFINISHED = "unfinished-upload"
_KEY = "fusion_engine"


def array_names(view_names: list[str]) -> list[str]:
    """Return each view's folder name: its own, made safe for zarr and for disks that ignore case."""
    names: dict[str, str] = {}
    for view_name in view_names:
        name = quote(view_name, safe="")[:120]
        if name.startswith((".", "__")) or name in ("", "zarr.json"):
            name = f"view_{name}"
        while name.lower() in names:
            name += "_"
        names[name.lower()] = name
    return list(names.values())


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


def write_column(folder: Path, column: LongColumn) -> None:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    array = zarr.create_array(
        folder,
        shape=(column.rows,),
        dtype=str if column.dtype.kind == "U" else column.dtype,
        chunks=(min(column.rows, CHUNK_ROWS),),
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        config={"write_empty_chunks": True},
        overwrite=True,
    )
    for rows, values in zip(_chunks(column.rows), column.chunks(), strict=True):
        array[rows] = values


def _chunks(rows: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, max(rows, 1), CHUNK_ROWS)]


def content_fingerprint(views: list[Any], checksums: dict[str, str]) -> str:
    return digest([views, checksums])


def read_columns(path: Place, manifest: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return the columns and masks by path. They are checked, as zarr reads a lost chunk as zeros."""
    titles = {name: f'the column "{name}"' for name in manifest["columns"]}
    titles |= {f"present/{v['array']}": f'the mask of view "{v["spec"]["name"]}"' for v in manifest["views"]}
    columns, checksums, unproven = {}, {}, []
    for name, title in titles.items():
        try:
            with room_for(Path(gettempdir())):
                column, is_whole = _read_column(path / name, manifest["columns"].get(name, manifest["rows"]))
                columns[name], checksums[name] = column.as_array(), column.checksum()
            if "checksums" not in manifest:
                unproven += [title] * (not is_whole)
            elif checksums[name] != manifest["checksums"][name]:
                raise ValueError("it does not match its checksum")
        except (S3Error, DiskFullError):
            raise
        except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise DataError(f"{path / name}: {title} is lost or damaged ({error}). {REBUILD}") from error
    # Format 1 has one fingerprint for all its columns.
    if unproven and content_fingerprint(manifest["views"], checksums) != manifest["info"]["fingerprint"]:
        raise DataError(f"{path}: {' or '.join(unproven)} is lost or damaged. {REBUILD}")
    return columns


def _read_column(folder: Place, rows: int) -> tuple[LongColumn, bool]:
    """Return the values, and whether every chunk is there and has a CRC."""
    from zarr.codecs import Crc32cCodec

    array = zarr_array(folder)
    if array.shape != (rows,):
        raise ValueError(f"shape {array.shape} in place of {(rows,)}")
    files = [folder / shard_name(chunk, 1) for chunk in range(array.nchunks)]
    is_whole = Crc32cCodec() in array.compressors and all(
        file.exists() and (file.size if isinstance(file, Address) else file.stat().st_size) for file in files
    )
    return LongColumn(_fixed_width(np.asarray(array[some])) for some in _chunks(rows)), is_whole


def _fixed_width(piece: np.ndarray) -> np.ndarray:
    if piece.dtype.kind not in "TO":
        return piece
    piece = piece.astype(np.dtypes.StringDType(), copy=False)
    return piece.astype(f"U{np.strings.str_len(piece).max(initial=1)}")
