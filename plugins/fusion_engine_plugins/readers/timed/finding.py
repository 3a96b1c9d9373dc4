"""Sorts the files at some paths into recordings, tables of labels, and files that are passed over."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

from fusion_engine.basics.errors import AmbiguousError, DataError, listed, unknown
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.sound_files import is_sound_file
from fusion_engine.data.sources import files_under
from fusion_engine_plugins.readers.timed.bag_opening import METADATA, explained, is_bag, opened
from fusion_engine_plugins.readers.timed.grid import NoDataError, looks_like_a_table
from fusion_engine_plugins.readers.timed.label_table import is_label_table
from fusion_engine_plugins.readers.timed.layout import Look, bare, bundle_files, common_folder
from fusion_engine_plugins.readers.timed.options import BagOptions, RecordingOptions, TableOptions
from fusion_engine_plugins.readers.timed.sound_streams import MOST_MICROPHONES, with_sounds
from fusion_engine_plugins.readers.timed.streams import Bundle, key
from fusion_engine_plugins.readers.timed.table_file import Tables
from fusion_engine_plugins.readers.timed.table_text import (
    PLAIN,
    SHEET,
    TABLES,
    WORKBOOKS,
    ending,
    first_text,
    on_disk,
    read_text,
    sheets_of,
)

_SHORT_ROWS, _SUMMARY_ROWS = 50, 12
_BYTES_IN_A_LOOK = 1 << 18
# rosbag starts the next piece as soon as it has closed the last.
_PIECE_GAP_NS = 5 * NS_PER_S


def tables_and_bags(paths: Sequence[Path], most: int | None = None) -> tuple[list[Path], list[Path], int]:
    """Return the files named like tables, the bags, and the number of other data files, among `most`."""
    tables, bags, others = dict[Path, None](), dict[Path, None](), 0
    sounds = list[Path]()
    for path in paths:
        for file in islice(files_under(path), most):
            if is_bag(file):
                bags[file.parent if file != path and is_bag(file.parent) else file] = None
            elif ending(file) in TABLES:
                tables[file] = None
            elif is_sound_file(file):
                sounds.append(file)
            else:
                others += file.suffix.lower() not in (".md", ".yaml", ".yml", ".json", ".pdf", "")
    return list(tables), list(bags), others + len(sounds) * _are_clips(sounds, list(tables), len(bags))


def _are_clips(sounds: list[Path], tables: list[Path], bags: int) -> bool:
    """A few sounds for each table are microphones, unless it names them."""
    if not 0 < len(sounds) <= MOST_MICROPHONES * (len(tables) + bags):
        return True
    with suppress(DataError):
        return any(sounds[0].name in first_text(table) for table in tables[:MOST_MICROPHONES])
    return False


def holds_a_table(file: Path, encoding: str | None = None) -> bool:
    """Whether a file with a table's ending is one. Those of plain text must show it."""
    return ending(file) not in PLAIN or looks_like_a_table(read_text(file, encoding, _BYTES_IN_A_LOOK))


