"""Every exercise, in the order of the course. The file MODULE/LESSON.py holds that lesson's `EXERCISES`.

A name, once released, is permanent.
"""

import importlib
import pkgutil
from collections.abc import Iterable

from warplab.exercises.spec.exercise import Exercise


def by_name(exercises: Iterable[Exercise]) -> dict[str, Exercise]:
    named: dict[str, Exercise] = {}
    for exercise in sorted(exercises, key=lambda exercise: (exercise.lesson is None, exercise.lesson or "")):
        if (first := named.setdefault(exercise.name, exercise)) is not exercise:
            raise ValueError(f"Two exercises are named {exercise.name!r}: in {first.lesson} and {exercise.lesson}.")
    return named


EXERCISES = by_name(
    exercise
    for found in pkgutil.walk_packages(__path__, f"{__name__}.")
    if not found.ispkg and "._" not in found.name
    for exercise in importlib.import_module(found.name).EXERCISES
)
