"""A student's feedback page. It shows no test, no solution and no value that grading used."""

import html
from typing import Any

from nbgrader import utils
from nbgrader.api import Gradebook

from warplab.exercises.judging.verdict import Verdict
from warplab.perf.model import format_seconds
from warplab.views import markup
from warplab.views.verdicts import as_html, summary
from warplab_grader.course.ledger import Ledger
from warplab_grader.marking.gradebook import score_of
from warplab_grader.marking.standing import doubts
from warplab_grader.reports.pages import page, paragraph, text_block
from warplab_grader.running.cells import grade_id, is_test, origin

_PROFILE = {
    "kernel": lambda launch: launch["kernel"],
    "modelled time": lambda launch: format_seconds(launch["seconds"]),
    "limited by": lambda launch: launch["bound"],
    "blocks": lambda launch: " × ".join(map(str, launch["grid"])),
    "threads in each": lambda launch: " × ".join(map(str, launch["block"])),
    "occupancy": lambda launch: f"{launch['occupancy']:.0%}",
    "registers": lambda launch: str(launch["registers"]),
    "global load requests": lambda launch: f"{launch['counters']['global_load_requests']:,}",
    "global load sectors": lambda launch: f"{launch['counters']['global_load_sectors']:,}",
    "global store sectors": lambda launch: f"{launch['counters']['global_store_sectors']:,}",
    "bank conflicts": lambda launch: f"{launch['counters']['shared_bank_conflicts']:,}",
}


def verdict_of(cell: Any) -> Verdict | None:
    return Verdict.from_json(cell.metadata.warplab) if is_test(cell) and "warplab" in cell.metadata else None


def _profile(verdict: Verdict) -> str:
    if not (launches := verdict.launches):
        return ""
    (_, kernel), *others = _PROFILE.items()
    rows = [(name, [read(launch) for launch in launches], "") for name, read in others]
    return paragraph("Its profile on the largest shapes, slowest launch first:") + markup.sheet(
        list(map(kernel, launches)), rows
    )


def _points(grade: Any) -> str:
    score = score_of(grade)
    return f"{'not marked yet' if score is None else f'{score:g}'} / {grade.max_score:g}"


def _answer(cell: Any, comment: str | None) -> str:
    text = cell.metadata.get("warplab_text", cell.source)
    if comment == "No response.":
        return ""
    shown = text_block(text, numbered=cell.cell_type == "code") if origin(cell) == "answer" else ""
    remark = markup.card(markup.BLUE, "From your marker", text_block(comment)) if comment else ""
    return shown + remark


def feedback_page(notebook: Any, gradebook: Gradebook, assignment: str, notebook_name: str, student: str) -> str:
    entry = gradebook.find_submission_notebook(notebook_name, assignment, student)
    doubted = doubts(Ledger(gradebook, assignment)[student], notebook_name)
    grades = {grade.name: grade for grade in entry.grades}
    comments = {comment.name: comment.comment for comment in entry.comments}
    rows, sections, answers, to_try = [], [], "", []
    for cell in notebook.cells:
        name, verdict = grade_id(cell), verdict_of(cell)
        if utils.is_solution(cell) or utils.is_task(cell):
            answers += _answer(cell, comments.get(name))
        if grade := grades.get(name):
            result = summary(verdict) if verdict else "a test" if is_test(cell) else "marked by a person"
            if name in doubted and grade.needs_manual_grade:
                result += f". This {doubted[name]}, and awaits another look"
            rows.append((name, result, _points(grade)))
            shown = as_html(verdict) + _profile(verdict) if verdict else ""
            sections.append(f"<h2>{html.escape(name)} <small>{_points(grade)}</small></h2>{answers}{shown}")
            answers = ""
            lines = "\n".join(verdict.reasons).splitlines() if verdict and verdict.score < 1 else []
            to_try += [f"In `{name}`: {line.removeprefix('Try: ')}" for line in lines if line.startswith("Try: ")][:1]
    penalty = entry.late_submission_penalty or 0
    score = f"{entry.score - penalty:g} / {entry.max_score:g}" + f", after a late penalty of {penalty:g}" * bool(
        penalty
    )
    flags = notebook.metadata.get("warplab_grading", {}).get("flags", [])
    return page(
        f"{entry.name}: {score}",
        paragraph(f"Feedback for {entry.student.id}."),
        *(markup.card(markup.ORANGE, "Note", markup.message(flag)) for flag in flags),
        markup.table(("exercise", "result", "points"), rows),
        markup.card(markup.BLUE, "Next, try this", *map(markup.message, to_try)) if to_try else "",
        *sections,
    )
