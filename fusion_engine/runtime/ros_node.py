"""The ROS 2 node: the only module that imports rclpy.

The executor's thread only receives. Frames are decoded in a thread for each camera, and estimates are made
in another, so that no subscription's queue overflows while they run.
"""

from __future__ import annotations

import math
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.time import Time
from std_msgs.msg import Bool, Float32, Float32MultiArray, String

from ..basics.errors import FusionError, SettingsError, unknown
from ..basics.kinds import VIEW_KINDS
from ..basics.stamps import NS_PER_S
from .live import LiveFusion
from .manifest import Manifest
from .ros import Bridge
from .ros_settings import NODE_DEFAULTS, Input, chosen_inputs

OUTPUTS = {"label": String, "probability": Float32MultiArray, "uncertainty": Float32, "abstain": Bool}
_QUEUED_MESSAGES, _QUEUED_FRAMES = 2000, 5
# rclpy's own parameters.
_OF_ROS = ("use_sim_time", "start_type_description_service", "qos_overrides.")


class Worker:
    """Runs a job in a thread of its own. When it falls behind, the oldest waiting calls are dropped."""

    def __init__(self, job: Callable[..., None], depth: int) -> None:
        self._job, self._calls = job, deque[tuple[Any, ...]](maxlen=depth)
        self._changed, self._stopping = threading.Condition(), False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def call(self, *arguments: Any) -> bool:
        """Queue a call, and return whether that dropped another. An earlier call's error is raised here."""
        if self._error:
            raise self._error
        with self._changed:
            full = len(self._calls) == self._calls.maxlen
            self._calls.append(arguments)
            self._changed.notify()
        return full

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while not self._error:
            with self._changed:
                self._changed.wait_for(lambda: self._calls or self._stopping)
                if self._stopping:
                    return
                arguments = self._calls.popleft()
            try:
                self._job(*arguments)
            except Exception as error:
                self._error = error


