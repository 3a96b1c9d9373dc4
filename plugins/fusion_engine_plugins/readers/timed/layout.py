"""Finds the recordings in folders: which files belong together, and which sensor each holds."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from operator import and_
from pathlib import Path, PurePosixPath

import numpy as np

from fusion_engine.basics.errors import DataError, SettingsError, unknown
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine.data.sifting import are_whole, distinct_counts, sifted
from fusion_engine.data.sources import SPLIT_WORDS, natural_order
from fusion_engine_plugins.readers.timed.streams import (
    ANY_TABLE,
    CALENDAR_NS,
    FILES,
    Bundle,
    Stream,
    key,
    words,
)
from fusion_engine_plugins.readers.timed.table_text import SHEET, TABLES, unpacked_name

SPLITS = SPLIT_WORDS | {"tr": TRAIN, "te": TEST}
_LONGEST_SENSOR_NAME = 40
_FIELDS = ("label", "group", "split", "sensor", "recording")
_SENSOR_WORD = re.compile(
    r"acc(el\w*)?|gyr(o\w*)?|mag(net\w*)?|gravity|linear|orientation|imu|gps|gnss|odom\w*|baro\w*|emg|ecg|eeg|"
    r"phone|watch|wrist|ankle|chest|hip|thigh|waist|wheels?|motors?"
)

# Parts a path, without its extension, into the recording and the sensor.
Rule = Callable[[PurePosixPath], tuple[str, str]]


@dataclass(frozen=True)
class Look:
    """What tells whether two tables are sensors of one recording, two recordings, or the same.

    columns: the features. names: all columns. tags: the roles that it fills.
    """

    columns: frozenset[str]
    names: frozenset[str]
    tags: frozenset[str]
    has_numbers: bool
    rows: int
    span: tuple[int, int] | None
    labels: frozenset[str]
    label_column: str | None
    digest: bytes

    @classmethod
    def at(cls, stream: Stream) -> "Look":
        stamps, digest = stream.stamps_ns, hashlib.sha256()
        with np.errstate(over="ignore"):
            for name in sorted([*stream.columns, *stream.categories]):
                digest.update(stream.values(name).astype(np.float32).data)
        digest.update(b"" if stamps is None else stamps.tobytes())
        named = [*stream.categories, *(name for name, role in stream.roles.items() if role.startswith(FILES))]
        return cls(
            frozenset((stream.features if stamps is not None else _measured(stream)) or named),
            frozenset(stream.origin["headings"]),
            frozenset(stream.roles.values()),
            bool(stream.columns),
            len(stream),
            None if stamps is None else (int(stamps.min()), int(stamps.max())),
            frozenset(stream.tags.get("label", ())) - {""},
            next((name for name, role in stream.roles.items() if role == "label"), None),
            digest.digest() if stream.columns or stream.categories else os.urandom(16),
        )


def _measured(stream: Stream) -> list[str]:
    """Return a table's features less a few of whole numbers, which it may share with others as a key."""
    features, rows = stream.features, slice(1000)
    whole = sifted({name: stream.columns[name] for name in features}, are_whole, rows)
    keys = [name for name in whole if name.endswith("_id")] + sifted(
        {name: stream.columns[name] for name in whole},
        lambda table: distinct_counts(table) >= max(10, table.shape[1]),
        rows,
    )
    is_beside_more = len(whole) <= 3 and len(whole) < len(features)
    gone = set(whole if is_beside_more else keys if len(stream.columns) + len(stream.tags) > 1 else ())
    return [name for name in features if name not in gone]


def bundle_files(
    tables: dict[Path, Look | None],
    bags: list[Path],
    root: Path,
    sensors: Collection[str],
    pattern: str | None,
) -> list[Bundle]:
    """Return the recordings. A table without a look is unreadable; `sensors` are names known already."""
    paths = {file: bare(file, root) for file in [*tables, *bags]}
    if pattern:
        return _by_pattern(paths, bags, root, pattern)
    bundles = [Bundle(str(paths[bag]), {"": bag}, is_bag=True) for bag in bags]
    if tables:
        rules = [_by_columns(tables, paths)]
        grouped = _by_known_sensors(tables, paths, sensors, rules) or _by_best_rule(tables, paths, rules)
        bundles += [Bundle(name, files) for name, files in grouped.items()]
    return _named_apart(sorted(bundles, key=lambda bundle: natural_order(bundle.name)), root)


def common_folder(paths: Sequence[Path], is_recording: Callable[[Path], bool]) -> Path:
    """Return the folder from which the recordings at `paths` are named."""
    return Path(os.path.commonpath([path.parent if is_recording(path) else path for path in paths]))


def bare(file: Path, root: Path) -> PurePosixPath:
    """Return a file's path below `root`, without its endings."""
    path = PurePosixPath(unpacked_name(file.relative_to(root).as_posix()))
    if path.suffix == SHEET:
        return path.parent.with_suffix("") / path.stem
    return path if file.is_dir() and path.suffix != ".bag" else path.with_suffix("")


def _parts(path: PurePosixPath) -> list[str]:
    return re.findall(r"[^\W_]+", path.name)


def _in_name(pick: Callable[[list[str]], list[int]]) -> Rule:
    def rule(path: PurePosixPath) -> tuple[str, str]:
        parts = _parts(path)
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


