"""Shows sources as they would be with their zips unpacked in place, in a folder of links in the cache."""

import filecmp
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from filelock import FileLock

from fusion_engine.basics.errors import DataError
from fusion_engine.components.assigning import has_fixed_layout
from fusion_engine.data.cache import cache_folder, in_use
from fusion_engine.data.digest import digest
from fusion_engine.data.importing import zips
from fusion_engine.data.sources import entries_under, is_empty, signature, splits_in

MAX_DEPTH = 3


@dataclass
class Unpacked:
    """Sources to read in place of the user's. Every path here is below `mirror`, which stands for `home`.

    opened, passed_over, failed: the zips, with the reason or the error where they weren't unpacked.
    """

    paths: list[Path]
    home: Path = Path()
    mirror: Path | None = None
    opened: list[Path] = field(default_factory=list)
    passed_over: dict[Path, str] = field(default_factory=dict)
    failed: dict[Path, DataError] = field(default_factory=dict)

    def mirrored(self, path: Path) -> Path:
        """Return the link that stands for one of the user's files, if there is one."""
        if self.mirror and path.absolute().is_relative_to(self.home):
            link = self.mirror / path.absolute().relative_to(self.home)
            return link if link.exists() else path
        return path

    def in_users_terms(self, text: str) -> str:
        return text.replace(str(self.mirror), str(self.home)) if self.mirror else text


def unpacked(paths: Sequence[Path], cache: str | Path | None = None) -> list[Path]:
    """Return the paths to hand to a reader: these, or if they hold zips, stand-ins with those unpacked."""
    found = unpack_sources([path.absolute() for path in paths], cache)
    for error in found.failed.values():
        raise error
    return found.paths


def unpack_sources(paths: Sequence[Path], cache: str | Path | None = None) -> Unpacked:
    folder = cache_folder(cache) / "unpacked"
    listings = {path: list(entries_under(path)) for path in paths}
    # A published data set has its annotations, or its own download, in zips that no reader needs.
    closed = [
        path
        for path, entries in listings.items()
        if not any(map(zips.is_zip, entries)) or (path.is_dir() and has_fixed_layout(path))
    ]
    if len(closed) == len(paths):
        return Unpacked(list(paths))
    home = Path(os.path.commonpath([path.parent for path in paths]))
    place = folder / f"{paths[0].stem[:40]}-{digest(paths)[:16]}"
    # All of a source's path is mirrored, since the names of the folders above it may be labels.
    mirror = place / "files" / home.relative_to(home.anchor)
    tree = _Tree(Unpacked([mirror / path.relative_to(home) for path in paths], home, mirror), folder)
    for path, entries in listings.items():
        kept = [path] if path in closed else (e for e in entries if not e.is_relative_to(folder))
        tree.links |= {mirror / entry.relative_to(home): entry for entry in kept}
    try:
        tree.open_zips()
        _keep_fresh(place, paths, digest(sorted(map(str, tree.links.items()))), lambda _: tree.write_links())
    except OSError as error:
        raise DataError(
            f"The zips of {paths[0]} can't be unpacked into {folder} ({error.strerror or error}). "
            "Free some space, or give --cache."
        ) from error
    if tree.found.failed and not tree.links:
        raise next(iter(tree.found.failed.values()))
    return tree.found


