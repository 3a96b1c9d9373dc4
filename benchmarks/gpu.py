"""Fine-tuning two ResNet-50s at 224 pixels on a GPU, against the literal RGB-D loop and an expert's.

python -m benchmarks.gpu [--batch-sizes 32 128]

It needs no network and no data: the weights are random and the images are generated.
"""

import argparse
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.transforms import functional

import fusion_engine as fe
from benchmarks.common import print_table, seconds
from benchmarks.literal import literal_loss
from benchmarks.pairwise import pairwise_dempster
from fusion_engine.components.importing import import_data
from fusion_engine.data.dataset import Dataset

CLASSES, EPOCHS = 10, 4


def write_sample(folder: Path, number: int) -> None:
    """Write a generated 640x480 JPEG and 16-bit PNG, about as hard to decode as a Kinect's."""
    random = np.random.default_rng(number)
    coarse = Image.fromarray(random.integers(20, 235, (30, 40, 3), np.uint8))
    colour = np.asarray(coarse.resize((640, 480))) + random.integers(0, 8, (480, 640, 3), np.uint8)
    stem = folder / str(number % CLASSES) / str(number)
    stem.parent.mkdir(exist_ok=True)
    Image.fromarray(colour).save(f"{stem}_rgb.jpg", quality=90)
    Image.fromarray(colour[..., 0].astype(np.uint16) // 4 * 40 + 500).save(
        f"{stem}_depth.png", compress_level=1
    )


class Files(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("*/*_rgb.jpg"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, int]:
        path = self.paths[index]
        top, left = torch.randint(33, (2,)).tolist()
        colour, depth = (
            functional.to_tensor(
                image.resize((256, 256), Image.BILINEAR).crop((left, top, left + 224, top + 224))
            )
            for image in (
                Image.open(path),
                Image.open(str(path).replace("rgb.jpg", "depth.png")).convert("F"),
            )
        )
        return (colour - 0.45) / 0.23, (depth / 5000).expand(3, -1, -1), int(path.parent.name)


def literal_rate(folder: Path, batch_size: int) -> float:
    backbones = nn.ModuleList(torchvision.models.resnet50() for _ in range(2))
    for backbone in backbones:
        backbone.fc = nn.Identity()
    heads = nn.ModuleList(nn.Sequential(nn.Linear(w, CLASSES), nn.Softplus()) for w in (2048, 2048, 4096))
    optimiser = torch.optim.Adam(nn.ModuleList([backbones, heads]).cuda().parameters(), lr=3e-4)
    workers = max(1, len(os.sched_getaffinity(0)) - 2)
    loader = DataLoader(
        Files(folder), batch_size, True, num_workers=workers, pin_memory=True, persistent_workers=True
    )

    def epoch() -> None:
        for *images, truth in loader:
            features = [backbone(x.cuda()) for backbone, x in zip(backbones, images, strict=True)]
            opinions = [
                head(x) + 1 for head, x in zip(heads, [*features, torch.cat(features, 1)], strict=True)
            ]
            opinions.append(pairwise_dempster(opinions))
            loss = torch.stack([literal_loss(a, truth.cuda(), 0.1) for a in opinions]).sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        torch.cuda.synchronize()

    epoch()
    return len(loader.dataset) / seconds(epoch)


def expert_rate(samples: int, batch_size: int) -> tuple[float, float]:
    """Compiled, in bfloat16 and channels-last, with fused AdamW, cross-entropy, and the data on the GPU."""
    backbones = nn.ModuleList(timm.create_model("resnet50", num_classes=0) for _ in range(2))
    head = nn.Linear(4096, CLASSES)
    model = nn.ModuleList([backbones, head]).to("cuda", memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    shape, truth = (batch_size, 3, 224, 224), torch.randint(CLASSES, (batch_size,), device="cuda")
    images = [torch.randn(shape, device="cuda").to(memory_format=torch.channels_last) for _ in backbones]

    @torch.compile
    def loss(images: list[Tensor], truth: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            features = [backbone(x) for backbone, x in zip(backbones, images, strict=True)]
            return nn.functional.cross_entropy(head(torch.cat(features, 1)), truth)

    def epoch() -> None:
        for _ in range(samples // batch_size):
            loss(images, truth).backward()
            optimiser.step()
            optimiser.zero_grad()
        torch.cuda.synchronize()

    first_s, epoch_s = seconds(epoch), seconds(epoch)
    return samples // batch_size * batch_size / epoch_s, first_s - epoch_s


def engine_rate(store: Dataset, batch_size: int, **train: object) -> tuple[float, float]:
    """Return samples a second after the first epoch, validation included, and the start-up seconds."""
    launched: dict[int, float] = {}

    def progress(task: str, done: int, total: int) -> None:
        if task == "Training":
            launched[done] = time.perf_counter()

    resnet = {"name": "timm", "model": "resnet50", "pretrained": False}
    model = fe.FusionClassifier(
        encoders={"colour": resnet, "depth": resnet},
        train={"epochs": EPOCHS, "batch_size": batch_size, **train},
        validation=0.02,
        random_state=0,
    )
    begun = time.perf_counter()
    model.fit(store, progress=progress)
    # Python runs ahead of the GPU, and waits for it only before an epoch's first step.
    steps = len(launched) // EPOCHS
    second, last = launched[steps + 1], launched[(EPOCHS - 1) * steps + 1]
    epoch_s = (last - second) / (EPOCHS - 2)
    # Batches are trimmed to one size, so an epoch leaves some rows out.
    samples = (len(store) - model.summary_["validation"]["samples"]) // steps * steps
    return samples / epoch_s, second - begun - epoch_s


def rows(files: Path, store: Dataset, size: int) -> Iterator[tuple[object, ...]]:
    torch.compiler.reset()
    literal, (expert, compiling_s) = literal_rate(files, size), expert_rate(len(store), size)

    def row(name: str, rate: float, start_s: float) -> tuple[object, ...]:
        return size, name, f"{rate:.0f}", f"{rate / literal:.1f}", f"{rate / expert:.2f}", f"{start_s:.0f}"

    yield row("Literal loop", literal, 0)
    yield row("Expert loop", expert, compiling_s)
    for name, train, resident_bytes in (
        ("Streamed and compiled, as a long training is", {"compile": True}, 0),
        ("Streamed", {}, 0),
        ("Data already on the GPU", {}, 1 << 40),
        ("Streamed, without a CUDA graph", {"cuda_graph": False}, 0),
    ):
        with patch("fusion_engine.data.batches.RESIDENT_BYTES", resident_bytes):
            yield row(name, *engine_rate(store, size, **train))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=4096)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[32, 128])
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        files, path = Path(scratch, "files"), Path(scratch, "store.zarr")
        files.mkdir()
        with ThreadPoolExecutor() as pool:
            list(pool.map(write_sample, [files] * options.samples, range(options.samples)))
        reader = fe.create("reader", "image_folder", pattern=r"_(?P<view>rgb|depth)\.")
        import_s = seconds(lambda: import_data(files, path, reader))
        print(f"{torch.cuda.get_device_name()}; the import took {import_s:.1f} s\n")
        header = ["Batch", "", "Samples a second", "Against literal", "Against expert", "Start-up, s"]
        store = fe.open_store(path)
        print_table(header, (row for size in options.batch_sizes for row in rows(files, store, size)))


if __name__ == "__main__":
    main()
