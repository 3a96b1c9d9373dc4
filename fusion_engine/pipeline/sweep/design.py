"""Which trials a sweep runs. The choice depends only on validation scores, never on timing or order."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from fusion_engine.evaluation.report.study import Key, Result, best_on_validation, validation_merit
from fusion_engine.pipeline.sweep.trials import Setting, Trial, TrialResult, value_text
from fusion_engine.settings.sweep import Range, SweepSettings

# Draws made before any of them is scored. It is fixed, so that the number of processes changes no draw.
DRAWS_AT_ONCE = 4
Outcomes = Mapping[str, TrialResult]
RunTrials = Callable[[Sequence[Trial]], Outcomes]


@dataclass(frozen=True)
class Row:
    """A row of the table: its setting as most often tuned, its result, and every trial behind it.

    chosen: the keys of the trials that the result is made of.
    """

    setting: Setting
    result: Result
    trials: list[tuple[Trial, TrialResult]]
    chosen: set[str]


@dataclass(frozen=True)
class Design:
    """overlap: as in `Result`."""

    sweep: SweepSettings
    seeds: list[int]
    overlap: float = 0

    @property
    def points(self) -> list[Setting]:
        """Each variant at each point of the grid."""
        variants = [Setting(changes, {"variant": name}) for name, changes in self.sweep.variants.items()]
        return [each.plus(point) for each in variants or [Setting()] for point in _crossed(self.sweep.grid)]

    @property
    def rivals(self) -> list[Setting]:
        return [Setting({}, {"variant": name}, name) for name in self.sweep.rivals]

    @property
    def trial_count(self) -> int:
        def count(setting: Setting) -> int:
            return len(self._final(setting, None)) + (len(self._options(setting)) - 1) * len(self._tune_seeds)

        own = sum(map(count, self.points)) * (self.sweep.draws if self.sweep.search else 1)
        return (own + sum(map(count, self.rivals))) * len(self._splits)

    @property
    def _tune_seeds(self) -> list[int]:
        return self.seeds[: self.sweep.tune_seeds]

    @property
    def _splits(self) -> Sequence[int | None]:
        return range(self.sweep.split_count) or [None]

    def declared(self) -> Iterator[Setting]:
        """Yield the settings to check before any work: all listed ones, and the ends of each range."""
        ends = {key: _ends(space) for key, space in self.sweep.search.items()}
        first = {key: values[0] for key, values in ends.items()}
        draws = [first | {key: value} for key, values in ends.items() for value in values] or [{}]
        for point, draw in product(self.points, draws):
            yield from self._options(point.plus(draw))

    def conduct(self, run: RunTrials) -> list[Row]:
        """Return the table. `run` gives the outcomes of trials by their keys."""
        if not self.sweep.search:
            return self._rows(self.points + self.rivals, run)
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
        return list({str(row.result.labels): row for row in rows}.values()) + self._rows(self.rivals, run)

    def _rows(self, settings: list[Setting], run: RunTrials) -> list[Row]:
        """Each split tunes by itself, since its validation rows are the test rows of others."""
        options = [self._options(setting) for setting in settings]
        tuned = [option for row in options if len(row) > 1 for option in row]
        outcomes = dict(run([t for split in self._splits for o in tuned for t in self._tuning(o, split)]))
        chosen = [{split: self._best(row, split, outcomes) for split in self._splits} for row in options]
        outcomes |= run(
            [t for split in self._splits for best in chosen for t in self._final(best[split], split)]
        )
        return [self._row(*parts, outcomes) for parts in zip(settings, options, chosen, strict=True)]

    def _options(self, setting: Setting) -> list[Setting]:
        """Return the setting at each point of the tuning, but for the keys that it fixes itself."""
        free = {key: values for key, values in self.sweep.tune.items() if key not in setting.changes}
        return [setting] if setting.rival else [setting.plus(tuning) for tuning in _crossed(free)]

    def _tuning(self, setting: Setting, split: int | None) -> list[Trial]:
        return [trial for trial in self._final(setting, split) if not trial.hiding][: len(self._tune_seeds)]

    def _final(self, setting: Setting, split: int | None) -> list[Trial]:
        """The seeds move on with the split, so that the spread between splits covers theirs too."""
        hidings = [False, True] if "unknown_auroc" in self.sweep.scores else [False]
        seeds = [(seed + (split or 0)) % 2**32 for seed in self.seeds]
        return [Trial(setting, seed, split, hiding) for seed in seeds for hiding in hidings]

    def _best(self, options: list[Setting], split: int | None, outcomes: Outcomes) -> Setting:
        if len(options) == 1:
            return options[0]
        results = [self._result(option, self._tuning(option, split), outcomes) for option in options]
        return options[best_on_validation(results, self.sweep.metric) or 0]

    def _row(
        self,
        setting: Setting,
        options: list[Setting],
        chosen: Mapping[int | None, Setting],
        outcomes: Outcomes,
    ) -> Row:
        trials = [
            trial
            for split, best in chosen.items()
            for option in options
            for trial in (self._final if option is best else self._tuning)(option, split)
        ]
        final = [trial for trial in trials if trial.setting is chosen[trial.split]]
        bests = list(chosen.values())
        tuned = {key: _tally([o.changes[key] for o in bests]) for key in self.sweep.tune if not setting.rival}
        result = replace(self._result(setting, final, outcomes), tuned=tuned)
        every = [(trial, outcomes[trial.key]) for trial in trials]
        return Row(max(bests, key=bests.count), result, every, {trial.key for trial in final})

    def _result(self, setting: Setting, trials: list[Trial], outcomes: Outcomes) -> Result:
        values: dict[int, dict[Key, list[float]]] = {}
        errors: dict[int, str] = {}
        for trial in trials:
            repeat, outcome = trial.seed if trial.split is None else trial.split, outcomes[trial.key]
            if outcome.error is not None:
                errors[repeat] = outcome.error
            for key, score in outcome.scores.items():
                values.setdefault(repeat, {}).setdefault(key, []).append(score)
        scores = {
            n: {key: fmean(each) for key, each in own.items()} for n, own in values.items() if n not in errors
        }
        return Result(setting.name, setting.labels, scores, {}, errors, self.overlap, bool(setting.rival))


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


def _tally(values: list[Any]) -> str:
    """Return the value that every split chose, or else each with its count."""
    counts = Counter(map(value_text, values)).most_common()
    return counts[0][0] if len(counts) == 1 else ", ".join(f"{text} ×{count}" for text, count in counts)


def _ends(space: Range | list[Any]) -> list[Any]:
    if not isinstance(space, Range):
        return space
    return [int(space.low), int(space.high)] if space.integer else [space.low, space.high]


def _distribution(space: Range | list[Any]) -> BaseDistribution:
    if not isinstance(space, Range):
        return CategoricalDistribution(range(len(space)))
    low, high = _ends(space)
    return (IntDistribution if space.integer else FloatDistribution)(low, high, log=space.log)
