"""Field types that turn a name, or a mapping with a name and options, into a component."""

from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PlainSerializer

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components import (
    Component,
    Divergence,
    Encoder,
    Filter,
    Head,
    Learner,
    Loss,
    Reader,
    Rule,
    registry,
)


def _chosen(kind: str, given: Any) -> Component:
    return registry().choose(kind, given)


def chosen_learners(given: Any) -> Any:
    """Return "auto", a learner, or a list of them."""
    if isinstance(given, str) and given.casefold() == "auto":
        return "auto"
    named = list(given) if isinstance(given, list | tuple) else [given]
    if any((each.get("name") if isinstance(each, dict) else each) == "auto" for each in named):
        raise SettingsError("auto stands alone, and has no options. To set some, list the learners.")
    learners = [_chosen("learner", each) for each in named]
    if not learners or len({learner.name for learner in learners}) < len(learners):
        raise SettingsError("List one or more learners, each of them once.")
    return learners if isinstance(given, list | tuple) else learners[0]


def _learner_settings(chosen: Any) -> Any:
    if isinstance(chosen, list):
        return [learner.as_settings() for learner in chosen]
    return chosen if chosen == "auto" else chosen.as_settings()


_AS_SETTINGS = PlainSerializer(lambda component: component.as_settings())

ReaderChoice = Annotated[Reader, BeforeValidator(partial(_chosen, "reader")), _AS_SETTINGS]
EncoderChoice = Annotated[Encoder, BeforeValidator(partial(_chosen, "encoder")), _AS_SETTINGS]
HeadChoice = Annotated[Head, BeforeValidator(partial(_chosen, "head")), _AS_SETTINGS]
LossChoice = Annotated[Loss, BeforeValidator(partial(_chosen, "loss")), _AS_SETTINGS]
DivergenceChoice = Annotated[Divergence, BeforeValidator(partial(_chosen, "divergence")), _AS_SETTINGS]
RuleChoice = Annotated[Rule, BeforeValidator(partial(_chosen, "rule")), _AS_SETTINGS]
FilterChoice = Annotated[Filter, BeforeValidator(partial(_chosen, "filter")), _AS_SETTINGS]
LearnerChoice = Annotated[
    Literal["auto"] | Learner | list[Learner],
    BeforeValidator(chosen_learners),
    PlainSerializer(_learner_settings),
]
