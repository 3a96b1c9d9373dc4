"""Runs an export's ONNX graphs."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ..basics.errors import DataError
from ..basics.kinds import VIEW_KINDS
from ..basics.sound import Sound
from .layout import UNUSUAL, GraphEntry, usual_file
from .manifest import STEP_GRAPH, Manifest, ViewEntry
from .sensors import Reading


@dataclass(slots=True, eq=False)
class Outcome:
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

    encoded: view name to how often its own graph has run, and the seconds that took in all.
    """

    def __init__(self, folder: Path, manifest: Manifest, threads: int) -> None:
        tiny = STEP_GRAPH, usual_file(STEP_GRAPH)
        sessions = {
            name: open_graph(verified(folder / name, checksum), threads, name in tiny)
            for name, checksum in manifest.checksums.items()
        }
        self._sessions, self._entries = sessions, manifest.graphs
        self._origins = {entry.name: entry.origin for entry in manifest.sensors}
        self._is_heavy = [VIEW_KINDS[entry.kind].is_heavy for entry in manifest.sensors]
        self.start = np.array(manifest.start["values"], manifest.start["dtype"])
        self._step = _Bound(STEP_GRAPH, sessions, manifest.graphs)
        buffers = self._step.buffers
        self._readings, self._state = buffers["readings"], buffers["state"]
        self._answer, self._next_state = buffers["answer"][0], buffers["next_state"]
        # Memory views, since writing through numpy would take several times as long.
        fields = manifest.graphs[STEP_GRAPH].inputs["readings"].slices()
        places: dict[str, Any] = {name: self._readings[0, field].data for name, field in fields.items()}
        self._present, self._dt_s, self._observed = places["present"], places["dt_s"], places["observed"]
        sensors = [entry.name for entry in manifest.sensors]
        self._views = [
            (index, view, sensors.index(view.sensor), places[view.field].cast("B"), bytes(4 * view.width))
            for index, view in enumerate(manifest.views)
        ]
        self._encoders = {
            view.graph: _Bound(view.graph, sessions, manifest.graphs)
            for view in manifest.views
            if view.graph and usual_file(view.graph) in sessions
        }
        self._last: tuple[bytes, np.ndarray, Outcome] | None = None
        self.encoded = {view.name: (0, 0.0) for view in manifest.views if view.graph}

    def step(
        self, state: np.ndarray, readings: Sequence[Reading | None], dt_s: float, observed: bool = True
    ) -> Outcome:
        """Return the outcome of one reading, or None, from each sensor. A forecast has `observed` none."""
        present, is_whole = self._present, observed
        for index, view, sensor, place, zeros in self._views:
            reading = readings[sensor]
            if reading is None:
                place[:], present[index], is_whole = zeros, 0.0, False
            elif view.graph:
                place[:], present[index] = self._encode(view, reading), 1.0
            else:
                place[:], present[index] = reading.gapped or reading.values, 1.0
        self._dt_s[0], self._observed[0] = dt_s, observed
        packed, last = self._readings.tobytes(), self._last
        if last is not None and state is last[1] and packed == last[0]:
            return last[2]
        self._state[...] = state
        self._step.run(is_whole)
        outcome = Outcome(self._answer.copy(), self._next_state.copy())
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
            reading.features[view.name] = self._vector(str(view.graph), row).tobytes()
            runs, seconds = self.encoded[view.name]
            self.encoded[view.name] = runs + 1, seconds + time.perf_counter() - began
        return reading.features[view.name]

    def _vector(self, file: str, row: np.ndarray) -> np.ndarray:
        if bound := self._encoders.get(file):
            bound.buffers["row"][...] = row
            bound.run(True)
            return bound.buffers["vector"]
        return self._sessions[file].run(None, {"row": row})[0]


class _Bound:
    """Runs a graph on buffers that are bound once, which spares converting arrays at each call.

    Where it has a shorter version for usual rows, that is tried first.
    """

    def __init__(
        self, file: str, sessions: dict[str, onnxruntime.InferenceSession], entries: dict[str, GraphEntry]
    ) -> None:
        files = [name for name in (file, usual_file(file)) if name in sessions]
        tensors = {**entries[file].inputs, **entries[file].for_usual_rows().outputs}
        self.buffers = {name: np.zeros(tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
        self._full, *shorter = (self._runner(sessions[name], entries[name]) for name in files)
        self._usual, self._unusual = next(iter(shorter), None), self.buffers[UNUSUAL][0].data

    def run(self, may_be_usual: bool) -> None:
        if may_be_usual and self._usual:
            self._usual()
            if self._unusual[0] == 0:
                return
        self._full()

    def _runner(self, session: onnxruntime.InferenceSession, entry: GraphEntry) -> Callable[[], None]:
        binding = session.io_binding()
        for name in entry.inputs:
            binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(self.buffers[name]))
        for name in entry.outputs:
            binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(self.buffers[name]))
        return partial(session.run_with_iobinding, binding)


def verified(path: Path, checksum: int) -> bytes:
    graph = path.read_bytes() if path.is_file() else b""
    if zlib.crc32(graph) != checksum:
        raise DataError(f"{path} is missing or damaged. Copy the whole export folder again.")
    return graph
