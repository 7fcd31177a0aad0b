"""Numbers a cell's lines as its editor does. IPython drops the empty ones at the top."""

import inspect
from collections.abc import Callable
from typing import Any


def transformed(transform: Callable[[str], str], cell: str) -> str:
    blank = cell[: len(cell) - len(cell.lstrip())].count("\n") if cell.strip() else 0
    python = transform(cell)
    return "\n" * blank + python.lstrip("\n") if blank else python


def line_of_the_magic() -> int:
    """Called within a cell magic, which IPython has made a call on that line."""
    frame = inspect.currentframe()
    while frame and "run_cell_magic" not in frame.f_code.co_names:
        frame = frame.f_back
    return frame.f_lineno if frame and frame.f_locals is frame.f_globals else 1


def attach(shell: Any) -> None:
    transform = shell.transform_cell
    shell.transform_cell = lambda raw_cell: transformed(transform, raw_cell)
