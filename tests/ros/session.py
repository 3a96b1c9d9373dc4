"""Runs a node under real rclpy, on loopback, and in a network namespace where the system gives one."""

import json
import os
import pickle
import subprocess
from functools import cache
from pathlib import Path
from shutil import which
from types import SimpleNamespace

ROOT = Path(__file__).parents[2]
_NAMESPACE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# Each of these could lead discovery off this computer.
_DISCOVERY = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "FASTRTPS_", "FASTDDS_", "CYCLONEDDS_", "ZENOH_")


def _succeeds(*command):
    return bool(which(command[0])) and not subprocess.run(command, capture_output=True).returncode


@cache
def ros_python():
    """Return a Python with ROS 2: the one that is named, that of a sourced ROS 2, or that of .ci/robots."""
    choices = os.environ.get("FUSION_ENGINE_ROS_PYTHON"), "/usr/bin/python3", ROOT / ".robots/ros/bin/python"
    needs = "import rclpy, diagnostic_msgs.msg, sensor_msgs.msg, onnxruntime, PIL"
    return next((str(python) for python in choices if python and _succeeds(python, "-c", needs)), None)


def environment(folder):
    """The export must run on its own copy of the runtime, so the checkout leaves the path."""
    found = {name: value for name, value in os.environ.items() if not name.startswith(_DISCOVERY)}
    paths = [p for p in found.get("PYTHONPATH", "").split(os.pathsep) if not Path(p).is_relative_to(ROOT)]
    return found | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONDONTWRITEBYTECODE": "1",
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_LOCALHOST_ONLY": "1",
        "ROS_DOMAIN_ID": str(1 + os.getpid() % 100),
        "ROS_LOG_DIR": str(folder),
    }


def run_node(folder, command, messages=(), delays_s=None, offsets_s=None, signal="SIGINT"):
    """Play serialised messages to the node that `command` starts, and stop it once it abstains again.

    Returns each output's messages, the node's exit `status` and `log`, and the `shift_ns` added to stamps.
    """
    plan = {"command": list(map(str, command)), "delays_s": delays_s or {}, "offsets_s": offsets_s or {}}
    (folder / "plan").write_text(json.dumps(plan | {"signal": signal}))
    (folder / "messages").write_bytes(pickle.dumps(list(messages)))
    (folder / "shift_ns").write_text("0")
    isolated = _NAMESPACE if _succeeds(*_NAMESPACE, "true") else []
    listener = [*isolated, ros_python(), Path(__file__).with_name("peers.py"), "listen", folder]
    done = subprocess.run(listener, env=environment(folder), cwd=folder, capture_output=True, text=True)
    log = (folder / "node.log").read_text() if (folder / "node.log").exists() else ""
    assert done.returncode == 0, done.stderr + log
    heard = json.loads((folder / "heard").read_text())
    return SimpleNamespace(**heard, log=log, shift_ns=int((folder / "shift_ns").read_text()))
