"""Update a fitted model with a few labelled rows: fit an adapter beside its learners, and the trust anew."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import LearnerModule
from fusion_engine.components.job import Job, seeded
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.timeline import in_time_order
from fusion_engine.model.adapter import Adapter, Lineage
from fusion_engine.model.adapting import Adapting, anchor_rows
from fusion_engine.model.baselines import updated_baseline
from fusion_engine.model.features import read_vectors
from fusion_engine.model.fitting import examples_of, fit_gates, fit_trust
from fusion_engine.model.known import learn_memory
from fusion_engine.model.memory import NOT_HELD_OUT, Memory, places_within
from fusion_engine.model.model import ADAPTER, FusionModel
from fusion_engine.model.remembering import rows_of, verdicts_of, verdicts_on, with_learners_opinions
from fusion_engine.model.revision import Revision, unstuck
from fusion_engine.model.stuck import without_stuck
from fusion_engine.training.ranks import placed
from fusion_engine.trust.fitting import HeldOut, Vectors, fit_weights

_FOLDS = 5
# The gates learn from at most so many remembered rows on either side, beside the new ones.
_GATE_ROWS = 512
# New rows are repeated up to this share of those that fit the gates and weights, or so many times.
_NEW_SHARE, _MOST_REPEATS, _MOST_FOR_A_CLASS = 0.15, 4, 8
# A new reading is broken if it lies this many times as far out as any old one, and as most new ones.
_WILD = 30


@dataclass(frozen=True)
class Lesson:
    """New labelled rows, whose targets number the updated model's classes.

    places: where the old model's classes stand among those. seen: (N,) rows that its learners trained on.
    """

    data: Dataset
    places: np.ndarray
    revision: Revision
    seen: np.ndarray


@dataclass(frozen=True)
class Updated:
    """before: (N, 3) the old model's verdicts on the rows of `memory`. is_new: (N,) those of this update."""

    model: FusionModel
    memory: Memory
    before: Tensor
    is_new: Tensor
    summary: dict[str, Any]


@torch.no_grad()
def updated(old: FusionModel, memory: Memory, lesson: Lesson, record: dict[str, Any], job: Job) -> Updated:
    """Return a new model, which shares nothing with the old. record: the `learners` of the old summary."""
    data, places = lesson.data, torch.from_numpy(lesson.places)
    assert data.classes is not None
    assert data.targets is not None
    settings, embedding, notes = lesson.revision.applied(old, data, job)
    lineage = Lineage(views=old.lineage.views, classes=places[old.lineage.classes].tolist())
    gapped, on_stuck = unstuck(embedding, data, ~np.isin(data.targets, lineage.classes))
    classes, widths = len(data.classes), {embedder.spec.name: embedder.width for embedder in embedding}
    learners = cast(
        "dict[str, LearnerModule]", dict(zip(old.learner_names, deepcopy(old.learners), strict=True))
    )
    with seeded(job.seed, job.device):
        unfitted = Adapter(lineage, widths, classes, 0)
        model = FusionModel(settings, embedding, learners, classes, old.filter is not None, unfitted)
        model.baseline = updated_baseline(old, model, lesson.places, gapped)
        model.dropped = old.dropped | {
            n: old.settings.views_of(old.stored)[n] for n in lesson.revision.dropped
        }
        memory = memory.without_views(lesson.revision.dropped).having(targets=places[memory["targets"]])
        before = _old_verdicts(old, lesson, job)
        with placed(model, job.device):
            memory, beside, is_new = _with_lesson(memory, model, replace(lesson, data=gapped), before, job)
            record = deepcopy(record) | {ADAPTER: {"accuracy": None, "share": None, "left_out": None}}
            summary = {"learners": record, "validation": {"samples": 0}, "notes": notes + on_stuck}
            after = _fit(model, memory, beside, summary, job)
    return Updated(model.eval(), memory.having(verdicts=after), memory["verdicts"], is_new, summary)


def _old_verdicts(old: FusionModel, lesson: Lesson, job: Job) -> Tensor:
    data = lesson.data
    assert data.classes is not None
    assert data.targets is not None
    views = {name: view for name, view in data.views.items() if name in old.sources.values()}
    then = np.full(len(data.classes), -1)
    then[lesson.places] = np.arange(len(lesson.places))
    data = without_stuck(replace(data, views=views, targets=then[data.targets]), old.stored)[0]
    with placed(old, job.device):
        return verdicts_on(old, examples_of(old.embedding, data, job))


