"""Folders of sound files."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from heapq import merge
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from fusion_engine.basics.errors import listed
from fusion_engine.basics.sound import HIGHEST_RATE_HZ, LOWEST_RATE_HZ, Sound
from fusion_engine.basics.sound_blocks import BLOCKS_PER_S, block_starts
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.basics.windows import Grid
from fusion_engine.components import (
    SAMPLE,
    DataError,
    Part,
    Plan,
    Reader,
    Rows,
    Tally,
    ViewSpec,
    Window,
    files_under,
    signature,
)
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine.data.importing.joining import failing_plan, with_failures
from fusion_engine.data.options import Names
from fusion_engine.data.sound_files import (
    SOUND_SUFFIXES,
    Extent,
    common_rate_hz,
    is_sound_file,
    read_blocks,
    read_sound,
    sound_extent,
    sound_spec,
)
from fusion_engine_plugins.readers.image_paths import Sample, columns_of, samples_of
from fusion_engine_plugins.readers.image_tables import ImageTables, is_table
from fusion_engine_plugins.readers.pictures import one_row
from fusion_engine_plugins.readers.timed.layout import path_pattern
from fusion_engine_plugins.readers.timed.samples import GENERATED_MARK

_LONGEST_S = 30.0
_UNMATCHED = "doesn't fit the option files"
# Beside sound files, these are samples too, and passing over them would thin their classes.
_UNDECODED = (".m4a", ".aac", ".wma", ".amr")


class SoundFolder(Reader):
    """WAV, FLAC and other sound files of any length and rate, labelled by folder, name or table."""

    name: ClassVar[str] = "sound_folder"
    files: str | None = Field(
        None,
        description='What a path says, as in "{label}_{group}_*". It may also hold {split}, '
        "{recording} for clips that were cut from one, and {sensor} where each microphone has its own file.",
    )
    test: Names = Field(
        (), description='Patterns of the names or paths of the test files, as in "*_[0-4].wav".'
    )
    rate_hz: int | None = Field(
        None,
        ge=LOWEST_RATE_HZ,
        le=HIGHEST_RATE_HZ,
        description="The rate that all are resampled to; by default the files' lowest, up to 48,000.",
    )
    longest_s: float = Field(
        _LONGEST_S, ge=0.1, description="A longer file is cut into equal pieces, each a row."
    )
    table: dict[str, Any] | Literal["none"] = Field(
        {}, description='Options of the reader "table", for tables that name the files, or "none".'
    )
    recorded: bool = Field(False, description="Set by an import: new files needn't fit `files` or `test`.")

    @classmethod
    def recognises(cls, path: Path) -> float:
        sounds = sum(map(is_sound_file, first := list(islice(files_under(path), 500))))
        return 0.5 if sounds and 2 * sounds >= len(first) else 0.15 * bool(sounds)

    @classmethod
    def attaches(cls, path: Path) -> bool:
        return is_table(path)

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        return self.plan_all([path], window)

    def plan_all(self, paths: Sequence[Path], window: Window | None = None) -> Plan:
        if window and self.longest_s != _LONGEST_S and not self.recorded:
            raise DataError(
                "With a window, every file is cut into windows. Leave out longest_s, or the window."
            )
        root, listing = _listing(paths)
        samples, unmatched = self._samples(root, listing)
        extents, failures = _extents(file for sample in samples for file in sample.files.values())
        sound = [sample for sample in samples if all(file in extents for file in sample.files.values())]
        if not sound:
            raise next(iter(failures.values()))
        cutter = _Cutter.fitting(sound, extents, self, window)
        used = {file: f"view {view}" for sample in samples for view, file in sample.files.items()}
        unused = {file: "no sound" for file in listing.values() if file not in used}
        parts = []
        for sample, columns in zip(samples, self._columns(samples), strict=True):
            tags, files = partial(_tags, columns), tuple(sample.files.values())
            parts.append(
                Part(
                    sample.name,
                    1,
                    tags,
                    signature(files, columns, repr(window), cutter.is_cut, self.longest_s),
                    files,
                    tags,
                )
            )
        plan = Plan(
            [],
            parts,
            generated=(root / GENERATED_MARK).is_file(),
            skipped=tuple(f"{name}: {_UNMATCHED}." for name in unmatched),
            settings={"rate_hz": cutter.rate_hz, "recorded": True},
            used_files=used,
            unused_files=unused | {listing[name]: _UNMATCHED for name in unmatched},
        )
        if self.table != "none":
            tables = ImageTables(plan, root, str, self.table, self.recorded, "sound")
            plan = tables.paired(*([f for f in files if is_table(f)] for files in (paths, unused)))
            plan = replace(plan, settings={**plan.settings, "table": tables.options})
        plan = cutter.with_sound(plan, samples, root)
        cause = "is in a format of sound that can't be decoded. Convert it to WAV or FLAC."
        converted = {file.with_suffix("") for file in used}
        foreign = [f for f in unused if f.suffix.lower() in _UNDECODED and f.with_suffix("") not in converted]
        return with_failures(plan, [failing_plan(file, DataError(f"{file} {cause}")) for file in foreign])

    def readings(
        self, paths: Sequence[Path], views: Sequence[ViewSpec]
    ) -> Iterator[tuple[str, Iterator[tuple[int, str, Any]]]]:
        for sample in self._samples(*_listing(paths))[0]:
            blocks = [_stamped(v.name, sample.files[v.name]) for v in views if v.name in sample.files]
            yield sample.name, merge(*blocks, key=lambda reading: reading[0])

    def write_sample(self, path: Path) -> None:
        import soundfile

        random = np.random.default_rng(0)
        for label, pitch_hz in {"hum": 150, "whistle": 1800}.items():
            (path / label).mkdir(parents=True)
            for take in range(20):
                time_s = np.arange(random.integers(2000, 4000)) / 8000
                tone = 0.3 * np.sin(2 * np.pi * pitch_hz * random.uniform(0.8, 1.2) * time_s)
                soundfile.write(path / label / f"{take}.wav", tone + random.normal(0, 0.05, len(tone)), 8000)
        (path / GENERATED_MARK).write_text("These sounds are made up, and say nothing of real accuracy.\n")

    def _samples(self, root: Path, listing: Mapping[str, Path]) -> tuple[list[Sample], list[str]]:
        sounds = {name: file for name, file in listing.items() if is_sound_file(file)}
        if not sounds:
            raise DataError(f"{root} holds no sound. Names must end in {', '.join(sorted(SOUND_SUFFIXES))}.")
        pattern = None
        if self.files:
            # Clips that were cut from one recording are as alike as those of one speaker.
            roles = {"sensor": "view"} | ({} if "{group}" in self.files else {"recording": "group"})
            regex = path_pattern(self.files, SOUND_SUFFIXES)
            for field, role in roles.items():
                regex = regex.replace(f"<{field}>", f"<{role}>").replace(f"={field})", f"={role})")
            pattern = rf"(?i)(?:^|/){regex}\.\w+$" + "|$" * self.recorded
        samples, unmatched = samples_of(sounds, pattern, {}, "audio")
        if not samples:
            raise DataError(
                f'"{self.files}" fits no file in {root}, such as {unmatched[0]}. Mend the option files.'
            )
        return samples, unmatched

    def _columns(self, samples: list[Sample]) -> list[dict[str, Any]]:
        columns = list(columns_of(samples, 1))
        names = [(sample.name, sample.name.rpartition("/")[2]) for sample in samples]
        tested = [any(fnmatch(name, pattern) for name in both for pattern in self.test) for both in names]
        if any(tested) and not all(tested):
            return [own | {"split": TEST if t else TRAIN} for own, t in zip(columns, tested, strict=True)]
        if self.test and not self.recorded:
            raise DataError(
                f"test: {listed(self.test)} fits {'every' if all(tested) else 'no'} file, such as "
                f"{samples[0].name}. Give a pattern that fits the test files alone."
            )
        return columns


@dataclass(frozen=True)
class _Cutter:
    """Makes a row of each sample or, of a long one, several. is_cut: some sample has several."""

    specs: list[ViewSpec]
    extents: Mapping[Path, Extent]
    longest_s: float
    window: Window | None
    is_cut: bool = False

    @classmethod
    def fitting(
        cls,
        samples: list[Sample],
        extents: Mapping[Path, Extent],
        options: SoundFolder,
        window: Window | None,
    ) -> "_Cutter":
        window = window and Window(length_s=window.length_s, hop_s=window.hop_s or window.length_s)
        cutter = cls([], extents, options.longest_s, window)
        spans = [cutter.spans(sample) for sample in samples]
        rate_hz = options.rate_hz or common_rate_hz(extent.rate_hz for extent in extents.values())
        longest = Extent(math.ceil(round(max(length_s for _, length_s in spans) * rate_hz, 3)), rate_hz)
        names = sorted({view for sample in samples for view in sample.files})
        specs = [sound_spec(name, [longest], rate_hz) for name in names]
        if window:
            specs = [
                spec.with_origin(rate_hz=BLOCKS_PER_S).model_copy(update={"window": window}) for spec in specs
            ]
        return replace(cutter, specs=specs, is_cut=any(len(starts_s) > 1 for starts_s, _ in spans))

    @property
    def rate_hz(self) -> int:
        return self.specs[0].origin["sample_rate_hz"]

    def spans(self, sample: Sample) -> tuple[np.ndarray, float]:
        """Return when each of a sample's rows starts, and how long they are."""
        known = [self.extents[file] for file in sample.files.values() if file in self.extents]
        length_s = max((extent.samples / extent.rate_hz for extent in known), default=self.longest_s)
        if self.window is None:
            count = math.ceil(length_s / self.longest_s)
            return np.arange(count) * (length_s / count), length_s / count
        grid = Grid.starting(0, self.window.length_s, self.window.hop_s)
        end_ns = math.ceil(round(length_s * BLOCKS_PER_S, 6)) * NS_PER_S // BLOCKS_PER_S
        return grid.start(np.arange(max(grid.closed(end_ns), 1))) / NS_PER_S, self.window.length_s

    def with_sound(self, plan: Plan, samples: list[Sample], root: Path) -> Plan:
        """Return a plan whose parts give only their columns, with the sound added to each."""
        by_name = {sample.name: sample for sample in samples}
        counts = {sample.name: len(self.spans(sample)[0]) for sample in samples}
        parts = [
            replace(
                part,
                rows=counts[part.name],
                load=partial(self._rows, by_name[part.name], part),
                peek=None if self.is_cut else part.peek,
            )
            if part.name in by_name
            else part
            for part in plan.parts
        ]
        total = sum(counts.values())
        return replace(
            plan,
            views=[*self.specs, *(spec.model_copy(update={"window": self.window}) for spec in plan.views)],
            parts=parts,
            notes=(*self._notes([name for name, count in counts.items() if count > 1]), *plan.notes),
            tallies=(Tally("row", str(root), total, {SAMPLE: total}), *plan.tallies),
        )

    def _notes(self, long: list[str]) -> Iterator[str]:
        if (rates := sorted({extent.rate_hz for extent in self.extents.values()})) != [self.rate_hz]:
            yield f"The files have rates of {listed(rates)} Hz, and are stored at {self.rate_hz} Hz."
        if self.window:
            yield (
                f"Files are cut into windows of {self.window.length_s:g} s every {self.window.hop_s:g} s. "
                "What is left after a file's last whole window is in no row."
            )
        elif long:
            yield (
                f"Files of over {self.longest_s:g} s were cut into equal pieces, each a row, which a split "
                f"keeps together: {listed(long, 5)}. The option longest_s sets that length."
            )

    def _rows(self, sample: Sample, part: Part) -> Iterator[Rows]:
        (tags,), (starts_s, length_s) = part.load(), self.spans(sample)
        for start_s in starts_s:
            views = {}
            for spec in self.specs:
                if file := sample.files.get(spec.name):
                    count, rate_hz = self.extents.get(file) or sound_extent(file)
                    if (first := round(start_s * rate_hz)) < count:
                        sound = read_sound(file, first, round(length_s * rate_hz))
                        views[spec.name] = sound.row(self.rate_hz, spec.shape[0])[None]
            rows, name = replace(tags, views=views | tags.views), np.array([sample.name])
            if self.window:
                end_ns = round((start_s + length_s) * NS_PER_S)
                rows = replace(rows, sequence=name, stamp_ns=np.array([end_ns]))
            elif self.is_cut and rows.group is None:
                rows = replace(rows, group=name)
            is_whole = len(starts_s) == 1
            yield (
                rows if is_whole else replace(rows, ids=np.array([f"{sample.name}@{start_s + length_s:.6g}"]))
            )


def _listing(paths: Sequence[Path]) -> tuple[Path, dict[str, Path]]:
    """Return the folder that holds all the sources, and their files by their paths below it."""
    sources = [path for path in paths if not is_table(path)] or paths
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in sources]))
    return root, {file.relative_to(root).as_posix(): file for path in sources for file in files_under(path)}


def _extents(files: Iterator[Path]) -> tuple[dict[Path, Extent], dict[Path, DataError]]:
    """A bad file raises its error again when it is imported, where it can be skipped."""
    extents, failures = {}, {}
    for file in files:
        try:
            extents[file] = sound_extent(file)
        except DataError as error:
            failures[file] = error
    return extents, failures


def _tags(columns: dict[str, Any]) -> list[Rows]:
    return [one_row({}, columns)]


def _stamped(view: str, file: Path) -> Iterator[tuple[int, str, Sound]]:
    size, offsets_ns = block_starts(*sound_extent(file))
    for offset_ns, block in zip(
        offsets_ns.tolist(), read_blocks(file, size, range(len(offsets_ns))), strict=True
    ):
        yield offset_ns, view, block
