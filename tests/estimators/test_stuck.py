"""Stuck channels in batch, against a plain loop, and through the estimator."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fusion_engine as fe
from fusion_engine.basics.stillness import Stillness
from fusion_engine.data.arrays import as_dataset
from fusion_engine.model import stuck
from fusion_engine.runtime.stuck import Watch
from fusion_engine.settings.model import ClassifierSettings
from tests.generated import blobs

ROWS = 400
ALONG = {"sequence": np.arange(ROWS) // 100, "stamp": np.arange(ROWS) % 100 / 10}


def named(train, test, learned_along=ALONG, along=ALONG):
    spec = (
        stuck.with_stillness(as_dataset({"a": train}, **learned_along), ClassifierSettings()).views["a"].spec
    )
    found = stuck.without_stuck(as_dataset({"a": test}, **along), {"a": spec.with_origin(gaps=True)})[1]
    return np.flatnonzero(found.get("a", [])).tolist()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(ROWS, *shape))


def by_loop(rows, stamps_ns, sequence, tolerance, limit_ns, period_ns):
    found = np.zeros((len(rows), rows.shape[2]), bool)
    for channel in range(rows.shape[2]):
        for row, cells in enumerate(rows[:, :, channel]):
            if not np.isfinite(rows[row]).any():
                continue
            if row == min(
                r for r in range(row + 1) if sequence[r] == sequence[row] and np.isfinite(rows[r]).any()
            ):
                last, still_ns, before_ns = np.nan, 0, -period_ns
            known = cells[np.isfinite(cells)]
            if 2 * len(known) > len(cells):
                moved, last = np.ptp(known) if len(cells) > 1 else abs(known[0] - last), known[0]
                if moved <= tolerance:
                    still_ns += min(stamps_ns[row] - before_ns, period_ns)
                elif moved > tolerance:
                    still_ns = 0
            found[row, channel], before_ns = still_ns > limit_ns, stamps_ns[row]
    return found | (found.mean(1, keepdims=True) > 0.5)


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_batch_and_live_equal_a_plain_loop(seed, steps, monkeypatch):
    monkeypatch.setattr(stuck, "_CELLS_AT_ONCE", 1)
    random = np.random.default_rng(seed)
    rows = ((random.random((120, steps, 4)) < 0.4 / steps) + 0.01 * random.random((120, steps, 4))).astype(
        "f4"
    )
    rows[random.random(rows.shape) < 0.15] = (np.nan, np.inf)[seed % 2]
    rows[random.random(120) < 0.1] = np.nan
    sequence, stamps_ns = np.arange(120) // 30, random.integers(1, 20, 120).cumsum()
    expected = by_loop(rows, stamps_ns, sequence, 0.1, 15, 10)
    assert 0.1 < expected.mean() < 0.9
    origin = {"gaps": True, "stillness": {"tolerance": [0.1] * 4, "limit_rows": [1.5] * 4, "period_s": 1e-8}}
    order = random.permutation(120)
    given = (rows if steps > 1 else rows[:, 0])[order]
    data = as_dataset({"a": given}, sequence=sequence[order], stamp=stamps_ns[order].astype("m8[ns]"))
    gapped, found = stuck.without_stuck(data, {"a": data.views["a"].spec.with_origin(**origin)})
    np.testing.assert_array_equal(found["a"], expected.any(1)[order])
    lost = ~np.isfinite(rows) | expected[:, None]
    np.testing.assert_array_equal(~np.isfinite(gapped.views["a"][:]).reshape(rows.shape), lost[order])
    watch = Watch(Stillness.of(origin))
    for rows_of_one in np.arange(120).reshape(4, 30):
        trace = None
        for row in (row for row in rows_of_one if np.isfinite(rows[row]).any()):
            trace, values = watch.judge(trace, stamps_ns[row], rows[row].tobytes())
            assert (values is not None) == expected[row].any()
            assert values is None or (~np.isfinite(np.frombuffer(values, "f4")) == lost[row].ravel()).all()


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_window_is_stuck_by_itself_in_any_unit_but_a_quiet_one_is_not(scale):
    test = noise(20, 3, seed=1)
    test[10] = 0.3 + 1e-4 * test[10]
    test[20, :, 1] = 0
    test[100:200] *= 0.5
    assert named(scale * noise(20, 3), scale * test, {}, {}) == [10, 20]


def test_a_channel_may_rest_for_longer_than_in_training_but_not_for_twice_as_long():
    train, test = noise(2), noise(2, seed=1)
    train[30:51, 0] = test[10:45, 0] = test[110:160, 0] = 5
    assert named(train, test) == list(range(150, 160))


def test_a_long_rest_at_the_sensors_own_noise_is_no_fault():
    train = noise(20, 2)
    train[np.arange(ROWS) % 10 < 2] *= 0.01
    assert named(train, 0.01 * noise(20, 2, seed=1)) == []


def test_a_channel_that_never_moved_in_some_whole_sequence_may_rest_for_ever():
    train, test = noise(3), noise(3, seed=1)
    train[:, 0] = train[:100, 1] = test[:, :2] = 5
    assert named(train, test, along={"sequence": np.zeros(ROWS)}) == []


def test_asking_a_sensor_more_often_than_it_ticks_does_not_make_it_stuck():
    often = {**ALONG, "stamp": ALONG["stamp"] / 10}
    assert named(noise(2), noise(2, seed=1)[:40].repeat(10, 0), along=often) == []


def test_vectors_need_an_order_in_training_and_after():
    constant = np.ones((ROWS, 2))
    assert named(noise(2), constant, {}) == named(noise(2), constant, along={}) == []


def test_stuck_channels_are_gaps_and_a_stuck_view_is_unplugged(tmp_path):
    fe.FusionClassifier(learner="kernel", random_state=0).fit(*blobs(ROWS), **ALONG).save(tmp_path)
    model, views = fe.load(tmp_path), blobs(ROWS, seed=1)[0]
    views["a"][50:100] = views["a"][49] + 1e-4 * noise(6)[:50]
    views["b"][150:200, :2] = 0
    result = model.assess(views, **ALONG)
    is_stuck = {name: status == "stuck" for name, status in result.status.items()}
    assert is_stuck["a"][52:100].all()
    assert is_stuck["b"][152:200].all()
    assert sum(rows.sum() for rows in is_stuck.values()) <= 100
    gapped = {name: view.copy() for name, view in views.items()}
    gapped["a"][is_stuck["a"]] = gapped["b"][is_stuck["b"], :2] = np.nan
    np.testing.assert_allclose(result.probability, model.predict_proba(gapped, **ALONG), atol=1e-5)
    unchecked = fe.FusionClassifier(learner="kernel", check_stuck=False).fit(*blobs(ROWS), **ALONG)
    assert "stuck" not in unchecked.assess(views, **ALONG).status["a"]


def test_a_category_may_hold_for_ever_beside_a_number_that_may_not():
    table = pd.DataFrame({"speed": noise(), "gear": np.where(noise(seed=1) > 0, "low", "high")})
    model = fe.FusionClassifier(learner="kernel", random_state=0).fit({"a": table}, table.speed > 0, **ALONG)
    table = table.assign(gear="low", speed=np.where(np.arange(ROWS) < 350, table.speed, 0))
    found = model.assess({"a": table}, **ALONG).status["a"] == "stuck"
    assert np.flatnonzero(found).tolist() == list(range(352, ROWS))


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_view_with_stuck_rows_is_still_known_to_be_remote(is_remote):
    class Source(np.ndarray):
        pass

    Source.is_remote = is_remote
    data = as_dataset({"a": np.ones((9, 2), np.float32)}, sequence=np.zeros(9))
    view = replace(data.views["a"], source=np.ones((9, 2), np.float32).view(Source))
    still = {"tolerance": [0.1] * 2, "limit_rows": [1.5] * 2, "period_s": 0.0}
    stored = {"a": view.spec.with_origin(gaps=True, stillness=still)}
    gapped, found = stuck.without_stuck(replace(data, views={"a": view}), stored)
    assert found["a"].any()
    assert gapped.views["a"].is_remote == is_remote
