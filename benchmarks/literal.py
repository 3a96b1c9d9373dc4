"""The method as the field's scripts write it: the baseline for accuracy and speed."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.preprocessing import MinMaxScaler
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.pairwise import pairwise_dempster


def literal_loss(concentration: Tensor, targets: Tensor, strength: float) -> Tensor:
    """Return one opinion's mean loss, with the KL divergence from the uniform Dirichlet."""
    classes = concentration.shape[1]
    truth = nn.functional.one_hot(targets, classes)
    total = concentration.sum(1, keepdim=True)
    cross_entropy = (truth * (total.digamma() - concentration.digamma())).sum(1, keepdim=True)
    wrong = (concentration - 1) * (1 - truth) + 1
    uniform = torch.ones(1, classes, device=concentration.device)
    wrong_total = wrong.sum(1, keepdim=True)
    normalisers = wrong_total.lgamma() - wrong.lgamma().sum(1, keepdim=True)
    normalisers = normalisers + uniform.lgamma().sum(1, keepdim=True) - uniform.sum(1, keepdim=True).lgamma()
    kl = ((wrong - uniform) * (wrong.digamma() - wrong_total.digamma())).sum(1, keepdim=True) + normalisers
    return (cross_entropy + strength * kl).mean()


class LiteralClassifier:
    """A linear softplus head per view, pairwise Dempster, a loss call per opinion, and 500 epochs."""

    def __init__(self, seed: int, epochs: int = 500) -> None:
        self.seed, self.epochs = seed, epochs

    def fit(self, views: Sequence[np.ndarray], targets: np.ndarray) -> "LiteralClassifier":
        torch.manual_seed(self.seed)
        self.scalers = [MinMaxScaler().fit(view) for view in views]
        classes = int(targets.max()) + 1
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(v.shape[1], classes), nn.Softplus()) for v in views
        )
        optimiser = torch.optim.Adam(self.heads.parameters(), lr=3e-3, weight_decay=1e-5)
        loader = DataLoader(TensorDataset(*self._scaled(views), torch.as_tensor(targets)), 200, shuffle=True)
        for epoch in range(self.epochs):
            for *inputs, truth in loader:
                opinions = [head(x) + 1 for head, x in zip(self.heads, inputs, strict=True)]
                opinions.append(pairwise_dempster(opinions))
                loss = torch.stack([literal_loss(a, truth, min(1, epoch / 50)) for a in opinions]).sum()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
        return self

    @torch.no_grad()
    def predict(self, views: Sequence[np.ndarray]) -> np.ndarray:
        """A missing view, all NaN, gives no evidence."""
        parts = zip(self.heads, self._scaled(views), strict=True)
        return pairwise_dempster([head(x).nan_to_num(0) + 1 for head, x in parts]).argmax(1).numpy()

    def _scaled(self, views: Sequence[np.ndarray]) -> list[Tensor]:
        return [torch.as_tensor(s.transform(v)).float() for s, v in zip(self.scalers, views, strict=True)]
