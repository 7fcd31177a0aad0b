"""`warplab colab`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from warplab.cli.course import course_errors
from warplab.cli.lab import build_lessons
from warplab.cli.output import wrong_call

_README_LINK = re.compile(r"<!-- colab -->.*?<!-- /colab -->", re.DOTALL)


def colab(
    address: Annotated[str, typer.Argument(help='Such as https://github.com/OWNER/REPOSITORY. "" unsets it.')],
    course: Annotated[Path | None, typer.Option(help="Set it for this course, and not for this checkout.")] = None,
) -> None:
    """Say where notebooks on Colab install warplab from. An address on GitHub also gives Open in Colab links."""
    from warplab.exercises.lessons import lessons, lessons_folder
    from warplab_grader.colab import Address, publish_at
    from warplab_grader.settings import change_setting

    try:
        chosen = Address(address.strip())
    except ValueError as error:
        wrong_call(str(error))
    if course:
        with course_errors():
            change_setting(course, "address", chosen.text)
        typer.echo("Set. It goes into the assignments that you release from now on.")
        return
    readme = lessons_folder().parent / "README.md"
    if not readme.with_name("run").is_file():
        wrong_call("this is an installed warplab, not a checkout. Name a course of yours with --course DIR.")
    with course_errors():
        publish_at(chosen)
        build_lessons("")
        link = chosen.colab_link(lessons()[0].name)
        marked = f"<!-- colab -->{f' Or start with no install: {link}.' * bool(link)}<!-- /colab -->"
        readme.write_text(_README_LINK.sub(lambda _: marked, readme.read_text(encoding="utf-8")), encoding="utf-8")
    typer.echo("Set. Commit lessons/ and README.md, and push them to that address.")
