"""All the recordings at some paths, as a plan for the importer or as raw readings for a replay."""

import filecmp
import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.sources import files_under, signature
from fusion_engine.data.views import ViewSpec, Window
from fusion_engine_plugins.readers.timed.bag_file import is_bag, read_bag
from fusion_engine_plugins.readers.timed.cells import is_table
from fusion_engine_plugins.readers.timed.cutting import Cutter, view_maps
from fusion_engine_plugins.readers.timed.labels import LabelTable, is_label_table, spellings
from fusion_engine_plugins.readers.timed.layout import Look, bundle_files, common_folder, read_folders
from fusion_engine_plugins.readers.timed.matching import align, find_readings
from fusion_engine_plugins.readers.timed.options import BagOptions, RecordingOptions, TableOptions
from fusion_engine_plugins.readers.timed.samples import GENERATED_MARK
from fusion_engine_plugins.readers.timed.streams import Bundle, Recording, listed
from fusion_engine_plugins.readers.timed.survey import Survey
from fusion_engine_plugins.readers.timed.table_file import Tables


def tables_and_bags(paths: Sequence[Path], most: int | None = None) -> tuple[list[Path], list[Path], int]:
    """Return the tables and the bags at `paths`, and the number of other files, looking at `most` files."""
    tables, bags, others = dict[Path, None](), dict[Path, None](), 0
    for path in paths:
        for _, file in zip(range(most or 1 << 62), files_under(path), strict=False):
            if is_bag(file):
                bags[file.parent if file != path and is_bag(file.parent) else file] = None
            elif is_table(file):
                tables[file] = None
            else:
                others += file.suffix.lower() not in (".txt", ".md", ".yaml", ".yml", ".json", ".pdf", "")
    return list(tables), list(bags), others


