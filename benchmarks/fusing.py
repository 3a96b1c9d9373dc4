"""Fusing, from evidence to belief, against pairwise Dempster: `python -m benchmarks.fusing`."""

from statistics import geometric_mean

import torch

from benchmarks.common import print_table, side_by_side
from benchmarks.pairwise import pairwise_dempster
from fusion_engine.components import create
from fusion_engine.opinion import Opinion

SHAPES = [(3, 256, 21), (6, 4096, 10), (5, 1024, 100), (12, 1, 15)]


def measure(shape: tuple[int, int, int]) -> list[float]:
    """Return the seconds of the pairwise form and of the engine, having checked that they agree."""
    evidence = 10 * torch.rand(shape, generator=torch.Generator().manual_seed(0))
    rule = create("rule", "simplified_dst")

    def pairwise() -> torch.Tensor:
        fused = pairwise_dempster([view + 1 for view in evidence])
        return (fused - 1) / fused.sum(1, keepdim=True)

    def engine() -> torch.Tensor:
        return rule(Opinion.from_evidence(evidence)).belief

    torch.testing.assert_close(engine(), pairwise(), rtol=1e-3, atol=1e-6)
    return side_by_side(pairwise, engine, repeats=51)


def main() -> None:
    times = [measure(shape) for shape in SHAPES]
    print_table(
        ["Views, rows, classes", "Pairwise (µs)", "Engine (µs)", "Speed-up"],
        [
            [shape, f"{slow * 1e6:.0f}", f"{fast * 1e6:.0f}", f"{slow / fast:.1f}×"]
            for shape, (slow, fast) in zip(SHAPES, times, strict=True)
        ],
    )
    speed_up = geometric_mean(slow / fast for slow, fast in times)
    print(f"Geometric mean: {speed_up:.1f}×, on {torch.get_num_threads()} thread(s).")


if __name__ == "__main__":
    main()
