"""A place on S3, with those of a path's methods that reading a store needs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from fusion_engine.basics.errors import DataError
from fusion_engine.data.s3.client import Stored
from fusion_engine.data.s3.forks import send

# `Path` keeps only one of the two slashes.
_URL = re.compile(r"([a-z][a-z0-9]+):[/\\]{1,2}(.*)", re.I | re.S)


@dataclass(frozen=True)
class Address:
    """s3://bucket/key.

    objects: what `listed` found, by whole key. Reads fail if an object has changed since then.
    """

    bucket: str
    key: str
    objects: Mapping[str, Stored] = field(default_factory=dict, compare=False, repr=False)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> Address:
        return replace(self, key=f"{self.key}/{name}".strip("/"))

    @property
    def parent(self) -> Address:
        return replace(self, key=self.key.rpartition("/")[0])

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def size(self) -> int:
        if self.key not in self.objects:
            raise FileNotFoundError(f"{self} does not exist")
        return self.objects[self.key].size

    def resolve(self) -> Address:
        return self

    def listed(self) -> Address:
        """Return the address with the objects that are now below it."""
        return replace(self, objects=self.send("list"))

    def below(self) -> dict[str, Stored]:
        """Return the listed objects by their names from here on, without the empty ones that mark folders."""
        start = f"{self.key}/".lstrip("/")
        return {
            key[len(start) :]: it for key, it in self.objects.items() if key.startswith(start) and it.size
        }

    def exists(self) -> bool:
        """Whether it was listed, as an object or as a folder of some."""
        return self.key in self.objects or bool(self.below())

    def read(self, start: int, end: int) -> Any:
        """Return a buffer of these bytes of a listed object, or of those that it has."""
        end = min(end, self.size)
        return self.send("get", self.objects[self.key].tag, (start, end)) if start < end else b""

    def read_bytes(self) -> bytes:
        return bytes(self.read(0, self.size))

    def send(self, verb: str, *arguments: Any) -> Any:
        return send(self.bucket, verb, self.key, *arguments)


Place = Path | Address


def as_place(given: str | os.PathLike[str] | Address) -> Place:
    """Return what a user names as an address if it is one, else as a path."""
    if isinstance(given, Address):
        return given
    if not (url := _URL.fullmatch(os.fspath(given))) or Path(f"{url[1]}:").is_dir():
        return Path(given).expanduser()
    # A secret may hold slashes, so that no part of such an address can be repeated.
    bucket, *folders = re.split(r"/+" if os.sep == "/" else r"[/\\]+", url[2].rstrip("/"))
    if url[1].lower() != "s3":
        raise DataError(f"{url[1]}:// is not supported. Give a local path, or a store at s3://BUCKET/KEY.")
    if not re.fullmatch(r"[\w.-]+", bucket) or "?" in url[2] or {".", ".."} & set(folders):
        raise DataError(
            "An address has the form s3://BUCKET/KEY. Credentials, a region and an endpoint go in "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL."
        )
    return Address(bucket, "/".join(folders))


def on_disk(places: Iterable[str | Place]) -> list[Path]:
    return [place for place in map(as_place, places) if isinstance(place, Path)]


def require_on_disk(path: str | Path) -> None:
    """Refuse to take an address for a folder called "s3:"."""
    if isinstance(place := as_place(path), Address):
        raise DataError(f"{place} is on S3, where only stores can be. Give a local path.")
