"""The kinds of view. Each is one row of `VIEW_KINDS`, and other code asks that row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from . import cloud_shape

Kind = Literal["vector", "series", "colour", "grey", "depth", "audio", "points", "logits", "probabilities"]


@dataclass(frozen=True)
class ViewKind:
    """What the rows of one kind are, and how they are treated.

    form: a row in words. encoder: the default one; None for another classifier's output, which needs none.
    sample_shape: that of a small row. sample_range: the middle and half the span of made-up values.
    dtype: that of a row, or None for floats of any width.
    message: the ROS message that carries a reading whole; None where it is numbers in any message.
    has_gaps: a cell that is not finite is filled in from the others.
    is_measured: the last axis holds a user's own columns, which may hide sentinels or give the label away.
    is_image: it is cropped, stored unpacked, and too costly to cross-fit.
    is_heavy: rows are encoded a few at a time, never scanned whole, and skipped live when time is short.
    """

    form: str
    encoder: Any
    sample_shape: tuple[int, ...]
    sample_range: tuple[float, float] = (0, 3)
    dtype: str | None = None
    message: str | None = None
    has_gaps: bool = False
    is_measured: bool = False
    is_image: bool = False
    is_heavy: bool = False


def _image(form: str, dtype: str, shape: tuple[int, ...], values: tuple[float, float]) -> ViewKind:
    backbone = {"name": "timm", "model": "vit_small_patch14_dinov2", "frozen": True}
    return ViewKind(
        form, backbone, shape, values, dtype, "sensor_msgs/msg/Image", is_image=True, is_heavy=True
    )


VIEW_KINDS: dict[str, ViewKind] = {
    "vector": ViewKind("(D,) floats", "mlp", (6,), has_gaps=True, is_measured=True),
    "series": ViewKind("(T, C) floats", "signal", (16, 3), has_gaps=True, is_measured=True),
    "colour": _image("(H, W, 3) uint8 RGB", "uint8", (32, 32, 3), (127, 127)),
    "grey": _image("(H, W) uint8", "uint8", (32, 32), (127, 127)),
    "depth": _image("(H, W) uint16 millimetres", "uint16", (32, 32), (1500, 2000)),
    "audio": ViewKind(
        "(T, 1) samples from -1 to 1",
        "log_mel",
        (800, 1),
        (0, 0.5),
        message="audio_common_msgs/msg/AudioDataStamped",
        is_heavy=True,
    ),
    "points": ViewKind(
        "(D,) floats that describe a point cloud",
        "cloud",
        (cloud_shape.WIDTH,),
        message="sensor_msgs/msg/PointCloud2",
        has_gaps=True,
    ),
    "logits": ViewKind("(K,) logits", None, (2,), has_gaps=True),
    "probabilities": ViewKind("(K,) probabilities", None, (2,), has_gaps=True),
}
IMAGE_KINDS = tuple(name for name, kind in VIEW_KINDS.items() if kind.is_image)
OUTPUT_KINDS = tuple(name for name, kind in VIEW_KINDS.items() if kind.encoder is None)
