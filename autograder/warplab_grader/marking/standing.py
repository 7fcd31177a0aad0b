"""Where a student stands, read from the gradebook: the score, and all that has gone stale about it."""

from collections.abc import Iterator
from typing import Any

from nbgrader.api import Gradebook

from warplab_grader.course.lateness import names_of, settle_penalties
from warplab_grader.course.ledger import Entry, Ledger
from warplab_grader.marking import staleness
from warplab_grader.marking.assignment import Assignment
from warplab_grader.marking.gradebook import score_of, submission_of, take_in_persons_marks
from warplab_grader.marking.results import NEEDS_REVIEW, SCORED, Result


def doubts(record: Entry, notebook: str) -> dict[str, str]:
    marks = record.marks.get(notebook, {})
    return {name: reason for name, mark in marks.items() if (reason := staleness.doubt(mark))}


def is_outdated(record: Entry, assignment: Assignment) -> bool:
    now = {name: staleness.edition(item, assignment.terms) for name, item in assignment.notebooks.items()}
    return record.status in SCORED and any(record.editions.get(name, now[name]) != now[name] for name in now)


def _remarks(submission: Any, grades: list[Any]) -> Iterator[str]:
    for grade in grades:
        if grade.manual_score is not None and grade.manual_score > grade.max_score:
            yield f"{grade.name} has {grade.manual_score:g} of {grade.max_score:g}"
    if penalty := submission.late_submission_penalty:
        yield f"a late penalty of {penalty:g} is taken off"
    if submission.extension and submission.assignment.duedate:
        yield f"extended to {submission.duedate:%Y-%m-%d %H:%M} UTC"


def result_of(gradebook: Gradebook, assignment: Assignment, student: str) -> Result:
    record, submission = Ledger(gradebook, assignment.name)[student], submission_of(gradebook, assignment, student)
    name, marks, course = record.name or student, dict.fromkeys(assignment.grade_ids), assignment.course
    if not submission or record.status not in SCORED:
        return Result(name, record.status, None, assignment.max_score, marks, "; ".join(record.notes))
    if is_outdated(record, assignment):
        note = "graded before the assignment changed, and not in this download: grade the course's submitted/ folder"
        return Result(name, NEEDS_REVIEW, None, assignment.max_score, marks, note)
    settle_penalties(gradebook, [submission], course.config, course.settings)
    gradebook.db.commit()
    stale = []
    for entry in submission.notebooks:
        take_in_persons_marks(record, assignment, entry)
        stale += [f"{cell} {reason}" for cell, reason in doubts(record, entry.name).items()]
    grades = [grade for entry in submission.notebooks for grade in entry.grades]
    marks |= {grade.name: score_of(grade) for grade in grades}
    score = round(submission.score - submission.late_submission_penalty, 4)
    note = "; ".join([*stale, *record.notes, *_remarks(submission, grades)])
    return Result(name, NEEDS_REVIEW if stale else record.status, score, assignment.max_score, marks, note)


def graded_students(gradebook: Gradebook, assignment: Assignment) -> dict[str, Entry]:
    """Without those whom an instructor has since removed."""
    known, submitted = {item.id for item in gradebook.students}, gradebook.assignment_submissions(assignment.name)
    with_marks = {item.student_id for item in submitted}
    return {
        student: record
        for student, record in Ledger(gradebook, assignment.name).entries().items()
        if record.status and student in (with_marks if record.status in SCORED else known)
    }


def unused_extensions(gradebook: Gradebook, assignment: Assignment) -> list[str]:
    entries = Ledger(gradebook, assignment.name).entries()
    used = {name for student, record in entries.items() if record.status for name in names_of(student)}
    return sorted(student for student, record in entries.items() if record.due and student not in used)
