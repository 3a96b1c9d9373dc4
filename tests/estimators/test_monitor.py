import csv
import html
import json
import re

import numpy as np
import pytest

import fusion_engine as fe
from fusion_engine.basics.baseline import Baseline
from fusion_engine.basics.monitor import Monitor
from fusion_engine.cli import main

ROWS, ONSET = 160, 80
FAULTS = {
    "level": ("dials", lambda x: x + np.array([0, 0, 3.5, 0])),
    "spread": ("shake", lambda x: x * [1, 2.5]),
    "spectrum": ("shake", lambda x: (x + np.roll(x, 1, 1) + np.roll(x, 2, 1)) / 3**0.5),
    "stuck": ("shake", lambda x: 0 * x),
}


def recorded(count, seed, fault=None, classes=3):
    """Generated recordings, in the last of which a fault begins halfway."""
    random, rows = np.random.default_rng(seed), np.arange(count * ROWS)
    y = rows // 10 % classes
    views = {
        "dials": random.normal(4 * np.eye(4)[y] * [1, 1, 0, 1]),
        "shake": random.normal(2 * y[:, None, None], 1, (len(rows), 24, 2)),
    }
    if fault:
        name, spoil = FAULTS[fault]
        views[name][ONSET - ROWS :] = spoil(views[name][ONSET - ROWS :])
    return views, y, {"sequence": np.char.add("<run>", (rows // ROWS).astype(str)), "stamp": rows % ROWS / 2}


@pytest.fixture(scope="module")
def model():
    views, y, when = recorded(5, 0)
    return fe.FusionClassifier(learner="kernel", filter=None, random_state=0).fit(views, y, **when)


@pytest.mark.parametrize("fault", FAULTS)
def test_it_says_which_recording_and_sensor_changed_since_when_and_how(model, fault):
    views, _, when = recorded(3, 1, fault)
    shuffled = np.random.default_rng(0).permutation(3 * ROWS)
    health = model.monitor(
        *[{name: x[shuffled] for name, x in views.items()}], **{k: x[shuffled] for k, x in when.items()}
    )
    assert health.changed.tolist() == [False, False, True]
    assert {name: x.tolist() for name, x in health.views.items() if x.any()} == {
        FAULTS[fault][0]: [False, False, True]
    }
    (change,) = (change for change in health.changes[2] if change.way == fault)
    assert abs(shuffled[change.since_row] - 2 * ROWS - ONSET) <= 5
    assert (change.since_ns / 1e9, change.until_row) == (when["stamp"][shuffled[change.since_row]], None)
    assert change.channel == {"level": "2", "spread": "1", "stuck": None}.get(fault, change.channel)
    assert (change.size < 0) == (fault == "spectrum")
    picked = shuffled[health.to_label]
    assert len(set(picked)) == 30
    assert np.mean(picked >= 2 * ROWS + ONSET) > 0.5


def test_another_mix_of_classes_a_lost_view_and_a_wild_row_are_no_change(model):
    views, y, _ = recorded(6, 2)
    views["dials"][[0, 400]] *= 1000
    assert not model.monitor(views, groups=y).changed.any()
    health = model.monitor({"shake": views["shake"]}, to_label=0)
    assert (health.groups.tolist(), health.changed.tolist(), len(health.to_label)) == (["all"], [False], 0)
    assert not model.monitor({name: x[:1] * np.nan for name, x in views.items()}).changed.any()
    with pytest.raises(fe.FusionError, match="to_label"):
        model.monitor(views, to_label=-1)


def test_sensors_that_each_look_familiar_but_disagree_blame_no_one(model):
    views = recorded(1, 3)[0]
    health = model.monitor({**views, "dials": np.roll(views["dials"], 10, 0)})
    assert [(change.view, change.way) for change in health.changes[0]] == [(None, "novelty")]


def test_a_sensor_that_now_looks_like_another_class_is_told_by_the_others():
    def drawn(seed):
        random, y = np.random.default_rng(seed), np.arange(300) // 10 % 2
        return {name: random.normal(9.0 * y[:, None], 1, (300, 2)) for name in "abc"}, y

    model = fe.FusionClassifier(learner="kernel", random_state=0).fit(*drawn(0))
    views, y = drawn(1)
    health = model.monitor({name: x[y == 0] + 9 * (name == "b") for name, x in views.items()})
    assert {change.view for change in health.changes[0] if change.way == "level"} == {"b"}


def test_training_groups_that_differ_much_leave_room_for_a_gross_change():
    random, groups, y = np.random.default_rng(0), np.arange(400) // 100, np.arange(400) % 2
    x = random.normal(np.column_stack([6 * y, 7 * (groups == 0)]))
    model = fe.FusionClassifier(learner="kernel", random_state=0).fit({"a": x}, y, groups=groups)
    health = model.monitor({"a": x[100:] - [0, 100]})
    assert [change.channel for change in health.changes[0] if change.way == "level"] == ["1"]


def test_after_an_update_the_new_normal_is_no_change(model):
    def shifted(seed):
        views, y, _ = recorded(1, seed)
        return {**views, "dials": FAULTS["level"][1](views["dials"])}, y

    views, y = shifted(4)
    health = model.monitor(views)
    updated = model.update({name: x[health.to_label] for name, x in views.items()}, y[health.to_label])
    assert health.changed.all()
    assert updated.monitor(shifted(5)[0]).changes == [[]]
    assert not updated.monitor(recorded(1, 5)[0]).changed.any()


@pytest.mark.parametrize("seed", range(3))
def test_rows_may_come_in_pieces_of_any_size(seed):
    random, baseline = np.random.default_rng(seed), Baseline.plain(1)
    signs = random.normal(6.0 * (np.arange(900) // 150 % 2)[:, None], 1, (900, 3)).astype(np.float32)
    signs[random.random(signs.shape) < 0.1] = np.nan
    whole, pieces, rows = Monitor(baseline, ["a"]), Monitor(baseline, ["a"]), np.arange(900)[:, None]
    cuts = np.split(rows[:, 0], np.unique(random.integers(1, 900, 40)))
    found = np.vstack([pieces.add(signs[part], rows[part]) for part in cuts])
    np.testing.assert_allclose(found, whole.add(signs, rows), atol=1e-4)
    for monitor in (whole, pieces):
        assert [abs(monitor.changes[k].since_row - 750) < 4 for k in range(3)] == [True] * 3
        assert [abs(monitor.earliest[k].since_row - 150) < 4 for k in range(3)] == [True] * 3


def test_the_command_writes_a_page_and_a_list_and_exits_with_3_on_a_change(model, tmp_path, capsys):
    model.save(tmp_path / "run")

    def monitored(fault, *more):
        views, _, when = recorded(2, 6, fault)
        if not (store := tmp_path / f"{fault}.zarr").exists():
            fe.write_store(store, views, **when)
        return main(["monitor", str(tmp_path / "run"), str(store), "--out", str(tmp_path / "out"), *more])

    assert (monitored(None), capsys.readouterr().out.splitlines()[0]) == (0, "Nothing has changed.")
    assert monitored("level") == 2
    assert monitored("level", "--overwrite", "--json") == 3
    summary = json.loads(capsys.readouterr().out)
    assert [recording["views"] for recording in summary["recordings"]] == [[], ["dials"]]
    page, listing = (tmp_path / "out/monitor.html").read_text("utf-8"), tmp_path / "out/to_label.csv"
    assert "the level of channel 2 rose" in page
    assert "<run>" not in page
    lines = list(csv.DictReader(listing.read_text("utf-8").splitlines()))
    assert [(int(line["row"]), line["label"]) for line in lines] == [(row, "") for row in summary["to_label"]]
    listing.write_text(listing.read_text("utf-8").replace(",\n", ",1\n", 1), "utf-8")
    assert monitored("level", "--overwrite") == 2
    assert "has labels in it" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("status", "gain", "headline", "blanks"),
    [
        ("unfamiliar", 1000, "1 of 2 recordings changed, in shake.", 0),
        ("stuck", 0, "1 of 2 recordings changed, in shake.", 4),
        ("missing", np.nan, "No change was found, but readings of shake are missing.", 4),
    ],
)
def test_a_sensor_that_the_answers_leave_out_never_looks_healthy(
    model, tmp_path, capsys, status, gain, headline, blanks
):
    model.save(tmp_path / "run")
    views, _, when = recorded(2, 6)
    views["shake"][ROWS:] *= gain
    fe.write_store(tmp_path / "log.zarr", views, **when)
    main(["monitor", str(tmp_path / "run"), str(tmp_path / "log.zarr"), "--out", str(tmp_path / "out")])
    printed, page = (
        " ".join(capsys.readouterr().out.split()),
        (tmp_path / "out/monitor.html").read_text("utf-8"),
    )
    for text in (printed, html.unescape(page)):
        assert headline in text
        assert f"leave out shake ({status} in 50.0% of the rows, notably in <run>1)" in text
    recordings = json.loads((tmp_path / "out/monitor.json").read_text("utf-8"))["recordings"]
    assert [x["left_out"] for x in recordings] == [{}, {"shake": {"status": status, "share": 1}}]
    assert "Mean novelty" not in page
    (heat_map,) = re.findall(r'<figure class="heat".*?</figure>', page, re.S)
    assert 2 * heat_map.count('<text x="-5"') - heat_map.count("<rect x=") == blanks
    plots = re.findall(r'<figure class="plot">.*?</figure>', page, re.S)
    assert len(plots) == 3 - (status == "missing")
    assert all('class="line"' in plot for plot in plots)
