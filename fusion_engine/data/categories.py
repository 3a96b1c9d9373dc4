"""Tells a column of categories from ids, free text and the label in other words. Readers and `fit` ask here.

A view holds each category as its code. Its `origin["categories"]` has for each column None if that holds
numbers, and otherwise the names of its commonest categories.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from scipy import sparse

from fusion_engine.basics.categories import category_code, plain_text
from fusion_engine.data.roles import label_copies

MOST_CATEGORIES = 1024
_LONGEST_NAME_WORDS, _NAMES_IN_A_LOOK, _FEW_NUMBERS = 6, 50, 10
_PERSON = (
    "(subject|participant|person|user|patient|passenger|customer|client|student|employee|operator|driver|"
    "author|owner|annotator)"
)
_NAMED_FOR_PEOPLE = re.compile(
    rf"(({_PERSON}|first|last|full|given|family|middle|sur|nick)_?)?name|{_PERSON}(_?(id|code))?|e_?mail"
)
_NAMED_FOR_PROSE = re.compile(r"(\w+_)?(comment|note|remark|description|message|annotation)s?")
_NAMED_FOR_LABELS = re.compile(r"label|class|target|activity|terrain|category|truth|(^|_)gt($|_)")
_TIME = re.compile(r"\d\d?:\d\d(?![\d ]*[a-z]{3})|\d{1,4}([/.\-])\d\d?\1\d{1,4}|^(19|20)\d\d-[01]\d$")
_FILE = re.compile(r"\w\.(jpe?g|png|bmp|tiff?|gif|webp|p[gpbn]m|wav|flac|ogg|mp3|csv|txt|bag|np[yz])$|://")


def _words(text: object) -> list[str]:
    return re.findall(r"[^\W_]+", plain_text(text))


def commonest(counts: Counter[str]) -> list[str]:
    """Return the names of the commonest categories among cells that came so often."""
    names = Counter[str]()
    for cell, count in counts.most_common(2 * MOST_CATEGORIES):
        names[plain_text(cell)] += count
    del names[""]
    return sorted(name for name, _ in names.most_common(MOST_CATEGORIES))


def holds_text(words: Collection[int], filled: int, numbers: np.ndarray) -> bool:
    """Whether a column is text, and not numbers with faults. words: how often each one comes, of `filled`."""
    # Many different words make codes of it, such as tickets.
    if sum(words) > filled / (10 if len(words) >= 10 else 2):
        return True
    # A scale may end in a word, as 0, 1, 2, 3+ does.
    if not words or min(words) < max(3, filled / 50):
        return False
    levels = np.unique(numbers[np.isfinite(numbers)])
    return len(levels) <= _FEW_NUMBERS and not (levels % 1).any()


def why_no_category(heading: str, names: Sequence[str], codes: np.ndarray) -> str | None:
    """Return what a column of text holds, if not categories. names: some of its texts. codes: all cells."""
    heading, some = "_".join(_words(heading)), names[:: len(names) // _NAMES_IN_A_LOOK + 1]
    codes = codes[np.isfinite(codes)]

    def most(marks: list[bool]) -> bool:
        return 2 * sum(marks) > len(marks)

    if _NAMED_FOR_PEOPLE.fullmatch(heading):
        return "people's names"
    if most([bool(_TIME.search(name)) for name in some]):
        return "dates or times"
    if most([bool(_FILE.search(name)) for name in some]):
        return "names of files"
    if _NAMED_FOR_PROSE.fullmatch(heading) or most([name.count(" ") >= _LONGEST_NAME_WORDS for name in some]):
        return "free text"
    return "ids or free text" if 2 * len(np.unique(codes)) > max(len(codes), 2) else None


def spells_label(
    heading: str, names: Sequence[str], codes: np.ndarray, targets: np.ndarray, classes: np.ndarray
) -> bool:
    """Whether categories are the classes: renamed, quoted, or under a label's heading made finer or coarser.

    Any other column that decides the class is merely a good feature.
    """
    if label_copies({heading: codes}, targets):
        return True
    known = np.isfinite(codes) & (targets >= 0)
    levels, level_of = np.unique(codes[known], return_inverse=True)
    if len(levels) < 2:
        return False
    counts = sparse.coo_array((np.ones(len(level_of)), (level_of, targets[known]))).tocsr().tocoo()
    is_nested = counts.nnz == max(len(levels), len(np.unique(counts.col)))
    if is_nested and _NAMED_FOR_LABELS.search("_".join(_words(heading))):
        return True
    said = {category_code(name): set(_words(name)) for name in names}
    labels = [{word for word in _words(label) if not word.isdecimal()} for label in classes.tolist()]
    quoted = [
        bool(labels[target]) and labels[target] <= said.get(level, set())
        for level, target in zip(levels[counts.row].tolist(), counts.col, strict=True)
    ]
    is_telling = len(set(map(frozenset, labels))) == len(labels) and counts.data @ quoted > 0
    agreeing, rows = (np.bincount(counts.col, counts.data * part) for part in (quoted, 1))
    return bool(is_telling and (agreeing >= 0.9 * rows).all())


def names_units(codes: np.ndarray, units: np.ndarray) -> bool:
    """Whether each of several groups or recordings has a category of its own, and no other."""
    known = np.isfinite(codes)
    levels, owners = (np.unique_inverse(column[known])[1] for column in (codes, units))
    pairs = len(np.unique(levels * len(units) + owners))
    return pairs > 2 and pairs == levels.max() + 1 == owners.max() + 1
