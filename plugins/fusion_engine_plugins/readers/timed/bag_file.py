"""Reads a ROS 1 or ROS 2 bag as streams, one for each topic."""

import dataclasses
import re
import warnings
import zlib
from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics import messages
from fusion_engine.basics.errors import DataError, FusionWarning
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.basics.windows import CLOCK_GAP_NS
from fusion_engine.data.views import Kind
from fusion_engine_plugins.readers.timed.options import BagOptions
from fusion_engine_plugins.readers.timed.streams import Bundle, Frames, Recording, Stream, key

_LONGEST_ARRAY = 256
# Header stamps that lag their arrival by this much more or less than other topics' are on another clock.
_SAME_CLOCK_NS = 5 * NS_PER_S
_NO_SENSOR = re.compile(
    r"(tf2?_msgs|rcl_interfaces|rosgraph_msgs|rosbag2_interfaces|diagnostic_msgs|visualization_msgs|"
    r"actionlib_msgs|action_msgs|dynamic_reconfigure|lifecycle_msgs|statistics_msgs|bond)/.*|"
    r".*/(CameraInfo|OccupancyGrid|MapMetaData|Path|TimeReference|Joy)"
)
_UNREAD = re.compile(r".*/(PointCloud2?|MultiEchoLaserScan)|theora_image_transport/.*")
_COMMAND = re.compile(r"(^|_)(cmd|command|goal|setpoint|teleop)(_|$)")
_LABEL_TOPIC = re.compile(r"(.*_)?(labels?|class|terrain|activity)")
_WHERE_OR_WHEN = re.compile(
    r"(^|_)(pose|position|point|translation|rotation|orientation|quaternion|lat|latitude|lon|longitude|"
    r"alt|altitude|utm|easting|northing|zone|[hvpg]dop|satellites?|heading|yaw|bearing|azimuth|compass|"
    r"magnetic|mag|covariance|variance|seq|sequence|count|counter|ticks?|encoder|odometer|id|index|"
    r"stamp|timestamp|time|sec|nanosec|uptime|status|layout|battery|charge|capacity|percentage)(_|$)"
)
_WHERE_OR_WHEN_TYPES = re.compile(r".*/(Pose\w*|Point\w*|Transform\w*|Quaternion\w*|NavSatFix|BatteryState)")


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any(map(is_bag, filter(Path.is_file, path.iterdir())))
    return path.name.removesuffix(".zstd").endswith((".db3", ".mcap")) or path.suffix == ".bag"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    try:
        # Older ROS 2 bags don't carry their messages' definitions.
        known = None if path.suffix == ".bag" else get_typestore(Stores.ROS2_HUMBLE)
        with AnyReader([path], default_typestore=known) as bag:
            yield bag
    except DataError as error:
        raise DataError(f"{path}: {error}") from error
    except Exception as error:  # On a damaged bag, rosbags and its backends raise almost anything.
        raise DataError(f"{path} can't be read: {_cause(path, error)}") from error


def _cause(path: Path, error: Exception) -> str:
    if path.suffix != ".bag":
        return f"{str(error).rstrip('.') or 'it is damaged'}. If it was cut short, try `ros2 bag reindex`."
    with path.open("rb") as file:
        start = file.read(16)
    if old := re.match(rb"#ROS(?:RECORD|LOG) V(\d\.\d)", start):
        return f"it is in the old bag format {old[1].decode()}. Convert it to 2.0 with ROS 1's `rosbag fix`."
    if not start.startswith(b"#ROSBAG"):
        return "it doesn't start like a ROS 1 bag. Check that the copy is whole."
    cause = str(error).rstrip(".") or "its index is damaged, or in an early form of format 2.0"
    return f"{cause}. Rebuild its index with ROS 1's `rosbag reindex`."


