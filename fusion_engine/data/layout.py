"""What lies where in a store, apart from the views' values: its manifest and its columns."""

import hashlib
import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine.data.chunks import REBUILD
from fusion_engine.data.shards import chunk_file

FORMAT_VERSION = 1
_KEY = "fusion_engine"
_COLUMN_CHUNK_ROWS = 1 << 20


def digest(facts: Any) -> str:
    """Return a name for JSON facts that changes whenever they do."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()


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


def is_store(path: Path) -> bool:
    try:
        return f'"{_KEY}"'.encode() in (path / "zarr.json").read_bytes()
    except OSError:
        return False


def write_group(folder: Path, attributes: dict[str, Any] | None = None) -> None:
    folder.mkdir(exist_ok=True)
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    (folder / "zarr.json").write_text(json.dumps(metadata, indent=1))


def write_manifest(path: Path, manifest: dict[str, Any]) -> None:
    manifest = json.loads(json.dumps({"format_version": FORMAT_VERSION, **manifest}, default=str))
    write_group(path, {_KEY: {**manifest, "checksum": digest(manifest)}})


def read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise DataError(f"{path} does not exist. Check the path.")
    if not is_store(path):
        raise DataError(f"{path} is not a finished store. Make one with: fusion-engine import SOURCE STORE")
    try:
        manifest = json.loads((path / "zarr.json").read_bytes())["attributes"][_KEY]
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (KeyError, TypeError, ValueError) as error:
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
    array[:] = values


def read_column(folder: Path, rows: int, what: str) -> np.ndarray:
    import zarr

    try:
        array = zarr.open_array(folder, mode="r")
        if array.shape != (rows,):
            raise ValueError(f"shape {array.shape} in place of {(rows,)}")
        for chunk in range(array.nchunks):
            # zarr would read an absent chunk as zeros.
            if not Path(chunk_file(folder, chunk, 1)).stat().st_size:
                raise ValueError(f"chunk {chunk} is empty")
        values = np.asarray(array[:])
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise DataError(f"{folder}: {what} is lost or damaged ({error}). {REBUILD}") from error
    return np.array(values.tolist(), dtype=str) if values.dtype.kind in "TO" else values
