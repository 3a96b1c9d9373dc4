"""Finds a model's training rows in any data, from the record that `row_digests` made of them."""

import re
from collections.abc import Mapping

import numpy as np
from scipy.signal import correlate
from scipy.special import logsumexp
from scipy.stats import binom

from fusion_engine.data.copies import hashing
from fusion_engine.data.copies.content import content_of, series_batches
from fusion_engine.data.copies.overlaps import Spans, holders
from fusion_engine.data.copies.rows import (
    hashes_and_bits,
    label_hashes,
    originals,
    row_digests,
    sequence_numbers,
)
from fusion_engine.data.copies.sharing import window_ns
from fusion_engine.data.copies.surprise import enough_bits
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import View

Record = Mapping[str, np.ndarray]
# A file is followed through this many insertions and deletions, and one changed row costs so many bits.
_MOST_PIECES, _CHANGE_BITS = 16, 24


def updates_record(number: int, data: Dataset) -> dict[str, np.ndarray]:
    """Return what joins a record for the rows of the numbered update; 0 for old rows that one was given."""
    return {f"update {number}:{key}": array for key, array in row_digests(data).items()}


def trained_rows(record: Record, data: Dataset) -> np.ndarray:
    """Return (N,) true for the rows of `data` that were trained on, or share readings with one that was."""
    return np.any([_recognised(part, data) for part in _parts(record).values()], axis=0)


def fitted_rows(record: Record, data: Dataset) -> np.ndarray:
    """As `trained_rows`, for the first fit alone."""
    return _recognised(_parts(record)[None], data)


def updated_rows(record: Record, data: Dataset) -> np.ndarray:
    """As `trained_rows`, for the new rows of any update."""
    found = [_recognised(part, data) for number, part in _parts(record).items() if number]
    return np.any([np.zeros(len(data), bool), *found], axis=0)


def _parts(record: Record) -> dict[int | None, dict[str, np.ndarray]]:
    parts: dict[int | None, dict[str, np.ndarray]] = {None: {}}
    for key, array in record.items():
        found = re.fullmatch(r"update (\d+):(.*)", key, re.DOTALL)
        parts.setdefault(int(found[1]) if found else None, {})[found[2] if found else key] = array
    return parts


