"""Turns sounds and point clouds, which have no common size, into views."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.categories import plain_text
from fusion_engine.basics.clouds import MOST_COLUMNS, PointCloud, row_width
from fusion_engine.basics.errors import DataError
from fusion_engine.basics.sound import Sound, steps_at, too_long
from fusion_engine.data.sound_files import Extent, is_sound_file, read_sound, sound_spec
from fusion_engine.data.views import View, ViewSpec

_NAMES_A_CLOUD = re.compile(r"(^|[\W_])((point)?clouds?|points|lidar|pcd)[\d_]*$", re.IGNORECASE)
_FEWEST_POINTS = 32


def listed_view(name: str, values: Any) -> View | None:
    """Return the view of a list of `Sound`s, sound files or `PointCloud`s, with None for a missing one.

    It is None for anything else, but for arrays of unequal length: those are clouds by name, or an error.
    """
    if isinstance(values, Sound | PointCloud):
        raise DataError(
            f'View "{name}" is a single {type(values).__name__}. Give a list, with one for each row.'
        )
    items = _items(values)
    given = [item for item in items if item is not None]
    if not given:
        return None
    if isinstance(first := given[0], Sound) or (
        isinstance(first, str | PathLike) and is_sound_file(Path(first))
    ):
        return _sound_view(name, items)
    if isinstance(first, PointCloud) or getattr(getattr(first, "dtype", None), "names", None):
        return cloud_view(name, items)
    shapes = {tuple(getattr(item, "shape", ())) for item in given}
    if () in shapes or (len(shapes) == 1 and len(given) == len(items) and not hasattr(values, "dtype")):
        return None
    if names_a_cloud(name, max(shapes), getattr(first, "dtype", None)):
        return cloud_view(name, items)
    if len(shapes) == 1:
        return None
    raise DataError(
        f'The rows of view "{name}" differ in shape, as {min(shapes)} and {max(shapes)} do. If they are '
        "clouds or clips, give each as PointCloud(points) or Sound(samples, rate_hz). Pad or cut series."
    )


def lists_nothing(values: Any) -> bool:
    """Whether this is a list in which every clip or cloud is missing."""
    return bool(items := _items(values)) and all(item is None for item in items)


def _items(values: Any) -> list[Any]:
    """Return the entries of a list or column, with None for a blank one; nothing for an array of numbers."""
    is_list = isinstance(values, list | tuple) or (
        getattr(values, "ndim", 0) == 1 and getattr(values.dtype, "kind", "") in ("O", "U")
    )
    return [None if _is_blank(item) else item for item in values] if is_list else []


def _is_blank(item: Any) -> bool:
    return (isinstance(item, str | float) or type(item).__name__ == "NAType") and not plain_text(item)


def names_a_cloud(name: str, shape: Sequence[int], dtype: Any) -> bool:
    """Whether such rows, in a view of this name, are points and not the steps of a series."""
    fits = len(shape) in (2, 3) and np.prod(shape[:-1]) >= _FEWEST_POINTS and 3 <= shape[-1] <= MOST_COLUMNS
    return bool(fits and "float" in str(dtype) and _NAMES_A_CLOUD.search(name))


def cloud_spec(name: str, columns: int) -> ViewSpec:
    return ViewSpec(name=name, kind="points", shape=(row_width(columns),))


def cloud_view(name: str, items: Any) -> View:
    """Return the view of some clouds or arrays of points. One without a valid point is missing."""
    try:
        clouds = [x if x is None or isinstance(x, PointCloud) else PointCloud(x) for x in items]
    except DataError as error:
        raise DataError(f'View "{name}": {error}') from error
    spec = cloud_spec(name, max((cloud.points.shape[1] for cloud in clouds if cloud), default=3))
    rows = np.full((len(clouds), *spec.shape), np.nan, np.float32)
    for place, cloud in enumerate(clouds):
        if cloud:
            rows[place] = cloud.row(spec.shape[0])
    return View(spec, rows, np.isfinite(rows[:, 0]))


def as_trained(view: View, trained: ViewSpec) -> View:
    """Return sounds at the rate of training, whatever their length, and clouds with its columns."""
    given = view.spec
    if trained.kind == "points" and given.kind == "series":
        padded = view
        view = cloud_view(given.name, (padded[row] for row in range(len(padded))))
    if trained.kind == view.spec.kind == "points" and view.spec.shape != trained.shape:
        (width,), lacking = trained.shape, ((0, 0), (0, max(trained.shape[0] - view.spec.shape[0], 0)))
        view = view.converted(lambda rows: np.pad(rows[:, :width], lacking, constant_values=np.nan))
        return replace(view, spec=view.spec.model_copy(update={"shape": trained.shape}))
    if trained.kind != "audio" or (given.kind != "audio" and given.shape == trained.shape):
        return view
    if given.kind != "audio":
        raise DataError(
            f'View "{trained.name}" has {given.kind} rows, but the model was trained on sound. Give each '
            "clip as Sound(samples, rate_hz), or its file."
        )
    rate_hz, own_hz = trained.origin["sample_rate_hz"], given.origin["sample_rate_hz"]
    if rate_hz == own_hz:
        return view
    if isinstance(view.source, _Clips):  # No clip is to be held to the lowest rate among the others.
        fresh = _sound_view(given.name, view.source.sounds, rate_hz)
        return replace(view, spec=fresh.spec, source=fresh.source)
    steps = steps_at(given.shape[0], own_hz, rate_hz)
    view = view.converted(lambda rows: _rows([Sound(row, own_hz) for row in rows], rate_hz, steps))
    return replace(view, spec=trained.model_copy(update={"shape": (steps, 1)}), fingerprint=None)


def with_length_of(view: View, trained: ViewSpec) -> View:
    """Return sounds filled up with silence, for an encoder that takes only rows of its own length."""
    if trained.kind != "audio" or not (lacking := trained.shape[0] - view.spec.shape[0]):
        return view
    if lacking < 0:
        raise DataError(too_long(trained.name, trained.shape[0] / trained.origin["sample_rate_hz"]))
    view = view.converted(lambda rows: np.pad(rows, ((0, 0), (0, lacking), (0, 0))))
    return replace(view, spec=trained)


def read_briefly(view: View, rows: np.ndarray, spare: int) -> np.ndarray:
    """Return these rows. Clips in memory end `spare` zeros after the longest of them, and not of all."""
    if isinstance(clips := view.source, _Clips):
        sounds = filter(None, (clips.sounds[row] for row in view.source_rows(rows)))
        longest = max((steps_at(len(x.samples), x.rate_hz, clips.rate_hz) for x in sounds), default=0)
        view = replace(view, source=replace(clips, steps=min(clips.steps, longest + spare)))
    return view.read(rows)


@dataclass(frozen=True)
class _Clips:
    """Pads clips as they are read, so that one long clip doesn't multiply the memory that all take."""

    sounds: Sequence[Sound | None]
    rate_hz: int
    steps: int

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return _rows([self.sounds[row] for row in rows], self.rate_hz, self.steps)


def _rows(sounds: Sequence[Sound | None], rate_hz: int, steps: int) -> np.ndarray:
    rows = np.zeros((len(sounds), steps, 1), np.float32)
    for row, sound in zip(rows, sounds, strict=True):
        if sound:
            # Zeros that are never written take no memory.
            samples = sound.row(rate_hz)[:steps]
            row[: len(samples)] = samples
    return rows


def _sound_view(name: str, items: Sequence[Any], rate_hz: int | None = None) -> View:
    sounds = [read_sound(Path(item)) if isinstance(item, str | PathLike) else item for item in items]
    for place, sound in enumerate(sounds):
        if not isinstance(sound, Sound | None):
            raise DataError(
                f'Row {place} of view "{name}" is a {type(sound).__name__}, among sounds. Give '
                "Sound(samples, rate_hz), a sound file, or None."
            )
    spec = sound_spec(name, (Extent(len(x.samples), x.rate_hz) for x in sounds if x), rate_hz)
    present = np.array([sound is not None and len(sound.samples) > 0 for sound in sounds])
    return View(spec, _Clips(sounds, spec.origin["sample_rate_hz"], spec.shape[0]), present)
