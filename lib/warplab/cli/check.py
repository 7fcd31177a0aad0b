"""`warplab check` and `warplab exercises`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from warplab.cli.output import FAILED, ReportOption, write_report, wrong_call


def check(
    exercise: str,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    report: ReportOption = None,
) -> None:
    """Judge the top-level name EXERCISE in a .py or .cu file, as grading would."""
    from warplab.exercises.course.lookup import exercise_named

    try:
        chosen = exercise_named(exercise)
    except ValueError as error:
        wrong_call(str(error))
    if file.suffix == ".ipynb":
        wrong_call("check takes a Python file. In a notebook, call warplab.check; for a class, use warplab grade.")

    from warplab.forecast import working
    from warplab.views.verdicts import as_text
    from warplab_grader.sandbox.process import why_unavailable
    from warplab_grader.script import judge_script

    if reason := why_unavailable():  # the file is the user's own choice, unlike a class's
        typer.echo(f"Warning: {file} runs with your rights. {reason}", err=True)
    with working(f"Checking {exercise}"):
        verdict = judge_script(chosen, file, confined=not reason)
    typer.echo(as_text(verdict))
    write_report(report, verdict.as_json())
    if not verdict.correct:
        raise typer.Exit(FAILED)


def exercises(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List the exercises, with any private ones of the course in the current folder."""
    from warplab.exercises.catalog import EXERCISES
    from warplab.exercises.course.private import private_files

    files = private_files(Path())
    lessons = {name: item.lesson for name, item in EXERCISES.items()} | dict.fromkeys(files)
    if as_json:
        typer.echo(json.dumps([{"name": name, "lesson": lesson} for name, lesson in lessons.items()], indent=2))
        return
    width = max(map(len, lessons))
    for name, lesson in lessons.items():
        typer.echo(f"{name:{width}}  {lesson or (f'(private: {files[name]})' if name in files else '(in no lesson)')}")
