"""Turns a ROS message into one reading. The bag reader and the exported ROS 2 node both use it.

It reads attributes only, so messages from rosbags, rclpy and rospy all work.
"""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .categories import category_code
from .errors import DataError
from .packed_messages import UnknownEncodingError, cloud_of
from .resizing import resized
from .stamps import NS_PER_S

MOST_PIXELS = 64_000_000
SCAN_RAYS = 360

# Encoding: the type of a value, the values in a pixel, and the kind of view.
_ENCODINGS = {
    **dict.fromkeys(("rgb8", "bgr8", "8uc3"), ("u1", 3, "colour")),
    **dict.fromkeys(("rgba8", "bgra8", "8uc4"), ("u1", 4, "colour")),
    **dict.fromkeys(("yuv422", "uyvy", "yuv422_yuy2", "yuyv"), ("u1", 2, "colour")),
    **{f"bayer_{tile}8": ("u1", 1, "colour") for tile in ("rggb", "bggr", "gbrg", "grbg")},
    **dict.fromkeys(("mono8", "8uc1"), ("u1", 1, "grey")),
    # Depth cameras publish mono16 too, and cutting it to 8 bits would leave a thermal image flat.
    **dict.fromkeys(("16uc1", "mono16"), ("u2", 1, "depth")),
    "32fc1": ("f4", 1, "depth"),
}
_DEPTH_HEADER = struct.Struct("<iff")


def decode(
    message: Any, kind: str, shape: Sequence[int], fields: Sequence[str] = (), range_limits: bool = False
) -> np.ndarray:
    """Return the message as one reading of a view with this kind and row shape.

    With `fields`: (C,) float64, NaN for a value that the message lacks or marks invalid.
    Otherwise a laser scan as (D,) ranges (see `scan_ranges`), a cloud as its (D,) description, or
    an image resized to `shape`.
    With `range_limits`, the infinities of a sensor_msgs/Range become its limits too.
    """
    if fields:
        values = np.array([number(message, field) for field in fields], np.float64)
        if range_limits and "range" in fields and hasattr(message, "max_range"):
            at = list(fields).index("range")
            shortest, longest = _limits(message.min_range, message.max_range)
            values[at] = {-np.inf: shortest, np.inf: longest}.get(values[at], values[at])
        return values
    if kind == "vector":
        return scan_ranges(message, shape[0], range_limits)
    if kind == "points":
        return cloud_of(message).row(shape[0])
    pixels = image_pixels(message)
    if (image_kind(pixels) == "depth") != (kind == "depth"):
        raise DataError(f"The image is {image_kind(pixels)}, but the view is {kind}. Check the topic.")
    return resized(pixels, kind, shape)


def header_stamp_ns(message: Any) -> int | None:
    """Return when the reading was taken, or None if the message has no header or a stamp of zero."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    if stamp is None:
        return None
    seconds, rest = (stamp.sec, stamp.nanosec) if hasattr(stamp, "sec") else (stamp.secs, stamp.nsecs)
    return (int(seconds) * NS_PER_S + int(rest)) or None


def number(message: Any, field: str, is_category: bool = False) -> float:
    """Return the value at a dotted path, such as `twist.linear.x`, `data.0` or `velocity.left_wheel`.

    An entry of an array goes by its number, or by its name where the message has a `name` list.
    is_category: give the code of a text, or of a number.
    """
    owner = value = message
    try:
        for step in field.split("."):
            if hasattr(value, "__len__"):
                value = value[int(step) if step.isdigit() else list(owner.name).index(step)]
                continue
            owner, value = value, getattr(value, step)
            # An IMU's way to say that it doesn't measure this quantity.
            if getattr(owner, f"{step}_covariance", (0,))[0] == -1:
                return np.nan
        if isinstance(value, bytes):  # rclpy's `byte`, which a bag's reader gives as a signed number.
            value = int.from_bytes(value, "big", signed=True) if len(value) == 1 else np.nan
        has_no_fix = hasattr(owner, "latitude") and getattr(getattr(owner, "status", 0), "status", 0) < 0
        return np.nan if has_no_fix else category_code(value) if is_category else float(value)
    except (IndexError, ValueError):
        return np.nan
    except (AttributeError, TypeError) as error:
        raise DataError(f'The message has no number at "{field}". Check the topic\'s type.') from error


def scan_ranges(message: Any, rays: int = SCAN_RAYS, range_limits: bool = False) -> np.ndarray:
    """Return (rays,) metres at even angles, anticlockwise from straight ahead.

    Going by angle makes scans of any length comparable. With `range_limits`, as ROS REP 117 defines them,
    +inf (nothing in range) is the laser's longest range, -inf (too close) its shortest, and any other
    invalid ray is NaN. Without, all of these are 0.
    """
    ranges, step = np.asarray(message.ranges, np.float32), float(message.angle_increment)
    if not len(ranges) or not step or not np.isfinite([step, message.angle_min]).all():
        return np.full(rays, np.nan, np.float32)
    turned = (np.arange(rays) * (2 * np.pi / rays) - message.angle_min) * np.sign(step)
    nearest = ((turned + abs(step) / 2) % (2 * np.pi) // abs(step)).astype(np.int64)
    found = ranges[np.minimum(nearest, len(ranges) - 1)]
    covered = nearest < len(ranges)
    if not range_limits:
        inside = (found >= np.float32(message.range_min)) & (found <= np.float32(message.range_max))
        return np.where(inside & np.isfinite(found) & covered, found, np.float32(0))
    shortest, longest = _limits(message.range_min, message.range_max)
    if np.isnan(longest):  # Open space is at least as far as anything that the laser sees.
        longest = ranges[np.isfinite(ranges)].max(initial=0) or longest
    # Before that standard, drivers wrote any finite value past the longest range for the same.
    found = np.where(found == -np.inf, shortest, np.minimum(found, longest))
    return np.where((found >= shortest) & covered, found, np.float32(np.nan))


def _limits(shortest: float, longest: float) -> tuple[np.float32, np.float32]:
    """Return a range finder's limits. The longest is NaN where its driver leaves it infinite or unset."""
    shortest = shortest if 0 <= shortest < np.inf else 0
    return np.float32(shortest), np.float32(longest if shortest < longest < np.inf else np.nan)


