"""Sensors in processes of their own, fused over Zenoh: `zenoh_sensors.py [EXPORT]`.

Needs `pip install eclipse-zenoh`. The robot is simulated, and without an export a model is trained first.
All traffic stays on this computer: the peers meet on loopback, and scouting is off.
"""

import json
import socket
import sys
import time
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import zenoh
from simulation import sense, train_and_export

from fusion_engine.runtime import LiveFusion

# Each sensor's rate in Hz, and the seconds for which its process lives.
SENSORS = {"vibration": (10, 3.0), "wheels": (7, 1.0)}


def peer(role: str, port: int) -> zenoh.Session:
    """Open a session that will "listen" or "connect" on a loopback port, and looks for no other peer."""
    config = zenoh.Config()
    settings = {
        "mode": "peer",
        "listen/endpoints": [],  # By default a peer listens on every interface.
        f"{role}/endpoints": [f"tcp/127.0.0.1:{port}"],
        "scouting/multicast/enabled": False,
        "scouting/gossip/enabled": False,
    }
    for key, value in settings.items():
        config.insert_json5(key, json.dumps(value))
    return zenoh.open(config)


def publish(sensor: str, port: int) -> None:
    """Send readings as float64: the time at which each was taken, then its values."""
    rate_hz, lifetime_s = SENSORS[sensor]
    random = np.random.default_rng(rate_hz)
    with peer("connect", port) as session:
        for _ in range(int(rate_hz * lifetime_s)):
            session.put(
                f"robot/{sensor}", np.array([time.time(), *sense(sensor, "gravel", random)]).tobytes()
            )
            time.sleep(1 / rate_hz)


def fuse(folder: Path) -> None:
    live = LiveFusion(folder)

    def receive(sample: zenoh.Sample) -> None:  # Zenoh calls it from threads of its own.
        values = np.frombuffer(sample.payload.to_bytes())
        live.push(str(sample.key_expr).removeprefix("robot/"), values[1:], values[0])

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with peer("listen", port) as session, session.declare_subscriber("robot/*", receive):
        processes = [get_context("spawn").Process(target=publish, args=(name, port)) for name in SENSORS]
        for process in processes:
            process.start()
        while any(process.is_alive() for process in processes):
            time.sleep(0.25)
            answer = live.estimate(time.time())
            verdict = "don't know" if answer.abstain else answer.label
            print(f"{verdict:10} uncertainty {answer.uncertainty:.2f}  {answer.status}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        fuse(Path(sys.argv[1]))
    else:
        with TemporaryDirectory() as scratch:
            train_and_export(Path(scratch))
            fuse(Path(scratch))
