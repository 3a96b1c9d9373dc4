"""Tables whose rows name images or sounds: they add views of numbers, or only labels, groups and splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import listed, unknown
from fusion_engine.components import SAMPLE, AmbiguousError, DataError, Part, Plan, Rows, Tally
from fusion_engine.data.dataset import TRAIN, UNASSIGNED
from fusion_engine.data.importing.joining import failing_plan, with_failures
from fusion_engine.data.importing.keys import KeyIndex, as_key
from fusion_engine.data.importing.pairing import attach
from fusion_engine.data.roles import set_by_class
from fusion_engine.data.sound_files import SOUND_SUFFIXES
from fusion_engine.data.sources import is_empty, scored_split, splits_in
from fusion_engine_plugins.readers.pictures import SUFFIXES
from fusion_engine_plugins.readers.timed.cells import open_cells
from fusion_engine_plugins.readers.timed.grid import NoDataError
from fusion_engine_plugins.readers.timed.labels import one_spelling, spellings
from fusion_engine_plugins.readers.timed.layout import SPLITS
from fusion_engine_plugins.readers.timed.readers import TableReader
from fusion_engine_plugins.readers.timed.streams import SET_BY_CLASS, Stream, key
from fusion_engine_plugins.readers.timed.table_file import Tables
from fusion_engine_plugins.readers.timed.table_text import (
    PLAIN,
    TABLES,
    ending,
    on_disk,
    read_text,
    sheets_of,
)

# More tables than this are likely one for each image, and are opened only if their text names one.
_FEW_TABLES = 16
_BYTES_IN_A_LOOK, _KEYS_IN_A_LOOK = 1 << 14, 200
# Any counter would match images that are named by numbers, so such a column must say that it names them.
_NAMES_IMAGES = re.compile(
    r"(\w*_)?(id|image|img|photo|picture|file|frame|f?name|clip|audio|sound)(_\w*)?|image_?id"
)


def is_table(file: Path) -> bool:
    return ending(file) in TABLES and file.is_file()


class _KeyedTableReader(TableReader):
    """`id` is the column that names the images. `coarse`: those that the images' classes settle."""

    id: str | None = None
    coarse: tuple[str, ...] = ()

    @property
    def ruled_out(self) -> Mapping[str, str]:
        return dict.fromkeys(self.coarse, SET_BY_CLASS)


