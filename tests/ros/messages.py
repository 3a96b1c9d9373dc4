"""Messages for the node: those of a bag, and those of a generated robot."""

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from fusion_engine.basics.messages import header_stamp_ns

TYPES = get_typestore(Stores.ROS2_HUMBLE)


def messages(bag, topics):
    with AnyReader([bag], default_typestore=TYPES) as reader:
        for link, received_ns, raw in reader.messages([c for c in reader.connections if c.topic in topics]):
            yield link.topic, reader.deserialize(raw, link.msgtype), received_ns


def serialised(topic, message):
    """Return what the player takes: the stamp, topic and type, and the message's bytes."""
    kind = message.__msgtype__
    return header_stamp_ns(message), topic, kind, bytes(TYPES.serialize_cdr(message, kind))


def _made(kind, *fields):
    return TYPES.types[kind.replace("/", "/msg/")](*fields)


def _header(stamp_ns):
    return _made("std_msgs/Header", _made("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)), "")


def imu(stamp_ns, acceleration):
    still, unknown = _made("geometry_msgs/Vector3", 0.0, 0.0, 0.0), np.zeros(9)
    level = _made("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0)
    measured = _made("geometry_msgs/Vector3", *acceleration)
    return _made("sensor_msgs/Imu", _header(stamp_ns), level, unknown, still, unknown, measured, unknown)


def image(stamp_ns, pixels):
    height, width, _ = pixels.shape
    return _made("sensor_msgs/Image", _header(stamp_ns), height, width, "rgb8", 0, 3 * width, pixels.ravel())
