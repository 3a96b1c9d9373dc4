"""The network's inputs: views matched to a model, with frozen encoders' features computed once."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from filelock import FileLock
from numpy.lib.format import open_memmap

from fusion_engine.basics.errors import DataError, unknown
from fusion_engine.components import EncoderModule, registry
from fusion_engine.data.batches import Batches
from fusion_engine.data.cache import cache_folder
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import View, ViewSpec
from fusion_engine.learning import ranks
from fusion_engine.learning.model import FusionModel
from fusion_engine.learning.training import Job, batch_size_for


def network_inputs(model: FusionModel, data: Dataset, job: Job) -> list[View]:
    """Return a view for each of the network's, in its order. One that `data` lacks is missing throughout."""
    _refuse_strangers(model, data)
    inputs = []
    for (name, source), wanted in zip(model.sources.items(), model.network.specs, strict=True):
        if source not in data.views:
            nothing = np.broadcast_to(np.zeros((), wanted.dtype), (len(data), *wanted.shape))
            inputs.append(View(wanted, nothing, np.zeros(len(data), bool)))
            continue
        view = _matched(data.views[source], model.stored[source])
        backbone = model.backbone(name)
        inputs.append(
            view if backbone is None else _frozen_features(model, name, backbone, view, wanted, job)
        )
    return inputs


def _refuse_strangers(model: FusionModel, data: Dataset) -> None:
    """A store may hold further sensors, as long as none can be a misspelling of one that is absent."""
    complete = data.info and set(model.sources.values()) <= set(data.views)
    for name in () if complete else data.views.keys() - model.stored.keys():
        raise DataError(unknown("view", name, model.stored))


def _matched(view: View, trained: ViewSpec) -> View:
    """Return `view` with its columns in the trained order, or say how it differs."""
    given = view.spec
    if given.kind != trained.kind if trained.is_image else given.shape != trained.shape:
        raise DataError(
            f'View "{trained.name}" has {given.kind} rows of shape {given.shape}, but the model was trained '
            f"on {trained.kind} rows of shape {trained.shape}."
        )
    if not (given.channels and trained.channels) or given.channels == trained.channels:
        return view
    columns = {channel.casefold(): index for index, channel in enumerate(given.channels)}
    for channel in (channel for channel in trained.channels if channel.casefold() not in columns):
        raise DataError(f'View "{trained.name}" lacks the column "{channel}"; it has {", ".join(columns)}.')
    order = [columns[channel.casefold()] for channel in trained.channels]
    return View(trained, _Reordered(view, order), view.present)


class _Reordered:
    def __init__(self, view: View, columns: list[int]) -> None:
        self.view, self.columns = view, columns

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.view.read(rows)[..., self.columns]


@torch.no_grad()
def _frozen_features(
    model: FusionModel, name: str, backbone: EncoderModule, view: View, spec: ViewSpec, job: Job
) -> View:
    """Return the view's features, computing those that the cache lacks."""
    rows = np.flatnonzero(view.present)
    places = view.source_rows(np.arange(len(view))) if view.fingerprint else np.arange(len(view))
    # The last column marks the rows that are done.
    shape = (view.source_length if view.fingerprint else len(view), backbone.width + 1)
    if view.fingerprint:
        table = _cached(cache_folder(job.cache) / "features" / _key(model, name, backbone, view, job), shape)
    else:
        with TemporaryFile() as file:
            table = np.memmap(file, np.float32, "w+", shape=shape)
    # Ranks that share a cache start at different rows, and skip what the others have done.
    rank, count = ranks.shard()
    rows = np.roll(rows[table[places[rows], -1] == 0], -rank * len(rows) // count)
    done = 0
    for batch in Batches([view], job.device).in_order(batch_size_for([view]), rows):
        taken = places[rows[done : done + len(batch)]]
        if not table[taken, -1].all():
            table[taken, :-1] = model.describe(name, batch.inputs[0]).cpu().numpy()
            table[taken, -1] = 1
        done += len(batch)
        job.progress(f"Encoding {name}", done, len(rows))
    return replace(view, spec=spec, source=np.asarray(table)[:, :-1], fingerprint=None, rows=places)


def _key(model: FusionModel, name: str, backbone: EncoderModule, view: View, job: Job) -> str:
    """Name everything that the features depend on, the weights included."""
    encoder = (model.settings.views or {})[name].encoder
    assert encoder is not None
    release = getattr(registry().entries["encoder"].get(encoder.name), "version", None)
    facts = [view.fingerprint, encoder.as_settings(), release, model.settings.train.crop, job.device.type]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for tensor in backbone.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().data)
    return f"{digest.hexdigest()[:32]}.npy"


def _cached(path: Path, shape: tuple[int, int]) -> np.memmap:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            open_memmap(path.with_suffix(".partial"), "w+", np.float32, shape).flush()
            path.with_suffix(".partial").replace(path)
    return open_memmap(path, "r+")
