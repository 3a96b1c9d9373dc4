"""Finds the recordings in folders: which files belong together, and what their paths say."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path, PurePosixPath

from fusion_engine.basics.errors import DataError, SettingsError, unknown
from fusion_engine.data.sources import natural_order
from fusion_engine_plugins.readers.timed.streams import (
    ANY_TABLE,
    CALENDAR_NS,
    Bundle,
    Stream,
    key,
    listed,
    words,
)

SPLITS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}
_FIELDS = ("label", "group", "split", "sensor", "recording")
_SENSOR_WORD = re.compile(
    r"acc(el\w*)?|gyr(o\w*)?|mag(net\w*)?|gravity|linear|orientation|imu|gps|gnss|odom\w*|baro\w*|emg|ecg|eeg|"
    r"phone|watch|wrist|ankle|chest|hip|thigh|waist|wheels?|motors?"
)
_PERSON = re.compile(r"(s|p|u|sub|subj|subject|user|person|participant|patient|site|robot)_?\d+")
_NO_LABEL = re.compile(
    r"(r|run|rec|recording|trial|session|take|seq|sequence|day|exp|experiment|episode|drive|log|rosbag2)"
    r"_?\d[\d_]*|\d{4}_?\d\d_?\d\d[\d_t]*|data|raw|csvs?|tsv|parquet|tables?|(ros)?bags?|ros[12]?|mcap"
)

# Parts a path, without its extension, into the recording and the sensor.
Rule = Callable[[PurePosixPath], tuple[str, str]]


@dataclass(frozen=True)
class Look:
    """What tells whether two tables are sensors of one recording, or two recordings."""

    columns: frozenset[str]
    span: tuple[int, int] | None
    labels: frozenset[str]

    @classmethod
    def at(cls, stream: Stream) -> "Look":
        stamps = stream.stamps_ns
        return cls(
            frozenset(stream.columns.keys() - stream.left_out.keys()),
            None if stamps is None else (int(stamps.min()), int(stamps.max())),
            frozenset(stream.tags.get("label", ())) - {""},
        )


def bundle_files(
    tables: dict[Path, Look | None],
    bags: list[Path],
    root: Path,
    sensors: Collection[str],
    pattern: str | None,
) -> list[Bundle]:
    """Return the recordings. A table without a look is unreadable; `sensors` are names known already."""
    paths = {file: _bare(file, root) for file in [*tables, *bags]}
    if pattern:
        return _by_pattern(paths, bags, pattern)
    bundles = [Bundle(str(paths[bag]), {"": bag}, is_bag=True) for bag in bags]
    if tables:
        grouped = _by_known_sensors(tables, paths, sensors) or _by_best_rule(tables, paths)
        bundles += [Bundle(name, files) for name, files in grouped.items()]
    return _named_apart(sorted(bundles, key=lambda bundle: natural_order(bundle.name)), root)


def common_folder(paths: Sequence[Path], is_recording: Callable[[Path], bool]) -> Path:
    """Return the folder from which the recordings at `paths` are named."""
    return Path(os.path.commonpath([path.parent if is_recording(path) else path for path in paths]))


def _bare(file: Path, root: Path) -> PurePosixPath:
    path = PurePosixPath(file.relative_to(root).as_posix().removesuffix(".gz"))
    return path if file.is_dir() else path.with_suffix("")


def _in_name(pick: Callable[[list[str]], list[int]]) -> Rule:
    def rule(path: PurePosixPath) -> tuple[str, str]:
        parts = re.findall(r"[^\W_]+", path.name)
        picked = pick(parts) if parts else []
        rest = "_".join(part for place, part in enumerate(parts) if place not in picked)
        return str(path.parent / rest), key("_".join(parts[place] for place in picked))

    return rule


def _in_folder(level: int) -> Rule:
    def rule(path: PurePosixPath) -> tuple[str, str]:
        folders = list(path.parent.parts)
        sensor = key(folders.pop(level)) if folders else ""
        return str(PurePosixPath(*folders, path.name)), sensor

    return rule


def _before_number(path: PurePosixPath) -> tuple[str, str]:
    letters = path.name.rstrip("0123456789")
    return str(path.parent / path.name[len(letters) :]), key(letters)


_NAME_RULES = [
    _in_name(lambda parts: [len(parts) - 1]),
    _in_name(lambda parts: [0]),
    _in_name(lambda parts: [place for place, part in enumerate(parts) if part.isalpha()]),
    _in_name(lambda parts: list(range(len(parts)))),
    _before_number,
]
_FOLDER_RULES = [_in_folder(-1), _in_folder(0)]


def _grouped(
    files: Collection[Path], parted: Callable[[Path], tuple[str, str]]
) -> dict[str, dict[str, Path]]:
    """Return each recording's files by sensor; nothing if a sensor has no name, or two files."""
    grouped: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in files:
        recording, sensor = parted(file)
        if not sensor or grouped[recording].setdefault(sensor, file) != file:
            return {}
    return grouped


