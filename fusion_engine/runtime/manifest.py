"""What an export folder says about itself."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..basics.errors import DataError
from .layout import GraphEntry, view_field
from .migration import migrated

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
STEP_GRAPH = "step.onnx"
BASELINE = "baseline.npz"


@dataclass(frozen=True)
class SensorEntry:
    """Something that `push` takes readings from.

    kind, shape, dtype, channels: one row of it, as in the training data.
    timeout_s: the silence after which it is stale.
    frozen_after_s: the same for repeating one value; None if it may do so for ever.
    origin: the reader's facts, such as `rate_hz`, and the `topic` and `message_type` in a bag.
        Its `sentinels`, `offset` and `gaps` say how a reading becomes the graphs' numbers.
    """

    name: str
    kind: str
    shape: list[int]
    dtype: str
    channels: list[str] | None
    timeout_s: float
    frozen_after_s: float | None
    origin: dict[str, Any]


@dataclass(frozen=True)
class ViewEntry:
    """One input of the step graph: `width` floats, a sensor's row or what the file `graph` makes of it."""

    name: str
    sensor: str
    width: int
    graph: str | None

    @property
    def field(self) -> str:
        return view_field(self.name)


@dataclass(frozen=True)
class Manifest:
    """The model's sensors, views and classes.

    window: `length_s` and `hop_s`, where rows were cut from raw readings.
    filtered: whether answers are carried through time, from the state `start` (`dtype` and `values`).
    graphs: each file's inputs and outputs. statuses: the names of the step's status codes.
    checksums: each graph's CRC-32. reader: the settings that read the training recordings.
    baseline: the CRC-32 of the monitor's file, if there is one.
    checks: what was measured at export. format_version: that of the file which it was read from.
    """

    classes: list[Any]
    sensors: list[SensorEntry]
    views: list[ViewEntry]
    window: dict[str, float] | None
    filtered: bool
    start: dict[str, Any]
    graphs: dict[str, GraphEntry]
    statuses: list[str]
    checksums: dict[str, int]
    reader: dict[str, Any] | None
    checks: dict[str, Any]
    baseline: int | None = None
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        path = folder / MANIFEST
        if not path.is_file():
            raise DataError(
                f"{folder} is no export: it lacks {MANIFEST}. Make one with `fusion-engine export`."
            )
        try:
            found = json.loads(path.read_text(encoding="utf-8"))
            version = found["format_version"]
            if version <= FORMAT_VERSION:
                found = migrated(found)
                found["graphs"] = {file: GraphEntry.parse(entry) for file, entry in found["graphs"].items()}
                found["sensors"] = [SensorEntry(**entry) for entry in found["sensors"]]
                found["views"] = [ViewEntry(**entry) for entry in found["views"]]
                return cls(**found)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise DataError(f"{path} is damaged ({error!r}). Copy or export the model again.") from error
        raise DataError(
            f"{path} has format version {version}, and this runtime reads up to {FORMAT_VERSION}. "
            "Upgrade the engine, or uninstall it to use the runtime in the export folder."
        )

    def write(self, folder: Path) -> None:
        text = json.dumps({"format_version": self.format_version, **asdict(self)}, indent=2)
        (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")
