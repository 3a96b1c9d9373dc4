"""The ROS 2 node's parameters, and from them, where each sensor's readings come from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from ..basics.errors import DataError, SettingsError, listed, unknown
from ..basics.kinds import VIEW_KINDS
from ..basics.packed_messages import SoundFormat
from .manifest import Manifest, SensorEntry

NODE_DEFAULTS = {
    "rate_hz": 10.0,
    "threads": 1,
    "max_delay_s": 1.0,
    "encoder_budget_s": 0.1,
    "reliable": False,
}
_SENSOR_KEYS = ("topic", "type", "fields", "timeout_s", "sound_format")


@dataclass(frozen=True)
class Input:
    """Where a sensor is read.

    key: its name among the parameters. topic: empty to leave it out. type: as in "sensor_msgs/msg/Imu".
    fields: a path for each number, or one for an array of them. Images, scans, clouds and sound have none.
    sound_format: a microphone's sample type, rate and channels.
    """

    key: str
    entry: SensorEntry
    topic: str
    type: str
    fields: list[str]
    timeout_s: float
    sound_format: str = ""


def default_inputs(manifest: Manifest) -> list[Input]:
    """Return the training bags' topics, and for a sensor from other files, a topic of the node's own."""
    inputs: dict[str, Input] = {}
    for entry in manifest.sensors:
        origin, key = entry.origin, re.sub(r"[^A-Za-z0-9]+", "_", entry.name).strip("_")
        if not key[:1].isalpha() or key in inputs:
            key = f"sensor_{len(inputs)}_{key}".rstrip("_")
        if "topic" in origin:
            source = origin["topic"], origin["message_type"], list(origin["fields"])
        elif message := VIEW_KINDS[entry.kind].message:
            source = f"~/input/{key}", message, []
        else:
            source = f"~/input/{key}", "std_msgs/msg/Float64MultiArray", ["data"]
        usual = f"S16LE {origin['sample_rate_hz']} 1" if entry.kind == "audio" else ""
        inputs[key] = Input(key, entry, *source, float(entry.timeout_s), origin.get("sound_format", usual))
    return list(inputs.values())


def chosen_inputs(manifest: Manifest, parameters: Mapping[str, Any]) -> list[Input]:
    """Return the inputs under these parameters, which are named as in `sensors.imu_acc.topic`."""
    inputs = {one.key: one for one in default_inputs(manifest)}
    known = {f"sensors.{key}.{option}": (key, option) for key in inputs for option in _SENSOR_KEYS}
    for name, value in parameters.items():
        if name not in known:
            raise SettingsError(unknown("parameter", name, known))
        key, option = known[name]
        if option == "fields":
            value = [value] if isinstance(value, str) else value
            if not (isinstance(value, list) and all(isinstance(path, str) for path in value)):
                raise SettingsError(f"{name} is {value!r}. Give a list of paths, as in [twist.linear.x].")
        elif option != "timeout_s" and not isinstance(value, str):
            raise SettingsError(f"{name} is {value!r} but must be text.")
        inputs[key] = replace(inputs[key], **{option: value})
    return [_checked(one, manifest) for one in inputs.values()]


def _checked(one: Input, manifest: Manifest) -> Input:
    entry = one.entry
    if bool(one.sound_format) != (entry.kind == "audio"):
        raise SettingsError(f"sensors.{one.key}.sound_format is for a microphone, and each needs one.")
    try:
        if one.sound_format:
            SoundFormat.parse(one.sound_format)
    except DataError as error:
        raise SettingsError(f"sensors.{one.key}.sound_format: {error}") from error
    if VIEW_KINDS[entry.kind].message or (one.type.endswith("/LaserScan") and one.fields in ([], ["data"])):
        return replace(one, fields=[])
    count = prod(entry.shape[1:] if manifest.window and entry.kind == "series" else entry.shape)
    if len(one.fields) not in (1, count):
        raise SettingsError(
            f"sensors.{one.key}.fields has {len(one.fields)} paths. Give {count}"
            + (f", for {listed(entry.channels)}" if entry.channels else "")
            + ", or the path of one array."
        )
    return one
