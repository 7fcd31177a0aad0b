"""Grades warplab's lessons with nbgrader. Students' code runs in a sandbox, and only plans come out."""

import os
import shutil
import sys
import sysconfig
from typing import Any

STEP_SECONDS = 120


def configure(config: Any) -> None:
    """Called by a course's nbgrader_config.py, so that nbgrader's own commands and Formgrader use warplab too."""
    from nbgrader import converters, preprocessors

    # nbgrader runs this program to make a gradebook, and our environment need not be active.
    if shutil.which("alembic") is None:
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])

    # By name, so that JupyterLab loads no compiler until a button needs one.
    stock = converters.GenerateAssignment.preprocessors.default()
    config.GenerateAssignment.preprocessors = [
        f"{__name__}.converters.ApplyCourseSettings",
        *(f"{__name__}.notebooks.ClearAnswers" if step is preprocessors.ClearSolutions else step for step in stock),
    ]
    config.Autograde.exporter_class = f"{__name__}.converters.GradingExporter"
    config.Autograde.pre_convert_hook = f"{__name__}.converters.expect_released_names"
    config.GenerateFeedback.exporter_class = f"{__name__}.converters.FeedbackExporter"
    config.Execute.timeout = STEP_SECONDS
    config.ExchangeFactory.release_feedback = f"{__name__}.formgrader.ReleaseFeedback"
    config.ExportApp.plugin_class = f"{__name__}.formgrader.Export"
    if api := sys.modules.get("nbgrader.apps.api"):
        from warplab_grader.formgrader import show_scores_as_graded

        show_scores_as_graded(api.NbGraderAPI)
