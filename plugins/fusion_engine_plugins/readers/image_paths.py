"""What the paths of images say: which files are one sample, and its label, split, group and time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fusion_engine.basics.errors import DataError, unknown
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.dataset import TRAIN
from fusion_engine.data.sources import SPLIT_WORDS, natural_order, scored_split
from fusion_engine_plugins.readers.image_kinds import PROBES, is_depth, probes, usual_kind

FIELDS = ("view", "label", "group", "sequence", "frame", "split")
# The usual ways to name a colour image and its depth. Of two numbers, the first names the video.
_RGBD_PATTERNS = (
    r"(?:_(?P<group>\d+)_\d+)?[._-](?P<view>[A-Za-z]+)\.\w+$",
    r"(?i)(?:^|/)(?P<view>rgb|colou?r|images?|depths?)/",
)


@dataclass
class Sample:
    """A sample's first path, what the pattern found in it, the folders above it, and each view's file."""

    name: str
    found: dict[str, str]
    folders: list[str]
    files: dict[str, Path] = field(default_factory=dict)


def samples_of(
    images: dict[str, Path], pattern: str | None, views: dict[str, str], usual: str = "image"
) -> tuple[list[Sample], list[str]]:
    """Return the samples in natural order, and the names of files that belong to none."""
    search = re.compile(pattern or "").search
    samples: dict[str, Sample] = {}
    unmatched = []
    for name, file in images.items():
        match = search(name)
        found = {group: text for group, text in match.groupdict().items() if text} if match else {}
        if not match or (views and found.get("view", usual) not in views):
            unmatched.append(name)
            continue
        key, view = name, found.get("view", usual)
        if "view" in found:
            key = (name[: match.start("view")] + name[match.end("view") :]).removesuffix(file.suffix)
        sample = samples.setdefault(key, Sample(name, found, [part for part in key.split("/")[:-1] if part]))
        view = views.get(view, view)
        if view in sample.files:
            raise DataError(
                f'{sample.files[view]} and {file} are both view "{view}" of one sample. Remove one.'
            )
        sample.files[view] = file
    return [samples[key] for key in sorted(samples, key=natural_order)], unmatched


def _unwrap(samples: list[Sample]) -> None:
    """Drop the folders that hold every class, as an unpacked archive has."""
    while len({tuple(s.folders[:1]) for s in samples}) == 1 and all(len(s.folders) > 1 for s in samples):
        for sample in samples:
            del sample.folders[0]


def guess_pairs(images: dict[str, Path]) -> tuple[str | None, dict[str, str]]:
    """Return a pattern and its views, if one pairs 16-bit depth with other images."""
    for pattern in _RGBD_PATTERNS:
        files: dict[str, list[Path]] = {}
        for name, file in images.items():
            if match := re.search(pattern, name):
                files.setdefault(match["view"], []).append(file)
        if not 1 < len(files) <= PROBES:
            continue
        texts = {
            usual_kind(probes(found)): text for text, found in sorted(files.items(), key=lambda f: len(f[1]))
        }
        if "depth" in texts and len(texts) > 1:
            deep = texts["depth"]
            name = "depth" if is_depth(files[deep], deep) else deep
            views = {texts.get("colour") or texts["grey"]: "rgb", deep: name}
            if any(len(sample.files) > 1 for sample in samples_of(images, pattern, views)[0]):
                return pattern, views
    return None, {}


def columns_of(samples: list[Sample], rate_hz: float) -> Iterator[dict[str, Any]]:
    """Give each sample's fields of `Rows`."""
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
            raise DataError(f'The pattern\'s `frame` matched "{found["frame"]}". Let it match digits only.')
        yield {
            "ids": sample.name,
            "labels": found.get("label") or next(iter(folders), None),
            "split": scored_split(split, met) if has_split and split is not None else None,
            "group": int(found["group"]) if numbered and "group" in found else found.get("group"),
            "sequence": "/".join([*sample.folders, found["sequence"]]) if "sequence" in found else None,
            "stamp_ns": round(int(found["frame"]) * NS_PER_S / rate_hz) if "frame" in found else None,
        }