def _by_known_sensors(
    tables: Collection[Path], paths: dict[Path, PurePosixPath], sensors: Collection[str]
) -> dict[str, dict[str, Path]]:
    known = sorted({key(sensor) for sensor in sensors if sensor[0] not in "*/"}, key=len, reverse=True)
    best: dict[str, dict[str, Path]] = {}
    most = 0
    for rule in [*_NAME_RULES, *_FOLDER_RULES]:
        grouped = _grouped(tables, lambda file, rule=rule: rule(paths[file]))  # type: ignore[misc]
        found = sum(sensor in known for files in grouped.values() for sensor in files)
        if found > most:
            best, most = grouped, found
    return best


def _by_best_rule(
    tables: dict[Path, Look | None], paths: dict[Path, PurePosixPath]
) -> dict[str, dict[str, Path]]:
    """Of the ways to read the names that join only files which go together, take the simplest."""
    choices = []
    for rule in [*_NAME_RULES, *_FOLDER_RULES]:
        grouped = _grouped(tables, lambda file, rule=rule: rule(paths[file]))  # type: ignore[misc]
        verdicts = (
            _go_together(a, b, first, second, by_time=rule in _NAME_RULES)
            for files in grouped.values()
            for (a, one), (b, other) in combinations(files.items(), 2)
            if (first := tables[one]) and (second := tables[other])
        )
        if next(verdicts, False) and all(verdicts):
            choices.append(grouped)
    if not choices:
        alone = {file: str(paths[file]) for file in tables}
        is_clear = len(set(alone.values())) == len(alone)
        return {name + ("" if is_clear else file.suffix): {ANY_TABLE: file} for file, name in alone.items()}
    return min(choices, key=lambda c: (len(c), len("_".join({s for files in c.values() for s in files}))))


def _go_together(name: str, other_name: str, one: Look, other: Look, by_time: bool) -> bool:
    if one.labels and other.labels and one.labels.isdisjoint(other.labels):
        return False
    if {name, other_name} <= SPLITS.keys():
        return False
    overlap = None
    if one.span and other.span and min(one.span[0], other.span[0]) > CALENDAR_NS:
        overlap = max(one.span[0], other.span[0]) <= min(one.span[1], other.span[1])
    # Recordings of one kind may differ by a column or a sensor, but share most.
    shared = len(one.columns & other.columns)
    if 2 * shared < min(len(one.columns), len(other.columns)) or not (one.columns and other.columns):
        return True
    differing = set(words(name)) ^ set(words(other_name))
    if differing and all(map(_SENSOR_WORD.fullmatch, differing)):
        return True
    if re.sub(r"\d", "", name) == re.sub(r"\d", "", other_name) and not _SENSOR_WORD.match(name):
        return False
    if not (one.span and other.span):
        # Arrays saved by pandas have the same numbered columns, whatever they hold.
        return by_time and len(one.columns) != len(other.columns) and all(map(str.isdigit, one.columns))
    # Two devices never start on the very same stamp, but made-up recordings do.
    return bool(by_time and overlap and one.span[0] != other.span[0])


def _named_apart(bundles: list[Bundle], root: Path) -> list[Bundle]:
    names = [bundle.name for bundle in bundles]
    twice = {name for name in names if names.count(name) > 1} if len(set(names)) < len(names) else set()
    return [
        replace(bundle, name=bundle.files[""].relative_to(root).as_posix())
        if bundle.is_bag and bundle.name in twice
        else replace(bundle, name=root.name if bundle.name == "." else bundle.name)
        for bundle in bundles
    ]


