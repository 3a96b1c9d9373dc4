"""From what a user names to an opened store: choosing the readers, importing, and reusing imports."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.components.reader import Reader
from fusion_engine.components.registry import create, registry
from fusion_engine.data.cache import cache_folder
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.importer import import_plan
from fusion_engine.data.layout import FORMAT_VERSION, digest, is_store
from fusion_engine.data.plan import Plan
from fusion_engine.data.sources import files_under, is_shown, join_plans, natural_order, signature
from fusion_engine.data.store import open_store, plan_of, require_every_shard
from fusion_engine.data.views import Window

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
# A reader, its name, or its settings. Without a name, the data's form chooses it.
ReaderChoice = Reader | str | Mapping[str, Any] | None


def open_data(
    source: Source,
    reader: ReaderChoice = None,
    window: Window | None = None,
    *,
    cache: str | Path | None = None,
    limit: int | None = None,
    skip_bad: bool = False,
    progress: Progress = silent,
) -> Dataset:
    """Return `source` as a store: itself if it is one, else its import in the cache.

    An import is reused while the source's files, the reader and all options are unchanged.
    """
    paths = _paths(source)
    if len(paths) == 1 and is_store(paths[0]) and limit is None:
        return open_store(paths[0])
    folder = (cache_folder(cache).expanduser() / "imports").resolve()
    job = _Import(paths, reader, window, folder)
    store = folder / f"{paths[0].stem[:40]}-{digest([job.info, limit, skip_bad])[:16]}.zarr"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Processes that want the same import wait for the first, and then reuse it.
        held = FileLock(store.with_suffix(".lock")).acquire()
    except OSError as error:
        raise DataError(f"The cache {folder} can't be written ({error.strerror}). Give --cache.") from error
    with held:
        with suppress(DataError):
            if (data := open_store(store)).info["source_key"] == job.source_key:
                require_every_shard(data)
                return data
        return job.run(store, limit=limit, skip_bad=skip_bad, overwrite=True, progress=progress)


def import_data(
    source: Source,
    store: str | Path,
    reader: ReaderChoice = None,
    window: Window | None = None,
    *,
    limit: int | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    workers: int | None = None,
) -> Dataset:
    """Import a file, a folder or a list of them into `store`, and return it opened."""
    job = _Import(_paths(source), reader, window, Path(store).expanduser().resolve())
    return job.run(
        store, limit=limit, skip_bad=skip_bad, overwrite=overwrite, progress=progress, workers=workers
    )


def choose_reader(paths: Path | Sequence[Path], reader: ReaderChoice = None) -> Reader | None:
    """Return the reader that was named, else the surest of those that recognise all `paths`, else None."""
    if isinstance(reader, Reader):
        return reader
    options = {"name": reader} if isinstance(reader, str) else dict(reader or {})
    name = options.pop("name", None)
    if name is None:
        scores = {
            name: min(
                _score(entry.component, path) for path in ([paths] if isinstance(paths, Path) else paths)
            )
            for name, entry in registry().entries["reader"].items()
        }
        name = max(scores, key=scores.__getitem__, default=None)
        if name is None or scores[name] <= 0:
            return None
    return create("reader", name, **options)


def _score(reader: Any, path: Path) -> float:
    try:
        return reader.recognises(path)
    except OSError as error:
        raise DataError(f"{error.filename or path} can't be read: {error.strerror}.") from error


def _paths(source: Source) -> list[Path]:
    given = [source] if isinstance(source, str | os.PathLike) else list(source)
    # Links keep their own names, since a file's name and folder may be its label.
    paths = [Path(os.path.abspath(Path(path).expanduser())) for path in given]  # noqa: PTH100
    if not paths:
        raise SettingsError("No data was given. Name a file, a folder or a store.")
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise DataError("A source is named twice, so its samples would be doubled. Name each once.")
    return paths


class _Import:
    """Some sources with their readers. A store among them has none. Files under `output` are ignored."""

    def __init__(self, paths: list[Path], choice: ReaderChoice, window: Window | None, output: Path) -> None:
        self.window = window
        self.readers: dict[Path, Reader | None] = {}
        self.notes: list[str] = []
        if len(paths) > 1 and not any(map(is_store, paths)):
            choice = choose_reader(paths, choice) or choice
        for path in paths:
            self._assign(path, choice, output)
        used = [reader for reader in self.readers.values() if reader]
        settings = list(
            {digest(found): found for found in (reader.as_settings() for reader in used)}.values()
        )
        self.info = {
            "reader": settings[0] if len(settings) == 1 else None,
            "readers": settings,
            "window": window and window.model_dump(mode="json"),
            "sources": [str(path) for path in paths],
        }
        inputs = [
            place
            for path, reader in self.readers.items()
            for place in (reader.inputs(path) if reader else [path / "zarr.json"])
        ]
        files = (file for place in inputs for file in files_under(place) if not file.is_relative_to(output))
        code = sorted(map(_revision, {type(reader) for reader in used}))
        self.source_key = signature(files, FORMAT_VERSION, code)

    def _assign(self, path: Path, choice: ReaderChoice, output: Path) -> None:
        if is_store(path):
            self.readers[path] = None
            return
        reader = choose_reader(path, choice)
        if reader and (path.is_file() or _score(reader, path) > 0):
            self.readers[path] = reader
            return
        members = [item for item in path.iterdir() if is_shown(item.name)] if path.is_dir() else []
        found: dict[Path, Reader | None] = {}
        passed_over = []
        for member in sorted(set(members) - {output}, key=natural_order):
            candidate = choose_reader(member, choice) if member.is_file() else None
            if candidate and _score(candidate, member) > 0:
                found[member] = candidate
            else:
                passed_over.append(member.name)
        if not (found or reader):
            raise DataError(_unrecognised(path))
        self.readers.update(found or {path: reader})
        if found and passed_over:
            self.notes.append(f"Not read in {path}: {', '.join(passed_over)}.")

    def _plan(self) -> Plan:
        plans = {path: plan_of(open_store(path), str(path)) for path, by in self.readers.items() if not by}
        pending = {path: reader for path, reader in self.readers.items() if reader}
        while pending:
            first, reader = next(iter(pending.items()))
            alike = [path for path, other in pending.items() if other == reader]
            pending = {path: other for path, other in pending.items() if other != reader}
            try:
                plans[first] = reader.plan_all(alike, self.window)
            except OSError as error:
                raise DataError(
                    f"{error.filename or first} can't be read: {error.strerror or error}."
                ) from error
        plan = join_plans({path: plans[path] for path in self.readers if path in plans})
        return replace(plan, notes=(*self.notes, *plan.notes))

    def run(self, store: str | Path, **options: Any) -> Dataset:
        plan, info = self._plan(), dict(self.info)
        if isinstance(info["reader"], dict):
            info["reader"] = {**info["reader"], **plan.settings}
        return import_plan(plan, store, info=info, source_key=self.source_key, **options)


def _revision(reader: type[Reader]) -> str:
    """Return what changes when a reader's package is upgraded, or a module beside it is edited."""
    entry = registry().entries["reader"].get(reader.name)
    code = b""
    with suppress(OSError, TypeError):
        file = Path(inspect.getfile(reader))
        modules = sorted(file.parent.glob("*.py")) if file.with_name("__init__.py").exists() else [file]
        code = b"".join(map(Path.read_bytes, modules))
    return digest([reader.name, entry and entry.version, code.hex()])


def _unrecognised(path: Path) -> str:
    endings = {file.suffix.lower() for file in islice(files_under(path), 1000)}
    if not endings:
        return f"{path} holds no files. Check the path."
    if endings & {".xlsx", ".xls", ".ods"}:
        fix = "Save each sheet as CSV."
    elif endings <= {".txt", ".dat", ".log"}:
        fix = "A table in text needs a name that ends in .csv or .tsv."
    elif endings & {".zip", ".tar", ".tgz", ".7z"}:
        fix = "Unpack the archive first."
    else:
        fix = f"The readers are: {', '.join(sorted(registry().entries['reader']))}."
    return f"{path} is in no format that a reader recognises. {fix}"