def image_pixels(message: Any) -> np.ndarray:
    """Return an Image or CompressedImage as (H, W, 3) uint8 RGB, (H, W) uint8, or (H, W) uint16 mm."""
    return _raw_pixels(message) if hasattr(message, "encoding") else _compressed_pixels(message)


def image_kind(pixels: np.ndarray) -> Literal["colour", "grey", "depth"]:
    return "colour" if pixels.ndim == 3 else "grey" if pixels.dtype == np.uint8 else "depth"


def _raw_pixels(message: Any) -> np.ndarray:
    encoding, height, width, step = message.encoding.lower(), message.height, message.width, message.step
    if encoding not in _ENCODINGS:
        raise UnknownEncodingError(
            f'The image encoding "{message.encoding}" is not one of {", ".join(_ENCODINGS)}.'
        )
    code, depth, kind = _ENCODINGS[encoding]
    dtype = np.dtype((">" if message.is_bigendian else "<") + code)
    data, used = np.frombuffer(message.data, np.uint8), width * depth * dtype.itemsize
    _check_size(height, width)
    if step < used or len(data) < height * step:
        raise DataError(
            f"The image is cut short: {len(data)} bytes in rows of {step}, "
            f"for {width} x {height} {message.encoding}."
        )
    rows = np.ascontiguousarray(data[: height * step].reshape(height, step)[:, :used])
    pixels = rows.view(dtype).reshape(height, width, depth)
    if kind == "depth":
        return _millimetres(pixels[..., 0]) if code == "f4" else pixels[..., 0].astype(np.uint16)
    if encoding.startswith("bayer"):
        return _from_bayer(pixels[..., 0], encoding[6:10])
    if depth == 2:
        return _from_yuv(pixels, luma=int(encoding in ("yuv422", "uyvy")))
    if kind == "grey":
        return pixels[..., 0]
    return pixels[..., :3] if encoding.startswith("rgb") else pixels[..., 2::-1]


def _compressed_pixels(message: Any) -> np.ndarray:
    from PIL import Image

    form, data = message.format.lower(), bytes(message.data)
    is_depth = "compresseddepth" in form
    if codec := re.search(r"rvl|h26[45]|zstd", form):
        raise UnknownEncodingError(
            f'Images in the codec "{codec[0]}" can\'t be read. Record them as JPEG or PNG.'
        )
    try:
        body = io.BytesIO(data[_DEPTH_HEADER.size :] if is_depth else data)
        with Image.open(body, formats=("JPEG", "PNG", "TIFF")) as image:
            _check_size(image.height, image.width)
            is_plain = image.mode in ("L", "F") or image.mode.startswith("I")
            pixels = np.asarray(image if is_plain else image.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f'The "{message.format}" image is damaged, or no JPEG, PNG or TIFF.') from error
    if is_depth and form.startswith("32fc1"):
        _, scale, shift = _DEPTH_HEADER.unpack_from(data)
        with np.errstate(divide="ignore", invalid="ignore"):
            return _millimetres(np.where(pixels > 0, scale / (pixels.astype(np.float64) - shift), 0))
    if pixels.dtype.kind == "f":
        return _millimetres(pixels)
    return pixels if pixels.dtype == np.uint8 else pixels.astype(np.uint16)


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MOST_PIXELS:
        raise DataError(f"The image is {width} x {height}. It must have 1 to {MOST_PIXELS:,} pixels.")


def _millimetres(metres: np.ndarray) -> np.ndarray:
    fits = (metres > 0) & (metres <= 65.535)
    return np.rint(np.where(fits, metres, 0) * 1000).astype(np.uint16)


def _from_bayer(mosaic: np.ndarray, tile: str) -> np.ndarray:
    """One pixel for each 2 x 2 tile: views are smaller than that anyway."""
    height, width = (side - side % 2 for side in mosaic.shape)
    corners = [mosaic[row:height:2, column:width:2] for row in (0, 1) for column in (0, 1)]
    return np.stack([corners[tile.index(colour)] for colour in "rgb"], axis=-1)


def _from_yuv(pixels: np.ndarray, luma: int) -> np.ndarray:
    """ITU-R BT.601, with each pair of pixels sharing its two colour values."""
    pixels = pixels[:, : pixels.shape[1] // 2 * 2].astype(np.float32)
    u, v = (np.repeat(pixels[:, first::2, 1 - luma], 2, axis=1) - 128 for first in (0, 1))
    y = 1.164 * (pixels[..., luma] - 16)
    rgb = np.stack([y + 1.596 * v, y - 0.392 * u - 0.813 * v, y + 2.017 * u], axis=-1)
    return np.rint(rgb).clip(0, 255).astype(np.uint8)
