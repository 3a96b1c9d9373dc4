import json

import numpy as np
import pandas as pd
import pytest

from fusion_engine.basics.categories import coded
from fusion_engine.basics.errors import DataError
from fusion_engine.cli import main
from fusion_engine.components.importing import import_data
from tests.plugins.readers.timed.conftest import Bag

ROWS = 120
RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.choice(["red", "green", "blue", "grey"], ROWS)
LABEL = np.where(np.isin(COLOUR, ["red", "grey"]), "good", "bad")
SIZES = {"width": RANDOM.normal(size=ROWS).round(3), "height": RANDOM.normal(size=ROWS).round(3)}


def left_out(data):
    reasons = data.info["account"]["column"]["left_out"].items()
    return {name: reason.partition(";")[0] for reason, entry in reasons for name in entry["names"]}


def test_categories_join_the_other_columns_and_leaks_stay_out(table, load):
    table(
        "parts.csv",
        label=LABEL,
        colour=COLOUR,
        doors=RANDOM.choice(["2", "4", "5more"], ROWS),
        category=RANDOM.choice(["a", "b"], ROWS),
        verdict=np.where(LABEL == "good", "ok", "Reject"),
        ticket=[f"t{row}" for row in range(ROWS)],
        operator=RANDOM.choice(["a", "b"], ROWS),
        unit="mm",
        **SIZES,
    )
    data = load()
    view = data.views["values"]
    assert view.spec.channels == ("height", "width", "category", "colour", "doors")
    assert view.spec.categories == {2: ["a", "b"], 3: sorted(set(COLOUR)), 4: ["2", "4", "5more"]}
    np.testing.assert_array_equal(view[:, 3], coded(COLOUR))
    assert left_out(data) == {
        "verdict": "the label in another spelling",
        "ticket": "ids or free text",
        "operator": "people's names",
        "unit": "the same in every row",
    }
    assert "operator" in load(keep="operator").views["values"].spec.channels
    assert load(categories="none").views["values"].spec.channels == ("height", "width")


@pytest.mark.parametrize("form", ["{} mm", "{}mm", "{}\N{NO-BREAK SPACE}°C", "{} m/s²"])
@pytest.mark.parametrize("mark", [".", ","])
def test_numbers_with_their_unit_are_read_as_without_it(form, mark, table, load):
    width = SIZES["width"].round(1)
    typed = [form.format(str(number).replace(".", mark)) for number in width]
    width[7], typed[7] = np.nan, "n/a"
    columns = {"height": SIZES["height"], "verdict": LABEL}
    pd.DataFrame({"width": typed, **columns}).to_csv(path := table("a.csv", ""), sep=";", index=False)
    data, clean = load(path), load(table("b.csv", width=width, **columns))
    assert data.labels.tolist() == LABEL.tolist()
    assert data.views["values"].spec.channels == clean.views["values"].spec.channels
    np.testing.assert_array_equal(data.views["values"][:], clean.views["values"][:])


@pytest.mark.parametrize(
    "cells", [["12A", "14A"], ["5 mm", "5 cm"], ["1,200 g", "900 g"], ["2.5 l", "none left"]]
)
def test_codes_and_mixed_units_stay_categories(cells, table, load):
    sizes = RANDOM.choice(cells, ROWS)
    pd.DataFrame({"size": sizes, "label": LABEL, **SIZES}).to_csv(path := table("a.csv", ""), index=False)
    np.testing.assert_array_equal(load(path).views["values"][:, 2], coded(sizes))


def test_sizes_may_be_the_classes_or_be_called_categories(table, load):
    bolts = np.where(LABEL == "good", "6 mm", "8 mm")
    assert load(table("a.csv", bolt=bolts, **SIZES)).labels.tolist() == bolts.tolist()
    source = table("b.csv", bolt=RANDOM.permutation(bolts), label=LABEL, **SIZES)
    assert load(source, categories="bolt").views["values"].spec.categories == {2: ["6 mm", "8 mm"]}


