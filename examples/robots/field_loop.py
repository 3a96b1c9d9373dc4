"""The whole loop: deploy, monitor, label, update and export again. `field_loop.py [FOLDER]`.

The robot is simulated. After a repair, its vibration sensor is put back upside down.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from simulation import GROUNDS, WIDTHS, sense

import fusion_engine as fe
from fusion_engine.runtime import LiveFusion


class Log(NamedTuple):
    """Some drives of six seconds. Outside a simulation, nobody knows `ground` until they label it."""

    views: dict[str, np.ndarray]
    ground: np.ndarray
    along: dict[str, np.ndarray]


def record(drives: int, seed: int, upside_down: bool = False) -> Log:
    random, (drive, tick) = np.random.default_rng(seed), np.divmod(np.arange(drives * 60), 60)
    ground = np.array(GROUNDS)[(drive + tick // 30) % len(GROUNDS)]
    views = {name: np.array([sense(name, under, random) for under in ground]) for name in WIDTHS}
    if upside_down:
        views["vibration"] = 3 - views["vibration"]
    return Log(views, ground, {"sequence": drive, "stamp": tick / 10 + 6 * drive})


def train() -> fe.FusionClassifier:
    log = record(16, seed=0)
    return fe.FusionClassifier(learner="kernel", random_state=0).fit(log.views, log.ground, **log.along)


def deploy(model: fe.FusionClassifier, folder: Path) -> LiveFusion:
    fe.export_model(model, folder)
    return LiveFusion(folder)


def drive(live: LiveFusion, log: Log, title: str) -> None:
    """This is all that runs on the robot, and it needs no torch."""
    live.reset()
    right = 0
    for row, now in enumerate(log.along["stamp"]):
        for name, view in log.views.items():
            live.push(name, view[row], now)
        answer = live.estimate(now)
        right += not answer.abstain and answer.label == log.ground[row]
    blamed = [name for name, changed in live.health().views.items() if changed[0]] or ["nothing"]
    print(f"{title:17} {right / len(log.ground):4.0%} answered and right; changed: {', '.join(blamed)}")


def put_right(model: fe.FusionClassifier, log: Log) -> fe.FusionClassifier:
    """Find what changed in an unlabelled log, label the rows that the monitor picks, and learn them."""
    health = model.monitor(log.views, **log.along)
    first = next(change for changes in health.changes for change in changes)
    print(
        f"Monitor: {health.changed.sum()} of {len(health.changed)} drives changed. In {first.view}, {first}."
    )
    rows = np.sort(health.to_label)
    labels = log.ground[rows]  # Someone would look at the robot's camera for these.
    views, along = ({key: x[rows] for key, x in part.items()} for part in (log.views, log.along))
    updated = model.update(views, labels, **along)
    before, after = (
        updated.summary_["update"]["new_rows"][stage]["accuracy"] for stage in ("before", "after")
    )
    print(
        f"Update: {len(rows)} labels. Each while held out, {before:.0%} were right, and now {after:.0%} are."
    )
    return updated


def main(folder: Path) -> None:
    print("The data is generated, and says nothing of real accuracy.")
    model = train()
    live, repaired = deploy(model, folder / "first"), record(4, seed=2, upside_down=True)
    drive(live, record(4, seed=1), "Deployed:")
    drive(live, repaired, "After the repair:")
    live = deploy(put_right(model, repaired), folder / "second")
    drive(live, record(4, seed=3, upside_down=True), "Updated:")
    drive(live, record(4, seed=4), "Another robot:")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
