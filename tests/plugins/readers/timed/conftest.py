import shlex
from itertools import count

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from fusion_engine.basics.errors import AmbiguousError
from fusion_engine.components.importing import import_data
from fusion_engine.data.views import Window
from fusion_engine.pipeline.loading import import_settings, overrides_from


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def load(tmp_path, folder):
    """Imports `folder`, or another source, with these options of the reader."""
    numbers = count()

    def imported(source=folder, length_s=None, hop_s=None, skip_bad=False, **options):
        window = length_s and Window(length_s=length_s, hop_s=hop_s)
        return import_data(source, tmp_path / f"{next(numbers)}.zarr", options, window, skip_bad=skip_bad)

    return imported


@pytest.fixture
def follow(load):
    """Imports a source that is ambiguous, with the options of the line of advice that holds `words`."""

    def imported(words, *source, **options):
        with pytest.raises(AmbiguousError) as asked:
            load(*source, **options)
        (line,) = (line for line in str(asked.value).splitlines()[1:] if words in line)
        pasted = shlex.split(line, comments=True)
        assert set(pasted[::2]) == {"--set"}
        return load(*source, **options | import_settings(overrides_from(pasted[1::2]))[0])

    return imported


@pytest.fixture
def table(folder):
    """Writes a file in `folder`, from its text or its columns."""

    def write(name, text=None, **columns):
        rows = zip(*np.broadcast_arrays(*map(np.asarray, columns.values())), strict=True)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            text = "".join(",".join(map(str, row)) + "\n" for row in (columns, *rows))
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder / name

    return write


class Bag:
    """Gathers messages, and writes them as ROS 1 (.bag), MCAP (_mcap) or sqlite3 (any other name)."""

    def __init__(self, path):
        self.path, self.is_ros1, self.entries = path, path.suffix == ".bag", []
        self.store = get_typestore(Stores.ROS1_NOETIC if self.is_ros1 else Stores.ROS2_HUMBLE)

    def define(self, kind, text):
        self.store.register(get_types_from_msg(text, kind))

    def make(self, kind, *values):
        return self.store.types[kind.replace("/", "/msg/")](*values)

    def header(self, stamp_ns):
        time = self.make("builtin_interfaces/Time", *divmod(int(stamp_ns), 10**9))
        return self.make("std_msgs/Header", *[0] * self.is_ros1, time, "")

    def add(self, topic, received_ns, kind, *values):
        self.entries.append((int(received_ns), topic, self.make(kind, *values)))

    def imu(self, received_ns, x, stamp_ns=None, topic="/imu/data"):
        vector, none = self.make("geometry_msgs/Vector3", x, 0, 1), np.zeros(9)
        header = self.header(received_ns if stamp_ns is None else stamp_ns)
        upright = self.make("geometry_msgs/Quaternion", 0, 0, 0, 1)
        self.add(topic, received_ns, "sensor_msgs/Imu", header, upright, none, vector, none, vector, none)

    def image(self, topic, stamp_ns, value, encoding="mono8"):
        pixels = np.full(16 * 24, value, np.uint8)
        self.add(topic, stamp_ns, "sensor_msgs/Image", self.header(stamp_ns), 16, 24, encoding, 0, 24, pixels)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        plugin = rosbag2.StoragePlugin["MCAP" if self.path.name.endswith("mcap") else "SQLITE3"]
        if self.is_ros1:
            writer, serialise = rosbag1.Writer(self.path), self.store.serialize_ros1
        else:
            writer = rosbag2.Writer(self.path, version=9, storage_plugin=plugin)
            serialise = self.store.serialize_cdr
        with writer:
            kinds = {topic: message.__msgtype__ for _, topic, message in self.entries}
            links = {t: writer.add_connection(t, kind, typestore=self.store) for t, kind in kinds.items()}
            for received_ns, topic, message in sorted(self.entries, key=lambda entry: entry[0]):
                writer.write(links[topic], received_ns, serialise(message, kinds[topic]))


@pytest.fixture
def bag(folder):
    return lambda name: Bag(folder / name)
