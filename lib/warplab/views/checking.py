"""`warplab.check` and `warplab.progress`."""

import os
from dataclasses import dataclass
from typing import Any

from warplab.exercises import plan
from warplab.exercises.catalog import EXERCISES, exercise_named
from warplab.exercises.judge import judge
from warplab.exercises.recording import record_answer
from warplab.exercises.verdict import Verdict
from warplab.runtime.errors import Explained
from warplab.views import markup
from warplab.views.verdicts import ShownVerdict, as_text, summary

GRADING_VARIABLE = "WARPLAB_GRADING"
SUBMISSION_TYPE = "application/vnd.warplab.submission"

_latest: dict[str, Verdict] = {}


class NotPassed(Explained):
    pass


def check(answer: Any, exercise: str | None = None) -> Verdict:
    """Judges a function or a number. `exercise` defaults to the function's name.

    The verdict displays itself, and has `.correct`, `.score` (0 to 1) and `.reasons`.
    """
    name = exercise or getattr(answer, "__name__", None)
    if name is None:
        raise ValueError('Say which exercise this answers: warplab.check(answer, "name").')
    chosen = exercise_named(name)
    if os.environ.get(GRADING_VARIABLE):
        from IPython.display import display

        display({SUBMISSION_TYPE: plan.encode(record_answer(chosen, answer, grading=True))}, raw=True)
        # The grader replaces this with the verdict. A cell that it does not know of thus earns nothing.
        raise NotPassed(f"The answer to {name} was recorded, but this is not that exercise's grade cell.")
    verdict = _latest[name] = ShownVerdict(**vars(judge(chosen, record_answer(chosen, answer))))
    # Stock nbgrader gives full marks to any cell that does not raise.
    if os.environ.get("NBGRADER_EXECUTION") and not verdict.correct:
        raise NotPassed(as_text(verdict))
    return verdict


@dataclass(frozen=True, repr=False)
class Progress:
    rows: list[tuple[str, str]]
    heading: str

    def __repr__(self) -> str:
        return "\n".join([self.heading, *(f"  {name}: {state}" for name, state in self.rows)])

    def _repr_html_(self) -> str:
        return markup.card(markup.BLUE, self.heading, markup.table(("exercise", "last check"), self.rows))


def progress(lesson: str) -> Progress | None:
    """How the checks of a lesson, such as "02_tiling/05_gemm", last went in this notebook."""
    names = [name for name, exercise in EXERCISES.items() if exercise.lesson == lesson]
    if not names:
        lessons = dict.fromkeys(exercise.lesson for exercise in EXERCISES.values() if exercise.lesson)
        raise ValueError(f"There is no lesson named {lesson!r}. The lessons are: {', '.join(lessons)}.")
    if os.environ.get(GRADING_VARIABLE):  # the verdicts are not known in this process
        return None
    done = sum(name in _latest and _latest[name].score == 1 for name in names)
    rows = [(name, summary(_latest[name]) if name in _latest else "not checked yet") for name in names]
    return Progress(rows, f"Full marks on {done} of {len(names)} exercises")
