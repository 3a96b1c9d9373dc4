"""What a model's training rows were like, and the signs by which a new row departs from that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .assessment import STATUSES

WAYS = ("level", "spread", "spectrum", "novelty", "stuck")
# Signs are in standard deviations. No one row may say more than this.
MOST_SIGN = 10.0
# A row is held against its label's class, unless another suits the view so much better (twice the nats).
_OTHER_CLASS = 6.0
# No view speaks against a class by more than this, so that several healthy views overrule a changed one.
_MOST_MISFIT = 24.0
# The mean and deviation of a standard normal's size, and its 95th percentile.
_USUAL_SIZE, _SIZE_DEVIATION, _HIGH = 0.8, 0.6, 1.645
# Without held-out rows to say better, a third of the readings must be unfamiliar.
_PLAIN_LIMIT = MOST_SIGN / 3
_MISSING, _UNFAMILIAR, _STUCK = map(STATUSES.index, ("missing", "unfamiliar", "stuck"))


class Observed(NamedTuple):
    """N rows. traits: for each view (N, T), NaN where unknown. targets: (N,) the answers' classes, or -1.

    strangeness: (N, 1 + V) of each row and its views. status: (N, V) indices into `STATUSES`.
    """

    traits: Sequence[np.ndarray]
    targets: np.ndarray
    strangeness: np.ndarray
    status: np.ndarray


class Sign(NamedTuple):
    """What one sign tells. view: its number, or None for the whole sample. channel: its name, if any."""

    view: int | None
    way: str
    channel: str | None = None


@dataclass(frozen=True)
class ViewBaseline:
    """One view's traits: the level of C channels and, for series, their spread and spectrum too.

    channels: (C,) those that are watched. names: theirs, as UTF-8 bytes with a zero after each.
    quiet: (C,) a spread that is as good as none, or (0,) for vectors.
    targets: (P,), means and scales: (P, T), of each known kind of row. limits: (S,) for its signs' means.
    """

    channels: np.ndarray
    names: np.ndarray
    quiet: np.ndarray
    targets: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    limits: np.ndarray

    @classmethod
    def plain(cls) -> ViewBaseline:
        """Return one without traits, as for an image."""
        none, nothing = np.zeros(0, np.int64), np.zeros((0, 0))
        return cls(none, np.zeros(0, np.uint8), np.zeros(0), none, nothing, nothing, np.full(2, _PLAIN_LIMIT))

    @property
    def width(self) -> int:
        """The number of traits."""
        return len(self.channels) + 2 * len(self.quiet)

    def signs_of(self, view: int) -> list[Sign]:
        ways = WAYS[: 3 if len(self.quiet) else 2]
        of_traits = [
            Sign(view, way, channel)
            for way in ways
            for channel in bytes(self.names).decode().split("\0")[:-1]
        ]
        return [*of_traits, Sign(view, "novelty"), Sign(view, "stuck")]

    def traits(self, rows: np.ndarray) -> np.ndarray:
        """Return (N, T) for vectors (N, D) or series (N, steps, D). A gap doesn't count."""
        if not len(self.quiet):
            return np.where(np.isfinite(rows := rows[:, self.channels]), rows, np.nan)
        lines = np.take(rows.swapaxes(1, 2), self.channels, 1).astype(np.float64)
        with np.errstate(all="ignore"):
            level = _mean(lines)
            lines -= level[..., None]
            spread, step = (np.log(_mean(x * x) + self.quiet**2) / 2 for x in (lines, np.diff(lines)))
        # The size of its steps, for its spread, rises with a signal's frequency.
        return np.concatenate([level, spread, step - spread], 1)

    def misfits(self, traits: np.ndarray) -> np.ndarray:
        """Return (N, P) how much worse each kind of row suits these traits than the best one does."""
        if not len(self.targets):
            return np.zeros((len(traits), 0))
        centre, weights = self._likelihood
        known = ~np.isnan(traits)
        apart = np.where(known, traits - centre, 0)
        cost = np.concatenate([apart * apart, apart, known], 1) @ weights
        return cost - cost.min(1, keepdims=True)

    def departures(self, traits: np.ndarray, misfits: np.ndarray) -> np.ndarray:
        """Return the traits' signs (N, S - 2), from the kind of least misfit (N, P)."""
        if not len(self.targets):
            return np.full((len(traits), len(self.limits) - 2), np.nan)
        kind = misfits.argmin(1)
        away = ((traits - self.means[kind]) / self.scales[kind]).clip(-MOST_SIGN, MOST_SIGN)
        return away if len(self.quiet) else np.hstack([away, (abs(away) - _USUAL_SIZE) / _SIZE_DEVIATION])

    @cached_property
    def _likelihood(self) -> tuple[np.ndarray, np.ndarray]:
        """A centre (T,), and what turns a row's squares, values and presence into each kind's deviance."""
        centre, precision = self.means.mean(0), self.scales**-2
        means = self.means - centre
        return centre, np.hstack(
            [precision, -2 * means * precision, means**2 * precision - np.log(precision)]
        ).T


