"""What the names in people's files say about splits and labels."""

import re
from collections.abc import Iterable

from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine.data.sources import SPLIT_WORDS

LABEL_NAME = re.compile(r"(.*\.)?(y|gt|gnd|(ground_?)?truth|(true_?|class_?)?labels?|class|targets?)", re.I)
_SHORT_WORDS = {"tr": TRAIN, "te": TEST, "ts": TEST}
_WORD = "|".join(SPLIT_WORDS)
_SPLIT_IN_NAME = re.compile(rf"_?({_WORD})(?=\d*$)|(?<![^.])({_WORD})_?|(?:_|(?<=^[xy]))(tr|te|ts)$", re.I)


def without_split(name: str) -> tuple[str, int | None]:
    """Return a variable's name without the word for its split, and that split: x1_train is (x1, TRAIN)."""
    if not (found := _SPLIT_IN_NAME.search(name)):
        return name, None
    word = next(filter(None, found.groups())).lower()
    return name[: found.start()] + name[found.end() :], (SPLIT_WORDS | _SHORT_WORDS)[word]


def by_split(keys: Iterable[str]) -> dict[int | None, dict[str, str]]:
    """Return, for each split that these variables name, its variables by their names without it."""
    splits: dict[int, dict[str, str]] = {}
    for key in keys:
        name, split = without_split(key)
        if split is not None:
            splits.setdefault(split, {})[name] = key
    return dict(sorted(splits.items()))
