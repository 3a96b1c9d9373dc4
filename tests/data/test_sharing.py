import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.model_selection import train_test_split

from fusion_engine.basics.errors import DataError
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.copies import content, hashing
from fusion_engine.data.copies.recognition import trained_rows
from fusion_engine.data.copies.rows import row_digests
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import TEST, TRAIN, UNLABELLED, VALIDATION
from fusion_engine.data.splits import assign_test, validation_folds
from fusion_engine.data.store import write_store
from fusion_engine.data.store.chunks import StoredRows
from fusion_engine.data.views import Window

seeds = st.integers(0, 99)


def originals(**views):
    return Sharing.of(as_dataset(views)).original


def training(data):
    return np.flatnonzero((data.split != TEST) & (data.targets != UNLABELLED))


def cut(signal, starts, length=20):
    return np.stack([signal[start : start + length] for start in starts])


def timed(data, starts, sequence):
    """Windows of 2 s, on readings at 10 Hz."""
    spec = {"window": Window(length_s=2)}
    views = {name: replace(v, spec=v.spec.model_copy(update=spec)) for name, v in data.views.items()}
    return replace(data, views=views, stamp_ns=(starts + 20) * 10**8, sequence=sequence)


def pictures(count, seed=0):
    blobs = np.random.default_rng(seed).integers(0, 256, (count, 7, 9, 3), np.uint8)
    return [Image.fromarray(blob).resize((120, 90), Image.Resampling.BICUBIC) for blob in blobs]


def saved_again(picture):
    picture.resize((80, 60)).save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


def pixels(images):
    return np.stack([image.resize((48, 48)) for image in images])


@given(seeds, st.integers(2, 5))
def test_copies_stay_on_one_side_whatever_their_labels_and_missing_views(seed, folds):
    random = np.random.default_rng(seed)
    source = random.permutation(np.concatenate([np.arange(150), random.integers(0, 150, 60)]))
    views = {name: random.normal(size=(150, 5))[source] for name in "abc"}
    for view, lost in zip(views.values(), np.arange(3)[:, None] == random.integers(0, 9, 210), strict=True):
        view[lost] = np.nan
    data = as_dataset(views, np.where(random.random(210) < 0.03, 0, source % 3))
    marked = assign_test(data, 0.2, seed)
    test = np.flatnonzero(marked.split == TEST)
    for rows in (test, *validation_folds(data, 0.15, folds, seed).held_out):
        assert not set(source[rows]) & set(np.delete(source, rows))
    assert np.abs(np.bincount(data.targets[test]) - 0.2 * np.bincount(data.targets)).max() < 6
    assert marked.info["notes"][0].startswith("60 rows are copies")


def chance_matches(random):
    noise, idle = random.normal(size=(400, 20, 3)), random.random(400) < 0.3
    yield {"switches": random.integers(0, 2, (400, 5))}
    yield {f"switch{i}": random.integers(0, 2, (400, 1)) for i in range(8)}
    yield {"ratings": random.integers(1, 6, (400, 5))}
    yield {"zeros": noise[..., 0] * ~idle[:, None]}
    yield {"rest": np.where(idle[:, None, None], [0.1, 0.2, 9.81], noise)}
    yield {"parked": np.where(idle[:, None], noise[0, :, 0], noise[..., 0])}
    yield {"a": noise[..., 0], "constant": np.tile(noise[0, :, 1], (400, 1))}
    yield {"a": noise[..., 0], "per_site": noise[np.arange(400) % 40, :, 1]}
    yield {"a": noise, "ramp": np.tile(noise[0], (400, 1, 1))}
    yield {"frames": random.integers(0, 256, (400, 16, 16), np.uint8) * ~idle[:, None, None]}


@pytest.mark.parametrize("views", [*chance_matches(np.random.default_rng(0))], ids=lambda views: [*views][-1])
def test_rows_that_match_by_chance_get_scikit_learns_split(views):
    labels = np.arange(400) % 2
    expected = train_test_split(np.arange(400), test_size=0.2, stratify=labels, random_state=3)[1]
    marked = assign_test(as_dataset(views, labels), 0.2, 3)
    assert set(np.flatnonzero(marked.split == TEST)) == set(expected)
    assert (marked.info["notes"], len(training(marked))) == ([], 320)


