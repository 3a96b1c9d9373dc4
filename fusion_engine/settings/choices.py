"""Field types that turn a name, or a mapping with a name and options, into a component."""

from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from fusion_engine.components import Component, Divergence, Encoder, Filter, Head, Reader, Rule, registry


def _chosen(kind: str, given: Any) -> Component:
    return registry().choose(kind, given)


_AS_SETTINGS = PlainSerializer(lambda component: component.as_settings())

ReaderChoice = Annotated[Reader, BeforeValidator(partial(_chosen, "reader")), _AS_SETTINGS]
EncoderChoice = Annotated[Encoder, BeforeValidator(partial(_chosen, "encoder")), _AS_SETTINGS]
HeadChoice = Annotated[Head, BeforeValidator(partial(_chosen, "head")), _AS_SETTINGS]
DivergenceChoice = Annotated[Divergence, BeforeValidator(partial(_chosen, "divergence")), _AS_SETTINGS]
RuleChoice = Annotated[Rule, BeforeValidator(partial(_chosen, "rule")), _AS_SETTINGS]
FilterChoice = Annotated[Filter, BeforeValidator(partial(_chosen, "filter")), _AS_SETTINGS]
