"""Grades a class. Threads see students through the workers, and the calling thread alone writes the gradebook."""

import contextlib
import datetime
import itertools
import json
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
from nbgrader import utils
from nbgrader.api import Gradebook

from warplab.exercises.judging.verdict import versions
from warplab_grader.course import store
from warplab_grader.course.lateness import earliest_late_time
from warplab_grader.course.names import give_names
from warplab_grader.intake.archives import folder_entries
from warplab_grader.intake.downloads import Handin
from warplab_grader.intake.handins import BOOKKEEPING, TIMESTAMP, read_files
from warplab_grader.intake.reading import Missing, Unreadable
from warplab_grader.marking.assignment import Assignment
from warplab_grader.marking.gradebook import adopt_earlier_marks, save_marks, save_status, withdraw_marks
from warplab_grader.marking.marker import Marker
from warplab_grader.marking.results import GRADED, GRADER_FAILURE, MISSING, NEEDS_REVIEW, UNREADABLE, Result
from warplab_grader.marking.standing import graded_students, is_outdated, result_of
from warplab_grader.marking.workers import Workers
from warplab_grader.reports.feedback import feedback_page, verdict_of
from warplab_grader.reports.report import ClassReport


@dataclass
class _Work:
    handin: Handin
    student: str  # as nbgrader knows them
    notebooks: dict[str, Any] = field(default_factory=dict)
    bookkeeping: dict[str, bytes] = field(default_factory=dict)
    timestamp: datetime.datetime | None = None
    status: str = GRADED
    notes: list[str] = field(default_factory=list)

    def fail(self, error: Exception) -> None:
        self.status, self.notes = GRADER_FAILURE, [f"{type(error).__name__}: {error}"]


def _time_in(files: Mapping[str, bytes]) -> datetime.datetime | None:
    with contextlib.suppress(ValueError, OverflowError):
        return utils.parse_utc(files.get(TIMESTAMP, b"").decode("utf-8-sig", errors="replace").strip())
    return None


