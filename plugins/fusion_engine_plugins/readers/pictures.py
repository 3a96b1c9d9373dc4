"""What the readers of images share: decoding, resizing, and a part for one sample's files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pydantic import Field

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.resizing import resized
from fusion_engine.components import Reader
from fusion_engine.data.plan import Part, Rows
from fusion_engine.data.sources import signature
from fusion_engine.data.views import ViewSpec

ImageKind = Literal["colour", "grey", "depth"]
MAX_PIXELS = 80_000_000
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
        return ViewSpec(name=name, kind=kind, shape=shape, dtype="uint16" if kind == "depth" else "uint8")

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
    if image.mode.startswith(("I", "F")):
        return "depth"
    return "grey" if image.mode in ("1", "L", "LA") else "colour"


def decode(source: Path | bytes, spec: ViewSpec, name: object = None, least: float = 1.0) -> np.ndarray:
    """Return an image file as one row of the view `spec`.

    A JPEG is halved while it is decoded, which is nearly free, down to `least` times the stored size.
    """
    with opened(source, name) as image:
        if (kind_of(image) == "depth") != (spec.kind == "depth"):
            raise DataError(
                f'{name or source} is a {kind_of(image)} image, but view "{spec.name}" holds {spec.kind}. '
                "Depth needs 16 bits and a view of its own; the reader's `pattern` tells views apart."
            )
        image.draft(None, (round(least * spec.shape[1]), round(least * spec.shape[0])))
        ImageOps.exif_transpose(image, in_place=True)
        pixels = resized(image, spec.kind, spec.shape)
        return to_millimetres(pixels, 1000 if image.mode == "F" else 1) if spec.kind == "depth" else pixels


def to_millimetres(depth: np.ndarray, scale: float) -> np.ndarray:
    """Return `depth` times `scale` as uint16, with 0 for what is not finite or out of range."""
    if scale == 1 and depth.dtype == np.uint16:
        return depth
    scaled = np.rint(depth * np.float64(scale))
    return np.where((scaled > 0) & (scaled <= 0xFFFF), scaled, 0).astype(np.uint16)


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


def sample_part(
    files: dict[str, Path], read: Callable[[str, Path], dict[str, np.ndarray]], **columns: Any
) -> Part:
    """Return a part of one sample. `read(view, file)` gives the row of each view in that file."""
    return Part(columns["ids"], 1, _Sample(files, read, columns), signature(files.values(), columns))


def decoder(specs: list[ViewSpec]) -> Callable[[str, Path], dict[str, np.ndarray]]:
    """Return the `read` for files that each hold one view."""
    by_name = {spec.name: spec for spec in specs}
    return lambda view, file: {view: decode(file, by_name[view])}
