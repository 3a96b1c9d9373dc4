"""Two gloo ranks, forked from one fresh process, against one."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from timm.layers import BatchNormAct2d
from torch import distributed, nn

import fusion_engine as fe
from fusion_engine.basics.errors import SettingsError
from fusion_engine.training import ranks
from fusion_engine.training.normalising import SharedStatistics
from tests.generated import blobs
from tests.pretend_gpu import pretend_gpu

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface"),
    pytest.mark.timeout(120),
]


def as_rank(rank, file, work, arguments):
    distributed.init_process_group("gloo", f"file://{file}", rank=rank, world_size=2)
    return work(*arguments)


@pytest.fixture
def on_two_ranks(tmp_path, monkeypatch):
    # This process may have run a backward pass, whose threads don't survive a fork.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "fusion_engine.estimators.classifier", "torch._dynamo"])
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def run(work, *arguments):
        with ProcessPoolExecutor(2, context) as pool:
            started = [pool.submit(as_rank, rank, tmp_path / "meeting", work, arguments) for rank in (0, 1)]
            return [each.result() for each in started]

    return run


def normalised(layers_and_rows):
    """For each layer: its output, the rows' gradient, and its state and gradients summed over the ranks."""
    found = []
    for layer, rows in deepcopy(layers_and_rows):
        own = rows[ranks.own_rows(len(rows))].requires_grad_()
        with SharedStatistics([layer] if distributed.is_initialized() else []).used():
            output = layer(own)
        output.float().sin().sum().backward()
        assert "forward" not in vars(layer)
        summed = [sum(ranks.from_all(parameter.grad)) for parameter in layer.parameters()]
        whole = ranks.concatenated([[output.detach(), own.grad]])
        found.append([x.float().numpy() for x in (*whole, *summed, *layer.buffers())])
    return found


def test_ranks_normalise_as_one_does_with_all_their_rows(on_two_ranks):
    torch.manual_seed(0)
    cases = [
        (BatchNormAct2d(3), torch.randn(4, 3, 5, 5) + torch.arange(4.0).view(-1, 1, 1, 1)),
        (nn.BatchNorm1d(3, affine=False, momentum=None), torch.randn(2, 3)),
        (nn.BatchNorm1d(3, track_running_stats=False), 300 + torch.randn(6, 3, 7)),
        (nn.BatchNorm1d(3).eval(), torch.randn(4, 3)),
    ]
    for found in on_two_ranks(normalised, cases):
        for layer, expected in zip(found, normalised(cases), strict=True):
            for one, other in zip(layer, expected, strict=True):
                np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-3)


class WithSpareLayer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.used = nn.Sequential(nn.Linear(width, 4, bias=False), nn.BatchNorm1d(4))
        self.spare = nn.Linear(4, 4)

    def forward(self, rows):
        return self.used(rows)


def losses(modules):
    """Each step takes every row, so that it is the same however the ranks share them."""
    views, labels = blobs(48)
    model = fe.FusionClassifier(
        views={"a": {"encoder": modules["a"]}, "b": {"encoder": modules["b"]}},
        train={"epochs": 4, "batch_size": 48, "lr": 0.05, "drop_views": 0},
        folds=1,
        random_state=0,
    )
    model.fit(views, labels)
    return [epoch["loss"] for epoch in model.summary_["history"]]


@pytest.mark.parametrize("is_own_class", [True, False])
def test_ranks_train_a_module_with_an_unused_layer_as_one_does(on_two_ranks, is_own_class):
    torch.manual_seed(0)
    modules = {name: WithSpareLayer(values.shape[1]) for name, values in blobs(48)[0].items()}
    if not is_own_class:
        for module in modules.values():
            module.used[0].spare = module.spare
        modules = {name: module.used for name, module in modules.items()}
    np.testing.assert_allclose(on_two_ranks(losses, modules), [losses(modules)] * 2, rtol=1e-3)


def replayed(modules, rows):
    """Train on the stand-in for a GPU, from weights that differ between ranks, on all rows in each step."""
    (views, labels), modules = blobs(rows), deepcopy(modules)
    if not ranks.is_first():
        nn.init.normal_(modules["a"][0].weight)
    model = fe.FusionClassifier(
        views={name: {"encoder": module} for name, module in modules.items()},
        train={"epochs": 6, "batch_size": rows, "lr": 0.05, "drop_views": 0},
        folds=1,
        weigh_views=False,
        novelty=False,
        random_state=0,
    )
    with pretend_gpu() as graphs:
        model.fit(views, labels)
    return [epoch["loss"] for epoch in model.summary_["history"]], [graph.replays for graph in graphs]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the stand-in is for machines without a GPU")
@pytest.mark.parametrize(("normalised", "replays"), [(nn.LayerNorm, [3]), (nn.BatchNorm1d, [])])
def test_ranks_replay_a_graph_unless_they_must_exchange_statistics_in_it(on_two_ranks, normalised, replays):
    torch.manual_seed(0)
    modules = {
        name: nn.Sequential(nn.Linear(x.shape[1], 4, False), normalised(4)) for name, x in blobs()[0].items()
    }
    modules["b"][0].spare = nn.Linear(4, 4)
    alone = replayed(modules, 48)[0]
    for found, graphs in on_two_ranks(replayed, modules, 48):
        np.testing.assert_allclose(found, alone, rtol=1e-3)
        assert graphs == replays


def test_one_named_gpu_is_not_given_to_every_rank(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert ranks.choose_device("cuda:1").index == 1
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(SettingsError, match=r"all 3 ranks.*CUDA_VISIBLE_DEVICES"):
        ranks.choose_device("cuda:1")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert ranks.choose_device("cuda").index == ranks.choose_device("cuda:1").index == 1
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(SettingsError, match="at most 2 ranks"):
        ranks.choose_device("cuda")
