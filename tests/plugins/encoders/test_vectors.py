import pytest
import torch

import fusion_engine as fe
from fusion_engine.basics.errors import SettingsError
from fusion_engine.components.scaling import Standardiser
from fusion_engine.data.views import ViewSpec

VECTORS = ViewSpec(name="a", kind="vector", shape=(3,))


def prepared(name, rows, **options):
    module = fe.create("encoder", name, **options).build(VECTORS)
    module.adapt(rows, torch.arange(len(rows)) % 2)
    return module.prepare(rows)


@pytest.fixture
def rows():
    torch.manual_seed(0)
    return (torch.randn(4000, 1) + 0.5 * torch.randn(4000, 3)) * torch.tensor([1e-3, 1, 1e4])


def test_identity_standardises_or_not(rows):
    assert torch.equal(prepared("identity", rows, standardise=False), rows)
    torch.testing.assert_close(prepared("identity", rows), (rows - rows.mean(0)) / rows.std(0, correction=0))


def test_whitening_removes_what_columns_share(rows):
    assert prepared("mlp", rows, whiten=False).T.corrcoef()[0, 1] > 0.75
    assert prepared("mlp", rows).T.corrcoef()[0, 1].abs() < 0.2


def test_compression_takes_the_root_of_columns_that_are_never_negative(rows):
    rooted = prepared("mlp", rows.square(), whiten=False)
    torch.testing.assert_close(
        rooted, prepared("mlp", rows.abs(), whiten=False, compress=False), atol=1e-4, rtol=0
    )


def test_constant_and_rare_columns_are_not_blown_up():
    rows = torch.zeros(1000, 3)
    rows[:, 0], rows[0, 1] = 1e6, 2
    scale = Standardiser(3)
    scale.adapt(rows)
    assert scale(rows + 1).abs().max() < 2


def test_conv1d_options_shape_the_network():
    series = ViewSpec(name="a", kind="series", shape=(1, 2))
    module = fe.create("encoder", "conv1d", channels=[5], kernel=3).build(series)
    assert module.layers[0].weight.shape == (5, 2, 3)
    assert module(module.prepare(torch.zeros(4, 1, 2))).shape == (4, module.width)


def test_images_are_refused():
    with pytest.raises(SettingsError, match="holds images"):
        fe.create("encoder", "mlp").build(ViewSpec(name="a", kind="grey", shape=(8, 8)))


@pytest.mark.parametrize("hidden", [(8,), (8, 5)])
def test_folding_the_whitening_into_the_first_layer_changes_nothing(rows, hidden):
    rows[:, 0] = rows[:, 0].abs()
    module = fe.create("encoder", "mlp", hidden=hidden).build(VECTORS).eval()
    module.adapt(rows, torch.arange(len(rows)) % 2)
    torch.testing.assert_close(module.features_of(rows), module(module.prepare(rows)))
