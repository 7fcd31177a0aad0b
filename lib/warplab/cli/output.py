"""What the commands share: exit statuses and report files."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

FAILED, WRONG_CALL = 1, 2


def wrong_call(message: str) -> NoReturn:
    typer.echo(f"warplab: {message}", err=True)
    raise typer.Exit(WRONG_CALL)


def writable(path: Path | None) -> Path | None:
    """Checked before the work starts, and made absolute, since a program may change directory."""
    if path is None:
        return None
    if path.is_dir() or not os.access(path if path.exists() else path.absolute().parent, os.W_OK):
        wrong_call(f"cannot write {path}: it must be a file in a folder that exists and that you may write to.")
    return path.absolute()


ReportOption = Annotated[Path | None, typer.Option(help="Write a JSON report here.", callback=writable)]


def write_report(path: Path | None, report: dict[str, Any]) -> None:
    if path:
        path.write_text(json.dumps(report, indent=2) + "\n")
