"""The loss, forward and backward, against the literal loss: `python -m benchmarks.loss`.

Each side starts from the opinions as its method holds them: concentrations, or weights.
"""

from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import torch

from benchmarks.common import print_table, side_by_side
from benchmarks.literal import literal_loss
from fusion_engine.components import Divergence, create
from fusion_engine.opinion import Opinion
from fusion_engine_plugins.losses.evidential import evidential_loss

SIZES = [(views, classes) for views in (3, 6, 12) for classes in (10, 100, 1000)]
DIVERGENCES = ["phd", "kl"]
ROWS, STRENGTH = 200, 0.5


def measure(views: int, classes: int) -> list[float]:
    """Return the seconds of the literal loss and of each divergence, having checked that they agree."""
    torch.manual_seed(0)
    evidence = (2 * torch.randn(views + 1, ROWS, classes)).exp()  # each view's, and the fused
    concentrations = [(e + 1).requires_grad_() for e in evidence]
    weight = Opinion.from_evidence(evidence).weight.requires_grad_()
    targets, prior = torch.randint(classes, (ROWS,)), torch.ones(classes, dtype=torch.float64)

    def literal() -> tuple[torch.Tensor, ...]:
        losses = [literal_loss(concentration, targets, STRENGTH) for concentration in concentrations]
        return torch.autograd.grad(torch.stack(losses).sum(), concentrations)

    def engine(divergence: Divergence) -> torch.Tensor:
        losses = evidential_loss(Opinion(weight), targets, divergence, STRENGTH, prior)
        return torch.autograd.grad(losses.sum() / ROWS, weight)[0]

    by_evidence = engine(create("divergence", "kl")) / (evidence + classes)
    torch.testing.assert_close(by_evidence, torch.stack(literal()), rtol=1e-3, atol=1e-6)
    works: list[Callable[[], object]] = [literal]
    works += [partial(engine, create("divergence", name)) for name in DIVERGENCES]
    calls = max(1, 1000 // classes // 4)  # in a row, so that a quick one doesn't only pay for a cold cache

    def repeat(work: Callable[[], object]) -> None:
        for _ in range(calls):
            work()

    return [time / calls for time in side_by_side(*(partial(repeat, work) for work in works), repeats=7)]


def main() -> None:
    times = [measure(*size) for size in SIZES]
    print_table(
        ["Views", "Classes", "Literal (ms)", *(f"Speed-up, {name}" for name in DIVERGENCES)],
        [
            [*size, f"{slow * 1e3:.1f}", *(f"{slow / fast:.1f}×" for fast in ours)]
            for size, (slow, *ours) in zip(SIZES, times, strict=True)
        ],
    )
    for column, name in enumerate(DIVERGENCES, 1):
        speed_up = geometric_mean(row[0] / row[column] for row in times)
        print(f"Geometric mean, {name}: {speed_up:.1f}×")


if __name__ == "__main__":
    main()
