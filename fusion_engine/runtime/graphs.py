"""Runs an export's ONNX graphs."""

from __future__ import annotations

import struct
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from ..basics.errors import DataError
from .manifest import STEP_GRAPH, Manifest, ViewEntry
from .sensors import Reading


class Outcome(NamedTuple):
    """A step's result, and the filter's state after it.

    answer: K probabilities, K marks of the prediction set, V statuses, uncertainty, conflict, abstain.
    """

    answer: np.ndarray
    state: np.ndarray


def open_graph(graph: bytes, threads: int, tiny: bool = False) -> onnxruntime.InferenceSession:
    """Return a session. A `tiny` graph's operators gain nothing from threads or from sharing buffers."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = 1 if tiny else threads, 1
    options.log_severity_level = 3
    options.enable_mem_reuse = not tiny
    # Idle workers would otherwise keep a robot's cores busy between frames.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, int8 products overflow on x86 CPUs that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class Graphs:
    """One graph for each costly encoder, and the step graph for all the rest.

    The step graph takes one vector, since every further input costs time: each view's floats, V marks
    of presence, the seconds since the last step, and 1 for a reading or 0 for a forecast.

    encoded: view name to how often its own graph has run, and the seconds that took in all.
    """

    def __init__(self, folder: Path, manifest: Manifest, threads: int) -> None:
        sessions = {
            name: open_graph(_verified(folder / name, checksum), threads, name == STEP_GRAPH)
            for name, checksum in manifest.checksums.items()
        }
        sensors = {entry.name: (index, entry) for index, entry in enumerate(manifest.sensors)}
        self._sessions = sessions
        self._sensors = [entry for _, entry in sensors.values()]
        self._views = [(view, sensors[view.sensor][0], bytes(4 * view.width)) for view in manifest.views]
        self._pack_tail = struct.Struct(f"{len(manifest.views) + 2}f").pack
        self._last: tuple[bytes, np.ndarray, Outcome] | None = None
        self.start = np.array(manifest.start["values"], manifest.start["dtype"])
        self._step = _BoundStep(sessions[STEP_GRAPH], self.start)
        self.encoded = {view.name: (0, 0.0) for view in manifest.views if view.graph}

    def step(
        self, state: np.ndarray, readings: Sequence[Reading | None], dt_s: float, counts: bool = True
    ) -> Outcome:
        """Return the outcome of one reading, or None, from each sensor. A forecast `counts` none of them."""
        parts, present = [], []
        for view, sensor, zeros in self._views:
            reading = readings[sensor]
            if reading is None:
                parts.append(zeros)
            else:
                parts.append(self._encode(view, sensor, reading) if view.graph else reading.values)
            present.append(reading is not None)
        parts.append(self._pack_tail(*present, dt_s, counts))
        packed = b"".join(parts)
        last = self._last
        if last is not None and state is last[1] and packed == last[0]:
            return last[2]
        outcome = self._step(packed, state)
        self._last = packed, state, outcome
        return outcome

    def _encode(self, view: ViewEntry, sensor: int, reading: Reading) -> bytes:
        if reading.features is None:
            reading.features = {}
        if view.name not in reading.features:
            began, entry = time.perf_counter(), self._sensors[sensor]
            row = np.frombuffer(reading.values, entry.dtype).reshape(1, *entry.shape)
            reading.features[view.name] = self._sessions[str(view.graph)].run(None, {"row": row})[0].tobytes()
            runs, seconds = self.encoded[view.name]
            self.encoded[view.name] = runs + 1, seconds + time.perf_counter() - began
        return reading.features[view.name]


class _BoundStep:
    """Runs the step graph on buffers that are bound once, which spares converting arrays at each call."""

    def __init__(self, session: onnxruntime.InferenceSession, start: np.ndarray) -> None:
        self._run, self._binding = session.run_with_iobinding, session.io_binding()
        readings = np.zeros(session.get_inputs()[0].shape, np.float32)
        self._packed, self._state = readings.data.cast("B"), start.copy()
        self._answer, self._next_state = np.zeros(session.get_outputs()[0].shape, np.float32), start.copy()
        shared = onnxruntime.OrtValue.ortvalue_from_numpy
        self._binding.bind_ortvalue_input("readings", shared(readings))
        self._binding.bind_ortvalue_input("state", shared(self._state))
        self._binding.bind_ortvalue_output("answer", shared(self._answer))
        self._binding.bind_ortvalue_output("next_state", shared(self._next_state))

    def __call__(self, packed: bytes, state: np.ndarray) -> Outcome:
        self._packed[:], self._state[...] = packed, state
        self._run(self._binding)
        return Outcome(self._answer[0].copy(), self._next_state.copy())


def _verified(path: Path, checksum: int) -> bytes:
    graph = path.read_bytes() if path.is_file() else b""
    if zlib.crc32(graph) != checksum:
        raise DataError(f"{path} is missing or damaged. Copy the whole export folder again.")
    return graph
