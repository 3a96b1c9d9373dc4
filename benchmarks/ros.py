"""The node under real rclpy: a generated 200 Hz IMU beside a 10 Hz camera with a 120 ms encoder.

python -m benchmarks.ros [--seconds 20]

It needs a sourced ROS 2, or `.ci/robots`. The node has its default settings, and best-effort subscriptions.
"""

import argparse
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import print_table
from tests.ros import rover
from tests.ros.session import ros_python, run_node


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20)
    seconds = parser.parse_args().seconds
    python = ros_python() or sys.exit("No Python has rclpy. Source ROS 2, or run .ci/robots.")
    warnings.simplefilter("ignore")
    rows = []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "export")
        rover.export_rover(folder)
        encoder_s = rover.slow_down(folder, 0.12)
        for ground, signal in zip(rover.SHAKING, ("SIGINT", "SIGTERM"), strict=True):
            command = [python, folder / "ros2_node.py", "--ros-args", *rover.PARAMETERS]
            heard = run_node(Path(scratch), command, rover.drive(ground, seconds), signal=signal)
            first_ns = heard.shift_ns + rover.START_NS
            # From when the first window can have been answered, until the drive ends.
            during = [a["answer"] for a in heard.answer if 2 < (a["heard_ns"] - first_ns) / 1e9 < seconds]
            ages_s = [float(answer["age_s"]) for answer in during]
            rows.append(
                [
                    f"{1e3 * encoder_s:.0f}",
                    f"{heard.diagnostics[-1]['imu']['used']} of {200 * seconds}",
                    f"{sum(answer['label'] == ground for answer in during)} of {len(during)}",
                    f"{np.median(ages_s):.2f}",
                    f"{signal}: status {heard.status}" + ", a traceback" * ("Traceback" in heard.log),
                ]
            )
    print_table(
        ["Encoder, ms", "IMU readings used", "Answers with the right label", "Median age, s", "Shutdown"],
        rows,
    )


if __name__ == "__main__":
    main()
