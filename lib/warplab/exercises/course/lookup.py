"""Finds an exercise by its name: a private one first, so that a later release cannot take its name."""

import difflib
from pathlib import Path

from warplab.exercises.catalog import EXERCISES
from warplab.exercises.course import private
from warplab.exercises.spec.exercise import Exercise


class UnknownExercise(ValueError):
    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def exercise_named(name: str) -> Exercise:
    files = private.private_files(Path())
    if name in files:
        return private.load(files[name]).exercise
    if name in EXERCISES:
        return EXERCISES[name]
    close = difflib.get_close_matches(str(name), [*files, *EXERCISES], n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "`warplab exercises` lists them."
    own = f"A course's own exercise needs its file, {private.FOLDER}/{name}.py, in the current folder."
    raise UnknownExercise(f"There is no exercise named {name!r}. {hint} {own}")
