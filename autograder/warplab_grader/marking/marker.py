"""From a rebuilt notebook to the autograded one, whose outputs hold the marks."""

import base64
import copy
import hashlib
import html
import math
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import nbformat
from nbformat.v4 import new_output

from warplab.driver.real.calls import CannotRun
from warplab.exercises.judging.verdict import Verdict, versions
from warplab.views.verdicts import as_html
from warplab_grader.course.settings import CourseError
from warplab_grader.intake.rebuild import Rebuilt
from warplab_grader.marking import tasks
from warplab_grader.marking.assignment import Assignment
from warplab_grader.marking.workers import Workers
from warplab_grader.running.cells import checked_expression, grade_id, is_test, is_unchanged, origin
from warplab_grader.running.notebook import CellRun
from warplab_grader.running.protocol import Output

_OUTPUTS_SHOWN = 10  # of one cell


def _shown(output: Output) -> Any:
    if output.kind == "printed":
        return new_output("stream", name="stdout", text=output.text)
    picture = {"image/png": base64.b64encode(output.png).decode()} if output.png else {}
    return new_output("display_data", {"text/plain": output.text} | picture)


def _outputs(run: CellRun) -> list[Any]:
    """Only text and PNG, so that nothing of the student's runs in a browser."""
    errors = [item.error for item in run.outcomes if item.error][:_OUTPUTS_SHOWN]
    shown = [output for item in run.outcomes for output in item.outputs][:_OUTPUTS_SHOWN]
    return [*map(_shown, shown), *(new_output("error", ename="Error", evalue="", traceback=[text]) for text in errors)]


def _points(cell: Any, points: float, data: dict[str, str]) -> Any:
    """nbgrader reads the points from the plain text of a result. People see the HTML."""
    most = float(cell.metadata.nbgrader.points)
    text = repr(most if points == most else min(round(points, 4), most))
    return new_output("execute_result", {"text/plain": text} | data, execution_count=None)


def _mark_test(cell: Any, run: CellRun) -> None:
    """By nbgrader's rules, but that a warning costs nothing and that a cell which did not run earns nothing."""
    points, outputs = float(cell.metadata.nbgrader.points), _outputs(run)
    if any(item.error for item in run.outcomes):
        cell.outputs = outputs
        return
    for result in (output for item in run.outcomes for output in item.outputs if output.kind == "result"):
        try:
            given = float(result.text.removeprefix("np.float64(").removeprefix("np.float32(").rstrip(")"))
            points = 0.0 if math.isnan(given) else min(max(given, 0.0), points)
        except ValueError:
            points = 0.0 if result.text in ("False", "np.False_") else points
    cell.outputs = [*outputs, _points(cell, points, {})]


def _make_inert(cell: Any) -> None:
    """Formgrader would run the HTML in a student's Markdown. MathJax leaves a <pre> alone too."""
    cell.metadata.warplab_text = cell.source
    cell.source = f'<pre style="white-space:pre-wrap">{html.escape(cell.source).replace(chr(10), "&#10;")}</pre>'


class Marker:
    """Threads may share one. It replays each distinct record once."""

    def __init__(self, assignment: Assignment, workers: Workers) -> None:
        self._assignment, self._workers = assignment, workers
        self._verdicts: dict[bytes, Future[Verdict]] = {}
        self._lock, self._terms = threading.Lock(), assignment.terms
        if self._terms.measures_speed:
            try:
                self._terms = replace(self._terms, gpu=workers.call(tasks.gpu_title))
            except CannotRun as error:
                raise CourseError(f'this course has speed_by "measured", and {error.reason}.') from None

    def key(self, rebuilt: Rebuilt, files: Mapping[str, bytes]) -> str:
        """Equal keys mean equal marks."""
        terms = self._terms
        digest = hashlib.sha256(repr((replace(terms, policy=replace(terms.policy, hidden=())), rebuilt)).encode())
        for name, data in sorted(self._assignment.files_beside(files, rebuilt.folder).items()):
            digest.update(repr((name, hashlib.sha256(data).digest())).encode())
        return digest.hexdigest()

    def _replayed(self, exercise: str, submission: str) -> Verdict:
        with self._lock:
            mine = Future[Verdict]()
            verdict = self._verdicts.setdefault(hashlib.sha256(f"{exercise}/{submission}".encode()).digest(), mine)
        if verdict is mine:
            try:
                mine.set_result(self._workers.call(tasks.replay, self._terms, exercise, submission))
            except BaseException as error:
                mine.set_exception(error)
        return verdict.result()

    def _verdict(self, exercise: str, run: CellRun) -> Verdict:
        (outcome,) = run.outcomes
        if outcome.error or not outcome.submission:
            verdict = Verdict(exercise, "wrong", [outcome.error or "The answer was not recorded."])
        else:
            verdict = self._replayed(exercise, outcome.submission)
        if run.earlier_errors and not verdict.correct and verdict.outcome != "unsupported":
            causes = [f"Code that this answer needs did not run.\n{error}" for error in run.earlier_errors[:2]]
            return replace(verdict, outcome="wrong", reasons=[*causes, *verdict.reasons])
        return verdict

    def mark(self, name: str, rebuilt: Rebuilt, files: Mapping[str, bytes]) -> Any:
        assignment, cells = self._assignment, copy.deepcopy(rebuilt.cells)
        runs = self._workers.call(tasks.record, self._terms, cells, assignment.files_beside(files, rebuilt.folder))
        exercises = tasks.exercises_under(self._terms)
        for number, cell in enumerate(cells):
            if cell.cell_type != "code":
                if origin(cell) != "given" and not is_unchanged(cell):
                    _make_inert(cell)
            elif grade_id(cell) in exercises and checked_expression(cell):
                verdict = self._verdict(grade_id(cell), runs[number])
                cell.outputs = [
                    _points(cell, verdict.score * float(cell.metadata.nbgrader.points), {"text/html": as_html(verdict)})
                ]
                cell.metadata.warplab = nbformat.from_dict(verdict.as_json())
            elif is_test(cell):
                _mark_test(cell, runs[number])
            else:
                cell.outputs = _outputs(runs[number])
        notebook = copy.copy(assignment.notebooks[name])
        graded = {"key": self.key(rebuilt, files), "flags": rebuilt.flags, "versions": versions()}
        notebook.metadata = nbformat.from_dict(notebook.metadata | {"warplab_grading": {"version": 1, **graded}})
        notebook.cells = cells
        return notebook
