"""Which reader reads each of the files and folders that a user names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from fusion_engine.basics.errors import DataError, listed
from fusion_engine.components.reader import Reader
from fusion_engine.components.registry import create, registry
from fusion_engine.data.sources import entries_under, is_empty, naming_files
from fusion_engine.data.store.layout import is_store

# A reader, its name, or its settings. Without a name, the data's form chooses it.
ReaderChoice = Reader | str | Mapping[str, Any] | None
# Up to the first score, a reader may have seen only a stray file of its own in a folder. From the second
# on, a file is a source by itself, and no list of classes or poses.
_UNSURE, _SURE = 0.5, 0.9


def choose_reader(paths: Path | Sequence[Path], reader: ReaderChoice = None) -> Reader | None:
    """Return the reader that was named, else the surest of those that recognise all `paths`, else None."""
    named, options = _named(reader)
    kind = None if named else _surest([paths] if isinstance(paths, Path) else paths, _all_kinds())
    return create("reader", kind.name, **options) if kind else named


def assign_readers(paths: Sequence[Path], choice: ReaderChoice = None) -> dict[Path, Reader | None]:
    """Return the reader of each source, or of each file in a folder that no reader takes whole.

    A store has none. Where several readers are needed, each gets the options that it has.
    """
    named, options = _named(choice)
    kinds = reader_kinds(paths, type(named) if named else None)
    for path in paths:
        if not any(member.is_relative_to(path) for member in kinds):
            raise DataError(_unrecognised(path))
    needed = dict.fromkeys(filter(None, kinds.values()))
    known = {key for kind in needed for key in kind.model_fields}
    readers = {
        kind: named
        if isinstance(named, kind)
        else create(
            "reader",
            kind.name,
            **{key: value for key, value in options.items() if key in kind.model_fields or key not in known},
        )
        for kind in needed
    }
    return {path: readers[kind] if kind else None for path, kind in kinds.items()}


def reader_kinds(paths: Sequence[Path], named: type[Reader] | None = None) -> dict[Path, type[Reader] | None]:
    """Return what `assign_readers` would, as classes, and without the sources that none recognises."""
    sources = [path for path in paths if not is_store(path)]
    kinds = [named] if named else _all_kinds()
    if len(sources) > 1 and (common := _surest(sources, kinds)):
        return {path: common if path in sources else None for path in paths}
    found = {path: _members(path, kinds) for path in sources}
    if named:
        # Among sources of several formats, the named reader is for its own.
        others = _all_kinds() if any(found.values()) else []
        found = {path: own or _members(path, others) or {path: named} for path, own in found.items()}
    return {member: kind for path in paths for member, kind in found.get(path, {path: None}).items()}


def is_for_others(reader: Reader, paths: Sequence[Path]) -> bool:
    """Whether `reader` recognises none of these sources, while another reader does. Unpack zips first."""
    sources = [path for path in paths if path.exists() and not is_store(path)]
    return not any(_members(path, [type(reader)]) for path in sources) and bool(reader_kinds(sources))


def has_fixed_layout(folder: Path) -> bool:
    """Whether a reader knows a folder for certain, as a published data set."""
    return any(_score(kind, folder) >= 1 for kind in _all_kinds())


def _named(choice: ReaderChoice) -> tuple[Reader | None, dict[str, Any]]:
    """Return the reader if it is named, else the options for the one that the data asks for."""
    if isinstance(choice, Reader):
        return choice, {}
    options = {"name": choice} if isinstance(choice, str) else dict(choice or {})
    name = options.pop("name", None)
    return (None, options) if name is None else (create("reader", name, **options), {})


def _all_kinds() -> list[Any]:
    return [entry.component for entry in registry().entries["reader"].values()]


def _surest(paths: Sequence[Path], kinds: Sequence[type[Reader]]) -> type[Reader] | None:
    scores = {}
    for kind in kinds:
        found = ((_score(kind, path), path) for path in paths)
        scores[kind] = min((score for score, path in found if score or not kind.attaches(path)), default=0)
    return max((kind for kind in scores if scores[kind] > 0), key=scores.__getitem__, default=None)


def _members(path: Path, kinds: Sequence[type[Reader]]) -> dict[Path, type[Reader]]:
    """Return the source with its reader or, if more of it is read that way, its files with theirs."""
    scores = {kind: _score(kind, path) for kind in kinds}
    whole = max(filter(scores.get, scores), key=scores.__getitem__, default=None)
    if not path.is_dir() or (whole and scores[whole] > _UNSURE):
        return {path: whole} if whole else {}
    by_ending: dict[str, list[Path]] = defaultdict(list)
    for entry in entries_under(path):
        by_ending[entry.suffix].append(entry)
    endings = {ending for ending, alike in by_ending.items() if whole and _score(whole, alike[0])}
    own = [entry for ending in endings for entry in by_ending[ending]]
    if whole and 2 * len(own) > sum(map(len, by_ending.values())):
        return {path: whole}
    of_files = [kind for kind in kinds if not scores[kind]]
    entries = (e for e in entries_under(path) if not (e.suffix in endings or is_empty(e) or is_store(e)))
    found = {entry: kind for entry in entries if (kind := _surest([entry], of_files))}
    sure = {entry: kind for entry, kind in found.items() if _score(kind, entry) >= _SURE}
    if whole and not (sure and len(sure) >= len(own) and _bytes(sure) > _bytes(own)):
        return {path: whole}
    return sure or found


def _bytes(entries: Iterable[Path]) -> int:
    return sum(
        file.stat().st_size for entry in entries for file in (entry, *entry.rglob("*")) if file.is_file()
    )


def _score(kind: type[Reader], path: Path) -> float:
    with naming_files(path):
        return kind.recognises(path)


def _unrecognised(path: Path) -> str:
    entries = list(islice(entries_under(path), 1000))
    if not entries:
        return f"{path} holds no files. Check the path."
    if stores := list(filter(is_store, entries)):
        return f"{path} holds stores, such as {stores[0].name}. Name each that you want as a source."
    held = f" It holds {listed((entry.name for entry in entries), 3)}." if path.is_dir() else ""
    readers = ", ".join(sorted(registry().entries["reader"]))
    return f"{path} is in no format that a reader recognises.{held} The readers are: {readers}."