def _recognised(record: Record, data: Dataset) -> np.ndarray:
    views = {
        name: _in_order(view, record.get(f"columns/{name}"))
        for name, view in data.views.items()
        if f"marks/{name}" in record
    }
    if not views:
        return np.zeros(len(data), bool)
    both = {
        key: np.concatenate([record[key], array.view(record[key].dtype)])
        for key, array in content_of(views).items()
        if key.startswith(("marks/", "thumbnails/")) and key in record
        if record[key].shape[1:] == array.shape[1:]
    }
    hashes, bits = hashes_and_bits(both, list(views))
    count = len(hashes) - len(data)
    # Surprise is judged by the training rows: a file may be too small to show what is common.
    bits[count:] = 0
    source = originals(hashes, bits, enough_bits(count * len(data)))[count:]
    source[source >= count] = -1
    known = source >= 0
    if "rows" in record:
        labels = np.concatenate([record["labels"], label_hashes(data).astype(np.uint8)])
        keys = np.unique_inverse(hashing.joined(np.column_stack([hashes, labels])))[1]
        known |= _by_company(keys[:count], record["rows"], keys[count:], source)
    for name, view in views.items():
        if f"ends/{name}" in record and view.spec.shape[0] >= (steps := int(record[f"steps/{name}"][0])):
            end = holders(record[f"ends/{name}"].view(np.uint64).ravel(), steps, series_batches(view))[0]
            source = np.where(source >= 0, source, end // 2)
    return known | (source >= 0) | _by_stamps(record, data, source)


class _Columns:
    def __init__(self, view: View, order: list[int]) -> None:
        self._view, self._order = view, order

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._view.read(rows)[..., self._order]


def _in_order(view: View, trained: np.ndarray | None) -> View:
    given = hashing.of_names(view.spec.channels or ()).view(np.int64).tolist()
    if trained is None or given == trained.tolist() or sorted(given) != sorted(trained.tolist()):
        return view
    place = {name: index for index, name in enumerate(given)}
    return View(view.spec, _Columns(view, [place[name] for name in trained.tolist()]), view.present)


def _by_stamps(record: Record, data: Dataset, source: np.ndarray) -> np.ndarray:
    """Lay each recording that has training readings on the clock of the one that they came from."""
    found = np.zeros(len(data), bool)
    if "stamp_ns" not in record or data.stamp_ns is None or not (length := window_ns(data)):
        return found
    sequence, rows = sequence_numbers(data), np.flatnonzero(source >= 0)
    first = rows[np.unique(sequence[rows], return_index=True)[1]]
    line, shift = np.full(sequence.max() + 1, -1), np.zeros(sequence.max() + 1, np.int64)
    line[sequence[first]] = record["sequence"][source[first]]
    shift[sequence[first]] = record["stamp_ns"][source[first]] - data.stamp_ns[first]
    shift[np.abs(shift) < length] = 0
    lines = np.concatenate([line[sequence], record["sequence"]])
    stamps = np.concatenate([data.stamp_ns + shift[sequence], record["stamp_ns"]])
    return Spans(lines, stamps, length).touching(np.arange(len(lines)) >= len(data))[: len(data)]


def _by_company(trained: np.ndarray, places: np.ndarray, given: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Find rows that match by chance one at a time, but not together: in their order, or in their numbers."""
    found, used = _in_sequence(trained, places, given)
    found |= source >= 0
    used |= np.isin(trained, given[source >= 0])
    rest = np.flatnonzero(~found)
    kinds = max(trained.max(), given.max()) + 1
    then, now = np.bincount(trained[~used], minlength=kinds), np.bincount(given[rest], minlength=kinds)
    if _too_alike(then, now):
        rest = rest[np.argsort(given[rest], kind="stable")]
        rank = np.arange(len(rest)) - (np.cumsum(now) - now)[given[rest]]
        found[rest[rank < then[given[rest]]]] = True
    return found


def _in_sequence(trained: np.ndarray, places: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which given rows, and which trained ones, lie in stretches that the two tables share."""
    found, used = np.zeros(len(given), bool), np.zeros(len(trained), bool)
    order = np.argsort(places, kind="stable")
    trained, places = trained[order], places[order] - places.min()
    # A row like the one before it is no news, or sorted and slow tables would all look alike.
    bits = np.log2(len(trained) / np.bincount(trained)[trained]) * (np.diff(trained, prepend=-1) != 0)
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(max(trained.max(), given.max()) + 1))
    table = np.zeros(places[-1] + 1, complex)
    table[places] = (phases[trained] - phases[trained].mean()) * (bits > 0)
    for _ in range(_MOST_PIECES):
        agreement = correlate(phases[given] * ~found, table, method="fft").real
        rows = places + agreement.argmax() - places[-1]
        inside = np.flatnonzero((rows >= 0) & (rows < len(given)))
        same = (given[rows[inside]] == trained[inside]) & ~found[rows[inside]]
        total = np.concatenate([[0], np.cumsum(np.where(same, bits[inside] + 1e-6, -_CHANGE_BITS))])
        gain = total - np.minimum.accumulate(total)
        if gain.max() < 2 * enough_bits(len(trained) * len(given)):
            break
        stretch = slice(total[: gain.argmax()].argmin(), gain.argmax())
        matched = inside[stretch][same[stretch]]
        found[rows[matched]] = used[order[matched]] = True
    return found, used


def _too_alike(then: np.ndarray, now: np.ndarray) -> bool:
    """Return whether two tables agree in how often they hold each row, as two samples would not."""
    if not (then.any() and now.any()):
        return False
    # Chernoff's bound on pairing off so many rows, were each dealt to a table at random.
    slopes, share = np.geomspace(0.01, 10, 30), then.sum() / (then.sum() + now.sum())
    bound = -slopes * np.minimum(then, now).sum()
    for total, kinds in zip(*np.unique_counts(then + now), strict=True):
        dealt = np.arange(total + 1)
        paired = slopes[:, None] * np.minimum(dealt, total - dealt)
        bound += kinds * logsumexp(binom.logpmf(dealt, total, share) + paired, axis=1)
    return bool(bound.min() < np.log(0.01))
