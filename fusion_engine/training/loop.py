"""The one training loop."""

from collections.abc import Callable
from contextlib import ExitStack
from math import isfinite, sqrt
from typing import Any

import numpy as np
import torch

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components import Examples
from fusion_engine.components.job import seed_torch, seeded
from fusion_engine.data.batches import Batches, batch_size_for, sample_rows
from fusion_engine.data.crops import centre_crop
from fusion_engine.training import ranks
from fusion_engine.training.checkpoints import TrainingState
from fusion_engine.training.network import EvidenceNetwork
from fusion_engine.training.schedule import Schedule
from fusion_engine.training.stepping import Stepper


def train(
    network: EvidenceNetwork,
    examples: Examples,
    validation: Examples | None = None,
    *,
    stage: str = "Training",
    until: float = 1.0,
) -> tuple[list[dict[str, Any]], float]:
    """Train `network` in place, and leave it in eval mode with the weights that validation chose.

    Return a record of each epoch, and the share of the schedule after which those weights stood.
    stage: names the progress bar and the checkpoint file. until: the share of the schedule to run.
    """
    settings, job = network.settings, examples.job
    network.to(job.device)
    schedule = Schedule.for_data(settings.train, network.specs, len(examples.targets), until)
    epochs, batches = schedule.last_epoch, examples.batches(network.prepare)
    own_size = max(1, schedule.batch_size // ranks.shard()[1])
    path = job.checkpoint / f"{stage}.safetensors" if job.checkpoint else None
    with seeded(job.seed, job.device), torch.enable_grad(), ExitStack() as at_end:
        _adapt(network, examples)
        step = Stepper(network, examples, own_size, epochs * schedule.steps, schedule.haste)
        at_end.callback(step.close)
        validate = _validator(network, validation, job.device) if validation else dict
        state = TrainingState.restore(path, network, step.optimiser) if path else TrainingState()
        while (epoch := len(state.history)) < epochs and not _stalled(state, schedule):
            # Each epoch has a seed of its own, so a resumed run repeats an unbroken one.
            order_seed = job.seed * 100_003 + epoch
            seed_torch(order_seed * 1009 + ranks.shard()[0], job.device)
            network.train()
            total = torch.zeros((), dtype=torch.float64, device=job.device)
            shuffled = batches.shuffled(own_size, schedule.steps, order_seed, ranks.shard())
            for index, batch in enumerate(shuffled, epoch * schedule.steps):
                total += step(batch, schedule.lr(index), schedule.strength(index), schedule.done(index))
                job.progress(stage, index + 1, epochs * schedule.steps)
            loss = float(np.mean(ranks.from_all(total.item()))) / schedule.steps
            if not isfinite(loss):
                message = (
                    f"The loss became {loss} in epoch {epoch + 1}. Lower train.lr, or check the plugins."
                )
                raise SettingsError(message, ("train", "lr"))
            ranks.share(network.buffers())  # Each has updated batch statistics from its own rows.
            scores = validate()
            state.history.append({"epoch": epoch + 1, "loss": loss, **scores})
            if validation is None or _as_good_as_any(state.history, len(validation.targets)):
                state.keep(network)
            if path:
                state.save(path, network, step.optimiser)
    job.progress(stage, epochs * schedule.steps, epochs * schedule.steps)
    network.load_state_dict(state.kept)
    network.zero_grad()
    network.eval()
    return state.history, state.kept_epoch / schedule.epochs


@torch.no_grad()
def _adapt(network: EvidenceNetwork, examples: Examples) -> None:
    job = examples.job
    for index, (encoder, view) in enumerate(zip(network.encoders, examples.views, strict=True)):
        rows = sample_rows([view], np.flatnonzero(view.present), job.seed)
        if len(rows):
            values = examples.fill(index, Batches([view], job.device).load(rows).inputs[0])
            values = centre_crop(values, network.settings.train.crop) if view.spec.is_image else values
            encoder.adapt(values, torch.from_numpy(examples.targets[rows]).to(job.device))


def _validator(
    network: EvidenceNetwork, examples: Examples, device: torch.device
) -> Callable[[], dict[str, float]]:
    """Return a function that scores the network as it then is, each rank on its own rows."""
    own = examples.take(ranks.own_rows(len(examples.targets)))
    targets = torch.from_numpy(own.targets).to(device)
    batches = own.batches(network.prepare)

    @torch.no_grad()
    def validate() -> dict[str, float]:
        network.eval()
        sums = torch.zeros(2, device=device)
        for batch in batches.again(batch_size_for(own.views)):
            fused = network.settings.rule(
                network.opinions(network.encode(batch.inputs)).voices(batch.present)
            )
            scores, truth = fused.log_concentration, targets[batch.rows]
            sums[0] += torch.nn.functional.cross_entropy(scores, truth, reduction="sum")
            sums[1] += (scores.argmax(-1) == truth).sum()
        loss, accuracy = np.sum(ranks.from_all(sums.tolist()), 0) / len(examples.targets)
        return {"validation_loss": float(loss), "validation_accuracy": float(accuracy)}

    return validate


def _as_good_as_any(history: list[dict[str, Any]], samples: int) -> bool:
    """Tell whether the last epoch is within a standard error of the best, which may just be lucky."""
    best = max(record["validation_accuracy"] for record in history)
    return history[-1]["validation_accuracy"] >= best - sqrt((best * (1 - best) + 1 / samples) / samples)


def _stalled(state: TrainingState, schedule: Schedule) -> bool:
    """Tell whether neither validation accuracy nor loss has improved for `patience` epochs."""
    patience = schedule.settings.patience
    if patience is None or len(state.history) <= schedule.surely or "validation_loss" not in state.history[0]:
        return False
    best_loss = min(state.history, key=lambda record: record["validation_loss"])["epoch"]
    best_accuracy = max(state.history, key=lambda record: record["validation_accuracy"])["epoch"]
    return len(state.history) - max(best_loss, best_accuracy) >= patience
