"""A reader for the fusion engine."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import Field

from fusion_engine.components import (
    SAMPLE,
    Component,
    DataError,
    Part,
    Plan,
    Reader,
    Rows,
    Tally,
    ViewSpec,
    Window,
    files_under,
    hookimpl,
)


class ExampleReader(Reader):
    """JSON Lines files with a sample on each line, as in {"label": "cat", "left": [1, 2], "right": [3]}."""

    name: ClassVar[str] = "example"
    label: str = Field("label", description="The key that holds the class. Every other key is a view.")

    @classmethod
    def recognises(cls, path: Path) -> float:
        return 0.7 if any(file.suffix == ".jsonl" for file in files_under(path)) else 0.0

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        """Say what the views are, and which parts there are to load. The importer does the rest."""
        files = [file for file in files_under(path) if file.suffix == ".jsonl"]
        if not files:
            raise DataError(f"{path} holds no .jsonl file. Check the path.")
        first = next(self._load(files[0])).views
        views = [ViewSpec(name=name, kind="vector", shape=rows.shape[1:]) for name, rows in first.items()]
        parts = [
            Part(file.name, file.read_bytes().count(b"\n"), partial(self._load, file), files=(file,))
            for file in files
        ]
        # The importer lists every other file as not read.
        used = dict.fromkeys(files, "samples")
        return Plan(views, parts, generated=(path / "GENERATED").exists(), used_files=used)

    def _load(self, file: Path) -> Iterator[Rows]:
        lines = file.read_bytes().splitlines()
        try:
            samples = [json.loads(line) for line in lines if line.strip()]
            labels = np.array([sample.pop(self.label, None) for sample in samples], object)
            views = {name: np.array([sample[name] for sample in samples], np.float32) for name in samples[0]}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError(f"{file} can't be read ({error}). Give every line the same views.") from error
        blank = sum(not line.strip() for line in lines)
        tally = Tally("row", str(file), len(lines), used={SAMPLE: len(samples)}, left_out={"blank": blank})
        yield Rows(views, labels=labels, tallies=(tally,))

    def write_sample(self, path: Path) -> None:
        """Generate a small data set, for the tests and for a pipeline's `sample:`."""
        random, lines = np.random.default_rng(0), []
        for label in random.integers(3, size=200).tolist():
            left, right = random.normal(2 * np.eye(3)[label], size=(2, 3)).round(3).tolist()
            lines.append(json.dumps({self.label: label, "left": left, "right": right}) + "\n")
        path.mkdir()
        (path / "samples.jsonl").write_text("".join(lines), encoding="utf-8")
        (path / "GENERATED").touch()


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [ExampleReader]
