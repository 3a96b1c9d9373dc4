"""A loop that sets its speed by the ground, and stops when it doesn't know: `control_loop.py [EXPORT]`.

The robot is simulated. Without an export, a model is trained first.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from simulation import sense, train_and_export

from fusion_engine.runtime import LiveFusion

SPEED_M_S = {"asphalt": 1.5, "grass": 0.8, "gravel": 0.5}
LOOP_HZ = 50
# Each sensor's period in ticks of the loop, and the seconds between which it fails.
SENSORS = {"vibration": (5, 10, 12), "wheels": (7, 6, 12)}


def drive(folder: Path) -> None:
    live, random = LiveFusion(folder), np.random.default_rng(1)
    for tick in range(14 * LOOP_HZ):
        now = tick / LOOP_HZ  # On a robot: time.monotonic(), for readings and estimates alike.
        ground = "asphalt" if now < 3.5 else "gravel"
        for sensor, (period, fails_s, recovers_s) in SENSORS.items():
            if tick % period == 0 and not fails_s <= now < recovers_s:
                live.push(sensor, sense(sensor, ground, random), now)
        answer = live.estimate(now)
        speed = 0.0 if answer.abstain else SPEED_M_S[answer.label] * (1 - answer.uncertainty)
        if tick % LOOP_HZ == 0:
            verdict = "don't know" if answer.abstain else answer.label
            print(f"{now:4.0f} s  on {ground:8} -> {verdict:10} {speed:.2f} m/s  {answer.status}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        drive(Path(sys.argv[1]))
    else:
        with TemporaryDirectory() as scratch:
            train_and_export(Path(scratch))
            drive(Path(scratch))