def test_tables_must_agree_on_a_unit(table, load):
    def write(name, unit):
        table(name, label=LABEL, width=[f"{number:.2f} {unit}" for number in RANDOM.normal(size=ROWS)])

    write("a.csv", "mm")
    write("b.csv", "mm")
    assert len(load().labels) == 2 * ROWS
    write("b.csv", "cm")
    with pytest.raises(DataError, match='"width" is in cm, but in mm'):
        load()


def test_a_run_reads_one_new_row_as_it_read_its_own(table, tmp_path, capsys):
    widths = [f"{number:.1f}mm" for number in 50 + np.where(LABEL == "good", 9, -9) + SIZES["width"]]
    source = table("a.csv", label=LABEL, width=widths, height=SIZES["height"])
    (tmp_path / "p.yaml").write_text("version: 1\nlearner: trees\nfolds: 1\n")
    assert main(["run", str(tmp_path / "p.yaml"), "--data", str(source), "--out", str(tmp_path / "run")]) == 0
    new, out = table("b.csv", "width,height\n59mm,0.1\n41mm,0.2\n"), tmp_path / "answers.csv"
    assert main(["predict", str(tmp_path / "run"), str(new), "--out", str(out)]) == 0
    assert pd.read_csv(out).label.tolist() == ["good", "bad"]
    assert main(["predict", str(tmp_path / "run"), str(table("c.csv", "width,height\n5.9cm,0.1\n"))]) != 0
    assert '"width" is in cm, but in mm' in capsys.readouterr().err


def test_numbers_may_be_called_categories_and_a_table_may_be_all_text(table, load):
    source = table("a.csv", label=LABEL, colour=COLOUR, line=RANDOM.choice([10, 70], ROWS))
    assert load(source, categories="line").views["categories"].spec.categories[1] == ["10", "70"]
    source = table("b.csv", label=LABEL, colour=COLOUR, finish=RANDOM.choice(["matt", "gloss"], ROWS))
    assert load(source).views["categories"].shape == (ROWS, 2)


@pytest.mark.parametrize("doors", [["two", "four"], ["2", "4", "5more"]])
def test_a_row_of_categories_is_no_header(table, load, doors):
    rows = zip(COLOUR, np.resize(doors, ROWS), LABEL, strict=True)
    data = load(table("cars.data", "\n".join(map(",".join, rows))), label="3")
    assert data.labels.tolist() == LABEL.tolist()


def test_a_table_of_categories_pairs_with_one_of_numbers(table, load):
    ids = np.array([f"p{row}" for row in range(ROWS)])
    table("sizes.csv", id=ids, label=LABEL, **SIZES)
    table("looks.csv", id=ids[::-1], colour=COLOUR[::-1], finish=RANDOM.choice(["matt", "gloss"], ROWS))
    data = load()
    order = [int(name[1:]) for name in data.ids]
    np.testing.assert_array_equal(data.views["looks_categories"][:, 0], coded(COLOUR[order]))


def test_events_and_legends_are_no_sensors(table, load, folder):
    marks = np.where(np.arange(ROWS) % 20, "", "beep")
    marks[::40] = "stop"
    log = table("log/imu.csv", time=np.arange(ROWS) / 10, event=marks, **SIZES)
    table("log/marks.csv", time=np.arange(6), what=["on", "off"] * 3)
    assert left_out(data := load(log.parent)) == dict.fromkeys(["event", "what"], "marks a few events")
    assert list(data.views) == ["imu"]
    table("rows/parts.csv", label=LABEL, **SIZES)
    table("rows/legend.csv", column=[f"c{n}" for n in range(20)], kind=["text", "number"] * 10, unit="mm")
    assert list(load(folder / "rows").views) == ["values"]


