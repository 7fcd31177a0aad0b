"""Lists folders and zips alike. Nothing is unpacked to disk, so a zip can overwrite nothing."""

import functools
import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from warplab_grader.intake.reading import Unreadable

MAX_ENTRIES = 100_000
_UTF8_NAMES = 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, NotImplementedError, ValueError)


@dataclass(frozen=True)
class Entry:
    parts: tuple[str, ...]
    size: int
    read: Callable[[], bytes]

    @property
    def name(self) -> str:
        return "/".join(self.parts)


def _is_litter(parts: tuple[str, ...]) -> bool:
    return any(part.startswith(".") or part in ("__MACOSX", "__pycache__") for part in parts)


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"{path.name} cannot be read: {error.strerror}") from None


def folder_entries(folder: Path) -> list[Entry]:
    """Links are passed over: one could lead to the solutions."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink())
    entries = (
        Entry(path.relative_to(folder).parts, path.stat().st_size, functools.partial(_read_file, path))
        for path in files
    )
    return [entry for entry in entries if not _is_litter(entry.parts)]


def _name(info: zipfile.ZipInfo) -> str:
    """Many tools write UTF-8 names without saying so."""
    name = info.filename
    if not info.flag_bits & _UTF8_NAMES:
        try:
            name = name.encode("cp437").decode()
        except UnicodeError:
            name = info.filename
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _read_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    try:
        with archive.open(info) as member:
            return member.read(info.file_size + 1)  # unpacks no more than was declared, and checks the CRC
    except _DAMAGE as error:
        cause = "encrypted" if info.flag_bits & 1 else f"corrupt in the zip ({error})"
        raise Unreadable(f"{_name(info).rpartition('/')[2]} is {cause}") from None


def zip_entries(name: str, source: Path | bytes, max_bytes: int) -> list[Entry]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source)
    except _DAMAGE:
        raise Unreadable(f"{name} is a corrupt or truncated zip, or no zip at all") from None
    members = archive.infolist()
    if len(members) > MAX_ENTRIES:
        raise Unreadable(f"{name} has more than the limit of {MAX_ENTRIES:,} files")
    if sum(info.file_size for info in members) > max_bytes:
        raise Unreadable(f"{name} would unpack to more than the limit of {max_bytes >> 20:,} MiB")
    entries = []
    for info in members:
        path = _name(info)
        if re.match(r"/|[A-Za-z]:/", path) or ".." in path.split("/"):
            raise Unreadable(f"{name} has a path that escapes its folder: {path!r}")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack without a bound
            raise Unreadable(f"{name} is compressed in an unusual way. Make it an ordinary zip")
        parts = tuple(part for part in path.split("/") if part not in ("", "."))
        if parts and not path.endswith("/") and not _is_litter(parts):
            entries.append(Entry(parts, info.file_size, functools.partial(_read_member, archive, info)))
    return sorted(entries, key=lambda entry: entry.parts)
