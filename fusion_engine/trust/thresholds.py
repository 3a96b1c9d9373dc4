"""The thresholds that keep the promises of `coverage` and `max_error`, from held-out rows.

`worth` is how many independent samples a row stands for, at most 1.
"""

from math import ceil

import numpy as np
from scipy.special import betainc

NEVER = 2.0
# A class with this many rows goes halfway from the pooled threshold to its own.
_BORROWED_ROWS = 5
# Many thresholds are tried, so each must pass at this level for the chosen one to hold at 90%.
_CONFIDENCE = 0.95
# A few groups may all be easy ones. Sets aim higher by this share of the standard error that groups add.
_GROUP_MARGIN = 0.5
_LEAST_PROBABILITY = 1e-30


def worth_in_groups(wrong: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return (N,): the worth of a row among the first 1, 2, ... N, by how their errors cluster in groups.

    That is one over the design effect: the variance of an error rate over independent rows, divided by its
    variance between these groups. It is near 1 if a group's rows are no more alike than any others.
    """
    order = np.argsort(groups, kind="stable")
    firsts = np.searchsorted(groups[order], groups[order])
    earlier = wrong[order].cumsum() - wrong[order]
    # Of each row's group before it: n rows, with e errors.
    n, e = np.empty((2, len(wrong)))
    n[order], e[order] = np.arange(len(wrong)) - firsts, earlier - earlier[firsts]
    errors, count = wrong.cumsum(), (n == 0).cumsum()
    rate = errors / np.arange(1, len(wrong) + 1)
    # The sum over groups of (e - rate n)², multiplied out so that each term is a running sum.
    ee, en, nn = np.cumsum([wrong * (2 * e + 1), e + wrong * (n + 1), 2 * n + 1], 1)
    between = (ee - 2 * rate * en + rate**2 * nn) * count / (count - 1).clip(1)
    return 1 / (between / (errors * (1 - rate)).clip(1e-3)).clip(1)


def least_in_set(probability: np.ndarray, targets: np.ndarray, worth: float, coverage: float) -> np.ndarray:
    """Return for each class (K,) the least probability in a set; 0, which keeps it, if the rows are too few.

    Each lies between the class's own split-conformal threshold and the pooled one. All are then lowered, if
    need be, until enough rows are covered by thresholds that they had no part in.
    """
    rows, classes = probability.shape
    coverage += _GROUP_MARGIN * (coverage * (1 - coverage) * (1 / worth - 1) / rows) ** 0.5
    spare = rows - ceil(coverage * (rows + 1 / worth))
    if spare < 0:
        return np.zeros(classes)
    scores = np.log(probability[np.arange(rows), targets].clip(_LEAST_PROBABILITY), dtype=np.float64)
    pooled = np.partition(scores, spare)[spare]
    order = np.lexsort((scores, targets))
    scores, targets, counts = scores[order], targets[order], np.bincount(targets, minlength=classes)
    starts = counts.cumsum() - counts

    def blended(start: np.ndarray, count: np.ndarray, left_out: np.ndarray | int) -> np.ndarray:
        place = start + ((1 - coverage) * (count + 1) - 1).clip(0, (count - 1).clip(0))
        ends = (np.floor(place).astype(int), np.ceil(place).astype(int))
        low, high = (scores.take(end + (end >= left_out), mode="clip") for end in ends)
        own = low + (high - low) * (place % 1)
        return pooled + (own - pooled) * worth * count / (worth * count + _BORROWED_ROWS)

    margins = scores - blended(starts[targets], counts[targets] - 1, np.arange(rows))
    return np.exp(blended(starts, counts, rows) + min(np.partition(margins, spare)[spare], 0))


def least_to_answer(
    confidence: np.ndarray, wrong: np.ndarray, worth: float, groups: np.ndarray | None, max_error: float
) -> float:
    """Return the lowest confidence above which the error stays in bounds, or NEVER.

    It is estimated with one more independent sample counted as wrong. Where all rows are independent, a
    Clopper-Pearson bound must hold too.
    """
    order = np.argsort(-confidence)
    confidence, errors, answers = confidence[order], wrong[order].cumsum(), np.arange(1, len(order) + 1)
    worths = worth if groups is None else worth * worth_in_groups(wrong[order], groups[order])
    within = (worths * errors + 1) / (worths * answers + 1) <= max_error
    within[:-1] &= confidence[:-1] > confidence[1:]  # a threshold can't part equal confidences
    if groups is None and worth == 1:
        within[within] = betainc(errors[within] + 1, (answers - errors)[within], max_error) >= _CONFIDENCE
    return float(confidence[within][-1]) if within.any() else NEVER
