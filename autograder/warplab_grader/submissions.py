"""Finds and reads what each student handed in."""

import json
from pathlib import Path
from typing import Any

import nbformat

MAX_NOTEBOOK_BYTES = 50 * 2**20


class Missing(Exception):
    pass


class Unreadable(Exception):
    pass


def _is_litter(path: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def student_folders(submissions: Path) -> list[Path]:
    return sorted(path for path in submissions.iterdir() if path.is_dir() and not _is_litter(Path(path.name)))


def find_notebook(folder: Path, name: str, may_be_renamed: bool) -> Path:
    """The notebook with the released name or, failing that, the only one."""
    found = sorted(
        path for path in folder.rglob("*.ipynb") if path.is_file() and not _is_litter(path.relative_to(folder))
    )
    chosen = [path for path in found if path.name == name] or (found if may_be_renamed else [])
    if not chosen:
        raise Missing(f"{name} is not in the student's folder")
    if len(chosen) > 1:
        raise Unreadable(f"there are {len(chosen)} notebooks, and no single one is named {name}")
    return chosen[0]


def read_notebook(path: Path) -> Any:
    if path.stat().st_size > MAX_NOTEBOOK_BYTES:
        raise Unreadable(f"{path.name} is larger than the limit of {MAX_NOTEBOOK_BYTES // 2**20} MiB")
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    try:
        notebook = nbformat.reads(text, as_version=4, capture_validation_error={})
        for cell in notebook.cells:
            if cell.cell_type == "code":  # what it showed before never counts
                cell.update(outputs=[], execution_count=None)
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError, nbformat.ValidationError) as error:
        cause = (
            f": its JSON breaks off at line {error.__cause__.lineno}"
            if isinstance(error.__cause__, json.JSONDecodeError)
            else ""
        )
        raise Unreadable(f"{path.name} is not a complete notebook{cause}") from None
    return notebook
