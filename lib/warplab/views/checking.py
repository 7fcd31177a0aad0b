"""`warplab.check`."""

from typing import Any

from warplab.exercises.answers import record_answer
from warplab.exercises.judge import Hardware, judge
from warplab.exercises.lookup import exercise_named
from warplab.exercises.progress import Mark
from warplab.exercises.verdict import Verdict
from warplab.frontends.selection import real_gpu_in_use
from warplab.runtime.errors import Explained
from warplab.runtime.forecast import working
from warplab.views.grading_mode import is_grading
from warplab.views.progress import remember
from warplab.views.verdicts import ShownVerdict, as_text


class NotPassed(Explained):
    pass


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
    verdict = ShownVerdict(**vars(judged))
    remember(name, Mark(verdict.outcome, verdict.score))
    # Stock nbgrader gives full marks to any cell that does not raise.
    if is_grading() and verdict.score == 0:
        raise NotPassed(as_text(verdict))
    return verdict
