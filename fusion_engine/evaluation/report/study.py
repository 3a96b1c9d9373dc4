"""What a sweep found, and the statistics over its seeds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# A score's path in `metrics.json`, such as ("test", "views", "rgb", "accuracy").
Key = tuple[str, ...]


class Spread(NamedTuple):
    """The mean over seeds, and the sample standard deviation; one seed has none."""

    mean: float
    deviation: float | None

    def text(self, scale: float = 100, digits: int = 1) -> str:
        mean = f"{scale * self.mean:.{digits}f}"
        return mean if self.deviation is None else f"{mean} ± {scale * self.deviation:.{digits}f}"


class Difference(NamedTuple):
    """The mean difference between runs of equal seed, and its 95% interval (Student's t)."""

    mean: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def text(self) -> str:
        return f"{100 * self.mean:+z.2f} ({100 * self.low:+z.2f} to {100 * self.high:+z.2f})"


@dataclass(frozen=True)
class Result:
    """One row of the table.

    labels: each swept key's value, as text. tuned: the same for what was tuned within the row.
    scores: by seed, for the trials that finished. errors: by seed, for those that failed.
    """

    name: str
    labels: Mapping[str, str]
    scores: Mapping[int, Mapping[Key, float]]
    tuned: Mapping[str, str] = field(default_factory=dict)
    errors: Mapping[int, str] = field(default_factory=dict)

    def by_seed(self, key: Key) -> dict[int, float]:
        return {seed: scores[key] for seed, scores in self.scores.items() if key in scores}

    def spread(self, key: Key) -> Spread | None:
        values = list(self.by_seed(key).values())
        if not values:
            return None
        return Spread(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)

    def minus(self, other: "Result", key: Key) -> Difference | None:
        """Return the paired difference, or None with fewer than two seeds in common."""
        from scipy.special import stdtrit

        ours, theirs = self.by_seed(key), other.by_seed(key)
        gaps = np.array([ours[seed] - theirs[seed] for seed in ours if seed in theirs])
        if len(gaps) < 2:
            return None
        margin = stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / len(gaps) ** 0.5
        return Difference(*map(float, (gaps.mean(), gaps.mean() - margin, gaps.mean() + margin)))


def validation_merit(result: Result, metric: str) -> tuple[float, float] | None:
    """Return what settings are ranked by: the larger the better, with the other metric breaking ties."""
    accuracy, nll = result.spread(("validation", "accuracy")), result.spread(("validation", "nll"))
    if result.errors or accuracy is None or nll is None:
        return None
    merits = round(accuracy.mean, 12), -nll.mean
    return merits if metric == "accuracy" else merits[::-1]


def best_on_validation(results: Iterable[Result], metric: str) -> int | None:
    """Return the position of the best result among those whose every seed finished."""
    merits = {i: merit for i, result in enumerate(results) if (merit := validation_merit(result, metric))}
    return max(merits, key=merits.__getitem__, default=None)


@dataclass(frozen=True)
class Study:
    """A sweep's table. `best` and `baseline` are positions in it, or None where rows can't be compared.

    metric: the validation score that chose. headline: the test score that is shown first.
    axes: the keys whose values are crossed. searched: the keys that were drawn from a range.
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

    @property
    def keys(self) -> list[Key]:
        """Every score that any trial has."""
        return list(dict.fromkeys(k for r in self.results for scores in r.scores.values() for k in scores))

    def difference(self, result: Result) -> Difference | None:
        """Return how far `result` is above the baseline on test rows."""
        if self.baseline is None or result is self.results[self.baseline]:
            return None
        return result.minus(self.results[self.baseline], ("test", self.headline))