class ImageTables:
    """Pairs tables with the samples of `images`, whose ids `path_of` turns into paths below `root`.

    noun: what a file holds, for messages.
    """

    def __init__(
        self,
        images: Plan,
        root: Path,
        path_of: Callable[[str], str],
        options: Mapping[str, Any],
        is_recorded: bool,
        noun: str = "image",
    ) -> None:
        self.images, self.root, self.path_of, self.is_recorded = images, root, path_of, is_recorded
        self.options, self.noun = dict(options), noun

    @cached_property
    def _pieces(self) -> list[Rows]:
        return [rows for part in self.images.parts if part.peek for rows in part.peek()]

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.path_of(name) for rows in self._pieces for name in rows.columns["ids"].tolist())

    def paired(self, named: Sequence[Path], found: Sequence[Path]) -> Plan:
        """Return the plan with the `named` tables, or else those `found` that name its images."""
        try:
            return self._paired(named, [] if named else found)
        except AmbiguousError as error:
            choices = {
                meaning: {f"table.{option}": value for option, value in options.items()}
                for meaning, options in error.choices.items()
            }
            raise AmbiguousError(error.cause, choices) from error
        except DataError as error:
            if named:
                raise
            raise AmbiguousError(
                str(error), {f"to import the {self.noun}s alone": {"table": "none"}}
            ) from error

    def _paired(self, named: Sequence[Path], found: Sequence[Path]) -> Plan:
        streams: dict[Path, Stream] = {}
        unused, failing = {}, []
        for file in (*named, *found):
            try:
                if file in named or self._may_name_images(file, len(found)):
                    keyed = {sheet: self._keyed(sheet) for sheet in sheets_of(file)}
                    streams |= {sheet: stream for sheet, stream in keyed.items() if stream is not None}
            except DataError as error:
                if file in named or isinstance(error, AmbiguousError):
                    raise
                if not isinstance(error, NoDataError) and ending(file) not in PLAIN:
                    failing.append(failing_plan(file, error))
            unused[file] = f"its rows name no {self.noun}"
        for file in set(named) - set(map(on_disk, streams)):
            raise DataError(
                f"{file} can't be paired with the {self.noun}s, since no column holds their paths, such as "
                f'"{self.images.parts[-1].name}". Add one.'
            )
        _refuse_placeholder_labels({} if named else streams)
        coarse = dict.fromkeys(self._set_by_class(streams), SET_BY_CLASS)
        for sheet, stream in streams.items():
            own = {name: coarse[name] for name in (*stream.features, *stream.categories) if name in coarse}
            streams[sheet] = replace(stream, left_out=stream.left_out | own)
        plan = replace(self.images, unused_files={**self.images.unused_files, **unused})
        if measured := {
            sheet: stream for sheet, stream in streams.items() if stream.features or stream.categories
        }:
            plan = self._attached(plan, self._plan_of_numbers(measured, tuple(coarse)), measured)
        alike: dict[frozenset[str], dict[Path, Stream]] = defaultdict(dict)
        for sheet, stream in self._with_named_splits(streams).items():
            is_mute = stream.tags.keys() == {"id"} and coarse.keys().isdisjoint(stream.left_out)
            if sheet not in measured and is_mute and sheet not in named:
                unused[on_disk(sheet)] = f"names {self.noun}s, but says nothing of them that is read"
            elif sheet not in measured:
                alike[frozenset(stream.tags)][sheet] = stream
        for tables in alike.values():
            plan = self._attached(plan, self._plan_of_tags(tables), tables)
        plan = with_failures(plan, failing)
        left = {**plan.unused_files, **unused}
        return replace(
            plan, unused_files={f: why for f, why in left.items() if f not in (plan.used_files or ())}
        )

    def _set_by_class(self, streams: Mapping[Path, Stream]) -> list[str]:
        """Return the features that only restate a file's class, be that from its path or from any table."""
        names = {sheet: [*stream.features, *stream.categories] for sheet, stream in streams.items()}
        if not any(names.values()):
            return []
        count, kept = sum(rows.count for rows in self._pieces), self._reader(None).features
        labels = np.concatenate([rows.columns.get("labels", [None] * rows.count) for rows in self._pieces])
        labels = np.array(["" if label is None else str(label) for label in labels], object)
        columns = defaultdict[str, np.ndarray](lambda: np.full(count, np.nan))
        for sheet, stream in streams.items():
            found = (self._index.find(as_key(name)) for name in self._from_root(sheet, stream.tags["id"]))
            places = np.array([rows[0] if rows else -1 for rows in found])
            lines = np.flatnonzero(places >= 0)
            for name in (name for name in names[sheet] if name not in kept):
                columns[name][places[lines]] = stream.values(name)[lines]
            if "label" in stream.tags:
                labels[places[lines]] = stream.tags["label"][lines]
        return set_by_class(columns, np.where(labels == "", -1, np.unique_inverse(labels)[1]))

    def _attached(self, images: Plan, table: Plan, sheets: Mapping[Path, Stream]) -> Plan:
        return attach(
            images, table, f"the {self.noun}s", listed(sheet.name for sheet in sheets), self.path_of
        )

    def _may_name_images(self, file: Path, tables: int) -> bool:
        if is_empty(file) or (tables <= _FEW_TABLES and ending(file) not in PLAIN):
            return not is_empty(file)
        words = re.findall(r"[^\s,;\"']*[^\W\deE][^\s,;\"']*", read_text(file, None, _BYTES_IN_A_LOOK))
        return self._matches([word for word in words if Path(word).stem != file.stem]) > 1

    def _matches(self, keys: Sequence[Any]) -> int:
        return sum(bool(self._index.find(as_key(name))) for name in keys[:: len(keys) // _KEYS_IN_A_LOOK + 1])

    def _reader(self, column: str | None, coarse: tuple[str, ...] = ()) -> _KeyedTableReader:
        return _KeyedTableReader.parse({"time": "none", **self.options, "id": column, "coarse": coarse})

    def _keyed(self, sheet: Path) -> Stream | None:
        """Return the table with the column that names images as its id, or None if it has none."""
        stream = Tables(self._reader(self.options.get("key"))).stream(sheet)
        own = next((name for name, role in stream.roles.items() if role == "id"), None)
        columns = {own: stream.tags["id"]} if own else {}
        if not self.options.get("key"):
            columns |= {name: stream.tags[role] for name, role in stream.roles.items() if role == "label"}
            columns |= stream.texts
            if numbered := list(filter(_NAMES_IMAGES.fullmatch, stream.columns)):
                # As text, since 007.png has zeros that the number 7 has lost.
                with open_cells(sheet, self._reader(None)) as table:
                    columns |= {name: table.texts(name) for name in numbered}
        # Names of images that aren't here are a key too, and pairing says that they don't match.
        scores = {
            name: (
                any(Path(str(cell)).suffix.lower() in SUFFIXES | SOUND_SUFFIXES for cell in cells[:5]),
                self._matches(cells.tolist()),
            )
            for name, cells in columns.items()
        }
        best = max(scores, key=lambda name: (scores[name][1] > 0, scores[name]), default=None)
        if best is None or not any(scores[best]):
            return None
        return stream if best == own else Tables(self._reader(best)).stream(sheet)

    def _plan_of_numbers(self, streams: Mapping[Path, Stream], coarse: tuple[str, ...]) -> Plan:
        keys = {name for stream in streams.values() for name, role in stream.roles.items() if role == "id"}
        plan = self._reader(min(keys) if len(keys) == 1 else None, coarse).plan_all(
            list(dict.fromkeys(map(on_disk, streams)))
        )
        self.options |= plan.settings
        return plan

    def _with_named_splits(self, streams: dict[Path, Stream]) -> dict[Path, Stream]:
        """Give tables such as train.csv and test.csv the split that their names say."""
        named = {sheet: min(found) for sheet in streams if len(found := splits_in(sheet.name)) == 1}
        if not set(named.values()) > {TRAIN}:
            return streams
        words = {split: word for word, split in SPLITS.items()}
        return streams | {
            sheet: replace(s, tags={"split": np.full(len(s), words[named[sheet]], object), **s.tags})
            for sheet, s in streams.items()
            if sheet in named
        }

    def _plan_of_tags(self, streams: Mapping[Path, Stream]) -> Plan:
        first = next(iter(streams.values()))
        for role in ("label", "group", "sequence"):
            if (
                self.options.get(role) not in (None, "none")
                and role not in first.tags
                and not self.is_recorded
            ):
                raise DataError(unknown("column", self.options[role], [*first.texts, *first.roles]))
        tags = {role: np.concatenate([s.tags[role] for s in streams.values()]) for role in first.tags}
        ids = [
            name for sheet, stream in streams.items() for name in self._from_root(sheet, stream.tags["id"])
        ]
        columns: dict[str, Any] = {"ids": np.array(ids, object)}
        spellers: dict[str, tuple[str, Any]] = {
            "label": ("labels", spellings),
            "group": ("group", one_spelling),
            "sequence": ("sequence", one_spelling),
            "split": ("split", _splits),
        }
        for role in tags.keys() & spellers.keys():
            field, speller = spellers[role]
            usual = speller(Counter(tags[role])) | {"": None}
            columns[field] = np.array([usual[text] for text in tags[role]], object)
        return Plan(
            [],
            [Part(listed(streams), len(ids), lambda: [Rows({}, **columns)])],
            used_files=dict.fromkeys(map(on_disk, streams), "labels and tags"),
            tallies=tuple(tally for sheet, stream in streams.items() for tally in _tallies(sheet, stream)),
        )

    def _from_root(self, sheet: Path, keys: np.ndarray) -> list[str]:
        """A table in a subfolder may name its images from there."""
        folder = on_disk(sheet).parent
        start = folder.relative_to(self.root) if folder.is_relative_to(self.root) else Path()
        nearer = [(start / as_key(name)).as_posix() if name else "" for name in keys]
        return nearer if 2 * self._matches(nearer) > self._matches(keys.tolist()) else keys.tolist()


def _refuse_placeholder_labels(streams: Mapping[Path, Stream]) -> None:
    """A competition's data comes with a table of answers to fill in, which gives every image one label."""
    classes = {sheet: len(set(s.tags["label"]) - {""}) for sheet, s in streams.items() if "label" in s.tags}
    for sheet, count in classes.items():
        if count == 1 < max(classes.values()) and not splits_in(sheet.name):
            raise DataError(
                f"{sheet} gives all its images one label, unlike the tables beside it. "
                "Name the tables that are right as sources, after the folder."
            )


def _splits(counts: Counter[str]) -> dict[str, int]:
    for word in counts:
        if word and key(word) not in SPLITS:
            raise DataError(unknown("split", word, SPLITS))
    splits = {word: SPLITS.get(key(word), UNASSIGNED) for word in counts}
    return {word: scored_split(split, splits.values()) for word, split in splits.items()}


def _tallies(sheet: Path, stream: Stream) -> tuple[Tally, Tally]:
    used: dict[str, list[str]] = defaultdict(list)
    left_out: dict[str, list[str]] = defaultdict(list)
    for side, fates in ((used, stream.roles), (left_out, stream.left_out)):
        for name, fate in fates.items():
            side[fate].append(name)
    return (
        Tally("column", str(sheet), stream.width, used, left_out),
        Tally("row", str(sheet), stream.lines, {SAMPLE: len(stream)}, stream.passed),
    )
