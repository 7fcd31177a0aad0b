"""Reads one student's files, within limits."""

import collections
from collections.abc import Iterable
from dataclasses import replace

from warplab_grader.intake.archives import Entry, zip_entries
from warplab_grader.intake.reading import Unreadable

MAX_FILE_BYTES, MAX_STUDENT_BYTES = 50 * 2**20, 100 * 2**20
MAX_STUDENT_FILES, MAX_STUDENT_ZIPS = 1000, 20

TIMESTAMP = "timestamp.txt"
BOOKKEEPING = (TIMESTAMP, "submission_secret.txt")  # nbgrader's. They count only where no student could have put them


def uploaded(entry: Entry, parts: tuple[str, ...]) -> list[Entry]:
    return [replace(entry, parts=parts)] * (parts[-1] not in BOOKKEEPING)


def clash(name: str, other: str) -> bool:
    """Whether one folder cannot hold both files."""
    return f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/")


def _unpacked(entry: Entry) -> list[Entry]:
    """Its files take its place."""
    inside = zip_entries(entry.name, _read(entry), MAX_STUDENT_BYTES)
    while len({item.parts[0] for item in inside}) == 1 and all(len(item.parts) > 1 for item in inside):
        inside = [replace(item, parts=item.parts[1:]) for item in inside]
    return [kept for item in inside for kept in uploaded(item, entry.parts[:-1] + item.parts)]


def _read(entry: Entry) -> bytes:
    if entry.size > MAX_FILE_BYTES:
        raise Unreadable(f"{entry.name} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    if any(len(part.encode(errors="replace")) > 255 for part in entry.parts) or len(entry.name) > 1000:
        raise Unreadable(f"{entry.name[:40]}… has too long a name")
    return entry.read()


def read_files(entries: Iterable[Entry]) -> tuple[dict[str, bytes], list[str]]:
    """A student's files, with their zips opened, and why any others were left out."""
    files, faults, room = dict[str, bytes](), list[str](), MAX_STUDENT_BYTES
    opened, waiting, zips = list[Entry](), collections.deque(entries), 0
    while waiting:
        if not (entry := waiting.popleft()).name.lower().endswith(".zip"):
            opened.append(entry)
        elif (zips := zips + 1) > MAX_STUDENT_ZIPS:
            faults.append(f"{entry.name} is past the limit of {MAX_STUDENT_ZIPS} zips")
        else:
            try:
                waiting.extendleft(reversed(_unpacked(entry)))
            except Unreadable as fault:
                faults.append(str(fault))
    for entry in sorted(opened, key=lambda item: not item.name.lower().endswith(".ipynb")):
        try:
            if len(files) >= MAX_STUDENT_FILES or (room < entry.size <= MAX_FILE_BYTES):
                faults.append(
                    f"the files pass the limit of {MAX_STUDENT_FILES:,} files or {MAX_STUDENT_BYTES >> 20} MiB"
                )
                break
            name = entry.name
            while any(clash(name, other) for other in files):
                name = f"_{name}"
            files[name] = _read(entry)
            room -= entry.size
        except Unreadable as fault:
            faults.append(str(fault))
    return files, faults
