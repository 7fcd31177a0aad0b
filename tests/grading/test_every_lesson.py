"""Grading runs only part of a notebook, in the sandbox. That must come to what the student saw."""

import pytest

from grading.classes import saved
from warplab.lessons import lessons
from warplab_grader.course.folder import Course
from warplab_grader.marking.assignment import Assignment
from warplab_grader.marking.marker import Marker
from warplab_grader.marking.workers import Workers
from warplab_grader.release.notebooks import student_notebook
from warplab_grader.reports.feedback import verdict_of


@pytest.mark.slow
@pytest.mark.parametrize("lesson", lessons(), ids=lambda lesson: lesson.name)
def test_the_solved_copy_earns_full_marks(lesson, tmp_path):
    (course := Course.create(tmp_path)).release(lesson.assignment)
    notebook, answers = student_notebook(lesson), (cell.solved for cell in lesson.cells() if "answer" in cell.tags)
    for cell in notebook.cells:
        cell.source = next(answers) if "_answer" in cell.id else cell.source
    assignment, name = Assignment(course, lesson.assignment), lesson.source.stem
    graded = Marker(assignment, Workers()).mark(name, assignment.choose(name, {"a.ipynb": saved(notebook)}, []), {})
    verdicts = list(filter(None, map(verdict_of, graded.cells)))
    assert len(verdicts) == sum("check" in cell.tags for cell in lesson.cells())
    assert [verdict.reasons for verdict in verdicts if verdict.score < 1] == []
