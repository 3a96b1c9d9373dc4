"""Sound files, and the view that holds sounds."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.sound import HIGHEST_RATE_HZ, LOWEST_RATE_HZ, Sound, steps_at
from fusion_engine.data.views import ViewSpec

SOUND_SUFFIXES = frozenset(
    {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".w64"}
)
SampleRate = Annotated[int, Field(ge=LOWEST_RATE_HZ, le=HIGHEST_RATE_HZ)]
# People hear no higher than half of this. A view may still be given a higher rate.
_USUAL_MOST_HZ = 48_000
MOST_SAMPLES_IN_A_ROW = 1 << 24
# libsndfile gives its greatest count for a header without one.
_UNKNOWN_LENGTH = 1 << 62


class Extent(NamedTuple):
    """How many samples a sound has in each channel, and how many in a second."""

    samples: int
    rate_hz: int


def is_sound_file(file: Path) -> bool:
    return file.suffix.lower() in SOUND_SUFFIXES


def sound_extent(file: Path) -> Extent:
    """Return a file's length and rate, from its header."""
    with _opened(file) as opened:
        return Extent(opened.frames, opened.samplerate)


def read_sound(file: Path, first: int = 0, count: int = -1) -> Sound:
    """Return a file's sound, or `count` samples of it from the `first` on."""
    with _opened(file) as opened:
        if first:
            opened.seek(first)
        return Sound(opened.read(count, dtype="float32"), opened.samplerate)


def read_blocks(file: Path, size: int, numbers: Iterable[int]) -> Iterator[Sound]:
    """Give the file's blocks of `size` samples that have these numbers."""
    with _opened(file) as opened:
        for number in numbers:
            if opened.tell() != number * size:
                opened.seek(number * size)
            yield Sound(opened.read(size, dtype="float32"), opened.samplerate)


def common_rate_hz(rates_hz: Iterable[int]) -> int:
    """Return the lowest rate: a band that only some sounds have would tell the recorder, not the class."""
    return min([_USUAL_MOST_HZ, *rates_hz])


def sound_spec(name: str, extents: Iterable[Extent], rate_hz: int | None = None) -> ViewSpec:
    """Return the view whose rows hold the longest of these sounds, by default at their common rate."""
    extents = list(extents)
    rate_hz = rate_hz or common_rate_hz(extent.rate_hz for extent in extents)
    steps = max([1, *(steps_at(*extent, rate_hz) for extent in extents)])
    if steps > MOST_SAMPLES_IN_A_ROW:
        raise DataError(
            f'A sound of view "{name}" lasts {steps / rate_hz:,.0f} s, and a row holds up to '
            f"{MOST_SAMPLES_IN_A_ROW / rate_hz:,.0f} s at {rate_hz} Hz. Cut it into clips."
        )
    return ViewSpec(name=name, kind="audio", shape=(steps, 1), origin={"sample_rate_hz": rate_hz})


def sound_row(file: Path, spec: ViewSpec) -> np.ndarray:
    """Return a whole file as one row of a view from `sound_spec`."""
    row = read_sound(file).row(spec.origin["sample_rate_hz"])
    if len(row) > spec.shape[0]:
        raise DataError(f'{file} is longer than the rows of view "{spec.name}". Import it again.')
    return np.pad(row, ((0, spec.shape[0] - len(row)), (0, 0)))


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    import soundfile

    try:
        with soundfile.SoundFile(file) as opened:
            if not opened.frames:
                raise DataError(f"{file} holds no samples. Replace the file.")
            if opened.frames >= _UNKNOWN_LENGTH:
                raise DataError(
                    f"{file} doesn't say how long it is, as when it was written to a pipe or never closed. "
                    "Encode it again, as with: ffmpeg -i OLD NEW"
                )
            if not LOWEST_RATE_HZ <= opened.samplerate <= HIGHEST_RATE_HZ:
                raise DataError(
                    f"{file} has {opened.samplerate:,} samples a second. Sound must have "
                    f"{LOWEST_RATE_HZ:,} to {HIGHEST_RATE_HZ:,}."
                )
            yield opened
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".") if file.is_file() else "there is no such file"
        raise DataError(f"{file} can't be decoded as sound: {cause}. Replace the file.") from error
