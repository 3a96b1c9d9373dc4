"""A table that is worked on in blocks, and kept on disk, gives the store that it gives in memory."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from fusion_engine.basics.errors import DataError
from fusion_engine_plugins.readers.timed import cells, database, leaks, spilling, table_text

ROWS = 300


def make_long(monkeypatch, cells_at_once=500, bytes_at_once=700):
    monkeypatch.setattr(spilling, "CELLS_AT_ONCE", cells_at_once)
    monkeypatch.setattr(table_text, "_BYTES_AT_ONCE", bytes_at_once)
    monkeypatch.setattr(database, "_LARGE_BYTES", 0)


def frame(seed):
    random = np.random.default_rng(seed)
    found = pd.DataFrame(random.normal(size=(ROWS, 3)).round(3), columns=["acc_x", "acc_y", "acc_z"])
    found["acc_y"] = found["acc_y"].mask(random.random(ROWS) < 0.1)
    found["level"] = np.where(random.random(ROWS) < 0.03, -9999, random.random(ROWS).round(3))
    found["door"] = random.choice(["true", "false"], ROWS)
    found["weather"] = random.choice(["rain", "café", ""], ROWS)
    return found.assign(subject=np.arange(ROWS) // 100, label=np.array(["a", "b"])[np.arange(ROWS) // 50 % 2])


def samples(folder):
    lines = frame(0).assign(split=["train", "test"] * (ROWS // 2)).to_csv(index=False).splitlines()
    lines[100:100] = ["# a pause", *[",,,,,,,,"] * 120, lines[0]]
    (folder / "a.csv.gz").write_bytes(gzip.compress("\r\n".join(lines).encode("windows-1252") + b"\0\0"))


def log(folder):
    order = np.r_[0:150, 160:170, 150:160, 170:ROWS]
    frame(1).assign(time=np.where(np.arange(ROWS) % 77, order / 20, np.nan)).to_csv(
        folder / "a.csv", index=False
    )


def slow_log(folder):
    frame(2).drop(columns="subject").assign(time=np.arange(ROWS)[::-1] * 0.5).to_csv(
        folder / "a.csv", index=False
    )


def paired(folder):
    whole = frame(3).assign(id=[f"r{row}" for row in range(ROWS)])
    whole[["id", "acc_x", "acc_y", "acc_z", "label"]].to_csv(folder / "day1_motion.csv", index=False)
    whole[["id", "level", "weather", "label"]].sample(frac=0.9, random_state=0).to_csv(
        folder / "day1_air.csv", index=False
    )


@pytest.mark.parametrize(
    ("write", "wide"), [(samples, 512), (samples, 4), (log, 512), (slow_log, 512), (paired, 512)]
)
def test_blocks_give_the_same_store(write, wide, folder, load, monkeypatch):
    monkeypatch.setattr(cells, "_WIDE", wide)
    write(folder)
    whole = load(**(options := {"files": "{recording}_{sensor}"} if write is paired else {}))
    make_long(monkeypatch)
    assert load(**options).info | {"path": ""} == whole.info | {"path": ""}


def test_a_fault_in_a_later_block_names_its_row(table, load, monkeypatch):
    make_long(monkeypatch)
    values = np.random.default_rng(0).normal(size=ROWS).round(3).astype(object)
    values[250] = "1..5"
    table("a.csv", x=values, y=np.arange(ROWS) % 7, label=np.arange(ROWS) % 2)
    with pytest.raises(DataError, match='"x", row 251 '):
        load()


def test_a_long_tables_values_are_never_all_in_memory(folder, load, monkeypatch):
    values = np.random.default_rng(0).integers(1000, size=(8000, 50))
    header = ",".join(f"a_{k}" for k in range(50))
    for name, rows in (("first.csv", values[:50]), ("long.csv", values)):
        np.savetxt(folder / name, rows, "%d", ",", header=header, comments="")
    make_long(monkeypatch, 20_000, 20_000)
    monkeypatch.setattr(leaks, "_MOST_VALUES", 20_000)
    monkeypatch.setattr("fusion_engine.data.store.chunks.SHARD_BYTES", 1 << 16)
    load(folder / "first.csv")
    tracemalloc.start()
    try:
        store = load(folder / "long.csv")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(np.sort(np.hstack(list(store.views.values()))), np.sort(values))
    assert peak < values.nbytes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "windows-1252"])
@pytest.mark.parametrize("bytes_at_once", [4, 100])
def test_no_letter_is_cut_between_blocks(encoding, bytes_at_once, table, monkeypatch):
    make_long(monkeypatch, bytes_at_once=bytes_at_once)
    words = "café €" if encoding == "windows-1252" else "café 日本語 🙂🙂"
    lines = ["x,label", *["1,plain"] * 40, *(f"{row},{words}" for row in range(40))]
    file = table("a.csv", ("\ufeff" * (encoding == "utf-16-be") + "\r\n".join(lines)).encode(encoding))
    assert list(filter(None, "".join(table_text.text_blocks(file, None)()).split("\n"))) == lines
