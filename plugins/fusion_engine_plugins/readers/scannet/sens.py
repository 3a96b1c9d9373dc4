"""ScanNet's .sens container, version 4: a header, then frames with no index."""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import isal_zlib
from PIL import Image

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.resizing import resized
from fusion_engine.data.views import ViewSpec
from fusion_engine_plugins.readers import pictures

VERSION = 4
MAX_NAME_BYTES = 4096
MAX_IMAGE_BYTES = 256 << 20
RAW, PNG, JPEG = 0, 1, 2
ZLIB = 1
# A quarter of ScanNet's 968 rows is 242. That is near enough to 256, and much faster than a half.
LEAST_DECODED = 0.9
_START = struct.Struct("<IQ")
# Calibration; codings of colour and depth; their widths and heights; depth units a metre; frames.
_FORMAT = struct.Struct("<256s2i4IfQ")
# Pose; microseconds of colour and depth; their lengths in bytes.
_FRAME = struct.Struct("<64s4Q")


@dataclass(frozen=True)
class Header:
    sensor: str
    colour_coding: int
    depth_coding: int
    colour_size: tuple[int, int]
    depth_size: tuple[int, int]
    depth_shift: float
    frames: int


@dataclass(frozen=True, slots=True)
class Frame:
    """Where a frame's images lie in the file."""

    pose: bytes
    time_us: int
    offset: int
    colour_bytes: int
    depth_bytes: int


def _refuse(file: BinaryIO, cause: str) -> DataError:
    return DataError(f"{file.name} {cause}. Download the scan again.")


def _unpack(file: BinaryIO, layout: struct.Struct, what: str) -> tuple:
    if len(found := file.read(layout.size)) < layout.size:
        raise _refuse(file, f"is truncated: it ends inside {what}")
    return layout.unpack(found)


def read_header(file: BinaryIO) -> Header:
    version, name_bytes = _unpack(file, _START, "its header")
    if version != VERSION:
        raise _refuse(file, f"is no .sens file of version {VERSION}: it says {version}")
    if name_bytes > MAX_NAME_BYTES:
        raise _refuse(
            file, f"is damaged: its sensor's name has {name_bytes} bytes, past the limit of {MAX_NAME_BYTES}"
        )
    sensor = file.read(name_bytes).decode(errors="replace")
    _, colour_coding, depth_coding, *sizes, shift, frames = _unpack(file, _FORMAT, "its header")
    if colour_coding not in (RAW, PNG, JPEG) or depth_coding not in (RAW, ZLIB):
        raise DataError(
            f"{file.name} has colour coding {colour_coding} and depth coding {depth_coding}, but only "
            "raw, PNG or JPEG colour and raw or zlib depth can be read. Export its frames with SensReader."
        )
    colour_size, depth_size = (sizes[0], sizes[1]), (sizes[2], sizes[3])
    for width, height in (colour_size, depth_size):
        if not 0 < width * height <= pictures.MAX_PIXELS:
            raise _refuse(
                file,
                f"has images of {width} x {height}; the limit is {pictures.MAX_PIXELS:,} pixels",
            )
    if not 0 < shift < np.inf:
        raise _refuse(file, f"is damaged: its depth shift is {shift}")
    if frames * _FRAME.size > os.fstat(file.fileno()).st_size:
        raise _refuse(file, f"is truncated: it is too short for its {frames} frames")
    return Header(sensor, colour_coding, depth_coding, colour_size, depth_size, shift, frames)


def read_frames(file: BinaryIO, header: Header) -> list[Frame]:
    """Return where the frames lie, stepping over their images. `file` stands just after the header."""
    end = os.fstat(file.fileno()).st_size
    frames = []
    for number in range(header.frames):
        what = f"frame {number} of {header.frames}"
        pose, time_us, _, colour_bytes, depth_bytes = _unpack(file, _FRAME, what)
        if max(colour_bytes, depth_bytes) > MAX_IMAGE_BYTES:
            raise _refuse(
                file, f"is damaged: an image of {what} is past the limit of {MAX_IMAGE_BYTES >> 20} MB"
            )
        frames.append(Frame(pose, time_us, file.tell(), colour_bytes, depth_bytes))
        if file.seek(colour_bytes + depth_bytes, os.SEEK_CUR) > end:
            raise _refuse(file, f"is truncated: it ends inside {what}")
    return frames


def decode_frame(path: Path, header: Header, frame: Frame, colour_spec: ViewSpec) -> dict[str, np.ndarray]:
    """Return the frame's `rgb`, `depth` and `pose` at the size of `colour_spec`, but no empty image."""
    with path.open("rb", buffering=0) as file:
        file.seek(frame.offset)
        colour, depth = file.read(frame.colour_bytes), file.read(frame.depth_bytes)
    where, shape = f"{path}: the frame at byte {frame.offset}", colour_spec.shape
    views = {"pose": np.frombuffer(frame.pose, "<f4")}
    try:
        if depth:
            width, height = header.depth_size
            if header.depth_coding == ZLIB:
                depth = _inflate(depth, 2 * width * height)
            nearest = resized(np.frombuffer(depth, "<u2").reshape(height, width), "depth", shape)
            views["depth"] = pictures.to_millimetres(nearest, 1000 / header.depth_shift)
        if colour and header.colour_coding == RAW:
            views["rgb"] = resized(Image.frombytes("RGB", header.colour_size, colour), "colour", shape)
    except (ValueError, isal_zlib.error) as error:  # type: ignore[misc]
        raise DataError(f"{where} can't be decoded: {error}. Download the scan again.") from error
    if colour and header.colour_coding != RAW:
        views["rgb"] = pictures.decode(colour, colour_spec, where, LEAST_DECODED)
    return views


def _inflate(stream: bytes, length: int) -> bytes:
    inflater = isal_zlib.decompressobj()
    found = inflater.decompress(stream, length + 1)
    if len(found) != length or not inflater.eof:
        raise ValueError(f"its depth does not unpack to {length} bytes")
    return found


def write_sens(path: Path, header: Header, frames: Sequence[tuple[np.ndarray, int, bytes, bytes]]) -> None:
    """Write frames of (pose, microseconds, coded colour, coded depth), with no calibration or IMU."""
    name, calibration = header.sensor.encode(), np.eye(4, dtype="<f4").tobytes() * 4
    with path.open("wb") as file:
        file.write(_START.pack(VERSION, len(name)) + name)
        codings, sizes = (
            (header.colour_coding, header.depth_coding),
            (*header.colour_size, *header.depth_size),
        )
        file.write(_FORMAT.pack(calibration, *codings, *sizes, header.depth_shift, header.frames))
        for pose, time_us, colour, depth in frames:
            file.write(_FRAME.pack(pose.astype("<f4").tobytes(), time_us, time_us, len(colour), len(depth)))
            file.write(colour + depth)
        file.write(struct.pack("<Q", 0))
