"""All the recordings at some paths, as a plan for the importer or as raw readings for a replay."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import AmbiguousError, DataError, listed
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.sources import signature
from fusion_engine.data.views import ViewSpec, Window
from fusion_engine_plugins.readers.timed.bag_file import read_bag
from fusion_engine_plugins.readers.timed.cutting import Cutter, view_maps
from fusion_engine_plugins.readers.timed.finding import Found, joined_pieces, split_bags
from fusion_engine_plugins.readers.timed.labelling import Labelling
from fusion_engine_plugins.readers.timed.leaks import Leaks
from fusion_engine_plugins.readers.timed.ledger import Ledger
from fusion_engine_plugins.readers.timed.matching import align, find_readings
from fusion_engine_plugins.readers.timed.options import BagOptions, RecordingOptions, TableOptions
from fusion_engine_plugins.readers.timed.samples import GENERATED_MARK
from fusion_engine_plugins.readers.timed.sound_streams import heard
from fusion_engine_plugins.readers.timed.streams import Bundle, Recording
from fusion_engine_plugins.readers.timed.survey import Survey
from fusion_engine_plugins.readers.timed.table_file import Tables
from fusion_engine_plugins.readers.timed.table_text import on_disk


class Source:
    """Finds the recordings when it is made, and reads each when asked."""

    def __init__(self, paths: Sequence[Path], options: RecordingOptions) -> None:
        self.options = options
        self.tables = Tables(options if isinstance(options, TableOptions) else TableOptions())
        self.found = Found([path.absolute() for path in paths], options, self.tables)
        self.labelling = Labelling(self.found)
        self.bundles = self._with_pieces_together(self.found.bundles)

    def _with_pieces_together(self, bundles: list[Bundle]) -> list[Bundle]:
        """Return the pieces of a split bag as one recording or, where each has its own labels, one group."""
        changed: dict[str, Bundle | None] = {}
        for pieces in split_bags(bundles):
            if len({(piece.label, piece.split) for piece in pieces}) > 1 or self.labelling.names_any(
                pieces[1:]
            ):
                self.labelling.keep_together([piece.name for piece in pieces])
            else:
                changed |= dict.fromkeys(piece.name for piece in pieces) | {
                    pieces[0].name: joined_pieces(pieces)
                }
        return [kept for bundle in bundles if (kept := changed.get(bundle.name, bundle))]

    def recordings(self, bundle: Bundle) -> list[Recording]:
        return heard(bundle, self._without_sound_files(bundle))

    def _without_sound_files(self, bundle: Bundle) -> list[Recording]:
        if bundle.is_bag:
            assert isinstance(self.options, BagOptions)
            read = partial(read_bag, bundle, self.options)
            recording = self.tables.kept.get(tuple(bundle.files.values()), read, attrgetter("streams"))
            return [replace(recording, label=bundle.label, group=bundle.group, split=bundle.split)]
        return self.tables.recordings(bundle)

    def plan(self, window: Window | None) -> Plan:
        survey, sizes, errors = Survey(self.options, len(self.bundles)), {}, []
        for bundle in self.bundles:
            try:
                sizes[bundle.name] = np.sum(
                    [survey.add(bundle, one) for one in self.recordings(bundle)], axis=0
                )
            except AmbiguousError:
                raise
            except DataError as error:
                errors.append(error)
        if errors and not survey.sightings:
            raise errors[0]
        bundles = self.labelling.settle(self.bundles, survey)
        hints = self._look_for_leaks(survey)
        survey.glimpses.clear()
        window = survey.window(window)
        specs = survey.specs(window)
        cutter = Cutter(specs, self.options, self.labelling)
        settings: dict[str, Any] = {
            "views": {spec.name: spec.origin["mapping"] for spec in specs} or None,
            "window": window.model_dump(mode="json") if window else "none",
        }
        if len(survey.clocks) == 1 and isinstance(self.options, TableOptions):
            settings["time"] = self.options.time or next(iter(survey.clocks))
        is_plain = survey.is_single_table and not (survey.is_timed or self.labelling.tables)
        if is_plain and survey.has_texts and len(survey.label_columns) == 1:
            # Otherwise a later table without labels would have another column of text taken for them.
            settings["label"] = self.options.label or next(iter(survey.label_columns))
        facts = settings, self.labelling.signature(), sorted(survey.dropped.items())
        parts, used = [], dict.fromkeys(map(on_disk, self.labelling.tables), "labels and tags")
        for bundle in bundles:
            lines, seconds = sizes.get(bundle.name, (0, 0))
            files = self.found.files_of(bundle)
            used |= files
            parts.append(
                Part(
                    bundle.name,
                    max(1, int(seconds / window.hop_s if window and window.hop_s else lines)),
                    partial(self._rows, bundle, cutter, survey),
                    signature(files, str(bundle), facts),
                    files=tuple(files),
                )
            )
        passed = self.found.passed_over
        return Plan(
            specs,
            parts,
            notes=(
                *self._summary(bundles, len(survey.files), window),
                *survey.notes,
                *self.labelling.notes,
                *hints,
            ),
            generated=(self.found.root / GENERATED_MARK).is_file(),
            skipped=tuple(f"{file}: {why}." for file, why in passed.items() if why != "holds no table"),
            settings=settings,
            guessed_label=survey.guessed_label,
            used_files=used,
            unused_files={on_disk(file): why for file, why in passed.items() if on_disk(file) not in used},
            tallies=tuple(self.labelling.tallies()),
        )

    def _look_for_leaks(self, survey: Survey) -> list[str]:
        """Have the survey leave out what gives the answer away. Without labels, name likely ones."""
        options, glimpses = self.options, survey.glimpses
        if options.is_pinned or not glimpses:
            return []
        labels = np.concatenate([self.labelling.fill(seen) for seen in glimpses])
        spellings = self.labelling.spellings
        numbers = {
            name: place
            for place, name in enumerate(dict.fromkeys(filter(lambda n: n is not None, spellings.values())))
        }
        leaks = Leaks(
            glimpses, np.array([numbers.get(spellings[label], -1) for label in labels]), options.features
        )
        survey.dropped |= leaks.giveaways(bool(options.file_views))
        if not numbers:
            return leaks.possible_labels() if getattr(options, "guesses_label", True) else []
        if not any(seen.is_grouped for seen in glimpses):
            if options.group is None:
                leaks.ask_who_was_measured(survey.dropped)
            if getattr(options, "time", "none") is None and options.group in (None, "none"):
                leaks.ask_if_lines_are_a_signal([name for _, name in survey.counters])
        return []

    def _rows(self, bundle: Bundle, cutter: Cutter, survey: Survey) -> Iterator[Rows]:
        ledger = Ledger(survey.dropped, is_chosen=self.options.views is not None or self.options.is_pinned)
        for recording in self.recordings(bundle):
            yield from cutter.rows(self.labelling.applied(recording), ledger)
        yield Rows({}, tallies=ledger.tallies(bundle.name))

    def _summary(self, bundles: list[Bundle], count: int, window: Window | None) -> Iterator[str]:
        if window:
            yield (
                f"{count} recording{'s' * (count != 1)}, cut into windows of {window.length_s:g} s "
                f"every {window.hop_s:g} s."
            )
        if joined := next((bundle for bundle in bundles if len(bundle.files) > 1), None):
            yield f"Files like {listed(file.name for file in joined.files.values())} are one recording."
        if sounds := next((bundle.sounds for bundle in bundles if bundle.sounds), None):
            yield f"Sounds like {listed(f.name for f in sounds.values())} start when their recording does."
        if any(bundle.label for bundle in bundles):
            yield "The labels are from the recordings' paths."

    def readings(
        self, specs: Sequence[ViewSpec]
    ) -> Iterator[tuple[str, Iterator[tuple[int, str, np.ndarray]]]]:
        for recording in (recording for bundle in self.bundles for recording in self.recordings(bundle)):
            if not recording.is_timed:
                raise DataError(f"{recording.name} has no time column. Set time, or rate_hz.")
            found, notes = find_readings(recording, view_maps(specs), 0.5 if self.options.gaps else 1)
            found, more = align(recording.name, found, self.options.gaps)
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