class _Tree:
    """The links that a mirror will hold, each with the file that it leads to."""

    def __init__(self, found: Unpacked, cache: Path) -> None:
        self.found, self.cache = found, cache
        self.links: dict[Path, Path] = {}
        # For a zip inside another: the outermost one. For that: how much more may be unpacked from it.
        self._outer: dict[Path, Path] = {}
        self._room: dict[Path, int] = {}

    def open_zips(self) -> None:
        for depth in range(MAX_DEPTH + 1):
            by_folder: dict[Path, dict[Path, dict[Path, Path]]] = defaultdict(dict)
            for link in [link for link, file in self.links.items() if zips.is_zip(file)]:
                file = self.links.pop(link)
                try:
                    if depth == MAX_DEPTH:
                        raise DataError(f"{file} lies {MAX_DEPTH} zips deep, the limit. Unpack it yourself.")
                    if members := {} if is_empty(file) else self._members(file):
                        by_folder[link.parent][link] = members
                    elif link in self.found.paths:
                        raise DataError(f"{file} holds no files. Check the path.")
                    else:
                        self.found.passed_over[link] = "empty"
                except DataError as error:
                    named = DataError(self.found.in_users_terms(str(error).replace(str(file), str(link))))
                    if link in self.found.paths:
                        raise named from error
                    self.found.failed[link] = named
            for neighbours in by_folder.values():
                self._place(neighbours)

    def _members(self, file: Path) -> dict[Path, Path]:
        """Return the zip's files by their paths in it."""
        outer = self._outer.get(file, file)
        room = self._room.setdefault(outer, zips.allowance(outer))
        place = self.cache / f"{file.stem[:40]}-{digest(str(file))[:16]}"
        root = _keep_fresh(place, [outer], signature([file]), partial(zips.unpack, file, most_bytes=room))
        entries = list(entries_under(root))
        self._room[outer] -= sum(entry.stat().st_size for entry in entries)
        self._outer |= dict.fromkeys(filter(zips.is_zip, entries), outer)
        # A zipped zarr group may have its metadata at the top.
        return {Path(file.stem) if entry == root else entry.relative_to(root): entry for entry in entries}

    def _place(self, neighbours: dict[Path, dict[Path, Path]]) -> None:
        """Put the members of one folder's zips beside them, or where that loses a name, in a folder each."""
        for link, members in list(neighbours.items()):
            if any(self._holds(base, members) for base in (link.parent, link.with_suffix(""))):
                if link in self.found.paths:
                    raise DataError(f"{link.name} is also given unpacked, so it would count twice. Name one.")
                self.found.passed_over[link] = "its files lie unpacked beside it"
                del neighbours[link]
        claims = Counter(name for members in neighbours.values() for name in members)
        tops = {link: {name.parts[0] for name in members} for link, members in neighbours.items()}
        loose = {link: sum(len(name.parts) == 1 for name in members) for link, members in neighbours.items()}
        # As with cat.zip beside dog.zip.
        are_classes = len(neighbours) > 1 and any(loose[link] == len(tops[link]) > 1 for link in loose)
        for link, members in neighbours.items():
            is_source, is_wrapped = link in self.found.paths, len(tops[link]) == 1
            is_apart = (
                any(claims[name] > 1 or link.parent / name in self.links for name in members)
                or (is_source and not is_wrapped)
                or (are_classes and loose[link] == len(tops[link]))
                or (splits_in(link.stem) and not any(map(splits_in, tops[link])))
            )
            base = link.with_suffix("") if is_apart else link.parent
            while any(base / name in self.links for name in members) or base in self.links:
                base = base.with_name(f"{base.name}_")
            self.links |= {base / name: file for name, file in members.items()}
            self.found.opened.append(link)
            if is_source:
                inner = base / min(tops[link]) if is_wrapped and not is_apart else base
                paths = (inner if path == link else path for path in self.found.paths)
                self.found.paths = list(dict.fromkeys(paths))

    def _holds(self, base: Path, members: dict[Path, Path]) -> bool:
        return all(
            (twin := self.links.get(base / name))
            and (file.is_dir() or filecmp.cmp(file, twin, shallow=False))
            for name, file in members.items()
        )

    def write_links(self) -> None:
        for folder in {link.parent for link in self.links}:
            folder.mkdir(parents=True, exist_ok=True)
        for link, file in self.links.items():
            link.symlink_to(file)


def _keep_fresh(place: Path, sources: Sequence[Path], state: str, fill: Callable[[Path], None]) -> Path:
    """Return the folder `files` in `place`, filled anew unless it was filled whole for this `state`."""
    files, stamp = place / "files", place / "state"
    in_use(place, sources).mkdir(parents=True, exist_ok=True)
    with FileLock(place / "lock"):
        if not (files.is_dir() and stamp.exists() and stamp.read_text() == _state(state, files)):
            stamp.unlink(missing_ok=True)
            shutil.rmtree(files, ignore_errors=True)
            files.mkdir()
            try:
                fill(files)
            except BaseException:
                shutil.rmtree(files, ignore_errors=True)
                raise
            stamp.write_text(_state(state, files))
    return files


def _state(state: str, files: Path) -> str:
    """A file that was lost or changed in the cache must not pass for the source's."""
    return signature(sorted(files.rglob("*")), state)
