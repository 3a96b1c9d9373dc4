"""From what a user names to an opened store: planning, importing, and reusing imports."""

import inspect
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from fusion_engine.basics.errors import DataError, SettingsError, listed
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.components.assigning import ReaderChoice, assign_readers, choose_reader, is_for_others
from fusion_engine.components.reader import Reader
from fusion_engine.components.registry import registry
from fusion_engine.components.unpacking import unpack_sources, unpacked
from fusion_engine.data.cache import cache_folder, in_use
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.digest import digest
from fusion_engine.data.importing.importer import import_plan
from fusion_engine.data.importing.joining import failing_plan, join_plans, plan_each, with_failures
from fusion_engine.data.importing.tallying import with_every_file
from fusion_engine.data.plan import Plan
from fusion_engine.data.s3.address import Address, Place, as_place, on_disk
from fusion_engine.data.sources import entries_under, is_empty, reworded, signature
from fusion_engine.data.store import open_store, plan_of, require_every_shard
from fusion_engine.data.store.layout import FORMAT_VERSION, is_store
from fusion_engine.data.store.uploading import require_room, upload
from fusion_engine.data.views import Window

__all__ = ["ReaderChoice", "Source", "choose_reader", "import_data", "is_for_others", "open_data", "unpacked"]

Source = str | os.PathLike[str] | Address | Iterable[str | os.PathLike[str] | Address]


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
    if len(paths) == 1 and (isinstance(paths[0], Address) or is_store(paths[0])) and limit is None:
        return open_store(paths[0])
    folder = cache_folder(cache) / "imports"
    job = _Import(paths, reader, window, folder.resolve(), cache)
    with _kept(job, folder, limit, skip_bad, progress=progress) as data:
        return data


@contextmanager
def _kept(
    job: "_Import", folder: Path, limit: int | None, skip_bad: bool, **options: Any
) -> Iterator[Dataset]:
    """Give the job's store in a folder of the cache, importing it unless it is there already."""
    store = in_use(folder / f"{job.name[:40]}-{digest([job.info, limit, skip_bad])[:16]}.zarr").resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Processes that want the same import wait for the first, and then reuse it.
        held = FileLock(store.with_suffix(".lock")).acquire()
    except OSError as error:
        raise DataError(f"The cache {folder} can't be written ({error.strerror}). Give --cache.") from error
    with held:
        data = None
        with suppress(DataError):
            if (found := open_store(store)).info["source_key"] == job.source_key:
                require_every_shard(found)
                data = found
        yield data or job.run(store, limit=limit, skip_bad=skip_bad, overwrite=True, **options)


