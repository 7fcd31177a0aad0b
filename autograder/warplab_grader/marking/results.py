"""Each student's result, and the CSV of them."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

GRADED, NEEDS_REVIEW = SCORED = "graded", "needs_review"
MISSING, UNREADABLE, GRADER_FAILURE = "missing", "unreadable", "grader_failure"  # these have no score


@dataclass(frozen=True)
class Result:
    student: str
    status: str
    score: float | None  # None, never 0, for work that was not graded
    max_score: float
    marks: dict[str, float | None]  # by grade cell; None where a person has yet to mark it
    note: str = ""


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):  # a spreadsheet would run text that starts like a formula
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r") else value
    return "" if value is None else f"{value:g}"


def write_csv(path: Path, results: Sequence[Result], remark: str | None = None) -> None:
    """`remark` is about every row."""
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(["student", "score", "max_score", "status", *map(_cell, results[0].marks), "note"])
        for item in results:
            note = "; ".join(filter(None, (item.note, remark)))
            writer.writerow(
                map(_cell, (item.student, item.score, item.max_score, item.status, *item.marks.values(), note))
            )
