"""How each check last went, kept in the student's workspace. Losing it must never cost them a verdict."""

import contextlib
import fcntl
import os
from pathlib import Path
from typing import Annotated

import msgspec

from warplab.lessons import lessons

FILE, VERSION = ".warplab-progress.json", 1


class Mark(msgspec.Struct, frozen=True):
    outcome: Annotated[str, msgspec.Meta(max_length=40)]
    score: Annotated[float, msgspec.Meta(ge=0, le=1)]


class _Versioned(msgspec.Struct):
    version: int


class _Progress(_Versioned):
    exercises: dict[str, Mark]


def workspace() -> Path:
    """A lesson runs in its module's folder, and the index in the one above. Any other folder is its own workspace."""
    here = Path.cwd()
    return here.parent if here.name in {lesson.module for lesson in lessons()} else here


def _read(path: Path) -> dict[str, Mark] | None:
    """None for a file that a newer warplab wrote."""
    try:
        text = path.read_bytes()
        if msgspec.json.decode(text, type=_Versioned).version > VERSION:
            return None
        return msgspec.json.decode(text, type=_Progress).exercises
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return {}


def load() -> dict[str, Mark]:
    try:
        return _read(workspace() / FILE) or {}
    except OSError:  # the working folder is gone
        return {}


def save(exercise: str, mark: Mark) -> bool:
    """Says whether the mark was kept."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
        path = workspace() / FILE
        folder = os.open(path.parent, os.O_RDONLY)
        cleanup.callback(os.close, folder)
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(folder, fcntl.LOCK_EX)  # another notebook may be saving too
        if (marks := _read(path)) is not None:
            partial = path.with_name(f"{FILE}.{os.getpid()}")
            cleanup.callback(partial.unlink, missing_ok=True)
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(_Progress(VERSION, marks | {exercise: mark}))))
            partial.replace(path)
            return True
    return False
