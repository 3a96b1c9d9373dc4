import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fusion_engine.data.timeline import in_time_order


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 3)), min_size=1))
def test_rows_go_by_sequence_then_stamp_then_place(rows):
    sequence, stamp_ns = map(np.array, zip(*rows, strict=True))
    places = range(len(rows))
    assert in_time_order(sequence, stamp_ns, len(rows)).tolist() == sorted(places, key=rows.__getitem__)
    assert in_time_order(sequence, None, len(rows)).tolist() == sorted(places, key=sequence.__getitem__)
    assert in_time_order(None, None, len(rows)).tolist() == list(places)
