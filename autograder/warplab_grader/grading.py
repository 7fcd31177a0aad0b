"""Grades a class. Threads see students through the workers, and the calling thread alone writes the gradebook."""

import datetime
import itertools
import json
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
from nbgrader import utils
from nbgrader.api import Gradebook

from warplab.exercises.verdict import versions
from warplab_grader import store
from warplab_grader.assignment import Assignment
from warplab_grader.feedback import feedback_page, verdict_of
from warplab_grader.gradebook import save_marks, score_of, withdraw_marks
from warplab_grader.handins import BOOKKEEPING, TIMESTAMP, Handin, read_files
from warplab_grader.marking import Marker
from warplab_grader.reading import Missing, Unreadable
from warplab_grader.report import ClassReport
from warplab_grader.results import GRADED, GRADER_FAILURE, MISSING, NEEDS_REVIEW, UNREADABLE, Result
from warplab_grader.workers import Workers


@dataclass
class _Work:
    handin: Handin
    student: str  # as nbgrader knows them
    notebooks: dict[str, Any] = field(default_factory=dict)
    bookkeeping: dict[str, bytes] = field(default_factory=dict)
    timestamp: datetime.datetime | None = None
    status: str = GRADED
    notes: list[str] = field(default_factory=list)


def changed_versions(assignment: Assignment) -> str | None:
    """A warning, if any of the class was graded with other software."""
    root = assignment.folder(assignment.directory.autograded_directory, "*").relative_to(assignment.course.root.anchor)
    changes = set()
    for path in Path(assignment.course.root.anchor).glob(f"{root}/*.ipynb"):
        try:
            verdicts = [cell["metadata"].get("warplab", {}) for cell in json.loads(path.read_bytes())["cells"]]
        except (OSError, ValueError, KeyError):
            continue
        used = (item for verdict in verdicts for item in verdict.get("versions", {}).items())
        changes |= {f"{name} {old} is now {versions().get(name)}" for name, old in used if old != versions().get(name)}
    if not changes:
        return None
    return f"this class was graded with other software: {', '.join(sorted(changes))}. Speed marks may change."


