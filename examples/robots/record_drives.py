"""Writes a made-up robot's logs as CSV files: `python record_drives.py drives/`.

The data is generated, and says nothing of real accuracy.
"""

import sys
from pathlib import Path

import numpy as np

# How fast each ground shakes the robot, in Hz, and the current that the motors draw on it, in amperes.
GROUNDS = {"asphalt": (14.0, 2.0), "grass": (4.0, 2.6), "gravel": (9.0, 2.3)}
SECONDS, DRIVES = 12, 5


def write_drive(folder: Path, number: int, ground: str, random: np.random.Generator) -> None:
    shake_hz, current_a = np.array(GROUNDS[ground]) * random.normal(1, 0.08, 2)
    fast, slow = np.arange(0, SECONDS, 1 / 50), np.arange(0, SECONDS, 1 / 8)
    shaking = np.outer(np.sin(2 * np.pi * shake_hz * fast), [0.1, 0.1, 0.4])
    logs = {
        "imu": ("time_s,ax,ay,az", fast, random.normal(shaking + np.array([0, 0, 9.8]), 0.4)),
        "motor": ("time_s,current", slow, random.normal(current_a, 0.4, len(slow))),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for sensor, (header, time_s, readings) in logs.items():
        table = np.column_stack([time_s, readings])
        np.savetxt(folder / f"{sensor}_{number}.csv", table, "%.4f", ",", header=header, comments="")


if __name__ == "__main__":
    root, generator = Path(sys.argv[1] if len(sys.argv) > 1 else "drives"), np.random.default_rng(0)
    for name in GROUNDS:
        for drive in range(DRIVES):
            write_drive(root / name, drive, name, generator)
