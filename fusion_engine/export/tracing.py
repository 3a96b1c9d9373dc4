"""Traces torch modules to ONNX, and proves that the graph gives what the module gives."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fusion_engine.components.usual import Bound, noting
from fusion_engine.export.shortening.usual import NOTES
from fusion_engine.runtime.graphs import open_graph
from fusion_engine.training.exactness import readable_tf32

# Old enough for the onnxruntime builds that robots' vendors ship.
_OPSET, _IR_VERSION = 18, 8
TOLERANCE = 1e-3
Probes = Sequence[Sequence[Tensor]]


class TracingError(Exception):
    """A module doesn't trace, or its graph gives other results."""


class Traced(nn.Module):
    """Lets a function be traced. `owner` is the module whose weights it uses."""

    def __init__(self, function: Callable[..., Any], owner: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.owner = function, owner

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


class _Noting(nn.Module):
    """Gives the values whose usual ranges a module notes as further outputs, to find them in its graph."""

    def __init__(self, module: nn.Module, ranges: list[tuple[Bound, Bound]]) -> None:
        super().__init__()
        self.module, self.keep = module, ranges.extend

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with noting() as notes:
            outputs = self.module(*inputs)
        self.keep((least, most) for _, least, most in notes)
        return *(outputs if isinstance(outputs, tuple) else (outputs,)), *(values for values, *_ in notes)


def trace(
    module: nn.Module,
    example: Sequence[Tensor],
    inputs: list[str],
    outputs: list[str],
    any_length: bool = False,
) -> bytes:
    """Return the module's graph for inputs shaped like `example`, or with `any_length` along axis 1."""
    shapes, ranges = torch.export.ShapesCollection(), list[tuple[Bound, Bound]]()
    if any_length:
        shapes[example[0]] = {1: torch.export.Dim.DYNAMIC}
    try:
        with quiet(), readable_tf32(), torch.no_grad():
            program = torch.export.export(
                _Noting(module, ranges).eval(),
                tuple(example),
                dynamic_shapes=shapes if any_length else None,
                strict=False,
            )
            _match_clamp_bounds(program.graph)
            exported = torch.onnx.export(
                program,
                custom_translation_table={torch.ops.aten.softplus.default: _softplus},
                input_names=inputs,
                output_names=[*outputs, *(f"noted_{number}" for number in range(len(ranges)))],
                opset_version=_OPSET,
                optimize=False,
                verbose=False,
            )
            assert exported is not None
            _tidy(exported.model)
            exported.model.ir_version = _IR_VERSION
            return _with_notes(exported.model_proto, len(outputs), ranges).SerializeToString()
    except Exception as error:  # a plugin's code runs here, and may raise anything
        raise TracingError(_root_cause(error)) from error


def results_of(graph: bytes, probes: Probes) -> list[list[np.ndarray]]:
    try:
        session = open_graph(graph, torch.get_num_threads())
        names = [given.name for given in session.get_inputs()]
        return [
            session.run(None, dict(zip(names, (x.numpy() for x in probe), strict=True))) for probe in probes
        ]
    except Exception as error:  # onnxruntime's exceptions share no base class
        raise TracingError(_root_cause(error)) from error


@torch.no_grad()
def largest_difference(
    graph: bytes,
    module: nn.Module,
    probes: Probes,
    compared: Callable[[list[np.ndarray]], np.ndarray] = lambda outputs: outputs[0],
) -> float:
    """Return how far the graph is from the module, as a share of the largest value or of 1 if that's more."""
    differences = []
    for probe, outputs in zip(probes, results_of(graph, probes), strict=True):
        wanted = module(*probe)
        wanted = compared([x.numpy() for x in (wanted if isinstance(wanted, tuple) else (wanted,))])
        differences.append(np.abs(compared(outputs) - wanted).max() / max(1, np.abs(wanted).max()))
    largest = float(np.max(differences))
    if not largest <= TOLERANCE:
        raise TracingError(f"its graph's results differ from torch's by {largest:.2g}")
    return largest


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter and the quantiser write pages of advice that is meant for their own developers."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _tidy(model: Any) -> None:
    """Optimise much as the exporter would, but keep `x + 1e-12`, which it takes for `x` and divides by."""
    from onnx_ir.passes import common as passes
    from onnxscript import optimizer, rewriter
    from onnxscript.rewriter.rules import common as rules

    passes.InlinePass()(model)
    chosen = [
        rules.fuse_batchnorm_into_conv_rule,
        rules.fuse_pad_into_conv_rule,
        rules.no_op_cast_rule,
        rules.no_op_expand_rule,
        rules.collapse_slice_rule,
        rules.successive_clip_relu_rule,
        rules.max_min_rule,
        rules.min_max_rule,
        rules.mul_by_1_rule,
    ]
    for _ in range(2):
        optimizer.fold_constants(model, onnx_shape_inference=True)
        rewriter.rewrite(model, chosen)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.OutputFixPass()(model)
    passes.NameFixPass()(model)
    passes.ClearMetadataAndDocStringPass()(model)  # It holds stack traces, with this computer's paths.


def _with_notes(model: Any, outputs: int, ranges: list[tuple[Bound, Bound]]) -> Any:
    """Move the noted values from the graph's outputs to its metadata."""
    copied = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "Identity"}
    notes = []
    for output, ends in zip(model.graph.output[outputs:], ranges, strict=True):
        name = output.name
        while name in copied:
            name = copied[name]
        notes.append((name, *ends))
    del model.graph.output[outputs:]
    if notes:
        model.metadata_props.add(key=NOTES, value=json.dumps(notes))
    return model


def _softplus(values: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """ONNX's own operator doesn't overflow, so the exporter's four further nodes aren't needed."""
    from onnxscript import opset18

    if beta == 1:
        return opset18.Softplus(values)
    scale = opset18.CastLike(opset18.Constant(value_float=float(beta)), values)  # type: ignore[type-var]
    return opset18.Div(opset18.Softplus(opset18.Mul(values, scale)), scale)


def _match_clamp_bounds(graph: torch.fx.Graph) -> None:
    """The exporter fails on `clamp(0.5, 1)`, whose bounds differ in type."""
    for node in graph.nodes:
        if node.target in (torch.ops.aten.clamp.default, torch.ops.aten.clamp_.default):
            tensor, *bounds = node.args
            if {type(bound) for bound in bounds} == {int, float}:
                node.args = (tensor, *map(float, bounds))


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")
