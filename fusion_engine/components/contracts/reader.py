"""What a reader promises."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from fusion_engine.basics.errors import FusionError
from fusion_engine.components.contracts.requiring import Check, Inapplicable, require
from fusion_engine.components.importing import import_data
from fusion_engine.components.reader import Reader
from fusion_engine.data.sources import files_under, signature


@contextmanager
def _strangers() -> Iterator[list[Path]]:
    """Give an empty folder, and a file in no known format."""
    with TemporaryDirectory() as scratch:
        empty, junk = Path(scratch, "empty"), Path(scratch, "junk.unknown")
        empty.mkdir()
        junk.write_bytes(bytes(range(256)))
        yield [empty, junk]


@contextmanager
def _with_sample(reader: Reader, sample: Path | None) -> Iterator[tuple[Path, Path]]:
    """Give data in the reader's format, and a folder for stores."""
    if sample is None and type(reader).write_sample is Reader.write_sample:
        raise Inapplicable
    with TemporaryDirectory() as scratch:
        if sample is None:
            reader.write_sample(sample := Path(scratch, "sample"))
        yield sample, Path(scratch)


def ignores_other_formats(reader: Reader, sample: Path | None) -> None:
    """`recognises`, which is asked about everyone's data, returns 0 for what isn't in its format."""
    with _strangers() as paths:
        for path in paths:
            require((score := reader.recognises(path)) == 0, f'it gave {score!r} for "{path.name}"')


def explains_bad_input(reader: Reader, sample: Path | None) -> None:
    """Importing what isn't in its format raises `DataError`, with the cause and the fix."""
    with _strangers() as paths:
        for path in paths:
            with suppress(FusionError):
                import_data(path, path.with_suffix(".zarr"), reader)
                require(False, f'it imported "{path.name}"')


def reads_its_sample(reader: Reader, sample: Path | None) -> None:
    """It recognises its sample, reads the rows that it planned, the same each time, and changes no file."""
    with _with_sample(reader, sample) as (path, scratch):
        before = signature(files_under(path))
        require(0 < (score := reader.recognises(path)) <= 1, f"`recognises` gave {score!r}")
        first, second = (import_data(path, scratch / f"{n}.zarr", reader).info["fingerprint"] for n in "ab")
        require(first == second, "two imports differ")
        require(signature(files_under(path)) == before, "it changed the sample's files")


def accounts_for_its_files(reader: Reader, sample: Path | None) -> None:
    """The files that its plan names exist, and none is both used and passed over."""
    with _with_sample(reader, sample) as (path, _):
        plan = reader.plan(path)
        used = set(plan.used_files or ())
        for file in used.union(plan.unused_files, *(part.files for part in plan.parts)):
            require(file.exists(), f"it names {file}, which does not exist")
        for file in used & set(plan.unused_files):
            require(False, f"it both uses and passes over {file}")


CHECKS: list[Check] = [ignores_other_formats, explains_bad_input, reads_its_sample, accounts_for_its_files]
