"""Every exercise, in the order of the course. A name, once released, is permanent."""

import difflib

from warplab.exercises.catalog import first_kernel, gemm, softmax
from warplab.exercises.exercise import Exercise

EXERCISES: dict[str, Exercise] = {
    exercise.name: exercise for module in (first_kernel, gemm, softmax) for exercise in module.EXERCISES
}


class UnknownExercise(ValueError):
    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def exercise_named(name: str) -> Exercise:
    if name not in EXERCISES:
        close = difflib.get_close_matches(str(name), EXERCISES, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The exercises are: {', '.join(EXERCISES)}."
        raise UnknownExercise(f"There is no exercise named {name!r}. {hint}")
    return EXERCISES[name]
