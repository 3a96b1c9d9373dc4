import numpy as np
import pytest
import torch
from torch.testing import assert_close

from fusion_engine.components import Timeline, create, timeline
from fusion_engine.opinion import Opinion


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr(timeline, "_SHORTEST_PIECE", 8)
    monkeypatch.setattr(timeline, "_PATIENCE", 12)


def row_by_row(module, opinions, line):
    weights = torch.empty_like(opinions.weight)
    for rows in line.sequences():
        state = module.start(1)
        for row in rows:
            state, filtered = module.step(state, opinions[[row]], torch.tensor(line.dt_s[[row]]))
            weights[row] = filtered.weight[0]
    return weights


@pytest.mark.parametrize(
    ("name", "options"),
    [("kalman", {"process_noise": noise}) for noise in (1, 0.01, 0)] + [("markov", {})],
)
def test_long_sequences_get_the_answers_of_single_steps(name, options):
    random = np.random.default_rng(0)
    sequence = random.permutation(np.repeat([0, 1, 2], [401, 5, 160]))
    stamp_ns = random.integers(0, 400 * 10**9, len(sequence))
    weight = random.gamma(0.5, 2, (len(sequence), 3)) + 40 * np.eye(3)[stamp_ns // (50 * 10**9) % 3]
    weight[(stamp_ns > 100e9) & (stamp_ns < 140e9)] = 0
    opinions, line = Opinion(torch.tensor(weight, dtype=torch.float32)), Timeline.of(sequence, stamp_ns)
    module = create("filter", name, decay_s=1e9 if 0 in options.values() else 20, **options).build(3)
    assert_close(module.run(opinions, line).weight, row_by_row(module, opinions, line), rtol=1e-5, atol=1e-5)


def test_a_state_that_never_forgets_is_exact():
    sequence = np.repeat([0, 1], [700, 300])
    values = torch.randint(9, (1000,), generator=torch.Generator().manual_seed(0))
    sums = Timeline.of(sequence).scan(lambda total, x, _: (total + x,) * 2, torch.tensor([0, 100]), values)
    assert sums.tolist() == [*values[:700].cumsum(0), *(100 + values[700:].cumsum(0))]


def test_a_filter_that_forgets_takes_far_fewer_steps_than_rows():
    steps = []

    def step(mean, x, _):
        steps.append(len(x))
        return (0.5 * (mean + x),) * 2

    values = torch.rand(20_000, generator=torch.Generator().manual_seed(0))
    Timeline.of(np.zeros(20_000)).scan(step, torch.zeros(1), values)
    assert len(steps) < 100
    assert sum(steps) < 6 * len(values)
