import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import fusion_engine as fe
from fusion_engine.components.importing import open_data
from fusion_engine.data import cache as caching
from fusion_engine.data.cache import KEPT_DAYS, in_use, prune
from fusion_engine.data.copies import content
from fusion_engine.pipeline.steps import open_source
from fusion_engine.settings.pipeline import RunSettings

LONG_NS = (KEPT_DAYS + 1) * 86_400 * 10**9


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "_running", {})
    return tmp_path / "cache"


@pytest.fixture
def later(monkeypatch):
    """Ends this process, as far as the cache can tell, and lets time pass."""

    def later(passed_ns):
        while caching._running:
            caching._running.popitem()[1].release()
        now = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: now() + passed_ns)

    return later


def entries(cache):
    return {str(path.relative_to(cache)) for path in cache.glob("[!.]*/*")}


def zipped_table(folder, name):
    np.savez(folder / f"{name}.npz", X=np.eye(4), y=[0, 1, 0, 1])
    return shutil.make_archive(folder / name, "zip", folder, f"{name}.npz")


def test_every_kind_of_entry_goes_when_long_unused_and_nothing_else_does(cache, later, tmp_path, monkeypatch):
    monkeypatch.setattr(content, "_WORTH_KEEPING_BYTES", 0)
    open_data(zipped_table(tmp_path, "table"), cache=cache)
    data = open_source(RunSettings.parse({"data": {"reader": "table"}, "sample": {}}), cache=cache)
    content.content_of(data.views, cache)
    series = np.random.default_rng(0).normal(size=(24, 16, 2))
    store = fe.write_store(tmp_path / "series.zarr", {"imu": series}, np.arange(24) % 2)
    fe.FusionClassifier(learner="kernel", cache=cache).fit(store)
    written = entries(cache)
    assert {name.split("/")[0] for name in written} == {"unpacked", "imports", "samples", "rows", "features"}
    mine = {"features/" + "0" * 32 + ".npy", "unpacked/notes-0123456789abcdef", "photos/cat.png"}
    for name in mine:
        (cache / name).parent.mkdir(exist_ok=True)
        (cache / name).write_text("mine")
    later(LONG_NS // 2)
    prune(cache)
    assert entries(cache) == written | mine
    later(LONG_NS // 2)
    prune(cache)
    assert entries(cache) == mine
    assert len(open_data(tmp_path / "table.zip", cache=cache)) == 4


def test_a_use_keeps_an_entry_and_a_zip_that_is_gone_does_not(cache, later, tmp_path):
    stores = {name: open_data(zipped_table(tmp_path, name), cache=cache) for name in ("old", "gone", "named")}
    later(LONG_NS)
    open_data(tmp_path / "gone.zip", cache=cache)
    fe.open_store(stores["named"].info["path"])
    (tmp_path / "gone.zip").unlink()
    later(0)
    prune(cache)
    assert {name.partition("-")[0] for name in entries(cache)} == {"imports/gone", "imports/named"}


def test_what_a_running_process_uses_stays_until_a_later_one_ends(cache, later):
    code = (
        "import sys; from pathlib import Path; from fusion_engine.data.cache import in_use;"
        "in_use(Path(sys.argv[1]), [Path(sys.argv[1], 'gone')]).mkdir(parents=True);"
        "print(flush=True); input()"
    )
    command, pipe = [sys.executable, "-c", code], subprocess.PIPE
    with subprocess.Popen([*command, cache / "unpacked/a"], stdin=pipe, stdout=pipe) as other:
        other.stdout.readline()
        later(LONG_NS)
        in_use(cache / "features/never_written.npy")
        prune(cache)
        assert entries(cache) == {"unpacked/a"}
        other.kill()
    subprocess.run([*command, cache / "unpacked/b"], input=b"\n", capture_output=True, check=True)
    assert entries(cache) == {"unpacked/b"}
