"""Tables whose rows name images or sounds: they add views of numbers, or only labels, groups and splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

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
from fusion_engine_plugins.readers.timed.label_table import NAMED_FOR_LABELS
from fusion_engine_plugins.readers.timed.labels import one_spelling, spellings
from fusion_engine_plugins.readers.timed.layout import SPLITS
from fusion_engine_plugins.readers.timed.readers import TableReader
from fusion_engine_plugins.readers.timed.streams import CONSTANT, SET_BY_CLASS, Stream, key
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
    """`id` is the column that names the images. `idle`: those that tell nothing new, with the reason.

    `labelled`: their paths or another table give the classes.
    """

    id: str | None = None
    idle: dict[str, str] = Field({})
    labelled: bool = False

    @property
    def guesses_label(self) -> bool:
        return super().guesses_label and not self.labelled

    @property
    def ruled_out(self) -> Mapping[str, str]:
        return self.idle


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
        notes = list(self._overruled_guesses(streams))
        if notes:
            self.options["labelled"] = True
            streams = {sheet: self._keyed(sheet) or stream for sheet, stream in streams.items()}
        _refuse_placeholder_labels({} if named else streams)
        idle = self._idle_columns(streams)
        for sheet, stream in streams.items():
            own = {name: idle[name] for name in (*stream.features, *stream.categories) if name in idle}
            streams[sheet] = replace(stream, left_out=stream.left_out | own)
        plan = replace(
            self.images,
            notes=(*self.images.notes, *notes),
            unused_files={**self.images.unused_files, **unused},
        )
        if measured := {
            sheet: stream for sheet, stream in streams.items() if stream.features or stream.categories
        }:
            plan = self._attached(plan, self._plan_of_numbers(measured, idle), measured)
        alike: dict[frozenset[str], dict[Path, Stream]] = defaultdict(dict)
        for sheet, stream in self._with_named_splits(streams).items():
            is_mute = stream.tags.keys() == {"id"} and idle.keys().isdisjoint(stream.left_out)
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

    def _overruled_guesses(self, streams: Mapping[Path, Stream]) -> Iterator[str]:
        """Give a note for each table whose only text was taken for labels, though the files have others."""
        if not any(stream.guessed_label for stream in streams.values()):
            return
        named = {sheet: s for sheet, s in streams.items() if "label" in s.tags and not s.guessed_label}
        labels = self._labels(named)
        classes, origin = set(labels) - {""}, listed(sheet.name for sheet in named) or "the paths"
        for sheet, stream in streams.items():
            if not stream.guess_is_foreign_to(classes):
                continue
            column, (lines, places) = stream.guessed_label, self._places(sheet, stream)
            pairs = {
                pair for pair in zip(stream.tags["label"][lines], labels[places], strict=True) if all(pair)
            }
            is_finer = len(pairs) == len({text for text, _ in pairs}) > len({label for _, label in pairs}) > 1
            if not named and (is_finer or _are_numbered(classes) or NAMED_FOR_LABELS.search(sheet.name)):
                raise AmbiguousError(
                    f"The classes may be those of the paths ({listed(sorted(classes), 3)}), or the column "
                    f'"{column}" of {sheet.name}.',
                    {
                        "if the paths give them": {"label": "none"},
                        "if the column does": {"label": column},
                        "if the paths do, and it names who or what was measured": {"group": column},
                    },
                )
            yield f'The labels are from {origin}. To take "{column}" of {sheet.name}, set table.label to it.'

    def _places(self, sheet: Path, stream: Stream) -> tuple[np.ndarray, np.ndarray]:
        """Return the lines of a table that name an image, and the places of those images."""
        found = (self._index.find(as_key(name)) for name in self._from_root(sheet, stream.tags["id"]))
        places = np.array([rows[0] if rows else -1 for rows in found])
        return np.flatnonzero(places >= 0), places[places >= 0]

    def _labels(self, streams: Mapping[Path, Stream]) -> np.ndarray:
        """Return each image's label by these tables, or else by its path; "" for none."""
        own = (label for rows in self._pieces for label in rows.columns.get("labels", [None] * rows.count))
        labels = np.array(["" if label is None else str(label) for label in own], object)
        for sheet, stream in streams.items():
            if "label" in stream.tags:
                lines, places = self._places(sheet, stream)
                labels[places] = stream.tags["label"][lines]
        return labels

    def _idle_columns(self, streams: Mapping[Path, Stream]) -> dict[str, str]:
        """Return constant text, and features that only restate a file's class, from its path or any table."""
        names = {sheet: [*stream.features, *stream.categories] for sheet, stream in streams.items()}
        if not any(names.values()):
            return {}
        labels, kept = self._labels(streams), self._reader(None).features
        columns = defaultdict[str, np.ndarray](lambda: np.full(len(labels), np.nan))
        is_named = np.zeros(len(labels), bool)
        for sheet, stream in streams.items():
            lines, places = self._places(sheet, stream)
            is_named[places] = True
            for name in (name for name in names[sheet] if name not in kept):
                columns[name][places] = stream.values(name)[lines]
        texts = {name for stream in streams.values() for name in stream.categories}
        constant = (n for n, v in columns.items() if n in texts and len(np.unique(v[is_named])) == 1)
        coarse = set_by_class(columns, np.where(labels == "", -1, np.unique_inverse(labels)[1]))
        return dict.fromkeys(constant, CONSTANT) | dict.fromkeys(coarse, SET_BY_CLASS)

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

    def _reader(self, column: str | None, idle: Mapping[str, str] = {}) -> _KeyedTableReader:
        return _KeyedTableReader.parse({"time": "none", **self.options, "id": column, "idle": idle})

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

    def _plan_of_numbers(self, streams: Mapping[Path, Stream], idle: Mapping[str, str]) -> Plan:
        keys = {name for stream in streams.values() for name, role in stream.roles.items() if role == "id"}
        plan = self._reader(min(keys) if len(keys) == 1 else None, idle).plan_all(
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


def _are_numbered(folders: set[str]) -> bool:
    """Folders such as part1 and part2 may be classes, or only pieces of a download."""
    stems = {re.sub(r"\d+", "", name) for name in folders}
    return len(stems) == 1 and stems != {""}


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
