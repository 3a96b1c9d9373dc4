from types import SimpleNamespace

import pytest
import torch
from fusion_rcml import Rcml, conflict

from fusion_engine import Opinion, check_component


def test_it_keeps_the_contract():
    assert check_component(Rcml())


def test_the_conflict_is_the_one_worked_by_hand():
    # Probabilities (0.9, 0.1) and (0.2, 0.8), with uncertainties 0.2 and 0.4. The third view is absent.
    views = Opinion.from_evidence(torch.tensor([[[8.0, 0]], [[0, 3]], [[5, 5]]]))
    step = SimpleNamespace(views=views, present=torch.tensor([[1.0], [1], [0]]))
    assert float(conflict(step)) == pytest.approx(2 * 0.7 * 0.8 * 0.6)
