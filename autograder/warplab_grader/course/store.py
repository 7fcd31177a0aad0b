"""A student's files in the course's folders. A kill at any point leaves the old file or the new one."""

import contextlib
import fcntl
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import nbformat

from warplab_grader.course.settings import CourseError
from warplab_grader.intake.archives import folder_entries

_NBGRADER_TROUBLE = r"[][*?]|^\s|\s$"  # it reads ids as file patterns, and trims them


def student_id(name: str, known: set[str]) -> str:
    """Formgrader puts ids into its pages as they are. One that the gradebook has already stays."""

    def encoded(pattern: str) -> str:
        return re.sub(pattern, lambda match: f"%{ord(match[0]):02X}", name.encode(errors="replace").decode())

    plain = encoded(_NBGRADER_TROUBLE)
    return plain if plain in known else encoded(rf'{_NBGRADER_TROUBLE}|[<>"&\\\x00-\x1f]')


def write_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(".warplab-partial")
    partial.write_bytes(data)
    partial.replace(path)


def replace_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """A kill may leave part of it, which the next run sees and writes again."""
    if folder.is_dir() and {entry.name: entry.read() for entry in folder_entries(folder)} == files:
        return
    shutil.rmtree(folder, ignore_errors=True)
    for name, data in files.items():
        write_file(folder / name, data)


def read_graded(path: Path) -> Any | None:
    with contextlib.suppress(OSError, ValueError):
        return nbformat.reads(path.read_text(encoding="utf-8"), as_version=4)
    return None


@contextlib.contextmanager
def sole_writer(root: Path) -> Iterator[None]:
    folder = os.open(root, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CourseError(f"another `warplab grade` is at work in {root}. Wait for it to end.") from None
        except OSError:  # some network file systems have no locks
            pass
        yield
    finally:
        os.close(folder)
