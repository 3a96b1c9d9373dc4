"""What the readers of images share: decoding, resizing, and a part for one sample's files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pydantic import Field

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine.basics.kinds import VIEW_KINDS
from fusion_engine.basics.resizing import resized
from fusion_engine.components import Reader
from fusion_engine.data.plan import Part, Rows
from fusion_engine.data.sources import signature
from fusion_engine.data.views import ViewSpec
from fusion_engine_plugins.readers.tones import (
    MOST_MM,
    DepthUnit,
    Tones,
    as_grey,
    flattened,
    is_deep,
    share_lost_as_depth,
)

ImageKind = Literal["colour", "grey", "depth"]
MAX_PIXELS = 80_000_000
_PLAIN = Tones()
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP", "GIF")
SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".pgm",
    ".ppm",
    ".pbm",
    ".pnm",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".gif",
}


class PictureReader(Reader):
    """A reader that stores images as squares of one size."""

    size: int = Field(256, ge=8, le=4096, description="Side of the stored images, in pixels.")

    def image_spec(self, name: str, kind: ImageKind) -> ViewSpec:
        shape = (self.size, self.size, 3) if kind == "colour" else (self.size, self.size)
        return ViewSpec(name=name, kind=kind, shape=shape, dtype=str(VIEW_KINDS[kind].dtype))

    def rgbd_specs(self) -> list[ViewSpec]:
        return [self.image_spec("rgb", "colour"), self.image_spec("depth", "depth")]


@contextmanager
def opened(source: Path | bytes, name: object = None) -> Iterator[Image.Image]:
    """Open an image, having read only its header. Whatever is wrong with it is a `DataError`."""
    name = name or source
    try:
        with Image.open(BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except DataError:
        raise
    except Image.DecompressionBombError as error:
        raise DataError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = (
            "it is no image, or its header is damaged" if isinstance(error, UnidentifiedImageError) else error
        )
        raise DataError(f"{name} can't be decoded: {cause}. Replace the file.") from error


def kind_of(image: Image.Image) -> ImageKind:
    if is_deep(image):
        return "depth"
    return "grey" if image.mode in ("1", "L", "LA") else "colour"


def decode(
    source: Path | bytes, spec: ViewSpec, name: object = None, least: float = 1.0, tones: Tones = _PLAIN
) -> np.ndarray:
    """Return an image file as one row of the view `spec`.

    A JPEG is halved while it is decoded, which is nearly free, down to `least` times the stored size.
    """
    with opened(source, name) as image:
        if is_deep(image) != (spec.kind == "depth") and not (is_deep(image) and tones.grey_range):
            raise _of_another_kind(name or source, kind_of(image), spec)
        image.draft(None, (round(least * spec.shape[1]), round(least * spec.shape[0])))
        ImageOps.exif_transpose(image, in_place=True)
        if spec.kind != "depth":
            return resized(in_8_bits(image, tones), spec.kind, spec.shape)
        pixels = resized(image, "depth", spec.shape)
        unit: DepthUnit = "m" if image.mode == "F" else "mm"
        if pixels.dtype != np.uint16 and not tones.depth_unit and share_lost_as_depth(pixels, unit) > 0.5:
            raise AmbiguousError(
                f"Most values of {name or source} lie outside the 0 to 65 m that a depth view holds.",
                {
                    "if they are no depth": {f"kinds.{spec.name}": "grey"},
                    "if they are millimetres": {"depth_unit": "mm"},
                    "if they mean no reading": {"depth_unit": "m"},
                },
            )
        return to_millimetres(pixels, 1000 if image.mode == "F" and tones.depth_unit != "mm" else 1)


def _of_another_kind(name: object, kind: ImageKind, spec: ViewSpec) -> DataError:
    bits = "more than 8 bits" if kind == "depth" else "8 bits"
    cause = f'{name} has {bits}, but view "{spec.name}" holds {spec.kind}.'
    if spec.name == "depth":
        return DataError(f"{cause} Replace the file.")
    return AmbiguousError(
        f"{cause} Where one is a depth image, give it a view of its own with the reader's `pattern`.",
        {"if all are pictures": {f"kinds.{spec.name}": spec.kind if kind == "depth" else kind}},
    )


def in_8_bits(image: Image.Image, tones: Tones) -> Image.Image:
    if is_deep(image) and tones.grey_range:
        return as_grey(image, tones.grey_range)
    return flattened(image, tones.background)


def to_millimetres(depth: np.ndarray, scale: float) -> np.ndarray:
    """Return `depth` times `scale` as uint16, with 0 for what is not finite or out of range."""
    if scale == 1 and depth.dtype == np.uint16:
        return depth
    scaled = np.rint(depth * np.float64(scale))
    return np.where((scaled > 0) & (scaled <= MOST_MM), scaled, 0).astype(np.uint16)


def one_row(views: dict[str, np.ndarray], columns: dict[str, Any]) -> Rows:
    """Return one sample. `columns` are fields of `Rows`; those that are None are left out."""
    given: dict[str, Any] = {name: np.array([value]) for name, value in columns.items() if value is not None}
    return Rows({name: values[None] for name, values in views.items()}, **given)


@dataclass(frozen=True, slots=True)
class _Sample:
    files: dict[str, Path]
    read: Callable[[str, Path], dict[str, np.ndarray]]
    columns: dict[str, Any]

    def __call__(self) -> list[Rows]:
        views = {name: row for item in self.files.items() for name, row in self.read(*item).items()}
        return [one_row(views, self.columns)]

    def peek(self) -> list[Rows]:
        return [one_row({}, self.columns)]


def sample_part(
    files: dict[str, Path],
    read: Callable[[str, Path], dict[str, np.ndarray]],
    facts: str = "",
    **columns: Any,
) -> Part:
    """Return a part of one sample. `read(view, file)` gives the row of each view in that file.

    facts: all else that the row depends on.
    """
    sample, paths = _Sample(files, read, columns), tuple(files.values())
    return Part(columns["ids"], 1, sample, signature(paths, columns, facts), paths, sample.peek)


def decoder(
    specs: list[ViewSpec], tones: Mapping[str, Tones] | None = None
) -> Callable[[str, Path], dict[str, np.ndarray]]:
    """Return the `read` for files that each hold one view."""
    by_name = {spec.name: spec for spec in specs}
    return lambda view, file: {view: decode(file, by_name[view], tones=tones[view] if tones else _PLAIN)}
