"""Late readings and wrong clocks, on a Husky's raw recordings, in simulated time.

python -m benchmarks.latency [--recordings 4] [--seconds 20]

A model is trained for each hop. Recordings are pushed as they would arrive, with an estimate every 0.1 s.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import fusion_engine as fe
from benchmarks.common import data_folder, print_table
from fusion_engine.components.importing import open_data
from fusion_engine.export import export_model
from fusion_engine.replay.recordings import open_recordings
from fusion_engine.runtime import LiveFusion
from tests.runtime.arrivals import Arrival, loses_a_sensor, play, row_time_s

# The least and the greatest delay of the IMU's readings, and of the other sensors'.
DELAYS_S = {
    "none": ((0, 0), (0, 0)),
    "0.3": ((0.3, 0.3), (0.3, 0.3)),
    "0.5": ((0.5, 0.5), (0.5, 0.5)),
    "0.9": ((0.9, 0.9), (0.9, 0.9)),
    "0 and 0.9": ((0, 0), (0.9, 0.9)),
    "0.7 to 0.9, and 0 to 0.1": ((0.7, 0.9), (0, 0.1)),
    "0.2 to 0.5": ((0.2, 0.5), (0.2, 0.5)),
    "0 to 0.9": ((0, 0.9), (0, 0.9)),
}
OFFSETS_S = [sign * size for size in (2, 30, 600, 7200) for sign in (1, -1)]
TICK_S = 0.1
# A recording's readings, as (seconds, sensor, reading), and the batch probabilities by a row's time.
Recording = tuple[list[tuple[float, str, Any]], dict[float, np.ndarray]]


def prepare(folder: Path, hop_s: float, count: int, seconds: float) -> list[Recording]:
    """Export a model to `folder`, and return the start of the first recordings that are long enough."""
    source = data_folder() / "temporal/raw/boreal"
    data = open_data(source, {"name": "table", "window": {"length_s": 1, "hop_s": hop_s}})
    model = fe.FusionClassifier(train={"epochs": 10}, folds=1, random_state=0).fit(data)
    manifest, batch, found = export_model(model, folder), model.predict_proba(data), []
    for name, events in open_recordings([source], manifest):
        events = list(events)
        first_ns, rows = events[0].stamp_ns, np.flatnonzero(data.sequence == name)
        readings = [((e.stamp_ns - first_ns) / 1e9, e.sensor, e.reading) for e in events]
        if readings[-1][0] > seconds:
            wanted = {round((data.stamp_ns[row] - first_ns) / 1e9, 3): batch[row] for row in rows}
            found.append(([reading for reading in readings if reading[0] < seconds + 1], wanted))
    return found[:: max(len(found) // count, 1)][:count]


def steps(
    folder: Path, recording: Recording, seconds: float, delay: Callable, offset: Callable
) -> Iterator[tuple[float, Any, float, bool, LiveFusion]]:
    """Give each estimate's time, the answer, its gap to batch, whether the labels agree, and the model."""
    (readings, wanted), live = recording, LiveFusion(folder)
    arrivals = [Arrival(t + delay(name), name, reading, t + offset(name)) for t, name, reading in readings]
    asked_s = np.arange(0, seconds, TICK_S).round(6)
    for now_s, answer in zip(asked_s, play(live, arrivals, asked_s), strict=True):
        if answer.stamp_ns is None:
            yield now_s, answer, 1.0, False, live
            continue
        batch = wanted[min(wanted, key=lambda row_s: abs(row_s - row_time_s(answer)))]
        same = not loses_a_sensor(answer) and batch.argmax() == answer.probability.argmax()
        # Relative, since a sure model's probabilities are all close to 0 or 1.
        yield now_s, answer, float(np.abs(answer.probability / batch - 1).max()), same, live


def delay_row(
    folder: Path, recordings: list[Recording], seconds: float, hop_s: float, name: str
) -> list[str]:
    random, spans_s = np.random.default_rng(0), DELAYS_S[name]
    longest_s = max(span[1] for span in spans_s)
    found = [
        (answer.abstain, loses_a_sensor(answer), gap <= 0.01, same, answer.age_s - longest_s - hop_s)
        for recording in recordings
        for now_s, answer, gap, same, _ in steps(
            folder, recording, seconds, lambda s: random.uniform(*spans_s["imu" not in s]), lambda _: 0
        )
        if now_s > 1 + longest_s + TICK_S / 2
    ]
    *shares, excess_s = np.array(found, float).T
    percents = (f"{100 * share.mean():.1f}" for share in shares)
    return [f"{hop_s:g}", name, str(len(found)), *percents, f"{excess_s.max():+.2f}"]


def offset_row(
    folder: Path, recordings: list[Recording], seconds: float, hop_s: float, every: bool
) -> list[str]:
    random, whole_s, errors_s, agreed = np.random.default_rng(0), [], [], []
    for index, offset_s in enumerate(OFFSETS_S):
        found = list(
            steps(
                folder,
                recordings[index % len(recordings)],
                min(seconds, 10),
                lambda _: random.uniform(0.01, 0.05),
                lambda s, offset_s=offset_s: offset_s * (every or s == "imu_acc"),
            )
        )
        whole_s.append(TICK_S + max(now_s for now_s, answer, *_ in found if loses_a_sensor(answer)))
        errors_s.append(abs(found[-1][-1].timing["imu_acc"]["clock_offset_s"] - offset_s))
        agreed += [same for now_s, _, _, same, _ in found if now_s >= 3]
    figures = f"{max(whole_s):.1f}", f"{100 * np.mean(agreed):.1f}", f"{max(errors_s):.3f}"
    return [f"{hop_s:g}", "all" if every else "one", *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=20)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    delays, offsets = [], []
    for hop_s in (0.2, 1.0):
        with TemporaryDirectory() as scratch:
            trial = (
                Path(scratch),
                prepare(Path(scratch), hop_s, given.recordings, given.seconds),
                given.seconds,
            )
            delays += [delay_row(*trial, hop_s, name) for name in DELAYS_S]
            offsets += [offset_row(*trial, hop_s, every) for every in (False, True)]
    shares = ["Abstain, %", "Lose a sensor, %", "Batch's probabilities, %", "Batch's label, %"]
    print_table(["Hop, s", "Delays, s", "Steps", *shares, "Age beyond delay and hop, s"], delays)
    figures = ["All sensors in by, s", "Batch's label after 3 s, %", "Error of the offset, s"]
    print_table(["Hop, s", "Sensors offset", *figures], offsets)


if __name__ == "__main__":
    main()
