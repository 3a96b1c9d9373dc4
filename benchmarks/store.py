"""Shuffled reads against zarr, and .sens import against a plain loop: python -m benchmarks.store"""

import zlib
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import zarr
from PIL import Image

import fusion_engine as fe
from benchmarks.common import data_folder, print_table, side_by_side
from fusion_engine.components.importing import import_data
from fusion_engine_plugins.readers.scannet import sens

FRAMES, BATCH = 1024, 32
SCANS, SCAN_FRAMES, EVERY = 12, 120, 5
COLOUR_SIZE, DEPTH_SIZE = (1296, 968), (640, 480)


def shuffled_reads(folder: Path, photos: list[Image.Image]) -> list[object]:
    frames = np.stack([np.asarray(photo.resize((224, 224))) for photo in photos])
    frames = frames[np.arange(FRAMES) % len(frames)]
    view = fe.write_store(folder / "frames.zarr", {"rgb": frames}).views["rgb"]
    array = zarr.open_array(folder / "frames.zarr/views/rgb", mode="r")
    batches = np.random.default_rng(0).permutation(FRAMES).reshape(-1, BATCH)

    def row_by_row() -> None:
        for rows in batches:
            np.stack([array[row] for row in rows])

    def in_batches() -> None:
        for rows in batches:
            view.read(rows)

    return row(
        "Shuffled 224 x 224 frames; zarr row by row", FRAMES, *side_by_side(row_by_row, in_batches, repeats=5)
    )


def write_scans(folder: Path, photos: list[Image.Image], depths: list[np.ndarray]) -> list[Path]:
    """Write scans of ScanNet's sizes and codings, made of real frames."""
    coded = []
    for photo, depth in zip(photos, depths, strict=True):
        photo.resize(COLOUR_SIZE, Image.Resampling.BICUBIC).save(jpeg := BytesIO(), "JPEG", quality=90)
        coded.append((jpeg.getvalue(), zlib.compress(depth.astype("<u2").tobytes())))
    frames = [(np.eye(4), 0, *coded[number % len(coded)]) for number in range(SCAN_FRAMES)]
    header = sens.Header("benchmark", sens.JPEG, sens.ZLIB, COLOUR_SIZE, DEPTH_SIZE, 1000.0, SCAN_FRAMES)
    folder.mkdir()
    files = [folder / f"scene{scan:04}_00.sens" for scan in range(SCANS)]
    for file in files:
        sens.write_sens(file, header, frames)
    return files


def plain_loop(files: list[Path], every: int) -> None:
    """Decode the frames that the import keeps, and do nothing else: no resizing and no writing."""
    for path in files:
        with path.open("rb") as file:
            for frame in sens.read_frames(file, sens.read_header(file))[::every]:
                file.seek(frame.offset)
                np.asarray(Image.open(BytesIO(file.read(frame.colour_bytes))))
                np.frombuffer(zlib.decompress(file.read(frame.depth_bytes)), "<u2").reshape(DEPTH_SIZE[::-1])


def sens_import(title: str, source: Path, files: list[Path], every: int, folder: Path) -> list[object]:
    def imported() -> None:
        import_data(source, mkdtemp(dir=folder), {"every": every})

    times = side_by_side(lambda: plain_loop(files, every), imported, repeats=5)
    return row(f"{title}; a loop that only decodes", len(files) * SCAN_FRAMES // every, *times)


def row(title: str, frames: int, baseline_s: float, engine_s: float) -> list[object]:
    return [
        title,
        f"{frames / baseline_s:,.0f}",
        f"{frames / engine_s:,.0f}",
        f"{baseline_s / engine_s:.1f}x",
    ]


def main() -> None:
    real = data_folder() / "rgbd/seven_scenes"
    photos = [Image.open(file).convert("RGB") for file in sorted(real.glob("*.color.jpg"))]
    depths = [np.asarray(Image.open(file)) for file in sorted(real.glob("*.depth.png"))]
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        files = write_scans(folder / "scans", photos, depths)
        rows = [
            shuffled_reads(folder, photos),
            sens_import(f"Import of {SCANS} .sens files", folder / "scans", files, EVERY, folder),
            sens_import("Import of one .sens file", files[0], files[:1], 1, folder),
        ]
    print_table(["Work; baseline", "Baseline, frames/s", "Engine, frames/s", "Ratio"], rows)


if __name__ == "__main__":
    main()
