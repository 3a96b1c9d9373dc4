"""One optimiser step, which a GPU can replay as a CUDA graph."""

import gc
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from fusion_engine.basics.errors import SettingsError
from fusion_engine.data.batches import Batch
from fusion_engine.training import ranks
from fusion_engine.training.normalising import ENOUGH_ROWS, SharedStatistics
from fusion_engine.training.objective import Objective

_STEPS_BEFORE_CAPTURE = 3
_KNOWN_PACKAGES = {"fusion_engine", "fusion_engine_plugins", "torch", "torchvision", "timm", "mambapy"}


def replays_safely(objective: Objective) -> bool:
    """Tell whether a step runs only known code. A graph would freeze any choice that Python makes in it."""
    settings = objective.settings
    parts = [
        *objective.modules(),
        settings.rule,
        settings.loss,
        settings.divergence,
        *objective.view_divergences,
    ]
    return {type(part).__module__.partition(".")[0] for part in parts} <= _KNOWN_PACKAGES


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """torch keeps one for the whole process, on whichever GPU captured first."""
    return torch.cuda.Stream(device)


class Stepper:
    """Trains `objective` a batch at a time, without ever waiting for the device."""

    def __init__(self, objective: Objective, device: torch.device) -> None:
        train = objective.settings.train
        on_gpu, alone = device.type == "cuda", ranks.shard()[1] == 1
        self.lr, self.strength, self.progress = (torch.zeros((), device=device) for _ in range(3))
        self.optimiser = torch.optim.AdamW(
            [parameter for parameter in objective.parameters() if parameter.requires_grad],
            lr=self.lr,
            weight_decay=train.weight_decay,
            fused=True,
            capturable=on_gpu,
        )
        is_known = replays_safely(objective)
        self.objective: Callable[[Batch, Tensor, Tensor], Tensor] = objective
        self.statistics = None
        if not alone:
            # Known code leaves the same layers unused in each step. Other code is searched every time.
            unused: dict[str, Any] = {"static_graph" if is_known else "find_unused_parameters": True}
            self.objective = DistributedDataParallel(objective, **unused)
            self.statistics = SharedStatistics(objective)
        replay = is_known if train.cuda_graph is None else train.cuda_graph
        self.eager_steps_left = _STEPS_BEFORE_CAPTURE if on_gpu and alone and replay else -1
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch, lr: float, strength: float, progress: float) -> Tensor:
        """Return the batch's loss, which is valid until the next call."""
        self.optimiser.param_groups[0]["lr"] = self.lr.fill_(lr)
        self.strength.fill_(strength)
        self.progress.fill_(progress)
        if self.eager_steps_left:
            self.eager_steps_left -= 1
            return self._step(batch)
        if self.graph is None:
            self._capture(batch)
        assert self.graph is not None
        torch._foreach_copy_(self.batch.tensors(), batch.tensors())
        self.graph.replay()
        return self.loss

    def _step(self, batch: Batch) -> Tensor:
        with self.statistics.used() if self.statistics and len(batch) < ENOUGH_ROWS else nullcontext():
            loss = self.objective(batch, self.strength, self.progress)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.detach()

    def _capture(self, batch: Batch) -> None:
        *inputs, present, rows = (tensor.clone() for tensor in batch.tensors())
        self.batch = Batch(inputs, present, rows)
        self.graph = torch.cuda.CUDAGraph()
        gc.collect()  # An earlier fit's graph, collected in the middle of this capture, would abort it.
        stream = _capture_stream(self.lr.device)
        try:
            # Reader threads go on pinning memory meanwhile, which a global capture would forbid.
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.loss = self._step(self.batch)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise SettingsError(
                "The training step can't be replayed as a CUDA graph, probably because a component reads a "
                f"tensor's value. Set train.cuda_graph to false. ({str(error).splitlines()[0]})",
                ("train", "cuda_graph"),
            ) from error