def _with_lesson(
    memory: Memory, model: FusionModel, lesson: Lesson, before: Tensor, job: Job
) -> tuple[Memory, dict[int, Tensor], Tensor]:
    """Return the memory with the new rows last, the rows beside each of their folds, and which are new."""
    data = lesson.data
    assert data.targets is not None
    vectors = read_vectors(model.embedding, model.network, examples_of(model.embedding, data, job))
    fold = _folds(data, ~np.isin(data.targets, model.lineage.classes), lesson.seen)
    new = rows_of(model, data, np.arange(len(data)), fold, memory.facts, vectors)
    new = with_learners_opinions(_without_wild(new, memory, list(model.specs)), model, job.device)
    memory = memory.take(~_superseded(memory, new, list(model.specs)))
    first = {key: int(memory[key].max()) + 1 for key in ("fold", "group", "sequence")}
    new = new.having(
        fold=torch.where(new["fold"] == NOT_HELD_OUT, NOT_HELD_OUT, new["fold"] + first["fold"]),
        group=new["group"] + first["group"],
        sequence=new["sequence"] + first["sequence"],
        recent=torch.ones(len(new), dtype=torch.bool),
        verdicts=before,
    )
    sharing = Sharing.of(data)
    beside = {
        first["fold"] + number: torch.from_numpy(sharing.beside(np.flatnonzero(fold == number))) + len(memory)
        for number in np.unique(fold[fold != NOT_HELD_OUT]).tolist()
    }
    return memory.followed_by(new), beside, torch.arange(len(memory) + len(new)) >= len(memory)


