"""ROS messages whose bytes are laid out by a description: point clouds and sound."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from .clouds import MOST_POINTS, PointCloud
from .errors import DataError
from .sound import Sound

# The constants of sensor_msgs/PointField.
_POINT_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "u1"), 1))
_SOUND_FORMAT = re.compile(r"\s*([SU]8|[SU](?:16|24|32)[LB]E|F(?:32|64)[LB]E)[\s,]+(\d+)[\s,]+([1-9]\d*)\s*")


class UnknownEncodingError(DataError):
    """A message may be sound, but its encoding, codec or fields are not those that are read."""


def cloud_of(message: Any) -> PointCloud:
    """Return a sensor_msgs/PointCloud2's x, y, z and any intensity. `is_dense` is not relied on."""
    height, width, point_step, row_step = message.height, message.width, message.point_step, message.row_step
    fields = {field.name.lower(): field for field in message.fields}
    names = ["x", "y", "z", *["intensity"] * ("intensity" in fields)]
    if not height * width:
        return PointCloud(np.zeros((0, len(names))))
    if not fields.keys() >= set(names):
        raise UnknownEncodingError(f"The cloud has the fields {', '.join(fields)}, and needs x, y and z.")
    if height * width > MOST_POINTS:
        raise DataError(f"The cloud has {height * width:,} points. Thin it to {MOST_POINTS:,} or fewer.")
    data, used = np.frombuffer(message.data, np.uint8), width * point_step
    # With one row, publishers often leave its length unset.
    if (height > 1 and row_step < used) or len(data) < (height - 1) * row_step + used:
        raise DataError(
            f"The cloud is cut short: {len(data)} bytes in rows of {row_step}, for {width} x {height} points "
            f"of {point_step} bytes."
        )
    columns = np.empty((len(names), height, width), np.float32)
    for column, name in zip(columns, names, strict=True):
        field = fields[name]
        if field.datatype not in _POINT_TYPES:
            raise UnknownEncodingError(f'The cloud\'s field "{name}" has the unknown type {field.datatype}.')
        dtype = np.dtype((">" if message.is_bigendian else "<") + _POINT_TYPES[field.datatype])
        if field.offset + dtype.itemsize > point_step:
            raise DataError(f'The cloud\'s field "{name}" ends past its points of {point_step} bytes.')
        with np.errstate(over="ignore", invalid="ignore"):
            column[:] = np.ndarray((height, width), dtype, data, field.offset, (row_step, point_step))
    return PointCloud(columns.reshape(len(names), -1).T)


class SoundFormat(NamedTuple):
    """How an audio_common_msgs/AudioData holds its samples. `sample` is GStreamer's name for their type."""

    sample: str
    rate_hz: int
    channels: int

    @classmethod
    def parse(cls, text: str) -> SoundFormat:
        if not (found := _SOUND_FORMAT.fullmatch(text.upper())):
            raise UnknownEncodingError(
                f'"{text}" is no format of raw sound. Give type, rate and channels, as in "S16LE 16000 1".'
            )
        return cls(found[1], int(found[2]), int(found[3]))

    @classmethod
    def announced(cls, info: Any) -> SoundFormat:
        """Return what an audio_common_msgs/AudioInfo says."""
        if info.coding_format.lower() not in ("wave", "wav", "raw", "pcm", ""):
            raise UnknownEncodingError(f'Sound in "{info.coding_format}" can\'t be read. Record it as wave.')
        return cls.parse(f"{info.sample_format} {info.sample_rate} {info.channels}")

    def __str__(self) -> str:
        return f"{self.sample} {self.rate_hz} {self.channels}"

    @property
    def frame_bytes(self) -> int:
        """The size of one sample of every channel."""
        return int(self.sample[1:3]) // 8 * self.channels


def sound_bytes(message: Any) -> np.ndarray:
    """Return the bytes of an AudioData or an AudioDataStamped."""
    return np.frombuffer(getattr(message, "audio", message).data, np.uint8)


def sound_of(message: Any, form: SoundFormat) -> Sound:
    data, size = sound_bytes(message), form.frame_bytes // form.channels
    if len(data) % form.frame_bytes:
        raise DataError(f'{len(data)} bytes are no whole number of samples in "{form}". Check the format.')
    cells = data.reshape(-1, size)[:, :: -1 if form.sample.endswith("BE") else 1]
    if size == 3:
        cells, size = np.pad(cells, ((0, 0), (1, 0))), 4
    code = {"S": "i", "U": "u", "F": "f"}[form.sample[0]]
    return Sound(np.ascontiguousarray(cells).view(f"<{code}{size}").reshape(-1, form.channels), form.rate_hz)
