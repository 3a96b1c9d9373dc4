"""Tables of many columns."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine_plugins.readers.timed import cells, grid, grouping, table_text


def text_of(names, values, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [names, *values.tolist()])


def numbers(width):
    return np.random.default_rng(0).normal(size=(12, width)).round(3)


@pytest.mark.parametrize(("stems", "views"), [(4, 4), (5, 1)])
def test_more_stems_than_a_rig_has_sensors_are_one_view(stems, views, table, load, monkeypatch):
    monkeypatch.setattr(grouping, "MOST_VIEWS", 4)
    table("a.csv", text_of([f"s{k // 2}_{k % 2}" for k in range(2 * stems)], values := numbers(2 * stems)))
    store = load()
    assert len(store.views) == views
    np.testing.assert_allclose(np.hstack(list(store.views.values())), values, 1e-6)


def test_many_unrelated_columns_with_gaps_are_one_view(table, load):
    values = np.where(np.arange(200) % 12 == np.arange(12)[:, None], np.nan, numbers(200))
    table("a.csv", text_of([f"{chr(97 + k // 26)}{chr(97 + k % 26)}q" for k in range(200)], values))
    (view,) = load().views.values()
    np.testing.assert_allclose(view[:], values, 1e-6)


@pytest.mark.parametrize("names", [range(2000), range(400, 2400), [*range(1, 1999), "note", 7000]])
def test_a_wide_header_of_numbers_is_found(names, table, load):
    table("a.csv", text_of(names, (numbers(2000) > 0) * 1.5))
    assert len(load()) == 12


def test_among_many_counts_people_are_looked_for_only_at_the_edges(table, load):
    random = np.random.default_rng(0)
    person = random.permutation(120) % 15
    habits = random.integers(40, size=(15, 300))[person] + random.integers(3, size=(120, 300))
    names, labels = [f"f_{k}" for k in range(301)] + ["label"], random.permutation(15)[person, None] % 2
    noise = random.integers(9, size=(120, 300))
    table("a.csv", text_of(names, np.hstack([np.insert(noise, 150, person, 1), labels])))
    assert load().views["f"].shape == (120, 301)
    table("a.csv", text_of(names, np.hstack([person[:, None], habits + 0.5, labels])))
    with pytest.raises(AmbiguousError, match="f_0"):
        load()


def test_a_few_long_lines_show_the_title_header_and_total(table, load, monkeypatch):
    values = np.random.default_rng(0).random((60, 30)).round(3)
    body = text_of([f"f_{k}" for k in range(30)], np.vstack([values, values.sum(0)]))
    table("a.csv", f"A title\n{body}")
    monkeypatch.setattr(grid, "_LETTERS_IN_A_LOOK", 100)
    monkeypatch.setattr(table_text, "_BYTES_AT_ONCE", 400)
    np.testing.assert_allclose(load().views["f"][:], values, 1e-6)


def test_a_plain_text_of_lines_longer_than_a_look_is_a_table(table, load, monkeypatch):
    monkeypatch.setattr("fusion_engine_plugins.readers.timed.finding._BYTES_IN_A_LOOK", 100)
    table("a.txt", text_of([f"f_{k}" for k in range(40)], numbers(40), " "))
    assert load().views["f"].shape == (12, 40)


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_too_many_columns_are_refused_before_the_rest_is_read(separator, table, load, monkeypatch):
    monkeypatch.setattr(grid, "MOST_COLUMNS", 50)
    monkeypatch.setattr(table_text, "_BYTES_AT_ONCE", 200)
    good = text_of([f"f_{k}" for k in range(51)], np.tile(numbers(51), (100, 1)), separator)
    with pytest.raises(DataError, match="51 columns, and a table may have 50"):
        load(table("a.csv", good + "\0 not text\n"))


def test_too_many_columns_of_parquet_are_refused(folder, load, monkeypatch):
    monkeypatch.setattr(cells, "MOST_PARQUET_COLUMNS", 2)
    duckdb.sql("SELECT 1.5 AS a, [2.5, 1] AS b, 'x' AS c").write_parquet(str(folder / "a.parquet"))
    with pytest.raises(DataError, match="3 columns, and a Parquet table may have 2"):
        load()


def test_an_endless_line_is_refused(table, load, monkeypatch):
    monkeypatch.setattr(table_text, "MOST_LETTERS_IN_A_LINE", 1000)
    monkeypatch.setattr(table_text, "_BYTES_AT_ONCE", 200)
    with pytest.raises(DataError, match="a line of over 1,000 characters"):
        load(table("a.csv", "1.5," * 1000))


def test_parquet_is_read_a_few_columns_at_a_time(folder, load, monkeypatch):
    monkeypatch.setattr(cells, "_COLUMNS_IN_A_QUERY", 4)
    monkeypatch.setattr(cells, "_WIDE", 2)
    values = numbers(10)
    values[3, :5], values[7] = np.nan, np.nan
    frame = pd.DataFrame(values, columns=[f"f_{k}" for k in range(10)])
    frame.insert(2, "nested", [None if row == 7 else {"a": [1], "b": {"c": 2}} for row in range(12)])
    duckdb.from_df(frame).write_parquet(str(folder / "a.parquet"))
    np.testing.assert_allclose(load().views["f"][:], np.delete(values, 7, 0), 1e-6)
