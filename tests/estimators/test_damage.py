import os
import resource
import signal
from contextlib import contextmanager

import numpy as np
import pytest

import fusion_engine as fe
from fusion_engine.basics.errors import DataError
from fusion_engine.model.feature_table import FeatureTable
from tests.generated import blobs, pictures

QUICK = {"folds": 1, "train": {"epochs": 2}, "random_state": 0}
FROZEN = {"views": {"rgb": {"encoder": "hog"}}, **QUICK}


@pytest.fixture(scope="module")
def model():
    return fe.FusionClassifier(**QUICK).fit(*blobs())


@contextmanager
def little_space():
    """No file can grow past 2 kB."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_flipped_bit_in_the_weights_is_noticed(model, tmp_path):
    model.save(tmp_path)
    content = bytearray((tmp_path / "model.safetensors").read_bytes())
    content[-999] ^= 1
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(DataError, match=r"model\.safetensors.* is damaged"):
        fe.load(tmp_path)


def rolled(columns):
    def spoil(path):
        table = np.load(path, mmap_mode="r+")
        table[:, columns] = np.roll(table[:, columns], 1, 0)
        table.flush()

    return spoil


@pytest.mark.parametrize(
    "spoil",
    [
        rolled(np.s_[:-1]),
        rolled(np.s_[:]),
        lambda path: os.truncate(path, path.stat().st_size // 2),
        lambda path: os.truncate(path, 0),
        lambda path: path.write_bytes(path.read_bytes().replace(b"'shape': (", b"'shape': [")),
        lambda path: np.save(path, np.ones((3, 3))),
    ],
)
def test_a_damaged_feature_cache_is_computed_anew(spoil, tmp_path):
    store = fe.write_store(tmp_path / "d.zarr", *pictures())
    model = fe.FusionClassifier(**FROZEN, cache=tmp_path).fit(store)
    wanted, (path,) = model.predict_proba(store), tmp_path.glob("features/*.npy")
    spoil(path)
    np.testing.assert_allclose(model.predict_proba(store), wanted, atol=1e-6)
    stages = []
    model.examine(store, progress=lambda stage, *_: stages.append(stage))
    assert set(stages) == {"Predicting"}


def test_processes_share_a_table_that_has_its_space(tmp_path):
    first, second = (FeatureTable(tmp_path / "t.npy", 1000, 99) for _ in range(2))
    assert (tmp_path / "t.npy").stat().st_blocks * 512 >= 400_000
    first.put(np.array([1, 3]), np.zeros((2, 99)))
    assert second.holds(np.arange(4)).tolist() == [False, True, False, True]


def test_a_full_disk_gets_a_message_and_spares_the_saved_model(model, tmp_path):
    model.save(tmp_path / "run")
    store = fe.write_store(tmp_path / "d.zarr", *pictures())
    for work, what in [
        (lambda: model.save(tmp_path / "run", overwrite=True), "The model"),
        (lambda: fe.FusionClassifier(**QUICK).fit(*blobs(), checkpoint=tmp_path / "kept"), "The checkpoint"),
        (lambda: fe.FusionClassifier(**FROZEN, cache=tmp_path).fit(store), "The feature cache"),
        (lambda: fe.FusionClassifier(**FROZEN).fit(*pictures()), "Features"),
    ]:
        with pytest.raises(fe.FusionError, match=f"{what} can't be written.*Free some space"), little_space():
            work()
    assert not list(tmp_path.rglob("*.partial"))
    np.testing.assert_array_equal(fe.load(tmp_path / "run").predict(blobs()[0]), model.predict(blobs()[0]))
