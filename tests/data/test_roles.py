import numpy as np
import pytest

from fusion_engine.data.people import column_of_people
from fusion_engine.data.roles import (
    find_sentinels,
    follows_neighbours,
    label_copies,
    may_tell_order,
    needs_float64,
    tells_order,
)

SEEDS = range(30)
MEASUREMENTS = {
    "noise": lambda r, n: r.normal(size=n),
    "sorted": lambda r, n: np.sort(r.normal(size=n)),
    "sorted and skewed": lambda r, n: np.sort(r.lognormal(size=n)),
    "sorted, of two classes": lambda r, n: np.sort(r.normal(4 * (np.arange(n) % 2))),
    "sorted counts": lambda r, n: np.sort(r.poisson(30, n)).astype(float),
    "warming": lambda r, n: np.linspace(20, 30, n) + r.normal(0, 0.1, n),
    "setpoint": lambda r, n: np.arange(n) // 40 * 5.0,
    "counts": lambda r, n: r.integers(0, n, n).astype(float),
    "frequency": lambda r, n: 1.575e9 + r.integers(0, 50, n),
}
CLOCKS = {
    "with rows deleted": lambda r, n: np.delete(np.arange(n), r.integers(n, size=n // 5)),
    "shuffled": lambda r, n: r.permutation(n) + 1000,
    "with jitter": lambda r, n: np.arange(n) / 50 + r.uniform(0, 0.01, n),
    "uneven": lambda r, n: r.integers(1, 999, n).cumsum(),
    "of random events": lambda r, n: r.exponential(5, n).cumsum(),
    "of batches": lambda r, n: np.arange(n) // 5,
    "starting again": lambda r, n: np.arange(n) % 50,
    "coarse epoch": lambda r, n: 1.7e9 + np.arange(n) // 10,
}


@pytest.mark.parametrize("rows", [300, 600, 5000])
@pytest.mark.parametrize("kind", [*MEASUREMENTS, *CLOCKS])
def test_clocks_are_told_from_measurements(kind, rows):
    columns = ({**MEASUREMENTS, **CLOCKS}[kind](np.random.default_rng(seed), rows) for seed in SEEDS)
    assert np.mean([tells_order(values) == (kind in CLOCKS) for values in columns]) > 0.9


@pytest.mark.parametrize("name", ["setpoint", "Inlet temperature (°C)", "load_kn", "pressure2", "freq [MHz]"])
def test_an_even_rise_is_a_measurement_if_it_is_named_as_one(name):
    spread = np.sort(np.random.default_rng(0).uniform(3, 9, 600))
    for values in (np.linspace(0, 80, 600), np.arange(200.0, 800), spread):
        assert not tells_order(values, name)
        assert all(tells_order(values, other) for other in ("x", f"{name} id", "current_frame", "time_load"))
    assert tells_order(np.arange(600.0), name)
    assert tells_order(1.7e9 + np.arange(600) / 2, name)


@pytest.mark.parametrize("rows", [12, 40, 600, 2500])
def test_a_glance_at_all_columns_passes_over_no_clock(rows):
    random, kinds = np.random.default_rng(0), MEASUREMENTS | CLOCKS
    kinds |= {"dates": lambda r, n: 20240100 + r.integers(1, 29, n)}
    columns = {
        (kind, share): np.where(random.random(rows) < share, gap, np.resize(make(random, rows), rows))
        for kind, make in kinds.items()
        for share, gap in ((0, np.nan), (0.1, np.inf), (0.5, np.nan), (1, np.nan))
    }
    suspects = set(may_tell_order(columns))
    assert {name for name, values in columns.items() if tells_order(values)} <= suspects
    assert (("noise", 0) in suspects) == (rows == 2500)


def test_a_spreadsheets_day_numbers_are_dates_if_the_heading_says_so():
    days = 45_300.0 + np.random.default_rng(0).integers(400, size=60)
    assert may_tell_order({"a": days}) == ["a"]
    assert [tells_order(days, name) for name in ("Visit date", "sold_at", "updates", "time_ms")] == [
        1,
        1,
        0,
        0,
    ]


def test_only_a_one_to_one_recoding_is_a_copy_of_the_label():
    targets = np.append(np.arange(40) % 4, -1)
    columns = {
        "code": np.where(np.arange(41) == 1, np.nan, 10.0 - 2 * targets),
        "parity": targets % 2.0,
        "one class": (targets == 1) * 1.0,
        "sensor": targets + np.linspace(0, 0.1, 41),
    }
    assert label_copies(columns, targets) == ["code"]


def test_a_sentinel_is_repeated_and_far_and_neither_zero_nor_saturation():
    random = np.random.default_rng(0)
    heat, some = random.normal(20, 3, 300), np.arange(300) % 30 == 0
    columns = {
        "nines": np.where(some, -9999, heat),
        "any": np.where(some, -127, heat),
        "both ends": np.where(some, -999, np.where(np.roll(some, 1), 65535, heat)),
        "mostly": np.where(np.arange(300) > 60, 999.9, heat),
        "once here": np.append(heat, -9999),
        "rating": np.where(some, -99, random.integers(1, 6, 300)),
        "zero": np.where(some, 0, heat + 999),
        "saturated": heat.clip(0, 24),
        "knocked": np.where(some, 16, heat / 99),
        "lone": np.append(heat, 777),
        "setting": np.where(np.arange(300) % 2, 500, heat),
        "switch": 255.0 * some,
    }
    assert find_sentinels(columns) == {
        "nines": [-9999],
        "any": [-127],
        "both ends": [-999, 65535],
        "mostly": [999.9],
        "once here": [-9999],
        "rating": [-99],
    }


def test_float64_is_needed_only_where_float32_would_blur_a_column():
    small = np.random.default_rng(0).random(50)
    table = np.column_stack(
        [2.4e9 + 50 * small, 48.1 + small / 1e5, 101325 + 90 * small, small, np.full(50, 0.1)]
    )
    assert needs_float64(table).tolist() == [True, True, False, False, False]


def test_a_signal_follows_its_neighbours_and_a_table_sorted_by_class_does_not():
    noise, targets = np.random.default_rng(0).normal(size=(3, 400)), np.arange(400) // 100
    assert follows_neighbours(dict(enumerate(noise.cumsum(1))), targets)
    assert not follows_neighbours(dict(enumerate(noise + 9 * targets)), targets)


@pytest.mark.parametrize(("people", "each"), [(8, 40), (40, 15), (300, 3), (60, 300)])
@pytest.mark.parametrize("numbered_by_class", [False, True])
def test_people_are_found_by_their_likeness(people, each, numbered_by_class):
    found = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        who = random.permutation(np.repeat(np.arange(people), each))
        targets = ((np.arange(people) if numbered_by_class else random.permutation(people)) * 2 // people)[
            who
        ]
        features = dict(
            enumerate(random.normal(size=(12, people))[:, who] + 0.3 * random.normal(size=(12, len(who))))
        )
        candidates = {"who": who * 1.0, "town": random.integers(9, size=len(who)) * 1.0}
        found.append(column_of_people(candidates, features, targets))
    assert found == ["who"] * 8


@pytest.mark.parametrize("levels", [6, 12, 40])
@pytest.mark.parametrize("label", ["bands", "threshold", "noisy", "other"])
def test_a_setpoint_is_no_person(levels, label):
    for seed in range(8):
        random = np.random.default_rng(seed)
        setpoint, noise = random.integers(levels, size=600) * 1.0, random.normal(size=(3, 600))
        features = {"setpoint": setpoint, "speed": setpoint + 0.3 * noise[0], "load": noise[1]}
        targets = {
            "bands": setpoint * 3 // levels,
            "threshold": setpoint > levels / 2,
            "noisy": setpoint / levels + noise[2] / 4 > 0.5,
            "other": noise[1] > 0,
        }[label].astype(int)
        assert column_of_people({"setpoint": setpoint}, features, targets) is None


def test_a_gear_that_decides_the_label_is_no_person():
    for seed in range(20):
        random = np.random.default_rng(seed)
        gear, features = random.integers(8, size=240), dict(enumerate(random.normal(size=(4, 240))))
        assert column_of_people({"gear": gear * 1.0}, features, gear % 2) is None


@pytest.mark.parametrize("seed", range(3))
def test_the_id_of_a_clips_source_is_found_though_most_sources_give_one_clip(seed):
    random = np.random.default_rng(seed)
    source = np.r_[np.arange(230), random.integers(80, size=70)]
    targets = random.integers(10, size=230)[source]
    ids = random.choice(10**6, 230, replace=False)[source].astype(float)
    measured = np.round(50 * (targets + 0.3 * random.normal(size=300)))
    assert column_of_people({"id": ids}, {"id": ids}, targets) == "id"
    assert column_of_people({"measured": measured}, {"measured": measured}, targets) is None
