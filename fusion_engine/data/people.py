"""Finds a column that names who, or what, was measured, so that a split by rows would flatter a score."""

from collections.abc import Mapping

import numpy as np

from fusion_engine.data.roles import Name

_FEWEST_LEVELS = 6
# Below this many levels, a number that decides the label is a setting such as a gear, and no name.
_FEWEST_TO_MEMORISE = 12
_MOST_ROWS, _MOST_FEATURES, _MOST_TRIED = 1500, 64, 4
_NEIGHBOURS = 3
_LEAST_GAIN = 0.05


def column_of_people(
    candidates: Mapping[Name, np.ndarray],
    features: Mapping[Name, np.ndarray],
    targets: np.ndarray,
    units: np.ndarray | None = None,
) -> Name | None:
    """Return a column of many repeated levels whose rows score better when they may see each other.

    candidates: columns (N,) of numbers or text; NaN and "" are blank. features: the columns of numbers.
    targets: (N,) classes as numbers, negative for none. units: (N,) rows that a split keeps together anyway.
    A number whose neighbouring levels are alike is a quantity, such as a setpoint, and is never returned.
    """
    known = np.flatnonzero(targets >= 0)
    chosen = list(features)[:: len(features) // _MOST_FEATURES + 1]
    suspects = []
    for name, values in candidates.items():
        if (levels := _levels(values[known[:_MOST_ROWS]], values, known)) is None:
            continue
        order = np.random.default_rng(0).permutation(levels.max() + 1)[levels]
        # Whole levels are sampled, or few rows would meet another of their level.
        kept = np.flatnonzero(levels >= 0)
        kept = kept[:: max(1, len(kept) // (50 * (levels.max() + 1)))]
        kept = kept[np.argsort(order[kept], kind="stable")[:_MOST_ROWS]]
        rows = known[kept]
        others = _standard([features[other][rows] for other in chosen if other != name], len(rows))
        likeness = _likeness(levels[kept], others, targets[rows])
        if likeness > 0.2:
            suspects.append((likeness, name, rows, levels[kept], others))
    for _, name, rows, levels, others in sorted(suspects, key=lambda s: -s[0])[:_MOST_TRIED]:
        together = np.eye(len(rows), dtype=bool) if units is None else units[rows, None] == units[rows]
        if _flatters(levels, others, targets[rows], together, candidates[name].dtype.kind in "iuf"):
            return name
    return None


def _levels(start: np.ndarray, values: np.ndarray, known: np.ndarray) -> np.ndarray | None:
    """Return each known row's level from 0, or -1 if blank; None unless levels are many and repeated."""
    is_text = values.dtype.kind not in "iuf"
    if not is_text and (np.nan_to_num(start) % 1).any():
        return None
    values = values[known]
    given = values != "" if is_text else np.isfinite(values)
    _, codes, counts = np.unique(
        values[given].astype(str) if is_text else values[given], return_inverse=True, return_counts=True
    )
    if not _FEWEST_LEVELS <= len(counts) <= len(codes) / 1.8 or counts.max() > 0.4 * len(codes):
        return None
    levels = np.full(len(values), -1)
    levels[given] = codes
    return levels if 2 * len(codes) > len(values) else None


def _standard(columns: list[np.ndarray], rows: int) -> np.ndarray:
    table = np.ma.masked_invalid(np.array(columns, np.float64).reshape(-1, rows).T)
    return np.ma.filled((table - table.mean(0)) / table.std(0), 0).clip(-5, 5)


def _likeness(levels: np.ndarray, features: np.ndarray, targets: np.ndarray) -> float:
    """Return from 0 to 1 how much more the rows of a level share their features, or their label, than any."""
    pairs = np.flatnonzero(levels[1:] == levels[:-1])
    strangers = np.random.default_rng(0).permutation(len(levels))[pairs]
    shares = [0.0]
    for apart in (
        lambda a, b: np.square(features[a] - features[b]).sum(),
        lambda a, b: np.count_nonzero(targets[a] != targets[b]),
    ):
        shares.append(1 - (apart(pairs, pairs + 1) + 1e-9) / (apart(pairs, strangers) + 1e-9))
    return max(shares)


def _flatters(
    levels: np.ndarray, features: np.ndarray, targets: np.ndarray, together: np.ndarray, is_number: bool
) -> bool:
    """Whether nearest neighbours are right more often with the rows of their own level than without."""
    one_hot = (targets[:, None] == np.unique(targets)).astype(np.float64)
    same = levels[:, None] == levels
    trials = []
    if features.shape[1] and not (is_number and _is_smooth(levels, features)):
        trials.append(features)
    if is_number and len(np.unique(levels)) >= _FEWEST_TO_MEMORISE and not _is_smooth(levels, one_hot):
        trials.append(levels[:, None].astype(np.float64))
    for points in trials:
        lengths = np.square(points).sum(1)
        distances = lengths[:, None] + lengths - 2 * points @ points.T
        distances += np.random.default_rng(0).random(len(points)) * 1e-6
        seeing, blind = (_is_right(distances, hidden, one_hot) for hidden in (together, together | same))
        gain = seeing.astype(float) - blind
        if gain.mean() > max(_LEAST_GAIN, 3 * gain.std() / len(gain) ** 0.5):
            return True
    return False


def _is_right(distances: np.ndarray, hidden: np.ndarray, one_hot: np.ndarray) -> np.ndarray:
    distances = np.where(hidden, np.inf, distances)
    nearest = np.argpartition(distances, np.arange(_NEIGHBOURS), axis=1)[:, :_NEIGHBOURS]
    # The nearest settles a tie.
    votes = (one_hot[nearest] * (1 - 0.01 * np.arange(_NEIGHBOURS))[:, None]).sum(1)
    return votes.argmax(1) == one_hot.argmax(1)


def _is_smooth(levels: np.ndarray, values: np.ndarray) -> bool:
    """Whether the mean of `values` changes little from one level to the next."""
    member = (levels == np.unique(levels)[:, None]).astype(np.float64)
    means = member @ values / member.sum(1, keepdims=True)
    spread, steps = means.var(0), np.square(np.diff(means, axis=0)).mean(0) / 2
    noise = np.square(values - member.T @ means).mean(0) * np.mean(1 / member.sum(1))
    return bool((steps - noise).sum() < 0.4 * (spread - noise).sum())
