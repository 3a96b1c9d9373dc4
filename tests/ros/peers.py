"""The processes around the node. It runs on ROS's Python, and imports nothing of the project.

peers.py listen FOLDER   starts the node and the player, and writes down all that the node publishes
peers.py play FOLDER     publishes the messages in real time
"""

import json
import pickle
import signal
import subprocess
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.serialization import deserialize_message
from std_msgs.msg import Bool, Float32, Float32MultiArray, String

PATIENCE_S = 90
OUTPUTS = {
    "/diagnostics": DiagnosticArray,
    "/fusion_engine/answer": DiagnosticArray,
    "/fusion_engine/label": String,
    "/fusion_engine/probability": Float32MultiArray,
    "/fusion_engine/uncertainty": Float32,
    "/fusion_engine/abstain": Bool,
}


def spin_until(node, done):
    deadline = time.monotonic() + PATIENCE_S
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(done)
        rclpy.spin_once(node, timeout_sec=0.05)


def play(node, folder, plan):
    queue, publishers = [], {}
    for stamp_ns, topic, name, raw in pickle.loads((folder / "messages").read_bytes()):
        kind = getattr(import_module(name.split("/")[0] + ".msg"), name.split("/")[-1])
        if topic not in publishers:
            publishers[topic] = node.create_publisher(kind, topic, 1000)
        due_ns = stamp_ns + round(1e9 * plan["delays_s"].get(topic, 0))
        queue.append((due_ns, stamp_ns, topic, deserialize_message(raw, kind)))
    spin_until(node, lambda: all(publisher.get_subscription_count() for publisher in publishers.values()))
    shift_ns = time.time_ns() + 10**9 - min(entry[1] for entry in queue)
    (folder / "shift_ns").write_text(str(shift_ns))
    for due_ns, stamp_ns, topic, message in sorted(queue, key=lambda entry: entry[0]):
        stamp_ns += shift_ns + round(1e9 * plan["offsets_s"].get(topic, 0))
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, 10**9)
        time.sleep(max(due_ns + shift_ns - time.time_ns(), 0) / 1e9)
        publishers[topic].publish(message)
    time.sleep(0.5)


def listen(node, folder, plan):
    heard = {topic.rpartition("/")[2]: [] for topic in OUTPUTS}

    def note(name, message):
        if isinstance(message, DiagnosticArray):
            stamp_ns = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
            entries = {
                status.name.partition(": ")[2]: {"level": status.level[0], "message": status.message}
                | {pair.key: pair.value for pair in status.values}
                for status in message.status
            }
            heard[name].append({"stamp_ns": stamp_ns, "heard_ns": time.time_ns(), **entries})
        else:
            heard[name].append(list(message.data) if name == "probability" else message.data)

    for topic, kind in OUTPUTS.items():
        node.create_subscription(kind, topic, partial(note, topic.rpartition("/")[2]), 1000)
    with (folder / "node.log").open("w") as log:
        processes = [subprocess.Popen(plan["command"], stdout=log, stderr=log)]
    fusion, always = processes[0], [name for name in heard if name != "label"]
    try:
        spin_until(node, lambda: fusion.poll() is not None or all(heard[name] for name in always))
        if fusion.poll() is None:
            processes.append(subprocess.Popen([sys.executable, __file__, "play", folder]))
            spin_until(node, lambda: processes[1].poll() is not None)
            played = len(heard["answer"])
            spin_until(node, lambda: any(a["answer"]["abstain"] == "true" for a in heard["answer"][played:]))
            reported = len(heard["diagnostics"])
            spin_until(node, lambda: len(heard["diagnostics"]) > reported + 1)
            fusion.send_signal(getattr(signal, plan["signal"]))
        heard["status"] = fusion.wait(PATIENCE_S)
    finally:
        for process in processes:
            process.kill()
    (folder / "heard").write_text(json.dumps(heard))


if __name__ == "__main__":
    role, place = sys.argv[1], Path(sys.argv[2])
    rclpy.init(args=[])
    {"play": play, "listen": listen}[role](
        rclpy.create_node(role), place, json.loads((place / "plan").read_text())
    )
    rclpy.shutdown()
