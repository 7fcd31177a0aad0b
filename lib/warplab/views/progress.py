"""`warplab.progress`."""

import sys
from dataclasses import dataclass

from warplab.exercises.catalog import EXERCISES
from warplab.exercises.course import progress as stored
from warplab.exercises.course.progress import Mark
from warplab.lessons import lessons
from warplab.views import markup
from warplab.views.grading_mode import is_grading
from warplab.views.verdicts import summary

_unsaved: dict[str, Mark] = {}  # of this process


def remember(exercise: str, mark: Mark) -> None:
    """Only a student's notebook leaves a file behind."""
    in_notebook = "IPython" in sys.modules and sys.modules["IPython"].get_ipython() is not None
    _unsaved[exercise] = mark
    if in_notebook and not is_grading() and stored.save(exercise, mark):
        del _unsaved[exercise]


@dataclass(frozen=True, repr=False)
class Progress:
    heading: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]

    def __repr__(self) -> str:
        return "\n".join([self.heading, *(f"  {name}: {', '.join(filter(None, rest))}" for name, *rest in self.rows)])

    def _repr_html_(self) -> str:
        return markup.card(markup.BLUE, self.heading, markup.table(self.header, self.rows))


def _names(lesson: str) -> list[str]:
    return [name for name, exercise in EXERCISES.items() if exercise.lesson == lesson]


def _unfinished(names: list[str], marks: dict[str, Mark]) -> list[str]:
    return [name for name in names if name not in marks or marks[name].score < 1]


def _heading(names: list[str], marks: dict[str, Mark]) -> str:
    return f"Full marks on {len(names) - len(_unfinished(names, marks))} of {len(names)} exercises"


def _whole_course(marks: dict[str, Mark]) -> Progress:
    rows, every_name = list[tuple[str, ...]](), list[str]()
    for lesson in lessons():
        names = _names(lesson.name)
        left, every_name = _unfinished(names, marks), every_name + names
        started = any(name in marks and marks[name].outcome != "not attempted" for name in names)
        state = "done" if not left else f"next: {left[0]}" if started else "not started"
        title = f"{int(lesson.module[:2])}.{int(lesson.source.stem[:2])} {lesson.overview().title}"
        rows.append((title, f"{len(names) - len(left)} of {len(names)}", state))
    return Progress(_heading(every_name, marks), ("lesson", "full marks", "state"), rows)


def progress(lesson: str | None = None) -> Progress:
    """How the checks last went: those of a lesson, such as "02_tiling/05_gemm", or of the whole course."""
    if lesson is not None and not _names(lesson):
        known = ", ".join(item.name for item in lessons())
        raise ValueError(f"There is no lesson named {lesson!r}. The lessons are: {known}.")
    marks = ({} if is_grading() else stored.load()) | _unsaved
    if lesson is None:
        return _whole_course(marks)
    names = _names(lesson)
    rows = [(name, summary(marks[name]) if name in marks else "not checked yet") for name in names]
    return Progress(_heading(names, marks), ("exercise", "last check"), list(rows))
