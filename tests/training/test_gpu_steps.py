"""How a GPU takes its steps, on the stand-in for one: which streams, graphs and compiler it uses."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

import fusion_engine as fe
from fusion_engine.basics.errors import FusionWarning, SettingsError
from fusion_engine.components import Divergence
from fusion_engine.training import stepping
from tests.generated import blobs, pictures
from tests.pretend_gpu import pretend_gpu

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_gpu.py uses the real one")


def losses(device="cuda", make=None, divergence="phd", **train):
    """Train two small backbones, for 8 steps of 10 pairs."""
    torch.manual_seed(0)
    make = make or (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1)))
    model = fe.FusionClassifier(
        views={"rgb": {"encoder": make()}, "depth": {"encoder": make()}},
        train={"epochs": 2, "batch_size": 10, "lr": 0.02, **train},
        divergence=divergence,
        device=device,
        weigh_views=False,
        novelty=False,
        memory_mb=0,
        random_state=0,
    )
    return [epoch["loss"] for epoch in model.fit(*pictures(48, side=12)).summary_["history"]]


@pytest.fixture
def compiled(monkeypatch):
    """The views that each call of compiled code took."""
    calls = []

    def compile(function, **_):
        return lambda *given: calls.append(given[-1]) or function(*given)

    monkeypatch.setattr(torch, "compile", compile)
    return calls


def test_backbones_fork_from_the_step_and_join_it_again(monkeypatch):
    events = []

    class Stream:
        def __init__(self, name):
            self.name = name

        def wait_stream(self, other):
            events.append(f"{self.name} waits for {other.name}")

    @contextmanager
    def running_on(stream):
        events.append(f"run on {stream.name}")
        current.append(stream)
        yield
        current.pop()

    current = [Stream("usual")]
    monkeypatch.setattr(stepping, "stream_for", lambda _, purpose: Stream(purpose))
    with pretend_gpu() as graphs:
        torch.cuda.parts |= {"stream": running_on, "current_stream": lambda _: current[-1]}
        side_by_side = losses()
        first_step, plain = events[:9], losses(cuda_graph=False)
    assert first_step == [
        "capture waits for usual",
        "run on capture",
        "view 0 waits for capture",
        "run on view 0",
        "view 1 waits for capture",
        "run on view 1",
        "capture waits for view 0",
        "capture waits for view 1",
        "usual waits for capture",
    ]
    assert [graph.replays for graph in graphs] == [5]
    np.testing.assert_allclose(side_by_side, plain, rtol=1e-5)


class Unknown(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 2, 12)


@pytest.mark.parametrize(
    ("least", "options", "expected"),
    [
        (160, {}, [(0,), (1,)]),
        (161, {}, []),
        (160, {"compile": False}, []),
        (160, {"make": Unknown}, []),
        (160, {"device": "cpu"}, []),
        (161, {"compile": True, "device": "cpu"}, [(0, 1)]),
    ],
)
def test_only_a_long_training_of_known_backbones_compiles_unasked(
    monkeypatch, compiled, least, options, expected
):
    monkeypatch.setattr(stepping, "IMAGES_TO_REPAY_COMPILING", least)
    with pretend_gpu():
        losses(**options)
    assert sorted(set(compiled)) == expected


@pytest.mark.parametrize("works", [True, False])
def test_compiling_changes_no_result_even_where_it_fails(monkeypatch, recwarn, works):
    graphs, compile = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        if not works:
            raise RuntimeError("Failed to find C compiler")
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda function, **named: compile(function, backend=backend, **named)
    )
    np.testing.assert_allclose(losses("cpu", compile=True), losses("cpu"), rtol=1e-5)
    assert len(graphs) == 1  # The whole of both encoders, and only once.
    said = [str(each.message) for each in recwarn if each.category is FusionWarning]
    assert sum("could not be compiled" in text and "C compiler" in text for text in said) == (not works)


def test_compiled_code_that_fails_in_the_backward_pass_gives_way_to_plain_code(monkeypatch):
    def refuse(_):
        raise AssertionError("expected size 4==4, stride 1==100 at dim=1")

    def compile(function, **_):
        def compiled(prepared, places, views):
            assert not torch.backends.cudnn.deterministic
            (features,) = function(prepared, places, views)
            if views == (0,):  # By then the other view has its gradients.
                features.register_hook(refuse)
            return [features]

        return compiled

    monkeypatch.setattr(torch, "compile", compile)
    without_chance = {"crop": 1.0, "drop_views": 0}
    with pretend_gpu():
        with pytest.warns(FusionWarning, match="could not be compiled.*expected size"):
            found = losses(compile=True, **without_chance)
        np.testing.assert_allclose(found, losses(**without_chance), rtol=1e-5)


def test_an_interrupted_fit_leaves_no_graph_behind():
    def stop(task, done, total):
        if done == 5:
            raise KeyboardInterrupt

    model = fe.FusionClassifier(learner="network", folds=1, random_state=0)
    with pretend_gpu() as graphs, pytest.raises(KeyboardInterrupt):
        model.fit(*blobs(), progress=stop)
    assert [graph.calls for graph in graphs] == [None]


def test_running_out_of_memory_in_a_capture_is_told_as_such():
    @contextmanager
    def failing(*_, **__):
        try:
            raise torch.OutOfMemoryError("CUDA out of memory")
        finally:
            raise RuntimeError("capturing stream has unjoined work")
        yield

    with pretend_gpu():
        torch.cuda.parts["graph"] = failing
        with pytest.raises(fe.FusionError, match="ran out of memory"):
            losses()


def test_a_step_that_reads_a_value_is_refused_a_graph():
    class Reading(Divergence):
        name = "reading"

        def __call__(self, p, q):
            return (p - q).square().sum(-1) / p.detach().max().item()

    with pretend_gpu(), pytest.raises(SettingsError, match="cuda_graph to false"):
        losses(divergence=Reading(), cuda_graph=True)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu, cpu: gpu + cpu,
        lambda gpu, cpu: torch.cat([cpu, gpu[1:].square()]),
        lambda gpu, cpu: cpu[gpu > 0],
        lambda gpu, cpu: cpu.sum().add_(gpu.sum()),
        lambda gpu, cpu: gpu.index_select(0, cpu.long()),
        lambda gpu, cpu: nn.Linear(2, 2).to(gpu.device)(cpu),
        lambda gpu, cpu: np.sum(np.asarray(gpu)),
        lambda gpu, cpu: torch.rand(2, device=gpu.device, generator=torch.Generator()),
    ],
)
def test_the_stand_in_refuses_what_cuda_would(mistake):
    with pretend_gpu():
        cpu = torch.ones(2)
        gpu = cpu.to("cuda")
        assert (gpu[cpu.long()] * cpu.sum()).cpu().numpy().tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="On a GPU this fails"):
            mistake(gpu, cpu)
