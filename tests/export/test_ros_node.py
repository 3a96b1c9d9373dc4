"""The exported node and package, under real rclpy. Another process plays, and a third listens.

The machine may be busy, so nothing here depends on speed. benchmarks/ros.py measures that.
"""

import subprocess
from pathlib import Path
from shutil import copytree

import numpy as np
import pytest

from fusion_engine.runtime.ros import STALE, WARN
from tests.ros import rover
from tests.ros.messages import messages, serialised
from tests.ros.session import environment, ros_python, run_node

PATIENT = ["-p", "max_delay_s:=5", "-p", "reliable:=true"]


@pytest.fixture(scope="module")
def python():
    return ros_python() or pytest.skip("no Python has rclpy: source ROS 2, or run .ci/robots")


def node(python, folder, *parameters):
    return [python, folder / "ros2_node.py", "--ros-args", *parameters]


def assert_stopped_cleanly(heard):
    assert heard.status == 0, heard.log
    assert "Traceback" not in heard.log


def turtlebots_start(turtlebot, seconds):
    played = [serialised(*found[:2]) for found in messages(turtlebot.source, ("/imu", "/scan"))]
    return [message for message in played if message[0] < played[0][0] + seconds * 10**9]


def test_a_real_bag_with_a_late_laser_gives_the_batch_answers(python, turtlebot, tmp_path):
    played = turtlebots_start(turtlebot, 7)
    command = node(python, turtlebot.folder, "-p", "rate_hz:=10", *PATIENT)
    heard = run_node(tmp_path, command, played, delays_s={"/scan": 0.4})
    assert_stopped_cleanly(heard)
    rows_ns, batch = turtlebot.views.stamp_ns, turtlebot.model.predict_proba(turtlebot.views)
    answered, gaps = [found for found in heard.answer if found["answer"]["age_s"] != "inf"], {}
    for found in answered:
        answer, stamp_ns = found["answer"], found["stamp_ns"] - heard.shift_ns
        row = np.abs(rows_ns - stamp_ns).argmin()
        assert abs(rows_ns[row] - stamp_ns) < 1000
        assert float(answer["age_s"]) <= (found["heard_ns"] - found["stamp_ns"]) / 1e9
        if rows_ns[row] < played[-1][0] - 10**8 and "stale" not in answer.values():
            gaps[row] = abs(float(answer["probability_early"]) - batch[row, 0])
    assert len(gaps) >= 5
    assert np.median(list(gaps.values())) < 1e-3
    last = heard.diagnostics[-1]
    assert int(last["turn"]["used"]) + int(last["scan"]["used"]) == len(played)
    assert max(float(report["scan"]["delay_s"]) for report in heard.diagnostics) >= 0.4
    assert np.allclose(np.sum(heard.probability, 1), 1, atol=1e-5)
    assert (heard.abstain[0], heard.uncertainty[0]) == (True, 1)


def test_a_bag_played_on_its_own_clock_is_corrected_and_named(python, turtlebot, tmp_path):
    offsets_s = {"/imu": -600, "/scan": 30}
    command = node(python, turtlebot.folder, *PATIENT)
    heard = run_node(tmp_path, command, turtlebots_start(turtlebot, 7), None, offsets_s, "SIGTERM")
    assert_stopped_cleanly(heard)
    for view, topic in (("turn", "/imu"), ("scan", "/scan")):
        assert float(heard.diagnostics[-1][view]["clock_offset_s"]) == pytest.approx(offsets_s[topic], abs=1)
        working = [d[view] for d in heard.diagnostics if d[view]["status"] not in ("stale", "missing")]
        assert (working[-1]["level"], "offset is taken off" in working[-1]["message"]) == (WARN, True)
        assert f'The stamps of "{view}"' in heard.log


@pytest.fixture(scope="module")
def slow_rover(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rover")
    rover.export_rover(folder)
    rover.slow_down(folder, 0.12)
    return folder


def test_a_slow_encoder_starves_no_imu_and_no_label_comes_while_abstaining(python, slow_rover, tmp_path):
    command = node(python, slow_rover, *rover.PARAMETERS, *PATIENT)
    heard = run_node(tmp_path, command, rover.drive("rough", 5))
    assert_stopped_cleanly(heard)
    assert int(heard.diagnostics[-1]["imu"]["used"]) == 1000
    assert heard.diagnostics[-1]["imu"]["level"] == STALE
    answers = [found["answer"] for found in heard.answer]
    assert {a["label"] for a in answers if a["status_imu"] == "ok"} == {"rough"}
    assert {a["label"] for a in answers if a["abstain"] == "true"} == {""}
    assert heard.label == [a["label"] for a in answers if a["abstain"] == "false"]


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("rate_hz:=0", "rate_hz is 0"),
        ("sensors.imu.type:=sensor_msgs/Imus", "which ROS can't find"),
        ("sensors.imu.topic:=/a b", "which is no topic"),
    ],
)
def test_a_wrong_parameter_gets_one_message(python, slow_rover, tmp_path, parameter, message):
    heard = run_node(tmp_path, node(python, slow_rover, "-p", parameter))
    assert (heard.status, message in heard.log, "Traceback" in heard.log) == (2, True, False), heard.log


def test_colcon_builds_the_package_and_its_node_runs_an_export_of_format_1(python, slow_rover, tmp_path):
    copytree(slow_rover, tmp_path / "src/export")
    built = subprocess.run(
        [python, "-m", "colcon", "build"],
        cwd=tmp_path,
        env=environment(tmp_path),
        capture_output=True,
        text=True,
    )
    if "No module named colcon" in built.stderr:
        pytest.skip("this ROS 2 lacks colcon")
    assert built.returncode == 0, built.stderr
    (tmp_path / "src").rename(tmp_path / "gone")
    prefix = tmp_path / "install/fusion_model"
    assert (prefix / "share/fusion_model/launch/fusion.launch.py").is_file()
    sourced = [
        "sh",
        "-c",
        '. install/setup.sh && exec "$@"',
        "sh",
        prefix / "lib/fusion_model/node",
        "--ros-args",
    ]
    frame = serialised("/fusion_engine/input/camera", rover.image(10**9, np.zeros((40, 30, 3), np.uint8)))
    file = prefix / "share/fusion_model/config/params.yaml"
    heard = run_node(tmp_path, [*sourced, "--params-file", file, *PATIENT], [frame])
    assert_stopped_cleanly(heard)
    assert heard.diagnostics[-1]["camera"]["used"] == "1"

    old = Path(__file__).parents[1] / "runtime/format_1"
    fields = "[linear_acceleration.x,linear_acceleration.y,linear_acceleration.z,angular_velocity.z]"
    parameters = [f"model:={old}", "sensors.wheels.topic:=/imu", "sensors.wheels.type:=sensor_msgs/Imu"]
    words = [word for text in (*parameters, f"sensors.wheels.fields:={fields}") for word in ("-p", text)]
    heard = run_node(tmp_path, [*sourced, *words, *PATIENT], rover.drive("smooth", 1)[:200:20])
    assert_stopped_cleanly(heard)
    assert heard.diagnostics[-1]["wheels"]["used"] == "10"
