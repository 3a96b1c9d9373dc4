"""Which trials a sweep runs. The choice depends only on validation scores, never on timing or order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from fusion_engine.evaluation.report.study import Result, best_on_validation, validation_merit
from fusion_engine.pipeline.sweep.trials import Setting, Trial, TrialResult, value_text
from fusion_engine.settings.sweep import Range, SweepSettings

# Draws made before any of them is scored. It is fixed, so that the number of processes changes no draw.
DRAWS_AT_ONCE = 4
RunTrials = Callable[[Sequence[Trial]], Mapping[str, TrialResult]]


@dataclass(frozen=True)
class Row:
    """A row of the table: its setting after tuning, its result, and every trial behind it."""

    setting: Setting
    result: Result
    trials: list[tuple[Trial, TrialResult]]


@dataclass(frozen=True)
class Design:
    sweep: SweepSettings
    seeds: list[int]

    @property
    def points(self) -> list[Setting]:
        """Each variant at each point of the grid."""
        variants = [Setting(changes, {"variant": name}) for name, changes in self.sweep.variants.items()]
        return [each.plus(point) for each in variants or [Setting()] for point in _crossed(self.sweep.grid)]

    @property
    def trial_count(self) -> int:
        rows = len(self.points) * (self.sweep.draws if self.sweep.search else 1)
        others = len(_crossed(self.sweep.tune)) - 1
        return rows * (len(self.seeds) + others * len(self._tune_seeds))

    @property
    def _tune_seeds(self) -> list[int]:
        return self.seeds[: self.sweep.tune_seeds]

    def declared(self) -> Iterator[Setting]:
        """Yield the settings to check before any work: all listed ones, and the ends of each range."""
        ends = {key: _ends(space) for key, space in self.sweep.search.items()}
        first = {key: values[0] for key, values in ends.items()}
        draws = [first | {key: value} for key, values in ends.items() for value in values] or [{}]
        for point, draw, tuning in product(self.points, draws, _crossed(self.sweep.tune)):
            yield point.plus(draw).plus(tuning)

    def conduct(self, run: RunTrials) -> list[Row]:
        """Return the table. `run` gives the outcomes of trials by their keys."""
        if not self.sweep.search:
            return self._rows(self.points, run)
        searches = [_Search(self.sweep, point, self.seeds[0]) for point in self.points]
        rows = []
        for drawn in range(0, self.sweep.draws, DRAWS_AT_ONCE):
            count = min(DRAWS_AT_ONCE, self.sweep.draws - drawn)
            asked = [(search, *search.ask()) for search in searches for _ in range(count)]
            batch = self._rows([setting for *_, setting in asked], run)
            for (search, draw, _), row in zip(asked, batch, strict=True):
                search.tell(draw, row.result)
            rows += batch
        # A search over choices may draw a setting twice.
        return list({str(row.result.labels): row for row in rows}.values())

    def _rows(self, settings: list[Setting], run: RunTrials) -> list[Row]:
        tunings = _crossed(self.sweep.tune)
        options = [[setting.plus(tuning) for tuning in tunings] for setting in settings]
        tuning_seeds = self._tune_seeds if self.sweep.tune else []
        outcomes = dict(run([Trial(o, seed) for seed in tuning_seeds for row in options for o in row]))
        chosen = []
        for row in options:
            results = [self._result(option, option, tuning_seeds, outcomes) for option in row]
            chosen.append(row[best_on_validation(results, self.sweep.metric) or 0])
        outcomes |= run([Trial(option, seed) for seed in self.seeds for option in chosen])
        rows = []
        for setting, row, best in zip(settings, options, chosen, strict=True):
            trials = [Trial(o, seed) for o in row for seed in (self.seeds if o is best else tuning_seeds)]
            result = self._result(setting, best, self.seeds, outcomes)
            rows.append(Row(best, result, [(trial, outcomes[trial.key]) for trial in trials]))
        return rows

    def _result(
        self, setting: Setting, tuned: Setting, seeds: list[int], outcomes: Mapping[str, TrialResult]
    ) -> Result:
        by_seed = {seed: outcomes[Trial(tuned, seed).key] for seed in seeds}
        return Result(
            setting.name,
            setting.labels,
            scores={seed: outcome.scores for seed, outcome in by_seed.items() if outcome.error is None},
            tuned={key: value_text(tuned.changes[key]) for key in self.sweep.tune},
            errors={seed: outcome.error for seed, outcome in by_seed.items() if outcome.error is not None},
        )


class _Search:
    """Optuna's TPE at one point. A resumed sweep replays it from the stored scores, and draws the same."""

    def __init__(self, sweep: SweepSettings, point: Setting, seed: int) -> None:
        self._sweep, self._point = sweep, point
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=2 * DRAWS_AT_ONCE)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def ask(self) -> tuple[optuna.Trial, Setting]:
        spaces = self._sweep.search
        draw = self._study.ask({key: _distribution(space) for key, space in spaces.items()})
        values = {
            key: draw.params[key] if isinstance(space, Range) else space[draw.params[key]]
            for key, space in spaces.items()
        }
        return draw, self._point.plus(values)

    def tell(self, draw: optuna.Trial, result: Result) -> None:
        if merit := validation_merit(result, self._sweep.metric):
            self._study.tell(draw, merit[0])
        else:
            # TPE ignores failed trials, but ranks pruned ones last, and so learns to avoid their region.
            self._study.tell(draw, state=TrialState.PRUNED)


def _crossed(grid: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _ends(space: Range | list[Any]) -> list[Any]:
    if not isinstance(space, Range):
        return space
    return [int(space.low), int(space.high)] if space.integer else [space.low, space.high]


def _distribution(space: Range | list[Any]) -> BaseDistribution:
    if not isinstance(space, Range):
        return CategoricalDistribution(range(len(space)))
    low, high = _ends(space)
    return (IntDistribution if space.integer else FloatDistribution)(low, high, log=space.log)
