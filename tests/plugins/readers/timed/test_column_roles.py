"""Columns that give the answer away are kept from the features, and real ones that look alike stay."""

import numpy as np
import pytest

from fusion_engine.basics.errors import AmbiguousError

N = 400
SORTED = np.repeat(["a", "b"], N // 2)
RAMP = np.arange(N)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def noise(random, rows=N, width=4):
    return {f"f_{k}": random.normal(size=rows).round(4) for k in range(width)}


def used(data):
    mappings = (view.spec.origin["mapping"]["sources"] for view in data.views.values())
    return {name for sources in mappings for names in sources.values() for name in names}


def left_out(data):
    return {
        n: why for why, entry in data.info["account"]["column"]["left_out"].items() for n in entry["names"]
    }


@pytest.mark.parametrize("name", ["zz", "f_9"])
@pytest.mark.parametrize(
    "make",
    [
        lambda r: RAMP + (RAMP > 99),
        lambda r: 5000 - 10 * RAMP,
        lambda r: RAMP / N,
        lambda r: RAMP % 256,
        lambda r: r.integers(1, 900, N).cumsum(),
        lambda r: 1.7e9 + r.exponential(500, N).cumsum(),
        lambda r: 1_700_000_000_000 + 60_000 * RAMP,
        lambda r: 3 * (SORTED == "a") + 0.5,
    ],
)
def test_order_and_label_copies_are_left_out_until_asked_for(name, make, random, table, load):
    features = noise(random)
    path = table("a.csv", **features, **{name: make(random)}, label=SORTED)
    data = load(path)
    assert (used(data), len(data), data.sequence) == (set(features), N, None)
    assert "keep" in left_out(data)[name]
    assert used(load(path, keep=name)) == {*features, name}
    assert used(load(path, views={"v": ["f_0", name]})) == {"f_0", name}
    assert used(load(path, views={"v": ["*"]})) == set(features)


def test_they_are_found_in_a_shuffled_table_too(random, table, load):
    order, classes = random.permutation(N), RAMP * 3 // N
    hot = {f"is_{k}": (classes == k).astype(int) for k in range(3)}
    leaks = {"nr": RAMP, "day": 20240101 + RAMP // 20, "made": 1_700_000_000 + 700 * RAMP, **hot}
    data = load(
        table("a.csv", **noise(random), **{k: v[order] for k, v in leaks.items()}, label=classes[order])
    )
    assert left_out(data).keys() == leaks.keys()


def test_real_features_that_look_suspect_stay(random, table, load):
    gear, setpoint = np.sort(random.integers(1, 7, N)), 15 + RAMP // 25
    features = {
        "gear": gear,
        "setpoint": setpoint,
        "rpm": (900 * gear + random.normal(0, 99, N)).round(),
        "heat": setpoint + random.normal(0, 3, N),
        "weight": np.sort(random.normal(size=N)),
        "perfect": (SORTED == "a") + random.random(N) / 9,
        "age": np.sort(random.integers(18, 80, N)),
    }
    assert used(load(table("a.csv", **features, label=SORTED))) == set(features)


def test_what_is_constant_in_each_recording_may_spell_its_folder_or_number(random, table, load):
    for number in range(8):
        told = {"code": 7 * (number // 4), "lap": number, "mass": [5, 9, 20][number % 3]}
        table(f"{'ab'[number // 4]}/{number}.csv", time=RAMP[:20] / 10, **noise(random, 20), **told)
    assert left_out(load()).keys() == {"code", "lap"}


def people(random, count=30, each=12, signature=1.0):
    who = random.permutation(np.repeat(np.arange(count), each))
    features = {
        k: signature * random.normal(size=count)[who] + 0.3 * v for k, v in noise(random, len(who), 8).items()
    }
    return who, features, random.permutation(count)[who] % 2


@pytest.mark.parametrize(
    ("name", "form", "signature"),
    [("volunteer", "{}", 1), ("subj", "{}", 0), ("speaker", "sp{}", 1), ("id", "p{}", 1)],
)
def test_a_column_that_may_name_people_is_asked_about(name, form, signature, random, table, follow):
    who, features, labels = people(random, signature=signature)
    names = [form.format(number) for number in who]
    table("a.csv", **features, **{name: names}, label=labels)
    data = follow("never saw")
    assert (data.group.tolist(), used(data)) == (names, set(features))
    assert follow("same values in use").group is None


def test_people_are_asked_about_in_recordings(random, table, follow):
    for person in range(16):
        level = random.normal(size=4)
        for take in range(3):
            features = {k: 0.3 * v + level[int(k[-1])] for k, v in noise(random, 20).items()}
            table(
                f"{'ab'[person % 2]}/{3 * person + take}.csv",
                time=RAMP[:20] / 10,
                **features,
                who=f"w{person}",
            )
    assert len(set(follow("never saw").group)) == 16


def test_levels_that_change_no_score_raise_no_question(random, table, load):
    towns = random.integers(20, size=N)
    features = {k: v + (SORTED == "a") for k, v in noise(random).items()}
    assert "town" in used(
        load(table("a.csv", **features, town=towns, place=[f"t{t}" for t in towns], label=SORTED))
    )


def test_a_person_is_one_however_typed(table, load):
    data = load(table("a.csv", f=[1, 5, 2, 7], subject=["Ann", "ann", "Ann ", "Bob"], label=["x", "y"] * 2))
    assert data.group.tolist() == ["Ann", "Ann", "Ann", "Bob"]


def test_a_duration_called_time_is_a_feature(random, table, load, follow):
    durations, labels = random.uniform(0.2, 1.4, 40).round(3), ["x", "y"] * 20
    data = load(table("a.csv", time=durations, **noise(random, 40), label=labels))
    assert (len(data), "time" in used(data), data.stamp_ns) == (40, True, None)
    path = table("b.csv", time=np.sort(durations), **noise(random, 40), label=labels)
    assert len(follow("no clock", path)) == len(follow("each line", path)) == 40


@pytest.mark.parametrize(
    "clock",
    [
        {"Zeitpunkt": [f"2024-03-21 10:00:{n / 10:04.1f}" for n in range(30)]},
        {"rtcDay": "21.03.2024", "rtcClock": [f"10:00:{n / 10:05.2f}" for n in range(30)]},
        {"Zeit": 1_711_015_200 + RAMP[:30] / 10},
        {"secs": 1_711_015_200 + RAMP[:30] // 10, "nsecs": RAMP[:30] % 10 * 10**8},
        {"logged": 1_711_015_200_000 + 100 * RAMP[:30]},
    ],
)
def test_a_clock_of_any_name_is_the_time(clock, random, table, load):
    features = noise(random, 30)
    data = load(table("a.csv", **clock, **features))
    assert (data.stamp_ns // 10**9 - 1_711_015_200).tolist() == [1, 2, 3]
    assert used(data) == set(features)


def test_a_shuffled_log_is_put_in_order_and_a_swept_load_is_no_time(random, table, load):
    order, walk = random.permutation(N), {k: v.cumsum() for k, v in noise(random).items()}
    minutes = np.datetime64("2024-03-21T10:00") + RAMP
    data = load(table("a.csv", when=minutes[order], **{k: v[order] for k, v in walk.items()}))
    np.testing.assert_array_equal(data.views["f"][:][:, 0], np.float32(walk["f_0"]))
    assert len(load(table("b.csv", load_kg=RAMP / 20, **noise(random), label=SORTED))) == N


def test_a_few_named_people_are_asked_about_but_not_the_names_of_classes(random, table, load, follow):
    who, features, labels = people(random, count=5, each=40)
    assert (
        len(
            set(
                follow(
                    "never saw", table("a.csv", **features, who=[f"w{n}" for n in who], label=labels)
                ).group
            )
        )
        == 5
    )
    who, features, _ = people(random, count=8)
    assert load(table("b.csv", **features, kind=[f"k{n}" for n in who], label=who)).group is None


def test_readings_without_a_time_are_asked_about(random, table, follow):
    table("a.csv", **{k: v.cumsum() for k, v in noise(random).items()}, tick=20 * RAMP, label=SORTED)
    assert follow("they are readings").views["f"].shape == (8, 50, 4)
    assert len(follow("separate samples")) == N
    assert follow("0.02 s", time="tick").views["f"].shape == (8, 50, 4)


def test_the_advice_on_dates_and_restarts_gives_the_right_store(table, follow):
    path = table("a.csv", time=[f"01/02/1970 00:00:0{n}" for n in range(3)], a=[1, 5, 2])
    assert follow("day is first", path).stamp_ns[0] == 31 * 86400 * 10**9
    assert follow("month is first", path).stamp_ns[0] == 86400 * 10**9
    path = table("b.csv", time=np.tile(RAMP[:20], 2) / 10, ax=RAMP[:40], lap=RAMP[:40] // 20)
    assert follow('"lap"', path).sequence.tolist() == ["b:0", "b:0", "b:1", "b:1"]


def test_a_question_is_not_skipped(random, table, load):
    table("a.csv", time=[0, 10, 20], a=1)
    table("b.csv", time=RAMP / 10, a=random.normal(size=N))
    with pytest.raises(AmbiguousError, match="unit open"):
        load(skip_bad=True)


def test_tables_and_bags_leave_out_the_same_fields(random, table, bag, load):
    names = [
        "force",
        "yaw_rate",
        "dew_point",
        "acc_mag",
        "heading",
        "latitude",
        "mag_x",
        "position_x",
        "packet",
    ]
    values = np.column_stack([random.normal(size=(30, len(names) - 1)), RAMP[:30]])
    path = table("a.csv", time=RAMP[:30] / 10, **dict(zip(names, values.T, strict=True)))
    with bag("b.bag") as messages:
        messages.define("acme/msg/All", "\n".join(f"float64 {name}" for name in names))
        for step, row in enumerate(values):
            messages.add("/all", 10**18 + step * 10**8, "acme/All", *row)
    for source in (path, messages.path):
        assert used(load(source)) == set(names[:4])
        assert used(load(source, keep=["heading", "packet"])) == {*names[:5], "packet"}