def _leaves(value: Any, path: str = "", names: Collection[str] = ()) -> Iterator[str]:
    """Give the dotted paths of the numbers in a message."""
    if dataclasses.is_dataclass(value):
        joints = getattr(value, "name", ())
        for member in dataclasses.fields(value):
            # Constants have defaults.
            if member.default is dataclasses.MISSING and member.name != "header":
                inner = getattr(value, member.name)
                yield from _leaves(inner, f"{path}{member.name}.", joints if isinstance(joints, list) else ())
    elif isinstance(value, list | np.ndarray):
        if path.endswith("covariance.") or len(value) > _LONGEST_ARRAY:
            yield f"{path}*"
            return
        steps = names if len(names) == len(value) and "." not in "".join(names) else range(len(value))
        for step, entry in zip(steps, value, strict=True):
            yield from _leaves(entry, f"{path}{step}.")
    elif isinstance(value, int | float | np.number | np.bool_):
        yield path[:-1]


class _Topic:
    """Gathers one topic's messages. The first one says what the topic holds."""

    def __init__(self, name: str, message_type: str, first: Any, is_label: bool) -> None:
        self.name, self.message_type, self.is_label = name, message_type, is_label
        self.has_header = hasattr(first, "header")
        self.received, self.taken, self.checksums = array("q"), array("q"), array("L")
        self.values, self.labels = array("f"), list[str]()
        self.form: tuple[Kind, tuple[int, ...]] | None = None
        self.fields: list[str] = []
        self.left_out: dict[str, str] = {}
        if message_type.endswith(("/Image", "/CompressedImage")):
            pixels = messages.image_pixels(first)
            self.form = messages.image_kind(pixels), pixels.shape
        elif message_type.endswith("/LaserScan"):
            self.form = "vector", (messages.SCAN_RAYS,)
        elif is_label:
            if not isinstance(getattr(first, "data", None), str | int | float):
                raise DataError(f"{name} holds {message_type}, but labels need one text or number as `data`.")
        else:
            leaves = list(_leaves(first))
            self.fields = [field for field in leaves if not field.endswith("*")]
            for field in leaves:
                named = field if len(leaves) > 3 else f"{name.rsplit('/', 1)[-1]}.{field}"
                if _WHERE_OR_WHEN.search(key(named)) or _WHERE_OR_WHEN_TYPES.fullmatch(message_type):
                    self.left_out[field] = "tells where or when"
                elif _COMMAND.search(key(name)):
                    self.left_out[field] = "a command, not a sensor"
                elif field.endswith("*"):
                    self.left_out[field] = f"over {_LONGEST_ARRAY} values"

    def add(self, message: Any, received_ns: int) -> None:
        self.received.append(received_ns)
        self.taken.append(messages.header_stamp_ns(message) or 0)
        if self.form:
            self.checksums.append(zlib.crc32(message.ranges if self.form[0] == "vector" else message.data))
        elif self.is_label:
            self.labels.append(str(message.data).strip().removesuffix(".0"))
        else:
            self.values.extend([messages.number(message, field) for field in self.fields])

    def lag_ns(self) -> int | None:
        """Return by how much header stamps usually lead arrival, or None if they tell no time."""
        taken, received = np.array(self.taken), np.array(self.received)
        is_frozen = len(taken) > 2 and (taken == taken[0]).all()
        if is_frozen or 2 * np.count_nonzero(taken) <= len(taken):
            return None
        return int(np.quantile((taken - received)[taken != 0], 0.5, method="lower"))

    def stream(self, path: Path, main_lag_ns: int) -> Stream:
        taken, lag, notes = np.array(self.taken), self.lag_ns(), []
        stamps = np.array(self.received) + main_lag_ns
        uses_header = lag is not None and abs(lag - main_lag_ns) <= _SAME_CLOCK_NS
        if uses_header:
            sound = (taken != 0) & (np.abs(taken - stamps) < CLOCK_GAP_NS)
            stamps = np.where(sound, taken, stamps)
            if not sound.all():
                notes.append(f"{self.name} has {(~sound).sum()} stray stamps; their arrival time was used.")
        elif self.has_header:
            offset = ((lag if lag is not None else int(taken[0]) - self.received[0]) - main_lag_ns) / NS_PER_S
            notes.append(
                f"{self.name} is stamped on another clock, {offset:+,.1f} s from the rest. Its {len(taken)} "
                "readings were placed by their arrival time, and none was discarded."
            )
            warnings.warn(f"{path}: {notes[-1]}", FusionWarning, 2)
        table = np.frombuffer(self.values, np.float32).reshape(len(stamps), len(self.fields))
        clock = "header" if uses_header else "received"
        return Stream(
            self.name,
            stamps,
            dict(zip(self.fields, table.T, strict=True)),
            self.left_out,
            tags={"label": np.array(self.labels, dtype=object)} if self.is_label else {},
            frames=self.form
            and Frames(*self.form, np.array(self.checksums), partial(_frames, path, self.name)),
            origin={"topic": self.name, "message_type": self.message_type, "clock": clock},
            notes=tuple(notes),
        )