def test_a_run_reads_any_later_file_by_its_own_categories(table, load, tmp_path):
    source, run = table("parts.csv", label=LABEL, colour=COLOUR, **SIZES), str(tmp_path / "run")
    (tmp_path / "p.yaml").write_text("version: 1\nlearner: {name: kernel, steps: 0}\nfolds: 2\n")
    assert main(["run", str(tmp_path / "p.yaml"), "--data", str(source), "--out", run]) == 0
    # Too few rows to show categories, and the only column of text, which is otherwise the label.
    later = table("later.csv", colour=["GREY ", "mauve", "blue", "blue", "Red", "red"], height=0, width=0)
    assert main(["predict", run, str(later), "--out", str(tmp_path / "answers.csv")]) == 0
    answers = pd.read_csv(tmp_path / "answers.csv")
    assert answers.label.drop(1).tolist() == ["good", "bad", "bad", "good", "good"]
    assert answers.uncertainty.idxmax() == 1
    views = {"values": load(source).views["values"].spec.origin["mapping"]}
    with pytest.raises(DataError, match='"width" holds text'):
        load(table("wrong.csv", colour=COLOUR, height=0, width="wide"), views=views)


def test_a_logged_state_is_a_series_and_live_equals_batch(table, folder, tmp_path):
    random, time = np.random.default_rng(0), np.arange(60) / 10
    for ground, gears in {"flat": ["drive", "eco"], "hill": ["low", "Low ", "crawl"]}.items():
        for run in range(4):
            table(f"logs/{ground}/{run}.csv", time=time, gear=np.repeat(random.choice(gears, 10), 6))
    later = str(
        table("later.csv", time=time, gear=np.repeat(["sport", "low", "", "LOW", "eco"], [10, 14, 1, 15, 20]))
    )
    (tmp_path / "p.yaml").write_text(
        "version: 1\nfolds: 1\nencoders: {series: identity}\nnovelty: false\nfilter: null\n"
    )
    run, export, batch, live = (str(tmp_path / name) for name in ("run", "export", "batch.csv", "live.csv"))
    assert main(["run", str(tmp_path / "p.yaml"), "--data", str(folder / "logs"), "--out", run]) == 0
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]["accuracy"] > 0.9
    assert main(["export", run, export]) == 0
    assert (
        main(["predict", run, later, "--out", batch]) == main(["replay", export, later, "--out", live]) == 0
    )
    np.testing.assert_allclose(
        *(pd.read_csv(f).filter(like="probability_") for f in (batch, live)), atol=1e-3
    )


def test_digits_joined_by_an_underscore_are_no_number(table, load):
    table("parts.csv", label=LABEL, bay=RANDOM.choice(["1_12", "11_2"], ROWS), **SIZES)
    assert load().views["values"].spec.categories == {2: ["11_2", "1_12"]}


def test_text_that_was_left_out_is_not_the_label_of_a_later_table(table, load):
    table("parts.csv", label=LABEL, operator=COLOUR, **SIZES)
    reader = load().info["reader"]
    table("parts.csv", operator=COLOUR, **SIZES)
    assert load(**reader).labels is None


def test_a_topic_of_text_is_a_view_of_categories_when_it_is_asked_for(tmp_path):
    with Bag(tmp_path / "run.bag") as bag:
        for step, gait in enumerate(COLOUR[:20].tolist()):
            bag.add("/gait", 10**18 + step * 10**8, "std_msgs/String", gait)
            bag.add("/amps", 10**18 + step * 10**8, "std_msgs/Float32", SIZES["width"][step])

    def views(**options):
        return import_data(tmp_path / "run.bag", tmp_path / "out.zarr", options, overwrite=True).views

    assert list(views()) == ["amps"]
    for options in ({"keep": "gait"}, {"views": {"gait": "/gait"}}):
        view = views(**options)["gait"]
        np.testing.assert_array_equal(view[:].ravel(), coded(COLOUR[:20]))
        assert (view.spec.origin["fields"], view.spec.categories) == (["data"], {0: sorted(set(COLOUR))})


@pytest.mark.parametrize("cell", ["#DIV/0!", "inf", "-"])
def test_a_first_row_without_its_only_number_is_no_row_of_units(table, load, cell):
    table("parts.csv", label=LABEL, colour=COLOUR, width=[cell, *SIZES["width"][1:].tolist()])
    assert load().labels.tolist() == LABEL.tolist()