def import_data(
    source: Source,
    store: str | Place,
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
    paths, target = _paths(source), as_place(store)
    options: dict[str, Any] = {"limit": limit, "skip_bad": skip_bad, "progress": progress, "workers": workers}
    if isinstance(target, Path):
        return _Import(paths, reader, window, target.resolve()).run(target, overwrite=overwrite, **options)
    require_room(target, overwrite)
    if len(paths) == 1 and isinstance(paths[0], Path) and is_store(paths[0]) and limit is None:
        require_every_shard(open_store(paths[0]))
        upload(paths[0], target, overwrite, progress)
    else:
        # It stays in the cache until it is uploaded, so that the same command goes on from there.
        folder = cache_folder() / "uploads"
        with _kept(_Import(paths, reader, window, folder.resolve()), folder, **options) as data:
            upload(Path(data.info["path"]), target, overwrite, progress)
            shutil.rmtree(data.info["path"])
    return open_store(target)


def _paths(source: Source) -> list[Place]:
    given = map(as_place, [source] if isinstance(source, str | os.PathLike | Address) else source)
    # Links keep their own names, since a file's name and folder may be its label.
    paths = [Path(os.path.abspath(at)) if isinstance(at, Path) else at for at in given]  # noqa: PTH100
    if not paths:
        raise SettingsError("No data was given. Name a file, a folder or a store.")
    for path in on_disk(paths):
        if not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise DataError("A source is named twice, so its samples would be doubled. Name each once.")
    return paths


class _Import:
    """Some sources with their readers. A store among them has none. Files under `output` are ignored."""

    def __init__(
        self,
        paths: list[Place],
        choice: ReaderChoice,
        window: Window | None,
        output: Path,
        cache: str | Path | None = None,
    ) -> None:
        self.name, self.window, self.sources = paths[0].stem, window, unpack_sources(on_disk(paths), cache)
        self._on_s3 = [open_store(path) for path in paths if isinstance(path, Address)]
        self._ignored = (f"{output}{os.sep}", f"{cache_folder(cache)}{os.sep}")
        self._listings: dict[Path, list[Path]] = {}
        with self._in_users_terms():
            self.readers = assign_readers(self.sources.paths, choice)
        used = [reader for reader in self.readers.values() if reader]
        settings = list(
            {digest(found): found for found in (reader.as_settings() for reader in used)}.values()
        )
        self.info: dict[str, Any] = {
            "reader": settings[0] if len(settings) == 1 else None,
            "readers": settings,
            "window": window and window.model_dump(mode="json"),
            "sources": [str(path) for path in paths],
        }
        inputs = [
            place
            for path, reader in self.readers.items()
            for place in (
                reader.inputs(path) if reader else [path / name for name in ("zarr.json", ".zattrs")]
            )
        ]
        # The account names every file, so one that is only added makes an import stale too.
        names = [str(file) for path in self.sources.paths for file in self._listing(path)]
        code = sorted(map(_revision, {type(reader) for reader in used}))
        files = (file for place in inputs for file in self._listing(place))
        zips = [*self.sources.passed_over, *self.sources.failed]
        self.source_key = signature(
            files, FORMAT_VERSION, code, names, zips, *(store.info["fingerprint"] for store in self._on_s3)
        )

    def _listing(self, path: Path) -> list[Path]:
        if path not in self._listings:
            ignored = tuple(place for place in self._ignored if not f"{path}{os.sep}".startswith(place))
            found = entries_under(path)
            self._listings[path] = [f for f in found if f == path or not f"{f}{os.sep}".startswith(ignored)]
        return self._listings[path]

    @contextmanager
    def _in_users_terms(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if self.sources.mirror is None:
                raise
            raise reworded(error, self.sources.in_users_terms) from error

    def _plan_with(self, reader: Reader | None, paths: list[Path]) -> Plan:
        if reader is None:
            return _plan_of_store(open_store(paths[0]), paths[0])
        links = {key: self.sources.mirrored(value) for key, value in reader if isinstance(value, Path)}
        plan = reader.model_copy(update=links).plan_all(paths, self.window)
        files = (file for path in paths for file in self._listing(path))
        return with_every_file(plan, files, f'the reader "{reader.name}"')

    def _plan(self) -> Plan:
        alike: dict[Any, list[Path]] = {}
        for path, reader in self.readers.items():
            alike.setdefault(reader.name if reader else path, []).append(path)
        planners = {
            paths[0]: partial(self._plan_with, self.readers[paths[0]], paths) for paths in alike.values()
        }
        for store in self._on_s3:
            planners[Path(store.info["path"])] = partial(_plan_of_store, store, store.info["path"])
        plan = join_plans(plan_each(planners))
        if not plan.views:
            for part in plan.parts:
                part.load()  # Every source has failed, and this raises the first one's error.
            raise DataError(f"{listed(self.info['sources'])} holds no samples. Check the path.")
        plan = with_failures(plan, [failing_plan(*failure) for failure in self.sources.failed.items()])
        used = {**dict.fromkeys(self.sources.opened, "unpacked"), **(plan.used_files or {})}
        unused = {**self.sources.passed_over, **plan.unused_files}
        for file in (file for path in self.sources.paths for file in self._listing(path)):
            if file not in used and file not in unused:
                unused[file] = "empty" if is_empty(file) else "no reader takes it"
        return replace(plan, used_files=used, unused_files=unused)

    def run(self, store: str | Path, **options: Any) -> Dataset:
        folders = [p if self._listing(p) != [p] else p.parent for p in self.sources.paths]
        root = os.path.commonpath(folders or [Path(os.sep)])
        with self._in_users_terms():
            plan, info = self._plan(), dict(self.info)
            if isinstance(info["reader"], dict):
                info["reader"] = {**info["reader"], **plan.settings}
            options |= {"root": Path(root), "reword": self.sources.in_users_terms}
            return import_plan(plan, store, info=info, source_key=self.source_key, **options)


def _plan_of_store(store: Dataset, name: str | Path) -> Plan:
    return replace(plan_of(store, str(name)), used_files={Path(name): "store"})


def _revision(reader: type[Reader]) -> str:
    """Return what changes when a reader's package is upgraded, or a module beside it is edited."""
    entry = registry().entries["reader"].get(reader.name)
    code = b""
    with suppress(OSError, TypeError):
        file = Path(inspect.getfile(reader))
        modules = sorted(file.parent.glob("*.py")) if file.with_name("__init__.py").exists() else [file]
        code = b"".join(map(Path.read_bytes, modules))
    return digest([reader.name, entry and entry.version, code.hex()])
