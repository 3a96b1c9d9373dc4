"""One job across the processes that torchrun starts. Without torchrun, all of this does nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed

from fusion_engine.basics.errors import FusionError, SettingsError
from fusion_engine.training.exactness import exact_float32

Value = TypeVar("Value")


def choose_device(name: str) -> torch.device:
    """Return the device that a setting names; under torchrun, each rank's own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    own, beside = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    try:
        device = torch.device(f"cuda:{own}" if name == "cuda" else name)
    except RuntimeError as error:
        raise SettingsError(
            f'Unknown device "{name}". Use auto, cpu, cuda or cuda:N.', ("device",)
        ) from error
    # A script that made the process group itself has also shared out the GPUs.
    if device.type == "cuda" and beside > 1 and device.index != own and not distributed.is_initialized():
        raise SettingsError(
            f'The device "{name}" would put all {beside} ranks of this machine on one GPU. Use cuda, which '
            "gives each its own, and choose among the GPUs with CUDA_VISIBLE_DEVICES.",
            ("device",),
        )
    if device.type != "cpu" and (device.type != "cuda" or device.index >= torch.cuda.device_count()):
        gpus = torch.cuda.device_count()
        advice = f"Start at most {gpus} ranks on this machine." if gpus and beside > 1 else "Use cpu."
        raise SettingsError(
            f'There is no device "{device}": torch sees {gpus} CUDA GPUs. {advice}', ("device",)
        )
    return device


@contextmanager
def placed(module: torch.nn.Module, device: torch.device) -> Iterator[None]:
    """Run a module on `device` in the block. At rest it is on the CPU, so that it loads anywhere."""
    if device.type == "cpu":
        yield
        return
    try:
        with torch.cuda.device(device), exact_float32():
            module.to(device)
            yield
    except torch.OutOfMemoryError as error:
        raise FusionError(
            f"{device} ran out of memory. Lower train.batch_size or the encoders' size, freeze them, "
            "or share the batch between GPUs with torchrun."
        ) from error
    finally:
        module.cpu()


@contextmanager
def joined(device: str = "auto") -> Iterator[None]:
    """Be part of torchrun's process group for the length of the block."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or distributed.is_initialized():
        yield
        return
    if on_gpu := (chosen := choose_device(device)).type == "cuda":
        torch.cuda.set_device(chosen)
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def shard() -> tuple[int, int]:
    """Return this rank's number, and the number of ranks."""
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def is_first() -> bool:
    """Tell whether this is the rank that writes and prints."""
    return shard()[0] == 0


def own_rows(count: int) -> np.ndarray:
    """Return this rank's stretch of `count` rows. `concatenated` joins the ranks' results."""
    rank, ranks = shard()
    return np.array_split(np.arange(count), ranks)[rank]


def from_all(value: Value) -> list[Value]:
    """Return every rank's value, in rank order."""
    values: list[Any] = [value] * shard()[1]
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def concatenated(batches: list[list[torch.Tensor]]) -> list[torch.Tensor]:
    """Join the tensors that every rank made from each batch of its `own_rows`, in row order."""
    everyones = [batch for rank in from_all(batches) for batch in rank]
    return [torch.cat(column) for column in zip(*everyones, strict=True)]


def from_first(value: Value) -> Value:
    """Return the first rank's value."""
    values = [value]
    if shard()[1] > 1:
        distributed.broadcast_object_list(values)
    return values[0]


@torch.no_grad()
def share(tensors: Iterable[torch.Tensor]) -> None:
    """Give these tensors the first rank's values."""
    for tensor in tensors if shard()[1] > 1 else ():
        shared = tensor.contiguous()
        distributed.broadcast(shared, 0)
        tensor.copy_(shared)
