"""Reads data once, and keeps what tells its rows apart: hashes, their surprise, thumbnails and overlaps."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock

from fusion_engine.data.cache import in_use
from fusion_engine.data.copies import hashing
from fusion_engine.data.copies.lookalikes import thumbnails
from fusion_engine.data.copies.overlaps import MOST_END_STEPS, Ends, chained, holders
from fusion_engine.data.copies.surprise import MOST_BITS, Frequencies, changes
from fusion_engine.data.digest import digest
from fusion_engine.data.sensor_lists import read_briefly
from fusion_engine.data.store.chunks import StoredRows, row_bytes
from fusion_engine.data.views import View

# Arrays with a row for each sample, named "part/view". The parts are:
# marks: a hash of the row, with its surprise in the bits of MOST_BITS; 0 where the view is missing.
# thumbnails: of 8-bit images. ends and steps: see `Ends`. places: timeline and step, where windows overlap.
Content = dict[str, np.ndarray]

_CELLS_AT_ONCE, _SAMPLE_CELLS, _SAMPLE_ROWS = 1 << 20, 1 << 23, 4096
_LEAST_STEPS, _LEAST_FLAT_STEPS, _SOUND_LEVELS = 4, 16, 8
_STEPS_NEVER_CUT = 1 << 18
_WORTH_KEEPING_BYTES = 32 << 20
_last_store: dict[str, Content] = {}


def content_of(views: Mapping[str, View], cache: Path | None = None) -> Content:
    """Return the content of the views' rows. A store is read once in a process, or once for a `cache`."""
    if all(isinstance(view.source, StoredRows) and view.fingerprint for view in views.values()):
        whole = _of_store(views, cache)
        rows = {name: view.source_rows(np.arange(len(view))) for name, view in views.items()}
        content = {key: array[rows[key.split("/", 1)[1]]] for key, array in whole.items()}
    else:
        content = _read(views)
    for name, view in views.items():
        content[f"marks/{name}"][~view.present] = 0
    return content


def _of_store(views: Mapping[str, View], cache: Path | None) -> Content:
    key = digest([[name, view.fingerprint, view.spec.kind] for name, view in views.items()])[:32]
    if key in _last_store:
        return _last_store[key]
    whole = {
        name: replace(view, rows=None, present=np.ones(view.source_length, bool))
        for name, view in views.items()
    }
    is_big = sum(len(view) * row_bytes(view.spec) for view in whole.values()) >= _WORTH_KEEPING_BYTES
    content = _kept(in_use(cache / "rows" / f"{key}.npz"), whole) if cache and is_big else _read(whole)
    _last_store.clear()
    return _last_store.setdefault(key, content)


def _kept(file: Path, views: Mapping[str, View]) -> Content:
    """The archive checks its own sums. A damaged one, or no room for one, only costs time."""
    with ExitStack() as held:
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            # The ranks of a machine wait for one of them, or each would read all of the store.
            held.enter_context(FileLock(file.with_suffix(".lock")))
        with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile), np.load(file) as saved:
            return {name: saved[f"arr_{index}"] for index, name in enumerate(saved["names"].tolist())}
        content = _read(views)
        with suppress(OSError), TemporaryDirectory(dir=file.parent) as scratch:
            np.savez(Path(scratch, file.name), *content.values(), names=list(content))
            Path(scratch, file.name).replace(file)
    return content


