import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from benchmarks import s3_server
from tests.pretend_gpu import pretend_gpu

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if (
        item.get_closest_marker("gpu")
        and "any_gpu" not in item.fixturenames
        and not torch.cuda.is_available()
    ):
        pytest.skip("needs a CUDA device")


@pytest.fixture
def any_gpu():
    """A real GPU if there is one, and otherwise the stand-in."""
    with nullcontext() if torch.cuda.is_available() else pretend_gpu():
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that FUSION_ENGINE_DATA names."""
    folder = os.environ.get("FUSION_ENGINE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FUSION_ENGINE_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def s3_port():
    """SeaweedFS on loopback: the one that .ci/run started, else a new one, or None if it isn't installed."""
    if (running := os.environ.get(s3_server.PORT_VARIABLE)) or not s3_server.WEED:
        yield int(running) if running else None
        return
    with s3_server.seaweedfs() as port:
        yield port


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps imports and cached features out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSION_ENGINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
