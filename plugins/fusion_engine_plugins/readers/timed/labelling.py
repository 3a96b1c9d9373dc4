"""Settles each recording's labels, group and split from its columns, the tables beside it, and its path."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fusion_engine.basics.errors import AmbiguousError, DataError, listed, unknown
from fusion_engine.data.account import Tally
from fusion_engine.data.digest import digest
from fusion_engine.data.sources import signature
from fusion_engine_plugins.readers.timed.finding import Found
from fusion_engine_plugins.readers.timed.folders import read_folders
from fusion_engine_plugins.readers.timed.label_table import NAMED_FOR_LABELS, LabelTable, Told
from fusion_engine_plugins.readers.timed.labels import one_spelling, spellings
from fusion_engine_plugins.readers.timed.layout import bare
from fusion_engine_plugins.readers.timed.leaks import Glimpse
from fusion_engine_plugins.readers.timed.streams import Bundle, Recording, key
from fusion_engine_plugins.readers.timed.survey import Survey
from fusion_engine_plugins.readers.timed.table_text import on_disk


class Labelling:
    """told: what tables say of each recording. spellings, groups: each name as it is stored."""

    def __init__(self, found: Found) -> None:
        self.found, self.options = found, found.options
        self.tables = {file: LabelTable(file, self.options) for file in found.label_tables}
        found.passed_over |= found.side_tables
        for file in found.side_tables:
            with suppress(DataError):
                self.tables[file] = LabelTable(file, self.options)
        self.told: dict[str, Told] = {}
        self.notes: list[str] = []
        self._together: dict[str, str] = {}

    def names_any(self, bundles: list[Bundle]) -> bool:
        named = {
            key(Path(cell).stem) for table in self.tables.values() for c in table.cells.values() for cell in c
        }
        return any(key(Path(bundle.name).name) in named for bundle in bundles)

    def keep_together(self, names: list[str]) -> None:
        self._together |= dict.fromkeys(names, names[0])

    def settle(self, bundles: list[Bundle], survey: Survey) -> list[Bundle]:
        """Return the bundles with what their paths say, having read the tables."""
        options, own = self.options, survey.own_labels
        rows = self._rows_of_tables(survey)
        labelling = [file for file, table in self.tables.items() if table.column("label") is not None]
        if options.label in ("none", "folder") or (options.label and own):
            labelling = labelling[:1] if options.label_table else []
        sure = [
            file
            for file in labelling
            if NAMED_FOR_LABELS.search(file.name) or options.label or file in self.found.label_tables
        ]
        if not sure and (
            own or any(bundle.label for bundle in self._with_paths(bundles, None, lenient=True))
        ):
            labelling = []
        labelling = (sure or labelling)[:1]
        if options.label not in (None, "none", "folder") and not (own or labelling or options.is_pinned):
            known = [name for look in self.found.looks.values() if look for name in look.names]
            advice = unknown("column", options.label, known) if known else "Check the option label."
            raise DataError(f'No recording has a column or topic "{options.label}". {advice}')
        for file, table in self.tables.items():
            table.tell(rows[file], survey.spans, self.told, labels=file in labelling)
            self._note(table, [name for name in survey.files if name not in rows[file]], file in labelling)
        has_labels = bool(labelling) or len(own) == len(bundles)
        bundles = self._with_paths(bundles, own if has_labels else None, lenient=options.is_pinned)
        bundles = [replace(b, label=None) if b.name in own and not options.files else b for b in bundles]
        self._paths = {name: bundle for bundle in bundles for name in survey.members.get(bundle.name, ())}
        self._spell(bundles, survey)
        return bundles

    def _rows_of_tables(self, survey: Survey) -> dict[Path, dict[str, list[int]]]:
        """Return each table's rows for each recording, and forget the tables that say nothing of any."""
        root, rows = self.found.root, {}
        aliases = {name: [name, *(str(bare(f, root)) for f in files)] for name, files in survey.files.items()}
        for file, table in list(self.tables.items()):
            is_sure = file in self.found.label_tables
            try:
                rows[file] = table.find_recordings(aliases)
            except DataError:
                if is_sure or {"label", "group", "split"} & {*table.roles.values()}:
                    raise
            if is_sure and not rows[file] and not self.options.is_pinned:
                named = table.column("recording")
                what = (
                    f"has the columns {listed(table.names)}"
                    if named is None
                    else f"names the recordings {listed(dict.fromkeys(named), 4)}"
                )
                raise DataError(
                    f"{file} {what}, but it must name the recordings, and they are {listed(aliases, 4)}."
                )
            if rows.get(file) and len(table.names) > 1:
                self.found.passed_over.pop(file, None)
            else:
                del self.tables[file]
                self.found.passed_over.setdefault(file, "names none of these recordings")
        group = self.options.group
        if group not in (None, "none") and not (survey.groups or self.options.is_pinned):
            known = [name for table in self.tables.values() for name in table.names]
            if key(str(group)) not in known:
                known += [name for look in self.found.looks.values() if look for name in look.names]
                raise DataError(unknown("group column", group, known))
        return rows

    def _note(self, table: LabelTable, unnamed: list[str], gives_labels: bool) -> None:
        name = table.path.name
        if gives_labels:
            self.notes.append(f"The labels are from {name}.")
        if table.strangers:
            self.notes.append(f"{name} names recordings that aren't here: {listed(table.strangers)}.")
        if unnamed:
            self.notes.append(f"{name} has no {'labels' if gives_labels else 'row'} for {listed(unnamed)}.")

    def _with_paths(
        self, bundles: list[Bundle], own: dict[str, set[str]] | None, lenient: bool
    ) -> list[Bundle]:
        """Labels are of no use to a prediction, so folders that leave them open mustn't stop it."""
        pattern = self.options.files or ""
        if any(field in pattern for field in ("{label}", "{group}", "{split}")):
            return bundles
        try:
            return read_folders(bundles, self.found.root, self.options.label, own)
        except AmbiguousError:
            if not (lenient or pattern):
                raise
        return bundles

    def _spell(self, bundles: list[Bundle], survey: Survey) -> None:
        labels, groups = Counter(survey.labels), Counter(survey.groups)
        sayers: list[Bundle | Told] = [*bundles, *self.told.values()]
        for said in sayers:
            labels.update([said.label] if said.label else ())
            groups.update([said.group] if said.group else ())
        for track in filter(None, (told.track for told in self.told.values())):
            labels.update(filter(None, track.labels))
        self.spellings, self.groups = spellings(labels), one_spelling(groups)
        for what, usual in (("label", self.spellings), ("group", self.groups)):
            self.notes += [
                f'The {what} "{a}" was read as "{b}".' for a, b in usual.items() if a and a != str(b)
            ]

    def applied(self, recording: Recording) -> Recording:
        """Return the recording with what the tables say of all of it."""
        told = self.told.get(recording.name, Told())
        group = told.group or recording.group or self._together.get(recording.name)
        return replace(
            recording,
            label=told.label or recording.label,
            group=group and self.groups.get(group, group),
            split=told.split or recording.split,
        )

    def fill(self, seen: Glimpse) -> np.ndarray:
        """Add what is known of the whole recording to a glimpse of it, and return its rows' labels."""
        told, bundle = self.told.get(seen.name, Told()), self._paths[seen.name]
        seen.is_grouped |= bool(told.group or told.split or bundle.group or bundle.split)
        seen.candidates |= {
            ("", name): np.full(seen.rows, cell, object) for name, cell in (told.more or {}).items()
        }
        if told.track and seen.stamps_ns is not None:
            return told.track.at(seen.stamps_ns)
        label = told.label or bundle.label
        return np.full(seen.rows, label or "", object) if label or seen.labels is None else seen.labels

    def signature(self) -> str:
        """Return a name that changes whenever a recording's labels, group or split might."""
        tables = signature(map(on_disk, self.tables))
        return digest([tables, sorted(self.spellings.items()), self.groups, self._together])

    def tallies(self) -> list[Tally]:
        return [tally for table in self.tables.values() for tally in table.tallies()]
