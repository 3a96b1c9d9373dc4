"""Heads, rules and filter steps give the same numbers in ONNX Runtime, for inputs the trace never saw."""

import onnxruntime
import torch
from torch import nn
from torch.testing import assert_close

from fusion_engine.components import create
from fusion_engine.opinion import Opinion


class Traced(nn.Module):
    def __init__(self, function, modules=()):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(module, *examples):
    program = torch.onnx.export(module.eval(), examples, dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*inputs):
        feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
        return [torch.from_numpy(output) for output in session.run(None, feed)]

    return run


def test_heads_and_rules():
    torch.manual_seed(0)
    heads = [create("head", name).build(2, 3) for name in ("softplus", "exp", "relu")]
    rules = [create("rule", name) for name in ("simplified_dst", "ds_combine", "cumulative", "average")]

    def fuse(features, trust):
        opinions = Opinion.from_evidence(trust * torch.stack([head(features) for head in heads]))
        return [opinions.weight, *(rule(opinions).masses for rule in rules)]

    run = exported(Traced(fuse, heads), torch.ones(4, 2), torch.ones(3, 1, 1))
    features = torch.tensor([[0.0, 0], [1, -2], [-60, 90], [1e4, 1e4]])
    for trust in torch.tensor([[1.0, 1, 1], [0, 1e-4, 1], [0, 0, 0]]).view(3, 3, 1, 1):
        assert_close(run(features, trust), fuse(features, trust), atol=1e-5, rtol=1e-5)


def test_filter_steps():
    modules = [create("filter", "kalman", surprise_noise=1).build(3), create("filter", "markov").build(3)]
    learned = modules[0].state_dict()
    learned["order.factors"] = torch.linspace(-0.5, 0.5, 66).view(22, 3).sin()
    modules[0].load_state_dict(learned)

    def step(kalman_state, markov_state, weight, dt_s):
        states = (kalman_state, markov_state)
        steps = [m.step(state, Opinion(weight), dt_s) for m, state in zip(modules, states, strict=True)]
        return [*(state for state, _ in steps), *(opinion.masses for _, opinion in steps)]

    found = expected = [module.start(1) for module in modules]
    run = exported(Traced(step, modules), *found, torch.ones(1, 3), torch.ones(1))
    for *weight, dt_s in [
        (0, 0, 0, 0),
        (3, 1, 0, 1),
        (0, 0, 0, 2),
        (0, 300, 0, 0),
        (1, 2, 1, 0.1),
        (2, 0, 0, 1e6),
    ]:
        reading = torch.tensor([weight]).float(), torch.tensor([dt_s]).float()
        found, expected = run(*found[:2], *reading), step(*expected[:2], *reading)
        assert_close(found, expected, atol=1e-5, rtol=1e-5)
