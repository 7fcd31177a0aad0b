"""The class report. It keeps a few numbers for each student, and none of their notebooks."""

import collections
import html
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import nbformat

from warplab.perf.model import format_seconds
from warplab.views import markup
from warplab_grader.marking.assignment import Assignment
from warplab_grader.marking.results import Result
from warplab_grader.reports.feedback import verdict_of
from warplab_grader.reports.pages import page, paragraph
from warplab_grader.reports.similarity import THRESHOLD, Shape, groups_of_alike, likeness, shape_of
from warplab_grader.running.cells import grade_id, is_test, origin

_BINS, _LEADERS, _FINDINGS = 10, 10, 12


def _answers(notebook: Any) -> dict[str, Shape]:
    """By the test that follows them."""
    shapes, sources = {}, list[str]()
    for cell in notebook.cells:
        if is_test(cell):
            shapes[grade_id(cell)], sources = shape_of("\n".join(sources)), []
        elif cell.cell_type == "code" and origin(cell) == "answer":
            sources.append(cell.source)
    return shapes


def _bars(counts: Iterable[tuple[str, int]], total: int) -> str:
    rows = (
        f'<tr><td>{html.escape(label)}</td><td style="text-align:right;padding:0 0.8em">{count}</td>'
        f'<td style="width:20em"><div style="width:{count / total:.0%};height:1em;background:{markup.BLUE}"></div></td>'
        "</tr>"
        for label, count in counts
    )
    return f"<table>{''.join(rows)}</table>"


class ClassReport:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self._given, self._published = assignment, dict[str, Shape](), dict[str, Shape]()
        for name, released in assignment.notebooks.items():
            self._given |= _answers(released)
            if (master := assignment.folder(assignment.directory.source_directory) / f"{name}.ipynb").is_file():
                self._published |= _answers(nbformat.read(master, as_version=4))
        self._findings = collections.Counter[tuple[str, str]]()
        self._times = collections.defaultdict[str, list[tuple[float, str]]](list)
        self._shapes = collections.defaultdict[str, dict[str, Shape]](dict)

    def add(self, student: str, notebook: Any) -> None:
        for verdict in filter(None, map(verdict_of, notebook.cells)):
            kinds = verdict.findings or ["a wrong result or a broken rule"] * (verdict.outcome == "wrong")
            self._findings.update((verdict.exercise, kind.replace("_", " ")) for kind in kinds)
            if verdict.correct and verdict.seconds:
                self._times[verdict.exercise].append((verdict.seconds, student))
        for name, shape in _answers(notebook).items():
            self._shapes[name][student] = shape - self._given[name]

    def _scores(self, results: Sequence[Result]) -> list[str]:
        scores, top = [item.score for item in results if item.score is not None], self._assignment.max_score
        if not scores or not top:
            return []
        bins = collections.Counter(min(int(_BINS * score / top), _BINS - 1) for score in scores)
        labels = ((f"{top * n / _BINS:.3g} to {top * (n + 1) / _BINS:.3g}", bins[n]) for n in range(_BINS))
        rows = []
        for name in self._assignment.grade_ids:
            marks = [item.marks[name] for item in results if item.score is not None]
            counts = collections.Counter(mark for mark in marks if mark is not None)
            spread = [f"{count} with {mark:g}" for mark, count in sorted(counts.items(), reverse=True)]
            rows.append((name, ", ".join(spread + [f"{marks.count(None)} not marked yet"] * (None in marks))))
        return [
            "<h2>Scores</h2>",
            paragraph(f"Median {statistics.median(scores):g} and mean {statistics.mean(scores):.3g}, out of {top:g}."),
            _bars(labels, len(scores)),
            markup.table(("exercise", "students, by their points"), rows),
        ]

    def _leaders(self) -> list[str]:
        parts = ["<h2>The fastest correct answers</h2>"] * bool(self._times)
        for name, times in self._times.items():
            rows = ((student, format_seconds(seconds)) for seconds, student in sorted(times)[:_LEADERS])
            parts.append(markup.table((name, "modelled time"), rows))
        return parts

    def _leads(self) -> list[str]:
        leads = []
        for name, shapes in self._shapes.items():
            solution = self._published.get(name, Shape()) - self._given[name]
            close = sorted(student for student, shape in shapes.items() if likeness(shape, solution) >= THRESHOLD)
            leads += [f"`{name}`, like the published solution: {', '.join(close)}"] * bool(close)
            others = {student: shape for student, shape in sorted(shapes.items()) if student not in close}
            leads += [f"`{name}`, like each other: {', '.join(group)}" for group in groups_of_alike(others)]
        caution = (
            f"These share at least {THRESHOLD:.0%} of their code, apart from names, comments and what was given. "
            "They are leads for a person to look at, and no proof: good hints bring honest answers together."
        )
        return [
            "<h2>Nearly identical answers</h2>",
            paragraph(caution if leads else "None."),
            *map(markup.message, leads),
        ]

    def page(self, results: Sequence[Result], warnings: Sequence[str] = ()) -> str:
        statuses = collections.Counter(item.status for item in results)
        noted = [(item.student, item.status, item.note) for item in results if item.note]
        commonest = sorted(self._findings.items(), key=lambda item: (-item[1], item[0]))[:_FINDINGS]
        return page(
            f"{self._assignment.name}: the class",
            paragraph(
                ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in statuses.most_common()) + "."
            ),
            *(markup.card(markup.ORANGE, "Warning", paragraph(text)) for text in warnings),
            "<h2>To look at</h2>" + markup.table(("student", "status", "note"), noted) if noted else "",
            *self._scores(results),
            "<h2>The commonest findings</h2>"
            + paragraph("How many students' answers had each." if commonest else "None."),
            _bars(((f"{name}: {kind}", count) for (name, kind), count in commonest), len(results)),
            *self._leaders(),
            *self._leads(),
        )
