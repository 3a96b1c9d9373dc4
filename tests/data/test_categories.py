import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import OneHotEncoder

from fusion_engine.basics.categories import Indicators, category_code, coded
from fusion_engine.data.categories import spells_label, why_no_category


def test_codes_never_change():
    checksum = zlib.crc32(b"wet snow")
    assert category_code("wet snow") == (2**23 + checksum % 2**23) * 2 ** (checksum // 2**27)


@pytest.mark.parametrize(
    "spellings",
    [
        ["wet snow", " Wet  SNOW. ", "wet\xa0snow", b"wet snow"],
        ["3", "3.0", 3, np.float32(3), " 03"],
        ["TRUE", True, np.True_, 1],
        ["é", "e\u0301", "É"],
        ["100000001", 100000001, 100000001.0],
    ],
)
def test_spellings_of_one_category_share_a_code(spellings):
    assert len(set(map(category_code, spellings))) == 1


@given(st.one_of(st.text(), st.integers(), st.floats()))
def test_a_code_is_a_float32_that_stands_for_itself(cell):
    code = category_code(cell)
    np.testing.assert_array_equal(
        [np.float32(code), category_code(code), category_code(np.float32(code))], code
    )


def test_many_categories_keep_apart():
    names = [f"{stem}{number}" for stem in ("site_", "Z", "10000") for number in range(1000, 1400)]
    assert len(set(map(category_code, names))) == len(names)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(-9, 9), st.sampled_from("xy")), min_size=1))
def test_indicators_are_scikit_learns(rows):
    cells = np.array(rows, object)
    wide = Indicators([["a", "b", "c"], None, ["x", "y"]])(coded(cells))
    hot = OneHotEncoder(categories=[list("abc"), list("xy")], sparse_output=False).fit_transform(
        cells[:, ::2]
    )
    np.testing.assert_allclose(wide, np.insert(hot, 3, cells[:, 1].astype(np.float32), axis=1))


def test_blank_and_unknown_cells_have_a_level_or_are_gaps():
    cells = coded(np.array([["a"] * 3, ["new"] * 3, [None] * 3], object))
    gap = np.nan
    np.testing.assert_array_equal(
        Indicators([["a"], ["a", ""], ["a", None]])(cells),
        [[1, 1, 0, 1, 0], [gap, gap, gap, 0, 1], [gap, 0, 1, gap, gap]],
    )


@pytest.mark.parametrize(
    ("heading", "names", "reason"),
    [
        ("colour", ["red", "dark green"], None),
        ("ratio", ["1:2", "1:4"], None),
        ("City name", ["oslo", "new york"], None),
        ("First Name", ["ann", "bob"], "people's names"),
        ("when", ["2024-01-02", "2024-01-03"], "dates or times"),
        ("shot", ["a/1.png", "a/2.png"], "names of files"),
        ("said", ["it slipped on the way up the hill", "nothing of note was seen on this run"], "free text"),
        ("ticket", [f"t{number}" for number in range(30)], "ids or free text"),
    ],
)
def test_what_a_column_of_text_holds(heading, names, reason):
    assert why_no_category(heading, names, coded(np.resize(np.array(names, object), 40))) == reason


@pytest.mark.parametrize(
    ("heading", "names", "is_copy"),
    [
        ("code", ["w", "r", "w", "r"], True),
        ("trial", ["walk_slow", "run_1", "walk_fast", "run_2"], True),
        ("Sub class", ["a", "b", "c", "d"], True),
        ("shoe", ["a", "b", "c", "d"], False),
        ("terrain", ["a", "a", "b", "b"], False),
    ],
)
def test_a_copy_of_the_label_is_told_from_a_good_feature(heading, names, is_copy):
    codes, targets = coded(np.resize(np.array(names, object), 40)), np.arange(40) % 2
    assert spells_label(heading, names, codes, targets, np.array(["Walk", "Run"])) == is_copy
