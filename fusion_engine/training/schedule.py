"""How long and how fast to train, where the settings leave it to the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, cos, pi

from fusion_engine.data.views import ViewSpec
from fusion_engine.settings.model import TrainSettings

_WARM_UP = 0.1
# An encoder of raw series learns its filters from nothing, which takes about so many small steps.
_SERIES_STEPS, _SERIES_BATCH = 2400, 64
# Heads start from nothing, and at a backbone's pace their evidence would still be faint at the end.
_BESIDE_BACKBONES = 10.0


@dataclass(frozen=True)
class Schedule:
    """`epochs` of `steps` batches, each of `batch_size` samples over all ranks.

    last_epoch: where the training stops. surely: the epochs that run before `patience` may stop it sooner.
    haste: how many times as fast as the image encoders the other layers learn.
    """

    settings: TrainSettings
    epochs: int
    steps: int
    batch_size: int
    peak_lr: float
    last_epoch: int
    surely: int = 0
    haste: float = 1.0

    @classmethod
    def for_data(
        cls, settings: TrainSettings, specs: Sequence[ViewSpec], rows: int, until: float = 1.0
    ) -> "Schedule":
        """until: the share of the usual epochs to run."""
        batch_size = min(max(rows // 5, 32), 200) if rows < 100_000 else 1024
        surely, has_images = 0, any(spec.is_image for spec in specs)
        if has_images:
            epochs, batch_size, lr = 30, 32, 3e-4
        elif any(len(spec.shape) > 1 for spec in specs):
            batch_size = min(batch_size, max(_SERIES_BATCH, rows // 400))
            epochs, lr = min(max(_SERIES_STEPS * batch_size // rows, 5), 200), 6e-3
            # Scores wander while the learning rate is high, and most of the gain comes as it falls.
            surely = 0 if settings.epochs else 3 * epochs // 4
        else:
            # A line separates most wide data; it is few columns that need their curves learned.
            width = sum(spec.shape[-1] for spec in specs)
            epochs, lr = max(min(max(2400 // width, 10), 60, 1_000_000 // rows), 3), 6e-3
        steps = ceil(rows / (settings.batch_size or batch_size))
        epochs = settings.epochs or epochs
        last_epoch = max(1, round(until * epochs))
        # A backbone's scores wander until the learning rate falls, so a shorter training gets its own fall.
        epochs = last_epoch if has_images else epochs
        haste = _BESIDE_BACKBONES if has_images and not settings.lr else 1.0
        # Batches of one size leave out fewer than `steps` rows an epoch, other ones each time.
        return cls(settings, epochs, steps, rows // steps, settings.lr or lr, last_epoch, surely, haste)

    def done(self, step: int) -> float:
        """The share of the schedule that is done after this step."""
        return (step + 1) / (self.epochs * self.steps)

    def lr(self, step: int) -> float:
        """A short rise, then a cosine down to `lr_decay` of the peak."""
        done, left = self.done(step), self.settings.lr_decay
        return self.peak_lr * min(1, done / _WARM_UP) * (left + (1 - left) * (1 + cos(pi * done)) / 2)

    def strength(self, step: int) -> float:
        """The divergence's weight, which rises from 0."""
        rising = self.settings.ramp * self.epochs * self.steps
        return self.settings.divergence_weight * (min(1, step / rising) if rising else 1)
