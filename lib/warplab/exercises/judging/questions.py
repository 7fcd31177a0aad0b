"""Judges a predicted number, or a choice among options."""

import functools
import re

from warplab.exercises.judging.verdict import Failed, Verdict
from warplab.exercises.plans.plan import BadSubmission
from warplab.exercises.spec.exercise import ChoiceExercise, NumberExercise

_ROUNDING = 1e-9  # of the student's own arithmetic


@functools.lru_cache(maxsize=256)
def right_number(exercise: NumberExercise) -> float:
    return float(exercise.answer() if callable(exercise.answer) else exercise.answer)


def judge_number(exercise: NumberExercise, number: float | None) -> Verdict:
    if number is None:
        raise BadSubmission("it holds no number")

    def is_near(value: float) -> bool:
        return abs(number - value) <= (exercise.tolerance + _ROUNDING) * abs(value)

    within = f"within {100 * exercise.tolerance:g}%"
    if is_near(right := right_number(exercise)):
        close = [f"Your {number:,.6g} is {within} of {right:,.6g}."] if exercise.tolerance and number != right else []
        return Verdict(exercise.name, "correct", [*close, exercise.explanation], 1.0)
    hint = next((hint for miss, hint in exercise.near_misses.items() if is_near(miss)), exercise.hint)
    miss = f"{number:,.10g} is not {within} of it." if exercise.tolerance else f"It is not {number:,.10g}."
    raise Failed(f"{miss} {hint}")


def _plain(text: str) -> str:
    return re.sub(r"[\s_-]+", "", text.casefold()).rstrip(".")


def judge_choice(exercise: ChoiceExercise, text: str | None) -> Verdict:
    if text is None:
        raise BadSubmission("it holds no text")
    if _plain(text) == _plain(exercise.answer):
        return Verdict(exercise.name, "correct", [exercise.explanation], 1.0)
    for option, hint in exercise.wrong.items():
        if _plain(text) == _plain(option):
            raise Failed(f'It is not "{option}". {hint}')
    options = ", ".join(f'"{option}"' for option in sorted([exercise.answer, *exercise.wrong]))
    raise Failed(f'"{text}" is not one of the options. They are: {options}.')
