"""Knows rows by their content: which are copies of each other, and how to know them again."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fusion_engine.data.copies import hashing
from fusion_engine.data.copies.content import Content, content_of
from fusion_engine.data.copies.lookalikes import lookalikes
from fusion_engine.data.copies.surprise import MOST_BITS, enough_bits
from fusion_engine.data.dataset import Dataset

# Beyond this many repeats, a row that is a large part of the data is a machine's state, such as rest.
_MOST_REPEATS = 8
# One view that more different rows share is a setting: a calibration, a placeholder, a filled-in mean.
_MOST_VARIANTS = 3


def row_digests(data: Dataset, content: Content | None = None) -> dict[str, np.ndarray]:
    """Return arrays of integers by which these rows can be known again, in any order and any file."""
    content = content or content_of(data.views)
    hashes, bits = hashes_and_bits(content, list(data.views))
    bits = _without_states(hashes, bits)
    record = {key: array for key, array in content.items() if key.startswith(("thumbnails/", "ends/"))}
    for index, (name, view) in enumerate(data.views.items()):
        record[f"marks/{name}"] = hashes[:, index] | bits[:, index]
        if f"steps/{name}" in content:
            record[f"steps/{name}"] = content[f"steps/{name}"][:1]
        if view.spec.channels:
            record[f"columns/{name}"] = hashing.of_names(view.spec.channels)
    if (bits.sum(1) < enough_bits(len(data) ** 2)).any():
        # Rows that others may match by chance are known by their company.
        record["rows"] = next(iter(data.views.values())).source_rows(np.arange(len(data)))
        record["labels"] = label_hashes(data).astype(np.uint8)
    if data.stamp_ns is not None and any(view.spec.window for view in data.views.values()):
        record |= {"sequence": sequence_numbers(data).astype(np.int32), "stamp_ns": data.stamp_ns}
    return {
        key: np.array(array.view(np.int64) if array.dtype == np.uint64 else array, order="C")
        for key, array in record.items()
    }


def label_hashes(data: Dataset) -> np.ndarray:
    if data.classes is None or data.targets is None:
        return np.zeros(len(data), np.uint64)
    return hashing.of_names([*data.classes.tolist(), None])[data.targets]


def sequence_numbers(data: Dataset) -> np.ndarray:
    return np.zeros(len(data), np.int64) if data.sequence is None else np.unique_inverse(data.sequence)[1]


def hashes_and_bits(content: Content, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, V) hashes, 0 where a view is missing, and their surprise. Lookalike images share a hash."""
    marks = np.stack([content[f"marks/{name}"].view(np.uint64) for name in names], axis=1)
    hashes, bits = marks & ~np.uint64(MOST_BITS), (marks & MOST_BITS).astype(np.uint8)
    for column, name in zip(hashes.T, names, strict=True):
        if (small := content.get(f"thumbnails/{name}")) is not None:
            rows = np.flatnonzero(column)
            distinct, first, which = np.unique(column[rows], return_index=True, return_inverse=True)
            column[rows] = distinct[first_linked(len(first), lookalikes(small[rows[first]]))[which]]
    return hashes, bits


def first_linked(count: int, pairs: np.ndarray) -> np.ndarray:
    """Return for each of `count` items the first one that a chain of (2, P) `pairs` leads to."""
    links = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    sets = connected_components(links, directed=False)[1]
    return np.unique(sets, return_index=True)[1][sets]


def find_copies(content: Content, names: Sequence[str]) -> np.ndarray:
    """Return (N,) for each row the first that it is a copy of, or itself."""
    hashes, bits = hashes_and_bits(content, names)
    bits, count = _without_states(hashes, bits), len(hashes)
    rare = np.log2(100 * count)
    repeats = np.unique_counts(hashing.joined(hashes[bits.sum(1) >= rare])).counts
    # Where most rows have a twin that chance gives to one in a hundred, it is not chance.
    is_doubled = (repeats > 1).sum() > max(len(repeats) / 2, _MOST_REPEATS)
    return originals(hashes, bits, rare if is_doubled else enough_bits(count**2 / 2))


def originals(hashes: np.ndarray, bits: np.ndarray, enough: float) -> np.ndarray:
    """Return (N,) the first row that each agrees with, in views that have `enough` surprise between them."""
    rows = np.arange(len(hashes))
    _, first, which = np.unique(hashing.joined(hashes), return_index=True, return_inverse=True)
    equal = np.stack([rows, first[which]])[:, bits[first].sum(1)[which] >= enough]
    partly = [first[pairs] for pairs in _partly_equal(hashes[first], bits[first], enough)]
    return first_linked(len(rows), np.concatenate([equal, *partly], axis=1))


def _partly_equal(hashes: np.ndarray, bits: np.ndarray, enough: float) -> Iterator[np.ndarray]:
    """Yield pairs of distinct rows that differ only by missing views, or share one that settles it."""
    if hashes.shape[1] == 1:
        return
    absent = hashes == 0
    fullest_first = np.argsort(absent.sum(1), kind="stable")
    # A row's other views are added up, so that leaving one out is a subtraction.
    terms = hashing.mixed(hashes + np.arange(hashes.shape[1], dtype=np.uint64))
    whole, total = terms.sum(1), bits.sum(1)
    for view, column in enumerate(hashes.T):
        pairs, variants = _same_key(column, fullest_first[~absent[fullest_first, view]])
        surprise = bits[pairs, view].max(0)
        yield pairs[:, (surprise >= 2 * enough) & (variants <= _MOST_VARIANTS)]
        if absent.any():
            pairs = pairs[:, (surprise > 0) & (absent[pairs[0]] != absent[pairs[1]]).any(1)]
            pairs = np.concatenate([pairs, _same_key(whole - terms[:, view], fullest_first)[0]], axis=1)
            one, other = pairs = pairs[:, total[pairs].max(0) >= enough]
            same = hashes[one] == hashes[other]
            shared = (np.maximum(bits[one], bits[other]) * same).sum(1)
            agree = (same | absent[one] | absent[other]).all(1) & (shared >= enough)
            # A row that has only what many rows share could be a copy of any of them.
            rivals = np.bincount(other[~agree & (shared >= enough)], minlength=len(hashes))
            yield pairs[:, agree & (rivals[other] < _MOST_VARIANTS)]


def _same_key(keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (2, P) each later row with the first of `rows` that has its key, and how many have that key."""
    _, first, which, counts = np.unique(keys[rows], True, True, True)
    later = first[which] != np.arange(len(rows))
    return np.stack([rows, rows[first[which]]])[:, later], counts[which][later]


def _without_states(hashes: np.ndarray, bits: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(hashing.joined(hashes), return_inverse=True, return_counts=True)
    most = max(_MOST_REPEATS, min(len(hashes) / 10, counts[counts > 1].sum() / 2))
    return bits * (counts[which, None] <= most)