def status_of(notebooks: Collection[Any]) -> tuple[str, list[str]]:
    """From a student's autograded notebooks, with the notes."""
    flags = [flag for item in notebooks for flag in item.metadata.get("warplab_grading", {}).get("flags", [])]
    verdicts = filter(None, (verdict_of(cell) for item in notebooks for cell in item.cells))
    gaps = ", ".join(item.exercise for item in verdicts if item.outcome == "unsupported")
    return (NEEDS_REVIEW, [f"{gaps} could not be judged in full", *flags]) if gaps else (GRADED, flags)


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
    def __init__(
        self, assignment: Assignment, workers: Workers, submissions: Path, again: bool, names: Callable[[str], str]
    ) -> None:
        """`names` gives a student's name in the LMS's gradebook."""
        self._assignment, self._workers, self._again = assignment, workers, again
        self._marker, self.report = Marker(assignment, workers), ClassReport(assignment)
        self._directory, self._submissions = assignment.directory, submissions.resolve()
        self._names, self._seen = names, dict[str, Handin]()

    def _collect(self, work: _Work, files: Mapping[str, bytes]) -> None:
        """Files the work under submitted/, as `nbgrader collect` would."""
        target = self._assignment.folder(self._directory.submitted_directory, work.student)
        if work.handin.is_late and self._assignment.due and TIMESTAMP not in files:
            filed = {entry.name: entry.read() for entry in folder_entries(target)}
            is_same = {name: data for name, data in filed.items() if name != TIMESTAMP} == files
            time = earliest_late_time(self._assignment.due, _time_in(filed) if is_same else None)
            files = {**files, TIMESTAMP: f"{time} UTC".encode()}
        work.notes += ["the download calls it late, and gives no time"] * work.handin.is_late
        work.timestamp = _time_in(files)
        if files.get(TIMESTAMP, b"").strip() and not work.timestamp:
            work.notes.append("timestamp.txt holds no time, so it was passed over")
            files = {name: data for name, data in files.items() if name != TIMESTAMP}
        work.bookkeeping = {name: files[name] for name in BOOKKEEPING if name in files}
        if files and not target.resolve().is_relative_to(self._submissions):
            store.replace_folder(target, files)

    def _marked(self, work: _Work, name: str, files: Mapping[str, bytes], faults: list[str]) -> Any:
        """The autograded notebook is the record of finished work: one with the same key is not made again."""
        rebuilt = self._assignment.choose(name, files, faults)
        path = self._assignment.autograded(work.student, name)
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
            work.fail(error)
        return work

    def _withdraw(self, gradebook: Gradebook, work: _Work) -> None:
        withdraw_marks(gradebook, self._assignment, work.student)
        for step in (self._directory.autograded_directory, self._directory.feedback_directory):
            shutil.rmtree(self._assignment.folder(step, work.student), ignore_errors=True)

    def _save(self, gradebook: Gradebook, work: _Work) -> None:
        assignment, student = self._assignment, work.student
        gradebook.update_or_create_submission(assignment.name, student, timestamp=work.timestamp)
        for name in assignment.notebooks:
            save_marks(gradebook, assignment, student, name, work.notebooks.get(name))
        gradebook.db.commit()
        feedback = assignment.folder(self._directory.feedback_directory, student)
        for name in assignment.notebooks.keys() - work.notebooks:
            for path in (assignment.autograded(student, name), feedback / f"{name}.html"):
                path.unlink(missing_ok=True)
        for name, notebook in work.notebooks.items():
            page = feedback_page(notebook, gradebook, assignment.name, name, student)
            store.write_file(feedback / f"{name}.html", page.encode())
        for name, data in work.bookkeeping.items():  # `nbgrader release_feedback` needs them
            for folder in (assignment.folder(self._directory.autograded_directory, student), feedback):
                store.write_file(folder / name, data)
        work.status, notes = status_of(work.notebooks.values())
        work.notes += notes
        if work.handin.doubt:
            work.status, work.notes = NEEDS_REVIEW, [work.handin.doubt, *work.notes]
        for notebook in work.notebooks.values():
            self.report.add(work.handin.student, notebook)

    def _enter(self, gradebook: Gradebook, work: _Work) -> Result:
        """After a failure of the grader's own, the student's earlier marks, notebook and feedback stay."""
        student, name = work.student, work.handin.student
        try:
            give_names(gradebook.update_or_create_student(student), store.student_id(self._names(name), set()))
            if work.status != GRADER_FAILURE:
                (self._save if work.status == GRADED else self._withdraw)(gradebook, work)
        except Exception as error:
            gradebook.db.rollback()
            work.fail(error)
        fields = {"name": name} if name != student else {}  # submitted/ knows only nbgrader's name for them
        save_status(gradebook, self._assignment, student, status=work.status, notes=work.notes, **fields)
        self._seen[student] = work.handin
        return result_of(gradebook, self._assignment, student)

    def others(self) -> list[tuple[Result, bool]]:
        """Those who were graded before and are not in this download, each with whether their score is outdated."""
        assignment, found = self._assignment, []
        with assignment.course.gradebook() as gradebook:
            for student, record in graded_students(gradebook, assignment).items():
                if student not in self._seen:
                    found.append((result := result_of(gradebook, assignment, student), is_outdated(record, assignment)))
                    paths = (assignment.autograded(student, name) for name in assignment.notebooks)
                    for notebook in filter(None, map(store.read_graded, paths if result.score is not None else ())):
                        self.report.add(result.student, notebook)
        return found

    def feedback_to_return(self) -> dict[str, bytes]:
        """Under the names by which the LMS gives each page to its student."""
        return {
            handin.return_prefix + page.name: page.read_bytes()
            for student, handin in self._seen.items()
            if handin.return_prefix
            for page in self._assignment.folder(self._directory.feedback_directory, student).glob("*.html")
        }

    def grade(self, handins: list[Handin]) -> Iterator[Result]:
        """In the order in which they finish. Only a few students' files are in memory at a time."""
        threads = ThreadPoolExecutor(self._workers.count + 1)  # the spare one prepares the next student
        try:
            with self._assignment.course.gradebook() as gradebook:
                adopt_earlier_marks(gradebook, self._assignment)
                known = {student.id for student in gradebook.students}
                waiting = (
                    threads.submit(self._mark, _Work(item, store.student_id(item.student, known))) for item in handins
                )
                running = set(itertools.islice(waiting, 2 * self._workers.count + 1))
                while running:
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    running.update(itertools.islice(waiting, len(done)))
                    for work in (future.result() for future in done):
                        yield self._enter(gradebook, work)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
