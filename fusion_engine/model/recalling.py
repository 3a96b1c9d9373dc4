"""Makes a memory from the old data, for a model that has none."""

from dataclasses import replace

import numpy as np
import torch

from fusion_engine.basics.errors import DataError
from fusion_engine.components.job import Job, seeded
from fusion_engine.data.dataset import Dataset
from fusion_engine.model.committee import Committee
from fusion_engine.model.features import read_vectors
from fusion_engine.model.fitting import examples_of, held_out_rows
from fusion_engine.model.folds import hold_out, manageable
from fusion_engine.model.memory import Memory
from fusion_engine.model.model import FusionModel
from fusion_engine.model.remembering import (
    facts_of,
    memory_of_fit,
    rows_of,
    verdicts_on,
    with_learners_opinions,
    with_other_rows,
)
from fusion_engine.model.unseen import Encoded
from fusion_engine.training.ranks import placed

_FEWEST_UNSEEN, _FOLDS = 30, 5


def spendable(data: Dataset, unseen: np.ndarray) -> np.ndarray:
    """Return (N,) half of the rows that the model never saw, if enough. The rest can still test it."""
    units = data.group if data.group is not None else data.sequence
    spent = unseen.copy()
    spent[unseen] = np.unique_inverse(np.flatnonzero(unseen) if units is None else units[unseen])[1] % 2 == 0
    return spent & (spent.sum() >= _FEWEST_UNSEEN)


@torch.no_grad()
def recalled(
    model: FusionModel, data: Dataset, unseen: np.ndarray, recent: np.ndarray, validation: float, job: Job
) -> Memory:
    """unseen: (N,) the rows that the learners never saw. recent: (N,) those that an update brought.

    Without unseen rows, the learners are trained again on folds, which takes as long as a fit.
    """
    with seeded(job.seed, job.device):
        if not unseen.any() and model.adapter is None:
            return _from_folds(model, data, validation, job)
        if not unseen.any():
            raise DataError("Name the data that the model was trained on, and that of its updates with it.")
        rows = np.union1d(
            manageable(np.flatnonzero(unseen & ~recent), data, job.seed), np.flatnonzero(recent)
        )
        units = data.group if data.group is not None else data.sequence
        numbers = np.arange(len(rows)) if units is None else np.unique_inverse(units[rows])[1]
        fold = np.where(recent[rows], _FOLDS + np.arange(len(rows)) % _FOLDS, numbers % _FOLDS)
        with placed(model, job.device):
            examples = examples_of(model.embedding, data, job)
            vectors = read_vectors(model.embedding, model.network, examples.take(rows))
            facts = facts_of(model, typical=units is None, grouped=units is not None)
            memory = with_learners_opinions(
                rows_of(model, data, rows, fold, facts, vectors), model, job.device
            )
            memory = memory.having(
                recent=torch.from_numpy(recent[rows]), verdicts=verdicts_on(model, examples.take(rows))
            )
            return with_other_rows(memory, model, data, examples, np.flatnonzero(~unseen))


def _from_folds(model: FusionModel, data: Dataset, validation: float, job: Job) -> Memory:
    settings = model.settings
    kept = [next(x for x in settings.learners if x.name == name) for name in model.learner_names]
    with placed(model, job.device):
        examples = examples_of(model.embedding, data, job)
        holding = hold_out(data, examples, settings, validation)
        if not holding.folds:
            return with_other_rows(None, model, data, examples, np.arange(len(data)))
        committee = Committee(
            settings.model_copy(update={"learner": kept}),
            model.embedding,
            replace(examples, groups=holding.groups),
            replace(holding, refit=False),
            model.classes,
        )
        with torch.enable_grad():
            committee.fit()
        vectors = Encoded(model, committee).held_out()
        held = held_out_rows(model, committee, data, vectors)
        return memory_of_fit(model, data, examples, holding, held, vectors)
