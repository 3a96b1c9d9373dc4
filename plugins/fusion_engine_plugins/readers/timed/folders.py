"""Reads a recording's label, person and split off its path."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

from fusion_engine.basics.errors import AmbiguousError, listed
from fusion_engine.data.dataset import TRAIN
from fusion_engine.data.sources import SPLIT_WORDS
from fusion_engine_plugins.readers.timed.layout import SPLITS, bare
from fusion_engine_plugins.readers.timed.streams import (
    Bundle,
    key,
    words,
)
from fusion_engine_plugins.readers.timed.table_text import SHEET

# As a word of its own, or at the end of one, as in datatraining.
_SPLIT_IN_NAME = re.compile(rf"(?:^|_)({'|'.join(SPLITS)})_?\d*(?=_|$)|({'|'.join(SPLIT_WORDS)})\d*$")
_PERSON = re.compile(r"(s|p|u|sub|subj|subject|user|person|participant|patient|site|robot)_?\d+")
_NO_LABEL = re.compile(
    r"(r|run|rec|recording|trial|session|take|seq|sequence|day|exp|experiment|episode|drive|log|rosbag2)"
    r"_?\d[\d_]*|\d{4}_?\d\d_?\d\d[\d_t]*|data|raw|csvs?|tsv|parquet|tables?|(ros)?bags?|ros[12]?|mcap"
)


def read_folders(
    bundles: list[Bundle], root: Path, label: str | None, own_labels: dict[str, set[str]] | None
) -> list[Bundle]:
    """Return the bundles with the split, person and label that their folders name.

    own_labels: each bundle's, where the files hold them. Folders that each hold several are then people.
    """
    found, candidates = [], []
    named_splits = _splits_in_names([bundle.name for bundle in bundles])
    for bundle in bundles:
        file = next(iter(bundle.files.values()))
        folders = [f for f in file.parent.relative_to(root).parts if key(f) not in bundle.files]
        folders = folders[: len(folders) - (file.suffix == SHEET)]
        names = [*folders, *words(PurePosixPath(bundle.name).name)]
        split = next((name for name in [*folders, *names[-1:]] if key(name) in SPLIT_WORDS), None)
        split = split or named_splits.get(bundle.name)
        group = next((name for name in names if _PERSON.fullmatch(key(name))), None)
        found.append(replace(bundle, split=split, group=group))
        candidates.append([f for f in folders if f not in (split, group) and not _NO_LABEL.fullmatch(key(f))])
    if not any(SPLITS.get(key(bundle.split or "")) == TRAIN for bundle in found):
        found = [replace(bundle, split=None) for bundle in found]
    if len({bundle.group for bundle in found}) < 2:
        found = [replace(bundle, group=None) for bundle in found]
    if label == "folder":
        return [
            replace(bundle, label=folders[-1] if folders else next(iter(bundle.files.values())).parent.name)
            for bundle, folders in zip(found, candidates, strict=True)
        ]
    levels = [[*level] for level in zip(*([*c, *[None] * 8] for c in candidates), strict=False)]
    levels = [level for level in levels if len(set(level) - {None}) > 1]
    if len(levels) > 1:
        levels = [level for level in levels if len(set(level)) < len(level)] or levels[:1]
    if own_labels and levels and not any(bundle.group for bundle in found):
        return _as_groups(found, levels[0], own_labels)
    if own_labels is not None or label is not None or not levels:
        return found
    if len(levels) > 1:
        choices: dict[str, dict[str, str]] = {}
        for level in levels:
            pattern = _pattern_for(bundles[0], root, level[0], [other[0] for other in levels])
            choices[f"if the classes are {listed(sorted(set(map(str, level))), 3)}"] = {"files": pattern}
        either = " or ".join(listed(sorted(set(map(str, level))), 3) for level in levels)
        raise AmbiguousError(
            f"The classes under {root} may be {either}.", choices | {"if there are none": {"label": "none"}}
        )
    return [replace(bundle, label=name) for bundle, name in zip(found, levels[0], strict=True)]


def _splits_in_names(names: list[str]) -> dict[str, str]:
    """Return the split of names that differ only in it. A test_01 without a train_01 is no test set."""
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        plain = key(PurePosixPath(name).name)
        if found := _SPLIT_IN_NAME.search(plain):
            families[plain[: found.start()] + plain[found.end() :]][name] = found[1] or found[2]
    whole = (family for family in families.values() if {SPLITS[word] for word in family.values()} > {TRAIN})
    return {name: word for family in whole for name, word in family.items()}


def _pattern_for(bundle: Bundle, root: Path, label: str | None, levels: list[str | None]) -> str:
    """Return the option `files` under which the bundle has this label, and another level is its group."""
    sensor, file = next(iter(bundle.files.items()))
    group = next((level for level in levels if level != label), None)
    fields = {label: "{label}", group: "{group}"}
    *folders, name = bare(file, root).parts
    pieces = [fields.get(folder, "{split}" if key(folder) in SPLIT_WORDS else "*") for folder in folders]
    if key(name) == sensor:
        return "/".join([*pieces, "{sensor}"])
    around = (
        re.fullmatch(rf"(.*[\W_])?{re.escape(sensor)}([\W_].*)?", name, re.IGNORECASE) if sensor else None
    )
    if not around:
        return "/".join([*pieces, "*"])
    before, after = (f"*{around[1][-1]}" if around[1] else ""), (f"{around[2][0]}*" if around[2] else "")
    return "/".join([*pieces, before + "{sensor}" + after])


def _as_groups(bundles: list[Bundle], folders: list[str | None], labels: dict[str, set[str]]) -> list[Bundle]:
    held: dict[str | None, set[str]] = defaultdict(set)
    for bundle, folder in zip(bundles, folders, strict=True):
        held[folder] |= labels.get(bundle.name, set())
    if min(map(len, held.values())) < 2:
        return bundles
    return [replace(bundle, group=folder) for bundle, folder in zip(bundles, folders, strict=True)]
