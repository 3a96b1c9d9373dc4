"""Keeps a GPU's float32 exact and repeatable, whatever the caller has asked of torch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import backends


@contextmanager
def exact_float32() -> Iterator[None]:
    """Rule out TF32, in which kernels' solves and series' features would differ from a CPU's and an export's.

    It uses `fp32_precision` alone, since the older `allow_tf32` can't be read once a caller has used that.
    """
    cudnn: Any = backends.cudnn
    with ExitStack() as undo:
        # A level that isn't set reads as the one above it, so each is noted while those are unset.
        for level in (backends, cudnn, backends.cuda.matmul):
            undo.enter_context(switched(level, "fp32_precision", "none"))
        undo.enter_context(switched(cudnn, "fp32_precision", "ieee"))  # Despite its name, for all of CUDA.
        # Once set, these two can't be given their default again.
        for layer in (cudnn.conv, cudnn.rnn):
            if layer.fp32_precision != "ieee":
                undo.enter_context(switched(layer, "fp32_precision", "ieee"))
        with switched(cudnn, "benchmark", False), switched(cudnn, "deterministic", True):
            yield


@contextmanager
def readable_tf32() -> Iterator[None]:
    """Let `torch.export` read `allow_tf32`, which raises where a caller's `fp32_precision` contradicts it."""
    cudnn: Any = backends.cudnn
    with ExitStack() as undo:
        try:
            _ = cudnn.allow_tf32
        except RuntimeError:
            for layer in (cudnn.conv, cudnn.rnn):
                undo.enter_context(switched(layer, "fp32_precision", "tf32"))
            cudnn.allow_tf32 = True
        yield


@contextmanager
def switched(backend: object, option: str, value: object) -> Iterator[None]:
    """Give one of torch's global options this value in the block."""
    before = getattr(backend, option)
    setattr(backend, option, value)
    try:
        yield
    finally:
        setattr(backend, option, before)
