"""How a fit or a prediction runs, as against what it learns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from fusion_engine.basics.progress import Progress, silent


@dataclass(frozen=True)
class Job:
    """`checkpoint` and `cache` are folders."""

    device: torch.device
    seed: int
    progress: Progress = silent
    checkpoint: Path | None = None
    cache: Path | None = None


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch inside the block, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_torch(seed, device)
        yield


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed % 2**63)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed % 2**63)
