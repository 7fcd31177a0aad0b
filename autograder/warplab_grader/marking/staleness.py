"""A mark belongs to one version of the work and of the assignment. This tells when either has moved on."""

import hashlib
from collections.abc import Iterator
from typing import Any

from nbgrader import utils

from warplab_grader.course.ledger import Mark, Subject
from warplab_grader.marking.tasks import Terms
from warplab_grader.running.cells import grade_id, is_marked, is_test, origin


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def scheme(notebook: Any) -> dict[str, tuple[float, str]]:
    """Each marked cell's points, and its test."""
    marked = filter(is_marked, notebook.cells)
    return {grade_id(cell): (float(cell.metadata.nbgrader.points), cell.source * is_test(cell)) for cell in marked}


def edition(notebook: Any, terms: Terms) -> str:
    """Of all that an instructor can change and that decides a score. A released and an autograded notebook agree."""
    return _digest((scheme(notebook), terms.secret, terms.speed_weight, terms.private_texts, terms.measures_speed))


def _sections(notebook: Any) -> Iterator[tuple[str, list[Any]]]:
    """Each marked cell's id, and the student's cells that it marks."""
    since: list[Any] = []
    for cell in notebook.cells:
        since.append(cell)
        if is_marked(cell):
            origins = ("answer", "own") if utils.is_task(cell) else ("answer",)
            yield grade_id(cell), [cell] if utils.is_solution(cell) else [c for c in since if origin(c) in origins]
            since = []


def subjects(notebook: Any, entry: Any) -> dict[str, Subject]:
    """`entry` is the gradebook's record of the submitted notebook."""
    scores, points, found = {grade.name: grade.auto_score for grade in entry.grades}, scheme(notebook), {}
    for name, cells in _sections(notebook):
        words = [cell.metadata.get("warplab_text", cell.source).split() for cell in cells]
        found[name] = Subject(_digest(words), points[name][0], scores.get(name))
    return found


def persons_marks(released: Any, entry: Any) -> dict[str, str]:
    """A digest for each cell where a person has given a mark or a comment."""
    grades, comments = {item.name: item for item in entry.grades}, {item.name: item for item in entry.comments}
    found = {}
    for name, cells in _sections(released):
        texts = [comments[key].manual_comment or None for key in sorted({name, *map(grade_id, cells)} & set(comments))]
        given = [grades[name].manual_score, grades[name].extra_credit, *texts]
        if any(item is not None for item in given):
            found[name] = _digest(given)
    return found


def settle(mark: Mark, given: str, awaits_a_look: bool) -> None:
    """What a person has changed or confirmed since the last grading is for the work as it was graded then."""
    if given != mark.given or not awaits_a_look:
        mark.marked = mark.graded
    mark.given = given


def doubt(mark: Mark) -> str | None:
    """Why a person's mark needs another look."""
    then, now = mark.marked, mark.graded
    if not mark.given or then == now:
        return None
    if then.answer != now.answer:
        return "was marked by hand before its answer changed"
    if then.points != now.points:
        return f"was marked by hand out of {then.points:g}, and is now out of {now.points:g}"
    return "was marked by hand before its automatic score changed"
