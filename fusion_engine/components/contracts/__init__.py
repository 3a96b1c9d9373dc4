"""Checks any component against the contract of its kind."""

from collections.abc import Collection
from inspect import getdoc
from pathlib import Path

import torch

from fusion_engine.basics.errors import PluginError, SettingsError, unknown
from fusion_engine.components.base import Component
from fusion_engine.components.contracts import (
    divergence,
    encoder,
    filtering,
    head,
    learner,
    loss,
    reader,
    requiring,
    rule,
)
from fusion_engine.components.contracts.requiring import Breach, Check, Inapplicable
from fusion_engine.components.registry import registry
from fusion_engine.data.views import ViewSpec

# Each check's docstring is the promise that it tests.
CONTRACTS: dict[str, list[Check]] = {
    "reader": reader.CHECKS,
    "encoder": encoder.CHECKS,
    "learner": learner.CHECKS,
    "head": head.CHECKS,
    "loss": loss.CHECKS,
    "divergence": divergence.CHECKS,
    "rule": rule.CHECKS,
    "filter": filtering.CHECKS,
}
COMMON = requiring.CHECKS


class ContractError(PluginError):
    """A component breaks its contract. `failures` maps each failed check to the promise and the finding."""

    def __init__(self, component: Component, failures: dict[str, str]) -> None:
        lines = [f"- {name}: {explanation}" for name, explanation in failures.items()]
        super().__init__("\n".join([f'The {component.kind} "{component.name}" breaks its contract:', *lines]))
        self.failures = failures


def check_component(
    component: Component | type[Component],
    *,
    view: ViewSpec | None = None,
    sample: str | Path | None = None,
    skip: Collection[str] = (),
) -> list[str]:
    """Return the names of the checks that a component passed, or raise `ContractError` with all failures.

    view: what to give an encoder; by default a small view of each kind that it accepts.
    sample: data for a reader; by default what its `write_sample` writes, if it has one.
    skip: checks to leave out, such as "exports" for a component that will never run on a robot.
    """
    kind = getattr(component, "kind", None)
    if kind not in CONTRACTS:
        raise PluginError(f"{component!r} is no component. Subclass one of: {', '.join(CONTRACTS)}.")
    subject = registry().choose(kind, component)
    checks = {check.__name__: check for check in [*COMMON, *CONTRACTS[kind]]}
    for name in set(skip) - checks.keys():
        raise SettingsError(unknown("check", name, checks))
    given: dict[str, list[object]] = {"encoder": [view], "reader": [sample and Path(sample)]}
    passed, failures = [], {}
    for name, check in checks.items():
        if name in skip:
            continue
        try:
            with torch.random.fork_rng([]), torch.enable_grad():
                torch.default_generator.manual_seed(0)
                check(subject, *([] if check in COMMON else given.get(kind, [])))
            passed.append(name)
        except Inapplicable:
            continue
        except Breach as breach:
            failures[name] = f"{getdoc(check)} But {breach}."
        except Exception as error:  # the component's code may raise anything
            failures[name] = f"{getdoc(check)} But it raised {requiring.in_brief(error)}"
    if failures:
        raise ContractError(subject, failures)
    return passed
