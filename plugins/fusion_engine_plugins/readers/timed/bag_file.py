"""Reads a ROS 1 or ROS 2 bag as streams, one for each topic."""

import dataclasses
import re
import sys
import warnings
import zlib
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics import messages
from fusion_engine.basics.clouds import row_width
from fusion_engine.basics.errors import DataError, FusionWarning
from fusion_engine.basics.packed_messages import (
    SoundFormat,
    UnknownEncodingError,
    cloud_of,
    sound_bytes,
    sound_of,
)
from fusion_engine.basics.sound_blocks import SampleClock
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.basics.windows import CLOCK_GAP_NS
from fusion_engine.data.sources import reworded
from fusion_engine.data.views import Kind
from fusion_engine_plugins.readers.timed.bag_opening import OpenBag, explained, opened, pieces_of
from fusion_engine_plugins.readers.timed.columns import counters
from fusion_engine_plugins.readers.timed.options import BagOptions
from fusion_engine_plugins.readers.timed.places import tells_where_or_when
from fusion_engine_plugins.readers.timed.streams import (
    PLACE,
    RESTORE,
    UNUSED_TOPIC,
    Bundle,
    Frames,
    Recording,
    Stream,
    key,
)

_LONGEST_ARRAY = 256
# Header stamps that lag their arrival by this much more or less than other topics' are on another clock.
_SAME_CLOCK_NS = 5 * NS_PER_S
_NO_SENSOR = re.compile(
    r"(tf2?_msgs|rcl_interfaces|rosgraph_msgs|rosbag2_interfaces|diagnostic_msgs|visualization_msgs|"
    r"actionlib_msgs|action_msgs|dynamic_reconfigure|lifecycle_msgs|statistics_msgs|bond)/.*|"
    r".*/(srv|action)/.*|.*/(CameraInfo|OccupancyGrid|MapMetaData|Path|TimeReference|Joy|AudioInfo)"
)
_UNREAD = re.compile(r".*/(PointCloud|MultiEchoLaserScan)|theora_image_transport/.*")
_SOUND = re.compile(r"audio_common_msgs/msg/AudioData(Stamped)?")
_FIXED_FRAME = re.compile(r"(.*/)?(map|odom|world|earth|utm|camera_init)")
_COMMAND = re.compile(r"(^|_)(cmd|command|goal|setpoint|teleop)(_|$)")
_LABEL_TOPIC = re.compile(r"(.*_)?(labels?|class|terrain|activity)")
_WHERE_OR_WHEN_TYPES = re.compile(r".*/(Pose\w*|Point\w*|Transform\w*|Quaternion\w*|NavSatFix|BatteryState)")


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


class _NoSensorError(UnknownEncodingError):
    """A topic's first message shows that it is to be left out."""


