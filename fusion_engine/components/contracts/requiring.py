"""What every kind promises, and the tools that the checks are written with."""

import json
import pickle
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from traceback import extract_tb
from typing import Any

import torch
from torch import Tensor, nn

from fusion_engine.components.base import Component
from fusion_engine.opinion import Opinion

Check = Callable[..., None]


class Breach(Exception):
    """What a check found, worded to follow "But"."""


class Inapplicable(Exception):
    """The check has nothing to test in this component."""


def in_brief(error: BaseException) -> str:
    where = extract_tb(error.__traceback__)[-1]
    first_line = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {first_line} ({Path(where.filename).name}, line {where.lineno})"


def require(holds: Any, finding: str) -> None:
    if not holds:
        raise Breach(finding)


def require_shape(found: Any, shape: tuple[int, ...], what: str) -> None:
    require(isinstance(found, Tensor), f"{what} is a {type(found).__name__}, not a tensor")
    require(found.shape == shape, f"{what} has shape {tuple(found.shape)}, not {shape}")


def require_finite(values: Tensor | None, what: str, least: float = -torch.inf) -> None:
    require(values is not None, f"{what} is absent")
    assert values is not None
    for wrong in values.detach()[~(values.isfinite() & (values >= least))][:1]:
        raise Breach(f"{what} holds {wrong:.3g}")


def require_close(found: Tensor, wanted: Tensor, what: str, tolerance: float = 1e-4) -> None:
    require_shape(found, tuple(wanted.shape), what)
    found, wanted = found.detach().double(), wanted.detach().double()
    wrong = ~torch.isclose(found, wanted, tolerance, tolerance)
    if wrong.any():
        raise Breach(f"{what} gives {found[wrong][0]:.6g} in place of {wanted[wrong][0]:.6g}")


def require_opinion(found: Any, shape: tuple[int, ...], what: str) -> None:
    require(isinstance(found, Opinion), f"{what} is a {type(found).__name__}, not an Opinion")
    require_shape(found.weight, shape, what)
    require_finite(found.weight, f"the weight of {what}", least=0)


def require_untouched(function: Callable[..., Any], *inputs: Tensor) -> None:
    copies = [given.clone() for given in inputs]
    with torch.no_grad():
        function(*copies)
    require(all(map(torch.equal, copies, inputs)), "it changed an input in place")


def require_saved(trained: nn.Module, fresh: nn.Module, use: Callable[[Any], Tensor]) -> None:
    fresh.load_state_dict(trained.state_dict())
    wanted = use(trained.eval())
    require_close(use(fresh.eval()), wanted, "a new module with the same state_dict")
    require_close(use(pickle.loads(pickle.dumps(trained))), wanted, "a pickled copy")


class _Call(nn.Module):
    def __init__(self, function: Callable[..., Tensor], owner: nn.Module | None) -> None:
        super().__init__()
        self.function, self.owner = function, owner

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def require_trace(function: Callable[..., Tensor], owner: nn.Module | None, *inputs: Tensor) -> None:
    """Trace as the export does. Whether ONNX has each operator shows only in the export itself."""
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        try:
            torch.export.export(_Call(function, owner).eval(), inputs, strict=False)
        except Exception as error:  # the tracer's exceptions share no base class
            raise Breach(f"tracing failed; use torch.where in place of `if`. {in_brief(error)}") from error


def described(component: Component) -> None:
    """The class has a docstring, and each option a description."""
    kind = type(component)
    require(kind.__doc__, f"{kind.__name__} has no docstring")
    for name, field in kind.model_fields.items():
        require(field.description, f'"{name}" lacks Field(..., description=...)')


def settings_round_trip(component: Component) -> None:
    """Its options can be written to a pipeline file, and read back."""
    written = json.loads(json.dumps(component.as_settings()))
    read = type(component).parse({key: value for key, value in written.items() if key != "name"})
    require(read.as_settings() == written, f"{written} came back as {read.as_settings()}")


CHECKS: list[Check] = [described, settings_round_trip]