def read_bag(bundle: Bundle, options: BagOptions) -> Recording:
    """Return the topics that the options name, or else all that can be decoded."""
    (path,) = bundle.files.values()
    named = {key(source) for view in (options.views or {}).values() for source in view.sources}
    topics: dict[str, _Topic] = {}
    left_out: dict[str, str] = {}
    with _opened(path) as bag:
        chosen = []
        for link in (link for link in bag.connections if link.msgcount):
            if _is_label(link, options) or key(link.topic) in named or not named:
                reason = _unreadable(link, bag, is_named=bool(named))
            else:
                reason = "in no view"
            left_out.update({link.topic: reason} if reason else {})
            chosen += [] if reason else [link]
        # To rosbags, no connections means all of them.
        for link, received_ns, raw in bag.messages(chosen) if chosen else ():
            if link.topic in left_out:
                continue
            message = bag.deserialize(raw, link.msgtype)
            if link.topic not in topics:
                try:
                    topics[link.topic] = _Topic(link.topic, link.msgtype, message, _is_label(link, options))
                except DataError as error:
                    if named or not isinstance(error, messages.UnknownEncodingError):
                        raise DataError(f"{link.topic}: {error}") from error
                    left_out[link.topic] = str(error).rstrip(".")
                    continue
            topics[link.topic].add(message, received_ns)
    lags = [lag for topic in topics.values() if (lag := topic.lag_ns()) is not None] or [0]
    main = max(lags, key=lambda lag: (sum(abs(lag - other) <= _SAME_CLOCK_NS for other in lags), -abs(lag)))
    streams = [topics[name].stream(path, main) for name in sorted(topics)]
    notes = tuple(f"{bundle.name}: {note}" for stream in streams for note in stream.notes)
    return Recording(bundle.name, streams, bundle.label, bundle.group, bundle.split, notes, left_out)


def _is_label(link: Any, options: BagOptions) -> bool:
    if options.label:
        return key(link.topic) == key(options.label)
    is_plain = re.fullmatch(r"std_msgs/msg/(String|U?Int\d+)", link.msgtype)
    return bool(is_plain and _LABEL_TOPIC.fullmatch(key(link.topic)))


def _unreadable(link: Any, bag: Any, is_named: bool) -> str | None:
    if link.msgtype not in bag.typestore.fielddefs:
        return f"the bag lacks the definition of {link.msgtype}"
    if _UNREAD.fullmatch(link.msgtype):
        return f"{link.msgtype} is not supported"
    if is_named:
        return None
    base, _, transport = link.topic.rpartition("/")
    if transport.startswith("compressed") and any(o.topic == base and o.msgcount for o in bag.connections):
        return f"a copy of {base}"
    return "not a sensor" if _NO_SENSOR.fullmatch(link.msgtype) else None


def _frames(
    path: Path, topic: str, wanted: np.ndarray, kind: Kind, shape: tuple[int, ...]
) -> Iterator[np.ndarray]:
    """Decode only the wanted messages, in one pass. One that is needed again, or later, is held till then."""
    uses, held = Counter(wanted.tolist()), {}
    with _opened(path) as bag:
        stored = enumerate(bag.messages([link for link in bag.connections if link.topic == topic]))
        for index in wanted.tolist():
            while index not in held:
                number, (link, _, raw) = next(stored)
                if number in uses:
                    try:
                        held[number] = messages.decode(bag.deserialize(raw, link.msgtype), kind, shape)
                    except DataError as error:
                        raise DataError(f"{topic}, message {number + 1}: {error}") from error
            uses[index] -= 1
            yield held[index] if uses[index] else held.pop(index)