class Found:
    """bundles: the recordings. label_tables: tables that are sure to describe them.

    side_tables: those that may, with the reason for passing them over if they don't.
    passed_over: other files, with the reason.
    """

    def __init__(self, paths: Sequence[Path], options: RecordingOptions, reading: Tables) -> None:
        self.options, self._reading = options, reading
        self.root = common_folder(paths, lambda path: path.is_file() or is_bag(path))
        self.passed_over: dict[Path, str] = {}
        files, bags, _ = tables_and_bags(paths)
        tables = [
            sheet for file in files if file in paths or self._is_table(file) for sheet in sheets_of(file)
        ]
        self.label_tables = self._label_tables(tables)
        tables = [file for file in tables if file not in self.label_tables and file not in self.passed_over]
        looks = {file: look for file in tables if (look := self._look(file)) or file not in self.passed_over}
        self.side_tables = self._side_tables(looks, bags)
        looks = {file: look for file, look in looks.items() if file not in self.side_tables}
        if not isinstance(options, TableOptions):
            self._pass_over(list(looks), 'a table; the reader "recordings" takes both')
        if not isinstance(options, BagOptions):
            self._pass_over(bags, 'a bag; the reader "recordings" takes both')
        self._pass_over_copies(
            list(looks), lambda file: (look := looks[file]) and look.digest, lambda *_: True
        )
        self._pass_over_copies(
            [bag for bag in bags if bag.is_file()], lambda bag: bag.stat().st_size, _same_bytes
        )
        self.looks = {file: look for file, look in looks.items() if file not in self.passed_over}
        bags = [bag for bag in bags if bag not in self.passed_over]
        if not (self.looks or bags):
            why = [f"{file} {reason}." for file, reason in self.passed_over.items()][:1]
            raise DataError(" ".join([f"{listed(paths)} holds no table or bag to read.", *why]))
        self._refuse_unknown_columns(looks)
        self.bundles = self._with_sounds(self._bundled(bags), paths)

    def files_of(self, bundle: Bundle) -> dict[Path, str]:
        """Return the files on disk that a bundle reads, with their role."""
        files = [on_disk(path) for path in bundle.files.values()]
        for folder in [path for path in files if path.is_dir()]:
            files += [file for file in folder.iterdir() if file.name == METADATA or is_bag(file)]
        roles = {file: "bag" if bundle.is_bag else "table" for file in files if not file.is_dir()}
        return roles | dict.fromkeys(bundle.sounds.values(), "sound")

    def _with_sounds(self, bundles: list[Bundle], paths: Sequence[Path]) -> list[Bundle]:
        """Sound files join timed recordings, unless the views are named and none is of sound."""
        sounds = [file for path in paths for file in files_under(path) if is_sound_file(file)]
        is_timed = all(look is None or look.span for look in self.looks.values())
        views = (self.options.views or {}).values()
        is_wanted = not views or any(
            view.kind == "audio" or not (view.kind or any(view.sources.values())) for view in views
        )
        if not (sounds and is_timed and is_wanted and not self.options.file_views):
            return bundles
        bundles = with_sounds(bundles, sounds, self.root)
        taken = {file for bundle in bundles for file in bundle.sounds.values()}
        self._pass_over([file for file in sounds if file not in taken], "its path names no one recording")
        return bundles

    def _pass_over(self, files: Sequence[Path], why: str) -> None:
        self.passed_over |= {file: why for file in files if file not in self.passed_over}

    def _is_table(self, file: Path) -> bool:
        try:
            if holds_a_table(file, self._reading.options.encoding):
                return True
        except DataError:
            return True  # It looks like data, so its part raises the error again, where it can be skipped.
        self._pass_over([file], "holds no table")
        return False

    def _label_tables(self, tables: list[Path]) -> list[Path]:
        named, found = (
            self.options.label_table,
            [f for f in tables if is_label_table(f, self._reading.options)],
        )
        named = named and named.absolute()
        # A trained model's table is for its own recordings, and new ones may bring theirs.
        if named and not (self.options.is_pinned and named not in found and (found or not named.is_file())):
            if not named.is_file():
                raise DataError(f"The label table {named} does not exist. Check the path.")
            self._pass_over([file for file in found if file != named], f"the labels are from {named.name}")
            return [named]
        if len(found) > 1 and self.options.label is None:
            choices = {f"to take {file.name}": {"label_table": str(file)} for file in found[:5]}
            raise AmbiguousError(
                f"{self.root} has several tables of labels. Join them, or name one.", choices
            )
        return found

    def _look(self, file: Path) -> Look | None:
        try:
            return Look.at(self._reading.stream(file))
        except NoDataError as error:
            self._pass_over([file], str(error).removeprefix(f"{file} ").rstrip("."))
        except AmbiguousError:
            raise
        except DataError:
            pass  # Its part raises the error again, where it can be skipped.
        return None

    def _side_tables(self, looks: dict[Path, Look | None], bags: list[Path]) -> dict[Path, str]:
        """Return the tables that hold no readings or samples, each with the reason for passing it over."""
        sound = {file: look for file, look in looks.items() if look}
        is_timed = bool(bags) or any(look.span for look in sound.values())
        logged = {name for look in sound.values() if look.span for name in look.columns}
        longest = max((look.rows for look in sound.values()), default=0)
        names = {key(name) for file in [*looks, *bags] for name in (file.name, bare(file, self.root).name)}
        holders = Counter(
            trait for look in sound.values() if look.columns or look.tags for trait in _traits(look)
        )
        headed = {len(look.names) for look in sound.values() if look.span and not min(look.names).isdigit()}
        side = {}
        for file, look in sound.items() if len(looks) + len(bags) > 1 else ():
            is_minor = look.rows <= _SHORT_ROWS and 10 * look.rows <= longest
            is_minor |= look.rows < longest and ending(file) in (*PLAIN, *WORKBOOKS, SHEET) and not look.tags
            # A short table of words is a legend.
            has_features = look.columns and (look.has_numbers or look.rows > min(_SHORT_ROWS, longest / 2))
            if look.rows <= 100 * len(names) and self._names_files(file, names):
                side[file] = "names files, but gives them no label, group or split"
            elif file.suffix == SHEET and not look.span and look.rows <= min(_SUMMARY_ROWS, longest / 10):
                side[file] = "is a short sheet, such as a summary, beside a long one"
            elif look.rows > _SHORT_ROWS and all(map(str.isdigit, look.names)) and len(look.names) in headed:
                raise DataError(f"{file} lacks the header that the other tables of its width have. Add it.")
            elif is_timed and not look.span:
                if "id" in look.tags and any(other.span and "id" in other.tags for other in sound.values()):
                    cause = f"{file} shares its ids with a table that has times, and has none itself."
                    raise AmbiguousError(cause, {"to pair their rows by id": {"time": "none"}})
                if look.columns and look.columns <= logged and look.rows > _SHORT_ROWS:
                    raise DataError(f"{file} has the other recordings' columns, but no time. Add it.")
                side[file] = "has no time column, while other files have"
            elif not (has_features or look.tags - {"id"} or (look.has_numbers and look.rows == longest)):
                side[file] = "holds no features or labels"
            elif is_minor and "time" not in look.tags and all(holders[trait] == 1 for trait in _traits(look)):
                side[file] = "shares neither its columns nor its length with the other tables"
        return side

    def _names_files(self, file: Path, names: set[str]) -> bool:
        stream = self._reading.stream(file)
        columns = [*stream.texts.values(), *(stream.tags.get(role, ()) for role in ("id", "sequence"))]
        for cells in map(set, columns):
            found = sum(key(cell.replace("\\", "/").rpartition("/")[2]) in names for cell in cells)
            if found > 1 and 2 * found >= len(cells) and not all(map(str.isdigit, cells)):
                return True
        return False

    def _pass_over_copies(
        self, files: list[Path], content: Callable[[Path], Hashable], same: Callable[[Path, Path], bool]
    ) -> None:
        """Leave out "a - Copy.csv" or "a.csv.gz" where it equals "a.csv". Splits find other copies."""
        alike: dict[Hashable, list[Path]] = defaultdict(list)
        for file in sorted(files, key=lambda file: len(file.name)):
            if not (held := content(file)):
                continue
            name = f"_{key(bare(file, self.root).name)}_"
            originals = alike[held, on_disk(file).parent]
            first = next(
                (o for o in originals if f"_{key(bare(o, self.root).name)}_" in name and same(o, file)), None
            )
            if first:
                self._pass_over([file], f"it is a copy of {first.name}")
            else:
                originals.append(file)

    def _refuse_unknown_columns(self, looks: dict[Path, Look | None]) -> None:
        if self.options.is_pinned or not all(looks.values()) or not looks:
            return
        names = {name for look in looks.values() if look for name in look.names}
        for role in ("time", "sequence", *(() if self.label_tables or self.side_tables else ["group"])):
            if (chosen := getattr(self.options, role, None)) not in (None, "none") and key(
                str(chosen)
            ) not in names:
                raise DataError(f"{next(iter(looks))}: {unknown(f'{role} column', chosen, names)}")

    def _bundled(self, bags: list[Path]) -> list[Bundle]:
        sensors = {source for view in (self.options.views or {}).values() for source in view.sources}
        try:
            return bundle_files(self.looks, bags, self.root, sensors, self.options.files)
        except DataError:
            if not self.options.is_pinned:
                raise
        # New recordings needn't be filed as the training data was.
        return bundle_files(self.looks, bags, self.root, sensors, None)


