"""The node's logic on real messages, and the node itself against a stand-in for rclpy."""

import runpy
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

import fusion_engine as fe
from fusion_engine.components.importing import open_data
from fusion_engine.export import export_model
from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.ros import ERROR, OK, STALE, Bridge


def messages(bag, topics):
    with AnyReader([bag], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
        for link, received_ns, raw in reader.messages([c for c in reader.connections if c.topic in topics]):
            yield link.topic, reader.deserialize(raw, link.msgtype), received_ns


def test_a_turtlebots_messages_give_the_batch_answers(real_data, tmp_path):
    bag = real_data / "bags/ros2_sqlite_turtlebot3"
    views = {"turn": {"sources": {"/imu": "angular_velocity"}}, "scan": "/scan"}
    data = open_data(bag, {"name": "rosbag", "views": views, "label": "none", "window": {"hop_s": 0.25}})
    halves = np.where(np.arange(len(data)) < len(data) / 2, "early", "late")
    model = fe.FusionClassifier(train={"epochs": 3}, folds=1, random_state=0).fit(data, halves)
    export_model(model, tmp_path)
    bridge = Bridge(LiveFusion(tmp_path))
    assert bridge.topics == {"/imu": "sensor_msgs/msg/Imu", "/scan": "sensor_msgs/msg/LaserScan"}
    due, reports = data.stamp_ns.tolist(), []
    for topic, message, received_ns in messages(bag, bridge.topics):
        bridge.receive(topic, message, received_ns)
        while due and due[0] < received_ns:
            reports.append(bridge.report(due.pop(0)))
    assert len(reports) > 100
    wanted = model.predict_proba(data)[: len(reports)]
    np.testing.assert_allclose([report["probability"] for report in reports], wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("bag", "topics"),
    [
        ("raw.bag", ("/spot/camera/hand_color/image", "/spot/depth/frontleft/image")),
        (
            "compressed.bag",
            ("/spot/camera/hand_color/image/compressed", "/spot/depth/frontleft/image/compressed"),
        ),
    ],
)
def test_spots_frames_are_decoded_and_go_by_arrival_since_their_clock_is_foreign(
    real_data, images, bag, topics
):
    live = LiveFusion(images.folder)
    origins = [{"topic": topic, "message_type": "", "fields": [], "clock": "header"} for topic in topics]
    sensors = [
        replace(entry, origin=origin) for entry, origin in zip(live.manifest.sensors, origins, strict=True)
    ]
    live.manifest = replace(live.manifest, sensors=sensors)
    bridge, received = Bridge(live), list(messages(real_data / "bags/ros1_spot_images" / bag, topics))
    now_ns = received[0][2]
    for topic, message, _ in received:
        bridge.receive(topic, message, now_ns)
    assert [entry["values"]["used"] for entry in bridge.report(now_ns)["diagnostics"][1:]] == [1, 1]
    bridge.receive(topics[1], next(message for topic, message, _ in received if topic == topics[0]), now_ns)
    depth = bridge.report(now_ns)["diagnostics"][2]
    assert (depth["level"], depth["values"]["undecoded"]) == (ERROR, 1)
    assert "Check the topic" in depth["message"]


def test_only_a_model_from_bags_gets_a_node(bags, features):
    assert (bags.folder / "ros2_node.py").is_file()
    assert not (features.folder / "ros2_node.py").exists()


def test_the_node_subscribes_with_sensor_qos_and_publishes(bags, monkeypatch):
    clock, subscribed, timers, published = SimpleNamespace(nanoseconds=0, to_msg=dict), {}, [], {}

    class Node:
        def __init__(self, name):
            self.get_name, self.get_clock = lambda: name, lambda: SimpleNamespace(now=lambda: clock)
            self.declare_parameter = lambda _, value: SimpleNamespace(value=value)
            self.create_timer = lambda period_s, callback: timers.append(callback)

        def create_subscription(self, kind, topic, callback, qos):
            subscribed[topic] = kind, qos, callback

        def create_publisher(self, kind, topic, depth):
            return SimpleNamespace(publish=lambda message: published.update({topic: message}))

    def spin(node):
        for topic, message, clock.nanoseconds in messages(bags.source / "gravel/run0.bag", subscribed):
            subscribed[topic][2](message)
        timers[0]()
        assert published["~/label"].data == "gravel"
        assert sum(published["~/probability"].data) == pytest.approx(1, abs=1e-5)
        assert 0 <= published["~/uncertainty"].data < 1
        assert [status.level for status in published["/diagnostics"].status] == [bytes([OK])] * 3
        clock.nanoseconds += 10**10
        timers[0]()

    ros = Mock(Node=Node, spin=spin, get_message=str, ExternalShutdownException=EOFError)
    for kind in ("Bool", "Float32", "Float32MultiArray", "String", "DiagnosticStatus", "KeyValue"):
        setattr(ros, kind, SimpleNamespace)
    modules = ("rclpy", "rclpy.executors", "rclpy.node", "rclpy.qos", "rosidl_runtime_py.utilities")
    for name in (*modules, "diagnostic_msgs.msg", "std_msgs.msg"):
        monkeypatch.setitem(sys.modules, name, ros)
    runpy.run_path(str(bags.folder / "ros2_node.py"), run_name="__main__")
    assert subscribed["/imu"][:2] == ("sensor_msgs/msg/Imu", ros.qos_profile_sensor_data)
    assert published["~/abstain"].data is True
    assert published["/diagnostics"].status[1].level == bytes([STALE])
    ros.try_shutdown.assert_called_once()
