"""Makes image encoders compute in 8 bits, and measures what that costs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.progress import Progress
from fusion_engine.data.dataset import TEST, UNLABELLED, Dataset
from fusion_engine.data.views import View
from fusion_engine.export.tracing import quiet
from fusion_engine.model.matching import matched
from fusion_engine.runtime.graphs import open_graph

_CALIBRATION_ROWS, _MEASURED_ROWS = 32, 1000


def parted(data: Dataset) -> tuple[Dataset, Dataset]:
    """Return rows to set the ranges on, and others to measure on: the test rows, where there are any."""
    order = np.random.default_rng(0).permutation(len(data))
    is_test = np.zeros(len(data), bool) if data.split is None else data.split[order] == TEST
    if is_test.all() or not is_test.any():
        is_test = np.arange(len(data)) >= min(_CALIBRATION_ROWS, len(data) // 2)
    return data.take(order[~is_test]), data.take(np.sort(order[is_test][:_MEASURED_ROWS]))


class _Frames:
    """Calibration rows, as onnxruntime's quantiser asks for them."""

    def __init__(self, view: View) -> None:
        rows = np.flatnonzero(view.present)[:_CALIBRATION_ROWS]
        if not len(rows):
            raise DataError(
                f'The data has too few frames of "{view.spec.name}" to calibrate int8. Give more.'
            )
        self.feeds: Iterator[dict[str, np.ndarray]] = ({"row": row[None]} for row in view.read(rows))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantised(graph: bytes, frames: View) -> bytes:
    """Return an encoder's graph in int8."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load_from_string(graph)
    operators = Counter(node.op_type for node in model.graph.node)
    options = {"per_channel": True, "weight_type": quantization.QuantType.QInt8}
    with TemporaryDirectory() as scratch, quiet():
        path = Path(scratch, "int8.onnx")
        if operators["MatMul"] > operators["Conv"]:
            # A transformer's activations have outliers that no fixed range suits.
            quantization.quantize_dynamic(model, path, op_types_to_quantize=["MatMul"], **options)
        else:
            quantization.quantize_static(
                model,
                path,
                _Frames(frames),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
                nodes_to_exclude=_sensitive(model),
                activation_type=quantization.QuantType.QUInt8,
                **options,
            )
        return path.read_bytes()


def _sensitive(model: Any) -> list[str]:
    """Return the image's preparation and the first quarter of the convolutions, where most error arises."""
    nodes = model.graph.node
    places = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    return [node.name for node in nodes[: places[len(places) // 4] if places else None]]


@torch.no_grad()
def measure(estimator: Any, graphs: Mapping[str, bytes], data: Dataset, progress: Progress) -> dict[str, Any]:
    """Return the share of unfiltered answers that int8 leaves alone and, given labels, both accuracies."""
    model, vectors = estimator.model_, []
    views = {name: matched(data, model.stored[source]) for name, source in model.sources.items()}
    for name, view in views.items():
        if name not in graphs:
            vectors.append(model.embed(name, torch.from_numpy(view.read(np.arange(len(data)))).float()))
            continue
        session, found = open_graph(graphs[name], torch.get_num_threads()), []
        for row in range(len(data)):
            found.append(session.run(None, {"row": view.read(np.array([row]))})[0])
            progress(f"Measuring {name} in int8", row + 1, len(data))
        vectors.append(torch.from_numpy(np.concatenate(found)))
    present = torch.from_numpy(np.stack([view.present for view in views.values()]))
    labels = estimator.classes_[model.fuse(vectors, present).fused.weight.argmax(-1).numpy()]
    exact = estimator.assess(replace(data, sequence=None), progress=progress).label
    figures = {"samples": len(data), "agreement": float(np.mean(labels == exact))}
    if (
        estimator.task == "classify"
        and data.targets is not None
        and (known := data.targets != UNLABELLED).any()
    ):
        truth = np.asarray(data.labels)[known]
        figures["float_accuracy"] = float(np.mean(exact[known] == truth))
        figures["accuracy"] = float(np.mean(labels[known] == truth))
    return figures
