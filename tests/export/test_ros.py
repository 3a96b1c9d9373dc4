"""The node's logic, on real messages. test_ros_node.py runs the node itself."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fusion_engine.basics.errors import FusionWarning, SettingsError
from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.ros import ERROR, WARN, Bridge
from fusion_engine.runtime.ros_settings import chosen_inputs
from tests.ros.messages import messages


def test_a_turtlebots_messages_give_the_batch_answers(turtlebot):
    bag, data, model = turtlebot.source, turtlebot.views, turtlebot.model
    bridge = Bridge(LiveFusion(turtlebot.folder))
    assert bridge.topics == {"/imu": "sensor_msgs/msg/Imu", "/scan": "sensor_msgs/msg/LaserScan"}
    wanted, found = dict(zip(data.stamp_ns.tolist(), model.predict_proba(data), strict=True)), {}
    for topic, message, received_ns in messages(bag, bridge.topics):
        bridge.receive(topic, message, received_ns)
        answer = bridge.report(received_ns)["estimate"]
        found[answer.stamp_ns] = answer.probability
    del found[None]
    assert len(found) > 100
    np.testing.assert_allclose(list(found.values()), [wanted[stamp_ns] for stamp_ns in found], atol=1e-3)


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
def test_spots_frames_are_decoded_and_their_foreign_clock_is_corrected(real_data, images, bag, topics):
    live = LiveFusion(images.folder)
    origins = [{"topic": topic, "message_type": "", "fields": [], "clock": "header"} for topic in topics]
    sensors = [
        replace(entry, origin=origin) for entry, origin in zip(live.manifest.sensors, origins, strict=True)
    ]
    live.manifest = replace(live.manifest, sensors=sensors)
    bridge, received = Bridge(live), list(messages(real_data / "bags/ros1_spot_images" / bag, topics))
    now_ns = received[0][2]
    with pytest.warns(FusionWarning, match="offset is taken off"):  # noqa: PT031
        for _ in range(6):
            now_ns += 10**9 // 2
            for topic, message, _ in received:
                message.header.stamp.nanosec += 10**9 // 2
                bridge.receive(topic, message, now_ns)
            views = bridge.report(now_ns)["diagnostics"][1:]
    assert [view["values"]["used"] for view in views] == [6, 6]
    assert [round(view["values"]["clock_offset_s"] / 86400) for view in views] == [-287, -287]
    assert min(view["level"] for view in views) >= WARN
    bridge.receive(topics[1], next(message for topic, message, _ in received if topic == topics[0]), now_ns)
    depth = bridge.report(now_ns)["diagnostics"][2]
    assert (depth["level"], depth["values"]["undecoded"]) == (ERROR, 1)
    assert "Check the topic" in depth["message"]


def test_a_model_from_arrays_reads_one_array_or_the_fields_that_are_named(features):
    live, row = LiveFusion(features.folder), {name: view[0] for name, view in features.views.items()}
    fields = ["a.x", "a.y", "b.1", "b.0"]
    bridge = Bridge(live, chosen_inputs(live.manifest, {"sensors.wheels.fields": fields}))
    x, y, *rest = row["wheels"]
    bridge.receive("~/input/wheels", SimpleNamespace(a=SimpleNamespace(x=x, y=y), b=rest[::-1]), 10)
    assert "no std_msgs/msg/Float64MultiArray has come" in bridge.report(10)["diagnostics"][1]["message"]
    bridge.receive("~/input/vibration", SimpleNamespace(data=[1.0] * 7), 10)
    assert bridge.report(10)["diagnostics"][1]["message"] == '"data" has 7 numbers. Give 6.'
    bridge.receive("~/input/vibration", SimpleNamespace(data=row["vibration"].tolist()), 10)
    wanted = features.model.predict_proba({name: [values] for name, values in row.items()}, stamp=[0])
    np.testing.assert_allclose(bridge.report(10)["probability"], wanted[0], atol=1e-3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"sensors.wheel.topic": "/odom"}, 'Did you mean "sensors.wheels.topic"'),
        ({"sensors.wheels.fields": ["x", "y"]}, "has 2 paths. Give 4"),
        ({"sensors.wheels.fields": [1, 2, 3, 4]}, "Give a list of paths"),
        ({"sensors.wheels.topic": 5}, "must be text"),
    ],
)
def test_a_wrong_parameter_is_named(features, parameters, message):
    with pytest.raises(SettingsError, match=message):
        chosen_inputs(LiveFusion(features.folder).manifest, parameters)
