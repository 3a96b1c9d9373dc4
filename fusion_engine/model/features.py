"""The network's inputs: views matched to a model, with frozen encoders' features computed once."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import torch

from fusion_engine.components import EncoderModule, registry
from fusion_engine.data.batches import Batches
from fusion_engine.data.cache import cache_folder
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import View, ViewSpec
from fusion_engine.training import ranks
from fusion_engine.model.feature_table import FeatureTable
from fusion_engine.model.matching import matched, refuse_strangers
from fusion_engine.model.model import FusionModel
from fusion_engine.training.loop import Job, batch_size_for


def network_inputs(model: FusionModel, data: Dataset, job: Job) -> list[View]:
    """Return a view for each of the network's, in its order. One that `data` lacks is missing throughout."""
    refuse_strangers(model.stored, set(model.sources.values()), data)
    inputs = []
    for index, (name, source) in enumerate(model.sources.items()):
        wanted, backbone = model.network.specs[index], model.backbone(name)
        if backbone is not None:
            wanted = wanted.model_copy(update={"shape": (backbone.width + model.is_marked(index),)})
        if source not in data.views:
            nothing = np.broadcast_to(np.zeros((), wanted.dtype), (len(data), *wanted.shape))
            inputs.append(View(wanted, nothing, np.zeros(len(data), bool)))
            continue
        view = matched(data, model.stored[source])
        inputs.append(
            view if backbone is None else _frozen_features(model, name, backbone, view, wanted, job)
        )
    return inputs


@torch.no_grad()
def _frozen_features(
    model: FusionModel, name: str, backbone: EncoderModule, view: View, spec: ViewSpec, job: Job
) -> View:
    """Return the view's features, computing those that the cache lacks."""
    rows = np.flatnonzero(view.present)
    places = view.source_rows(np.arange(len(view))) if view.fingerprint else np.arange(len(view))
    if view.fingerprint:
        path = cache_folder(job.cache) / "features" / _key(model, name, backbone, view, job)
        table = FeatureTable(path, view.source_length, spec.shape[0])
    else:
        table = FeatureTable(None, len(view), spec.shape[0])
    # Ranks that share a cache start at different rows, and skip what the others have done.
    rank, count = ranks.shard()
    rows = np.roll(rows[~table.holds(places[rows])], -rank * len(rows) // count)
    done = 0
    for batch in Batches([view], job.device).in_order(batch_size_for([view]), rows):
        taken = places[rows[done : done + len(batch)]]
        if not table.holds(taken).all():
            table.put(taken, model.describe(name, batch.inputs[0]).cpu().numpy())
        done += len(batch)
        job.progress(f"Encoding {name}", done, len(rows))
    return replace(view, spec=spec, source=table.values, fingerprint=None, rows=places)


def _key(model: FusionModel, name: str, backbone: EncoderModule, view: View, job: Job) -> str:
    """Name everything that the features depend on, the weights included."""
    encoder = (model.settings.views or {})[name].encoder
    assert encoder is not None
    release = getattr(registry().entries["encoder"].get(encoder.name), "version", None)
    facts = [view.fingerprint, encoder.as_settings(), release, model.settings.train.crop, job.device.type]
    filling = model.filling(list(model.specs).index(name))
    facts += [filling is not None, model.specs[name].origin.get("offset")]
    digest = hashlib.sha256(json.dumps(facts).encode())
    tensors = list(backbone.state_dict().values())
    # Whole rows have the same features under any filling, so models share those.
    for values in view.pieces() if filling is not None else ():
        assert filling is not None
        if not filling.is_whole(torch.from_numpy(values).float().to(job.device)):
            digest.update(np.isfinite(values).tobytes())
            tensors = [*backbone.state_dict().values(), *filling.state_dict().values()]
    for tensor in tensors:
        digest.update(tensor.cpu().contiguous().numpy().data)
    return f"{digest.hexdigest()[:32]}.npy"
