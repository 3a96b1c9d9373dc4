"""The run folder. A run works in a hidden folder inside it, and its files appear when all are written."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from glob import escape
from pathlib import Path
from typing import Any

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.data.staging import held, move_in

RUNS = Path("runs")
# The last appears last, so a folder that has it is whole.
RUN_FILES = (
    "model.safetensors",
    "memory.safetensors",
    "model.json",
    "pipeline.yaml",
    "predictions.csv",
    "report.html",
    "metrics.json",
)


def new_folder(stem: str) -> Path:
    """Make an empty folder under runs/ that no other process has, and return it."""
    first = f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    path, number = RUNS / first, 1
    RUNS.mkdir(exist_ok=True)
    while True:
        with suppress(FileExistsError):
            path.mkdir()
            return path
        number += 1
        path = RUNS / f"{first}-{number}"


def last_interrupted(stem: str) -> Path | None:
    """Return the newest unfinished run that `new_folder(stem)` named."""
    named = RUNS.glob(f"{escape(stem)}-{'[0-9]' * 8}-*")
    return max((path for path in named if RunFolder(path).interrupted), default=None)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path} is damaged: {error}. Restore it, or run the pipeline again.") from error


def recorded_data(path: Path) -> dict[str, Any]:
    """Return what a run's metrics.json says of its data; nothing if that file is gone."""
    return read_json(path / "metrics.json").get("data", {}) if (path / "metrics.json").exists() else {}


def is_run(path: Path) -> bool:
    return (path / "model.json").is_file() and (path / "model.safetensors").is_file()


def is_format_1(path: Path) -> bool:
    """Return whether the folder holds a model as release 0.1 saved it."""
    description = read_json(path / "model.json") if is_run(path) else None
    return isinstance(description, dict) and description.get("format_version") == 1


@dataclass(frozen=True)
class RunFolder:
    """A place for a run, and what may be done with whatever is there."""

    path: Path
    resume: bool = False
    overwrite: bool = False

    @property
    def work(self) -> Path:
        return self.path / ".unfinished"

    @property
    def result(self) -> Path:
        """Where the run's files are written, until they are all there."""
        return self.work / "result"

    @property
    def checkpoint(self) -> Path:
        return self.work / "checkpoint"

    @property
    def interrupted(self) -> bool:
        return any(self.checkpoint.glob("*"))

    def refuse_if_taken(self) -> None:
        if self.interrupted or is_run(self.path):
            if self.resume or self.overwrite:
                return
            fix = (
                "holds an unfinished run. Add --resume"
                if self.interrupted
                else "exists. Choose another --out"
            )
            raise SettingsError(f"{self.path} {fix}, or add --overwrite to replace it.")
        if self.path.is_file() or set(self.path.glob("*")) - {self.work}:
            raise SettingsError(f"{self.path} exists and is not a run folder. Choose another --out.")

    @property
    def fingerprints(self) -> dict[str, str]:
        """What the run that is there began with."""
        record = self.work / "request.json" if self.interrupted else self.path / "metrics.json"
        return read_json(record).get("fingerprints", {}) if record.exists() else {}

    def refuse_if_changed(self, fingerprints: dict[str, str]) -> None:
        """Refuse to resume a run that began with other data or settings."""
        before = self.fingerprints
        if changed := [part for part, now in fingerprints.items() if before.get(part) != now]:
            raise SettingsError(
                f"{self.path} can't be resumed, since this changed after it began: {', '.join(changed)}. "
                "Undo the change, or start again with --overwrite or another --out."
            )

    @contextmanager
    def building(self, fingerprints: dict[str, str]) -> Iterator[None]:
        """Hold the folder while `result` is written, then publish it. A failure keeps only a checkpoint."""
        with held(self.work, self.path):
            published = False
            try:
                self.refuse_if_taken()
                shutil.rmtree(self.result, ignore_errors=True)
                if not (self.resume and self.interrupted):
                    shutil.rmtree(self.checkpoint, ignore_errors=True)
                    (self.work / "request.json").write_text(
                        json.dumps({"fingerprints": fingerprints}), "utf-8"
                    )
                yield
                move_in(self.result, self.path, [self.path / name for name in RUN_FILES[::-1]], RUN_FILES[-1])
                published = True
            finally:
                shutil.rmtree(
                    self.result if self.interrupted and not published else self.work, ignore_errors=True
                )
