"""Ways to spoil test data. Values change as they are read, the same however the rows are batched."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from math import prod
from typing import Any, ClassVar, Literal, NamedTuple
from zlib import crc32

import numpy as np
from pydantic import Field

from fusion_engine.basics.errors import DataError, SettingsError, unknown
from fusion_engine.data.dataset import UNLABELLED, Dataset
from fusion_engine.data.digest import digest
from fusion_engine.data.options import Options
from fusion_engine.data.roles import needs_float64
from fusion_engine.data.sentinels import sentinels_in, without_sentinels
from fusion_engine.data.views import View

_BLOCK_VALUES = 2**14  # random numbers drawn from one seed
_SAMPLE_VALUES = 2**23  # values read to learn a view's spread
Change = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (values, their row numbers) to new values
Changes = Iterator[tuple[View, np.ndarray]]  # each spoilt view, with (N,) true where it was touched


class Corrupted(NamedTuple):
    """Spoilt data. touched: (V, N), true for the readings that were changed."""

    data: Dataset
    touched: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        """(N,): true where any view was changed."""
        return np.logical_or.reduce(self.touched)


class Corruption(Options, ABC):
    """Maps a data set to a spoilt one, leaving the original as it was."""

    name: ClassVar[str]
    views: tuple[str, ...] | None = Field(None, min_length=1, description="What to spoil; by default all.")
    seed: int = Field(0, ge=0, description="The same seed spoils the same rows in the same way.")

    def __call__(self, data: Dataset, reference: Dataset | None = None) -> Dataset:
        """Return `data` spoilt. Ranges and deviations are those of `reference`, by default `data`."""
        return self.apply(data, reference).data

    def apply(self, data: Dataset, reference: Dataset | None = None) -> Corrupted:
        """Return `data` spoilt, and which readings were touched."""
        for name in self.views or ():
            if name not in data.views:
                raise SettingsError(f"{self.name}: {unknown('view', name, data.views)}")
        names = list(dict.fromkeys(self.views or data.views))
        chosen = replace(data, views={name: data.views[name] for name in names})
        chosen, reference = _with_gaps_marked(chosen, reference or data)
        changes = dict(zip(names, self._spoil(chosen, reference), strict=True))
        if cause := self._cause(chosen, reference):
            for name, (view, touched) in changes.items():
                changes[name] = (
                    replace(view, fingerprint=view.fingerprint or digest([cause, name])),
                    touched,
                )
        every = {
            name: changes.get(name, (view, np.zeros(len(data), bool))) for name, view in data.views.items()
        }
        views = {name: view for name, (view, _) in every.items()}
        return Corrupted(replace(data, views=views), np.stack([touched for _, touched in every.values()]))

    def as_settings(self) -> dict[str, Any]:
        """Return the mapping that names this corruption in a pipeline."""
        return {"name": self.name, **self.model_dump(mode="json")}

    def _cause(self, data: Dataset, reference: Dataset) -> str | None:
        """Name all that the spoilt values depend on, so that their frozen features can be cached too."""
        views = [of.views[name] for of in (data, reference) for name in data.views]
        if not all(view.fingerprint for view in views):
            return None
        columns = [data.targets, *(column for view in views for column in (view.rows, view.present))]
        hashes = [None if column is None else sha256(column.tobytes()).hexdigest() for column in columns]
        return digest([self.as_settings(), [view.fingerprint for view in views], hashes, np.__version__])

    @abstractmethod
    def _spoil(self, data: Dataset, reference: Dataset) -> Changes: ...

    def _generator(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, crc32(self.name.encode()), *keys])

    def _draw(self, method: str, view: View, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Return random numbers (len(rows), *shape) that depend only on the seed, the view and the row."""
        block_rows = max(1, _BLOCK_VALUES // prod(shape))
        drawn = np.empty((len(rows), *shape), np.float32)
        for block in np.unique(rows // block_rows):
            generator = self._generator(crc32(view.spec.name.encode()), block)
            inside = rows // block_rows == block
            numbers = getattr(generator, method)((block_rows, *shape), np.float32)
            drawn[inside] = numbers[rows[inside] % block_rows]
        return drawn

    def _noisy(self, view: View, noise_std: Any, touched: np.ndarray) -> View:
        def change(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
            noise = noise_std * self._draw("standard_normal", view, rows, view.spec.shape)
            noise[~touched[rows]] = 0
            return values + (noise * (values > 0) if view.spec.kind == "depth" else noise)

        return _changed(view, change)


class GaussianNoise(Corruption):
    """Adds noise. Images count as scaled to [0, 1], so the paper's variance of 0.01 is `noise_std: 0.1`."""

    name: ClassVar[str] = "gaussian_noise"
    noise_std: float = Field(0.1, ge=0, description="The noise's standard deviation.")
    relative: bool = Field(False, description="Count every column as scaled to [0, 1], as images are.")

    def _spoil(self, data: Dataset, reference: Dataset) -> Changes:
        for name, view in data.views.items():
            unit = _span(reference.views[name]) if self.relative or view.spec.is_image else 1.0
            yield self._noisy(view, self.noise_std * unit, view.present), view.present


class RemoveChannels(Corruption):
    """Zeroes channels at random, the paper's "missing rate". A grey or depth image is one channel."""

    name: ClassVar[str] = "remove_channels"
    rate: float = Field(0.3, ge=0, le=1, description="Chance that a channel of a reading is zeroed.")

    def _spoil(self, data: Dataset, reference: Dataset) -> Changes:
        return map(self._thinned, data.views.values())

    def _thinned(self, view: View) -> tuple[View, np.ndarray]:
        channels = 1 if view.spec.kind in ("grey", "depth") else view.spec.shape[-1]
        shape = (*[1] * (len(view.spec.shape) - 1), channels)

        def kept(rows: np.ndarray) -> np.ndarray:
            return self._draw("random", view, rows, shape) >= self.rate

        batches = np.array_split(np.arange(len(view)), len(view) * channels // _BLOCK_VALUES + 1)
        whole = np.concatenate([kept(rows).reshape(-1, channels).all(1) for rows in batches])
        return _changed(view, lambda values, rows: values * kept(rows)), view.present & ~whole


class MissingViews(Corruption):
    """Drops whole views at random. With `views` and `rate: 1`, it unplugs those sensors."""

    name: ClassVar[str] = "missing_views"
    rate: float = Field(
        0.5, ge=0, le=1, description="Chance that a view is dropped; without `views`, a row keeps one."
    )

    def _spoil(self, data: Dataset, reference: Dataset) -> Changes:
        present, generator = data.present, self._generator()
        dropped = present & (generator.random(present.shape) < self.rate)
        if self.views is None:
            emptied = np.flatnonzero((dropped == present).all(0))
            dropped[_pick_present(present, generator)[emptied], emptied] = False
        for view, lost in zip(data.views.values(), dropped, strict=True):
            yield replace(view, present=view.present & ~lost), lost


class SwappedViews(Corruption):
    """Gives some rows one view from a random row of another class."""

    name: ClassVar[str] = "swapped_views"
    rate: float = Field(0.4, ge=0, le=1, description="The share of rows that get a foreign view.")

    def _spoil(self, data: Dataset, reference: Dataset) -> Changes:
        if data.targets is None:
            raise DataError(f'The corruption "{self.name}" needs labels, and the data has none.')
        generator = self._generator()
        chosen = _share(len(data), self.rate, generator) & (data.targets != UNLABELLED)
        picked = _pick_present(data.present, generator)
        for index, view in enumerate(data.views.values()):
            donors = np.flatnonzero(view.present & (data.targets != UNLABELLED))
            donors = donors[np.argsort(data.targets[donors], kind="stable")]
            # In that order, the donors of a row's own class are those from `start` to `end`.
            start, end = (np.searchsorted(data.targets[donors], data.targets, s) for s in ("left", "right"))
            touched = chosen & (picked == index) & view.present & (end - start < len(donors))
            others = (len(donors) - (end - start))[touched]
            rows = np.arange(len(data))
            rows[touched] = donors[(end[touched] + self._offset(others, generator)) % max(len(donors), 1)]
            yield view.take(rows), touched

    def _offset(self, others: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return generator.integers(others)


class ConflictiveViews(SwappedViews):
    """RCML's test (Xu et al., AAAI 2024): a view from the first row of the next class, and some noise."""

    name: ClassVar[str] = "conflictive_views"
    noise_rate: float = Field(
        0.1, ge=0, le=1, description="The share of rows with noise of half the range on 0 to V-1 views."
    )

    def _spoil(self, data: Dataset, reference: Dataset) -> Changes:
        generator, present = self._generator(1), data.present
        counts = generator.integers(len(present), size=len(data))
        noisy = (generator.random(present.shape).argsort(0) < counts) & present
        noisy &= _share(len(data), self.noise_rate, generator)
        for name, (view, swapped), rows in zip(
            data.views, super()._spoil(data, reference), noisy, strict=True
        ):
            yield self._noisy(view, _span(reference.views[name]) / 2, rows & ~swapped), rows | swapped

    def _offset(self, others: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return np.zeros_like(others)


class BrokenSensor(Corruption):
    """Breaks every reading of a view. Pixels are clipped to what their type holds."""

    name: ClassVar[str] = "broken_sensor"
    fault: Literal["noise", "gain", "saturated", "static", "black"] = Field(
        "noise",
        description="noise: of 10 standard deviations; gain: times 1000; saturated: three times the "
        "view's maximum; static: uniform over its range; black: zeros.",
    )

    def _spoil(self, data: Dataset, reference: Dataset) -> Changes:
        for name, view in data.views.items():
            yield _changed(view, self._fault(view, _sample(reference.views[name]))), view.present

    def _fault(self, view: View, healthy: np.ndarray) -> Change:
        if self.fault == "gain":
            return lambda values, _: values * 1000.0
        if self.fault in ("saturated", "black"):
            level = 3 * healthy.max() if self.fault == "saturated" else 0
            return lambda values, _: np.full(values.shape, level)
        if self.fault == "noise":
            method, centre, scale = "standard_normal", healthy.mean(0), 10 * healthy.std(0)
        else:
            method, centre, scale = "random", healthy.min(0), np.ptp(healthy, axis=0)
        return lambda _, rows: centre + scale * self._draw(method, view, rows, view.spec.shape)


CORRUPTIONS: dict[str, type[Corruption]] = {
    kind.name: kind
    for kind in (GaussianNoise, RemoveChannels, MissingViews, SwappedViews, ConflictiveViews, BrokenSensor)
}


@dataclass(frozen=True)
class _ChangedRows:
    view: View
    change: Change

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values = self.view.read(rows)
        changed = self.change(values, rows)
        if values.dtype.kind in "iu":
            limits = np.iinfo(values.dtype)
            changed = np.rint(changed).clip(limits.min, limits.max)
        return changed.astype(values.dtype, copy=False)


def _changed(view: View, change: Change) -> View:
    """Return a view without the clean one's fingerprint, whose cached features it must not get."""
    return View(view.spec, _ChangedRows(view, change), view.present)


def _with_gaps_marked(data: Dataset, reference: Dataset) -> list[Dataset]:
    """Return both with sentinels as gaps. They would set the scale of noise, and then pass for readings."""
    views = [reference.views[name] for name in data.views]
    measured = [view for view in views if view.spec.kind in ("vector", "series") and view.present.any()]
    found = sentinels_in({view.spec.name: view.cells(view.sample_rows()) for view in measured})
    return [
        replace(each, views={n: without_sentinels(view, found.get(n, [])) for n, view in each.views.items()})
        for each in (data, reference)
    ]


def _sample(view: View) -> np.ndarray:
    """Return evenly spaced readings, as (values, channels)."""
    rows = np.flatnonzero(view.present)
    rows = rows[:: len(rows) * prod(view.spec.shape) // _SAMPLE_VALUES + 1]
    values = view.read(rows) if len(rows) else np.zeros(view.spec.shape, np.float32)
    values = values.reshape(-1, 1 if view.spec.is_image else view.spec.shape[-1])
    if view.spec.is_image:
        return values.astype(np.float32)
    values = values if needs_float64(values).any() else values.astype(np.float32)
    return values if np.isfinite(values).all() else _resampled(values)


def _resampled(values: np.ndarray) -> np.ndarray:
    """Return (values, channels) with each channel's readings repeated in the place of its gaps."""
    return np.stack([np.resize(column[np.isfinite(column)], len(column)) for column in values.T], 1)


def _span(view: View) -> Any:
    return 255.0 if view.spec.kind in ("colour", "grey") else np.ptp(_sample(view), axis=0)


def _share(rows: int, rate: float, generator: np.random.Generator) -> np.ndarray:
    return generator.permutation(rows) < round(rate * rows)


def _pick_present(present: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return (N,): a random one of each row's views."""
    return (generator.random(present.shape) + present).argmax(0)
