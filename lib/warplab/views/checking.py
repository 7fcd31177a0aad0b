"""`warplab.check`."""

import re
from dataclasses import replace
from typing import Any

from warplab.driver.current import real_gpu_in_use
from warplab.exercises.course.lookup import exercise_named
from warplab.exercises.course.progress import Mark
from warplab.exercises.judging.judge import Hardware, judge
from warplab.exercises.judging.verdict import Verdict
from warplab.exercises.plans.answers import record_answer
from warplab.forecast import working
from warplab.notebook.failed_cells import Stale, stale_among
from warplab.runtime.errors import Explained
from warplab.runtime.user_code import calling_step
from warplab.views.grading_mode import is_grading
from warplab.views.progress import remember
from warplab.views.verdicts import ShownVerdict, as_text, summary


class NotPassed(Explained):
    pass


def _with_word_of(stale: list[Stale], verdict: Verdict) -> Verdict:
    if not stale:
        return verdict
    first = max(stale, key=lambda item: item.is_its_cell)
    failure = f"cell that defines `{first.name}` failed when you last ran it, so the old definition is being judged."
    if not first.is_its_cell:
        return replace(verdict, reasons=[f"Another {failure}\n  {first.error}", *verdict.reasons])
    reasons = [
        f"The {failure} Grading runs the cell as it is now.\n  {first.error}\n"
        "Try: mend that cell, run it, and check again.",
        f"The old definition: {summary(verdict)}.",
    ]
    return Verdict(verdict.exercise, "wrong", reasons)


def check(answer: Any, exercise: str | None = None) -> Verdict:
    """Judges a function, a number or a choice. `exercise` defaults to the function's name.

    The verdict displays itself, and has `.correct`, `.score` (0 to 1) and `.reasons`.
    """
    name = exercise or getattr(answer, "__name__", None)
    if name is None:
        raise ValueError('Say which exercise this answers: warplab.check(answer, "name").')
    chosen = exercise_named(name)
    with working(f"Checking {name}"):
        judged = judge(chosen, record_answer(chosen, answer), hardware=Hardware(real_gpu_in_use()))
    on_this_line = re.findall(r"(?<![.\w'\"])\w+", calling_step("").source.partition("check(")[2])
    stale = stale_among([str(getattr(answer, "__name__", name)), *on_this_line])
    verdict = ShownVerdict(**vars(_with_word_of(stale, judged)))
    remember(name, Mark(verdict.outcome, verdict.score))
    # Stock nbgrader gives full marks to any cell that does not raise.
    if is_grading() and verdict.score == 0:
        raise NotPassed(as_text(verdict))
    return verdict
