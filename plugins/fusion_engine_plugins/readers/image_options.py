"""How the pixels of users' own image files are read, and what the files decide of that."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator

from fusion_engine.basics.errors import DataError, unknown
from fusion_engine_plugins.readers import image_kinds
from fusion_engine_plugins.readers.pictures import ImageKind, PictureReader
from fusion_engine_plugins.readers.tones import Background, DepthUnit, Tones


class ImageOptions(PictureReader):
    kinds: dict[str, ImageKind] = Field({}, description="A view's kind; by default what its files hold.")
    background: Background = Field(
        "auto",
        description='What shows through transparent pixels. "auto" is white, or black or grey for an image '
        'that white would hide; "none" drops the transparency.',
    )
    grey_range: dict[str, tuple[float, float]] = Field(
        {}, description="For a view of 16-bit or floating-point grey, the values that are black and white."
    )
    depth_unit: DepthUnit | None = Field(
        None, description="Of floating-point depth; by default metres, unless only millimetres fit."
    )

    @field_validator("grey_range")
    @classmethod
    def _check_ranges(cls, ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        if any(low >= high for low, high in ranges.values()):
            raise ValueError("Give the lower value first, as in {image: [-20, 100]}.")
        return ranges

    def settled(
        self, files: Mapping[str, list[Path]], root: Path, is_recorded: bool
    ) -> tuple[Self, list[str]]:
        """Return this reader with the options that each view's files below `root` decide, and notes."""
        if not is_recorded:
            self.refuse_unknown_views(files, "kinds", "grey_range")
        kinds, ranges, unit, notes = dict(self.kinds), dict(self.grey_range), self.depth_unit, []
        for view, found in files.items():
            is_stated = view in kinds or view in ranges
            kind = kinds.get(view) or image_kinds.usual_kind(found)
            name = f"{view} {root.name} {os.path.relpath(found[0], root)}"
            if (
                view not in kinds
                and kind == "depth"
                and (view in ranges or not image_kinds.is_depth(found, name))
            ):
                kind, is_stated = "grey", True
            kinds[view] = kind
            if kind == "depth":
                unit = unit or ("mm" if image_kinds.holds_millimetres(found) else None)
            elif is_stated and view not in ranges and (ends := image_kinds.grey_range(found)):
                ranges[view] = ends
                notes.append(
                    f'View "{view}" is stored in 256 levels from {ends[0]:.6g} to {ends[1]:.6g}. The option '
                    "grey_range gives other ends, and kinds can make it depth."
                )
        return self.model_copy(update={"kinds": kinds, "grey_range": ranges, "depth_unit": unit}), notes

    def refuse_unknown_views(self, views: Collection[str], *options: str) -> None:
        for option in options:
            for view in (view for view in getattr(self, option) if view not in views):
                raise DataError(f"{option}: {unknown('view', view, views)}")

    def found_options(self) -> dict[str, Any]:
        """Return what `settled` chose, for the store to record."""
        return self.model_dump(mode="json", include={"kinds", "grey_range", "depth_unit"})

    def tones(self, view: str) -> Tones:
        return Tones(self.background, self.grey_range.get(view), self.depth_unit)
