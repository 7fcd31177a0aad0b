"""Mends what Formgrader and nbgrader's own commands would show or do for a warplab course. It loads no compiler."""

import functools
import glob
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nbgrader.api import Gradebook, SubmittedAssignment, SubmittedNotebook
from nbgrader.exchange.default import ExchangeReleaseFeedback
from nbgrader.plugins import CsvExportPlugin

from warplab_grader.course.lateness import settle_penalties
from warplab_grader.course.names import names_from
from warplab_grader.course.settings import SETTINGS_FILE, read_settings
from warplab_grader.intake.handins import BOOKKEEPING

_TABLES = (
    "get_submission",
    "get_submissions",
    "get_notebook_submissions",
    "get_student_notebook_submissions",
    "get_student",
    "get_students",
)


def _settle(gradebook: Gradebook, root: Path, config: Any, assignment: str | None, student: str | None) -> None:
    chosen = gradebook.db.query(SubmittedAssignment)
    chosen = chosen.filter(SubmittedAssignment.assignment.has(name=assignment)) if assignment else chosen
    chosen = chosen.filter_by(student_id=student) if student else chosen
    settle_penalties(gradebook, chosen.all(), config, read_settings(root))
    gradebook.db.commit()


def _penalties(gradebook: Gradebook) -> dict[str, float]:
    """By the id of a submitted notebook, of a submission and of a student."""
    columns = SubmittedNotebook.id, SubmittedAssignment.id, SubmittedAssignment.student_id
    penalty, sums = SubmittedNotebook.late_submission_penalty, dict[str, float]()
    for *keys, points in gradebook.db.query(*columns, penalty).join(SubmittedNotebook.assignment).filter(penalty > 0):
        sums |= {key: sums.get(key, 0) + points for key in keys}
    return sums


def _as_graded(table: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(table)
    def rows_of(api: Any, *arguments: Any, **keywords: Any) -> Any:
        result, penalties = table(api, *arguments, **keywords), {}
        if not ((root := Path(api.coursedir.root)) / SETTINGS_FILE).is_file():
            return result
        rows = result if isinstance(result, list) else [result] * bool(result)
        if any(row["id"] for row in rows):  # work that is yet to be graded has none
            given = inspect.signature(table).bind(api, *arguments, **keywords).arguments
            with api.gradebook as gradebook:
                if assignment := given.get("assignment_id"):
                    _settle(gradebook, root, api.config, assignment, given.get("student_id"))
                penalties = _penalties(gradebook)
        for row in rows:
            row["score"] = round(row["score"] - penalties.get(row["id"], 0), 4)
            if row["first_name"] is None and row["last_name"] is None:
                row["last_name"], row["first_name"] = names_from(row.get("student", row["id"]))
        return result

    return rows_of


def show_scores_as_graded(api: type) -> None:
    """Formgrader's tables leave late penalties out, and it has no setting for another source of rows."""
    for name in _TABLES:
        setattr(api, name, _as_graded(inspect.unwrap(getattr(api, name))))


class Export(CsvExportPlugin):
    def export(self, gradebook: Gradebook) -> None:
        _settle(gradebook, Path(self.parent.coursedir.root), self.config, None, None)
        super().export(gradebook)


class ReleaseFeedback(ExchangeReleaseFeedback):
    """The exchange can answer only work that came through it."""

    src_path: str

    def copy_files(self) -> None:
        folders = sorted(map(Path, glob.glob(self.src_path)))
        others = [folder for folder in folders if not all((folder / name).is_file() for name in BOOKKEEPING)]
        for folder in folders:
            if folder not in others:
                self.src_path = glob.escape(str(folder))
                super().copy_files()
        if others:
            self.log.warning(
                "%d of these students did not hand in through the exchange, so it cannot reach them. For Canvas and "
                "Moodle, upload reports/%s-feedback.zip, which `warplab grade` writes. Otherwise send them their pages "
                "from feedback/.",
                len(others),
                self.coursedir.assignment_id,
            )
