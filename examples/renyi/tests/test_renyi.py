import math

import pytest
import torch
from fusion_renyi import Renyi
from scipy import integrate, stats

from fusion_engine import check_component


def test_it_keeps_the_contract():
    assert check_component(Renyi(order=0.7))


@pytest.mark.parametrize("order", [0.2, 0.5, 0.9])
def test_it_equals_the_integral_that_defines_it(order):
    p, q = stats.beta(3, 1.5), stats.beta(2, 6)
    overlap, _ = integrate.quad(lambda x: p.pdf(x) ** order * q.pdf(x) ** (1 - order), 0, 1)
    found = Renyi(order=order)(torch.tensor([3, 1.5]), torch.tensor([2.0, 6.0]))
    assert float(found) == pytest.approx(math.log(overlap) / (order - 1))
