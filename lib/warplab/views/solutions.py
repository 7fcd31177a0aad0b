"""`warplab.solution`."""

import html
from dataclasses import dataclass

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import CudaLexer, PythonLexer
from pygments.style import Style
from pygments.token import Comment, Keyword

from warplab.exercises.course.lookup import exercise_named
from warplab.exercises.spec.exercise import KernelExercise
from warplab.lessons import lessons
from warplab.views import ir_listing, markup
from warplab.views.grading_mode import is_grading, shows_solutions


class _AnyTheme(Style):
    """Leaves the text in the page's own colour."""

    styles = {Comment: f"italic {markup.GREY}", Keyword: f"bold {markup.GREEN}"}  # noqa: RUF012


def _code(text: str) -> str:
    if text.startswith("%%mlir"):
        return ir_listing.as_html([(" ", line) for line in text.splitlines()])
    lexer = CudaLexer() if text.startswith("%%cuda") else PythonLexer()
    coloured = highlight(text, lexer, HtmlFormatter(style=_AnyTheme, noclasses=True, nowrap=True)).rstrip()
    style = "margin:0.6em 0 0;padding:0.6em;overflow-x:auto;white-space:pre;background:#8881;color:inherit"
    return f'<pre style="{style}">{coloured}</pre>'


@dataclass(frozen=True, repr=False)
class Solution:
    heading: str
    cells: tuple[str, ...] = ()
    explanation: str = ""

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [self.heading, *self.cells, self.explanation]))

    def _repr_html_(self) -> str:
        if not self.cells:
            return markup.card(markup.GREY, self.heading)
        invitation = html.escape("Show it. Then close it, and write your own from memory.")
        body = "".join(map(_code, self.cells)) + (markup.message(self.explanation) if self.explanation else "")
        folded = f'<details><summary style="cursor:pointer;display:list-item">{invitation}</summary>{body}</details>'
        return markup.card(markup.BLUE, self.heading, folded)


def solution(exercise: str) -> Solution:
    """The worked solution of an exercise, such as "matmul", folded behind one click."""
    name = getattr(exercise, "__name__", exercise)
    if is_grading():
        return Solution("Solutions are not shown during grading.")
    if not shows_solutions():
        return Solution("Your course has switched the worked solutions off.")
    chosen = exercise_named(name)
    cells = [cell for lesson in lessons() if lesson.name == chosen.lesson for cell in lesson.cells()]
    if not (answers := tuple(cell.solved for cell in cells if cell.tags.get("answer") == name)):
        return Solution(f"{name} has no published solution.")
    explanation = "" if isinstance(chosen, KernelExercise) else chosen.explanation
    return Solution(f"A worked solution of {name}", answers, explanation)
