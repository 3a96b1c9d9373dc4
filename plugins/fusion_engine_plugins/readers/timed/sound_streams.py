"""Sound files that lie beside a recording's tables or bag, as one more of its sensors."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError, FusionWarning, listed
from fusion_engine.basics.sound_blocks import block_starts
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.sound_files import read_blocks, sound_extent
from fusion_engine_plugins.readers.timed.layout import bare
from fusion_engine_plugins.readers.timed.streams import Bundle, Frames, Recording, Stream, words

# More than this in one recording are clips, and no microphones.
MOST_MICROPHONES = 4


def with_sounds(bundles: list[Bundle], sounds: Sequence[Path], root: Path) -> list[Bundle]:
    """Give each sound to the recording whose path its own spells out. The other words name the sensor."""
    by_last_word: dict[str, list[tuple[list[str], str]]] = defaultdict(list)
    # Where every recording's one file has the same name, as imu.csv, the folders tell them apart.
    by_folder = len({bundle.name.rpartition("/")[2] for bundle in bundles}) == 1
    for bundle in bundles:
        own = [] if len(bundles) == 1 else words(bundle.name.rpartition("/")[0] if by_folder else bundle.name)
        by_last_word["".join(own[-1:])].append((own, bundle.name))
    found: dict[str, dict[Path, list[str]]] = defaultdict(dict)
    for file in sounds:
        path = words(str(bare(file, root)))
        near = [pair for word in {*path, ""} for pair in by_last_word.get(word, ())]
        fitting = [(rest, name) for own, name in near if (rest := _without(path, own)) is not None]
        fitting.sort(key=lambda pair: len(pair[0]))
        if len(fitting) == 1 or (fitting and len(fitting[0][0]) < len(fitting[1][0])):
            found[fitting[0][1]][file] = fitting[0][0]
    return [
        replace(bundle, sounds=_by_sensor(bundle, found[bundle.name]))
        if 0 < len(found[bundle.name]) <= MOST_MICROPHONES
        else bundle
        for bundle in bundles
    ]


def _without(path: list[str], own: list[str]) -> list[str] | None:
    """Return the words of `path` that are left once all of `own` are found in it, in order."""
    rest, wanted = [], own[::-1]
    for word in path:
        if wanted and word == wanted[-1]:
            wanted.pop()
        else:
            rest.append(word)
    return None if wanted else rest


def _by_sensor(bundle: Bundle, found: Mapping[Path, list[str]]) -> dict[str, Path]:
    """A lone microphone is called audio, whatever its file is, so that any new recording has it too."""
    named = {"_".join(rest) or "audio" if len(found) > 1 else "audio": file for file, rest in found.items()}
    if len(named) < len(found):
        raise DataError(f"{listed(found)} would be one microphone of {bundle.name}. Keep one.")
    return {f"{name}_audio" if name in bundle.files else name: file for name, file in named.items()}


def heard(bundle: Bundle, recordings: list[Recording]) -> list[Recording]:
    """Return the bundle's recording with a stream for each of its sound files, which start when it does."""
    if not bundle.sounds:
        return recordings
    recording, *others = recordings
    if others:
        raise DataError(
            f"{bundle.name} holds several recordings, and {listed(bundle.sounds.values())} doesn't say whose "
            "it is. Give each recording its own files."
        )
    spans = [
        (s.min(), s.max()) for stream in recording.streams if (s := stream.stamps_ns) is not None and len(s)
    ]
    first_ns, last_ns = max(spans, key=lambda span: span[1], default=(0, 0))
    # A sensor on a foreign clock doesn't say when the others began.
    first_ns = min((start for start, end in spans if end >= first_ns), default=0)
    streams, notes, length_s = [], list(recording.notes), (last_ns - first_ns) / NS_PER_S
    for sensor, file in bundle.sounds.items():
        count, rate_hz = sound_extent(file)
        size, offsets_ns = block_starts(count, rate_hz)
        frames = Frames("audio", (rate_hz, 1), np.arange(len(offsets_ns)), partial(_blocks, file, size))
        streams.append(Stream(sensor, first_ns + offsets_ns, frames=frames, origin={"file": file}))
        if abs(count / rate_hz - length_s) > max(2, length_s / 10):
            notes.append(
                f"{file} lasts {count / rate_hz:.1f} s, and the other sensors {length_s:.1f} s. They were "
                "taken to start together."
            )
            warnings.warn(notes[-1], FusionWarning, 2)
    lines = recording.lines + sum(map(len, streams))
    return [replace(recording, streams=[*recording.streams, *streams], notes=tuple(notes), lines=lines)]


def _blocks(file: Path, size: int, wanted: np.ndarray, *_: Any) -> Any:
    return read_blocks(file, size, wanted.tolist())
