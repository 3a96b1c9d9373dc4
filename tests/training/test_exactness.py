"""A GPU's work is exact whatever the caller has set, and leaves those settings alone."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from fusion_engine.export.tracing import trace
from fusion_engine.training.ranks import placed
from tests.pretend_gpu import GPU, pretend_gpu

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")
PRECISIONS = [f"backends.{level}.fp32_precision" for level in ("cuda.matmul", "cudnn.conv", "cudnn.rnn")]
READINGS = [
    *PRECISIONS,
    *(f"backends.{level}fp32_precision" for level in ("", "cudnn.", "mkldnn.matmul.")),
    *(f"backends.cudnn.{option}" for option in ("allow_tf32", "benchmark", "deterministic", "enabled")),
    "backends.cuda.matmul.allow_tf32",
    "get_float32_matmul_precision()",
]


def read(name):
    try:
        return eval(f"torch.{name}")
    except RuntimeError:
        return "refused"


def settings_after(choice, places):
    """Return the precisions in the block, and all settings after it and after later changes above them."""
    exec(choice, vars(torch))
    inside, after = None, []
    if places:
        with pretend_gpu(), placed(torch.nn.Identity(), GPU):
            inside = [read(name) for name in PRECISIONS]
            # The compiler does this, which turns an inherited value into one of its own.
            torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision
    for later in (torch.backends.fp32_precision, "ieee", "tf32", "none"):
        torch.backends.fp32_precision = later
        after.append({name: read(name) for name in READINGS})
    return inside, after


def in_new_process(function, *arguments):
    """Some settings can't be undone, so each call has a process of its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._dynamo"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return list(pool.map(function, *arguments))


def precisions_after_tracing(precision):
    torch.backends.cudnn.conv.fp32_precision = precision
    trace(torch.nn.ReLU(), [torch.ones(1, 2)], ["x"], ["y"])
    return [read(name) for name in PRECISIONS[1:]]


def test_tracing_works_beside_a_callers_precision_and_keeps_it():
    assert in_new_process(precisions_after_tracing, ["ieee"]) == [["ieee", "tf32"]]


@pytest.mark.parametrize(
    "choice",
    [
        "",
        "backends.fp32_precision = 'tf32'",
        "backends.cuda.matmul.fp32_precision = 'tf32'",
        "backends.cudnn.fp32_precision = 'tf32'",
        "backends.cudnn.conv.fp32_precision = 'ieee'",
        "backends.cudnn.rnn.fp32_precision = 'tf32'; backends.fp32_precision = 'ieee'",
        "set_float32_matmul_precision('medium'); backends.cudnn.benchmark = True",
        "backends.cuda.matmul.allow_tf32 = True; backends.cudnn.allow_tf32 = False",
    ],
)
def test_a_gpu_works_without_tf32_and_leaves_the_callers_settings(choice):
    (inside, after), (_, untouched) = in_new_process(settings_after, [choice] * 2, [True, False])
    assert inside == ["ieee"] * 3
    assert after == untouched
