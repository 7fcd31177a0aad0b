"""From the instructor's notebook to the student's."""

import re
from typing import Any

import nbformat
from nbgrader.preprocessors import ClearSolutions, ComputeChecksums, LockCells

from warplab.lessons import Lesson
from warplab_grader.release.colab import published_address
from warplab_grader.release.master_copy import SOLUTION, master_notebook

_STARTER = re.compile(r"^( *)(?:#|//):(?: (.*))?$", re.MULTILINE)


class ClearAnswers(ClearSolutions):
    """As nbgrader's, but a solution with `#:` lines (`//:` in C++) is replaced by those."""

    def _replace_solution_region(self, cell: Any, language: str) -> bool:
        def starter(region: re.Match[str]) -> str:
            if lines := _STARTER.findall(region[3]):
                return "\n".join((indent + line).rstrip() for indent, line in lines)
            return f"{region[1]}// YOUR CODE HERE" if region[2] == "//" else region[0]

        before, cell.source = cell.source, SOLUTION.sub(starter, cell.source)
        return super()._replace_solution_region(cell, language) or cell.source != before


def student_notebook(lesson: Lesson) -> Any:
    notebook = master_notebook(lesson)
    for step in (LockCells(), ClearAnswers(), ComputeChecksums()):
        notebook, _ = step.preprocess(notebook, {})
    return notebook


def student_text(lesson: Lesson) -> str:
    """The published copy. A course's own has no link to Colab, which would open this one in its place."""
    notebook = student_notebook(lesson)
    if link := published_address().colab_link(lesson.name):
        notebook.cells[1].source += f"\n\n{link}"
    return nbformat.writes(notebook) + "\n"
