import numpy as np

import fusion_engine as fe
from fusion_engine.runtime import LiveFusion
from tests.generated import blobs


def test_a_saved_clusterer_assigns_new_samples_live(tmp_path):
    model = fe.FusionClusterer(3, train={"epochs": 5}, random_state=0).fit(blobs(120, spread=0.4)[0])
    model.save(tmp_path / "run")
    fe.export_model(tmp_path / "run", tmp_path / "export")
    views, _ = blobs(6, spread=0.4, seed=1)
    live, batch = LiveFusion(tmp_path / "export"), model.assess(views)
    assert len(set(batch.label)) == 3
    for row in range(6):
        for name, values in views.items():
            live.push(name, values[row], row)
        now = live.estimate(row)
        assert now.label == batch.label[row]
        np.testing.assert_allclose(now.probability, batch.probability[row], atol=1e-3)
