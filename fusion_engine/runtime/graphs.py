"""Runs an export's ONNX graphs."""

from __future__ import annotations

import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from ..basics.errors import DataError
from ..basics.kinds import VIEW_KINDS
from ..basics.sound import Sound
from .layout import GraphEntry
from .manifest import STEP_GRAPH, Manifest, ViewEntry
from .sensors import Reading


class Outcome(NamedTuple):
    """A step's result, laid out as the manifest says, and the filter's state after it."""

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

    answer_fields: where each named part lies in an outcome's answer.
    encoded: view name to how often its own graph has run, and the seconds that took in all.
    """

    def __init__(self, folder: Path, manifest: Manifest, threads: int) -> None:
        sessions = {
            name: open_graph(verified(folder / name, checksum), threads, name == STEP_GRAPH)
            for name, checksum in manifest.checksums.items()
        }
        self._sessions, self._entries = sessions, manifest.graphs
        self._origins = {entry.name: entry.origin for entry in manifest.sensors}
        self._is_heavy = [VIEW_KINDS[entry.kind].is_heavy for entry in manifest.sensors]
        self.start = np.array(manifest.start["values"], manifest.start["dtype"])
        self._step = _BoundStep(sessions[STEP_GRAPH], manifest.graphs[STEP_GRAPH])
        self.answer_fields = manifest.graphs[STEP_GRAPH].outputs["answer"].slices()
        # Memory views, since writing through numpy would take several times as long.
        fields = manifest.graphs[STEP_GRAPH].inputs["readings"].slices()
        places: dict[str, Any] = {name: self._step.readings[0, field].data for name, field in fields.items()}
        self._present, self._dt_s, self._observed = places["present"], places["dt_s"], places["observed"]
        sensors = [entry.name for entry in manifest.sensors]
        self._views = [
            (index, view, sensors.index(view.sensor), places[view.field].cast("B"), bytes(4 * view.width))
            for index, view in enumerate(manifest.views)
        ]
        self._last: tuple[bytes, np.ndarray, Outcome] | None = None
        self.encoded = {view.name: (0, 0.0) for view in manifest.views if view.graph}

    def step(
        self, state: np.ndarray, readings: Sequence[Reading | None], dt_s: float, observed: bool = True
    ) -> Outcome:
        """Return the outcome of one reading, or None, from each sensor. A forecast has `observed` none."""
        present = self._present
        for index, view, sensor, place, zeros in self._views:
            reading = readings[sensor]
            if reading is None:
                place[:], present[index] = zeros, 0.0
            elif view.graph:
                place[:], present[index] = self._encode(view, reading), 1.0
            else:
                place[:], present[index] = reading.gapped or reading.values, 1.0
        self._dt_s[0], self._observed[0] = dt_s, observed
        packed, last = self._step.readings.tobytes(), self._last
        if last is not None and state is last[1] and packed == last[0]:
            return last[2]
        outcome = self._step(state)
        self._last = packed, state, outcome
        return outcome

    @property
    def row_s(self) -> float:
        """The time that the encoders usually take for one row."""
        return sum(seconds / runs for runs, seconds in self.encoded.values() if runs)

    def without_new_frames(self, readings: Sequence[Reading | None]) -> list[Reading | None]:
        """Return the readings, with None for each frame that an encoder has yet to see."""
        return [
            None if is_heavy and reading and reading.features is None else reading
            for is_heavy, reading in zip(self._is_heavy, readings, strict=True)
        ]

    def _encode(self, view: ViewEntry, reading: Reading) -> bytes:
        if reading.features is None:
            reading.features = {}
        if view.name not in reading.features:
            began, entry = time.perf_counter(), self._entries[str(view.graph)].inputs["row"]
            if isinstance(reading.values, Sound):
                steps = None if entry.shape[1] < 0 else entry.shape[1]
                row = reading.values.row(self._origins[view.sensor]["sample_rate_hz"], steps)[None]
            else:
                row = np.frombuffer(reading.gapped or reading.values, entry.dtype).reshape(entry.shape)
            reading.features[view.name] = self._sessions[str(view.graph)].run(None, {"row": row})[0].tobytes()
            runs, seconds = self.encoded[view.name]
            self.encoded[view.name] = runs + 1, seconds + time.perf_counter() - began
        return reading.features[view.name]


class _BoundStep:
    """Runs the step graph on buffers that are bound once, which spares converting arrays at each call."""

    def __init__(self, session: onnxruntime.InferenceSession, entry: GraphEntry) -> None:
        self._run, self._binding = session.run_with_iobinding, session.io_binding()
        buffers = {name: np.zeros(t.shape, t.dtype) for name, t in {**entry.inputs, **entry.outputs}.items()}
        for name, buffer in buffers.items():
            bind = (
                self._binding.bind_ortvalue_input
                if name in entry.inputs
                else self._binding.bind_ortvalue_output
            )
            bind(name, onnxruntime.OrtValue.ortvalue_from_numpy(buffer))
        self.readings, self._state = buffers["readings"], buffers["state"]
        self._answer, self._next_state = buffers["answer"][0], buffers["next_state"]

    def __call__(self, state: np.ndarray) -> Outcome:
        self._state[...] = state
        self._run(self._binding)
        return Outcome(self._answer.copy(), self._next_state.copy())


def verified(path: Path, checksum: int) -> bytes:
    graph = path.read_bytes() if path.is_file() else b""
    if zlib.crc32(graph) != checksum:
        raise DataError(f"{path} is missing or damaged. Copy the whole export folder again.")
    return graph
