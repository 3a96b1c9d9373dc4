"""Which sensors an update takes in or drops, and the embedding that it then has."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from fusion_engine.basics.errors import DataError, SettingsError, listed, unknown
from fusion_engine.components.job import Job
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import ViewSpec
from fusion_engine.model.categories import as_given
from fusion_engine.model.embedding import Embedder, Embedding
from fusion_engine.model.model import FusionModel
from fusion_engine.model.screening import screened
from fusion_engine.model.stuck import with_stillness, without_stuck
from fusion_engine.settings.model import ClassifierSettings, ViewSettings


@dataclass(frozen=True)
class Revision:
    """The names of the views that come, and of the model's that go."""

    added: list[str]
    dropped: list[str]
    notes: list[str]

    @classmethod
    def of(
        cls,
        model: FusionModel,
        data: Dataset,
        named: Collection[str],
        add: Collection[str],
        drop: Collection[str],
    ) -> "Revision":
        """named: the data's views, and those that it gives as missing. Any other is dropped."""
        for name in (name for name in drop if name not in model.specs and name not in model.sources.values()):
            raise SettingsError(f"drop: {unknown('view', name, model.specs)}")
        for name in (name for name in add if name not in data.views):
            raise SettingsError(f"add: {unknown('view', name, data.views)}")
        asked = [name for name, source in model.sources.items() if name in drop or source in drop]
        absent = [name for name, source in model.sources.items() if source not in named and name not in asked]
        added = [name for name in data.views if name not in model.stored or name in add]
        for name in added:
            if name in model.specs or name in model.sources.values():
                raise SettingsError(f'The model has a view "{name}" already. Give a new one another name.')
            if name in model.lineage.views:
                raise SettingsError(f'View "{name}" was dropped. To have it back, update the earlier model.')
            if data.views[name].present.sum() < 2:
                raise DataError(
                    f'The new view "{name}" has hardly any labelled reading. Supply it, or omit it.'
                )
            shape = data.views[name].spec.shape
            for other in (
                other for other in absent if name not in add and as_given(model.specs[other]).shape == shape
            ):
                raise DataError(
                    f'The data lacks the view "{other}", and has a new one of its shape, "{name}". Correct '
                    f'the name or, to replace the sensor, give drop=["{other}"] or --drop {other}.'
                )
        if not any(s in data.views for name, s in model.sources.items() if name not in (*asked, *absent)):
            raise DataError(
                f"None of the model's views ({listed(model.specs)}) is left. Keep one, or fit anew."
            )
        notes = [
            f'The new rows have no view "{name}", so the updated model does without it. To keep it, '
            f"give it as None, or add --keep {model.sources[name]}."
            for name in absent
        ]
        return cls(added, asked + absent, notes)

    def applied(
        self, model: FusionModel, data: Dataset, job: Job
    ) -> tuple[ClassifierSettings, Embedding, list[str]]:
        """Return the model's settings and a copy of its embedding, with these changes, and notes."""
        settings, embedding, notes = model.settings, deepcopy(model.embedding), list(self.notes)
        views = settings.views_of(model.stored)
        for name in self.dropped:
            embedding.remove(name)
            del views[name]
        if self.added:
            fresh = {name: _frozen(data.views[name].spec, settings) for name in self.added}
            own = settings.model_copy(update={"views": fresh, "columns": None})
            data, found = screened(replace(data, views={name: data.views[name] for name in fresh}), own)
            fitted = Embedding.fitted(own, with_stillness(data, own) if own.check_stuck else data, job)
            for embedder in fitted:
                embedding.add(embedder.spec.name, embedder)
            embedding.stored |= fitted.stored
            views, notes = views | fresh, notes + found
        columns = {
            name: roles for name, roles in (settings.columns or {}).items() if name not in self.dropped
        }
        return settings.model_copy(update={"views": views, "columns": columns or None}), embedding, notes


def unstuck(embedding: Embedding, data: Dataset, of_new_class: np.ndarray) -> tuple[Dataset, list[str]]:
    """Return the data with gaps for stuck channels, and notes. A new class may be still by its nature."""
    assert data.targets is not None
    gapped, stuck = without_stuck(data, embedding.stored)
    views, notes = dict(gapped.views), []
    for name, rows in stuck.items():
        if not any(rows[data.targets == k].mean() > 0.25 for k in np.unique(data.targets[of_new_class])):
            notes.append(
                f'View "{name}" is stuck in {rows.sum():,} of the new rows, where it counts as gaps.'
            )
            continue
        notes.append(f'View "{name}" stands still in a new class, so it is no longer watched for that.')
        views[name], embedding.stored[name] = (
            data.views[name],
            embedding.stored[name].with_origin(stillness=None),
        )
        for embedder in (embedder for embedder in embedding if embedder.stored.name == name):
            embedder.stored, embedder.spec = embedding.stored[name], embedder.spec.with_origin(stillness=None)
    return replace(data, views=views), notes


def _frozen(spec: ViewSpec, settings: ClassifierSettings) -> ViewSettings:
    """A few rows can't train an encoder, so a new view gets the model's if frozen, or else the default."""
    for chosen in (settings, settings.model_copy(update={"encoders": None})):
        embedder = Embedder(spec.name, ViewSettings(), spec, chosen)
        if not embedder.needs_network:
            return ViewSettings(source=spec.name, encoder=embedder.encoder if embedder.backbone else None)
    raise SettingsError(
        f'The new view "{spec.name}" holds {spec.kind}, whose encoder has to be trained, and an update '
        "trains none. Give features of it as vectors, or fit anew."
    )
