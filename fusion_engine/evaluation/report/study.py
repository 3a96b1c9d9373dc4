"""What a sweep found, and the statistics over its seeds or splits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

# A score's path in `metrics.json`, such as ("test", "views", "rgb", "accuracy").
Key = tuple[str, ...]


class Spread(NamedTuple):
    """A mean, with the standard deviation over several seeds or half the 95% interval over splits."""

    mean: float
    deviation: float | None

    def text(self, scale: float = 100, digits: int = 1) -> str:
        mean = f"{scale * self.mean:.{digits}f}"
        return mean if self.deviation is None else f"{mean} ± {scale * self.deviation:.{digits}f}"


class Difference(NamedTuple):
    """A mean of paired differences, its 95% interval, and the chance of one so large if there is none."""

    mean: float
    low: float
    high: float
    chance: float

    @classmethod
    def of(cls, values: Sequence[float], overlap: float) -> "Difference":
        """Use Student's t, with the variance that Nadeau and Bengio (2003) give for splits that overlap."""
        from scipy.special import stdtr, stdtrit

        mean, freedom = float(np.mean(values)), len(values) - 1
        error = float(np.std(values, ddof=1)) * (1 / len(values) + overlap) ** 0.5
        margin = float(stdtrit(freedom, 0.975)) * error
        chance = 2 * float(stdtr(freedom, -abs(mean) / error)) if error else float(not mean)
        return cls(mean, mean - margin, mean + margin, chance)

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0

    def text(self, scale: float = 100, digits: int = 2) -> str:
        mean, low, high = (f"{scale * value:+z.{digits}f}" for value in self[:3])
        return f"{mean} ({low} to {high})"


def beyond_chance(gaps: Sequence[Difference]) -> list[bool]:
    """Tell which differences are real, with a 5% chance of any false one among them all (Holm)."""
    chances = sorted(gap.chance for gap in gaps)
    first_miss = next((p for rank, p in enumerate(chances) if p >= 0.05 / (len(gaps) - rank)), np.inf)
    return [gap.chance < first_miss for gap in gaps]


@dataclass(frozen=True)
class Result:
    """One row of the table. A repeat is a seed or, where there are several, a split with all its seeds.

    labels: each swept key's value, as text. tuned: the same for what was tuned within the row.
    scores: by repeat, for those that finished. errors: by repeat, for those that failed.
    overlap: a split's test rows over its other rows, or 0 if the repeats are seeds.
    """

    name: str
    labels: Mapping[str, str]
    scores: Mapping[int, Mapping[Key, float]]
    tuned: Mapping[str, str] = field(default_factory=dict)
    errors: Mapping[int, str] = field(default_factory=dict)
    overlap: float = 0
    is_rival: bool = False

    def by_repeat(self, key: Key) -> dict[int, float]:
        return {repeat: scores[key] for repeat, scores in self.scores.items() if key in scores}

    def spread(self, key: Key) -> Spread | None:
        values = list(self.by_repeat(key).values())
        if len(values) < 2:
            return Spread(values[0], None) if values else None
        if not self.overlap:
            return Spread(float(np.mean(values)), float(np.std(values, ddof=1)))
        interval = Difference.of(values, self.overlap)
        return Spread(interval.mean, interval.high - interval.mean)

    def minus(self, other: "Result", key: Key) -> Difference | None:
        """Return the paired difference, or None with fewer than two repeats in common."""
        ours, theirs = self.by_repeat(key), other.by_repeat(key)
        gaps = [ours[repeat] - theirs[repeat] for repeat in ours if repeat in theirs]
        return Difference.of(gaps, self.overlap) if len(gaps) > 1 else None


def validation_merit(result: Result, metric: str) -> tuple[float, float] | None:
    """Return what settings are ranked by: the larger the better, with the other metric breaking ties."""
    accuracy, nll = result.spread(("validation", "accuracy")), result.spread(("validation", "nll"))
    if result.errors or accuracy is None or nll is None:
        return None
    merits = round(accuracy.mean, 12), -nll.mean
    return merits if metric == "accuracy" else merits[::-1]


def best_on_validation(results: Iterable[Result], metric: str) -> int | None:
    """Return the position of the best result among those whose every trial finished."""
    merits = {i: merit for i, result in enumerate(results) if (merit := validation_merit(result, metric))}
    return max(merits, key=merits.__getitem__, default=None)


@dataclass(frozen=True)
class Study:
    """A sweep's table. `best` and `baseline` are positions in it, or None where rows can't be compared.

    metric: the validation score that chose. headline: the test score that is shown first.
    axes: the keys whose values are crossed. searched: the keys that were drawn from a range.
    splits: how many sets of test rows there were, if several. unit: what a repeat is called.
    scores: the test scores to judge by, if the sweep lists any. focus: the row to compare with every other.
    """

    title: str
    results: list[Result]
    seeds: list[int]
    best: int | None
    baseline: int | None
    metric: str = "accuracy"
    headline: str = "accuracy"
    axes: tuple[str, ...] = ()
    searched: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    generated: bool = False
    splits: int = 0
    unit: str = "seed"
    scores: tuple[str, ...] = ()
    focus: int | None = None

    @property
    def repeats(self) -> int:
        return self.splits or len(self.seeds)

    @cached_property
    def keys(self) -> list[Key]:
        """Every score that any trial has."""
        return list(dict.fromkeys(k for r in self.results for scores in r.scores.values() for k in scores))

    def difference(self, result: Result, key: Key | None = None) -> Difference | None:
        """Return how far `result` is above the baseline, by default in the headline."""
        if self.baseline is None or result is self.results[self.baseline]:
            return None
        return result.minus(self.results[self.baseline], key or ("test", self.headline))
