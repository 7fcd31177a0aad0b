"""Reads a student's notebook, however it was saved. Only the cells' text is taken from it."""

import json
import re
from dataclasses import dataclass
from typing import Any

MAX_CELLS, MAX_CHARACTERS = 2000, 2_000_000


class Missing(Exception):
    pass


class Unreadable(Exception):
    pass


@dataclass(frozen=True)
class HandedCell:
    is_code: bool
    text: str
    names: tuple[str, ...] = ()  # any of which may be the grade id that it was released with


def _decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _inside(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _cell(cell: dict[str, Any]) -> HandedCell:
    source = cell.get("source", cell.get("input")) or ""
    text = "".join(map(str, source)) if isinstance(source, list) else str(source)
    text = text.replace("\r\n", "\n").replace("\0", "").encode(errors="replace").decode()
    if cell.get("cell_type") != "code":  # Colab puts a pasted picture into the text itself
        text = re.sub(r"data:image/[\w+]+;base64,[\w+/=]+", "a picture, which only submitted/ has", text)
    # Colab keeps a cell's id in its metadata.
    names = _inside(cell, "metadata", "nbgrader", "grade_id"), cell.get("id"), _inside(cell, "metadata", "id")
    return HandedCell(cell.get("cell_type") == "code", text, tuple(name for name in names if isinstance(name, str)))


def read_cells(name: str, data: bytes) -> list[HandedCell]:
    text = _decoded(data).lstrip("\ufeff \t\r\n")
    if not text.startswith("{"):
        kind = "a web page" if text.startswith("<") else "a PDF" if text.startswith("%PDF") else "not JSON"
        raise Unreadable(f"{name} is {kind if text else 'empty'}, so it is no notebook")
    try:
        notebook = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise Unreadable(f"{name} is truncated or damaged: its JSON breaks off at line {error.lineno}") from None
    except (ValueError, RecursionError):
        raise Unreadable(f"{name} is nested too deeply, or holds too long a number") from None
    cells = notebook.get("cells")
    if not isinstance(cells, list):
        raise Unreadable(f"{name} is JSON, but has no cells")
    if len(cells) > MAX_CELLS:
        raise Unreadable(f"{name} has more than the limit of {MAX_CELLS:,} cells")
    handed = [_cell(cell) for cell in cells if isinstance(cell, dict)]
    if sum(len(cell.text) for cell in handed) > MAX_CHARACTERS:
        raise Unreadable(f"{name} has more than the limit of {MAX_CHARACTERS:,} characters in its cells")
    return handed
