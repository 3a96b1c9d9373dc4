"""One optimiser step, which a GPU can replay as a CUDA graph."""

import gc
from collections.abc import Callable
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components import Examples
from fusion_engine.data.batches import Batch
from fusion_engine.training import ranks
from fusion_engine.training.encoding import IMAGES_TO_REPAY_COMPILING, Encoding, stream_for
from fusion_engine.training.gradients import SharedGradients
from fusion_engine.training.network import EvidenceNetwork
from fusion_engine.training.normalising import ENOUGH_ROWS, SharedStatistics
from fusion_engine.training.objective import Objective

_STEPS_BEFORE_CAPTURE = 3
_KNOWN_PACKAGES = {"fusion_engine", "fusion_engine_plugins", "torch", "torchvision", "timm", "mambapy"}


def replays_safely(network: EvidenceNetwork) -> bool:
    """Tell whether a step runs only known code. A graph would freeze any choice that Python makes in it."""
    settings = network.settings
    divergences = [branch.divergence for branch in network.branches if branch.divergence]
    parts = [*network.modules(), settings.rule, settings.loss, settings.divergence, *divergences]
    return {type(part).__module__.partition(".")[0] for part in parts} <= _KNOWN_PACKAGES


def _groups(network: EvidenceNetwork, parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
    """Part the image encoders' parameters from the rest. They keep their order, which checkpoints go by."""
    pairs = zip(network.specs, network.encoders, strict=True)
    of_backbones = {
        parameter for spec, encoder in pairs if spec.is_image for parameter in encoder.parameters()
    }
    runs = groupby(parameters, of_backbones.__contains__)
    return [{"params": list(run), "in_backbone": in_backbone} for in_backbone, run in runs]


class Stepper:
    """Trains `network` for `steps` batches of `size` rows on this rank, without waiting for the device.

    A graph holds nothing that ranks exchange. So beside other ranks it ends with the backward pass.
    haste: as in `Schedule`.
    """

    def __init__(
        self, network: EvidenceNetwork, examples: Examples, size: int, steps: int, haste: float
    ) -> None:
        train, device = network.settings.train, examples.job.device
        on_gpu, alone = device.type == "cuda", ranks.shard()[1] == 1
        self.lr, self.hasty_lr, self.strength, self.progress = (
            torch.zeros((), device=device) for _ in range(4)
        )
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.haste, groups = haste, _groups(network, self.parameters)
        self.optimiser = torch.optim.AdamW(
            groups, lr=self.lr, weight_decay=train.weight_decay, fused=True, capturable=on_gpu
        )
        self.statistics = SharedStatistics([] if alone or size >= ENOUGH_ROWS else network.modules())
        is_known = replays_safely(network)
        wanted = is_known if train.cuda_graph is None else train.cuda_graph
        self.replays = on_gpu and wanted and not self.statistics.forwards
        # Without a graph, Python launches the work too slowly for streams or compiled kernels to gain much.
        images = [v for v, spec in enumerate(network.specs) if spec.is_image and self.replays and is_known]
        streams = {v: stream_for(device, f"view {v}") for v in images if len(images) > 1}
        repays = len(images) * size * steps >= IMAGES_TO_REPAY_COMPILING
        self.encoding = Encoding(network, streams, repays if train.compile is None else train.compile)
        objective = Objective(network, examples, self.encoding)
        self.objective: Callable[[Batch, Tensor, Tensor], Tensor] = objective
        if self.replays:
            ranks.share([*network.parameters(), *network.buffers()])
        elif not alone:
            # Known code leaves the same layers unused in each step. Other code is searched every time.
            unused: dict[str, Any] = {"static_graph" if is_known else "find_unused_parameters": True}
            self.objective = DistributedDataParallel(objective, **unused)
        self.updates_apart = self.replays and not alone
        self.gradients: SharedGradients | None = None
        self.graph: torch.cuda.CUDAGraph | None = None
        self.steps_taken = 0

    def __call__(self, batch: Batch, lr: float, strength: float, progress: float) -> Tensor:
        """Return the batch's loss, which is valid until the next call."""
        self.lr.fill_(lr)
        self.hasty_lr.fill_(self.haste * lr)
        for group in self.optimiser.param_groups:
            group["lr"] = self.lr if group["in_backbone"] else self.hasty_lr
        self.strength.fill_(strength)
        self.progress.fill_(progress)
        self.steps_taken += 1
        if not self.replays:
            return self._step(batch)
        if self.steps_taken == 1:
            # The warm-up reads the graph's own tensors, so that the capture gives no cause to compile again.
            *inputs, present, rows = (tensor.clone() for tensor in batch.tensors())
            self.batch = Batch(inputs, present, rows)
        torch._foreach_copy_(self.batch.tensors(), batch.tensors())
        loss = self._replay() if self.steps_taken > _STEPS_BEFORE_CAPTURE else self._warm_up()
        if self.updates_apart:
            self.gradients = self.gradients or SharedGradients(self.parameters)
            self.gradients.average()
            self.optimiser.step()
            self.gradients.clear()
        return loss

    def close(self) -> None:
        """End the graph now. Ending it frees cuBLAS's workspace, which by then a later one may be using."""
        if self.graph is not None:
            self.graph.reset()

    def _step(self, batch: Batch) -> Tensor:
        with self.encoding.algorithms():
            with self.statistics.used():
                loss = self.objective(batch, self.strength, self.progress)
            loss.backward()
        if not self.updates_apart:
            self.optimiser.step()
            self.optimiser.zero_grad()
        return loss.detach()

    def _warm_up(self) -> Tensor:
        """Step on the stream that will capture, so that nothing is left waiting for another."""
        stream, usual = stream_for(self.lr.device, "capture"), torch.cuda.current_stream(self.lr.device)
        stream.wait_stream(usual)
        try:
            with torch.cuda.stream(stream):
                loss = self._step(self.batch)
        except (AssertionError, RuntimeError) as error:  # Compiled code checks its layouts only as it runs.
            if self.encoding.compiled is None:
                raise
            self.encoding.stop_compiling(error)
        else:
            usual.wait_stream(stream)
            return loss
        torch.cuda.synchronize(self.lr.device)  # The failed step's streams were never joined.
        self.optimiser.zero_grad(set_to_none=False)
        return self._warm_up()

    def _replay(self) -> Tensor:
        if self.graph is None:
            self._capture()
        assert self.graph is not None
        self.graph.replay()
        return self.loss

    def _capture(self) -> None:
        self.graph = torch.cuda.CUDAGraph()
        gc.collect()  # Another graph, collected in the middle of this capture, would abort it.
        # torch's own stream for this is on whichever GPU captured first.
        stream = stream_for(self.lr.device, "capture")
        try:
            # Reader threads go on pinning memory meanwhile, which a global capture would forbid.
            capture = torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local")
            with torch.cuda.stream(stream), capture:  # A failed capture doesn't leave its stream by itself.
                self.loss = self._step(self.batch)
        except RuntimeError as error:
            # Where a backbone stops on a stream of its own, ending the capture fails too.
            for cause in (error, error.__context__):
                if isinstance(cause, torch.OutOfMemoryError):
                    raise cause from None
            raise SettingsError(
                "The training step can't be replayed as a CUDA graph, probably because a component reads a "
                f"tensor's value. Set train.cuda_graph to false. ({str(error).splitlines()[0]})",
                ("train", "cuda_graph"),
            ) from error
