"""Folders of image files."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, field_validator

from fusion_engine.basics.errors import DataError, unknown
from fusion_engine.basics.resizing import resized
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.dataset import TRAIN
from fusion_engine.data.plan import Plan
from fusion_engine.data.sources import SPLIT_WORDS, files_under, natural_order, scored_split
from fusion_engine.data.views import Window
from fusion_engine_plugins.readers import pictures
from fusion_engine_plugins.readers.naming import a_few
from fusion_engine_plugins.readers.pictures import ImageKind, PictureReader

_FIELDS = ("view", "label", "group", "sequence", "frame", "split")
# The usual ways to name a colour image and its depth. Of two numbers, the first names the video.
_RGBD_PATTERNS = (
    r"(?:_(?P<group>\d+)_\d+)?[._-](?P<view>[A-Za-z]+)\.\w+$",
    r"(?i)(?:^|/)(?P<view>rgb|colou?r|images?|depths?)/",
)
_PROBES = 8


@dataclass
class _Sample:
    """The files of one sample, what the pattern found in their names, and the folders above them."""

    found: dict[str, str]
    folders: list[str]
    files: dict[str, Path] = field(default_factory=dict)


class ImageFolder(PictureReader):
    """Images in a folder per class, perhaps under train and test, or unlabelled in one folder."""

    name: ClassVar[str] = "image_folder"
    pattern: str | None = Field(
        None,
        description="A regular expression searched in each file's path below the folder. Its named groups "
        "may be view, label, group, sequence, frame and split. A sample's files differ only in `view`.",
    )
    views: dict[str, str] = Field(
        {}, description="A view's name for each text that `view` matches; others are left out."
    )
    kinds: dict[str, ImageKind] = Field({}, description="A view's kind; by default what its files hold.")
    side_by_side: bool | None = Field(
        None, description="Each file has RGB on the left and HHA on the right. By default the seam tells."
    )
    rate_hz: float = Field(30.0, gt=0, description="Frames a second, to turn `frame` into a stamp.")

    @field_validator("pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            groups = re.compile(pattern or "").groupindex
        except re.error as error:
            raise ValueError(f"This is no regular expression: {error}.") from error
        for group in set(groups) - set(_FIELDS):
            raise ValueError(unknown("group", group, _FIELDS))
        return pattern

    @classmethod
    def recognises(cls, path: Path) -> float:
        images = sum(map(_is_image, first := list(islice(files_under(path), 500))))
        return 0.0 if not images else 0.5 if 2 * images >= len(first) else 0.2

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        root = path if path.is_dir() else path.parent
        listed = {file.relative_to(root).as_posix(): file for file in files_under(path)}
        images = {name: file for name, file in listed.items() if _is_image(file)}
        if not images:
            raise DataError(
                f"{path} holds no images. Their names must end in {', '.join(sorted(pictures.SUFFIXES))}."
            )
        pattern, views = (self.pattern, self.views) if self.pattern is not None else _guess_pairs(images)
        samples, unmatched = _pair(images, pattern, views)
        if not samples:
            raise DataError(
                f"The pattern {pattern} and its views match no image in {path}, such as {unmatched[0]}."
            )
        names = dict.fromkeys([*views.values(), *(view for sample in samples for view in sample.files)])
        files = {view: [sample.files[view] for sample in samples if view in sample.files] for view in names}
        kinds = {view: self.kinds.get(view) or _kind(found) for view, found in files.items() if found}
        halves = self.side_by_side
        if halves is None:
            halves = kinds == {"image": "colour"} and fmean(map(_has_seam, _spread(files["image"]))) > 0.7
        if halves and len(kinds) > 1:
            raise DataError("side_by_side takes one file per sample. Remove `view` from the pattern.")
        stored: dict[str, ImageKind] = {"rgb": "colour", "hha": "colour"} if halves else kinds
        specs = [self.image_spec(view, kind) for view, kind in stored.items()]
        read = partial(_read_halves, self.size) if halves else pictures.decoder(specs)
        parts = [
            pictures.sample_part(sample.files, read, **columns)
            for sample, columns in zip(samples, self._columns(samples, root), strict=True)
        ]
        others = [name for name in listed if name not in images]
        notes = {
            f"Not images, so not read: {a_few(others)}.": others,
            f"Colour and depth files were paired by the pattern {pattern}": pattern != self.pattern,
            "Each file was cut into rgb and hha. To keep it whole, set side_by_side to false.": halves,
        }
        return Plan(
            specs,
            parts,
            notes=tuple(note for note, applies in notes.items() if applies),
            skipped=tuple(f"{name}: not matched by the pattern and its views." for name in unmatched),
            settings={
                "pattern": pattern,
                "views": views,
                "kinds": self.kinds | kinds,
                "side_by_side": halves,
            },
        )

    def _columns(self, samples: list[_Sample], root: Path) -> Iterable[dict[str, Any]]:
        _unwrap(samples)
        words = [sample.found.get("split") or "".join(sample.folders[:1]) for sample in samples]
        splits = [SPLIT_WORDS.get(word.lower()) for word in words]
        met = set(splits)
        has_split = TRAIN in met and len(met - {None}) > 1
        numbered = all(sample.found.get("group", "0").isdecimal() for sample in samples)
        for sample, split in zip(samples, splits, strict=True):
            found = sample.found
            if "split" in found and split is None:
                raise DataError(
                    f"{next(iter(sample.files.values()))}: {unknown('split', found['split'], SPLIT_WORDS)}"
                )
            folders = [name for name in sample.folders if not (has_split and name.lower() in SPLIT_WORDS)]
            if not found.get("frame", "0").isdecimal():
                raise DataError(
                    f'The pattern\'s `frame` matched "{found["frame"]}". Let it match digits only.'
                )
            yield {
                "ids": next(iter(sample.files.values())).relative_to(root).as_posix(),
                "labels": found.get("label") or next(iter(folders), None),
                "split": scored_split(split, met) if has_split and split is not None else None,
                "group": int(found["group"]) if numbered and "group" in found else found.get("group"),
                "sequence": "/".join([*sample.folders, found["sequence"]]) if "sequence" in found else None,
                "stamp_ns": round(int(found["frame"]) * NS_PER_S / self.rate_hz)
                if "frame" in found
                else None,
            }


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in pictures.SUFFIXES


def _pair(
    images: dict[str, Path], pattern: str | None, views: dict[str, str]
) -> tuple[list[_Sample], list[str]]:
    """Return the samples in natural order, and the names of files that belong to none."""
    search = re.compile(pattern or "").search
    samples: dict[str, _Sample] = {}
    unmatched = []
    for name, file in images.items():
        match = search(name)
        found = {group: text for group, text in match.groupdict().items() if text} if match else {}
        if not match or (views and found.get("view", "image") not in views):
            unmatched.append(name)
            continue
        key, view = name, found.get("view", "image")
        if "view" in found:
            key = (name[: match.start("view")] + name[match.end("view") :]).removesuffix(file.suffix)
        sample = samples.setdefault(key, _Sample(found, [part for part in key.split("/")[:-1] if part]))
        view = views.get(view, view)
        if view in sample.files:
            raise DataError(
                f'{sample.files[view]} and {file} are both view "{view}" of one sample. Remove one.'
            )
        sample.files[view] = file
    return [samples[key] for key in sorted(samples, key=natural_order)], unmatched


def _unwrap(samples: list[_Sample]) -> None:
    """Drop the folders that hold every class, as an unpacked archive has."""
    while len({tuple(s.folders[:1]) for s in samples}) == 1 and all(len(s.folders) > 1 for s in samples):
        for sample in samples:
            del sample.folders[0]


def _guess_pairs(images: dict[str, Path]) -> tuple[str | None, dict[str, str]]:
    """Return a pattern and its views, if one pairs 16-bit depth with other images."""
    for pattern in _RGBD_PATTERNS:
        files: dict[str, list[Path]] = {}
        for name, file in images.items():
            if match := re.search(pattern, name):
                files.setdefault(match["view"], []).append(file)
        if not 1 < len(files) <= _PROBES:
            continue
        texts = {
            _kind(_spread(found)): text for text, found in sorted(files.items(), key=lambda f: len(f[1]))
        }
        if "depth" in texts and len(texts) > 1:
            views = {texts.get("colour") or texts["grey"]: "rgb", texts["depth"]: "depth"}
            if any(len(sample.files) > 1 for sample in _pair(images, pattern, views)[0]):
                return pattern, views
    return None, {}


def _spread(files: list[Path]) -> list[Path]:
    return files[:: max(1, len(files) // _PROBES)]


def _kind(files: list[Path]) -> ImageKind:
    """Return colour if any file is, else the kind of most files. Decoding reports those that don't fit."""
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


def _has_seam(file: Path) -> bool:
    """Return whether the image is wide, and changes far more across its middle than elsewhere."""
    try:
        with pictures.opened(file) as image:
            if image.width < max(1.5 * image.height, 8):
                return False
            steps = np.abs(np.diff(np.asarray(image.convert("RGB"), np.int16), axis=1)).mean((0, 2))
    except DataError:
        return False
    return bool(steps[len(steps) // 2 - 1 : len(steps) // 2 + 1].max() > 3 * np.median(steps) + 8)


def _read_halves(size: int, view: str, file: Path) -> dict[str, np.ndarray]:
    with pictures.opened(file) as image:
        middle = image.width // 2
        boxes = {"rgb": (0, 0, middle, image.height), "hha": (middle, 0, image.width, image.height)}
        return {name: resized(image.crop(box), "colour", (size, size)) for name, box in boxes.items()}
