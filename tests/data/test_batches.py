import numpy as np
import pytest
import torch

from fusion_engine.data.arrays import as_view
from fusion_engine.data.batches import Batches
from fusion_engine.data.crops import centre_crop, crop_at


@pytest.fixture(params=["resident", "runs", "rows"])
def batches(request, monkeypatch):
    if request.param != "resident":
        monkeypatch.setattr("fusion_engine.data.batches.RESIDENT_BYTES", 0)
        monkeypatch.setattr("fusion_engine.data.batches._BUFFER_BYTES", 100)
        monkeypatch.setattr("fusion_engine.data.batches._RUN_BYTES", 28 * (request.param == "runs"))
    values = np.arange(100.0)[:, None]
    values[5] = np.nan
    return Batches([as_view("a", values)], torch.device("cpu"))


def test_ranks_share_an_epoch_without_overlap(batches):
    seen = [batch for rank in (0, 1) for batch in batches.shuffled(10, 5, 3, (rank, 2))]
    rows = torch.cat([batch.rows for batch in seen])
    assert sorted(rows.tolist()) == list(range(100)) != rows.tolist()
    for batch in seen:
        assert torch.equal(batch.present[0], (batch.rows != 5).float())
        assert torch.equal(batch.inputs[0][:, 0], batch.rows * batch.present[0])


def test_rows_come_in_order(batches):
    for found in (batches.in_order(7), batches.again(7)):
        assert torch.cat([batch.rows for batch in found]).tolist() == list(range(100))


def test_the_views_of_a_sample_share_a_crop():
    grey = torch.arange(256 * 256).view(1, 256, 256).expand(3, -1, -1)
    places = torch.tensor([[0, 0.9999], [0.5, 0.5], [0.25, 0]])
    cropped = crop_at(grey, 0.875, places)
    assert torch.equal(cropped, crop_at(grey.unsqueeze(-1).expand(-1, -1, -1, 3), 0.875, places)[..., 2])
    assert torch.equal(cropped[0], grey[0, :224, 32:])
    assert torch.equal(cropped[1], centre_crop(grey, 0.875)[0])
