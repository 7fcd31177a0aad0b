"""warplab's parts in nbgrader's own commands, and so in Formgrader's buttons. nbgrader works from the course's root."""

import functools
from pathlib import Path
from typing import Any

import nbformat
from nbconvert.exporters import Exporter
from nbgrader.preprocessors import NbGraderPreprocessor
from traitlets import Bool

from warplab.views.grading_mode import SOLUTIONS_VARIABLE
from warplab_grader.course import store
from warplab_grader.course.folder import Course
from warplab_grader.course.lateness import settle_penalties
from warplab_grader.course.settings import SETTINGS_FILE
from warplab_grader.grading import changed_versions, status_of
from warplab_grader.intake.archives import folder_entries
from warplab_grader.intake.handins import read_files
from warplab_grader.intake.reading import Missing, Unreadable
from warplab_grader.marking.assignment import Assignment
from warplab_grader.marking.gradebook import adopt_earlier_marks, save_marks, save_status, withdraw_marks
from warplab_grader.marking.marker import Marker
from warplab_grader.marking.results import GRADER_FAILURE, MISSING, UNREADABLE
from warplab_grader.marking.standing import result_of
from warplab_grader.marking.workers import Workers
from warplab_grader.release.colab import Address, is_setup_cell, setup_source
from warplab_grader.reports.feedback import feedback_page

_NO_SOLUTIONS = f'\n\nimport os\n\nos.environ["{SOLUTIONS_VARIABLE}"] = "off"'


class ApplyCourseSettings(NbGraderPreprocessor):
    def preprocess(self, nb: Any, resources: Any) -> tuple[Any, Any]:
        first = next((cell for cell in nb.cells if cell.cell_type == "code"), None)
        if first and Path(SETTINGS_FILE).exists():
            settings = Course(Path.cwd()).settings
            if settings.address and is_setup_cell(first):
                first.source = setup_source(nb, Address(settings.address))
            first.source += _NO_SOLUTIONS * (not settings.worked_solutions)
        return nb, resources


def expect_released_names(assignment: str, student: str, notebooks: list[str]) -> None:
    """nbgrader passes over a renamed notebook. It is told of the released names instead, which need not exist."""
    course, folder = Course(Path.cwd()), Path(notebooks[0]).parent
    with course.gradebook() as gradebook:
        names = [item.name for item in gradebook.assignments if item.name in folder.parts[-2:]]
        released = [item.name for item in gradebook.find_assignment(names[0]).notebooks]
    notebooks[:] = [str(folder / f"{name}.ipynb") for name in released]


class GradingExporter(Exporter):
    """Autograde calls it twice for each notebook: on the submitted one, and then on what that gave."""

    sandbox = Bool(True, help="Refuse to run students' code unless it can be confined.").tag(config=True)

    def _file_extension_default(self) -> str:
        return ".ipynb"

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self._marker = functools.cache(self._new_marker)

    def _new_marker(self, name: str) -> tuple[Assignment, Marker]:
        assignment = Assignment(Course(Path.cwd()), name, self.sandbox)
        for warning in filter(None, (changed_versions(assignment), assignment.unreleased_edits())):
            self.log.warning(warning)
        with assignment.course.gradebook() as gradebook:
            adopt_earlier_marks(gradebook, assignment)
        return assignment, Marker(assignment, Workers())

    def _graded(self, folder: Path, ids: dict[str, str]) -> Any:
        (assignment, marker), name, student = self._marker(ids["assignment"]), ids["notebook"], ids["student"]
        with assignment.course.gradebook() as gradebook:
            try:
                files, faults = read_files(folder_entries(folder))
                notebook = marker.mark(name, assignment.choose(name, files, faults), files)
            except Exception as error:
                status = {Missing: MISSING, Unreadable: UNREADABLE}.get(type(error), GRADER_FAILURE)
                if status != MISSING or len(assignment.notebooks) == 1:
                    if status != GRADER_FAILURE:
                        withdraw_marks(gradebook, assignment, student)
                    save_status(gradebook, assignment, student, status=status, notes=[str(error)])
                    raise
                notebook = None
            save_marks(gradebook, assignment, student, name, notebook)
            others = (store.read_graded(assignment.autograded(student, n)) for n in assignment.notebooks if n != name)
            status, notes = status_of(list(filter(None, [notebook, *others])))
            save_status(gradebook, assignment, student, status=status, notes=notes)
            if note := result_of(gradebook, assignment, student).note:
                self.log.warning("%s: %s", student, note)
        return notebook or assignment.notebooks[name] | {"cells": []}

    def from_filename(self, filename: str, resources: Any = None, **_: Any) -> tuple[Any, Any]:
        path, ids = Path(filename), resources["nbgrader"]
        directory = self.parent.coursedir  # type: ignore[union-attr]
        is_graded = path.parent == Path(
            directory.format_path(directory.autograded_directory, ids["student"], ids["assignment"])
        )
        text = (
            path.read_text(encoding="utf-8")
            if is_graded
            else nbformat.writes(nbformat.from_dict(self._graded(path.parent, ids)))
        )
        return text, resources | {"output_extension": self.file_extension}


class FeedbackExporter(Exporter):
    def _file_extension_default(self) -> str:
        return ".html"

    def from_filename(self, filename: str, resources: Any = None, **_: Any) -> tuple[Any, Any]:
        ids = resources["nbgrader"]
        with (course := Course(Path.cwd())).gradebook() as gradebook:
            submission = gradebook.find_submission(ids["assignment"], ids["student"])
            settle_penalties(gradebook, [submission], course.config, course.settings)
            gradebook.db.commit()
            notebook = nbformat.read(filename, as_version=4)
            page = feedback_page(notebook, gradebook, ids["assignment"], ids["notebook"], ids["student"])
        return page, resources | {"output_extension": self.file_extension}
