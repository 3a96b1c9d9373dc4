"""Runs a training step's encoders: on a GPU the backbones side by side, and compiled where that repays."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch import Tensor

from fusion_engine.basics.errors import FusionWarning
from fusion_engine.training.exactness import switched
from fusion_engine.training.network import EvidenceNetwork

# Compiling two ResNet-50s takes about a minute, and then saves a quarter of their time on a fast GPU.
IMAGES_TO_REPAY_COMPILING = 800_000
_MOST_COMPILED = 128


@cache
def stream_for(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """Return the same stream for every fit, since cuBLAS keeps a workspace for each that it has seen."""
    return torch.cuda.Stream(device)


class Encoding:
    """Gives the features of a batch's prepared inputs. A sample's images share one random crop.

    streams: by a view's number, the stream on which it runs beside the others.
    """

    def __init__(
        self,
        network: EvidenceNetwork,
        streams: dict[int, torch.cuda.Stream] | None = None,
        compiled: bool = False,
    ) -> None:
        self.network, self.streams = network, streams or {}
        self.in_turn = tuple(v for v in range(len(network.specs)) if v not in self.streams)
        self.compiled: Callable[..., list[Tensor]] | None = (
            torch.compile(network.encode, dynamic=False) if compiled else None
        )

    def __call__(self, prepared: list[Tensor]) -> list[Tensor]:
        device, features = prepared[0].device, {}
        has_images = any(spec.is_image for spec in self.network.specs)
        places = torch.rand(len(prepared[0]), 2, device=device) if has_images else None
        # The backward pass runs each operation on its forward stream, and joins them when it ends.
        for v, stream in self.streams.items():
            stream.wait_stream(torch.cuda.current_stream(device))
            with torch.cuda.stream(stream):
                (features[v],) = self._encode(prepared, places, (v,))
        if self.in_turn:
            features.update(zip(self.in_turn, self._encode(prepared, places, self.in_turn), strict=True))
        for v, stream in self.streams.items():
            torch.cuda.current_stream(device).wait_stream(stream)
            # Memory returns to the stream that made it, which may then reuse it while this one still reads.
            features[v] = features[v].clone()
        return [features[v] for v in range(len(prepared))]

    def algorithms(self) -> AbstractContextManager[None]:
        """Compiled kernels are chosen by their timing and may not repeat, so cuDNN's needn't either."""
        if self.compiled is None:
            return nullcontext()
        return switched(torch.backends.cudnn, "deterministic", False)

    def stop_compiling(self, error: Exception) -> None:
        cause = " ".join(str(error).split())[:200]
        message = f"The encoders could not be compiled, and train more slowly. ({cause})"
        warnings.warn(message, FusionWarning, stacklevel=2)
        self.compiled = None

    def _encode(self, prepared: list[Tensor], places: Tensor | None, views: tuple[int, ...]) -> list[Tensor]:
        if self.compiled is not None:
            try:
                # Each view of each model takes an entry. The backward pass must fail here, if it will.
                with (
                    torch._dynamo.config.patch(recompile_limit=_MOST_COMPILED),
                    torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
                ):
                    return self.compiled(prepared, places, views)
            except torch._dynamo.exc.TorchDynamoException as error:  # such as no C compiler, or too old a GPU
                self.stop_compiling(error)
        return self.network.encode(prepared, places, views)
