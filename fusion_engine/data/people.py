"""Finds a column that names who, or what, was measured, so that a split by rows would flatter a score."""

from collections.abc import Container, Mapping

import numpy as np

from fusion_engine.data.sifting import Name, are_whole, sifted

# A few numbers are likelier a setting than people.
_FEWEST_NAMES, _FEWEST_NUMBERS = 4, 6
# Below this many levels, a number that decides the label is a setting such as a gear, and no name.
_FEWEST_TO_MEMORISE = 12
# Clips are often cut from recordings of which most give just one.
_FEWEST_ROWS_A_LEVEL = 1.2
_MOST_ROWS, _MOST_FEATURES, _MOST_TRIED = 1500, 64, 4
_NEIGHBOURS, _PAIRS = 3, 300
_LEAST_GAIN, _PURE = 0.05, 0.99
# Not 0, with which the rows may have been shuffled: drawing alike would undo that.
_SEED = 748_213


def column_of_people(
    candidates: Mapping[Name, np.ndarray],
    features: Mapping[Name, np.ndarray],
    targets: np.ndarray,
    units: np.ndarray | None = None,
    categories: Container[Name] = (),
) -> Name | None:
    """Return a column of many repeated levels whose rows score better when they may see each other.

    candidates: columns (N,) of numbers or text; NaN and "" are blank. features: the columns of numbers.
    targets: (N,) classes as numbers, negative for none. units: (N,) rows that a split keeps together anyway.
    categories: the candidates of text that a model would learn from.
    A number whose neighbouring levels are alike is a quantity, such as a setpoint, and is never returned.
    """
    known = np.flatnonzero(targets >= 0)
    chosen = list(features)[:: len(features) // _MOST_FEATURES + 1]
    random, table, suspects = np.random.default_rng(_SEED), None, []
    numbers = {name: values for name, values in candidates.items() if values.dtype.kind in "iuf"}
    whole = set(sifted(numbers, are_whole, known[:_MOST_ROWS]))
    for name, values in candidates.items():
        if (name in numbers and name not in whole) or (levels := _levels(values, known)) is None:
            continue
        table = (
            _standard([features[other][known] for other in chosen], len(known)) if table is None else table
        )
        # Whole levels are sampled, or few rows would meet another of their level.
        rows = np.flatnonzero(levels >= 0)
        rows = random.permutation(rows)[: 50 * (levels.max() + 1)]
        rows = rows[
            np.argsort(random.permutation(levels.max() + 1)[levels[rows]], kind="stable")[:_MOST_ROWS]
        ]
        others = np.array([other != name for other in chosen], bool)
        if (likeness := _likeness(rows, levels, table, others, targets[known])) > 0.2:
            suspects.append((likeness, name, rows, levels[rows], table[rows][:, others]))
    for _, name, rows, levels, points in sorted(suspects, key=lambda suspect: -suspect[0])[:_MOST_TRIED]:
        own = known[rows] if units is None else units[known[rows]]
        is_number, classes = candidates[name].dtype.kind in "iuf", targets[known[rows]]
        # Any good category helps to tell the class. Many that each all but settle it may be people.
        is_memorised = is_number or (name in categories and _purity(levels, classes) >= _PURE)
        if _flatters(levels, points, classes, own[:, None] == own, is_number, is_memorised):
            return name
    return None


def _levels(values: np.ndarray, known: np.ndarray) -> np.ndarray | None:
    """Return each known row's level from 0, or -1 if blank; None unless levels are many and repeated."""
    is_text = values.dtype.kind not in "iuf"
    values = values[known]
    given = values != "" if is_text else np.isfinite(values)
    _, codes, counts = np.unique(
        values[given].astype(str) if is_text else values[given], return_inverse=True, return_counts=True
    )
    fewest = _FEWEST_NAMES if is_text else _FEWEST_NUMBERS
    if not fewest <= len(counts) <= len(codes) / _FEWEST_ROWS_A_LEVEL or counts.max() > 0.4 * len(codes):
        return None
    levels = np.full(len(values), -1)
    levels[given] = codes
    return levels if 2 * len(codes) > len(values) else None


def _standard(columns: list[np.ndarray], rows: int) -> np.ndarray:
    """Return (N, D) with each column's middle at 0 and its spread near 1, whatever a few wild values."""
    table = np.zeros((len(columns), rows), np.float32)
    for standard, values in zip(table, columns, strict=True):
        some = values[:: rows // _MOST_ROWS + 1]
        if len(some := np.sort(some[np.isfinite(some)])):
            some = some[len(some) // 50 : len(some) - len(some) // 50]
            standard[:] = np.nan_to_num(((values - some.mean()) / (some.std() or np.inf)).clip(-5, 5))
    return np.ascontiguousarray(table.T)


def _likeness(
    rows: np.ndarray, levels: np.ndarray, table: np.ndarray, used: np.ndarray, targets: np.ndarray
) -> float:
    """Return how much more two `rows` of a level share their features or label than any two, up to 1."""
    pairs = np.flatnonzero(levels[rows[1:]] == levels[rows[:-1]])
    pairs = pairs[:: len(pairs) // _PAIRS + 1]
    apart = [
        [
            (np.square(table[rows[pairs]] - table[partners]) @ used).sum(),
            (targets[rows[pairs]] != targets[partners]).sum(),
        ]
        for partners in (rows[pairs + 1], np.random.default_rng(_SEED).choice(rows, len(pairs)))
    ]
    kin, strangers = np.array(apart) + 1e-9
    return float((1 - kin / strangers).max())


def _purity(levels: np.ndarray, targets: np.ndarray) -> float:
    """Return the share of rows that have the class of the row before, among neighbours of one level."""
    return float((np.diff(targets) == 0)[np.diff(levels) == 0].mean())


def _flatters(
    levels: np.ndarray,
    features: np.ndarray,
    targets: np.ndarray,
    together: np.ndarray,
    is_number: bool,
    is_memorised: bool,
) -> bool:
    """Whether nearest neighbours are right more often with the rows of their own level than without."""
    one_hot = (targets[:, None] == np.unique(targets)).astype(np.float64)
    same = levels[:, None] == levels
    # A class that lies within one level says nothing: without that level, no model could know it.
    counted = (~same & (targets[:, None] == targets)).any(1)
    # Hiding a level thins its classes too, so it is set against hiding as many of their rows at random.
    dealt = np.empty_like(levels)
    dealt[np.argsort(targets, kind="stable")] = levels[
        np.lexsort((np.random.default_rng(_SEED).random(len(levels)), targets))
    ]
    by_chance = dealt[:, None] == dealt
    trials = []
    within = features - one_hot @ (one_hot.T @ features / one_hot.sum(0)[:, None])
    if features.shape[1] and not (is_number and any(_is_smooth(levels, x) for x in (features, within))):
        trials.append(features)
    if is_memorised and len(np.unique(levels)) >= _FEWEST_TO_MEMORISE and not _is_smooth(levels, one_hot):
        trials.append(levels[:, None].astype(np.float64))
    for points in trials:
        lengths = np.square(points).sum(1)
        distances = lengths[:, None] + lengths - 2 * points @ points.T
        distances += np.random.default_rng(_SEED).random(len(points)) * 1e-6
        seeing, blind = (_is_right(distances, together | hidden, one_hot) for hidden in (by_chance, same))
        gain = (seeing.astype(float) - blind) * counted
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
    return bool((steps - noise).sum() < 0.4 * (spread - noise).sum() > 0)
