"""Opens a bag's files, one after another, whatever its metadata or one odd topic may say."""

import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML

from fusion_engine.basics.errors import DataError
from fusion_engine.data.sources import natural_order, reworded

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

METADATA = "metadata.yaml"
# No ROS 2 message starts like this, since it starts with its byte order.
_ZSTD_FRAME = b"\x28\xb5\x2f\xfd"
_IDL_PART = re.compile(r"^={80}\nIDL: .*\n", re.MULTILINE)


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / METADATA).is_file() and any(map(is_bag, filter(Path.is_file, path.iterdir())))
    return path.name.removesuffix(".zstd").endswith((".db3", ".mcap")) or path.suffix == ".bag"


def pieces_of(path: Path) -> list[Path]:
    """Return the files that hold a bag's messages, in order."""
    if not path.is_dir():
        return [path]
    listing = YAML(typ="safe").load(path / METADATA)["rosbag2_bagfile_information"]["relative_file_paths"]
    named = {path / Path(name).name for name in listing}
    for absent in (file for file in named if not file.exists()):
        raise DataError(f"its file {absent.name} is absent. Copy the whole folder, or give the other files.")
    return sorted(named, key=natural_order)


class OpenBag:
    """One file of a bag. A topic whose type can't be understood spoils only itself."""

    def __init__(self, reader: Any, is_ros1: bool) -> None:
        from rosbags.typesys import Stores, get_typestore

        self._reader, self._is_ros1 = reader, is_ros1
        self.links = list(reader.connections)
        self.span_ns = reader.start_time, reader.end_time
        self._own, self._stores = get_typestore(Stores.EMPTY), dict[str, Any]()

    def define(self, link: Any) -> str | None:
        """Get ready to decode a topic's messages, or return why that can't be done."""
        from rosbags.interfaces import MessageDefinitionFormat
        from rosbags.typesys import get_types_from_idl, get_types_from_msg

        text, store = link.msgdef.data, self._own
        try:
            if link.msgdef.format == MessageDefinitionFormat.MSG and text:
                store.register(get_types_from_msg(text, link.msgtype))
            elif link.msgdef.format == MessageDefinitionFormat.IDL:
                parts = filter(str.strip, _IDL_PART.split(text))
                store.register(
                    {name: form for part in parts for name, form in get_types_from_idl(part).items()}
                )
            else:
                store = _standard_types()  # Older ROS 2 bags carry no definitions.
            store.get_msgdef(link.msgtype)
        except Exception:  # rosbags' parsers raise many types, such as for a service's events
            return f"the bag lacks a definition of {link.msgtype} that can be read"
        self._stores[link.msgtype] = store
        return None

    def messages(self, links: Sequence[Any]) -> Iterator[tuple[Any, int, bytes]]:
        # To rosbags, no connections means all of them.
        return self._reader.messages(links) if links else iter(())

    def decoded(self, link: Any, raw: bytes) -> Any:
        store = self._stores[link.msgtype]
        if self._is_ros1:
            return store.deserialize_ros1(raw, link.msgtype)
        return store.deserialize_cdr(zstd.decompress(raw) if raw[:4] == _ZSTD_FRAME else raw, link.msgtype)


@cache
def _standard_types() -> Any:
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_HUMBLE)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while reading a bag into an error that names it."""
    try:
        yield
    except DataError as error:
        raise reworded(error, lambda cause: f"{path}: {cause}") from error
    except Exception as error:  # On a damaged bag, rosbags and its backends raise almost anything.
        raise DataError(f"{path} can't be read: {_cause(path, error)}") from error


@contextmanager
def opened(file: Path) -> Iterator[OpenBag]:
    from rosbags import rosbag1, rosbag2

    with ExitStack() as stack:
        if file.suffix == ".zstd":
            packed, file = file, Path(stack.enter_context(TemporaryDirectory()), file.stem)
            with zstd.open(packed) as source, file.open("wb") as unpacked:
                shutil.copyfileobj(source, unpacked)
        is_ros1 = file.suffix == ".bag"
        yield OpenBag(stack.enter_context(rosbag1.Reader(file) if is_ros1 else rosbag2.Reader(file)), is_ros1)


def _cause(path: Path, error: Exception) -> str:
    if path.suffix != ".bag" or path.is_dir():
        return f"{str(error).rstrip('.') or 'it is damaged'}. If it was cut short, try `ros2 bag reindex`."
    with path.open("rb") as file:
        start = file.read(16)
    if old := re.match(rb"#ROS(?:RECORD|LOG) V(\d\.\d)", start):
        return f"it is in the old bag format {old[1].decode()}. Convert it to 2.0 with ROS 1's `rosbag fix`."
    if not start.startswith(b"#ROSBAG"):
        return "it doesn't start like a ROS 1 bag. Check that the copy is whole."
    cause = str(error).rstrip(".") or "its index is damaged, or in an early form of format 2.0"
    return f"{cause}. Rebuild its index with ROS 1's `rosbag reindex`."