@dataclass(frozen=True)
class Baseline:
    """views: in the model's order. limit: (1,) for the novelty of whole samples, which is the last sign."""

    views: list[ViewBaseline]
    limit: np.ndarray

    @classmethod
    def plain(cls, views: int) -> Baseline:
        """Return one that notices only unfamiliar readings, for a model that has none of its own."""
        return cls([ViewBaseline.plain()] * views, np.full(1, _PLAIN_LIMIT))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], views: int) -> Baseline:
        if not arrays:
            return cls.plain(views)
        names = [field.name for field in fields(ViewBaseline)]
        return cls(
            [ViewBaseline(*(arrays[f"{v}.{name}"] for name in names)) for v in range(views)], arrays["limit"]
        )

    def arrays(self) -> dict[str, np.ndarray]:
        own = {
            f"{v}.{f.name}": getattr(view, f.name) for v, view in enumerate(self.views) for f in fields(view)
        }
        return {**own, "limit": self.limit}

    @cached_property
    def meanings(self) -> list[Sign]:
        return [
            *(sign for v, view in enumerate(self.views) for sign in view.signs_of(v)),
            Sign(None, "novelty"),
        ]

    @cached_property
    def limits(self) -> np.ndarray:
        return np.concatenate([*(view.limits for view in self.views), self.limit])

    def signs(self, rows: Observed) -> np.ndarray:
        """Return (N, S): about 0 on average for rows like those of training, and NaN where unknown."""
        is_missing, is_stuck, columns = rows.status == _MISSING, rows.status == _STUCK, []
        novel = novelty_signs(rows.strangeness)
        novel[:, 1:][rows.status == _UNFAMILIAR] = MOST_SIGN
        unread = is_missing | is_stuck
        novel[np.column_stack([unread.all(1), unread])] = np.nan
        stuck = np.where(is_missing, np.nan, MOST_SIGN * is_stuck)
        for v, (view, misfits) in enumerate(zip(self.views, self._misfits(rows), strict=True)):
            columns += [view.departures(rows.traits[v], misfits), novel[:, v + 1, None], stuck[:, v, None]]
        return np.concatenate([*columns, novel[:, :1]], 1).astype(np.float32)

    def _misfits(self, rows: Observed) -> Iterator[np.ndarray]:
        """Yield for each view (N, P) what speaks against each kind: its traits, the label and other views.

        A turned sensor may look just like another class, and only the rest can tell. Any one of them may be
        the changed one, so the loudest is not heard.
        """
        owns = [view.misfits(traits) for view, traits in zip(self.views, rows.traits, strict=True)]
        classes = 1 + max(view.targets.max(initial=0) for view in self.views)
        against = np.zeros((max(2, len(owns)), len(rows.targets), classes), np.float32)
        for view, own, by_class in zip(self.views, owns, against, strict=False):
            by_class[:, view.targets] = _MOST_MISFIT
            np.minimum.at(by_class.T, view.targets, own.T)
        total, (second, first) = against.sum(0), np.sort(against, 0)[-2:]
        for view, own, by_class in zip(self.views, owns, against, strict=False):
            others = total - by_class - np.where(by_class < first, first, second)
            # Kinds of one class stay in their order, however badly they all suit.
            bounded = np.minimum(own, _MOST_MISFIT) + 1e-3 * np.log1p(own)
            yield bounded + others[:, view.targets] + _OTHER_CLASS * (rows.targets[:, None] != view.targets)

    def sizes(self, means: np.ndarray) -> np.ndarray:
        """Return how much the signs' means (N, S) say: a trait may rise or fall, and novelty only rise."""
        sizes, start = means.copy(), 0
        for view in self.views:
            traits, start = sizes[:, start : start + len(view.limits) - 2], start + len(view.limits)
            if not len(view.quiet):
                # A vector whose level has moved lies far from its class's mean, and yet spreads no more.
                level, spread = traits[:, : view.width], traits[:, view.width :]
                explained = (np.hypot(level, _USUAL_SIZE) - _USUAL_SIZE) / _SIZE_DEVIATION
                spread -= np.minimum(explained, spread.clip(0))
            np.abs(traits, out=traits)
        return sizes


def novelty_signs(strangeness: np.ndarray) -> np.ndarray:
    return (_HIGH * strangeness).clip(-1, MOST_SIGN)


def _mean(lines: np.ndarray) -> np.ndarray:
    """Return the mean of the finite values along the last axis, or NaN."""
    means = lines.sum(-1) / lines.shape[-1]
    if not (whole := np.isfinite(means)).all():
        known = np.isfinite(lines[~whole])
        means[~whole] = np.where(known, lines[~whole], 0).sum(-1) / known.sum(-1)
    return means