class FusionNode(Node):
    """Runs the export in `folder`, or the one that the parameter `model` names."""

    def __init__(self, folder: Path) -> None:
        # So a parameter takes the type that it is given, and 10 does for 10.0.
        super().__init__("fusion_engine", automatically_declare_parameters_from_overrides=True)
        self.workers: list[Worker] = []
        options, of_sensors = self._options({**NODE_DEFAULTS, "model": str(folder)})
        folder, rate_hz, reliable = (
            Path(str(options.pop("model"))),
            options.pop("rate_hz"),
            options.pop("reliable"),
        )
        if isinstance(rate_hz, bool) or not (isinstance(rate_hz, int | float) and 0 < rate_hz < math.inf):
            raise SettingsError(f"rate_hz is {rate_hz!r} but must be a number above 0.")
        if not isinstance(reliable, bool):
            raise SettingsError(f"reliable is {reliable!r} but must be true or false.")
        inputs = chosen_inputs(Manifest.read(folder), of_sensors)
        timeouts_s = {one.entry.name: one.timeout_s for one in inputs}
        self.bridge = Bridge(LiveFusion(folder, timeout_s=timeouts_s, **options), inputs)
        for topic in self.bridge.topics:
            self._subscribe([one for one in inputs if one.topic == topic], reliable)
        self.outputs = {name: self.create_publisher(kind, f"~/{name}", 10) for name, kind in OUTPUTS.items()}
        self.answers = self.create_publisher(DiagnosticArray, "~/answer", 10)
        self.diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.workers.append(Worker(self.report, 1))
        self.create_timer(1 / rate_hz, self.workers[-1].call)

    def report(self) -> None:
        asked = self.get_clock().now()
        report = self.bridge.report(asked.nanoseconds)
        answer, now = report["diagnostics"][0], self.get_clock().now()
        # The answer has aged while the encoders ran.
        answer["values"]["age_s"] += max(now.nanoseconds - asked.nanoseconds, 0) / NS_PER_S
        age_s = answer["values"]["age_s"]
        taken_ns = now.nanoseconds - (round(age_s * NS_PER_S) if math.isfinite(age_s) else 0)
        self.answers.publish(self._array(Time(nanoseconds=max(taken_ns, 0)), [answer]))
        for name, kind in OUTPUTS.items():
            if not (name == "label" and report["abstain"]):
                self.outputs[name].publish(kind(data=report[name]))
        self.diagnostics.publish(self._array(now, report["diagnostics"]))

    def destroy_node(self) -> None:
        for worker in self.workers:
            worker.stop()
        super().destroy_node()

    def _options(self, defaults: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the node's own parameters, and those of its sensors."""
        for name, value in defaults.items():
            if not self.has_parameter(name):
                self.declare_parameter(name, value)
        given = {name: parameter.value for name, parameter in self.get_parameters_by_prefix("").items()}
        of_sensors = {name: given.pop(name) for name in list(given) if name.startswith("sensors.")}
        for name in given.keys() - defaults.keys():
            # Only a warning, since a shared file may set a parameter for every node.
            if not name.startswith(_OF_ROS):
                self.get_logger().warning(unknown("parameter", name, defaults))
        return {name: given[name] for name in defaults}, of_sensors

    def _subscribe(self, readers: list[Input], reliable: bool) -> None:
        first = readers[0]
        for other in (one for one in readers if one.type != first.type):
            raise SettingsError(f"sensors.{first.key} and sensors.{other.key} share a topic, but not a type.")
        handle: Callable[..., Any] = partial(self.bridge.receive, first.topic)
        depth = _QUEUED_MESSAGES
        # A frame may be skipped when the next is there, but a block of sound may not.
        if VIEW_KINDS[first.entry.kind].message and not first.sound_format:
            self.workers.append(Worker(handle, _QUEUED_FRAMES))
            handle, depth = self.workers[-1].call, _QUEUED_FRAMES

        def receive(message: Any) -> None:
            if handle(message, self.get_clock().now().nanoseconds):
                self.bridge.skipped[first.topic] += 1

        # A reliable subscriber gets nothing from a best-effort sensor.
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        try:
            self.create_subscription(
                _message_class(first), first.topic, receive, QoSProfile(depth=depth, reliability=policy)
            )
        except InvalidTopicNameException as error:
            raise SettingsError(
                f'sensors.{first.key}.topic is "{first.topic}", which is no topic.'
            ) from error

    def _array(self, stamp: Time, entries: list[dict[str, Any]]) -> DiagnosticArray:
        array = DiagnosticArray()
        array.header.stamp = stamp.to_msg()
        array.status = [
            DiagnosticStatus(
                name=f"{self.get_name()}: {entry['name']}",
                level=bytes([entry["level"]]),
                message=entry["message"],
                values=[KeyValue(key=key, value=str(value)) for key, value in entry["values"].items()],
            )
            for entry in entries
        ]
        return array


def _message_class(one: Input) -> Any:
    package, name = one.type.partition("/")[0], one.type.rpartition("/")[2]
    try:
        return getattr(import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise SettingsError(
            f'sensors.{one.key}.type is "{one.type}", which ROS can\'t find. Write it as in '
            "sensor_msgs/msg/Imu, and source the workspace that has it."
        ) from error


def main(folder: Path) -> int:
    """Run the node until it is stopped, and return the exit status: 2 for a mistake that can be mended."""
    rclpy.init()
    node = None
    try:
        node = FusionNode(folder)
        warnings.showwarning = lambda message, *_, **__: node.get_logger().warning(str(message))
        rclpy.spin(node)
    except FusionError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        pass
    except Exception:
        # After a signal, whichever call to ROS was under way fails.
        if rclpy.ok():
            raise
    finally:
        if node:
            node.destroy_node()
        rclpy.try_shutdown()
    return 0


if __name__ == "__main__":
    sys.exit(main(Path.cwd()))
