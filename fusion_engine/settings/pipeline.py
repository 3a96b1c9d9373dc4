"""A pipeline file: a model's settings, with the data to train it on and how to score it."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, ValidationError, field_validator

from fusion_engine.basics.errors import unknown
from fusion_engine.data.corruptions import CORRUPTIONS, Corruption
from fusion_engine.data.options import Options
from fusion_engine.data.s3.address import Address, Place, as_place
from fusion_engine.data.views import Window
from fusion_engine.settings.choices import ReaderChoice
from fusion_engine.settings.clustering import ClustererSettings
from fusion_engine.settings.model import ClassifierSettings
from fusion_engine.settings.sweep import SweepSettings

Seed = Annotated[int, Field(ge=0, lt=2**32)]


def _corruption(given: Any) -> Corruption:
    if isinstance(given, Corruption):
        return given
    options = dict(given) if isinstance(given, dict) else {"name": given}
    name = str(options.pop("name", "")).lower()
    if name not in CORRUPTIONS:
        raise ValueError(unknown("corruption", name, CORRUPTIONS))
    return CORRUPTIONS[name].model_validate(options)


CorruptionChoice = Annotated[
    Corruption, BeforeValidator(_corruption), PlainSerializer(Corruption.as_settings)
]


class SplitSettings(Options):
    """Which rows are held out. The data's own split wins."""

    test: Annotated[float, Field(gt=0, lt=1)] | Annotated[list[int | str], Field(min_length=1)] = Field(
        0.2, description="The share of rows to test on, or a list of groups."
    )
    validation: float = Field(0.15, gt=0, lt=1, description="The share of the rest that training holds out.")
    seed: Seed | None = Field(None, description="Chooses the test rows; by default the pipeline's seed.")

    @field_validator("test", mode="wrap")
    @classmethod
    def _name_both_forms(cls, given: Any, validate: Any) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError(f"Give a share such as 0.2, or groups such as [2, 5]; got {given!r}.") from None


class DataSettings(Options):
    """Where the data is, and how to read it."""

    path: Path | str | list[Path | str] | None = Field(
        None, description="Files, folders or a store, relative to this file or on s3://; --data overrides it."
    )
    reader: ReaderChoice | None = Field(None, description="By default the one that recognises the data.")
    window: Window | None = Field(None, description="Cuts timed readings into rows.")
    limit: int | None = Field(None, ge=1, description="Import so many samples, spread through the source.")
    skip_bad: bool = Field(False, description="Skip files that can't be read, and list them.")
    split: SplitSettings = SplitSettings()

    @field_validator("path")
    @classmethod
    def _keep_only_addresses_as_text(cls, given: Any) -> Any:
        if given is None or isinstance(given, list):
            return given and list(map(cls._keep_only_addresses_as_text, given))
        return str(place) if isinstance(place := as_place(given), Address) else place

    @property
    def paths(self) -> list[Place]:
        return list(map(as_place, [self.path] if isinstance(self.path, Path | str) else self.path or []))


class EvaluateSettings(Options):
    """How the trained model is put under strain."""

    corruptions: list[CorruptionChoice] | None = Field(
        None, description="Each is scored on the test rows; by default each view lost, and each broken."
    )
    max_samples: int | None = Field(
        None,
        ge=1,
        description="Corrupt at most so many rows; by default all, or a sample for the default list.",
    )


class RunSettings(Options):
    """What pipelines of both tasks have beside a model's settings."""

    version: Literal[1] = Field(1, description="The version of this file's format.")
    extends: Path | None = Field(None, description="A pipeline to start from, relative to this file.")
    seed: Seed = Field(0, description="The same seed repeats a run.")
    data: DataSettings = DataSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    sample: dict[str, Any] | None = Field(
        None, description="Settings that apply when no data path is given; the reader then generates data."
    )
    sweep: SweepSettings | None = Field(None, description="A study, for `fusion-engine sweep`.")

    @property
    def split_seed(self) -> int:
        return self.seed if self.data.split.seed is None else self.data.split.seed


class ClassifyPipeline(ClassifierSettings, RunSettings):
    """Trains a classifier, and tests it on rows that it never saw."""

    task: Literal["classify"] = Field("classify", description="What to learn.")


class ClusterPipeline(ClustererSettings, RunSettings):
    """Clusters all rows. Labels, if there are any, only score the result."""

    task: Literal["cluster"] = Field("cluster", description="What to learn.")


Pipeline = ClassifyPipeline | ClusterPipeline
TASKS: dict[str, type[Pipeline]] = {"classify": ClassifyPipeline, "cluster": ClusterPipeline}