def _folds(data: Dataset, of_new_class: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return (N,) the fold of each row. A known class is learned for these groups, so each group's rows of it
    are cut into stretches. A new class must hold for other groups, so those are held out whole, if it can.
    """
    assert data.targets is not None
    group = np.zeros(len(data), np.int64) if data.group is None else np.unique_inverse(data.group)[1]
    kinds = np.unique_inverse(data.targets * (group.max() + 1) + group)[1]
    order = in_time_order(data.sequence, data.stamp_ns, len(data))
    place = places_within(torch.from_numpy(kinds), torch.from_numpy(order)).numpy()
    fold = _FOLDS * place // np.bincount(kinds)[kinds] + kinds
    for target in np.unique(data.targets[of_new_class]):
        among = np.unique_inverse(group[rows := data.targets == target])[1]
        fold[rows] = among if among.any() else fold[rows]
    is_alone = of_new_class & (np.bincount(data.targets)[data.targets] == 1)
    return np.where(seen | is_alone, NOT_HELD_OUT, fold % _FOLDS)


def _shared_views(new: Memory, memory: Memory, names: list[str]) -> list[tuple[str, Tensor, Tensor]]:
    """Return each view that both have, with the mean and deviation (D,) of some remembered readings."""
    found = []
    for name in (name for name in names if f"present/{name}" in memory.columns):
        rows = memory[f"present/{name}"].nonzero()[:, 0]
        if len(rows) > 1 and new[f"present/{name}"].any():
            spread, mean = torch.std_mean(memory[f"vectors/{name}"][rows[:: len(rows) // 256 + 1]], 0)
            found.append((name, mean, torch.where(spread > 0, spread, torch.inf)))
    return found


def _without_wild(new: Memory, memory: Memory, names: list[str]) -> Memory:
    """One broken reading among the new rows must not teach the gate that such readings are healthy."""
    for name, mean, spread in _shared_views(new, memory, names):
        present = new[f"present/{name}"]
        far = ((new[f"vectors/{name}"] - mean) / spread).square().mean(1).sqrt()
        usual = torch.stack([far[present & (new["targets"] == k)].nanmedian() for k in new["targets"]])
        new = new.having(**{f"present/{name}": present & (far <= _WILD * usual.clamp_min(1))})
    return new


def _superseded(memory: Memory, new: Memory, names: list[str]) -> Tensor:
    """Return (N,) the rows of earlier updates that are given again, perhaps with a better label."""
    earlier = memory["recent"].nonzero()[:, 0]
    compared = torch.zeros(len(earlier), len(new), dtype=torch.bool)
    differ = compared.clone()
    for name, mean, spread in _shared_views(new, memory, names) if len(earlier) else ():
        rows = (memory[f"vectors/{name}"][earlier], new[f"vectors/{name}"])
        both = memory[f"present/{name}"][earlier].unsqueeze(1) & new[f"present/{name}"]
        then, now = (((x - mean) / spread).double() for x in rows)
        apart = torch.cdist(then, now)
        compared, differ = compared | both, differ | (both & (apart > 5e-3 * len(mean) ** 0.5))
    return torch.zeros_like(memory["recent"]).index_put((earlier,), (compared & ~differ).any(1))


def _fit(
    model: FusionModel, memory: Memory, beside: dict[int, Tensor], summary: dict[str, Any], job: Job
) -> Tensor:
    """Fit the adapter and the trust. Return the verdicts (N, 3), which are false for rows not held out."""
    is_held, names = memory.held_out, list(model.specs)
    held_out, anchors = memory.take(is_held), anchor_rows(memory)
    widths = {embedder.spec.name: embedder.width for embedder in model.embedding}
    model.adapter = Adapter(model.lineage, widths, model.classes, len(anchors)).to(job.device)
    adapting = Adapting(
        model.adapter, memory, anchors, beside, held_out.opinions(len(model.learners), job.device)
    )
    opinions = adapting.take(adapting.usual)
    found = torch.zeros_like(memory["verdicts"])
    if not len(held_out):
        summary["notes"].append("No row could be held out, so nothing is calibrated.")
        return found
    job.progress("Updating", 1, 2)
    fit_gates(model, *_gate_samples(memory, model, job.device))
    held = HeldOut(
        opinions,
        model.trust.admit(*held_out.vectors(names, job.device)),
        held_out["targets"].to(job.device),
        float(memory.facts["worth"]),
        bool(memory.facts["typical"]),
        held_out["group"].to(job.device) if memory.facts["grouped"] else None,
        None if model.filter is None else (held_out["sequence"].numpy(), held_out["stamp_ns"].numpy()),
        stressed=_stressed(held_out, model.lineage.classes),
    )
    if model.settings.weigh_views:
        fit_weights(model.trust, held)
    stance = adapting.best(lambda tried: model.trust.fuse(tried, held.readings).fused.weight)
    held = replace(held, opinions=adapting.take(stance))
    fit_trust(model, held, summary)
    strangeness = learn_memory(model, held, memory, beside)
    job.progress("Updating", 2, 2)
    return found.index_put((is_held,), verdicts_of(model, held, strangeness))


def _repeats(new: int, old: int) -> int:
    return min(_MOST_REPEATS, max(1, round(_NEW_SHARE * old / max(1, new))))


def _stressed(memory: Memory, known: list[int]) -> Tensor:
    """Return the new rows' numbers, each as often as it should count. A new class counts like any other."""
    recent, targets = memory["recent"], memory["targets"]
    counts, is_known = targets.bincount(), torch.isin(targets, torch.tensor(known))
    repeats = recent * _repeats(int(recent.sum()), int((~recent).sum()))
    as_usual = (counts[counts > 0].median() // counts[targets]).clamp(1, _MOST_FOR_A_CLASS)
    return torch.repeat_interleave(torch.where(is_known, repeats, as_usual))


def _gate_samples(memory: Memory, model: FusionModel, device: torch.device) -> list[Vectors]:
    """Return rows that show what is familiar, and others that show how far healthy ones stray from those."""
    recent, fold = memory["recent"], memory["fold"]
    folds = fold[~recent & (fold != NOT_HELD_OUT)]
    in_turn = places_within(memory["targets"] * 2 + recent, torch.arange(len(memory)))
    apart = torch.where(recent, in_turn % 2 == 1, fold == folds.min() if len(folds) else in_turn % 4 == 3)
    samples = []
    for side in (~apart, apart):
        old, new = ((side & among).nonzero()[:, 0] for among in (~recent, recent))
        old = old[torch.randperm(len(old))[:_GATE_ROWS]]
        rows = torch.cat([old, new.repeat(_repeats(len(new), len(old)))])
        filled, present = memory.take(rows).vectors(list(model.specs), device)
        # For a view that only the new rows have, copies would pass for more readings than there are.
        present[present[:, : len(old)].sum(1) == 0, len(old) + len(new) :] = 0
        samples.append((filled, present))
    return samples
