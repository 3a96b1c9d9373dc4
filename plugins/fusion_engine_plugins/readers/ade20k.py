"""ADE20K's scene categories."""

from collections import Counter
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from fusion_engine.basics.errors import DataError
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine.data.plan import Plan
from fusion_engine.data.views import Window
from fusion_engine_plugins.readers import pictures

_CATEGORIES = "sceneCategories.txt"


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
        for number, line in enumerate((root / _CATEGORIES).read_text("utf-8-sig", "replace").splitlines(), 1):
            if len(words := line.split(maxsplit=1)) == 1:
                raise DataError(
                    f"{root / _CATEGORIES}, line {number}: expected an image's name and its category."
                )
            labels |= {words[0]: words[1].strip()} if words else {}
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
        for stem, label in labels.items():
            folder, split = ("training", TRAIN) if "_train_" in stem else ("validation", TEST)
            files = {"rgb": root / "images" / folder / f"{stem}.jpg"}
            if label in kept:
                parts.append(pictures.sample_part(files, read, ids=stem, labels=label, split=split))
            else:
                skipped.append(f'{stem}: the category "{label}" is left out.')
        unlisted = sorted(file.stem for file in root.glob("images/*/*.jpg") if file.stem not in labels)
        return Plan(
            specs, parts, skipped=(*skipped, *(f"{stem}: not in {_CATEGORIES}." for stem in unlisted))
        )


def _root(path: Path) -> Path:
    return inner if (inner := path / "ADEChallengeData2016").is_dir() else path