def _by_pattern(paths: dict[Path, PurePosixPath], bags: list[Path], pattern: str) -> list[Bundle]:
    regex, used = "", set()
    bare = re.sub(r"\.(csv|tsv|parquet|bag|mcap|db3|\*)$", "", pattern)
    for place, piece in enumerate(re.split(r"\{(\w*)\}", bare)):
        if place % 2 == 0:
            regex += re.escape(piece).replace(r"\*", "[^/]*")
        elif piece not in _FIELDS:
            raise SettingsError(f"files: {unknown('field', piece, _FIELDS)}", ("files",))
        else:
            regex += f"(?P={piece})" if piece in used else f"(?P<{piece}>[^/]+?)"
            used.add(piece)
    bundles: dict[tuple[str, bool], Bundle] = {}
    for file, path in paths.items():
        # The whole path is searched, so that the folder that was given may itself be the label.
        whole = file.parent.joinpath(path.name).as_posix()
        if not (found := re.search(f"(?<=/){regex}$", whole, re.IGNORECASE)):
            raise DataError(
                f'{file} doesn\'t fit the pattern "{pattern}". Mend the option files, or move it.'
            )
        fields, name, is_bag = found.groupdict(), str(path), file in bags
        if "sensor" in fields and not is_bag:
            start, end = (max(0, len(name) - len(whole) + place) for place in found.span("sensor"))
            name = re.sub(r"(^|/)[-_ ./]+|[-_ ./]+$", r"\1", name[:start] + name[end:]) or file.parent.name
        tags = fields.get("label"), fields.get("group"), fields.get("split")
        bundle = bundles.setdefault((name, is_bag), Bundle(name, {}, is_bag, *tags))
        sensor = "" if is_bag else key(fields.get("sensor", "")) or ANY_TABLE
        if (rival := bundle.files.setdefault(sensor, file)) != file:
            raise DataError(f'{file} and {rival} are one sensor of one recording by "{pattern}". Keep one.')
    return sorted(bundles.values(), key=lambda bundle: natural_order(bundle.name))


def read_folders(
    bundles: list[Bundle], root: Path, label: str | None, own_labels: dict[str, set[str]] | None
) -> list[Bundle]:
    """Return the bundles with the split, person and label that their folders name.

    own_labels: each bundle's, where the files hold them. Folders that each hold several are then people.
    """
    found, candidates = [], []
    for bundle in bundles:
        file = next(iter(bundle.files.values()))
        folders = [f for f in file.parent.relative_to(root).parts if key(f) not in bundle.files]
        names = [*folders, *words(PurePosixPath(bundle.name).name)]
        split = next((name for name in names if key(name) in SPLITS), None)
        # A recording that is called test_01 is no test set.
        split = split if split in folders or names[-1:] == [split] else None
        group = next((name for name in names if _PERSON.fullmatch(key(name))), None)
        found.append(replace(bundle, split=split, group=group))
        candidates.append([f for f in folders if f not in (split, group) and not _NO_LABEL.fullmatch(key(f))])
    if not any(SPLITS.get(key(bundle.split or "")) == SPLITS["train"] for bundle in found):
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
        either = " or ".join(listed(sorted(set(map(str, level))), 3) for level in levels)
        raise DataError(
            f"The classes under {root} may be {either}. "
            'Say which with the option files, as in "{group}/{label}/*", or set label: none.'
        )
    return [replace(bundle, label=name) for bundle, name in zip(found, levels[0], strict=True)]


def _as_groups(bundles: list[Bundle], folders: list[str | None], labels: dict[str, set[str]]) -> list[Bundle]:
    held: dict[str | None, set[str]] = defaultdict(set)
    for bundle, folder in zip(bundles, folders, strict=True):
        held[folder] |= labels.get(bundle.name, set())
    if min(map(len, held.values())) < 2:
        return bundles
    return [replace(bundle, group=folder) for bundle, folder in zip(bundles, folders, strict=True)]
