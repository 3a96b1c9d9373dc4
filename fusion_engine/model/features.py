"""Reads data for the learners: matched to the model, with frozen encoders' features computed once."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import Examples, registry
from fusion_engine.components.job import Job
from fusion_engine.data.batches import Batches, batch_size_for
from fusion_engine.data.cache import cache_folder, in_use
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.sensor_lists import with_length_of
from fusion_engine.data.views import View, ViewSpec
from fusion_engine.model.embedding import Embedder, Embedding
from fusion_engine.model.feature_table import FeatureTable
from fusion_engine.model.matching import absent_views, matched
from fusion_engine.training import ranks
from fusion_engine.training.network import EvidenceNetwork
from fusion_engine.trust.gate import Filled


def learner_inputs(embedding: Embedding, data: Dataset, job: Job) -> list[View]:
    """Return a view for each of the model's, in its order. One that `data` lacks is missing throughout."""
    # This refuses a view that is absent because it is misspelt.
    absent_views(data, [embedder.stored.name for embedder in embedding], embedding.stored)
    return [learner_input(embedder, data, job) for embedder in embedding]


def learner_input(embedder: Embedder, data: Dataset, job: Job) -> View:
    wanted = embedder.learnable
    if embedder.backbone is not None:
        wanted = wanted.model_copy(update={"shape": (embedder.width + embedder.marked,)})
    if embedder.stored.name not in data.views:
        nothing = np.broadcast_to(np.zeros((), wanted.dtype), (len(data), *wanted.shape))
        return View(wanted, nothing, np.zeros(len(data), bool))
    view = matched(data, embedder.stored)
    view = view if embedder.takes_any_length else with_length_of(view, embedder.stored)
    return view if embedder.backbone is None else _frozen_features(embedder, view, wanted, job)


def vector_batches(
    embedding: Iterable[Embedder],
    network: EvidenceNetwork | None,
    inputs: Sequence[View],
    job: Job,
    most: int = 2048,
) -> Iterator[tuple[list[Tensor], Tensor]]:
    """Yield this rank's rows of the `learner_inputs` as each view's vectors (B, D), and presence (V, B)."""
    size, rows = batch_size_for(inputs, most), ranks.own_rows(len(inputs[0]))
    for batch in Batches(inputs, job.device).in_order(size, rows):
        vectors = [
            embedder(x, network.encoders[embedder.spec.name]) if network and embedder.needs_network else x
            for embedder, x in zip(embedding, batch.inputs, strict=True)
        ]
        yield vectors, batch.present


@torch.no_grad()
def read_vectors(
    embedding: Embedding, network: EvidenceNetwork | None, examples: Examples
) -> tuple[list[Filled], Tensor]:
    """Return each view's filled vectors (N, D), and their presence (V, N), on the job's device."""
    batches = vector_batches(embedding, network, examples.views, examples.job)
    joined = ranks.concatenated([[x.cpu() for x in (*vectors, present.T)] for vectors, present in batches])
    *vectors, present = (x.to(examples.job.device) for x in joined)
    return embedding.fill(vectors), present.T.contiguous()


@torch.no_grad()
def _frozen_features(embedder: Embedder, view: View, spec: ViewSpec, job: Job) -> View:
    """Return the view's features, computing those that the cache lacks."""
    rows = np.flatnonzero(view.present)
    places = view.source_rows(np.arange(len(view))) if view.fingerprint else np.arange(len(view))
    if view.fingerprint:
        path = in_use(cache_folder(job.cache) / "features" / _key(embedder, view, job))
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
            table.put(taken, embedder(batch.inputs[0]).cpu().numpy())
        done += len(batch)
        job.progress(f"Encoding {spec.name}", done, len(rows))
    return replace(view, spec=spec, source=table.values, fingerprint=None, rows=places)


def _key(embedder: Embedder, view: View, job: Job) -> str:
    """Name everything that the features depend on, the weights included."""
    encoder, backbone, filling = embedder.encoder, embedder.backbone, embedder.filling
    assert encoder is not None
    assert backbone is not None
    release = getattr(registry().entries["encoder"].get(encoder.name), "version", None)
    facts = [view.fingerprint, encoder.as_settings(), release, embedder.crop, job.device.type]
    facts += [filling is not None, embedder.spec.origin.get("offset")]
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
