import errno
import os
import shutil
import signal
import threading
import tracemalloc
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st

from fusion_engine import open_store
from fusion_engine.basics.errors import AmbiguousError, DataError, PluginError, SettingsError
from fusion_engine.data.account import SAMPLE, Tally
from fusion_engine.data.dataset import TEST, UNASSIGNED
from fusion_engine.data.importing import decoding, importer
from fusion_engine.data.importing.importer import import_plan
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.store import chunks
from fusion_engine.data.views import ViewSpec

SPEC = ViewSpec(name="x", kind="vector", shape=(2,))
VALUES = np.arange(36, dtype=np.float32).reshape(18, 2)


@pytest.fixture(autouse=True)
def small_shards_and_every_checkpoint(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 16)
    monkeypatch.setattr(chunks, "SHARD_BYTES", 64)
    monkeypatch.setattr(importer, "CHECKPOINT_S", 0)


def files(loaded=None, failures=None, signatures=None):
    """Six parts of three rows. A failure strikes after its part gave some rows."""

    def load(part):
        if loaded is not None:
            loaded.append(part)
        for row in range(3 * part, 3 * part + 3):
            yield Rows(
                {"x": VALUES[row : row + 1]}, labels=np.array([f"class{part}"]), notes=(f"note {part}",)
            )
            if part in (failures or {}):
                raise failures[part]

    return Plan(
        [SPEC], [Part(f"file{n}", 3, partial(load, n), (signatures or {}).get(n, "same")) for n in range(6)]
    )


def of_rows(*pieces, **fields):
    return Plan(
        [SPEC], [Part(f"file{n}", 1, lambda rows=rows: [rows]) for n, rows in enumerate(pieces)], **fields
    )


def test_parts_run_side_by_side_and_keep_their_order(tmp_path):
    second_began = threading.Event()

    def first():
        assert second_began.wait(10)
        yield Rows({"x": VALUES[:9]})

    def second():
        yield Rows({"x": VALUES[9:]})
        second_began.set()

    steps = []
    plan = Plan([SPEC], [Part("a", 9, first), Part("b", 9, second)])
    store = import_plan(plan, tmp_path / "s", workers=2, progress=lambda *step: steps.append(step[1:]))
    np.testing.assert_array_equal(store.views["x"], VALUES)
    assert steps[:3] == [(0, 18), (9, 18), (18, 18)]


def test_a_bad_part_stops_the_import_or_is_skipped_whole(tmp_path):
    plan = files(failures={0: DataError("It is cut."), 2: FileNotFoundError(errno.ENOENT, "No such file")})
    with pytest.raises(DataError, match=r"file0: It is cut.*--skip-bad"):
        import_plan(plan, tmp_path / "s")
    assert not list(tmp_path.iterdir())
    store = import_plan(plan, tmp_path / "s", skip_bad=True)
    np.testing.assert_array_equal(store.views["x"], np.delete(VALUES, [0, 1, 2, 6, 7, 8], 0))
    assert store.info["skipped"] == ["file0: It is cut.", "file2 can't be read: No such file."]


def test_nothing_readable_is_an_error_with_the_cause(tmp_path):
    with pytest.raises(DataError, match=r"no samples\. file0: Cut"):
        import_plan(files(failures=dict.fromkeys(range(6), DataError("Cut."))), tmp_path / "s", skip_bad=True)


def numbered(sizes, planned=None, loaded=None, bad=()):
    """Parts whose rows hold their own numbers, in pieces of seven."""
    starts = np.cumsum([0, *sizes])

    def load(part):
        if loaded is not None:
            loaded.add(part)
        if part in bad:
            raise DataError("Cut.")
        for start in range(starts[part], starts[part + 1], 7):
            numbers = np.arange(start, min(start + 7, starts[part + 1]))
            yield Rows({"x": np.stack([numbers, -numbers], 1).astype("f4")}, ids=numbers)

    return Plan([SPEC], [Part(f"file{n}", rows, partial(load, n)) for n, rows in enumerate(planned or sizes)])


