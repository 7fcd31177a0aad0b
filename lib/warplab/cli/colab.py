"""`warplab colab` and `warplab bundle`: the two ways in which warplab reaches Colab."""

import re
from pathlib import Path
from typing import Annotated

import typer

from warplab.cli.course import course_errors
from warplab.cli.lab import build_lessons
from warplab.cli.output import writable, wrong_call

_MARKED = re.compile(r"(?<=<!-- colab -->).*?(?=<!-- /colab -->)", re.DOTALL)
_BY_BUNDLE = (
    "get `warplab-colab.zip` from your instructor, or from anyone who has run `./run bundle`. Unzip it, and open a "
    "lesson from it on [Colab](#on-colab) with *File → Upload notebook*. Its first cell asks for the zip."
)
_BY_ADDRESS = "open a lesson on [Colab](#on-colab) with *File → Upload notebook*. Its first cell installs the course."


def bundle(
    file: Annotated[Path, typer.Argument(help="Where to write it.", callback=writable)] = Path("warplab-colab.zip"),
) -> None:
    """Write a zip of the lessons and of warplab itself. With it, a student on Colab needs nothing else of yours."""
    from warplab_grader.course.store import write_file
    from warplab_grader.release.bundling import colab_bundle

    if not (file.name.startswith("warplab") and file.suffix == ".zip"):
        wrong_call(f"a notebook would not find {file.name}. Its name must start with warplab and end in .zip.")
    with course_errors():
        write_file(file, colab_bundle())
    typer.echo(f"Wrote {file}. Hand it out: the first cell of each notebook asks for it.")


def _rewrite_marked(page: Path, text: str) -> None:
    page.write_text(_MARKED.sub(lambda _: text, page.read_text(encoding="utf-8")), encoding="utf-8")


def colab(
    address: Annotated[str, typer.Argument(help='Such as https://github.com/OWNER/REPOSITORY. "" unsets it.')],
    course: Annotated[Path | None, typer.Option(help="Set it for this course, and not for this checkout.")] = None,
) -> None:
    """Say where notebooks on Colab install warplab from. An address on GitHub also gives Open in Colab links."""
    from warplab.lessons import lessons, lessons_folder
    from warplab_grader.course.settings import change_setting
    from warplab_grader.release.colab import Address, publish_at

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
        _rewrite_marked(readme, f" Or start with no install: {link}." * bool(link))
        by_link = f"{link}, and run the first cell. It installs the course." * bool(link)
        _rewrite_marked(readme.parent / "docs/students.md", by_link or (_BY_ADDRESS if chosen.text else _BY_BUNDLE))
    typer.echo("Set. Commit lessons/, docs/ and README.md, and push them to that address.")
