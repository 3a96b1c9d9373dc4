"""A store's columns are written and read a chunk at a time."""

import pickle
import tracemalloc

import numpy as np
import pytest

from fusion_engine.data.dataset import COLUMNS
from fusion_engine.data.importing.importer import import_plan
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.store import building, layout, long_column
from fusion_engine.data.views import ViewSpec

SPECS = [ViewSpec(name="a", kind="vector", shape=(1,))]


def make_long(monkeypatch, chunk_rows):
    for module in (building, layout, long_column):
        monkeypatch.setattr(module, "CHUNK_ROWS", chunk_rows)
    monkeypatch.setattr(long_column, "_BYTES_IN_MEMORY", 16)


def uneven():
    """Each piece lacks some columns, and has the others in its own types."""
    values = {"a": np.ones((5, 1), np.float32)}
    yield Rows(values, labels=np.array([1, 2, None, 10, 1]), group=np.arange(5), ids=np.array(list("abcde")))
    yield Rows(values, {"a": np.arange(5) > 1}, stamp_ns=np.arange(5), split=np.full(5, 2))
    yield Rows(values, labels=np.array(["cat"] * 5), group=np.array(["ann"] * 5), ids=np.arange(98, 103))


@pytest.mark.parametrize("chunk_rows", [2, 5, 7])
def test_chunks_give_the_same_store(chunk_rows, tmp_path, monkeypatch):
    plan = Plan(SPECS, [Part("all", 15, uneven)])
    whole = import_plan(plan, tmp_path / "whole.zarr")
    make_long(monkeypatch, chunk_rows)
    store = pickle.loads(pickle.dumps(import_plan(plan, tmp_path / "long.zarr")))
    assert store.info["fingerprint"] == whole.info["fingerprint"]
    for name in COLUMNS:
        np.testing.assert_array_equal(getattr(store, name), getattr(whole, name), strict=True)
    assert store.labels.tolist() == ["1", "2", None, "10", "1", *[None] * 5, *["cat"] * 5]
    assert store.group.tolist() == [*"01234", "#5", "#6", "#7", "#8", "#9", *["ann"] * 5]
    assert store.ids.tolist() == [*"abcde", *[""] * 5, "98", "99", "100", "101", "102"]


def test_the_ids_are_never_all_in_memory(tmp_path, monkeypatch):
    def pieces(count=60):
        ids = np.char.add("x" * 100, np.arange(500).astype(str))
        return (Rows({"a": np.ones((500, 1), np.float32)}, ids=ids) for _ in range(count))

    make_long(monkeypatch, 500)
    monkeypatch.setattr("fusion_engine.data.store.chunks.SHARD_BYTES", 1 << 16)
    import_plan(Plan(SPECS, [Part("first", 500, lambda: pieces(1))]), tmp_path / "first.zarr")
    tracemalloc.start()
    try:
        store = import_plan(Plan(SPECS, [Part("all", 30_000, pieces)]), tmp_path / "long.zarr")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert store.ids[-1] == "x" * 100 + "499"
    assert peak < store.ids.nbytes / 3