@settings(max_examples=15)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(1, 60))
def test_a_limit_keeps_one_sample_of_each_stretch_and_accounts_for_the_rest(tmp_path_factory, sizes, limit):
    loaded, total = set(), sum(sizes)
    store = import_plan(numbered(sizes, loaded=loaded), tmp_path_factory.mktemp("limit") / "s", limit=limit)
    assert len(set(store.ids)) == len(store) == min(limit, total)
    np.testing.assert_array_equal(store.views["x"][:, 0], store.ids)
    assert np.diff([-1, *store.ids, total]).max() <= 2 * -(-total // limit)
    assert loaded == set(np.searchsorted(np.cumsum(sizes), store.ids, "right"))
    if limit < total:
        assert store.info["account"]["sample"]["left_out"]["beyond the limit"]["count"] == total - limit


def test_a_limit_meets_every_class_of_those_that_take_turns(tmp_path):
    first, second = (import_plan(numbered([100] * 6), tmp_path / f"{n}", limit=60, workers=n) for n in (1, 3))
    assert set(first.ids % 10) == set(range(10))
    assert first.ids.tolist() == second.ids.tolist()
    with pytest.raises(SettingsError, match="at least 1"):
        import_plan(files(), tmp_path / "t", limit=0)


@pytest.mark.parametrize("planned", [[1, 1, 1], [0, 0, 0], [500, 500, 500], [400, 50, 50]])
def test_a_limit_holds_where_the_plan_misjudged_its_parts(tmp_path, planned):
    store = import_plan(numbered([50, 50, 50], planned), tmp_path / "s", limit=30)
    assert len(store) == 30
    assert store.ids.max() >= 125


def test_other_parts_make_up_for_a_skipped_one(tmp_path):
    store = import_plan(numbered([10] * 5, bad=[1]), tmp_path / "s", limit=20, skip_bad=True)
    assert len(store) == 20
    left_out = store.info["account"]["sample"]["left_out"]
    assert {reason: of["count"] for reason, of in left_out.items()} == {
        "can't be read": 10,
        "beyond the limit": 20,
    }


@pytest.mark.parametrize("skip_bad", [False, True])
def test_a_question_is_neither_skipped_nor_answered_with_skip_bad(tmp_path, skip_bad):
    plan = files(failures={2: AmbiguousError("It has two clocks.", {"if so": {"time": "t"}})})
    with pytest.raises(AmbiguousError) as raised:
        import_plan(plan, tmp_path / "s", skip_bad=skip_bad)
    assert str(raised.value) == "file2: It has two clocks. Add this:\n  --set time=t  # if so"


@pytest.mark.parametrize(
    ("tally", "message"),
    [
        (Tally("column", "a.csv", 5, {"view x": ["p", "q"]}, {"text": ["r"]}), "5 columns.*used 2.*out 1"),
        (Tally("row", "a.csv", 19, {SAMPLE: 19}), "19 rows that are samples, but its reader gave 18"),
    ],
)
def test_totals_that_do_not_add_up_leave_no_store(tmp_path, tally, message):
    with pytest.raises(PluginError, match=message):
        import_plan(replace(files(), tallies=(tally,)), tmp_path / "s")
    assert not (tmp_path / "s").exists()


def test_a_skipped_part_takes_its_file_and_rows_out_of_the_account_also_after_a_break(tmp_path):
    def plan(failures):
        return replace(
            files(failures={1: DataError("Cut."), **failures}),
            used_files={tmp_path / f"file{n}.txt": "data" for n in range(6)},
            tallies=(Tally("row", "all", 20, {SAMPLE: 18}, {"blank": 2}),),
        )

    with pytest.raises(KeyboardInterrupt):
        import_plan(plan({4: KeyboardInterrupt()}), tmp_path / "s", skip_bad=True)
    account = import_plan(plan({}), tmp_path / "s", skip_bad=True, root=tmp_path).info["account"]
    assert account["file"]["left_out"] == {"can't be read": {"count": 1, "names": ["file1.txt"]}}
    assert (account["row"]["total"], account["row"]["used"][SAMPLE]["count"]) == (20, 15)
    assert account["row"]["left_out"]["can't be read"]["count"] == 3


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), DataError("Cut.")])
def test_an_import_resumes_after_its_last_finished_part(tmp_path, failure):
    with pytest.raises(type(failure)):
        import_plan(files(failures={4: failure}), tmp_path / "s")
    assert not (tmp_path / "s").exists()
    loaded = []
    resumed = import_plan(files(loaded, signatures={4: "mended"}), tmp_path / "s")
    assert sorted(loaded) == [4, 5]
    assert [path.name for path in tmp_path.iterdir()] == ["s"]
    np.testing.assert_array_equal(resumed.views["x"], VALUES)
    assert {**resumed.info, "path": ""} == {**import_plan(files(), tmp_path / "t").info, "path": ""}


def test_parts_from_a_changed_one_on_are_read_again(tmp_path):
    with pytest.raises(DataError):
        import_plan(files(failures={5: DataError("Cut.")}), tmp_path / "s")
    loaded = []
    plan = files(loaded, signatures={1: "edited"})
    store = import_plan(replace(plan, parts=plan.parts[:2]), tmp_path / "s")
    assert loaded == [1]
    np.testing.assert_array_equal(store.views["x"], VALUES[:6])
    assert os.listdir(tmp_path / "s/views/x/c") == ["0"]  # noqa: PTH208


