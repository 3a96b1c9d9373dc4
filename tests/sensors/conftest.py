"""Generated sounds and clouds, and one robot that has both."""

from types import SimpleNamespace

import numpy as np
import pytest

from fusion_engine import FusionClassifier, export_model
from fusion_engine.components.importing import import_data
from tests.sensors.made_up import write_run


@pytest.fixture(scope="session")
def robot(tmp_path_factory):
    """Bags of a microphone and a lidar, their store, a model and its export."""
    folder = tmp_path_factory.mktemp("robot")
    for ground in ("smooth", "rough"):
        for run in range(3):
            random = np.random.default_rng([run, len(ground)])
            write_run(folder / "bags" / ground / f"run{run}.bag", ground == "rough", random)
    data = import_data(folder / "bags", folder / "store.zarr")
    model = FusionClassifier(learner="kernel", filter=None, random_state=0).fit(data)
    export_model(model, folder / "export", reader=data.info["reader"])
    return SimpleNamespace(bags=folder / "bags", data=data, model=model, folder=folder / "export")
