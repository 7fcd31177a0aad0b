"""Writes marks to nbgrader's gradebook, and reads them back. Doing it twice changes nothing."""

from typing import Any

import msgspec
from nbgrader import utils
from nbgrader.api import Gradebook, MissingEntry

from warplab_grader.course import store
from warplab_grader.course.lateness import settle_penalties
from warplab_grader.course.ledger import Entry, Ledger, Mark
from warplab_grader.course.names import give_names
from warplab_grader.marking import staleness
from warplab_grader.marking.assignment import Assignment
from warplab_grader.marking.results import GRADED
from warplab_grader.running.cells import grade_id, is_unchanged


def score_of(grade: Any) -> float | None:
    """None while it waits for a person's mark, where nbgrader says 0."""
    return None if grade.auto_score is None and grade.manual_score is None else float(grade.score)


def submission_of(gradebook: Gradebook, assignment: Assignment, student: str) -> Any | None:
    try:
        return gradebook.find_submission(assignment.name, student)
    except MissingEntry:
        return None


def _enter(record: Entry, assignment: Assignment, entry: Any, notebook: Any) -> None:
    """Notes what the gradebook's marks for this notebook are for."""
    before, given = record.marks.get(entry.name, {}), staleness.persons_marks(assignment.notebooks[entry.name], entry)
    record.editions[entry.name] = staleness.edition(notebook, assignment.terms)
    record.marks[entry.name] = {
        name: Mark(subject, before[name].marked if name in before and name in given else subject, given.get(name, ""))
        for name, subject in staleness.subjects(notebook, entry).items()
    }


def take_in_persons_marks(record: Entry, assignment: Assignment, entry: Any) -> None:
    marks, given = record.marks.get(entry.name, {}), staleness.persons_marks(assignment.notebooks[entry.name], entry)
    for grade in entry.grades:
        if mark := marks.get(grade.name):
            staleness.settle(mark, given.get(grade.name, ""), grade.needs_manual_grade)


def adopt_earlier_marks(gradebook: Gradebook, assignment: Assignment) -> None:
    """For a gradebook with no ledger: its marks are for the autograded notebooks, so call it before those change."""
    ledger = Ledger(gradebook, assignment.name)
    records = ledger.entries()
    for submission in gradebook.assignment_submissions(assignment.name):
        record = records.get(student := submission.student_id, Entry())
        for entry in submission.notebooks if not record.marks else ():
            notebook = store.read_graded(assignment.autograded(student, entry.name))
            if notebook or staleness.persons_marks(assignment.notebooks[entry.name], entry):
                _enter(record, assignment, entry, notebook or assignment.notebooks[entry.name])
                for grade in entry.grades:
                    if grade.needs_manual_grade and grade.manual_score is not None:  # what it overrode has changed
                        mark = record.marks[entry.name][grade.name]
                        mark.marked = msgspec.structs.replace(mark.marked, automatic=None)
                record.status = record.status or GRADED * bool(notebook)
                ledger[student] = record
    gradebook.db.commit()


def save_marks(gradebook: Gradebook, assignment: Assignment, student: str, name: str, notebook: Any | None) -> None:
    """For one notebook. With None, it earns no automatic points. The caller commits."""
    entry, ledger = (
        gradebook.find_submission_notebook(name, assignment.name, student),
        Ledger(gradebook, assignment.name),
    )
    take_in_persons_marks(record := ledger[student], assignment, entry)
    cells = {grade_id(cell): cell for cell in (notebook or assignment.notebooks[name]).cells}
    for grade in entry.grades:
        if utils.is_grade(cell := cells[grade.name]):
            grade.auto_score = utils.determine_grade(cell)[0] if notebook else 0.0
    for comment in entry.comments:
        cell = cells[comment.name]
        is_blank = not utils.is_task(cell) and is_unchanged(cell)
        comment.auto_comment = "No response." if is_blank else None
    _enter(record, assignment, entry, notebook or assignment.notebooks[name])
    for grade in entry.grades:
        is_unmarked = grade.auto_score is None and grade.manual_score is None
        grade.needs_manual_grade = is_unmarked or bool(staleness.doubt(record.marks[name][grade.name]))
    ledger[student] = record
    give_names(entry.student)
    settle_penalties(gradebook, [entry.assignment], assignment.course.config, assignment.course.settings)


def save_status(gradebook: Gradebook, assignment: Assignment, student: str, **fields: Any) -> None:
    """Commits, with any marks before it."""
    ledger = Ledger(gradebook, assignment.name)
    ledger[student] = msgspec.structs.replace(ledger[student], **fields)
    gradebook.db.commit()


def withdraw_marks(gradebook: Gradebook, assignment: Assignment, student: str) -> None:
    """Old automatic scores must not stand for work that can no longer be graded. Manual ones stay."""
    if submission := submission_of(gradebook, assignment, student):
        ledger = Ledger(gradebook, assignment.name)
        record = ledger[student]
        for entry in submission.notebooks:
            take_in_persons_marks(record, assignment, entry)
            entry.late_submission_penalty = None
            for grade in entry.grades:
                grade.auto_score, grade.needs_manual_grade = None, True
        ledger[student] = record
