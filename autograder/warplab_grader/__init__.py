"""Grades warplab's lessons with nbgrader. Students' code runs in a sandbox, and only plans come out."""

import sys
from typing import Any


def configure(config: Any) -> None:
    """Called by a course's nbgrader_config.py, so that nbgrader's own commands and Formgrader use warplab too."""
    from warplab_grader.course.configuration import use_warplabs_parts

    use_warplabs_parts(config)
    if api := sys.modules.get("nbgrader.apps.api"):
        from warplab_grader.platforms.formgrader import show_scores_as_graded

        show_scores_as_graded(api.NbGraderAPI)
