"""From a lesson's source to the instructor's notebook, and from that to the student's."""

import re
from pathlib import Path
from typing import Any

import jupytext
import nbformat
from nbgrader.preprocessors import ClearSolutions, ComputeChecksums, LockCells

from warplab_grader.lesson_files import Lesson

_REGION = re.compile(r"^[ #]*BEGIN SOLUTION\n(.*?)^[ #]*END SOLUTION$", re.MULTILINE | re.DOTALL)
_STARTER = re.compile(r"^( *)#: (.*)$", re.MULTILINE)
_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
    "warplab": {"version": 1},
}


class ClearAnswers(ClearSolutions):
    """As nbgrader's, but a solution with `#: ` lines is replaced by those, so a blank number need not raise."""

    def _replace_solution_region(self, cell: Any, language: str) -> bool:
        def starter(region: re.Match[str]) -> str:
            return "\n".join(map("".join, _STARTER.findall(region[1]))) or region[0]

        before, cell.source = cell.source, _REGION.sub(starter, cell.source)
        return super()._replace_solution_region(cell, language) or cell.source != before


def _nbgrader_metadata(short: dict[str, Any]) -> dict[str, Any] | None:
    """A source marks its cells as answer="name", check="name" or question="name"; the last two have points."""
    role = next((role for role in ("answer", "check", "question") if role in short), None)
    if role is None:
        return None
    return {
        "grade": role != "answer",
        "grade_id": f"{short[role]}_answer" if role == "answer" else short[role],
        "locked": role == "check",
        "schema_version": 3,
        "solution": role != "check",
        "task": False,
        **({} if role == "answer" else {"points": short["points"]}),
    }


def master_notebook(lesson: Lesson) -> Any:
    setup = Path(__file__).with_name("setup_cell.py").read_text(encoding="utf-8").strip()
    cells = [nbformat.v4.new_code_cell(setup), *jupytext.read(lesson.source, fmt="py:percent").cells]
    for number, cell in enumerate(cells):
        graded = _nbgrader_metadata(cell.metadata)
        cell.metadata = nbformat.from_dict({"nbgrader": graded} if graded else {})
        cell.id = graded["grade_id"] if graded else f"cell-{number}"
    cells[0].metadata.update(jupyter={"source_hidden": True}, cellView="form")  # folded in JupyterLab and Colab
    return nbformat.v4.new_notebook(cells=cells, metadata=nbformat.from_dict(_METADATA))


def student_text(lesson: Lesson) -> str:
    notebook = master_notebook(lesson)
    for step in (LockCells(), ClearAnswers(), ComputeChecksums()):
        notebook, _ = step.preprocess(notebook, {})
    return nbformat.writes(notebook) + "\n"
