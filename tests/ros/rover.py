"""A generated robot with a 200 Hz IMU and a 10 Hz camera. Only the IMU tells the ground."""

import json
import time
import zlib
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

import fusion_engine as fe
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.views import Window
from fusion_engine.export import export_model
from fusion_engine.runtime.graphs import open_graph
from tests.ros.messages import image, imu, serialised

SHAKING = {"rough": 2.0, "smooth": 0.5}
START_NS = 10**18
RATES_HZ = {"imu": 200, "camera": 10}
PARAMETERS = [
    *("-p", "sensors.imu.topic:=/imu", "-p", "sensors.imu.type:=sensor_msgs/msg/Imu"),
    *("-p", "sensors.imu.fields:=[linear_acceleration.x,linear_acceleration.y,linear_acceleration.z]"),
    *("-p", "sensors.camera.topic:=/camera"),
]


def export_rover(folder, hop_s=0.2):
    """Train on windows that came from no bag, so that the node's topics are set by parameters."""
    random, (sequence, row) = np.random.default_rng(0), np.divmod(np.arange(240), 20)
    ground = np.array(list(SHAKING))[sequence % 2]
    views = {
        "imu": np.array([random.normal(0, SHAKING[name], (200, 3)) for name in ground], np.float32),
        "camera": random.integers(0, 256, (240, 16, 16, 3), np.uint8),
    }
    data = as_dataset(views, ground, sequence=sequence, stamp=row * hop_s)
    window = Window(length_s=1, hop_s=hop_s)
    for name, view in data.views.items():
        cut = {"window": window, "origin": {"rate_hz": RATES_HZ[name]}}
        data.views[name] = replace(view, spec=view.spec.model_copy(update=cut))
    chosen = {"imu": {}, "camera": {"encoder": "hog"}}
    # The novelty abstains on one healthy window in a hundred, and these tests count on every label.
    quick = {"train": {"epochs": 15}, "folds": 1, "novelty": False, "random_state": 0}
    model = fe.FusionClassifier(views=chosen, filter="kalman", **quick)
    export_model(model.fit(data), folder)


def slow_down(folder, seconds):
    """Give the camera's encoder real work that takes this long and changes nothing. Return its CPU time."""
    path, manifest = folder / "encoder_1.onnx", json.loads((folder / "manifest.json").read_text())
    original, products, took_s = path.read_bytes(), 20, None
    for _ in range(3):
        products = round(products * seconds / took_s) if took_s else products
        graph = _with_products(onnx.load_from_string(original), products)
        session, times_s = open_graph(graph, 1), []
        for _ in range(3):
            began = time.thread_time()
            session.run(None, {"row": np.zeros((1, 16, 16, 3), np.uint8)})
            times_s.append(time.thread_time() - began)
        took_s = min(times_s)
    path.write_bytes(graph)
    manifest["checksums"][path.name] = zlib.crc32(graph)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return took_s


def _with_products(model, count):
    graph = model.graph
    for node in graph.node:
        node.output[:] = ["quick" if name == "vector" else name for name in node.output]
    graph.initializer.append(numpy_helper.from_array(np.eye(400, dtype=np.float32), "identity"))
    graph.node.extend(
        [
            helper.make_node("Sub", ["quick", "quick"], ["zeros"]),
            helper.make_node("ReduceSum", ["zeros"], ["zero"]),
            helper.make_node("Mul", ["identity", "zero"], ["work0"]),
            *(helper.make_node("MatMul", [f"work{k}", "identity"], [f"work{k + 1}"]) for k in range(count)),
            helper.make_node("ReduceSum", [f"work{count}"], ["nothing"]),
            helper.make_node("Add", ["quick", "nothing"], ["vector"]),
        ]
    )
    return model.SerializeToString()


def drive(ground, seconds):
    """Return the messages of a drive over one ground."""
    random = np.random.default_rng(1)
    made = [
        ("/imu", imu(START_NS + tick * 5 * 10**6, random.normal(0, SHAKING[ground], 3)))
        for tick in range(200 * seconds)
    ]
    made += [
        ("/camera", image(START_NS + tick * 10**8, random.integers(0, 256, (16, 16, 3), np.uint8)))
        for tick in range(10 * seconds)
    ]
    return [serialised(topic, message) for topic, message in made]
