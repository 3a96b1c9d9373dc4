"""A ROS 2 node for the model in this folder: `python3 ros2_node.py --ros-args -p rate_hz:=10.0`.

It publishes ~/label, ~/probability (in the order of the manifest's classes), ~/uncertainty, ~/abstain
and /diagnostics. Its parameters are rate_hz, threads and max_delay_s.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rosidl_runtime_py.utilities import get_message
from std_msgs.msg import Bool, Float32, Float32MultiArray, String

from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.ros import Bridge

OUTPUTS = {"label": String, "probability": Float32MultiArray, "uncertainty": Float32, "abstain": Bool}


class FusionNode(Node):
    def __init__(self, folder: Path) -> None:
        super().__init__("fusion_engine")
        defaults = {"rate_hz": 10.0, "threads": 1, "max_delay_s": 1.0}
        options = {name: self.declare_parameter(name, value).value for name, value in defaults.items()}
        self.create_timer(1 / options.pop("rate_hz"), self.report)
        self.bridge = Bridge(LiveFusion(folder, **options))
        for topic, name in self.bridge.topics.items():
            # A reliable subscriber would get nothing from a best-effort sensor.
            self.create_subscription(
                get_message(name), topic, partial(self.receive, topic), qos_profile_sensor_data
            )
        self.outputs = {name: self.create_publisher(kind, f"~/{name}", 10) for name, kind in OUTPUTS.items()}
        self.diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def receive(self, topic: str, message: Any) -> None:
        self.bridge.receive(topic, message, self.get_clock().now().nanoseconds)

    def report(self) -> None:
        now = self.get_clock().now()
        report = self.bridge.report(now.nanoseconds)
        for name, kind in OUTPUTS.items():
            self.outputs[name].publish(kind(data=report[name]))
        diagnostics = DiagnosticArray()
        diagnostics.header.stamp = now.to_msg()
        diagnostics.status = [
            DiagnosticStatus(
                name=f"{self.get_name()}: {entry['name']}",
                level=bytes([entry["level"]]),
                message=entry["message"],
                values=[KeyValue(key=key, value=str(value)) for key, value in entry["values"].items()],
            )
            for entry in report["diagnostics"]
        ]
        self.diagnostics.publish(diagnostics)


def main() -> None:
    rclpy.init()
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            rclpy.spin(FusionNode(Path(__file__).resolve().parent))
    finally:
        rclpy.try_shutdown()


if __name__ == "__main__":
    main()