class _Topic:
    """Gathers one topic's messages. The first says what it holds, but later ones may add to its arrays."""

    def __init__(self, name: str, message_type: str, first: Any, options: BagOptions, is_label: bool) -> None:
        self.name, self.message_type, self.options, self.is_label = name, message_type, options, is_label
        self.has_header = hasattr(first, "header")
        self.received, self.taken, self.checksums = array("q"), array("q"), array("d")
        self.is_text = message_type == "std_msgs/msg/String" and not is_label
        self.texts, self.sizes = list[str](), array("q")
        self.sound: SoundFormat | None = None
        self.form: tuple[Kind, tuple[int, ...]] | None = None
        # For each layout of the arrays: the fields, the numbers of its messages, and their values.
        self.layouts: dict[tuple[Any, ...], tuple[list[str], array[int], array[float]]] = {}
        self.leaves: dict[str, None] = {}
        self.arrays = [
            m.name for m in dataclasses.fields(first) if isinstance(getattr(first, m.name), list | np.ndarray)
        ]
        if message_type.endswith(("/Image", "/CompressedImage")):
            pixels = messages.image_pixels(first)
            self.form = messages.image_kind(pixels), pixels.shape
        elif message_type.endswith("/LaserScan"):
            self.form = "vector", (messages.SCAN_RAYS,)
        elif message_type.endswith("/PointCloud2"):
            if _FIXED_FRAME.fullmatch(first.header.frame_id) and not options.views:
                raise _NoSensorError("its frame is the world's, which tells where; restore with views")
            self.form = "points", (row_width(cloud_of(first).points.shape[1]),)
        elif _SOUND.fullmatch(message_type):
            self.form = "audio", ()
        elif is_label and not isinstance(getattr(first, "data", None), str | int | float):
            raise DataError(f"{name} holds {message_type}, but labels need one text or number as `data`.")

    def add(self, message: Any, received_ns: int) -> None:
        if self.form:
            self.checksums.append(self._checksum(message, self.form[0]))
        elif self.is_label or self.is_text:
            self.texts.append(sys.intern(str(message.data).strip().removesuffix(".0")))
        else:
            arrays = ((name, getattr(message, name)) for name in self.arrays)
            layout = tuple(tuple(value) if name == "name" else len(value) for name, value in arrays)
            if layout not in self.layouts:
                leaves = list(_leaves(message))
                self.leaves |= dict.fromkeys(leaves)
                self.layouts[layout] = (
                    [leaf for leaf in leaves if not leaf.endswith("*")],
                    array("q"),
                    array("d"),
                )
            fields, numbers, values = self.layouts[layout]
            numbers.append(len(self.received))
            values.extend(
                messages.decode(message, "series", (), fields, self.options.range_limits) if fields else ()
            )
        self.received.append(received_ns)
        self.taken.append(messages.header_stamp_ns(message) or 0)

    def _checksum(self, message: Any, kind: Kind) -> float:
        if kind == "audio":
            self.sizes.append(len(data := sound_bytes(message)))
            return zlib.crc32(data.data) if len(data) else np.nan
        if kind == "points":
            if (cloud := cloud_of(message)).is_empty:
                return np.nan
            # A driver's first clouds may be empty, and lack their fields.
            self.form = kind, max(self.form[1] if self.form else (), (row_width(cloud.points.shape[1]),))
        return zlib.crc32(message.ranges if kind == "vector" else message.data)

    def _by_samples(self, stamps: np.ndarray, form: SoundFormat) -> np.ndarray:
        """Return the stamps of blocks of sound without their jitter, as the live runtime has them."""
        clock, blocks = SampleClock(), zip(stamps.tolist(), self.sizes, self.checksums, strict=True)
        return np.array(
            [
                clock.place(at, size // form.frame_bytes, form.rate_hz, crc) if size else at
                for at, size, crc in blocks
            ]
        )

    def columns(self) -> dict[str, np.ndarray]:
        columns = {
            leaf: np.full(len(self.received), np.nan) for leaf in self.leaves if not leaf.endswith("*")
        }
        for fields, numbers, values in self.layouts.values():
            for field, column in zip(fields, np.reshape(values, (len(numbers), len(fields))).T, strict=True):
                columns[field][np.array(numbers)] = column
        return columns

    def left_out(self, columns: dict[str, np.ndarray]) -> dict[str, str]:
        if self.is_text:
            # Such a topic is as likely an operator's word, or another classifier's, as a sensor's.
            is_named = any(
                key(self.name) in map(key, view.sources) for view in (self.options.views or {}).values()
            )
            return {} if is_named or self._is_kept("data") else {"data": f"text{RESTORE}"}
        kept, left_out = self.options.features, {}
        for field in self.leaves:
            named = field if len(self.leaves) > 3 else f"{self.name.rsplit('/', 1)[-1]}.{field}"
            if field.endswith("*"):
                left_out[field] = PLACE if "covariance" in field else f"over {_LONGEST_ARRAY} values"
            elif self._is_kept(field):
                kept |= {key(field)}
            elif tells_where_or_when(named) or _WHERE_OR_WHEN_TYPES.fullmatch(self.message_type):
                left_out[field] = PLACE
            elif _COMMAND.search(key(self.name)):
                left_out[field] = f"a command, not a sensor{RESTORE}"
        return left_out | counters(
            columns.keys() - left_out.keys(), columns, kept, {name: name for name in columns}
        )

    def _is_kept(self, field: str) -> bool:
        return any(f"_{name}_" in f"_{key(self.name)}_{key(field)}_" for name in map(key, self.options.keep))

    def lag_ns(self) -> int | None:
        """Return by how much header stamps usually lead arrival, or None if they tell no time."""
        taken, received = np.array(self.taken), np.array(self.received)
        is_frozen = len(taken) > 2 and (taken == taken[0]).all()
        if is_frozen or 2 * np.count_nonzero(taken) <= len(taken):
            return None
        return int(np.quantile((taken - received)[taken != 0], 0.5, method="lower"))

    def stream(self, paths: Sequence[Path], main_lag_ns: int) -> Stream:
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
            warnings.warn(f"{paths[0]}: {notes[-1]}", FusionWarning, 2)
        columns, limits, texts = self.columns(), self.options.range_limits, np.array(self.texts, object)
        origin = {
            "topic": self.name,
            "message_type": self.message_type,
            "clock": "header" if uses_header else "received",
        }
        decode: Callable[..., Any] = partial(messages.decode, range_limits=limits)
        if sound := self.sound:
            stamps, self.form = self._by_samples(stamps, sound), ("audio", (sound.rate_hz, 1))
            decode, origin["sound_format"] = lambda message, *_: sound_of(message, sound), str(sound)
        is_ranging = limits and self.message_type.endswith(("/LaserScan", "/Range"))
        return Stream(
            self.name,
            stamps,
            columns,
            {"data": texts} if self.is_text else {},
            left_out=self.left_out(columns),
            tags={"label": texts} if self.is_label else {},
            width=len(self.leaves) + self.is_text,
            frames=self.form
            and Frames(*self.form, np.array(self.checksums), partial(_frames, paths, self.name, decode)),
            origin=origin | ({"range_limits": True} if is_ranging else {}),
            notes=tuple(notes),
        )


def read_bag(bundle: Bundle, options: BagOptions) -> Recording:
    """Return the topics that the options name, or else all that can be decoded."""
    paths = list(bundle.files.values())
    topics: dict[str, _Topic] = {}
    left_out: dict[str, str] = {}
    counts, announced = Counter[str](), dict[str, Any]()
    for path in paths:
        with explained(path):
            for file in pieces_of(path):
                with opened(file) as bag:
                    for link in bag.links:
                        counts[link.topic] += link.msgcount
                    _gather(bag, options, topics, left_out)
                    announced |= _announcements(bag)
    for name in [name for name, topic in topics.items() if _SOUND.fullmatch(topic.message_type)]:
        try:
            topics[name].sound = _sound_format(name, announced, options)
        except UnknownEncodingError as error:
            if options.views:
                raise DataError(f"{paths[0]}: {name}: {error}") from error
            left_out[name] = str(error).rstrip(".")
            del topics[name]
    left_out = {name: left_out.get(name, "no messages") for name in counts if name not in topics}
    for name, topic in topics.items():
        if len(topic.received) != counts[name]:
            raise DataError(
                f"{paths[0]} lists {counts[name]:,} messages on {name}, but {len(topic.received):,} could be "
                "read. Reindex it, or leave that topic out with the option views."
            )
    lags = [lag for topic in topics.values() if (lag := topic.lag_ns()) is not None] or [0]
    main = max(lags, key=lambda lag: (sum(abs(lag - other) <= _SAME_CLOCK_NS for other in lags), -abs(lag)))
    streams = [topics[name].stream(paths, main) for name in sorted(topics)]
    return Recording(
        bundle.name,
        streams,
        notes=tuple(f"{bundle.name}: {note}" for stream in streams for note in stream.notes),
        lines=counts.total(),
        passed={UNUSED_TOPIC: sum(counts[name] for name in left_out)},
        topics=len(counts),
        left_out=left_out,
    )


def _gather(bag: OpenBag, options: BagOptions, topics: dict[str, _Topic], left_out: dict[str, str]) -> None:
    """Add one file's messages to `topics`, and the topics that it passes over to `left_out`."""
    named = {key(source) for view in (options.views or {}).values() for source in view.sources}
    chosen = []
    for link in (link for link in bag.links if link.msgcount):
        is_needed = _is_label(link, options) or key(link.topic) in named
        reason = _unwanted(link, bag, is_named=bool(named)) if is_needed or not named else "in no view"
        left_out.update({link.topic: reason} if reason else {})
        chosen += [] if reason else [link]
    for link, received_ns, raw in bag.messages(chosen):
        if link.topic in left_out:
            continue
        if link.topic not in topics:
            is_label = _is_label(link, options)
            try:
                topics[link.topic] = _Topic(
                    link.topic, link.msgtype, bag.decoded(link, raw), options, is_label
                )
            except Exception as error:  # A message that doesn't fit its definition raises many types.
                is_foreign = isinstance(error, UnknownEncodingError) or not isinstance(error, DataError)
                if named or is_label or not is_foreign:
                    raise DataError(f"{link.topic}: {error}") from error
                left_out[link.topic] = str(error).rstrip(".") or "its messages don't fit their definition"
                continue
        topics[link.topic].add(bag.decoded(link, raw), received_ns)


def _announcements(bag: OpenBag) -> dict[str, Any]:
    """Return the last AudioInfo on each topic that has one."""
    links = [
        link
        for link in bag.links
        if link.msgtype == "audio_common_msgs/msg/AudioInfo" and not bag.define(link)
    ]
    return {link.topic: bag.decoded(link, raw) for link, _, raw in bag.messages(links)}


def _sound_format(topic: str, announced: dict[str, Any], options: BagOptions) -> SoundFormat:
    """Return what the AudioInfo in the topic's namespace says, or else the options, or the only AudioInfo."""
    near = [name for name in announced if name.rpartition("/")[0] == topic.rpartition("/")[0]]
    near = near or ([] if options.sound_format else [*announced])
    if len(near) == 1:
        return SoundFormat.announced(announced[near[0]])
    if options.sound_format is None:
        raise UnknownEncodingError('No AudioInfo gives its format. Set sound_format, as in "S16LE 16000 1".')
    return SoundFormat.parse(options.sound_format)


def _is_label(link: Any, options: BagOptions) -> bool:
    if options.label:
        return key(link.topic) == key(options.label)
    is_plain = re.fullmatch(r"std_msgs/msg/(String|U?Int\d+)", link.msgtype)
    return bool(is_plain and _LABEL_TOPIC.fullmatch(key(link.topic)))


def _unwanted(link: Any, bag: OpenBag, is_named: bool) -> str | None:
    base, _, transport = link.topic.rpartition("/")
    if _UNREAD.fullmatch(link.msgtype):
        return f"{link.msgtype} is not supported"
    if (
        not is_named
        and transport.startswith("compressed")
        and any(o.topic == base and o.msgcount for o in bag.links)
    ):
        return f"a copy of {base}"
    if (
        not is_named
        and _SOUND.fullmatch(link.msgtype)
        and any(o.topic == f"{link.topic}_stamped" and o.msgcount for o in bag.links)
    ):
        return f"a copy of {link.topic}_stamped"
    return "not a sensor" if not is_named and _NO_SENSOR.fullmatch(link.msgtype) else bag.define(link)


def _stored(paths: Sequence[Path], topic: str) -> Iterator[tuple[OpenBag, Any, bytes]]:
    for file in (file for path in paths for file in pieces_of(path)):
        with opened(file) as bag:
            links = [link for link in bag.links if link.topic == topic and not bag.define(link)]
            yield from ((bag, link, raw) for link, _, raw in bag.messages(links))


def _frames(
    paths: Sequence[Path],
    topic: str,
    decode: Callable[..., Any],
    wanted: np.ndarray,
    kind: Kind,
    shape: tuple[int, ...],
) -> Iterator[np.ndarray]:
    """Decode only the wanted messages, in one pass. One that is needed again, or later, is held till then."""
    uses, held = Counter(wanted.tolist()), {}
    with explained(paths[0]):
        stored = enumerate(_stored(paths, topic))
        for index in wanted.tolist():
            while index not in held:
                number, (bag, link, raw) = next(stored)
                if number in uses:
                    try:
                        held[number] = decode(bag.decoded(link, raw), kind, shape)
                    except DataError as error:
                        raise reworded(
                            error, partial("{}, message {}: {}".format, topic, number + 1)
                        ) from error
            uses[index] -= 1
            yield held[index] if uses[index] else held.pop(index)
