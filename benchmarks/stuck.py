"""How soon stuck sensors are named, what they cost, and how often healthy ones are. Name the tables to print.

From the middle of each test sequence, one sensor repeats its last reading with noise of 1e-4; or half its
channels do; or it sends zeros. The robot is the examples' simulated one, so its data is generated.
"""

import argparse
import runpy
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from benchmarks.panel import office
from benchmarks.signal_sets import NAMES, Windows
from fusion_engine.data.arrays import as_dataset
from fusion_engine.model.stuck import with_stillness, without_stuck
from fusion_engine.settings.model import ClassifierSettings

FAULTS = ("repeats", "half repeat", "zeros")
JITTER, WITHIN = 1e-4, 3
Rows = Iterator[list[str]]


def robot() -> Windows:
    world = runpy.run_path(str(Path(__file__).parents[1] / "examples/robots/simulation.py"))
    drive, tick = np.divmod(np.arange(90 * 60), 60)
    ground, random = np.array(world["GROUNDS"])[(drive // 3 + tick // 20) % 3], np.random.default_rng(0)
    views = {name: np.array([world["sense"](name, g, random) for g in ground]) for name in world["WIDTHS"]}
    return Windows(views, ground, drive, tick / 10, drive)


def office_files(*files: str) -> Windows:
    """Each file is one sequence, with a line a minute."""
    views, labels, days = office(*files)
    sequence = np.concatenate([np.full(len(office(file)[1]), file) for file in files])
    return Windows(views, labels, sequence, 60.0 * np.arange(len(labels)), days)


def spoilt(test: Windows, name: str, fault: str) -> tuple[Windows, np.ndarray]:
    """Return the windows with this fault, and (N,) how many of its sequence's it has touched so far."""
    view, age, random = (
        test.views[name].astype(np.float32),
        np.zeros(len(test.y), int),
        np.random.default_rng(0),
    )
    channels = view.shape[-1]
    for sequence in np.unique(test.sequence):
        before, after = np.array_split(np.flatnonzero(test.sequence == sequence), 2)
        age[after] = 1 + np.arange(len(after))
        frozen = view[before[-1]].reshape(-1, channels)[-1] + random.normal(0, JITTER, view[after].shape)
        # An odd number of channels is halved up and down alike.
        count = (channels + random.integers(2)) // 2 if fault == "half repeat" else channels
        chosen = random.permutation(channels) < count
        view[after] = np.where(chosen, 0 if fault == "zeros" else frozen, view[after])
    return replace(test, views={**test.views, name: view}), age


def stuck_rows(train: Windows, test: Windows) -> dict[str, np.ndarray]:
    """Return by view where it is named stuck. That needs no learner."""
    learned = with_stillness(as_dataset(train.views, **train.along), ClassifierSettings())
    stored = {name: view.spec.with_origin(gaps=True) for name, view in learned.views.items()}
    found = without_stuck(as_dataset(test.views, **test.along), stored)[1]
    return {name: found.get(name, np.zeros(len(test.y), bool)) for name in test.views}


def healthy_rows() -> Rows:
    splits = {name: Windows.load(name).folds() for name in NAMES}
    splits["occupancy"] = iter([(office_files("datatraining"), office_files("datatest", "datatest2"))])
    splits |= {name: Windows.load(name, "temporal").folds(4) for name in ("phone_watch", "boreal_terrain")}
    for name, folds in splits.items():
        found = [stuck_rows(*fold) for fold in folds]
        shares = {view: np.concatenate([part[view] for part in found]).mean() for view in found[0]}
        worst = max(shares, key=shares.__getitem__)
        yield [name, f"{100 * shares[worst]:.2f}", worst if shares[worst] else ""]


def fault_rows() -> Rows:
    for title, windows in (("robot (generated)", robot()), ("hapt", Windows.load("hapt"))):
        train, test = next(windows.folds())
        model = train.fit()
        for name in test.views:
            unplugged = None
            for fault in FAULTS:
                faulty, age = spoilt(test, name, fault)
                if unplugged is None:
                    gone = test.views[name].astype(np.float32)
                    gone[age > 0] = np.nan
                    unplugged = model.assess({**test.views, name: gone}, **test.along)
                result = model.assess(faulty.views, **test.along)
                named = result.status[name] == "stuck"
                shares = [named[age == WITHIN].mean(), named[age >= WITHIN].mean()]
                shares += [np.mean((answer.label == test.y)[age > 0]) for answer in (result, unplugged)]
                yield [title, name, fault, *(f"{100 * share:.1f}" for share in shares)]


TABLES = {
    "healthy": (["Healthy readings named stuck", "Most of any view, %", "View"], healthy_rows),
    "faults": (
        [
            "",
            "Sensor",
            "Fault",
            "Named by the third window, %",
            "From then on, %",
            "Accuracy, %",
            "Unplugged, %",
        ],
        fault_rows,
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    warnings.simplefilter("ignore")
    for table in parser.parse_args().tables:
        header, rows = TABLES[table]
        print_table(header, rows())
