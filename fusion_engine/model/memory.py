"""What a model keeps of its labelled rows, so that it can be updated without them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from fusion_engine.components import Opinions
from fusion_engine.opinion import Opinion
from fusion_engine.trust.fitting import Vectors
from fusion_engine.trust.gate import Filled

NOT_HELD_OUT = -1
_OF_A_VIEW = ("vectors/", "gaps/", "left/", "present/")
_HALVED = ("vectors/", "views/", "joint/")
_MOST_ROWS = 16_000
# Rows are forgotten in stretches, so that a filter can run along the rest. Each class keeps a few.
_STRETCH, _FEWEST_OF_A_CLASS = 25, 8


@dataclass(frozen=True)
class Memory:
    """N rows. Each of the `columns` has the rows first, and is on the CPU.

    For each view: vectors/ (D,), gaps/ if it has any, left/ and present/. For each learner, from before it
    saw the row: views/ (V, K), and joint/ (P, K) under each of the `patterns` (P, V) of views.
    targets, group, sequence, stamp_ns. fold: the rows that were held out together, or NOT_HELD_OUT.
    recent: whether an update brought it. verdicts: (3,) whether it was right, in its set, and answered.
    facts: `patterns`; `worth` and `typical` as in `HeldOut`; and whether `grouped` rows were held out.
    """

    columns: dict[str, Tensor]
    facts: dict[str, Tensor]

    @classmethod
    def of(
        cls, names: Sequence[str], vectors: Vectors, facts: Mapping[str, Tensor], **columns: Tensor
    ) -> Memory:
        for name, view, present in zip(names, *vectors, strict=True):
            columns |= {f"vectors/{name}": view.rows.nan_to_num(0, 0, 0), f"left/{name}": view.left}
            columns[f"present/{name}"] = present * view.rows.isfinite().all(1) > 0
            if view.known is not None and not view.known.all():
                columns[f"gaps/{name}"] = view.known == 0
        return cls({key: column.cpu() for key, column in columns.items()}, dict(facts))

    def __len__(self) -> int:
        return len(self["targets"])

    def __getitem__(self, key: str) -> Tensor:
        return self.columns[key]

    @property
    def held_out(self) -> Tensor:
        return self["fold"] != NOT_HELD_OUT

    def having(self, **columns: Tensor) -> Memory:
        return replace(self, columns=self.columns | {key: x.cpu() for key, x in columns.items()})

    def take(self, rows: Tensor) -> Memory:
        if torch.equal(
            rows, torch.ones_like(self["recent"]) if rows.dtype == torch.bool else torch.arange(len(self))
        ):
            return self
        return replace(self, columns={key: column[rows] for key, column in self.columns.items()})

    def without_views(self, names: Collection[str]) -> Memory:
        gone = {kind + name for kind in _OF_A_VIEW for name in names}
        return replace(self, columns={key: x for key, x in self.columns.items() if key not in gone})

    def followed_by(self, other: Memory) -> Memory:
        """Return the rows of both. A column that one lacks is zero there, so its view is missing."""
        columns = {
            key: torch.cat([x.columns.get(key, _zeros(like, len(x))) for x in (self, other)])
            for key, like in (self.columns | other.columns).items()
        }
        return replace(self, columns=columns)

    def vectors(self, names: Sequence[str], device: torch.device) -> Vectors:
        views = [
            Filled(
                self[f"vectors/{name}"].to(device),
                self[f"left/{name}"].to(device),
                (~self[f"gaps/{name}"]).float().to(device) if f"gaps/{name}" in self.columns else None,
            )
            for name in names
        ]
        return views, torch.stack([self[f"present/{name}"] for name in names]).float().to(device)

    def opinions(self, learners: int, device: torch.device) -> list[Opinions]:
        """Return each learner's opinions again. A joint one is that of the nearest pattern."""
        patterns = self.facts["patterns"].to(device)
        return [
            Opinions(
                Opinion(self[f"views/{learner}"].transpose(0, 1).contiguous().to(device)),
                partial(_nearest, self[key].to(device), patterns)
                if (key := f"joint/{learner}") in self.columns
                else None,
            )
            for learner in range(learners)
        ]

    def packed(self, megabytes: float) -> dict[str, Tensor] | None:
        """Return as many rows as fit in that size, with most numbers at half precision; None if none do."""
        if not len(kept := self.rows_within(megabytes)):
            return None
        tensors = {f"facts/{key}": fact for key, fact in self.facts.items()}
        for key, column in self.take(kept).columns.items():
            if key.startswith(_HALVED):
                # Half precision is relative, so it is spent on the way from a usual value.
                centre = column[:: len(column) // 32 + 1].median(0).values
                column = column - centre
                unit = (column.abs().amax(0) / 1e4).clamp_min(1e-30)
                column, tensors[f"scales/{key}"] = column.div_(unit).half(), torch.stack([centre, unit])
            tensors[f"columns/{key}"] = column.contiguous()
        return tensors

    @classmethod
    def unpacked(cls, tensors: Mapping[str, Tensor]) -> Memory:
        columns, facts, scales = (
            {key.removeprefix(part): x for key, x in tensors.items() if key.startswith(part)}
            for part in ("columns/", "facts/", "scales/")
        )
        whole = {key: columns[key].float().mul_(unit).add_(centre) for key, (centre, unit) in scales.items()}
        return cls(columns | whole, facts)

    def rows_within(self, megabytes: float, more_bytes: int = 0) -> Tensor:
        """Return, in order, the rows that fit in that size once packed, if each takes so many bytes more.

        First come a few of each class, then those of the newest updates up to half, then held-out ones.
        """
        halved = sum(x[0].numel() for key, x in self.columns.items() if key.startswith(_HALVED))
        others = sum(x[0].nbytes for key, x in self.columns.items() if not key.startswith(_HALVED))
        count = min(_MOST_ROWS, int(megabytes * 1e6 - 8 * halved) // (2 * halved + others + more_bytes))
        if count < 1 or count >= len(self):
            return torch.arange(len(self) if count > 0 else 0)
        order = self["stamp_ns"].argsort(stable=True)
        stretch = order[self["sequence"][order].argsort(stable=True)].argsort()
        stretch //= _STRETCH if self["stamp_ns"].any() else 1
        cost = torch.rand(len(self))[stretch] + 0.5 * (self["fold"] == NOT_HELD_OUT)
        cost[self["recent"].nonzero()[-count // 2 :, 0]] -= 2
        place = places_within(self["targets"], cost.argsort(stable=True))
        cost = torch.where(place < _FEWEST_OF_A_CLASS, place - 100.0, cost)
        return cost.argsort(stable=True)[:count].sort().values


def opinion_columns(
    opinions: Sequence[Opinions], present: Tensor, patterns: Tensor, rows: Tensor | slice = slice(None)
) -> dict[str, Tensor]:
    """Return what each learner made of these rows of N, whose views are so `present` (V, N)."""
    columns = {}
    for learner, (views, joint) in enumerate(opinions):
        columns[f"views/{learner}"] = views.weight.transpose(0, 1)[rows]
        if joint is not None and len(patterns):
            under = [joint(present * pattern.unsqueeze(1)).weight[rows] for pattern in patterns.to(present)]
            columns[f"joint/{learner}"] = torch.stack(under, 1)
    return columns


def places_within(kinds: Tensor, order: Tensor) -> Tensor:
    """Return (N,) how many rows of its kind come before each row, when they are taken in this order."""
    sizes = kinds.bincount()
    return order[kinds[order].argsort(stable=True)].argsort() - (sizes.cumsum(0) - sizes)[kinds]


def _zeros(like: Tensor, rows: int) -> Tensor:
    return like.new_zeros(()).expand(rows, *like.shape[1:])


def _nearest(table: Tensor, patterns: Tensor, trust: Tensor) -> Opinion:
    """To hear a view that has no trust would flatter the opinion, so that costs more than to miss one."""
    shown = (trust.T > 0.5).float()
    choice = (2 * (1 - shown) @ patterns.T + shown @ (1 - patterns.T)).argmin(1)
    return Opinion(table[torch.arange(len(table), device=table.device), choice] * (shown.sum(1, True) > 1))
