"""The `sweep:` key of a pipeline: which settings to try, and how to choose among them."""

from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from fusion_engine.basics.errors import unknown
from fusion_engine.data.options import Options

MAX_TRIALS = 100_000


def _distinct(values: list[Any]) -> list[Any]:
    seen = set()
    for value in map(repr, values):
        if value in seen:
            raise ValueError(f"{value} is listed twice. Remove one.")
        seen.add(value)
    return values


def _dotted(given: Any) -> Any:
    """Spell `{train: {lr: x}}` as `{train.lr: x}`. A named component and a range stay whole."""
    if not isinstance(given, dict):
        return given
    flat: dict[str, Any] = {}
    for key, value in given.items():
        if isinstance(value, dict) and value and not value.keys() & {"name", "low", "high"}:
            flat |= {f"{key}.{inner}": leaf for inner, leaf in _dotted(value).items()}
        else:
            flat[key] = value
    return flat


Values = Annotated[list[Any], Field(min_length=1), AfterValidator(_distinct)]
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1), AfterValidator(_distinct)]
Rival = Literal["logistic_regression", "svc", "boosted_trees"]
ClusterScore = Literal["ca", "nmi", "ari"]
SharedScore = Literal["error_auroc", "mean_uncertainty", "corruptions"]
ClassScore = Literal["accuracy", "balanced_accuracy", "macro_f1", "auc", "ece", "nll", "unknown_auroc"]


class Range(Options):
    """The numbers that a search draws from."""

    low: float = Field(description="The smallest value.")
    high: float = Field(description="The largest value.")
    log: bool = Field(False, description="Draw on a logarithmic scale.")
    integer: bool = Field(False, description="Draw whole numbers.")

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low is {self.low} but must be under high, {self.high}.")
        if self.log and self.low <= 0:
            raise ValueError(f"low is {self.low} but must exceed 0 on a logarithmic scale.")
        if self.integer and not (self.low.is_integer() and self.high.is_integer()):
            raise ValueError("low and high must be whole numbers when integer is true.")
        return self


Space = Annotated[
    Annotated[Values, Tag("choices")] | Annotated[Range, Tag("range")],
    Discriminator(lambda given: "choices" if isinstance(given, list) else "range"),
]
Changes = Annotated[dict[str, Any], BeforeValidator(lambda given: {} if given is None else _dotted(given))]
Grid = Annotated[dict[str, Values], BeforeValidator(_dotted)]
Search = Annotated[dict[str, Space], BeforeValidator(_dotted)]


class SweepSettings(Options):
    """A study. Its table has a row for each variant, grid point and draw, run with every seed on every split.

    Keys are dotted paths into the pipeline, as `--set` takes them.
    """

    seeds: Seeds | None = Field(None, description="Each setting trains once per seed; by default `seed`.")
    splits: int | None = Field(
        None, ge=2, le=1000, description="Draw the test rows so many times, by group where there are groups."
    )
    folds: int | None = Field(
        None,
        ge=2,
        le=1000,
        description="Test on each of so many folds; with `splits`, of each such division.",
    )
    variants: dict[str, Changes] = Field({}, description="Named sets of changes to the pipeline.")
    grid: Grid = Field({}, description="Key to values; every combination is tried.")
    search: Search = Field({}, description="Key to a range or to choices, for Optuna's TPE.")
    draws: int = Field(20, ge=1, description="How many settings the search draws.")
    tune: Grid = Field(
        {}, description="Key to values; each row of the table takes its own best on validation rows."
    )
    tune_seeds: int | None = Field(None, ge=1, description="Tune with the first so many seeds; null: all.")
    metric: Literal["accuracy", "nll"] = Field("accuracy", description="The validation score that chooses.")
    baseline: str | None = Field(None, description="The variant to compare with; by default the first row.")
    rivals: Annotated[list[Rival], AfterValidator(_distinct)] = Field(
        [], description="scikit-learn's classifiers to add as baseline rows."
    )
    scores: Annotated[list[Literal[ClassScore, ClusterScore, SharedScore]], AfterValidator(_distinct)] = (
        Field(
            [],
            description="The test scores to show and to judge by; `corruptions` is the accuracy under each.",
        )
    )
    focus: str | None = Field(None, description="The variant to compare with every other row, on `scores`.")

    @property
    def split_count(self) -> int:
        """How many sets of test rows there are, or 0 for the pipeline's own."""
        return (self.splits or 1) * (self.folds or 1) if self.splits or self.folds else 0

    @model_validator(mode="after")
    def _check_study(self) -> Self:
        for name in self.variants.keys() & set(self.rivals):
            raise ValueError(f'"{name}" is both a variant and a rival. Rename the variant.')
        if self.baseline is not None and self.baseline not in (names := [*self.variants, *self.rivals]):
            raise ValueError(unknown("baseline variant", self.baseline, names))
        if self.focus is not None and self.focus not in self.variants:
            raise ValueError(unknown("variant in focus", self.focus, self.variants))
        for key, needed in {"draws": "search", "tune_seeds": "tune", "focus": "scores"}.items():
            if getattr(self, key) != type(self).model_fields[key].default and not getattr(self, needed):
                raise ValueError(f"{key} can't take effect without {needed}. Leave it out.")
        crossed = [*self.grid, *self.search, *self.tune]
        changed = {key for changes in self.variants.values() for key in changes}
        for key in [*crossed, *changed]:
            if key.split(".")[0] in ("seed", "sweep", "device", "task"):
                raise ValueError(f'"{key}" can\'t be swept. List seeds under "seeds"; set the rest once.')
            # A variant may fix what the others tune, as a control does.
            is_control = key in self.tune and not all(key in changes for changes in self.variants.values())
            if crossed.count(key) + (key in changed and not is_control) > 1:
                raise ValueError(
                    f'"{key}" is swept twice. Keep it in one of variants, grid, search and tune.'
                )
        trials = prod(map(len, [self.seeds or [0], *self.grid.values(), *self.tune.values()]))
        trials *= max(len(self.variants), 1) * (self.draws if self.search else 1) * (self.split_count or 1)
        if trials > MAX_TRIALS:
            raise ValueError(f"That is {trials:,} trials, and the limit is {MAX_TRIALS:,}. Use a search.")
        return self
