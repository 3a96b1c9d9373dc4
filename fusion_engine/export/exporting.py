"""From a trained model to a folder that a robot can run."""

import warnings
import zlib
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fusion_engine.basics.assessment import STATUSES
from fusion_engine.basics.errors import DataError, FusionWarning, PluginError, SettingsError, unknown
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import ViewSpec
from fusion_engine.estimators.loading import load
from fusion_engine.export import int8 as eight_bits
from fusion_engine.export.folder import add_runtime, building
from fusion_engine.export.graphs import encoder_graph, step_graph
from fusion_engine.export.ros_package import PACKAGE, add_ros_package, check_package_name
from fusion_engine.model.categories import as_given
from fusion_engine.model.memory import Memory
from fusion_engine.model.model import FusionModel
from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.layout import GraphEntry, usual_file
from fusion_engine.runtime.manifest import BASELINE, STEP_GRAPH, Manifest, SensorEntry, ViewEntry

_LEAST_TIMEOUT_S, _TIMEOUT_WITHOUT_RATE_S = 0.5, 1.0
_TOLERABLE_LOSS = 0.005


def export_model(
    model: Any,
    folder: str | Path,
    *,
    int8: bool = False,
    data: Any = None,
    labels: Any = None,
    reader: dict[str, Any] | None = None,
    package: str = PACKAGE,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Manifest:
    """Write a fitted estimator, or the one in a run folder, for `LiveFusion`, and return its manifest.

    Each graph is compared with torch first, and nothing is written unless all agree.
    int8: run image encoders in 8 bits. It needs `data` (views or a store, and `labels` if that has none)
    to calibrate on, and to measure the loss on. reader: the settings with which `replay` reads files.
    package: the folder's name as a ROS 2 package.
    """
    estimator = load(model) if isinstance(model, str | Path) else model
    check_is_fitted(estimator, "model_")
    fusion: FusionModel = estimator.model_
    window = _window(fusion)
    _refuse_hindsight(fusion)
    check_package_name(package)
    samples = _samples_for_int8(fusion, data, labels) if int8 else None
    with building(Path(folder), overwrite) as staged:
        views, made = [], {}
        for index, (name, source) in enumerate(fusion.sources.items()):
            progress("Exporting", index, len(fusion.sources) + 1)
            width, file = prod(fusion.specs[name].shape), None
            if fusion.embedding[name].is_costly:
                file = f"encoder_{index}.onnx"
                made[file], width = encoder_graph(fusion, name)
            views.append(ViewEntry(name, source, width, file))
        memory = estimator.memory_ and Memory.unpacked(estimator.memory_)
        made[STEP_GRAPH], step_entry, start = step_graph(fusion, [view.width for view in views], memory)
        progress("Exporting", len(views) + 1, len(views) + 1)
        checks: dict[str, Any] = {"largest_difference": max(each.difference for each in made.values())}
        encoders = {view.name: made[view.graph].graph for view in views if view.graph}
        if samples is not None:
            checks["int8"] = _quantise(estimator, encoders, samples, progress)
        graphs = {STEP_GRAPH: made[STEP_GRAPH].graph}
        graphs |= {view.graph: encoders[view.name] for view in views if view.graph}
        graphs |= {usual_file(file): each.usual for file, each in made.items() if each.usual}
        for file, graph in graphs.items():
            (staged / file).write_bytes(graph)
        np.savez(staged / BASELINE, **fusion.baseline.arrays())  # type: ignore[arg-type]
        sensors = {name: _sensor(as_given(fusion.stored[name])) for name in fusion.sources.values()}
        entries = {STEP_GRAPH: step_entry} | {
            view.graph: GraphEntry.of_encoder(sensor.dtype, _row_shape(fusion, view.name), view.width)
            for view in views
            if view.graph and (sensor := sensors[view.sensor])
        }
        entries |= {usual_file(file): entries[file].for_usual_rows() for file in made if made[file].usual}
        manifest = Manifest(
            classes=[c if isinstance(c, str | int | float) else str(c) for c in estimator.classes_.tolist()],
            sensors=list(sensors.values()),
            views=views,
            window=window,
            filtered=fusion.filter is not None,
            start={"dtype": start.numpy().dtype.name, "values": start.tolist()},
            graphs=entries,
            statuses=list(STATUSES),
            checksums={file: zlib.crc32(graph) for file, graph in graphs.items()},
            reader=reader,
            checks=checks,
            baseline=zlib.crc32((staged / BASELINE).read_bytes()),
        )
        add_runtime(staged, manifest)
        add_ros_package(staged, manifest, package)
        manifest.write(staged)
        LiveFusion(staged).estimate(0.0)  # The folder must open as a robot will open it.
    return manifest


def _row_shape(model: FusionModel, name: str) -> list[int]:
    length, *others = model.specs[name].shape
    return [-1 if model.embedding[name].takes_any_length else length, *others]


def _sensor(spec: ViewSpec) -> SensorEntry:
    """A sensor is stale after three periods, or after more than its longest gap in training, up to ten."""
    timeout_s = _TIMEOUT_WITHOUT_RATE_S
    if rate_hz := spec.origin.get("rate_hz"):
        gap_s = min(1.5 * spec.origin.get("longest_gap_s", 0), 10 / rate_hz)
        timeout_s = max(3 / rate_hz, gap_s, _LEAST_TIMEOUT_S)
    if spec.window:  # Whatever a window uses in batch, it must use live.
        timeout_s = max(timeout_s, spec.window.length_s)
    elif spec.kind == "audio":  # A clip is stamped at its start.
        timeout_s += spec.shape[0] / spec.origin["sample_rate_hz"]
    # A healthy sensor soon beats its record: wheels that turn steadily give one value for minutes.
    repeat_s = spec.origin.get("longest_repeat_s")
    # A state, such as a gear, may hold for ever, and so may silence.
    if None not in spec.origin.get("levels", [None]) or spec.kind == "audio":
        repeat_s = None
    return SensorEntry(
        name=spec.name,
        kind=spec.kind,
        shape=list(spec.shape),
        dtype=spec.traits.dtype or "float32",
        channels=list(spec.channels) if spec.channels else None,
        timeout_s=round(timeout_s, 6),
        frozen_after_s=None if repeat_s is None else round(2 * repeat_s + timeout_s, 6),
        origin=spec.origin,
    )


def _window(model: FusionModel) -> dict[str, float] | None:
    window, *others = {spec.window for spec in model.specs.values()}
    if others:
        raise DataError("The views were cut into different windows. Import them together, and train again.")
    return {"length_s": window.length_s, "hop_s": window.hop_s or window.length_s} if window else None


def _refuse_hindsight(model: FusionModel) -> None:
    if model.filter is not None and not model.filter.causal:
        assert model.settings.filter is not None
        name = model.settings.filter.name
        raise PluginError(
            f'The filter "{name}" can\'t be exported: it looks ahead in time. Train with a causal filter.'
        )


def _samples_for_int8(model: FusionModel, data: Any, labels: Any) -> Dataset:
    if not any(spec.is_image for spec in model.specs.values()):
        raise SettingsError("int8 is for image encoders, and this model has none. Leave it out.")
    if data is None:
        raise SettingsError("int8 needs samples to calibrate on, and to measure its loss. Give --data.")
    samples = as_dataset(data, labels, known=model.stored)
    for source in model.sources.values():
        if source not in samples.views:
            raise DataError(
                f"int8 needs data with all the model's views. {unknown('view', source, samples.views)}"
            )
        shape = samples.views[source].spec.shape
        if model.stored[source].is_image and shape != model.stored[source].shape:
            raise DataError(f'View "{source}" has rows of shape {shape}. Give {model.stored[source].shape}.')
    return samples


def _quantise(
    estimator: Any, graphs: dict[str, bytes], samples: Dataset, progress: Progress
) -> dict[str, Any]:
    """Replace the image encoders' graphs by int8 ones, and return what that costs."""
    model = estimator.model_
    calibration, held_out = eight_bits.parted(samples)
    for name, spec in model.specs.items():
        if spec.is_image:
            graphs[name] = eight_bits.quantised(graphs[name], calibration.views[model.sources[name]])
    figures = eight_bits.measure(estimator, graphs, held_out, progress)
    loss = (
        figures["float_accuracy"] - figures["accuracy"] if "accuracy" in figures else 1 - figures["agreement"]
    )
    if loss > _TOLERABLE_LOSS:
        what = "loses" if "accuracy" in figures else "may lose"
        message = (
            f"int8 {what} {100 * loss:.1f} points of accuracy. Export without it, unless speed matters more."
        )
        warnings.warn(message, FusionWarning, stacklevel=3)
    return figures