class ClassGrader:
    def __init__(self, assignment: Assignment, workers: Workers, submissions: Path, again: bool = False) -> None:
        self._assignment, self._workers, self._again = assignment, workers, again
        self._marker, self.report = Marker(assignment, workers), ClassReport(assignment)
        self._directory, self._submissions = assignment.directory, submissions.resolve()

    def _collect(self, work: _Work, files: Mapping[str, bytes]) -> None:
        """Files the work under submitted/, as `nbgrader collect` would."""
        target = self._assignment.folder(self._directory.submitted_directory, work.student)
        if work.handin.is_late and self._assignment.due and TIMESTAMP not in files:
            just_late = self._assignment.due + datetime.timedelta(seconds=1)
            files = {**files, TIMESTAMP: f"{just_late} UTC".encode()}
        work.notes += ["late, by a time that the download does not give"] * work.handin.is_late
        work.bookkeeping = {name: files[name] for name in BOOKKEEPING if name in files}
        if stamp := files.get(TIMESTAMP, b"").decode("utf-8-sig", errors="replace").strip():
            try:
                work.timestamp = utils.parse_utc(stamp)
            except (ValueError, OverflowError):
                work.notes.append("timestamp.txt holds no time, so it was passed over")
                files = {name: data for name, data in files.items() if name != TIMESTAMP}
        if files and not target.resolve().is_relative_to(self._submissions):
            store.replace_folder(target, files)

    def _marked(self, work: _Work, name: str, files: Mapping[str, bytes], faults: list[str]) -> Any:
        """The autograded notebook is the record of finished work: one with the same key is not made again."""
        rebuilt = self._assignment.choose(name, files, faults)
        path = self._assignment.folder(self._directory.autograded_directory, work.student) / f"{name}.ipynb"
        earlier = None if self._again else store.read_graded(path)
        if earlier and earlier.metadata.get("warplab_grading", {}).get("key") == self._marker.key(rebuilt, files):
            return earlier
        notebook = self._marker.mark(name, rebuilt, files)
        store.write_file(path, nbformat.writes(notebook).encode())
        return notebook

    def _mark(self, work: _Work) -> _Work:
        try:
            files, faults = read_files(work.handin.entries)
            self._collect(work, files)
            for name in self._assignment.notebooks:
                try:
                    work.notebooks[name] = self._marked(work, name, files, faults)
                except Missing as missing:
                    work.notes.append(str(missing))
            work.status = GRADED if work.notebooks else MISSING
        except Unreadable as fault:
            work.status, work.notes = UNREADABLE, [str(fault)]
        except Exception as error:  # whatever it is, the rest of the class is still graded
            work.status, work.notes = GRADER_FAILURE, [f"{type(error).__name__}: {error}"]
        return work

    def _withdraw(self, gradebook: Gradebook, work: _Work) -> Result:
        assignment = self._assignment
        withdraw_marks(gradebook, assignment, work.student)
        for step in (self._directory.autograded_directory, self._directory.feedback_directory):
            shutil.rmtree(assignment.folder(step, work.student), ignore_errors=True)
        marks = dict.fromkeys(assignment.grade_ids)
        return Result(work.handin.student, work.status, None, assignment.max_score, marks, "; ".join(work.notes))

    def _save(self, gradebook: Gradebook, work: _Work) -> Result:
        assignment, student = self._assignment, work.student
        gradebook.update_or_create_student(student)
        submission = gradebook.update_or_create_submission(assignment.name, student, timestamp=work.timestamp)
        for name in assignment.notebooks:
            save_marks(gradebook, assignment, student, name, work.notebooks.get(name))
        feedback = assignment.folder(self._directory.feedback_directory, student)
        for name, notebook in work.notebooks.items():
            page = feedback_page(notebook, gradebook.find_submission_notebook(name, assignment.name, student))
            store.write_file(feedback / f"{name}.html", page.encode())
            self.report.add(work.handin.student, notebook)
            work.notes += notebook.metadata.warplab_grading.flags
            gaps = [item.exercise for item in map(verdict_of, notebook.cells) if item and item.outcome == "unsupported"]
            if gaps:
                work.status, work.notes = (
                    NEEDS_REVIEW,
                    [f"{', '.join(gaps)} could not be judged in full", *work.notes],
                )
        for name, data in work.bookkeeping.items():  # `nbgrader release_feedback` needs them
            for folder in (assignment.folder(self._directory.autograded_directory, student), feedback):
                store.write_file(folder / name, data)
        penalty = submission.late_submission_penalty or 0
        work.notes += [f"a late penalty of {penalty:g} is taken off"] * bool(penalty)
        grades = (grade for entry in submission.notebooks for grade in entry.grades)
        scores = {grade.name: score_of(grade) for grade in grades}
        marks, score = {name: scores.get(name) for name in assignment.grade_ids}, round(submission.score - penalty, 4)
        return Result(work.handin.student, work.status, score, assignment.max_score, marks, "; ".join(work.notes))

    def grade(self, handins: list[Handin]) -> Iterator[Result]:
        """In the order in which they finish. Only a few students' files are in memory at a time."""
        threads = ThreadPoolExecutor(self._workers.count + 1)  # the spare one prepares the next student
        try:
            with self._assignment.course.gradebook() as gradebook:
                known = {student.id for student in gradebook.students}
                waiting = (
                    threads.submit(self._mark, _Work(item, store.student_id(item.student, known))) for item in handins
                )
                running = set(itertools.islice(waiting, 2 * self._workers.count + 1))
                while running:
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    running.update(itertools.islice(waiting, len(done)))
                    for work in (future.result() for future in done):
                        yield (self._save if work.status == GRADED else self._withdraw)(gradebook, work)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
