"""How the manifest describes a graph's inputs and outputs, for programs in any language."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

# The further output of a graph for usual rows. Unless it is 0, the row needs the full graph.
UNUSUAL = "unusual"


def usual_file(file: str) -> str:
    """Return the name of a graph's shorter version for usual rows."""
    return file.removesuffix(".onnx") + ".usual.onnx"


def view_field(name: str) -> str:
    """Return the name of a view's part of the step's readings."""
    return f"view.{name}"


@dataclass(frozen=True)
class TensorEntry:
    """One input or output. fields: the `offset` and `size` of each named part, along the last axis."""

    dtype: str
    shape: list[int]
    fields: dict[str, dict[str, int]] = field(default_factory=dict)

    @classmethod
    def packed(cls, sizes: Mapping[str, int]) -> TensorEntry:
        """Return one vector of these parts, since every further input or output costs a step time."""
        offsets = accumulate(sizes.values(), initial=0)
        fields = {name: {"offset": next(offsets), "size": size} for name, size in sizes.items()}
        return cls("float32", [1, next(offsets)], fields)

    def slices(self) -> dict[str, slice]:
        return {name: slice(at["offset"], at["offset"] + at["size"]) for name, at in self.fields.items()}


@dataclass(frozen=True)
class GraphEntry:
    """A graph's tensors, by their names in its ONNX file."""

    inputs: dict[str, TensorEntry]
    outputs: dict[str, TensorEntry]

    @classmethod
    def parse(cls, found: Mapping[str, Any]) -> GraphEntry:
        return cls(**{side: {name: TensorEntry(**t) for name, t in found[side].items()} for side in found})

    def for_usual_rows(self) -> GraphEntry:
        return GraphEntry(self.inputs, {**self.outputs, UNUSUAL: TensorEntry("float32", [1, 1])})

    @classmethod
    def of_encoder(cls, dtype: str, shape: list[int], width: int) -> GraphEntry:
        return cls({"row": TensorEntry(dtype, [1, *shape])}, {"vector": TensorEntry("float32", [1, width])})

    @classmethod
    def of_step(cls, readings: TensorEntry, answer: TensorEntry, state: TensorEntry) -> GraphEntry:
        return cls({"readings": readings, "state": state}, {"answer": answer, "next_state": state})
