"""What the images of a view hold: colour, grey or depth, in which unit or range, and whether in halves."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine_plugins.readers import pictures, tones
from fusion_engine_plugins.readers.pictures import ImageKind

PROBES = 8
_NEVER_DEEP = (".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp")


def probes(files: Sequence[Path], count: int = PROBES) -> Sequence[Path]:
    return files[:: max(1, len(files) // count)]


def usual_kind(files: Sequence[Path]) -> ImageKind:
    """Return colour if any file is, else the kind of most files. Every deep image counts as depth here."""
    kinds: list[ImageKind] = []
    for file in files:
        try:
            with pictures.opened(file) as image:
                kinds.append(pictures.kind_of(image))
        except DataError:
            continue
        if kinds[-1] == "colour" and "depth" not in kinds:
            return "colour"
    return max(sorted(set(kinds)), key=kinds.count, default="colour")


def is_depth(files: Sequence[Path], name: str) -> bool:
    """Whether deep images are depth: called so, or whole numbers of 16 bits, or floats that fit as metres.

    Floats that never pass 1 are a picture's brightness.
    """
    if "depth" in name.lower():
        return True
    found = list(_deep_values(probes(files, 4 * PROBES), skip="I;16"))
    floats = [values for mode, values in found if mode == "F" and len(values)]
    if floats and max(values[-1] for values in floats) <= 1:
        return False
    return all(
        tones.share_lost_as_depth(values, "m" if mode == "F" else "mm") < 0.05 for mode, values in found
    )


def holds_millimetres(files: Sequence[Path]) -> bool:
    """Whether floating-point depth is far too large to be metres."""
    floats = [values[values > 0] for _, values in _deep_values(probes(files), skip="I")]
    values = np.concatenate([[], *floats])
    return bool(len(values) and np.median(values) > 2 * tones.MOST_MM / 1000)


def grey_range(files: Sequence[Path]) -> tuple[float, float] | None:
    """Return the range of all deep images together, so that a warmer one stays brighter."""
    return tones.range_of(values for _, values in _deep_values(files))


def _deep_values(files: Sequence[Path], skip: str | tuple[str, ...] = ()) -> Iterator[tuple[str, np.ndarray]]:
    """Give the mode and readings of each deep image. A damaged one is reported when it is imported."""
    for file in files:
        if file.suffix.lower() not in _NEVER_DEEP:
            with suppress(DataError), pictures.opened(file) as image:
                if tones.is_deep(image) and not image.mode.startswith(skip):
                    yield image.mode, tones.readings(image)


def has_seam(file: Path) -> bool:
    """Return whether the image is wide, and changes far more across its middle than elsewhere."""
    try:
        with pictures.opened(file) as image:
            if image.width < max(1.5 * image.height, 8):
                return False
            steps = np.abs(np.diff(np.asarray(image.convert("RGB"), np.int16), axis=1)).mean((0, 2))
    except DataError:
        return False
    return bool(steps[len(steps) // 2 - 1 : len(steps) // 2 + 1].max() > 3 * np.median(steps) + 8)
