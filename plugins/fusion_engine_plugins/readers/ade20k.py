"""ADE20K's scene categories."""

from collections import Counter
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from fusion_engine.basics.errors import DataError
from fusion_engine.data.account import SAMPLE, Tally
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine.data.plan import Plan
from fusion_engine.data.sources import files_under
from fusion_engine.data.views import Window
from fusion_engine_plugins.readers import pictures

_CATEGORIES = "sceneCategories.txt"
_LEFT = "of a category that `most_common` or `leave_out` drops"


class Ade20k(pictures.PictureReader):
    """ADEChallengeData2016: one view, `rgb`, tested on its validation set. It has no second sensor."""

    name: ClassVar[str] = "ade20k"
    most_common: int | None = Field(
        None, ge=2, description="Keep only so many categories, those with the most training images."
    )
    leave_out: list[str] = Field([], description='Categories to leave out, such as the catch-all "misc".')

    @classmethod
    def recognises(cls, path: Path) -> float:
        return float((_root(path) / _CATEGORIES).is_file())

    def inputs(self, path: Path) -> list[Path]:
        return [_root(path) / _CATEGORIES, _root(path) / "images"]

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        root = _root(path)
        labels: dict[str, str] = {}
        lines = (root / _CATEGORIES).read_text("utf-8-sig", "replace").splitlines()
        for number, words in enumerate((line.strip().split(maxsplit=1) for line in lines), 1):
            if len(words) == 1:
                raise DataError(
                    f"{root / _CATEGORIES}, line {number}: expected an image's name and its category."
                )
            if words and words[0] in labels:
                raise DataError(f"{root / _CATEGORIES}, line {number}: {words[0]} comes twice. Keep one.")
            labels |= {words[0]: words[1]} if words else {}
        counts = Counter(
            label for stem, label in labels.items() if "_train_" in stem and label not in self.leave_out
        )
        kept = (
            dict(counts.most_common(self.most_common))
            if self.most_common
            else set(labels.values()) - {*self.leave_out}
        )
        specs = [self.image_spec("rgb", "colour")]
        read, parts, skipped = pictures.decoder(specs), [], []
        used = {root / _CATEGORIES: "labels"}
        unused = {root / "annotations": "segmentation"} if (root / "annotations").is_dir() else {}
        for stem, label in labels.items():
            folder, split = ("training", TRAIN) if "_train_" in stem else ("validation", TEST)
            files = {"rgb": root / "images" / folder / f"{stem}.jpg"}
            if label in kept:
                parts.append(pictures.sample_part(files, read, ids=stem, labels=label, split=split))
                used[files["rgb"]] = "view rgb"
            else:
                skipped.append(f'{stem}: the category "{label}" is left out.')
        rows = Tally(
            "row",
            str(root),
            sum(bool(line.strip()) for line in lines),
            {SAMPLE: len(parts)},
            {_LEFT: len(skipped)},
        )
        for file in files_under(root / "images"):
            if file.stem not in labels:
                unused[file] = f"not in {_CATEGORIES}"
                skipped += [f"{file.stem}: not in {_CATEGORIES}."] * (file.suffix == ".jpg")
            elif labels[file.stem] not in kept:
                unused[file] = _LEFT
        return Plan(
            specs, parts, skipped=tuple(skipped), used_files=used, unused_files=unused, tallies=(rows,)
        )


def _root(path: Path) -> Path:
    return inner if (inner := path / "ADEChallengeData2016").is_dir() else path
