import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fusion_engine.basics.errors import DataError
from fusion_engine.components import FilterModule, Timeline
from fusion_engine.opinion import Opinion


class Totals(FilterModule):
    """Puts out the sum of its sequence's weights so far, and the time that it has run."""

    def start(self, sequences):
        return torch.zeros(sequences, 2)

    def step(self, state, opinion, dt_s):
        state = state + torch.stack([opinion.weight[:, 0], dt_s], -1)
        return state, Opinion(state)


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 99)), unique=True, max_size=20))
def test_each_row_sees_only_the_past_of_its_own_sequence(rows):
    sequence, stamp = np.array([name for name, _ in rows]), np.array([time for _, time in rows], np.int64)
    weight = torch.arange(2.0 * len(rows)).view(-1, 2)
    timeline = Timeline.of(sequence, stamp * 10**9)
    found = Totals().run(Opinion(weight), timeline).weight
    assert len(found) == len(rows)
    assert len(timeline.sequences()) == len(set(sequence))
    for row, (name, time) in enumerate(rows):
        past = (sequence == name) & (stamp <= time)
        assert found[row].tolist() == [weight[past, 0].sum(), time - stamp[past].min()]


def test_without_stamps_rows_are_in_order_a_second_apart():
    timeline = Timeline.of(np.array([7, 3, 7, 7]))
    assert [rows.tolist() for rows in timeline.sequences()] == [[0, 2, 3], [1]]
    assert timeline.dt_s.tolist() == [0, 0, 1, 1]


def test_calendar_stamps_keep_their_nanoseconds():
    timeline = Timeline.of(np.zeros(2), np.array([1700000000000000002, 1700000000000000001]))
    assert timeline.order.tolist() == [1, 0]
    assert timeline.dt_s.tolist() == pytest.approx([1e-9, 0])


def test_rows_and_timeline_must_agree():
    with pytest.raises(DataError, match="3 rows but the timeline has 2"):
        Totals().run(Opinion(torch.ones(3, 2)), Timeline.of(np.zeros(2)))