def test_copies_are_found_in_narrow_coarse_sparse_and_gappy_tables():
    random = np.random.default_rng(0)
    gappy = np.where(random.random((200, 12)) < 0.1, np.nan, random.normal(size=(200, 12)))
    coarse, words = random.normal(size=(200, 5)).round(1), random.random((200, 500)) < 0.04
    for table in (random.normal(size=(200, 2)), coarse, words, gappy):
        assert originals(a=np.tile(table, (2, 1))).tolist() == [*range(200)] * 2


def test_oversampled_rows_are_copies():
    source = np.concatenate([np.arange(300), np.arange(280) % 14])
    assert (originals(a=np.random.default_rng(0).normal(size=(300, 6))[source]) == source).all()


def test_images_saved_again_are_copies_but_plain_images_and_frames_are_not():
    some = pictures(30)
    assert originals(a=pixels([*some, *map(saved_again, some)])).tolist() == [*range(30)] * 2
    plain = [Image.new("RGB", (9, 9), (level // 2, 0, 0)) for level in range(20)]
    still = pixels(some[:1]).clip(9, 240) + np.random.default_rng(0).integers(0, 5, (20, 48, 48, 3), np.uint8)
    moving = np.repeat(pixels(some[:1]) // 2, 20, 0)
    for step, frame in enumerate(moving):
        frame[20:24, step : step + 4] = 255
    for images in (pixels(plain), still, moving):
        assert originals(a=images).tolist() == [*range(20)]


def test_recordings_that_share_windows_are_one_unit_even_if_trimmed():
    signals = np.random.default_rng(0).normal(size=(12, 200, 3))
    starts = [range(0, 180, 20), range(7, 180, 20)]
    windows = np.concatenate([cut(signal, some) for some in starts for signal in signals])
    sequence = np.repeat(np.arange(24), 9)
    for seed in range(5):
        test = (
            assign_test(as_dataset({"a": windows}, sequence % 2, sequence=sequence), 0.3, seed).split == TEST
        )
        assert test.any()
        assert not set(sequence[test] % 12) & set(sequence[~test] % 12)


@pytest.mark.parametrize("form", ["stamped switches", "arrays", "one channel"])
@pytest.mark.parametrize("hop", [1, 3, 10])
def test_blocks_of_overlapping_windows_share_no_reading(form, hop):
    random = np.random.default_rng(hop)
    starts = random.permutation(np.concatenate([np.arange(0, 900, hop) + 1000 * n for n in range(3)]))
    windows = cut(random.normal(size=(3000, 6)), starts, 40 if form == "one channel" else 20)
    if form == "stamped switches":
        data = timed(as_dataset({"a": windows[:, -1] > 0}, starts // 1000), starts, starts // 1000)
    else:
        data = as_dataset({"a": windows[..., 0] if form == "one channel" else windows}, starts // 1000)
    # By content, an overlap shows once it is a few steps long.
    least = {"stamped switches": 20, "arrays": 18, "one channel": 32}[form]
    marked = assign_test(data, 0.2, 0)
    test, train = np.flatnonzero(marked.split == TEST), training(marked)
    assert np.abs(starts[test, None] - starts[train]).min() >= least
    assert len(test) == pytest.approx(0.2 * len(data), abs=3)
    assert len(data) - len(test) - len(train) <= 3 * windows.shape[1] / hop
    assert marked.info["notes"][-1].startswith(f"{len(data) - len(test) - len(train)} rows share readings")
    folds = validation_folds(data, 0.15, 4, 0)
    for rows, beside in zip(folds.held_out, folds.beside, strict=True):
        assert np.abs(starts[rows, None] - np.delete(starts, [*rows, *beside])).min() >= least


def test_the_datas_own_split_is_kept_and_scored_without_shared_rows():
    source = np.array([*range(50), 3, 4, *range(50, 58), 5, 58, 59])
    own = np.repeat([TRAIN, TEST, VALIDATION], [50, 10, 3])
    table = np.random.default_rng(0).normal(size=(60, 8))
    data = replace(as_dataset({"a": table[source]}, source % 2), split=own)
    marked = assign_test(data, 0.2, 0)
    assert np.flatnonzero(marked.split == TEST).tolist() == [*range(52, 60)]
    assert training(marked).tolist() == [*range(50), 60, 61, 62]
    assert marked.info["notes"][-1].startswith("2 test rows are copies")
    assert validation_folds(data.take(training(marked)), 0.2, 5, 0).beside[0].tolist() == [5]
    with pytest.raises(DataError, match="All 2 test rows"):
        assign_test(data.take(np.arange(52)), 0.2, 0)


def test_a_store_is_read_once_and_a_damaged_note_of_it_is_made_again(tmp_path, monkeypatch):
    table = np.random.default_rng(0).normal(size=(50, 8))
    store = write_store(tmp_path / "s", {"a": np.tile(table, (2, 1))}, np.arange(100) % 2)
    monkeypatch.setattr(content, "_WORTH_KEEPING_BYTES", 0)
    Sharing.of(store, tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(StoredRows, "__getitem__")
        content._last_store.clear()
        assert Sharing.of(store, tmp_path).copies == 50
        assert Sharing.of(store.take(np.arange(60))).copies == 10
    content._last_store.clear()
    next(tmp_path.glob("rows/*.npz")).write_bytes(b"")
    assert Sharing.of(store, tmp_path).copies == 50


@given(seeds)
def test_training_rows_are_known_in_any_order_type_and_choice_of_views(seed):
    random = np.random.default_rng(seed)
    a, b = (pd.DataFrame(random.normal(size=(90, 4)), columns=list("wxyz")) for _ in range(2))
    record = row_digests(as_dataset({"a": a[:60], "b": b[:60]}))
    rows = random.permutation(90)[: random.integers(1, 90)]
    for views in ({"b": b, "a": a[list("zxwy")]}, {"b": b.astype("float32")}, {"a": a.to_numpy()}):
        assert (trained_rows(record, as_dataset(views).take(rows)) == (rows < 60)).all()


def test_training_images_are_known_at_another_size():
    some = pictures(20)
    record = row_digests(as_dataset({"a": pixels(some[:12])}))
    again = np.stack([saved_again(picture) for picture in some])
    assert trained_rows(record, as_dataset({"a": again})).tolist() == [True] * 12 + [False] * 8


def test_windows_that_overlap_training_windows_are_known():
    signal, starts, then = (
        np.random.default_rng(0).normal(size=(400, 6)),
        np.arange(380),
        np.arange(0, 200, 20),
    )
    trained, given = (as_dataset({"a": cut(signal, some)}) for some in (then, starts))
    by_content = trained_rows(row_digests(trained), given)
    assert by_content[:198].all()
    assert not by_content[200:].any()
    record = row_digests(timed(trained, then, then * 0))
    assert (trained_rows(record, timed(given, starts + 5000, starts * 0)) == (starts < 200)).all()


@given(seeds)
def test_a_table_of_switches_is_known_as_a_whole_but_a_fresh_one_is_not(seed):
    random = np.random.default_rng(seed)
    data = as_dataset({"a": random.integers(0, 2, (3000, 5))}, random.integers(0, 2, 3000))
    trained = np.sort(random.permutation(400)[:320]) + 100
    record = row_digests(data.take(trained))
    for rows in (np.arange(100, 500), np.arange(900), np.delete(np.arange(100, 500), 200)):
        assert (trained_rows(record, data.take(rows)) != np.isin(rows, trained)).sum() <= 2
    assert trained_rows(record, data.take(random.permutation(400) + 100)).sum() == 320
    for fresh in (np.arange(500, 520), np.arange(500, 900), np.arange(500, 3000)):
        assert not trained_rows(record, data.take(fresh)).any()


def test_titanic_matches_only_by_chance(real_data):
    table = pd.read_csv(real_data / "tables/titanic.csv")[["Pclass", "Age", "SibSp", "Parch", "Fare"]]
    assert table.duplicated().sum() > 100
    assert Sharing.of(as_dataset({"a": table})).copies == 0


@pytest.mark.parametrize("used", [0, 1, 40, 64])
def test_dropping_the_padding_of_clips_changes_no_hash(used):
    rows = np.random.default_rng(used).normal(size=(3, 64)).astype(np.float32)
    rows[:, used:] = 0
    assert hashing.unpadded(rows).shape == (3, used)
    np.testing.assert_array_equal(hashing.of_floats(hashing.unpadded(rows)), hashing.of_floats(rows))