def _read(views: Mapping[str, View]) -> Content:
    count = len(next(iter(views.values())))
    size = np.clip(_SAMPLE_CELLS // sum(prod(view.spec.shape) for view in views.values()), 32, _SAMPLE_ROWS)
    rows = np.sort(np.random.default_rng(0).choice(count, min(size, count), replace=False))
    samples = {name: _sample(view, rows) for name, view in views.items()}
    # Copies must not make their own values look common.
    hashes = np.stack([_hashes(values) for values in samples.values()], axis=1)
    distinct = np.unique(hashing.joined(hashes), return_index=True)[1]
    content: Content = {}
    for name, view in views.items():
        sample = samples[name] = samples[name][distinct]
        sample = sample[sample.reshape(len(sample), -1).any(1)]
        content |= {f"{part}/{name}": array for part, array in _read_view(view, sample).items()}
    whole = hashing.joined(np.stack([content[f"marks/{name}"] for name in views], axis=1))
    for name, view in views.items():
        if (ends := content.get(f"ends/{name}")) is None:
            continue
        starts, steps = ends[:, 0], int(content[f"steps/{name}"][0])
        # Few sets of windows overlap, and the sample shows it without a second reading.
        if _holds_any(_as_series(samples[name]), starts, steps):
            following, distance = holders(starts, steps, series_batches(view), 1)
            content[f"places/{name}"] = chained(following, distance, whole).T
    return content


def _read_view(view: View, sample: np.ndarray) -> Content:
    frequencies = Frequencies(_cells(sample), switches=sample.ndim == 2)
    sampled = _hashes(sample)
    ends = _ends(view, sample)
    batches = []
    for values in _batches(view):
        hashes = _hashes(values)
        bits = frequencies.bits(_cells(values), np.isin(hashes, sampled))
        flat = values.reshape(len(values), -1)
        bits[(flat == flat[:, :1]).all(1) & ((flat.shape[1] > 1) | (flat[:, 0] == 0))] = 0
        batch = {"marks": hashes & ~np.uint64(MOST_BITS) | bits}
        if values.dtype == np.uint8:
            batch["thumbnails"] = thumbnails(values)
        if ends:
            batch |= {
                "ends": ends.of(_as_series(values)),
                "steps": np.full(len(values), ends.steps, np.uint8),
            }
        batches.append(batch)
    return {part: np.concatenate([batch[part] for batch in batches]) for part in batches[0]}


def _ends(view: View, sample: np.ndarray) -> Ends | None:
    """A vector is taken for a window only if some in the sample overlap."""
    is_series = len(view.spec.shape) > 1
    if view.spec.is_image or view.spec.shape[0] < (_LEAST_STEPS if is_series else _LEAST_FLAT_STEPS):
        return None
    ends = Ends(windows := _as_series(sample), _SOUND_LEVELS * (view.spec.kind == "audio"))
    return ends if is_series or _holds_any(windows, ends.of(windows)[:, 0], ends.steps) else None


def _holds_any(windows: np.ndarray, starts: np.ndarray, steps: int) -> bool:
    batches = np.array_split(windows, min(len(windows), windows.size // _CELLS_AT_ONCE) or 1)
    return bool(starts.any() and (holders(starts, steps, batches, 1)[0] >= 0).any())


def series_batches(view: View) -> Iterator[np.ndarray]:
    """Yield all rows as (B, T, C) windows. A vector may be a window of one channel."""
    return map(_as_series, _batches(view))


def _as_series(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 3 else values[..., None]


def _batches(view: View) -> Iterator[np.ndarray]:
    size = _CELLS_AT_ONCE // prod(view.spec.shape) + 1
    for start in range(0, len(view), size):
        yield _values(view, np.arange(start, min(start + size, len(view))))


def _sample(view: View, rows: np.ndarray) -> np.ndarray:
    """A clip that is far longer than most is cut, or its length would be that of every row."""
    if view.spec.kind != "audio" or view.spec.shape[0] <= _STEPS_NEVER_CUT:
        return _values(view, rows, view.spec.shape[0])
    clips = [clip for batch in _batches(view.take(rows)) for clip in batch]
    steps = min(view.spec.shape[0], max(_STEPS_NEVER_CUT, 4 * int(np.median(list(map(len, clips))))))
    return np.stack([np.pad(clip[:steps], ((0, max(steps - len(clip), 0)), (0, 0))) for clip in clips])


def _values(view: View, rows: np.ndarray, spare: int = MOST_END_STEPS) -> np.ndarray:
    """Return these rows. Sounds keep only `spare` of the zeros that they all end in."""
    values = read_briefly(view, rows, spare)
    values = hashing.unpadded(values, spare) if view.spec.kind == "audio" else values
    return values if view.spec.is_image else hashing.plain_floats(values)


def _hashes(values: np.ndarray) -> np.ndarray:
    if values.dtype != np.float32:
        return hashing.of_bytes(image.tobytes() for image in values)
    return hashing.of_floats(hashing.unpadded(values.reshape(len(values), prod(values.shape[1:]))))


def _cells(values: np.ndarray) -> np.ndarray:
    """Return what may surprise in each row: a vector's values, a series' moves, an image's texture."""
    if values.dtype != np.float32:
        some = values[:, :: values.shape[1] // 48 + 1, :: values.shape[2] // 48 + 1].astype(np.float32)
        return changes(some.sum(3) if some.ndim == 4 else some, (1, 2))
    if values.ndim == 3 and values.shape[1] > 1:
        return changes(values, (1,))
    return values.reshape(len(values), prod(values.shape[1:]))
