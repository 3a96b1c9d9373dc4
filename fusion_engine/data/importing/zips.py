"""Unpacks a zip, unless it could write outside its folder or fill the disk."""

import shutil
import stat
import zipfile
import zlib
from contextlib import suppress
from lzma import LZMAError
from pathlib import Path, PurePosixPath, PureWindowsPath

from fusion_engine.basics.errors import DataError

MAX_MEMBERS = 2_000_000
# Zips may unpack to this size, or to so many times their own if that is more.
ANY_ZIP_BYTES, MAX_GROWTH = 2 << 30, 200
_ENCRYPTED, _NAMED_IN_UTF8 = 0x1, 0x800


def is_zip(path: Path) -> bool:
    """By name, since workbooks and NumPy archives are zips inside too."""
    return path.name.lower().endswith(".zip") and path.is_file()


def allowance(file: Path) -> int:
    """Return the bytes that a zip may unpack to, with all the zips inside it."""
    return max(ANY_ZIP_BYTES, MAX_GROWTH * file.stat().st_size)


def unpack(file: Path, folder: Path, most_bytes: int) -> None:
    """Write the zip's files into `folder`. Its list of members is checked before anything is written."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = _members(archive, file)
            size, free = sum(member.file_size for member in members.values()), shutil.disk_usage(folder).free
            if size > most_bytes:
                raise DataError(
                    f"{file} unpacks to {size / 1e9:,.1f} GB. The limit is {ANY_ZIP_BYTES >> 30} GB, or "
                    f"{MAX_GROWTH} times a zip's size if that is more. If you trust it, unpack it yourself."
                )
            if size > free:
                raise OSError(
                    f"{file.name} unpacks to {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free"
                )
            for name, member in members.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, (folder / name).open("wb") as plain:
                    shutil.copyfileobj(packed, plain)
    except NotImplementedError as error:
        raise DataError(
            f"{file} can't be unpacked ({error}). Unpack it with the tool that made it."
        ) from error
    except (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, UnicodeError) as error:
        raise DataError(f"{file} is damaged or is no zip ({error}). Download it again.") from error


def _members(archive: zipfile.ZipFile, file: Path) -> dict[PurePosixPath, zipfile.ZipInfo]:
    if len(archive.infolist()) > MAX_MEMBERS:
        raise DataError(f"{file} holds more than {MAX_MEMBERS:,} files, the limit. Unpack it yourself.")
    members: dict[PurePosixPath, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        text = member.filename.replace("\\", "/")
        if not member.flag_bits & _NAMED_IN_UTF8:
            with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so.
                text = text.encode("cp437").decode()
        name = PurePosixPath(text)
        if text.endswith("/"):
            continue
        faults = {
            "leads outside its folder": PureWindowsPath(text).anchor or ".." in name.parts or not name.parts,
            "is a link": stat.S_ISLNK(member.external_attr >> 16),
            "needs a password": member.flag_bits & _ENCRYPTED,
            "comes twice": name in members,
        }
        for fault in filter(faults.get, faults):
            raise DataError(f'{file}: its member "{text}" {fault}. If you trust it, unpack it yourself.')
        members[name] = member
    for both in members.keys() & {folder for name in members for folder in name.parents}:
        raise DataError(f'{file}: its member "{both}" is both a file and a folder. Make the zip again.')
    return members
