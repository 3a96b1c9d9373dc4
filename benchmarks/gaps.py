"""What empty cells and dead channels cost: the tables under "Gaps" in docs/results.md."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import fusion_engine as fe
from benchmarks.common import data_folder, print_table
from fusion_engine.components.importing import open_data
from fusion_engine.data.dataset import TEST
from fusion_engine.data.splits import assign_test

SEEDS = range(5)
HEADER = ("Accuracy, gaps in test rows", "Mean confidence", "Unfamiliar", "Accuracy, gaps in all rows")


class Part(NamedTuple):
    views: dict[str, np.ndarray]
    labels: np.ndarray


def rosmap() -> list[Part]:
    """Return the published training and test rows."""
    folder = data_folder() / "tables/rosmap"
    return [
        Part(
            {f"omics{n}": np.loadtxt(folder / f"{n}_{part}.csv", delimiter=",") for n in (1, 2, 3)},
            np.loadtxt(folder / f"labels_{part}.csv").astype(int),
        )
        for part in ("tr", "te")
    ]


def split_file(name: str) -> list[Part]:
    data = assign_test(open_data([data_folder() / name], None, None), 0.2, 0)
    parts = (data.take(np.flatnonzero(rows)) for rows in (data.split != TEST, data.split == TEST))
    return [Part({name: view[:] for name, view in part.views.items()}, part.targets) for part in parts]


def emptied(part: Part, share: float, channels: bool, seed: int) -> Part:
    """Empty each cell, or each whole channel of a window, with this chance."""
    random, views = np.random.default_rng(seed), {}
    for name, values in part.views.items():
        shape = (len(values), 1, values.shape[-1]) if channels else values.shape
        views[name] = np.where(random.random(shape) < share, np.nan, values)
    return Part(views, part.labels)


def scores(model: fe.FusionClassifier, test: Part) -> list[float]:
    result = model.assess(test.views)
    unfamiliar = np.mean([status == "unfamiliar" for status in result.status.values()])
    return [np.mean(result.label == test.labels), result.probability.max(1).mean(), unfamiliar]


def rows(
    parts: list[Part], shares: list[float], channels: bool = False, seeds: range = SEEDS
) -> Iterator[list[str]]:
    train, test = parts
    whole = [fe.FusionClassifier(learner="network", random_state=seed).fit(*train) for seed in seeds]
    for share in [0, *shares]:
        found = []
        for seed, model in zip(seeds, whole, strict=True):
            gappy, own = emptied(test, share, channels, seed), model
            if share:
                own = fe.FusionClassifier(learner="network", random_state=seed).fit(
                    *emptied(train, share, channels, 100 + seed)
                )
            found.append([*scores(model, gappy), scores(own, gappy)[0]])
        yield [f"{share:.0%}", *(f"{100 * value:.1f}" for value in np.mean(found, 0))]


def main() -> None:
    warnings.simplefilter("ignore")
    print_table(["ROSMAP: cells empty", *HEADER], rows(rosmap(), [0.01, 0.1, 0.5, 0.9], seeds=range(10)))
    print_table(
        ["scene15_mtv: cells empty", *HEADER],
        rows(split_file("mat/scene15_mtv.mat"), [0.1, 0.5, 0.9], seeds=range(3)),
    )
    print_table(
        ["hapt: channels dead", *HEADER], rows(split_file("signals/hapt.npz"), [0.1, 0.33], True, range(1))
    )


if __name__ == "__main__":
    main()