def _by_columns(tables: dict[Path, Look | None], paths: dict[Path, PurePosixPath]) -> Rule:
    """Take for the sensor those words of a name that all files with its columns have, and others lack."""
    kinds = {paths[file]: look.names for file, look in tables.items() if look}
    common: dict[frozenset[str], Counter[str]] = {}
    for path, kind in kinds.items():
        common[kind] = Counter(_parts(path)) & common.get(kind, Counter(_parts(path)))
    everywhere = reduce(and_, common.values(), next(iter(common.values()), Counter()))

    def rule(path: PurePosixPath) -> tuple[str, str]:
        telling = common[kinds[path]] - everywhere if path in kinds else Counter()
        rest, sensor = list[str](), list[str]()
        for part in reversed(_parts(path)):
            (sensor if telling[part] > 0 else rest).insert(0, part)
            telling[part] -= 1
        return str(path.parent / "_".join(rest)), key("_".join(p for p in sensor if not p[0].isdigit()))

    return rule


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
    tables: Collection[Path], paths: dict[Path, PurePosixPath], sensors: Collection[str], more: list[Rule]
) -> dict[str, dict[str, Path]]:
    known = sorted({key(sensor) for sensor in sensors if sensor[0] not in "*/"}, key=len, reverse=True)
    best: dict[str, dict[str, Path]] = {}
    most = 0
    for rule in [*_NAME_RULES, *_FOLDER_RULES, *more]:
        grouped = _grouped(tables, lambda file, rule=rule: rule(paths[file]))  # type: ignore[misc]
        found = sum(sensor in known for files in grouped.values() for sensor in files)
        if found > most:
            best, most = grouped, found
    return best


def _by_best_rule(
    tables: dict[Path, Look | None], paths: dict[Path, PurePosixPath], more: list[Rule]
) -> dict[str, dict[str, Path]]:
    """Of the ways to read the names that join only files which go together, take the simplest."""
    choices = []
    for rule in [*_NAME_RULES, *_FOLDER_RULES, *more]:
        grouped = _grouped(tables, lambda file, rule=rule: rule(paths[file]))  # type: ignore[misc]
        members = (
            {s: look for s, file in files.items() if (look := tables[file])} for files in grouped.values()
        )
        verdicts = (
            _are_one_recording(looks, rule not in _FOLDER_RULES) for looks in members if len(looks) > 1
        )
        if next(verdicts, False) and all(verdicts) and not _renames_a_sensor(grouped, tables):
            sensors = {sensor for files in grouped.values() for sensor in files}
            is_wordy = max(map(len, sensors)) > _LONGEST_SENSOR_NAME
            choices.append(
                ((len(grouped), len(sensors), is_wordy, rule in more, len("".join(sensors))), grouped)
            )
    if not choices:
        alone = {file: str(paths[file]) for file in tables}
        is_clear = len(set(alone.values())) == len(alone)
        return {name + ("" if is_clear else file.suffix): {ANY_TABLE: file} for file, name in alone.items()}
    return min(choices, key=lambda choice: choice[0])[1]


def _renames_a_sensor(grouped: dict[str, dict[str, Path]], tables: dict[Path, Look | None]) -> bool:
    """Whether tables with the same features get several names that never meet: those name recordings."""
    names: dict[frozenset[str], list[set[str]]] = defaultdict(list)
    for files in grouped.values():
        own = defaultdict(set)
        for sensor, file in files.items():
            if (look := tables[file]) and look.columns:
                own[look.columns].add(sensor)
        for columns, sensors in own.items():
            names[columns].append(sensors)
    return any(max(map(len, seen)) == 1 < len(set.union(*seen)) for seen in names.values())


def _are_one_recording(looks: dict[str, Look], by_time: bool) -> bool:
    """Whether these tables, by the names that they would have as sensors, go together."""
    if len({SPLITS[word] for name in looks for word in words(name) if word in SPLITS}) > 1:
        return False
    labels = [look for look in looks.values() if look.labels]
    sizes = {(look.rows, look.span) for look in looks.values()}
    if len(labels) == 1 and not labels[0].columns and sizes == {(labels[0].rows, None)}:
        return True  # A table of labels alone lines up with each of the others.
    doubts = 0
    for (name, one), (other_name, other) in combinations(looks.items(), 2):
        # A table's only text may have passed for its labels, and be the key to the other's.
        is_keyed = (
            one.label_column != other.label_column
            and {one.label_column, other.label_column} & one.names & other.names
        )
        if one.labels and other.labels and one.labels.isdisjoint(other.labels) and not is_keyed:
            return False
        if not _go_together(name, other_name, one, other, by_time):
            doubts += 1
            # Among many different sensors, two may share a column.
            if one.columns == other.columns or 8 * doubts > len(looks) * (len(looks) - 1):
                return False
    return True


def _go_together(name: str, other_name: str, one: Look, other: Look, by_time: bool) -> bool:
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


def path_pattern(pattern: str, endings: Collection[str]) -> str:
    """Return the option `files` as a regular expression for a path without its ending."""
    regex, used = "", set()
    stem = re.sub(rf"({'|'.join(map(re.escape, (*endings, '.*')))})(\.gz)?$", "", pattern)
    for place, piece in enumerate(re.split(r"\{(\w*)\}", stem)):
        if place % 2 == 0:
            regex += re.escape(piece).replace(r"\*", "[^/]*")
        elif piece not in _FIELDS:
            raise SettingsError(f"files: {unknown('field', piece, _FIELDS)}", ("files",))
        else:
            regex += f"(?P={piece})" if piece in used else f"(?P<{piece}>[^/]+?)"
            used.add(piece)
    return regex


def _by_pattern(paths: dict[Path, PurePosixPath], bags: list[Path], root: Path, pattern: str) -> list[Bundle]:
    regex = path_pattern(pattern, (*TABLES, ".bag", ".mcap", ".db3"))
    bundles: dict[tuple[str, bool], Bundle] = {}
    for file, path in paths.items():
        # The whole path is searched, so that the folder that was given may itself be the label.
        whole = root.joinpath(path).as_posix()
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
