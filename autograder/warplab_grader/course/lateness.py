"""Extensions and late penalties. Every route that shows a score works its penalty out here first."""

import datetime
import math
from collections.abc import Iterable
from typing import Any

from nbgrader.api import Gradebook
from nbgrader.preprocessors import AssignLatePenalties

from warplab_grader.course.ledger import Ledger
from warplab_grader.course.settings import Settings

_DAY_SECONDS = 24 * 3600


def names_of(student: str) -> tuple[str, str]:
    """An extension may also name the LMS's number alone, which is known before any download."""
    return student, student.rpartition("_")[2] if student.rpartition("_")[2].isdecimal() else student


def _extend(submission: Any, ledger: Ledger) -> None:
    own = (ledger[name].due for name in names_of(submission.student_id))
    if (due := next(filter(None, own), None)) and (usual := submission.assignment.duedate):
        submission.extension = max(due - usual, datetime.timedelta()) or None


def settle_penalties(gradebook: Gradebook, submissions: Iterable[Any], config: Any, settings: Settings) -> None:
    """A method or a plugin that is set in nbgrader's own configuration comes first. The caller commits."""
    step = AssignLatePenalties(config=config)
    plugin = step.plugin_class(parent=step)
    for submission in submissions:
        _extend(submission, Ledger(gradebook, submission.name))
        seconds = submission.total_seconds_late if submission.assignment.duedate else 0
        for entry in submission.notebooks:
            penalty = 0.0
            if seconds > 0:
                gradebook.db.flush()
                gradebook.db.expire(entry, ["score"])  # which the database works out
                given = plugin.late_submission_penalty(submission.student_id, entry.score, seconds)
                usual = entry.score * settings.late_penalty_per_day * math.ceil(seconds / _DAY_SECONDS)
                penalty = min(max(float(usual if given is None else given), 0.0), entry.score)
            entry.late_submission_penalty = round(penalty, 4) or None


def earliest_late_time(due: datetime.datetime, earlier: datetime.datetime | None) -> datetime.datetime:
    """For work that an LMS calls late, with no time. The same files keep theirs, so that an extension covers them."""
    now = datetime.datetime.now(datetime.UTC).replace(tzinfo=None, microsecond=0)
    return min(earlier or due + datetime.timedelta(seconds=1), now)
