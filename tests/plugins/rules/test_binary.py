from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fusion_engine.basics.errors import DataError
from fusion_engine.components import create
from fusion_engine.opinion import Opinion
from fusion_engine_plugins.rules import ds_bpa, ds_combine


def dempster_table(first, second):
    (t1, f1, u1), (t2, f2, u2) = first, second
    agreement = 1 - t1 * f2 - f1 * t2
    return [m / agreement for m in (t1 * t2 + t1 * u2 + u1 * t2, f1 * f2 + f1 * u2 + u1 * f2, u1 * u2)]


def numbers(bpa):
    return [float(mass) for mass in bpa]


@pytest.mark.parametrize("given_as", [float, np.array, torch.tensor])
def test_reference_values(given_as):
    first, second = ds_bpa(given_as(0.9), 0.8), ds_bpa(0.3, given_as(0.5))
    assert numbers(first) == pytest.approx([0.72, 0.08, 0.2])
    combined = ds_combine(first, second)
    assert combined._fields == ("true", "false", "uncertain")
    assert combined.true.dtype == first.true.dtype
    assert numbers(combined) == pytest.approx([0.676630, 0.187500, 0.135870], abs=1e-6)


def test_one_frame_per_class_gives_the_reference_true_masses():
    evidence = torch.tensor([[8.0, 1, 3], [2, 4, 1]])
    bpas = [ds_bpa(e / e.sum(), 1 - Opinion.from_evidence(e).uncertainty) for e in evidence]
    assert ds_combine(*bpas).true.tolist() == pytest.approx([0.450980, 0.184466, 0.121951], abs=1e-6)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 0.99)), min_size=1, max_size=5))
def test_it_equals_dempsters_table_folded_pairwise(sources):
    bpas = [ds_bpa(*source) for source in sources]
    assert numbers(ds_combine(*bpas)) == pytest.approx(reduce(dempster_table, map(numbers, bpas)), abs=1e-7)


@pytest.mark.parametrize("size", [10, 10**8, 10**20])
def test_the_rule_matches_exact_fractions_for_sure_views_that_disagree(size):
    evidence = [[size, 1, 0], [2, size, 1], [size, 3, 5]]
    frames = [
        reduce(
            dempster_table, [[Fraction(m, sum(e) + 3) for m in (e[k], sum(e) - e[k], 3)] for e in evidence]
        )
        for k in range(3)
    ]
    true, _, uncertain = np.array(frames).T
    doubt = uncertain.sum() / 3
    expected = np.log1p(((1 - doubt) * true / true.sum() / doubt).astype(float))
    fused = create("rule", "ds_combine")(Opinion.from_evidence(torch.tensor(np.array(evidence, float))))
    assert_close(fused.weight, torch.from_numpy(expected))


def test_certain_sources_that_contradict_give_total_uncertainty():
    reading = torch.tensor([0.0, 1.0], requires_grad=True)
    combined = ds_combine(ds_bpa(1, 1), ds_bpa(reading, 1))
    combined.true.sum().backward()
    assert torch.stack(combined).T.tolist() == [[0, 0, 1], [1, 0, 0]]
    assert reading.grad.isfinite().all()


def test_no_source_is_total_uncertainty():
    assert numbers(ds_combine()) == [0, 0, 1]


def test_hundreds_of_nearly_certain_sources_do_not_underflow():
    sources = [ds_bpa(1, 0.9999)] * 201 + [ds_bpa(0, 0.9999)] * 200
    assert numbers(ds_combine(*sources)) == pytest.approx([1 / 1.0001, 0.0001 / 1.0001, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ds_bpa(1.5, 0.5), r"got 1\.5"),
        (lambda: ds_bpa(0.5, float("nan")), "got nan"),
        (lambda: ds_bpa([0, 1], [0, 1, 1]), "don't broadcast"),
        (lambda: ds_combine((0.5, 0.5, 0.5)), "sum to 1"),
        (lambda: ds_combine(0.5, 0.2, 0.3), "each source as its own"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(DataError, match=message):
        call()
