"""`warplab course`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from warplab.cli.output import wrong_call

app = typer.Typer(help="Make an nbgrader course, and release its assignments.", no_args_is_help=True)

_TIME = 'Such as "2027-01-15 23:59 +0100". With no zone it is UTC.'
Sandbox = Annotated[bool, typer.Option(help="With --no-sandbox, students' code runs with the grader's rights.")]


@contextmanager
def course_errors() -> Iterator[None]:
    from warplab.exercises.course.private import BadExercise
    from warplab_grader.course.settings import CourseError

    try:
        yield
    except (CourseError, BadExercise) as error:
        wrong_call(str(error))
    except OSError as error:
        wrong_call(f"{error.filename}: {error.strerror}.")


@app.command()
def new(directory: Path) -> None:
    """Make a standard nbgrader course, with one assignment per lesson."""
    from warplab_grader.course.folder import Course

    with course_errors():
        course = Course.create(directory)
    typer.echo(f"Made a course in {directory}, with {len(course.assignments)} assignments in its source folder.")


@app.command()
def update(directory: Path) -> None:
    """Add the lessons that a course lacks, as after an upgrade. Nothing that is there changes."""
    from warplab_grader.course.folder import Course

    with course_errors():
        added = Course(directory).add_lessons()
    typer.echo(f"Added {', '.join(added)}." if added else "The course has every lesson already.")


@app.command()
def extend(
    directory: Path,
    assignment: str,
    due: Annotated[str, typer.Argument(help=_TIME)],
    students: Annotated[
        list[str] | None, typer.Argument(help="As the CSV names them, or by their number in the LMS. None means all.")
    ] = None,
) -> None:
    """Move an assignment's due time, for some students or for all."""
    from warplab_grader.course.folder import Course

    with course_errors():
        unknown = Course(directory).extend(assignment, due, students or ())
    typer.echo(
        f"It is now due at {due} for {', '.join(students or ['everyone'])}. Grade again to renew the pages and the CSV."
    )
    if unknown:
        typer.echo(
            f"Nobody called {', '.join(unknown)} has been graded yet. It will count when they are: check the spelling."
        )


@app.command()
def release(
    directory: Path,
    assignment: str,
    due: Annotated[str | None, typer.Option(help=_TIME)] = None,
) -> None:
    """Write the students' copy of an assignment to release/ASSIGNMENT. A private exercise's name will do too."""
    from warplab_grader.course.folder import Course

    with course_errors():
        folder = Course(directory).release(assignment, due)
    typer.echo(f"Released to {folder}.")


@app.command()
def gradescope(
    directory: Path,
    assignment: str,
    sandbox: Sandbox = True,
    minutes: Annotated[int, typer.Option(min=1, help="The autograder's timeout, as you set it on Gradescope.")] = 10,
) -> None:
    """Write gradescope/ASSIGNMENT.zip, an autograder to upload to Gradescope."""
    from warplab_grader.course.folder import Course
    from warplab_grader.platforms.gradescope import write_bundle

    with course_errors():
        bundle = write_bundle(Course(directory), assignment, sandbox, minutes)
    typer.echo(f"Wrote {bundle}. It holds the course's secret and solutions, so give it only to Gradescope.")