def test_skips_of_an_earlier_try_are_not_inherited(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        import_plan(
            files(failures={1: DataError("Busy."), 4: KeyboardInterrupt()}), tmp_path / "s", skip_bad=True
        )
    np.testing.assert_array_equal(import_plan(files(), tmp_path / "s").views["x"], VALUES)


def test_damaged_work_of_an_earlier_try_is_done_again(tmp_path):
    with pytest.raises(DataError):
        import_plan(files(failures={4: DataError("Cut.")}), tmp_path / "s")
    shutil.rmtree(tmp_path / ".s.partial/store")
    np.testing.assert_array_equal(import_plan(files(), tmp_path / "s").views["x"], VALUES)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_kill_harms_no_earlier_store_and_loses_little(tmp_path):
    import_plan(of_rows(Rows({"x": VALUES[:2]})), tmp_path / "s")

    def die(task, done, total):
        if done == 11:
            os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        try:
            import_plan(files(), tmp_path / "s", overwrite=True, progress=die)
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    np.testing.assert_array_equal(open_store(tmp_path / "s").views["x"], VALUES[:2])
    loaded = []
    np.testing.assert_array_equal(
        import_plan(files(loaded), tmp_path / "s", overwrite=True).views["x"], VALUES
    )
    assert sorted(loaded) == [3, 4, 5]


def test_a_store_moved_aside_at_the_moment_of_a_kill_comes_back(tmp_path):
    import_plan(files(), tmp_path / ".s.partial/replaced", limit=2)
    with pytest.raises(DataError, match="exists"):
        import_plan(files(), tmp_path / "s")
    assert len(open_store(tmp_path / "s")) == 2


def test_two_imports_never_write_one_store(tmp_path):
    (tmp_path / ".s.partial").mkdir()
    with FileLock(tmp_path / ".s.partial/lock"), pytest.raises(DataError, match="Another process"):
        import_plan(files(), tmp_path / "s")


def test_too_little_space_is_refused_before_any_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=3e9))
    plan = Plan([SPEC], [Part("huge", 10**9, pytest.fail)])
    with pytest.raises(DataError, match=r"needs about 8.0 GB, but its disk has 3.0 GB free"):
        import_plan(plan, tmp_path / "s")


def test_a_disk_that_fills_up_is_named(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(DataError, match="disk is full"):
        import_plan(files(), tmp_path / "s")
    assert not list(tmp_path.iterdir())


def test_columns_and_views_that_some_parts_lack_are_filled(tmp_path):
    full = Rows({"x": VALUES[:1]}, labels=np.array(["b"]), group=np.array([7]), split=np.array([TEST]))
    store = import_plan(of_rows(full, Rows({}, ids=np.array(["p", "q"])), classes=["b", "a"]), tmp_path / "s")
    assert store.present.tolist() == [[True, False, False]]
    assert (store.labels.tolist(), store.classes.tolist()) == (["b", None, None], ["b", "a"])
    assert (store.split.tolist(), store.ids.tolist()) == ([TEST, UNASSIGNED, UNASSIGNED], ["", "p", "q"])
    assert len(set(store.group)) == 3


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (of_rows(Rows({"x": VALUES[:, :1]})), r"shape \(1,\), not \(2,\)"),
        (of_rows(Rows({"xx": VALUES})), 'Did you mean "x"'),
        (of_rows(Rows({"x": VALUES}, labels=np.ones(3))), 'labels has 3, view "x" has 18'),
        (of_rows(Rows({"x": VALUES[:1]}, labels=np.array(["c"])), classes=["a"]), 'Unknown label "c"'),
        (Plan([SPEC, SPEC], []), "different names"),
        (Plan([SPEC.model_copy(update={"shape": (1 << 40,)})], []), "at most 256 MB"),
    ],
)
def test_rows_that_break_the_plan_are_refused(tmp_path, plan, message):
    with pytest.raises(DataError, match=message):
        import_plan(plan, tmp_path / "s")


def test_memory_does_not_grow_with_the_size_of_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "SHARD_BYTES", 1 << 20)
    monkeypatch.setattr(decoding, "_SPOOL_BYTES", 1 << 18)
    spec = ViewSpec(name="x", kind="grey", shape=(256, 256), dtype="uint8")
    part = Part("video", 150, lambda: (Rows({"x": np.ones((1, 256, 256), np.uint8)}) for _ in range(150)))
    import_plan(files(), tmp_path / "loads the libraries")
    tracemalloc.start()
    store = import_plan(Plan([spec], [part, part]), tmp_path / "s", workers=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(store) == 300
    assert peak < 4 << 20
