"""A student's copies of the lessons."""

import json
import os
import re
import shutil
from pathlib import Path

from warplab.lessons import index, lessons

_ROW = re.compile(r"\|.*?\]\(([^()]+\.ipynb)\)")


def _with_new_rows(lines: list[str], current: list[str], everything: str) -> list[str]:
    """Each row of the `current` map whose lesson is not linked goes in after the row before it."""
    lines, heading = list(lines), list[str]()
    place = next((at for at, line in enumerate(lines) if line.startswith("### ")), len(lines)) - 1
    for line in current:
        if not (row := _ROW.match(line)):
            heading = ["", line] if line.startswith("### ") else [*heading, line] * bool(heading)
        elif f"]({row[1]})" in everything:
            place, heading = next((at for at, other in enumerate(lines) if f"]({row[1]})" in other), place), []
        else:
            if heading and heading[1] in lines:  # a new first lesson of a module that is there
                below = range(lines.index(heading[1]), len(lines))
                place, heading = next((at for at in below if lines[at].startswith("|--")), place), []
            lines[place + 1 : place + 1] = [*heading, line]
            place, heading = place + len(heading) + 1, []
    return lines


def _extend_index(path: Path) -> None:
    """Whatever the student has written or run there stays. One that cannot be read is left alone."""

    def rows(cell: dict[str, str]) -> int:
        return sum(bool(_ROW.match(line)) for line in "".join(cell["source"]).split("\n"))

    current = "".join(max(json.loads(index().notebook.read_bytes())["cells"], key=rows)["source"])
    try:
        notebook = json.loads(path.read_bytes())
        texts = [cell for cell in notebook["cells"] if cell["cell_type"] == "markdown"]
        cell, everything = max(texts, key=rows), "".join("".join(cell["source"]) for cell in texts)
    except (OSError, ValueError, KeyError, TypeError):
        return
    before = "".join(cell["source"]).split("\n")
    if (after := _with_new_rows(before, current.split("\n"), everything)) != before:
        cell["source"] = "\n".join(after).splitlines(keepends=True)
        path.with_suffix(".partial").write_text(json.dumps(notebook, indent=1) + "\n")
        path.with_suffix(".partial").replace(path)


def fill_workspace(workspace: Path) -> list[Path]:
    """Copies in each lesson that is not there yet, and returns all of them, the index first."""
    built = [lesson for lesson in (index(), *lessons()) if lesson.notebook.is_file()]
    paths = [workspace / f"{lesson.name}.ipynb" for lesson in built]
    for lesson, path in zip(built, paths, strict=True):
        if not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            # Under another name first: half a notebook would never be replaced.
            shutil.copyfile(lesson.notebook, path.with_suffix(".partial")).rename(path)
    _extend_index(paths[0])
    return paths
