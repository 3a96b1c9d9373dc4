"""Puts a store on S3. An old manifest goes first and the new one comes last, so no part looks whole."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.dataset import COLUMNS
from fusion_engine.data.s3.address import Address
from fusion_engine.data.s3.client import Stored
from fusion_engine.data.store.building import refuse_to_replace
from fusion_engine.data.store.layout import MANIFESTS, UNFINISHED, is_store

_FILES_AT_ONCE = 8
_PARTS = {*COLUMNS, "classes", "views", "present", ".zgroup", *MANIFESTS}


def require_room(target: Address, overwrite: bool) -> Address:
    """Return `target` listed, unless it holds what must not be replaced."""
    target = target.listed()
    if target.below() and (is_store(target) or not (target / UNFINISHED).exists()):
        refuse_to_replace(target, overwrite)
    return target


def upload(store: Path, target: Address, overwrite: bool, progress: Progress = silent) -> None:
    """Copy a finished store. Objects that are right already, as after an interruption, are kept."""
    target = require_room(target, overwrite)
    files = {file.relative_to(store).as_posix(): file for file in sorted(store.rglob("*")) if file.is_file()}
    files = {name: file for name, file in files.items() if _is_part(name)}
    manifests = {name: files.pop(name) for name in MANIFESTS if name in files}
    # S3 has no locks. The latest upload holds the mark, and any other stops when it sees that.
    mark, token = target / UNFINISHED, os.urandom(16).hex().encode()
    mark.send("put", token)
    old = {name: stored for name, stored in target.below().items() if _is_part(name)}
    _delete(target, [name for name in MANIFESTS if name in old])

    def require_mark() -> None:
        if bytes(mark.send("get")) != token:
            raise DataError(f"Another process is writing {target}. Wait for it, or choose another path.")

    def put(name: str, file: Path) -> str:
        if name in old and name not in MANIFESTS and _is_same(file, old[name]):
            return old[name].tag
        require_mark()
        return (target / name).send("put", file)

    tags: dict[str, str] = {}
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        for name, tag in zip(files, pool.map(put, files, files.values()), strict=True):
            tags[name] = tag
            progress("Uploading", len(tags), len(files))
    found = {name: stored.tag for name, stored in target.listed().below().items() if _is_part(name)}
    require_mark()
    if any(found.get(name, "").strip('"') != tag.strip('"') for name, tag in tags.items()):
        raise DataError(f"{target} was changed during the upload. Give the same command again.")
    _delete(target, sorted(found.keys() - tags.keys()))
    for name, file in manifests.items():
        put(name, file)
    mark.send("delete")


def _is_part(name: str) -> bool:
    """Whatever else a user keeps beside a store's parts stays where it is."""
    return name.partition("/")[0] in _PARTS


def _is_same(file: Path, stored: Stored) -> bool:
    """An ETag is the content's MD5, except under some kinds of encryption."""
    if file.stat().st_size != stored.size:
        return False
    return hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest() == stored.tag.strip('"')


def _delete(folder: Address, names: list[str]) -> None:
    if names:
        (folder / names[0]).send("delete", *((folder / name).key for name in names[1:]))