class Source:
    """Finds the recordings when it is made, and reads each when asked."""

    def __init__(self, paths: Sequence[Path], options: RecordingOptions) -> None:
        paths = [path.absolute() for path in paths]
        self.options, self.skipped = options, list[str]()
        self.root = common_folder(paths, lambda path: path.is_file() or is_bag(path))
        self.tables = Tables(options if isinstance(options, TableOptions) else TableOptions())
        tables, bags = map(self._without_copies, tables_and_bags(paths)[:2])
        self.label_table = options.label_table and options.label_table.absolute()
        label_tables = [file for file in tables if is_label_table(file)]
        # A trained model's table is for its own recordings, and new ones may bring theirs.
        if options.is_pinned and self.label_table and (label_tables or not self.label_table.is_file()):
            self.label_table = None if self.label_table not in label_tables else self.label_table
        if self.label_table is None and options.label is None and label_tables:
            self.label_table, *more = label_tables
            if more:
                raise DataError(f"{self.root} has several tables of labels. Join them, or set label_table.")
        tables = [file for file in tables if file not in label_tables and file != self.label_table]
        if not isinstance(options, TableOptions):
            tables = self._pass_over(tables, 'a table. The reader "recordings" takes both')
        if not isinstance(options, BagOptions):
            bags = self._pass_over(bags, 'a bag. The reader "recordings" takes both')
        looks = {file: self._look(file) for file in tables}
        if bags or any(look and look.span for look in looks.values()):
            untimed = [file for file, look in looks.items() if look and not look.span]
            self._pass_over(untimed, "it has no time column, while other files have. Set time, if it has one")
            looks = {file: look for file, look in looks.items() if file not in untimed}
        if not (looks or bags):
            raise DataError(
                " ".join([f"{listed(map(str, paths))} holds no table or bag to read.", *self.skipped[:1]])
            )
        sensors = {source for view in (options.views or {}).values() for source in view.sources}
        try:
            self.bundles = bundle_files(looks, bags, self.root, sensors, options.files)
        except DataError:
            if not options.is_pinned:
                raise
            # New recordings needn't be filed as the training data was.
            self.bundles = bundle_files(looks, bags, self.root, sensors, None)

    def _pass_over(self, files: list[Path], why: str) -> list[Path]:
        self.skipped += [f"{file}: {why}." for file in files]
        return []

    def _without_copies(self, files: list[Path]) -> list[Path]:
        """Leave out "a - Copy.csv" and "a (1).csv" where they equal "a.csv": one could test the other."""
        listed_files, kept = set(files), []
        for file in files:
            starts = (file.stem[:place] for place, letter in enumerate(file.stem) if place and letter == " ")
            originals = (file.with_name(start + file.suffix) for start in starts)
            same = next(
                (o for o in originals if o in listed_files and filecmp.cmp(file, o, shallow=False)), None
            )
            if same:
                self._pass_over([file], f"it is a copy of {same.name}")
            else:
                kept.append(file)
        return kept

    def _look(self, file: Path) -> Look | None:
        try:
            return Look.at(self.tables.stream(file))
        except DataError:
            return None  # Its part raises the error again, where it can be skipped.

    def recordings(self, bundle: Bundle) -> list[Recording]:
        if bundle.is_bag:
            assert isinstance(self.options, BagOptions)
            return [read_bag(bundle, self.options)]
        return self.tables.recordings(bundle)

    def plan(self, window: Window | None) -> Plan:
        survey, sizes, names, errors, labelled = Survey(self.options), [], [], [], {}
        for bundle in self.bundles:
            try:
                recordings = self.recordings(bundle)
                sizes.append(np.sum([survey.add(recording) for recording in recordings], axis=0))
                names += [recording.name for recording in recordings]
                if own := [s.tags["label"] for r in recordings for s in r.streams if "label" in s.tags]:
                    labelled[bundle.name] = set().union(*own) - {""}
            except DataError as error:
                sizes.append(np.zeros(2))
                errors.append(error)
        if errors and not survey.sightings:
            raise errors[0]
        window = survey.window(window)
        specs = survey.specs(window)
        label_table, entries, notes = self._label_table(names)
        bundles = self._labelled(labelled, bool(entries))
        survey.labels.update(bundle.label for bundle in bundles if bundle.label)
        for entry in entries.values() if label_table else ():
            survey.labels.update(label for *_, label in label_table.rows[entry])  # type: ignore[union-attr]
        cutter = Cutter(specs, spellings(survey.labels), label_table, entries)
        notes += [
            f'The label "{label}" was read as "{usual}".'
            for label, usual in cutter.spellings.items()
            if label and label != str(usual)
        ]
        settings = {
            "views": {spec.name: spec.origin["mapping"] for spec in specs},
            "window": window.model_dump(mode="json") if window else "none",
        }
        facts = settings, sorted(cutter.spellings.items()), signature(filter(None, [self.label_table]))
        parts = [
            Part(
                bundle.name,
                max(1, int(seconds / window.hop_s if window and window.hop_s else lines)),
                partial(self._rows, bundle, cutter),
                signature(
                    (f for path in bundle.files.values() for f in files_under(path)), str(bundle), facts
                ),
            )
            for bundle, (lines, seconds) in zip(bundles, sizes, strict=True)
        ]
        return Plan(
            specs,
            parts,
            notes=(
                *self._summary(bundles, len(names), window),
                *survey.notes,
                *notes,
                *survey.left_out_notes(),
            ),
            generated=(self.root / GENERATED_MARK).is_file(),
            skipped=tuple(self.skipped),
            settings=settings,
        )

    def _rows(self, bundle: Bundle, cutter: Cutter) -> Iterator[Rows]:
        for recording in self.recordings(bundle):
            yield from cutter.rows(recording)

    def _label_table(self, names: list[str]) -> tuple[LabelTable | None, dict[str, str], list[str]]:
        if self.label_table is None:
            return None, {}, []
        table = LabelTable(self.label_table)
        entries = table.assign(names)
        if not entries and self.options.is_pinned:
            return None, {}, []
        if not entries:
            raise DataError(
                f"{table.path} names the recordings {listed(table.rows, 4)}, but they are {listed(names, 4)}."
            )
        notes = [f"The labels are from {table.path.name}."]
        if strangers := table.rows.keys() - set(entries.values()):
            notes.append(f"{table.path.name} names recordings that aren't here: {listed(sorted(strangers))}.")
        if unlabelled := [name for name in names if name not in entries]:
            notes.append(f"{table.path.name} has no labels for {listed(unlabelled)}.")
        return table, entries, notes

    def _labelled(self, labelled: dict[str, set[str]], has_table: bool) -> list[Bundle]:
        """Return the bundles with what their folders say. A recording's own labels come first."""
        label = self.options.label
        if label not in (None, "none", "folder") and not labelled and not self.options.is_pinned:
            raise DataError(f'No recording has a column or topic "{label}". Check the option label.')
        if self.options.files:
            return self.bundles
        has_labels = has_table or len(labelled) == len(self.bundles)
        # Labels are of no use to a prediction, so folders that leave them open mustn't stop it.
        try:
            bundles = read_folders(self.bundles, self.root, label, labelled if has_labels else None)
        except DataError:
            if not self.options.is_pinned:
                raise
            bundles = self.bundles
        return [replace(bundle, label=None) if bundle.name in labelled else bundle for bundle in bundles]

    def _summary(self, bundles: list[Bundle], count: int, window: Window | None) -> Iterator[str]:
        if window:
            yield (
                f"{count} recording{'s' * (count != 1)}, cut into windows of {window.length_s:g} s "
                f"every {window.hop_s:g} s."
            )
        if joined := next((bundle for bundle in bundles if len(bundle.files) > 1), None):
            yield f"Files like {listed(file.name for file in joined.files.values())} are one recording."
        if any(bundle.label for bundle in bundles):
            yield "The labels are from the recordings' paths."

    def readings(
        self, specs: Sequence[ViewSpec]
    ) -> Iterator[tuple[str, Iterator[tuple[int, str, np.ndarray]]]]:
        for recording in (recording for bundle in self.bundles for recording in self.recordings(bundle)):
            if not recording.is_timed:
                raise DataError(f"{recording.name} has no time column. Set time, or rate_hz.")
            found, notes = find_readings(recording, view_maps(specs))
            found, more = align(recording.name, found)
            if not found:
                raise DataError(
                    f"{recording.name} has no readings of any view. {' '.join([*notes, *more][:2])}"
                )
            timed = [
                zip(
                    readings.stamps_ns.tolist(),
                    repeat(spec.name),
                    readings.decoded(np.arange(len(readings.rows)), spec),
                )
                for spec in specs
                if (readings := found.get(spec.name))
            ]
            yield recording.name, heapq.merge(*timed, key=lambda reading: reading[0])
