"""Steps an export with only its manifest and onnxruntime, as a program in C++ would.

python step_by_contract.py EXPORT < ROWS

Each line of ROWS is JSON: {"stamp_s": 0.1, "sensors": {"wheels": [...]}}, with whole rows of those sensors
that have one. Each answer is printed as a line of JSON. docs/contract.md explains the steps.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

folder = Path(sys.argv[1])
manifest = json.loads((folder / "manifest.json").read_text("utf-8"))
sessions = {file: onnxruntime.InferenceSession(str(folder / file)) for file in manifest["graphs"]}
sensors = {sensor["name"]: sensor for sensor in manifest["sensors"]}
step = manifest["graphs"]["step.onnx"]


def field(vector: np.ndarray, tensor: dict, name: str) -> np.ndarray:
    place = tensor["fields"][name]
    return vector[0, place["offset"] : place["offset"] + place["size"]]


def prepared(sensor: dict, values: list) -> np.ndarray:
    row, origin = np.array(values, np.float64), sensor["origin"]
    for channel, sentinels in enumerate(origin.get("sentinels", [])):
        column = row[..., channel]
        column[np.isin(column.astype(np.float32), np.float32(sentinels))] = np.nan
    return (row - origin.get("offset", 0)).astype(sensor["dtype"])


state, last_s = np.array(manifest["start"]["values"], manifest["start"]["dtype"]), None
for line in map(json.loads, sys.stdin):
    layout = step["inputs"]["readings"]
    readings = np.zeros(layout["shape"], layout["dtype"])
    for index, view in enumerate(manifest["views"]):
        if view["sensor"] in line["sensors"]:
            row = prepared(sensors[view["sensor"]], line["sensors"][view["sensor"]])
            if view["graph"]:
                (row,) = sessions[view["graph"]].run(["vector"], {"row": row[None]})
            field(readings, layout, f"view.{view['name']}")[:] = row.ravel()
            field(readings, layout, "present")[index] = 1
    field(readings, layout, "dt_s")[0] = 0 if last_s is None else line["stamp_s"] - last_s
    field(readings, layout, "observed")[0] = 1
    answer, state = sessions["step.onnx"].run(
        ["answer", "next_state"], {"readings": readings, "state": state}
    )
    last_s, layout = line["stamp_s"], step["outputs"]["answer"]
    found = {name: field(answer, layout, name).tolist() for name in layout["fields"]}
    found["label"] = manifest["classes"][int(np.argmax(found["probability"]))]
    found["status"] = [manifest["statuses"][int(code)] for code in found["status"]]
    print(json.dumps(found))