def _traits(look: Look) -> set[Hashable]:
    """Return what a table may have in common with others of its source. Any two may have a column 1."""
    named = {name for name in look.names if not name.isdigit() and name != "label"}
    return {look.rows, look.names, *named}


def _same_bytes(one: Path, other: Path) -> bool:
    return filecmp.cmp(one, other, shallow=False)


def split_bags(bundles: list[Bundle]) -> list[list[Bundle]]:
    """Return the runs of bags that are pieces of one: numbered in turn, each starting as the last ends."""
    numbered: dict[tuple[Path, str], list[tuple[int, Bundle]]] = defaultdict(list)
    for bundle in (bundle for bundle in bundles if bundle.is_bag and bundle.files[""].is_file()):
        file = bundle.files[""]
        if found := re.fullmatch(
            r"(.*?)(?:_?[\d\-_]{19})?_(\d+)", file.name.removesuffix(".zstd").rpartition(".")[0]
        ):
            numbered[file.parent, found[1]].append((int(found[2]), bundle))
    runs: list[list[Bundle]] = []
    for pieces in (pieces for pieces in numbered.values() if len(pieces) > 1):
        spans = {}
        for _, bundle in pieces:
            with suppress(DataError), explained(bundle.files[""]), opened(bundle.files[""]) as bag:
                spans[bundle.name] = bag.span_ns
        pieces = sorted((piece for piece in pieces if piece[1].name in spans), key=lambda p: spans[p[1].name])
        for (number, last), (following, bundle) in pairwise(pieces):
            (start, end), next_start = spans[last.name], spans[bundle.name][0]
            if (
                following == number + 1
                and max(end - _PIECE_GAP_NS, (start + end) // 2) < next_start < end + _PIECE_GAP_NS
            ):
                runs += [] if runs and runs[-1][-1] is last else [[last]]
                runs[-1].append(bundle)
    return runs


def joined_pieces(pieces: list[Bundle]) -> Bundle:
    return replace(pieces[0], files={str(place or ""): piece.files[""] for place, piece in enumerate(pieces)})
