import numpy as np
import pytest
import torch
from scipy import special

from fusion_engine.components.shortcuts import linear, softmax


@pytest.mark.parametrize("shape", [(3, 5), (700, 96), (2, 350, 96)])
def test_linear_is_the_product_however_its_arguments_lie_in_memory(shape):
    random = np.random.default_rng(0)
    rows, weight, bias = (random.normal(size=size) for size in (shape, (40, shape[-1]), 40))
    wanted = rows @ weight.T + bias
    for layout in (np.ascontiguousarray, np.asfortranarray, lambda x: x.repeat(2, -1)[..., ::2]):
        with torch.no_grad():
            given = [torch.from_numpy(layout(x.astype("f4"))) for x in (rows, weight, bias)]
            np.testing.assert_allclose(linear(*given), wanted, atol=1e-4)
            np.testing.assert_allclose(linear(*given, relu=True), wanted.clip(0), atol=1e-4)


@pytest.mark.parametrize("shape", [(4,), (0, 3), (9, 3), (2, 9, 40)])
def test_softmax_matches_scipys(shape):
    scores = 50 * np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(softmax(torch.from_numpy(scores)), special.softmax(scores, -1))
